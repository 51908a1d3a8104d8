"""Writes copies of cached rows in which one column is shuffled."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mpips.data.cache.entry import LIST_ITEMS, RECORDS, Part
from mpips.data.cache.folder import Cache
from mpips.data.cache.party_rows import rearranged
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.request import Columns

_CHUNK_BYTES = 2 << 20


def feature_names(columns: Columns) -> list[str]:
    """Return the columns that can be shuffled. A column with two roles is listed once."""
    dense = [column.name for column in columns.dense]
    lists = [column.name for column in columns.lists]
    return list(dict.fromkeys([*dense, *columns.binned, *columns.sparse, *lists]))


def in_one_part(rows: RowSet, cache: Cache) -> RowSet:
    """Return rows without a selection in the form that `write_shuffled` takes."""
    if len(rows.parts) == 1:
        return rows
    return rearranged(rows, np.arange(rows.rows), cache)


def write_shuffled(rows: RowSet, column: str, donors: np.ndarray, folder: Path, poke: Callable[[], None]) -> RowSet:
    """Write a copy into `folder` in which row i has the value of row `donors[i]`, in each feature made of `column`.

    Labels, weights and the users of GAUC stay in their rows. `poke` is called between chunks.
    """
    (part,) = rows.parts
    layout = rows.columns.layout
    records = rows.mapped()
    items = _mapped(Path(part.folder, LIST_ITEMS), part.list_items, layout.item_words)
    words = _words_of(rows.columns, column)
    is_shuffled_list = np.array([field.name == column for field in rows.columns.lists])

    chunk_rows = max(_CHUNK_BYTES * part.rows // (part.rows * layout.record_bytes + items.nbytes), 1)
    items_written = 0
    with (folder / RECORDS).open("wb") as records_file, (folder / LIST_ITEMS).open("wb") as items_file:
        for start in range(0, part.rows, chunk_rows):
            chunk = records.take(np.arange(start, min(start + chunk_rows, part.rows)))
            donor_chunk = records.take(donors[start : start + chunk_rows])
            chunk[:, words] = donor_chunk[:, words]
            if rows.columns.lists:
                own_bounds = chunk[:, layout.lists].astype(np.int64)
                donor_bounds = donor_chunk[:, layout.lists].astype(np.int64)
                positions, bounds = _mixed_lists(own_bounds, donor_bounds, is_shuffled_list)
                chunk[:, layout.lists] = items_written + bounds
                items_file.write(items[positions].tobytes())
                items_written += len(positions)
            records_file.write(chunk.data)
            poke()
    return dataclasses.replace(rows, parts=(Part(str(folder), part.rows, items_written, has_keys=False),))


def _mapped(path: Path, length: int, words: int) -> np.ndarray:
    if not length:  # An empty file cannot be mapped.
        return np.empty((0, words), np.uint64)
    return np.memmap(path, np.uint64, "r", shape=(length, words))


def _words_of(columns: Columns, name: str) -> np.ndarray:
    """Return where a record holds the column's dense numbers, its number to bin, and its id."""
    layout = columns.layout
    is_own = np.zeros(layout.words, bool)
    is_own[layout.dense] = [column.name == name for column in columns.dense for _ in range(column.width)]
    is_own[layout.binned] = [binned == name for binned in columns.binned]
    is_own[layout.sparse] = [sparse == name for sparse in columns.sparse]
    return np.flatnonzero(is_own)


def _mixed_lists(
    own_bounds: np.ndarray, donor_bounds: np.ndarray, from_donor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each row its own lists, but its donor's in the list columns that `from_donor` marks.

    Return the positions of the items to write, and the rows' list bounds among those items.
    """
    old_starts = np.where(from_donor, donor_bounds[:, :-1], own_bounds[:, :-1])
    lengths = np.where(from_donor, np.diff(donor_bounds), np.diff(own_bounds))
    stops = np.cumsum(lengths).reshape(lengths.shape)
    starts = stops - lengths
    positions = np.arange(lengths.sum()) + np.repeat((old_starts - starts).ravel(), lengths.ravel())
    return positions, np.column_stack([starts[:, 0], stops])
