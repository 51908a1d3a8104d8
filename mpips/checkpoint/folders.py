"""A run's checkpoints on disk. Each is written aside and then renamed, so it is whole or absent."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from mpips.checkpoint import files
from mpips.checkpoint.reading import Checkpoint
from mpips.errors import JobError


def folder_of(run: Path, step: int) -> Path:
    return run / "checkpoints" / f"step-{step:09}"


def draft_of(run: Path, step: int) -> Path:
    return folder_of(run, step).with_suffix(".partial")


def steps_in(run: Path) -> list[int]:
    names = (re.fullmatch(r"step-([0-9]+)", path.name) for path in (run / "checkpoints").glob("step-*"))
    return sorted(int(name[1]) for name in names if name)


def publish(run: Path, step: int, keep: Collection[int]) -> None:
    """Makes the draft a checkpoint, and only then removes the others that are not in `keep`."""
    files.sync(draft_of(run, step))
    draft_of(run, step).rename(folder_of(run, step))
    files.sync(run / "checkpoints")
    for old in steps_in(run):
        if old != step and old not in keep:
            shutil.rmtree(folder_of(run, old).rename(draft_of(run, old)))


def model_of(path: Path) -> Checkpoint:
    """The checkpoint that `path` is, or the one that holds the model of the run at `path`."""
    if not path.is_dir():
        raise JobError(f"{path} is not a folder. Give a run's folder, or one of its checkpoints.")
    if (path / "model.h5").exists() or any(path.glob("tables-*.h5")):
        return Checkpoint(path)
    if not (steps := steps_in(path)):
        raise JobError(f"{path} holds no checkpoint. Give the folder of a run that has saved one.")
    newest = Checkpoint(folder_of(path, steps[-1]))
    step = newest.header.progress.model_step
    return newest if step == steps[-1] else Checkpoint(folder_of(path, step))
