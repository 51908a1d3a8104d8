"""Runs contestants in turn. A shared machine's speed drifts, so only ratios within a round are compared."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks import workload

Figures = dict[str, float]
Cores = int | slice | None
"""So many of the machine's cores, or these."""
Launcher = Callable[..., Sequence[object]]
"""From the words of a command to those that start it."""


@contextlib.contextmanager
def trained(job: dict, cores: Cores = None, launcher: Launcher = lambda *words: words) -> Iterator[Path]:
    """The folder of a run of `mpips train`."""
    workload.WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workload.WORK) as folder:
        Path(folder, "given.toml").write_text(tomli_w.dumps(job))
        run(launcher(sys.executable, "-m", "mpips", "train", f"{folder}/given.toml", "--out", f"{folder}/run"), cores)
        yield Path(folder, "run")


def on_cores(command: Sequence[object], cores: Cores) -> list[str]:
    allowed = sorted(os.sched_getaffinity(0))[cores if isinstance(cores, slice) else slice(cores)]
    return ["taskset", "--cpu-list", ",".join(map(str, allowed)), *map(str, command)]


def run(command: Sequence[object], cores: Cores = None) -> str:
    done = subprocess.run(on_cores(command, cores), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def summary_of(folder: Path) -> dict:
    return json.loads((folder / "summary.json").read_text())


def mpips_speed(job: dict, cores: Cores, *launcher: Launcher) -> Figures:
    """Samples per second, as the median over the intervals between log lines; and sizes.

    The first epoch, which creates the tables' rows, counts only if there is no other.
    """
    with trained(job, cores, *launcher) as folder:
        lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        lines = lines[sum(line["epoch"] == 1 for line in lines) - 1 :] if lines[-1]["epoch"] > 1 else lines
        samples, seconds = (np.diff([line[key] for line in lines]) for key in ("samples", "seconds"))
        summary = summary_of(folder)
    return {
        "samples_per_s": float(np.median(samples / seconds)),
        "peak_mb": sum(rank["peak_rss_mb"] for rank in summary["ranks"]),
        "table_rows": sum(table["rows"] for table in summary["tables"].values()),
    }


def interleaved(contestants: Mapping[str, Callable[[], Figures]], rounds: int) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {name: [] for name in contestants}
    for number in range(rounds):
        for name in list(contestants)[:: -1 if number % 2 else 1]:
            results[name].append(contestants[name]())
        print(f"round {number + 1} of {rounds}, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
    return results


def side_by_side(measure: Callable[[Cores], Figures]) -> list[Figures]:
    """Two measurements at once, with a core each."""
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(measure, (slice(0, 1), slice(1, 2))))


def spread(values: Sequence[float], form: str = ".2f") -> str:
    """The median, then the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def speeds(results: Sequence[Figures]) -> np.ndarray:
    return np.array([figures["samples_per_s"] for figures in results])
