"""Reads what a run has written so far, whether it ended or not."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpips.errors import JobError


@dataclass(frozen=True)
class RunFiles:
    folder: Path
    job_text: str
    job: dict[str, Any]
    lines: list[dict[str, Any]]
    curves: list[dict[str, Any]]
    summary: dict[str, Any]
    """Empty until the run ends."""


def by_label(metrics: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    """An evaluation, or none, by label. With one label, its name is empty."""
    metrics = metrics or {}
    return metrics if all(isinstance(value, dict) for value in metrics.values()) else {"": metrics}


def read_run(path: Path) -> RunFiles:
    """`path` is a run's folder, or that of one of its checkpoints."""
    folder = path.resolve().parent.parent if (path / "model.h5").exists() else path
    if not (lines := _lines(folder / "metrics.jsonl")):
        raise JobError(f"{path} holds no metrics.jsonl with a step in it. Give the folder of a run that has trained.")
    try:
        text, ended = (folder / "job.toml").read_text(encoding="utf-8"), folder / "summary.json"
        summary = json.loads(ended.read_text()) if ended.exists() else {}
        return RunFiles(folder, text, tomllib.loads(text), lines, _lines(folder / "curves.jsonl"), summary)
    except (OSError, ValueError) as error:
        raise JobError(f"Cannot read job.toml and summary.json in {folder}: {error}.") from None


def _lines(path: Path) -> list[dict[str, Any]]:
    """A killed run may have left half a line, which is passed over."""
    lines = []
    for text in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            lines.append(json.loads(text))
        except ValueError:
            continue
    return lines
