"""The settings in which runs differ, and which runs are seeds of one job."""

from collections.abc import Sequence
from typing import Any

from mpips.checkpoint.header import Header
from mpips.results.comparison.runs import ComparedRun

SEED = "train.seed"
_OUTSIDE_THE_MODEL = (
    "layout",
    "data.cache",
    "data.key",
    "train.log_every",
    "train.timeout",
    "train.trace",
    "train.tensorboard",
    "checkpoint.every_steps",
    "checkpoint.every_minutes",
    "checkpoint.keep",
    "checkpoint.full_every",
)
"""The keys and sections that do not change what is learned."""


def differing_settings(runs: Sequence[ComparedRun]) -> dict[str, dict[str, Any]]:
    """Return each key whose value is not the same in all runs, with its value by run. None stands for "not set"."""
    keys = {key for run in runs for key in run.settings}
    differing = {}
    for key in sorted(keys):
        values = {run.name: run.settings.get(key) for run in runs}
        if any(value != values[runs[0].name] for value in values.values()):
            differing[key] = values
    return differing


def is_same_job(first: ComparedRun, second: ComparedRun) -> bool:
    """Return whether both runs have ended, and nothing but chance can have made their models differ."""
    if not (first.has_ended and second.has_ended):
        return False
    if "parties" in first.files.job:  # Another party may have changed its data, out of sight.
        return False
    keys = differing_settings([first, second])
    if any(key != SEED and not _is_outside_the_model(key) for key in keys):
        return False
    if first.header is None or second.header is None:
        return True

    # The files that a job names may have changed between its runs.
    if first.header.graph != second.header.graph or _periods_of(first.header) != _periods_of(second.header):
        return False
    if SEED in keys and (first.draws("valid") or first.draws("test")):  # Then each seed has other training rows.
        return True
    return not _train_fingerprints(first.header).isdisjoint(_train_fingerprints(second.header))


def _train_fingerprints(header: Header) -> set[str | None]:
    """Return the texts by which a run may know these training rows. With periods, all runs have None."""
    texts = {header.progress.fingerprints.get("train")}
    if header.progress.former_fingerprint:
        texts.add(header.progress.former_fingerprint)
    return texts


def by_job(runs: Sequence[ComparedRun]) -> list[list[ComparedRun]]:
    """Put the runs of each job together, in the order given."""
    jobs: list[list[ComparedRun]] = []
    for run in runs:
        job = next((job for job in jobs if is_same_job(job[0], run)), None)
        if job is None:
            jobs.append([run])
        else:
            job.append(run)
    return jobs


def _is_outside_the_model(key: str) -> bool:
    return any(key == outside or key.startswith(f"{outside}.") for outside in _OUTSIDE_THE_MODEL)


def _periods_of(header: Header) -> list[tuple[str, int]]:
    return [(period["name"], period["bytes"]) for period in header.progress.periods]
