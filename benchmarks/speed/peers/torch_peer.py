"""A workload in PyTorch. Unless it is timed from text, its batches are ready in memory."""

import argparse
import functools
import importlib
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import torch
from torch import distributed

from benchmarks.speed import arrays
from benchmarks.speed.peers import replies
from benchmarks.speed.peers.torch_tables import TABLES
from benchmarks.speed.peers.torch_trainer import Trainer
from benchmarks.speed.workloads import Workload

_LIBRARIES = {"pytorch": "torch._dynamo", "fbgemm": "fbgemm_gpu", "torchrec": "torchrec.distributed"}
"""What each kind of tables would otherwise import on its first use."""


class _Inputs(NamedTuple):
    train: arrays.Arrays
    scaling: arrays.Scaling
    table_rows: list[int]
    vocabularies: list[arrays.Vocabulary] | None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Workload.from_json)
    parser.add_argument("--tables", choices=TABLES, required=True)
    parser.add_argument("--compile", action="store_true", help="the dense part and the loss, on the faster products")
    parser.add_argument("--ranks", type=int, default=1, help="for TorchRec")
    options = parser.parse_args()
    benchmark = replies.Replies()

    importlib.import_module(_LIBRARIES[options.tables])
    if options.workload.from_text:
        importlib.import_module("pyarrow.csv")
    imported_at = time.time()

    # The ranks are forked, so that they share one round of imports and one parse.
    inputs = _read(options.workload)
    for rank in range(1, options.ranks):
        arguments = (options, inputs, rank, lambda **figures: None)
        multiprocessing.get_context("fork").Process(target=_run_rank, args=arguments, daemon=True).start()
    _run_rank(options, inputs, 0, functools.partial(benchmark.send, imported_at=imported_at))


def _read(workload: Workload) -> _Inputs:
    if workload.from_text:
        train, vocabularies = arrays.parse(workload.rows.folder / "train.tsv")
        table_rows = [len(vocabulary) + 1 for vocabulary in vocabularies]
    else:
        train = arrays.load(workload.rows.folder / "train.npz")
        vocabularies = None
        table_rows = workload.rows.table_rows
    scaling = arrays.Scaling(train)
    scaling.apply(train)
    return _Inputs(train, scaling, table_rows, vocabularies)


def _run_rank(options: argparse.Namespace, inputs: _Inputs, rank: int, send: Callable[..., None]) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.set_num_threads(len(os.sched_getaffinity(0)) // options.ranks)
    if options.tables == "torchrec":
        store = Path("store").absolute().as_uri()
        distributed.init_process_group("gloo", store, timedelta(days=1), options.ranks, rank)

    trainer = Trainer(options.workload, TABLES[options.tables], inputs.table_rows, options.compile)
    if options.workload.from_text:
        _train_and_save(trainer, inputs, options.workload, send)
    else:
        _train_on_request(trainer, inputs, options.workload, send)


def _train_and_save(trainer: Trainer, inputs: _Inputs, workload: Workload, send: Callable[..., None]) -> None:
    trainer.train(trainer.batches(inputs.train))
    checkpoint = trainer.state()
    if trainer.rank == 0:
        checkpoint["scaling"] = inputs.scaling
        checkpoint["vocabularies"] = inputs.vocabularies
    torch.save(checkpoint, f"checkpoint-{trainer.rank}.pt", pickle_protocol=5)
    trainer.wait_for_all()
    saved_at = time.time()

    test = arrays.parse_new(workload.rows.folder / "test.tsv", inputs.vocabularies)
    inputs.scaling.apply(test)
    send(**trainer.test(test), saved_at=saved_at, compile_s=trainer.compile_s)


def _train_on_request(trainer: Trainer, inputs: _Inputs, workload: Workload, send: Callable[..., None]) -> None:
    train_one_pass = functools.partial(trainer.train, list(trainer.batches(inputs.train)))
    train_one_pass()
    test = arrays.load(workload.rows.folder / "test.npz")
    inputs.scaling.apply(test)
    send(**trainer.test(test))

    while trainer.rank > 0 or sys.stdin.readline():
        trainer.wait_for_all()
        send(samples_per_s=replies.samples_per_s(workload, train_one_pass))


if __name__ == "__main__":
    main()
