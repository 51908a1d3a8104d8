"""How fast Criteo TSV is prepared, next to pyarrow's bare CSV read, and how that scales with ten times the rows.

python -m benchmarks.prepare [--rows 300000] [--rounds 5]

Each measurement has a process of its own, which first handles a tiny file so that imports and kernels are loaded.
The kinds take turns, and each ratio is taken within a round, since a machine's speed drifts.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.csv

from benchmarks import measuring, workload
from mpips import data
from mpips.data import synth
from mpips.job.data import DataSettings

Work = Callable[[Path, str], int]


def prepare(file: Path, cache: str) -> int:
    """Parses the file, writes the cache and fits the transforms."""
    settings = DataSettings.model_validate({"train": file, "cache": cache})
    return data.prepare(settings, loss="logloss", seed=0, notify=lambda note: None).train.rows


def bare_read(file: Path, cache: str) -> int:
    pyarrow.set_cpu_count(len(os.sched_getaffinity(0)))
    options = pyarrow.csv.ReadOptions(autogenerate_column_names=True), pyarrow.csv.ParseOptions(delimiter="\t")
    return pyarrow.csv.read_csv(file, *options).num_rows


def measure(work: Work, tiny: Path, file: Path, rows: int) -> tuple[float, float]:
    """Seconds, and peak memory in MiB."""
    with tempfile.TemporaryDirectory(dir=file.parent) as cache:
        work(tiny, cache)
        start = time.perf_counter()
        if work(file, cache) != rows:
            raise RuntimeError(f"{work.__name__} did not read {rows} rows")
        return time.perf_counter() - start, workload.peak_mb("self")


def show(title: str, values: list[float]) -> None:
    print(f"{title:58}{measuring.spread(values)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=300_000, help="of the small file; the large one has ten times that")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    small, large = arguments.rows, 10 * arguments.rows
    files = {rows: workload.WORK / f"criteo-{rows}.tsv" for rows in (1000, small, large)}
    for rows, file in files.items():
        if not file.exists():
            synth.write(file, rows, seed=0)
    kinds = [(prepare, small), (prepare, large), (bare_read, large)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rounds = [
            [pool.apply(measure, (work, files[1000], files[rows], rows)) for work, rows in kinds]
            for _ in range(arguments.rounds)
        ]
    print(f"{small:,} and {large:,} rows, {len(os.sched_getaffinity(0))} cores; median of {len(rounds)} rounds")
    show("prepare, million rows/s", [large / 1e6 / many[0] for _, many, _ in rounds])
    show("pyarrow.csv.read_csv, million rows/s", [large / 1e6 / bare[0] for _, _, bare in rounds])
    show("prepare, peak MiB", [many[1] for _, many, _ in rounds])
    show("speed, prepare / pyarrow (goal: at least 0.5)", [bare[0] / many[0] for _, many, bare in rounds])
    show("time, large / small (goal: about 10)", [many[0] / few[0] for few, many, _ in rounds])
    show("peak memory, large / small (goal: about 1)", [many[1] / few[1] for few, many, _ in rounds])


if __name__ == "__main__":
    main()
