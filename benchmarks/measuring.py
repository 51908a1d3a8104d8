"""Runs contestants in turn. A shared machine's speed drifts, so only ratios within a round are compared."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks import workload

Figures = dict[str, float]


@contextlib.contextmanager
def trained(job: dict, cores: int | None = None) -> Iterator[Path]:
    """The folder of a run of `mpips train`, held to so many cores."""
    workload.WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workload.WORK) as folder:
        Path(folder, "given.toml").write_text(tomli_w.dumps(job))
        run([sys.executable, "-m", "mpips", "train", f"{folder}/given.toml", "--out", f"{folder}/run"], cores)
        yield Path(folder, "run")


def run(command: Sequence[object], cores: int | None = None) -> str:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def summary_of(folder: Path) -> dict:
    return json.loads((folder / "summary.json").read_text())


def mpips_speed(job: dict, cores: int) -> Figures:
    """Samples per second, as the median over the intervals between log lines after the first; and memory."""
    with trained(job, cores) as folder:
        lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        samples, seconds = (np.diff([line[key] for line in lines]) for key in ("samples", "seconds"))
        memory = sum(rank["peak_rss_mb"] for rank in summary_of(folder)["ranks"])
        return {"samples_per_s": float(np.median(samples / seconds)), "peak_mb": memory}


def interleaved(contestants: Mapping[str, Callable[[], Figures]], rounds: int) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {name: [] for name in contestants}
    for number in range(rounds):
        for name in list(contestants)[:: -1 if number % 2 else 1]:
            results[name].append(contestants[name]())
        print(f"round {number + 1} of {rounds}, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
    return results


def spread(values: Sequence[float], form: str = ".2f") -> str:
    """The median, then the least and the most."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def speeds(results: Sequence[Figures]) -> np.ndarray:
    return np.array([figures["samples_per_s"] for figures in results])
