"""Reads a run's own test or validation rows again, and scores them."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpips import data
from mpips.comm.world import World
from mpips.data.columns.request import Columns
from mpips.data.inputs import list_inputs
from mpips.driver import launching
from mpips.driver.saved.saved_model import SavedModel
from mpips.errors import JobError
from mpips.job import loading
from mpips.job.data import IN_MEMORY, Split
from mpips.job.settings import Job
from mpips.metrics.bootstrap import Truth
from mpips.runtime.loop.score import Scores


@dataclass(frozen=True)
class HeldOutRows:
    """What tells some rows from others, whichever columns a run has read from them."""

    files: list[Path]
    numbers: np.ndarray
    """The rows' numbers in the files."""
    truths: dict[str, Truth]
    """For each label that the model scores."""
    column_digests: dict[object, bytes]
    """For each column of numbers or single ids. A key says how the column was read, too."""

    def are_the_rows_of(self, other: "HeldOutRows") -> bool:
        """In other files, such as a copy with one more column, all columns that both runs read alike must agree."""
        if not np.array_equal(self.numbers, other.numbers):
            return False
        shared = self.column_digests.keys() & other.column_digests.keys()
        return self.files == other.files or all(self.column_digests[key] == other.column_digests[key] for key in shared)


def read_again(
    model: SavedModel, job_values: Mapping[str, object], part: str, scratch: Path
) -> tuple[data.RowSet, HeldOutRows]:
    """Return the rows of "test" or "valid" that the run had. Raise JobError if they cannot be had again.

    `job_values` are those of the run's job.toml, which may know a newer place for the files than the checkpoint does.
    """
    if model.party:
        raise JobError("A federation's rows cannot be scored without all its parties.")
    if not model.graph.logits:
        raise JobError("Its model gives no score for each row.")
    job = loading.validate(Job, job_values, "its job.toml")
    source = getattr(job.data, part)
    if source is None:
        raise JobError(f"Its job has no data.{part}.")
    is_split = isinstance(source, Split)
    if is_split and job.data.periods is not None:
        raise JobError(f"Its data.{part} is another set of rows in each period.")

    key = "train" if is_split else part
    if getattr(job.data, key) == IN_MEMORY:
        raise JobError(f"Its data.{key} was a table in memory, which a run does not keep.")
    files = [Path(file).resolve() for file in list_inputs(getattr(job.data, key), f"data.{key}")]
    if is_split:
        rows = _split_again(job, model.transforms, part, scratch)
    else:
        rows = data.prepare_like(model.transforms, source, cache=scratch, labels=True, notify=_say_nothing)
    saved = model.checkpoint.header.progress.fingerprints
    if part in saved and not rows.fingerprint.matches(saved[part]):
        raise JobError(f"The rows in data.{key} have changed since it was trained.")
    return rows, HeldOutRows(files, rows.numbers(), _truths(model, rows), _column_digests(rows, model.transforms))


def scores_of(model: SavedModel, rows: data.RowSet) -> dict[str, np.ndarray]:
    """Score the rows in this process. Return the scores by label."""
    scores = np.empty((len(model.graph.logits), rows.rows))

    def store(pieces: Scores) -> None:
        for start, values in pieces:
            scores[:, start : start + values.shape[1]] = values

    task = model.scoring_task(model.scoring_job(None).job, rows, predict=True)
    with World() as world:
        launching.perform_or_launch(task, world, store)
    return dict(zip(model.graph.logits, scores, strict=True))


def _say_nothing(message: str) -> None:
    """Training has said all there is to say about these rows."""


def _split_again(job: Job, transforms: data.Transforms, part: str, scratch: Path) -> data.RowSet:
    """Use the job's cache if it is still there, since all training files must be read."""
    changes: dict[str, object] = {name: None for name in ("valid", "test") if name not in job.data.splits}
    if not (job.data.cache and os.access(job.data.cache, os.W_OK)):
        changes["cache"] = str(scratch)
    settings = job.data.model_copy(update=changes)
    parsed = data.parse(settings, loss=job.train.loss, notify=_say_nothing, id_rule=transforms.request.id_rule)
    return parsed.held_out(parsed.parts["train"], job.train.seed)[part]


def _truths(model: SavedModel, rows: data.RowSet) -> dict[str, Truth]:
    columns = rows.columns
    layout = columns.layout

    def word_of_each_row(word: int) -> np.ndarray:
        return np.concatenate([piece.records[:, word].copy() for piece in rows.scan()])

    weights = word_of_each_row(layout.weight.start).view(np.float64) if columns.weight else None
    users = word_of_each_row(layout.groupings.stop - 1) if columns.gauc_by else None
    truths = {}
    for label in model.graph.logits:
        labels = word_of_each_row(layout.labels.start + columns.labels.index(label)).view(np.float64)
        if model.transforms.is_binary(label):
            truths[label] = Truth(np.maximum(labels, 0), weights, "logloss", users)  # -1 means 0, and NaN stays.
        else:
            truths[label] = Truth(labels, weights, "mse", users)
    return truths


def _column_digests(rows: data.RowSet, transforms: data.Transforms) -> dict[object, bytes]:
    words = _first_words(rows.columns, transforms.request.id_rule)
    digests = {key: hashlib.sha256() for key in words}
    for piece in rows.scan():
        for key, word in words.items():
            digests[key].update(piece.records[:, word].tobytes())
    return {key: digest.digest() for key, digest in digests.items()}


def _first_words(columns: Columns, id_rule: int) -> dict[object, int]:
    """Return where each column starts in a record."""
    layout = columns.layout
    words: dict[object, int] = {}
    word = layout.dense.start
    for field in columns.dense:
        words[field] = word
        word += field.width
    for word, name in enumerate(columns.binned, layout.binned.start):
        words["binned", name] = word
    for name in columns.sparse:
        words["sparse", name, id_rule] = columns.sparse_word(name)
    return words
