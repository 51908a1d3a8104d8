"""Holds out a part of the training files."""

import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.cache.folder import Cache
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.layout import RecordLayout
from mpips.data.columns.request import Columns
from mpips.errors import JobError
from mpips.job.data import Split
from mpips.kernels.jit import kernel
from mpips.kernels.mix import derive_seed, draw

_SUMMARY = "split.json"
"""Has `rows` and `uniform` for the sides "kept" and "held". A side's selection is in SIDE.bin."""


class EmptySide(JobError):
    """A split would take all rows, or none."""


class _MarkedRows(NamedTuple):
    """A piece of `RowSet.scan`, with a mask of the rows to hold out."""

    numbers: np.ndarray
    records: np.ndarray
    held_out: np.ndarray


@dataclasses.dataclass
class _Side:
    """What the summary says of one side of a split."""

    rows: int = 0
    uniform: bool = True

    def add(self, numbers: np.ndarray, is_uniform: np.ndarray, selection: BinaryIO) -> None:
        selection.write(numbers.data)
        self.rows += len(numbers)
        self.uniform &= bool(is_uniform.all())


def hold_out(source: RowSet, name: str, split: Split, total: int, seed: int, cache: Cache) -> tuple[RowSet, RowSet]:
    """Return the rows that stay, and the rows that `split` takes for the part `name`.

    The split's fraction is of `total`, the number of rows before any split.
    """
    is_drawn = split.by != "last" and split.after is None
    split_seed = derive_seed(seed, "split", name) if is_drawn else 0
    fingerprint = source.fingerprint.derived(split.model_dump(exclude_none=True), total, split_seed)

    def build(folder: Path) -> None:
        if split.start is None:
            pieces = _mark_fraction(source, split, total, split_seed)
        else:
            pieces = _mark_from(source, split.by, split.start)
        _write_sides(pieces, source.columns.layout, folder)

    folder = cache.folder_for(f"split-{fingerprint.text}", build)
    kept = _read_side(source, folder, fingerprint, "kept")
    held_out = _read_side(source, folder, fingerprint, "held")
    if not kept.rows or not held_out.rows:
        raise EmptySide(f"data.{name} would take {held_out.rows:,} of {source.rows:,} rows. {_advice(source, split)}")
    return kept, held_out


def _advice(source: RowSet, split: Split) -> str:
    """Say what would give both sides of a split some rows."""
    if split.after is None:
        needed = f'values in the column "{split.by}"' if split.by_column else "rows"
        return f"It needs another fraction, or more {needed}."
    earliest = math.inf
    latest = -math.inf
    for piece in source.scan():
        times = _times_of(piece.records, source.columns, split.by)
        earliest = min(earliest, times.min())
        latest = max(latest, times.max())
    return (
        f'The column "{split.by}" runs from {earliest:.15g} to {latest:.15g}, and after is {split.start:.15g}. '
        "A date or a time counts in seconds since 1970."
    )


def _write_sides(pieces: Iterator[_MarkedRows], layout: RecordLayout, folder: Path) -> None:
    """Write both sides' selections, and their summary."""
    kept = _Side()
    held = _Side()
    with (folder / "kept.bin").open("wb") as kept_file, (folder / "held.bin").open("wb") as held_file:
        for numbers, records, held_out in pieces:
            values = records.view(np.float64)
            has_all_labels = ~np.isnan(values[:, layout.labels]).any(axis=1)
            has_weight_one = (values[:, layout.weight] == 1).all(axis=1)
            is_uniform = has_all_labels & has_weight_one
            kept.add(numbers[~held_out], is_uniform[~held_out], kept_file)
            held.add(numbers[held_out], is_uniform[held_out], held_file)
    (folder / _SUMMARY).write_text(json.dumps({"kept": vars(kept), "held": vars(held)}))


def _read_side(source: RowSet, folder: Path, split_fingerprint: Fingerprint, side: str) -> RowSet:
    summary = _Side(**json.loads((folder / _SUMMARY).read_text())[side])
    return dataclasses.replace(
        source,
        rows=summary.rows,
        uniform=summary.uniform,
        fingerprint=split_fingerprint.derived(side),
        selection=str(folder / f"{side}.bin"),
    )


def _mark_from(source: RowSet, column: str, start: float) -> Iterator[_MarkedRows]:
    """Scan the rows, and mark the rows whose time is `start` or later."""
    for numbers, records in source.scan():
        times = _times_of(records, source.columns, column)
        if np.isnan(times).any():
            raise JobError(f'Cannot split by "{column}", since its side table (data.join) lacks some of the rows.')
        yield _MarkedRows(numbers, records, times >= start)


def _times_of(records: np.ndarray, columns: Columns, name: str) -> np.ndarray:
    return records.view(np.float64)[:, columns.layout.times.start + columns.times.index(name)]


def _mark_fraction(source: RowSet, split: Split, total: int, seed: int) -> Iterator[_MarkedRows]:
    """Scan the rows, and mark the split's fraction of them."""
    assert split.fraction is not None
    wanted = max(round(split.fraction * total), 1)
    scanned = 0
    taken = 0
    for numbers, records in source.scan():
        if split.by == "last":
            held_out = np.arange(scanned, scanned + len(numbers)) >= source.rows - wanted
        elif split.by == "random":
            held_out = _draw_rows(scanned, len(numbers), source.rows, wanted - taken, seed)
        else:
            word = source.columns.layout.groupings.start + source.columns.split_by.index(split.by)
            share = split.fraction * (total / source.rows)
            held_out = _draw_by_id(records[:, word].copy(), share, seed)
        scanned += len(numbers)
        taken += int(held_out.sum())
        yield _MarkedRows(numbers, records, held_out)


@kernel
def _draw_rows(first: int, count: int, rows: int, wanted: int, seed: int) -> np.ndarray:
    """Return a mask of the `count` rows from `first` on.

    This is selection sampling: of all the rows from `first` to `rows`, exactly `wanted` get drawn.
    """
    drawn = np.empty(count, np.bool_)
    for i in range(count):
        rows_left = np.uint64(rows - first - i)
        drawn[i] = np.int64(draw(np.uint64(seed), first + i) % rows_left) < wanted
        if drawn[i]:
            wanted -= 1
    return drawn


@kernel
def _draw_by_id(ids: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Return a mask that draws each distinct id with probability `share`. Rows with the same id are marked alike."""
    drawn = np.empty(len(ids), np.bool_)
    for i in range(len(ids)):
        uniform = draw(np.uint64(seed), ids[i]) * 2.0**-64
        drawn[i] = uniform < share
    return drawn
