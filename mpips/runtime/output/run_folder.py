"""The files of a run's folder that people read."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mpips.checkpoint import files, privacy
from mpips.errors import JobError, RunError
from mpips.metrics.tally import Tally

_OWN_FILES = ("job.toml", "metrics.jsonl", "summary.json", "checkpoints", privacy.FOLDER)


def check_unused(run: Path) -> None:
    """A batch script may have put its own log there, so only a run's own files count."""
    if run.exists() and not run.is_dir():
        raise JobError(f"{run} is a file. Give a folder for the run with --out.")
    if any((run / name).exists() for name in _OWN_FILES):
        raise JobError(
            f"{run} already holds a run, or a job.toml of its own. "
            "Add --resume to go on with a run, or choose another folder with --out."
        )


def read_summary(run: Path) -> dict[str, Any] | None:
    """Return summary.json, or None if the run has not ended."""
    try:
        return json.loads((run / "summary.json").read_text())
    except (FileNotFoundError, ValueError):
        return None


def write_summary(run: Path, summary: Mapping[str, object]) -> None:
    replace(run / "summary.json", json.dumps(summary, indent=2) + "\n")


def append_curves(run: Path, part: str, step: int, tallies: Mapping[str, Tally]) -> None:
    """Add one evaluation's ROC and calibration curves to curves.jsonl, for the report."""
    line = {"part": part, "step": step, "labels": {label: tally.curves() for label, tally in tallies.items()}}
    with (run / "curves.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\n")


def replace(path: Path, text: str) -> None:
    """Write a file so that it is always whole: the old one, or the new one."""
    draft = path.with_name(f"{path.name}.partial")
    with writing(path):
        draft.write_text(text, encoding="utf-8")
        files.sync(draft)
        draft.rename(path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into a message."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}.") from None
