"""Rows in the cache, and sequential passes over them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mpips.data.cache.entry import Entry, Part, damaged
from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.cache.folder import digest_of
from mpips.data.cache.keys import ArrowArray, read_keys, take
from mpips.data.cache.records import SELECTION_ITEM_BYTES, MappedRecords, read_in_order
from mpips.data.columns.request import Columns


class ScannedRows(NamedTuple):
    """Some rows of one part, in order."""

    numbers: np.ndarray
    """Their numbers among all parts' rows."""
    records: np.ndarray
    """[rows, words], uint64. The caller may change them."""


@dataclass(frozen=True)
class RowSet:
    """Some rows of some cache entries, numbered from 0 in file order. Small enough to send to every rank."""

    parts: tuple[Part, ...]
    columns: Columns
    """What the entries hold."""
    rows: int
    uniform: bool
    """Whether every row has weight 1 and all its labels."""
    fingerprint: Fingerprint
    """Changes with the rows' content or selection, but not with their files' names or times."""
    longest_lists: dict[str, int]
    """For each list column, the most ids in any row of the parts. With a selection, this is an upper bound."""
    selection: str | None = None
    """The path of a file of ascending row numbers, which count through all parts' rows. None selects every row."""

    @property
    def has_keys(self) -> bool:
        return any(part.has_keys for part in self.parts)

    def numbers(self) -> np.ndarray:
        """Return these rows' numbers among all parts' rows."""
        if self.selection:
            return np.fromfile(self.selection, np.int64)
        return np.arange(self.rows)

    def mapped(self) -> MappedRecords:
        """Map the files, so that the rows can be read in any order."""
        return MappedRecords(self.parts, self.columns.layout, self.rows, self.selection)

    def scan(self) -> Iterator[ScannedRows]:
        """Yield the rows in order, in pieces of bounded size."""
        with self._cursor() as cursor:
            for records in read_in_order(self.parts, self.columns.layout.words):
                first = cursor.next_row
                selected = cursor.advance(len(records))
                if len(selected) == len(records):
                    yield ScannedRows(first + selected, records)
                elif len(selected):
                    yield ScannedRows(first + selected, records[selected])

    def keys(self) -> Iterator[ArrowArray]:
        """Yield the key column as it was written, in arrays of one type. Yield nothing if the data has no key."""
        if not self.has_keys:
            return
        with self._cursor() as cursor:
            for keys in read_keys(self.parts):
                selected = cursor.advance(len(keys))
                if len(selected):
                    yield keys if len(selected) == len(keys) else take(keys, selected)

    @contextlib.contextmanager
    def _cursor(self) -> Iterator[_Cursor]:
        """Open the selection. Any file that is missing while the cursor is open is reported as a damaged cache."""
        try:
            if self.selection:
                with Path(self.selection).open("rb") as file:
                    yield _Cursor(file)
            else:
                yield _Cursor(None)
        except FileNotFoundError as error:
            raise damaged(error.filename) from None


def rowset_of(entries: Sequence[Entry], columns: Columns) -> RowSet:
    """Return all the rows of some entries, which were parsed for `columns`."""
    longest_lists = {}
    for number, column in enumerate(columns.lists):
        longest_lists[column.name] = max(entry.longest_lists[number] for entry in entries)
    with_rows = [entry for entry in entries if entry.rows]
    fingerprint = Fingerprint(
        text=digest_of(columns.fingerprinted, [entry.digest for entry in with_rows]),
        former_text=digest_of(columns.fingerprinted, [entry.former_digest for entry in with_rows]),
    )
    return RowSet(
        parts=tuple(entry.part for entry in with_rows),
        columns=columns,
        rows=sum(entry.rows for entry in with_rows),
        uniform=all(entry.uniform for entry in with_rows),
        fingerprint=fingerprint,
        longest_lists=longest_lists,
    )


class _Cursor:
    """Walks through all parts' rows and a selection of them side by side."""

    def __init__(self, selection: BinaryIO | None) -> None:
        self.next_row = 0
        self._selection = selection
        self._selected_so_far = 0

    def advance(self, rows: int) -> np.ndarray:
        """Move past the next `rows` rows, and return the positions among them of the selected rows."""
        first = self.next_row
        self.next_row += rows
        if self._selection is None:
            return np.arange(rows)
        self._selection.seek(SELECTION_ITEM_BYTES * self._selected_so_far)
        upcoming = np.frombuffer(self._selection.read(SELECTION_ITEM_BYTES * rows), np.int64)
        count = int(np.searchsorted(upcoming, self.next_row))
        self._selected_so_far += count
        return upcoming[:count] - first
