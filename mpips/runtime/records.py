"""The files of a run's folder that people read, and the lines that they watch."""

import json
import logging
import resource
import sys
import time
from pathlib import Path
from typing import Any

import tomli_w

from mpips.errors import JobError
from mpips.job.settings import Job
from mpips.plan.roles import Roles
from mpips.runtime.metrics import describe
from mpips.runtime.steps import Step

log = logging.getLogger("mpips")


def check_unused(run: Path) -> None:
    """A batch script may have put its own log there, so only a run's own files count."""
    if run.exists() and not run.is_dir():
        raise JobError(f"{run} is a file. Give a folder for the run with --out.")
    if any((run / name).exists() for name in ("job.toml", "metrics.jsonl", "summary.json", "checkpoints")):
        raise JobError(
            f"{run} already holds a run, or a job.toml of its own. Choose another folder with --out, or remove it."
        )


def claim(run: Path, job: Job) -> None:
    """Of two jobs that start at once, only one gets the folder."""
    check_unused(run)
    try:
        run.mkdir(parents=True, exist_ok=True)
        with (run / "job.toml").open("xb") as file:
            tomli_w.dump(job.as_dict(), file)
    except OSError as error:
        raise JobError(f"Cannot write to {run}: {error.strerror}.") from None


class Journal:
    """Rank 0's metrics.jsonl."""

    def __init__(self, run: Path, total_steps: int) -> None:
        self._path, self._total_steps, self._start = run / "metrics.jsonl", total_steps, time.perf_counter()

    def write(self, step: Step, loss: float, valid: dict[str, Any] | None = None) -> None:
        order = step.source.order
        samples = step.epoch * step.source.rows.rows + step.index * order.step_rows(0) + step.rows
        line = {"step": step.number, "loss": loss, "epoch": step.epoch + 1, "samples": samples}
        line["seconds"] = round(time.perf_counter() - self._start, 4)
        with self._path.open("a") as file:
            file.write(json.dumps(line | ({"valid": valid} if valid else {})) + "\n")
        log.debug("step %d: loss %.4f", step.number, loss, extra={"progress": line | {"steps": self._total_steps}})
        if valid:
            log.info("Epoch %d, step %d: loss %.4f, valid %s", step.epoch + 1, step.number, loss, describe(valid))


def peak_rss_mb() -> float:
    try:  # On Linux, getrusage also counts the process that this one was started from.
        status = Path("/proc/self/status").read_text()
        return round(int(status.partition("VmHWM:")[2].split()[0]) / 1024, 1)
    except (OSError, IndexError):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return round(peak / (2**20 if sys.platform == "darwin" else 1024), 1)


def bottleneck(roles: Roles, ranks: list[dict[str, Any]], seconds: float) -> dict[str, Any]:
    """The group of ranks that waited least, since the others were waiting for it."""
    groups = [(stage, group) for stage, group in [*enumerate(roles.stages), (None, roles.pservers)] if group]
    waits = [min(ranks[rank]["wait_s"] for rank in group) for _, group in groups]
    stage, group = groups[waits.index(min(waits))]
    return {"role": roles.role(group[0]), "stage": stage, "busy": round(max(0.0, 1 - min(waits) / seconds), 3)}


def write_summary(run: Path, summary: dict[str, Any]) -> None:
    draft = run / "summary.json.partial"
    draft.write_text(json.dumps(summary, indent=2) + "\n")
    draft.rename(run / "summary.json")
