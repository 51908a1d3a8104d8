"""Who competes, and how each is measured in a round."""

import contextlib
import functools
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import measuring
from benchmarks.measuring import Figures
from benchmarks.speed import processes
from benchmarks.speed.processes import CORES
from benchmarks.speed.workloads import Workload
from benchmarks.workload import WORK
from mpips import api

Measure = Callable[[], Figures]


class Layout(NamedTuple):
    title: str
    layout: dict


class Program(NamedTuple):
    title: str
    library: str
    """It runs peers/LIBRARY_peer.py, with the Python that has this library."""
    options: tuple[str, ...] = ()
    listens: bool = False
    """Whether it may run only in a network namespace of its own."""


LAYOUTS = {
    "one": Layout("mpips, 1 rank", {}),
    "trainers": Layout("mpips, 2 trainers", {"trainers": 2}),
    "pserver": Layout("mpips, 1 trainer + 1 pserver", {"pservers": 1}),
}
PEERS = {
    "pytorch": Program("PyTorch", "torch", ("--tables=pytorch",)),
    "pytorch-compiled": Program("PyTorch, compiled", "torch", ("--tables=pytorch", "--compile")),
    "fbgemm": Program("FBGEMM", "torch", ("--tables=fbgemm",)),
    "fbgemm-compiled": Program("FBGEMM, compiled", "torch", ("--tables=fbgemm", "--compile")),
    "torchrec": Program("TorchRec", "torch", ("--tables=torchrec",)),
    "torchrec-2": Program("TorchRec, 2 ranks, compiled", "torch", ("--tables=torchrec", "--ranks=2", "--compile")),
    "paddle": Program("Paddle, 1 trainer + 1 pserver", "paddle", listens=True),
}
PRODUCTS = "NumPy's products alone"

_ENVIRONMENTS = {
    "torch": {
        "TORCHINDUCTOR_CACHE_DIR": str(WORK / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # A pool of idle compilers would count as memory.
        "GLOO_SOCKET_IFNAME": "lo",
        "THP_MEM_ALLOC_ENABLE": "1",  # Huge pages for the tables.
        # malloc keeps a step's freed tensors, so that the next step takes no page faults.
        "MALLOC_MMAP_THRESHOLD_": str(2**25),
        "MALLOC_TRIM_THRESHOLD_": str(2**28),
    },
    "paddle": {},
}


def mpips(workload: Workload, layout: dict) -> Measure:
    """Train for one pass, which gives the test figures and compiles the kernels. Each round is a further run."""
    job = workload.job(layout, epochs=1)
    job["data"]["test"] = str(workload.rows.folder / "test.tsv")
    with measuring.trained(job, CORES) as run:
        test = measuring.summary_of(run)["test"]
    quality = {"auc": test["auc"], "logloss": test["logloss"]}
    if workload.from_text:
        return lambda: quality | _mpips_from_text(workload, layout)
    return lambda: quality | measuring.mpips_speed(workload.job(layout), CORES)


def _mpips_from_text(workload: Workload, layout: dict) -> Figures:
    start = time.time()
    measuring.run([sys.executable, "-c", "import os, mpips.api; os._exit(0)"], CORES)
    imports_s = time.time() - start

    job = workload.job(layout)
    with tempfile.TemporaryDirectory(dir=WORK) as empty_cache, processes.memory_watched() as memory:
        job["data"]["cache"] = empty_cache
        start = time.time()
        with measuring.trained(job, CORES):
            seconds = time.time() - start
    return memory | _from_text(workload, seconds, imports_s)


@contextlib.contextmanager
def peer(workload: Workload, program: Program, python: Path) -> Iterator[Measure]:
    """Start a peer, which trains for one pass and then stays for all rounds. From text, each round is a new run."""
    command = [python, "-m", f"benchmarks.speed.peers.{program.library}_peer", workload.to_json(), *program.options]
    start = functools.partial(processes.started, program.title, command, _ENVIRONMENTS[program.library])
    if workload.from_text:
        yield functools.partial(_peer_from_text, workload, program, start)
        return
    with start() as running:
        quality = running.reply()
        _check_twin(workload, program, quality)
        yield lambda: quality | running.time_passes()


def _peer_from_text(
    workload: Workload, program: Program, start: Callable[[], contextlib.AbstractContextManager]
) -> Figures:
    started_at = time.time()
    with processes.memory_watched() as memory, start() as running:
        reply = running.reply()
    _check_twin(workload, program, reply)
    seconds = reply["saved_at"] - started_at - reply["compile_s"]
    quality = {"auc": reply["auc"], "logloss": reply["logloss"]}
    return quality | memory | _from_text(workload, seconds, reply["imported_at"] - started_at)


def _from_text(workload: Workload, seconds: float, imports_s: float) -> Figures:
    return {"samples_per_s": workload.rows.train_rows / seconds, "seconds": seconds, "imports_s": imports_s}


def _check_twin(workload: Workload, program: Program, reply: Figures) -> None:
    if "dense_parameters" not in reply:
        return
    ours = sum(stage["parameter_count"] for stage in api.describe(workload.job({}))["stages"])
    theirs = reply["dense_parameters"]
    if theirs != ours:
        sys.exit(f"{workload.title}: {program.title} has {theirs:,} dense parameters, but mpips has {ours:,}.")


def products(workload: Workload) -> Figures:
    return json.loads(measuring.run([sys.executable, "-m", "benchmarks.speed.products", workload.to_json()], CORES))
