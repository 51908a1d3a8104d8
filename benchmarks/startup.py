"""The time to the first step against that of importing the same libraries, and the time to plan 1,024 ranks."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import tomli_w

from benchmarks import measuring, workload
from mpips.launch import mpiexec

LIBRARIES = "import h5py, numba, numpy, threadpoolctl, tomli_w, typer, xxhash; from pydantic import BaseModel"
"""Those that a run on prepared data imports. It needs pyarrow only to parse."""
MPIPS = sys.executable, "-m", "mpips"
HUGE = {
    "768 trainers + 256 pservers": {"trainers": 768, "pservers": 256},
    "512 trainers + 256 pservers + 2 stages of 128 GPUs": {
        "trainers": 512,
        "pservers": 256,
        "workers": [{"ranks": 128, "device": "gpu"}] * 2,
    },
}


def seconds_until(mark: str, job: dict, *command: str) -> measuring.Figures:
    """From the start of a command until it prints `mark`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.toml").write_text(tomli_w.dumps(job))
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            heard = [time.perf_counter() - start for line in process.stdout if mark in line]
    if process.returncode or not heard:
        sys.exit(f"{' '.join(command)} failed.")
    return {"seconds": heard[-1]}


def first_step(ranks: int, rounds: int) -> None:
    job, launcher = workload.job("small", {"trainers": ranks}, max_steps=1), mpiexec.command(ranks) * (ranks > 1)
    script = f"{LIBRARIES}{'; from mpi4py import MPI' * (ranks > 1)}; print('imported', flush=True)"
    contestants = {
        "imports": partial(seconds_until, "imported", job, *launcher, sys.executable, "-c", script),
        "mpips train": partial(seconds_until, "step 1/1", job, *MPIPS, "train", "job.toml"),
    }
    if launcher:
        contestants["mpiexec mpips train"] = partial(
            seconds_until, "step 1/1", job, *launcher, *MPIPS, "train", "job.toml"
        )
    times = {
        name: [each["seconds"] for each in own[1:]]
        for name, own in measuring.interleaved(contestants, 1 + rounds).items()
    }
    for name, own in times.items():
        ratios = [ours / theirs for ours, theirs in zip(own, times["imports"], strict=True)]
        print(
            f"{ranks} rank{'s' * (ranks > 1)}, {name}: {measuring.spread(own)} s, or {measuring.spread(ratios)} times"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    workload.ensure_data()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # A first round, which does not count, warms all caches.
    for ranks in (1, 4):
        first_step(ranks, rounds)
    for name, layout in HUGE.items():
        job = workload.job("large", layout, batch_size=2**18)
        seconds = [seconds_until("Schedule", job, *MPIPS, "plan", "job.toml")["seconds"] for _ in range(3)]
        print(f"mpips plan, {name}: {measuring.spread(seconds)} s")


if __name__ == "__main__":
    main()
