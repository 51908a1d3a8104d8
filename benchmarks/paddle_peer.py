"""`ctr-dnn` on PaddlePaddle's parameter server: one server and one asynchronous trainer. Prints one line of JSON.

python -m benchmarks.paddle_peer TOWER

Paddle listens on every interface, so run this in a network namespace of its own. Its server has no dense Adagrad.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import workload
from benchmarks.workload import BATCH, COUNTS, DATA, DIM, PASSES, SPARSE_LR, TABLE_ROWS, TOWERS, TRAIN_ROWS, auc

THREADS = 4
"""The trainer's. Some wait for the server at any time, so more than the cores are fastest."""
FIRST_SQUARE = 1e-4


def columns(part):
    """All slots share a table, in which the key 0 is padding."""
    arrays = np.load(DATA / f"{part}.npz")
    keys = arrays["ids"] + np.cumsum([1, *TABLE_ROWS[:-1]])
    return [arrays["labels"].astype(np.int64)[:, None], arrays["dense"], *np.hsplit(keys, keys.shape[1])]


def slot_files():
    folder = DATA / "paddle"
    if not folder.exists():
        fields = [np.char.mod("%.6g" if each.dtype.kind == "f" else "%d", each) for each in columns("train")]
        text = np.hstack([piece for each in fields for piece in (np.full((TRAIN_ROWS, 1), str(each.shape[1])), each)])
        draft = Path(tempfile.mkdtemp(dir=DATA))
        for number, rows in enumerate(np.array_split(text, 2 * THREADS)):
            (draft / f"part-{number}").write_text("".join(" ".join(row) + "\n" for row in rows.tolist()))
        draft.rename(folder)
    return sorted(map(str, folder.iterdir()))


def take_role(tower):
    import paddle
    from paddle import static
    from paddle.distributed import fleet

    paddle.enable_static()
    paddle.seed(0)
    fleet.init()
    inputs = [static.data("label", [-1, 1], "int64"), static.data("counts", [-1, COUNTS], "float32")]
    inputs += [static.data(f"slot{number}", [-1, 1], "int64") for number in range(len(TABLE_ROWS))]
    table = paddle.ParamAttr("table")
    rows = [static.nn.sparse_embedding(slot, [sum(TABLE_ROWS) + 1, DIM], param_attr=table) for slot in inputs[2:]]
    h = paddle.concat([*rows, inputs[1]], 1)
    for units in TOWERS[tower]:
        h = static.nn.fc(h, units, activation="relu")
    logit = static.nn.fc(h, 1)
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, inputs[0].astype("float32"))

    # Paddle's Adagrad multiplies its rate by the root of the first square.
    rule = {"initial_g2sum": FIRST_SQUARE, "learning_rate": SPARSE_LR / FIRST_SQUARE**0.5, "initial_range": 0.01}
    rule = {"name": "StdAdaGradSGDRule"} | {f"adagrad.{key}": value for key, value in rule.items()}
    settings = {f"accessor.{kind}_sgd_param.{key}": rule[key] for kind in ("embed", "embedx") for key in rule}
    settings |= {"shard_num": 2, "accessor.accessor_class": "SparseAccessor"}
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    strategy.sparse_table_configs = {"table": {f"table_parameters.table.{key}": settings[key] for key in settings}}
    fleet.distributed_optimizer(paddle.optimizer.Adam(1e-3), strategy).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    # Training frees what an executor has cached, so the test needs one of its own, which must outlive the training.
    trainer, scorer, program = (
        static.Executor(paddle.CPUPlace()),
        static.Executor(paddle.CPUPlace()),
        loss.block.program,
    )
    trainer.run(static.default_startup_program())
    fleet.init_worker()
    dataset = paddle.distributed.InMemoryDataset()
    dataset.init(batch_size=BATCH, thread_num=THREADS, use_var=inputs, pipe_command="cat")
    dataset.set_filelist(slot_files())
    dataset.load_into_memory()
    rates, figures = [], {}
    for _ in range(PASSES):
        start = time.perf_counter()
        trainer.train_from_dataset(program, dataset)
        rates.append(TRAIN_ROWS / (time.perf_counter() - start))
        if not figures:
            forward, test = program.clone(), columns("test")
            block = forward.global_block()
            while logit.name not in block.ops[-1].output_arg_names:
                block._remove_op(len(block.ops) - 1, sync=False)
            batches = zip(*(np.split(each, len(each) // BATCH) for each in test), strict=True)
            feeds = ({v.name: each.copy() for v, each in zip(inputs, batch, strict=True)} for batch in batches)
            scores = np.concatenate([scorer.run(forward, feed, [logit.name])[0] for feed in feeds])
            figures["auc"] = auc(test[0].ravel(), scores.ravel())
    Path("draft").write_text(json.dumps(figures | {"samples_per_s": statistics.median(rates[1:])}))
    Path("draft").rename("figures.json")
    time.sleep(60)  # For its memory to be read.


def launch(tower):
    slot_files()
    shared = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    shared |= {"PYTHONPATH": str(Path(__file__).parents[1]), "POD_IP": "127.0.0.1", "PADDLE_WITH_GLOO": "0"}
    shared |= {"PADDLE_PSERVERS_IP_PORT_LIST": "127.0.0.1:7501", "PADDLE_TRAINER_ENDPOINTS": "127.0.0.1:7502"}
    shared |= {"PADDLE_TRAINERS_NUM": "1", "PADDLE_TRAINER_ID": "0", "CPU_NUM": str(THREADS)}
    shared |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    command = [sys.executable, "-m", "benchmarks.paddle_peer", tower]
    with tempfile.TemporaryDirectory() as folder:
        roles = [
            subprocess.Popen(command, cwd=folder, env=shared | {"TRAINING_ROLE": role, "PADDLE_PORT": port}, stdout=2)
            for role, port in (("PSERVER", "7501"), ("TRAINER", "7502"))
        ]
        try:
            deadline = time.monotonic() + 600
            while not (done := Path(folder, "figures.json")).exists():
                if time.monotonic() > deadline or any(role.poll() is not None for role in roles):
                    sys.exit("Paddle failed, or took more than ten minutes.")
                time.sleep(0.2)
            peak = sum(workload.peak_mb(role.pid) for role in roles)
            print(json.dumps(json.loads(done.read_text()) | {"peak_mb": peak}))
        finally:
            for role in roles:
                role.kill()
                role.wait()


if __name__ == "__main__":
    (take_role if "TRAINING_ROLE" in os.environ else launch)(sys.argv[1])
