"""`ctr-dnn` on PaddlePaddle's parameter server: this process is an asynchronous trainer, and starts one server.

Paddle listens on every interface, so run this in a network namespace of its own. Its server has no dense Adagrad.
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed.peers import replies
from benchmarks.speed.workloads import Rows, Workload
from benchmarks.workload import BATCH, COUNTS, DIM, SPARSE_LR

_THREADS = 4
"""The trainer's. Some wait for the server at any time, so more than the cores are fastest."""
_FIRST_SQUARE = 1e-4
_SERVER = {"TRAINING_ROLE": "PSERVER", "PADDLE_PORT": "7501"}
_TRAINER = {
    "TRAINING_ROLE": "TRAINER",
    "PADDLE_PORT": "7502",
    "POD_IP": "127.0.0.1",
    "PADDLE_WITH_GLOO": "0",
    "PADDLE_PSERVERS_IP_PORT_LIST": "127.0.0.1:7501",
    "PADDLE_TRAINER_ENDPOINTS": "127.0.0.1:7502",
    "PADDLE_TRAINERS_NUM": "1",
    "PADDLE_TRAINER_ID": "0",
    "CPU_NUM": str(_THREADS),
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class _Network(NamedTuple):
    inputs: list[Any]
    logit: Any
    program: Any


def _columns(rows: Rows, part: str) -> list[np.ndarray]:
    """Return the network's inputs. All slots share a table, in which the key 0 is padding."""
    arrays = np.load(rows.folder / f"{part}.npz")
    keys = arrays["ids"] + np.cumsum([1, *rows.table_rows[:-1]])
    return [arrays["labels"].astype(np.int64)[:, None], arrays["dense"], *np.hsplit(keys, keys.shape[1])]


def _slot_files(rows: Rows) -> list[str]:
    folder = rows.folder / "paddle"
    if not folder.exists():
        columns = _columns(rows, "train")
        formats = []
        for column in columns:
            width = column.shape[1]
            formats.append(f"{width}" + width * (" %.6g" if column.dtype.kind == "f" else " %d"))
        draft = Path(tempfile.mkdtemp(dir=rows.folder))
        for number, part in enumerate(np.array_split(np.hstack(columns), 2 * _THREADS)):
            np.savetxt(draft / f"part-{number}", part, " ".join(formats))
        draft.rename(folder)
    return sorted(map(str, folder.iterdir()))


def _network(workload: Workload) -> _Network:
    import paddle
    from paddle import static
    from paddle.distributed import fleet

    paddle.enable_static()
    paddle.seed(0)
    fleet.init()
    label = static.data("label", [-1, 1], "int64")
    counts = static.data("counts", [-1, COUNTS], "float32")
    slots = [static.data(f"slot{number}", [-1, 1], "int64") for number in range(len(workload.rows.lengths))]
    table = paddle.ParamAttr("table")
    shape = [sum(workload.rows.table_rows) + 1, DIM]
    h = paddle.concat([*(static.nn.sparse_embedding(slot, shape, param_attr=table) for slot in slots), counts], 1)
    for units in workload.hidden:
        h = static.nn.fc(h, units, activation="relu")
    logit = static.nn.fc(h, 1)
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, label.astype("float32"))

    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    strategy.sparse_table_configs = {"table": _table_settings()}
    fleet.distributed_optimizer(paddle.optimizer.Adam(1e-3), strategy).minimize(loss)
    return _Network([label, counts, *slots], logit, loss.block.program)


def _table_settings() -> dict[str, object]:
    rule = {
        "name": "StdAdaGradSGDRule",
        "adagrad.initial_g2sum": _FIRST_SQUARE,
        "adagrad.learning_rate": SPARSE_LR / _FIRST_SQUARE**0.5,  # Paddle multiplies it by this root.
        "adagrad.initial_range": 0.01,
    }
    settings: dict[str, object] = {"shard_num": 2, "accessor.accessor_class": "SparseAccessor"}
    for kind in ("embed", "embedx"):
        settings |= {f"accessor.{kind}_sgd_param.{key}": value for key, value in rule.items()}
    return {f"table_parameters.table.{key}": value for key, value in settings.items()}


def _test(network: _Network, scorer: Any, rows: Rows) -> dict[str, float]:
    forward = network.program.clone()
    block = forward.global_block()
    while network.logit.name not in block.ops[-1].output_arg_names:
        block._remove_op(len(block.ops) - 1, sync=False)

    columns = _columns(rows, "test")
    labels = columns[0].ravel()
    logits = []
    for start in range(0, len(labels), BATCH):
        batch = [column[start : start + BATCH].copy() for column in columns]
        feed = {variable.name: values for variable, values in zip(network.inputs, batch, strict=True)}
        logits += scorer.run(forward, feed, [network.logit.name])
    return replies.scored(labels, np.concatenate(logits).ravel())


def _serve(workload: Workload) -> None:
    from paddle.distributed import fleet

    _network(workload)
    fleet.init_server()
    fleet.run_server()


def _train(workload: Workload, benchmark: replies.Replies) -> None:
    import paddle
    from paddle import static
    from paddle.distributed import fleet

    network = _network(workload)
    # Training frees what an executor has cached, so the test needs one of its own, which must outlive the training.
    trainer = static.Executor(paddle.CPUPlace())
    scorer = static.Executor(paddle.CPUPlace())
    trainer.run(static.default_startup_program())
    fleet.init_worker()
    dataset = paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=BATCH, thread_num=_THREADS, use_var=network.inputs, pipe_command="cat")
    dataset.set_filelist(_slot_files(workload.rows))
    dataset.load_into_memory()

    train_one_pass = functools.partial(trainer.train_from_dataset, network.program, dataset)
    train_one_pass()
    benchmark.send(**_test(network, scorer, workload.rows))
    for _ in sys.stdin:
        benchmark.send(samples_per_s=replies.samples_per_s(workload, train_one_pass))


def main(workload: Workload) -> None:
    if os.environ.get("TRAINING_ROLE") == _SERVER["TRAINING_ROLE"]:
        _serve(workload)
        return
    benchmark = replies.Replies()
    for key in list(os.environ):
        if "proxy" in key.lower():
            del os.environ[key]
    os.environ.update(_TRAINER)
    server = subprocess.Popen(sys.orig_argv, env=os.environ | _SERVER, stdin=subprocess.DEVNULL)
    try:
        _train(workload, benchmark)
    finally:
        server.kill()


if __name__ == "__main__":
    main(Workload.from_json(sys.argv[1]))
