"""Reads what a run has written so far, whether it has ended or not.

The TypedDicts list only the keys that the report and the comparison read.
"""

import json
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, cast

import tomli_w

from mpips.checkpoint.folders import newest_in
from mpips.errors import JobError

Metrics = dict[str, float | None]
"""One label's metrics by name. None stands for a metric that is undefined."""

Evaluation = Mapping[str, float | Metrics | None]
"""With one label, its `Metrics`. With several, the `Metrics` of each label by the label's name."""

Curves = dict[str, list[list[float]]]
"""The points of one label's "roc" and "calibration" curves."""


class StepLine(TypedDict, total=False):
    """A line of metrics.jsonl. Only `step` is always there."""

    step: int
    samples: int
    loss: float
    valid: Evaluation
    table_rows: dict[str, int]


class CurvesLine(TypedDict):
    """A line of curves.jsonl."""

    step: int
    part: str
    labels: dict[str, Curves]


class TableSummary(TypedDict):
    rows: int


class RankSummary(TypedDict):
    rank: int
    role: str
    device: str
    wait_s: float
    peak_rss_mb: float
    bytes_sent: int


class SharedKeys(TypedDict):
    """How many rows all parties share, and how many each party has."""

    shared: int
    rows: dict[str, int]


class Summary(TypedDict, total=False):
    """The content of summary.json."""

    status: str
    steps: int
    model_step: int
    samples: int
    samples_per_s: float
    train_s: float
    valid: Evaluation | None
    test: Evaluation | None
    tables: dict[str, TableSummary]
    ranks: list[RankSummary]
    overlap: dict[str, SharedKeys]
    privacy: dict[str, float] | None
    leakage: Metrics
    periods: list[dict[str, Any]]
    """Each has `name`, `rows`, `last_step` and `unseen_ids`, and the entries of an `Evaluation`."""


@dataclass(frozen=True)
class RunFiles:
    """The contents of a run's folder."""

    folder: Path
    job_text: str
    job: dict[str, Any]
    model_name: str
    steps: list[StepLine]
    """Never empty."""
    curves: list[CurvesLine]
    summary: Summary
    """Empty until the run ends."""


def run_folder_of(path: Path) -> Path:
    """Return the folder of the run that `path` is, or is a checkpoint of.

    A run's `checkpoints` may be a link to another disk, and `path` may be a link to a checkpoint.
    """
    if not (path / "model.h5").exists():
        return path
    as_given = Path(os.path.abspath(path)).parent  # noqa: PTH100  (follows no link)
    if as_given.name == "checkpoints" and (as_given.parent / "metrics.jsonl").exists():
        return as_given.parent
    return path.resolve().parent.parent


def read_run(path: Path) -> RunFiles:
    """Read a run, given its folder or the folder of one of its checkpoints."""
    folder = run_folder_of(path)
    if folder != path and not (folder / "metrics.jsonl").exists():
        raise JobError(f"{path} is a checkpoint without its run's metrics.jsonl. Give one inside a run's folder.")
    steps = [line for line in _read_json_lines(folder / "metrics.jsonl") if "step" in line]
    if not steps:
        raise JobError(f"{path} holds no metrics.jsonl with a step in it. Give the folder of a run that has trained.")
    try:
        job_text = _read_job_text(folder)
        summary = _read_summary(folder / "summary.json")
        job = tomllib.loads(job_text)
        curves = _read_json_lines(folder / "curves.jsonl")
    except (OSError, ValueError) as error:
        raise JobError(f"Cannot read job.toml and summary.json in {folder}: {error}.") from None
    if "name" not in job.get("model", {}):
        raise JobError(f"{folder / 'job.toml'} names no model. Put back the file that mpips train wrote there.")
    return RunFiles(folder, job_text, job, job["model"]["name"], steps, curves, summary)


def metrics_by_label(evaluation: Evaluation | None) -> dict[str, Metrics]:
    """Return an evaluation in one form for any number of labels. A lone label's name is the empty text."""
    by_label: dict[str, Metrics] = {}
    for name, value in (evaluation or {}).items():
        if isinstance(value, dict):
            by_label[name] = value
        else:
            by_label.setdefault("", {})[name] = value
    return by_label


def evaluation_of_period(period: Mapping[str, Any]) -> Evaluation:
    """Return a period's entry in the summary without the keys that are no metrics."""
    others = ["name", "last_step", "unseen_ids"]
    if any(isinstance(value, dict) for value in period.values()):  # Each label has its own count of rows.
        others.append("rows")
    return {key: value for key, value in period.items() if key not in others}


def curves_at(run: RunFiles, step: int | None) -> dict[str, dict[str, Curves]]:
    """Return the curves of the model at a step, by label and then by part. Without a step, return the newest curves."""
    by_label: dict[str, dict[str, Curves]] = {}
    for line in run.curves:
        if step is None or line["step"] == step:
            for label, curves in line["labels"].items():
                by_label.setdefault(label, {})[line["part"]] = curves
    return by_label


def _read_job_text(folder: Path) -> str:
    """Return job.toml, or if it is gone, the job in the newest checkpoint."""
    path = folder / "job.toml"
    newest = None if path.exists() else newest_in(folder)
    if newest:
        return tomli_w.dumps(newest.header.job)
    return path.read_text(encoding="utf-8")


def _read_summary(path: Path) -> Summary:
    if not path.exists():
        return {}
    summary: Any = json.loads(path.read_text())
    if not isinstance(summary, dict):
        raise ValueError("summary.json is not a JSON object")
    return cast(Summary, summary)


def _read_json_lines(path: Path) -> list[Any]:
    """Return the object on each line, or nothing if there is no such file."""
    if not path.is_file():
        return []
    lines = []
    for text in path.read_bytes().splitlines():
        try:
            lines.append(json.loads(text))
        except ValueError:  # A killed run may have left half a line.
            continue
    return [line for line in lines if isinstance(line, dict)]
