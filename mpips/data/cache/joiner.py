"""Adds the side tables' columns to converted rows. A side table is held in memory as the records of its entries."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpips.data.cache.entry import LIST_ITEMS, SideEntries, SideRows
from mpips.data.cache.records import read_in_order
from mpips.data.cache.rowset import rowset_of
from mpips.data.columns.joins import own_columns
from mpips.data.columns.names import quoted
from mpips.data.columns.request import Columns, ParseRequest
from mpips.data.formats.cells import offsets_of, ranges
from mpips.data.formats.convert import Converted
from mpips.data.formats.values.arrays import values_of
from mpips.errors import JobError
from mpips.schema import MISSING_ID


class Joined(NamedTuple):
    chunk: Converted
    unmatched: np.ndarray
    """For each side table, how many rows found no row in it."""


class _Word(NamedTuple):
    """What one word of a record holds, in any layout."""

    section: str
    column: str
    position: int = 0


@dataclass(frozen=True)
class _Rows:
    """One table's columns of some rows."""

    columns: Columns
    records: np.ndarray
    items: np.ndarray
    """What the records' list offsets point into."""


class _SideIndex:
    """A side table, sorted by its id. The last record stands for every id that the table lacks."""

    def __init__(self, side: SideRows) -> None:
        rows = _read_whole(side)
        ids = rows.records[:, side.columns.layout.groupings.start]
        with_id = np.flatnonzero(ids != np.uint64(MISSING_ID))
        order = with_id[np.argsort(ids[with_id], kind="stable")]
        self._ids = ids[order]
        repeats = order[1:][self._ids[1:] == self._ids[:-1]]
        if len(repeats):
            raise _repeated(side, int(repeats.min()))
        records = np.vstack([rows.records[order], _missing_record(side.columns)])
        self._rows = dataclasses.replace(rows, records=records)

    def look_up(self, ids: np.ndarray) -> tuple[_Rows, int]:
        """Return a row for each id, and how many of the ids the table lacks."""
        positions = np.searchsorted(self._ids, ids)
        is_found = positions < len(self._ids)
        is_found[is_found] = self._ids[positions[is_found]] == ids[is_found]
        positions[~is_found] = len(self._ids)
        rows = dataclasses.replace(self._rows, records=self._rows.records[positions])
        return rows, int(np.count_nonzero(~is_found))


class Joiner:
    """Turns records of `own_columns` into records of all the request's columns. Threads may share it."""

    def __init__(self, request: ParseRequest, sides: SideEntries) -> None:
        self.own_columns = own_columns(request)
        self._columns = request.columns
        self._joins = request.joins
        self._indexes = [_SideIndex(side) for side in sides]

    def join(self, chunk: Converted) -> Joined:
        unmatched = np.zeros(len(self._joins), np.int64)
        if not self._joins:
            return Joined(chunk, unmatched)
        tables = [_Rows(self.own_columns, chunk.records, chunk.items)]
        values = _values_by_word(tables[0])
        for number, side in enumerate(self._joins):
            rows, unmatched[number] = self._indexes[number].look_up(values[_Word("groupings", side.on)])
            tables.append(rows)
            values = _values_by_word(rows) | values  # The column `on` keeps the row's own id, matched or not.

        layout = self._columns.layout
        records = np.empty((len(chunk.records), layout.words), np.uint64)
        for number, word in enumerate(_words_of(self._columns)):
            records[:, number] = values[word]
        items = _gather_lists(tables, self._columns, out_bounds=records[:, layout.lists].view(np.int64))
        return Joined(dataclasses.replace(chunk, records=records, items=items), unmatched)


def _words_of(columns: Columns) -> list[_Word]:
    """Return the words of a record in order, up to its list offsets."""
    words = [_Word("labels", name) for name in columns.labels]
    if columns.weight is not None:
        words.append(_Word("weight", columns.weight))
    for column in columns.dense:
        words += [_Word("dense", column.name, position) for position in range(column.width)]
    for section in ("binned", "times", "sparse", "groupings"):
        words += [_Word(section, name) for name in getattr(columns, section)]
    return words


def _values_by_word(rows: _Rows) -> dict[_Word, np.ndarray]:
    return {word: rows.records[:, number] for number, word in enumerate(_words_of(rows.columns))}


def _gather_lists(tables: Sequence[_Rows], columns: Columns, out_bounds: np.ndarray) -> np.ndarray:
    """Return all tables' list items, row after row, and write each row's list offsets into `out_bounds`."""
    item_words = columns.layout.item_words
    if not columns.lists:
        return np.empty((0, item_words), np.uint64)
    numbers = {column.name: number for number, column in enumerate(columns.lists)}
    counts = np.empty((len(out_bounds), len(numbers)), np.int64)
    sources = {}
    for table in tables:
        bounds = table.records[:, table.columns.layout.lists].view(np.int64)
        for own_number, column in enumerate(table.columns.lists):
            number = numbers[column.name]
            counts[:, number] = bounds[:, own_number + 1] - bounds[:, own_number]
            sources[number] = (table.items, bounds[:, own_number])

    offsets = offsets_of(counts.ravel())
    out_bounds[:, :-1] = offsets[:-1].reshape(counts.shape)
    out_bounds[:, -1] = out_bounds[:, -2] + counts[:, -1]
    # A table without weights fills only the ids, and so leaves each weight at 1.
    items = np.ones((offsets[-1], item_words)).view(np.uint64)
    for number, (source_items, source_starts) in sources.items():
        targets = ranges(out_bounds[:, number], counts[:, number])
        items[targets, : source_items.shape[1]] = source_items[ranges(source_starts, counts[:, number])]
    return items


def _read_whole(side: SideRows) -> _Rows:
    """Return a side table's rows, with list offsets that count through all its entries' items."""
    layout = side.columns.layout
    records = [np.empty((0, layout.words), np.uint64)]
    items = []
    items_before = 0
    for entry in side.entries:
        for piece in read_in_order([entry.part], layout.words):
            piece[:, layout.lists] += np.uint64(items_before)
            records.append(piece)
        items.append(np.fromfile(Path(entry.folder, LIST_ITEMS), np.uint64).reshape(-1, layout.item_words))
        items_before += entry.list_items
    return _Rows(side.columns, np.vstack(records), np.vstack(items))


def _missing_record(columns: Columns) -> np.ndarray:
    layout = columns.layout
    record = np.full(layout.words, np.nan).view(np.uint64)
    record[layout.sparse.start : layout.groupings.stop] = MISSING_ID
    record[layout.lists] = 0
    return record


def _repeated(side: SideRows, row: int) -> JobError:
    """Return the error for a row whose id an earlier row has too. `row` counts through all the table's entries."""
    for entry in side.entries:
        if row < entry.rows:
            break
        row -= entry.rows
    for keys in rowset_of([entry], side.columns).keys():  # noqa: SIM118  (not a dict)
        if row < len(keys):
            break
        row -= len(keys)
    return JobError(
        f"{entry.source} (data.join) repeats {quoted(values_of(keys).show(row))} in the column "
        f"{quoted(side.columns.key_names[0])}. A side table must have one row for each id."
    )
