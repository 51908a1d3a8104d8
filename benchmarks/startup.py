"""The time to the first step against that of importing the same libraries, and the time to plan 1,024 ranks."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks import measuring, workload
from mpips.launch import mpiexec

LIBRARIES = "import h5py, numba, numpy, threadpoolctl, tomli_w, typer, xxhash; from pydantic import BaseModel"
"""Those that a run on prepared data imports. It needs pyarrow only to parse."""
THIS_CHECKOUT = Path(__file__).resolve().parents[1]
MPIPS = sys.executable, "-m", "mpips"
HUGE = {
    "768 trainers + 256 pservers": {"trainers": 768, "pservers": 256},
    "512 trainers + 256 pservers + 2 stages of 128 GPUs": {
        "trainers": 512,
        "pservers": 256,
        "workers": [{"ranks": 128, "device": "gpu"}] * 2,
    },
}


def seconds_until(mark: str, job: dict, *command: str, checkout: Path = THIS_CHECKOUT) -> measuring.Figures:
    """From the start of a command until it prints `mark`."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.toml").write_text(tomli_w.dumps(job))
        start = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            heard = [time.perf_counter() - start for line in process.stdout if mark in line]
    if process.returncode or not heard:
        sys.exit(f"{' '.join(command)} failed.")
    return {"seconds": heard[-1]}


def first_step(ranks: int, rounds: int, against: Path | None) -> None:
    job = workload.job("small", {"trainers": ranks}, max_steps=1)
    launcher = mpiexec.command(ranks) if ranks > 1 else []
    libraries = f"{LIBRARIES}; from mpi4py import MPI" if launcher else LIBRARIES
    script = f"{libraries}; print('imported', flush=True)"
    commands = {"mpips train": [*MPIPS, "train", "job.toml"]}
    if launcher:
        commands["mpiexec mpips train"] = [*launcher, *commands["mpips train"]]

    contestants = {"imports": partial(seconds_until, "imported", job, *launcher, sys.executable, "-c", script)}
    for name, command in commands.items():
        contestants[name] = partial(seconds_until, "step 1/1", job, *command)
        if against:
            contestants[f"other {name}"] = partial(contestants[name], checkout=against)
    results = measuring.interleaved(contestants, 1 + rounds)
    times = {name: np.array([each["seconds"] for each in own[1:]]) for name, own in results.items()}

    title = "1 rank" if ranks == 1 else f"{ranks} ranks"
    for name, own in times.items():
        ratios = own / times["imports"]
        print(f"{title}, {name}: {measuring.spread(own.tolist())} s, or {measuring.spread(ratios.tolist())} times")
    if against:
        for name in commands:
            ratios = times[name] / times[f"other {name}"]
            print(f"{title}, {name}: {measuring.spread(ratios.tolist())} times the other's time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), help="another checkout")
    options = parser.parse_args()
    workload.ensure_data()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # A first round, which does not count, warms all caches.
    for ranks in (1, 4):
        first_step(ranks, options.rounds, options.against)
    for name, layout in HUGE.items():
        job = workload.job("large", layout, batch_size=2**18)
        seconds = [seconds_until("Schedule", job, *MPIPS, "plan", "job.toml")["seconds"] for _ in range(3)]
        print(f"mpips plan, {name}: {measuring.spread(seconds)} s")


if __name__ == "__main__":
    main()
