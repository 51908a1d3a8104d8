"""How fast Criteo TSV is prepared and then read, how large its cache is, and how that scales with ten times the rows.

python -m benchmarks.prepare [--rows 300000] [--rounds 5] [--against CHECKOUT]

Each measurement has a process of its own, which first handles a tiny file so that imports and kernels are loaded.
The kinds take turns, and each ratio is taken within a round, since a machine's speed drifts.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.csv

from benchmarks import workload
from benchmarks.measuring import Figures, interleaved, spread

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
_GROUP_ROWS = 64
_TIMED_BATCHES = 300


def prepare(checkout: Path, tiny: Path, file: Path) -> Figures:
    """Parse the file, write the cache and fit the transforms. Then read shuffled batches."""
    sys.path.insert(0, str(checkout))
    from mpips import data
    from mpips.job.data import DataSettings

    assert Path(data.__file__).is_relative_to(checkout)

    def prepared(source: Path, cache: str) -> data.Prepared:
        settings = DataSettings.model_validate({"train": source, "cache": cache})
        return data.prepare(settings, loss="logloss", seed=0, notify=lambda note: None)

    with tempfile.TemporaryDirectory(dir=file.parent) as cache:
        prepared(tiny, f"{cache}/tiny")
        start = time.perf_counter()
        result = prepared(file, f"{cache}/timed")
        figures = {"seconds": time.perf_counter() - start, "peak": workload.peak_mb("self")}

        rows = result.train.rows
        size = sum(path.stat().st_size for path in Path(cache, "timed").rglob("*") if path.is_file())
        reader = data.Reader(result.train, result.transforms, np.float32)
        order = data.RowOrder(rows, workload.BATCH, _GROUP_ROWS, seed=0, shuffle=True)
        batches = [order.take(0, step, [(0, order.step_rows(step))]) for step in range(order.steps)]
        seconds = [seconds_of(partial(reader.read, batch)) for batch in batches]
    return figures | {"rows": rows, "bytes": size / rows, "read": float(np.median(seconds[-_TIMED_BATCHES:]))}


def bare_read(tiny: Path, file: Path) -> Figures:
    pyarrow.set_cpu_count(len(os.sched_getaffinity(0)))
    options = pyarrow.csv.ReadOptions(autogenerate_column_names=True), pyarrow.csv.ParseOptions(delimiter="\t")
    pyarrow.csv.read_csv(tiny, *options)
    return {"seconds": seconds_of(partial(pyarrow.csv.read_csv, file, *options))}


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_a_new_process(measure: Callable[..., Figures], *arguments: Path) -> Figures:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, arguments)


def ensure_file(rows: int) -> Path:
    # Not at the top, since a measurement imports mpips from the checkout that it is given.
    from mpips.data import synth

    file = workload.WORK / f"criteo-{rows}.tsv"
    if not file.exists():
        synth.write(file, rows, seed=0)
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=300_000, help="of the small file; the large one has ten times that")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), help="another checkout")
    options = parser.parse_args()
    large_rows = 10 * options.rows
    tiny, small, large = map(ensure_file, (1000, options.rows, large_rows))
    contestants = {
        "small": partial(in_a_new_process, prepare, THIS_CHECKOUT, tiny, small),
        "pyarrow": partial(in_a_new_process, bare_read, tiny, large),
        "large": partial(in_a_new_process, prepare, THIS_CHECKOUT, tiny, large),
    }
    in_a_new_process(prepare, THIS_CHECKOUT, tiny, small)  # Compiles the kernels, which would add to a peak.
    if options.against:
        contestants["other"] = partial(in_a_new_process, prepare, options.against, tiny, large)
        in_a_new_process(prepare, options.against, tiny, small)
    results = interleaved(contestants, options.rounds)

    def figure(kind: str, key: str) -> np.ndarray:
        return np.array([figures[key] for figures in results[kind]])

    def show(title: str, values: np.ndarray) -> None:
        print(f"{title:58}{spread(values.tolist())}")

    assert (figure("large", "rows") == large_rows).all()
    seconds = figure("large", "seconds")
    cores = len(os.sched_getaffinity(0))
    print(f"{options.rows:,} and {large_rows:,} rows, {cores} cores; median of {options.rounds} rounds")
    show("prepare, million rows/s", large_rows / 1e6 / seconds)
    show("pyarrow.csv.read_csv, million rows/s", large_rows / 1e6 / figure("pyarrow", "seconds"))
    show("prepare, peak MiB", figure("large", "peak"))
    show("cache, bytes a row", figure("large", "bytes"))
    show(f"reading {workload.BATCH:,} shuffled rows, microseconds", figure("large", "read") * 1e6)
    show("speed, prepare / pyarrow (goal: at least 0.5)", figure("pyarrow", "seconds") / seconds)
    show("time, large / small (goal: about 10)", seconds / figure("small", "seconds"))
    show("peak memory, large / small (goal: about 1)", figure("large", "peak") / figure("small", "peak"))
    if options.against:
        show("the other's cache, bytes a row", figure("other", "bytes"))
        show("time to prepare, this / the other", seconds / figure("other", "seconds"))
        show("time to read shuffled rows, this / the other", figure("large", "read") / figure("other", "read"))


if __name__ == "__main__":
    main()
