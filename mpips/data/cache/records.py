"""Reads and unpacks the records of cache entries: in order from their files, or in any order from memory maps."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mpips.data.cache.entry import LIST_ITEMS, RECORDS, Extent, Part, damaged
from mpips.data.cache.forms import WHOLE, packed_bytes, runs_of, unpack_record
from mpips.data.cache.mapping import map_file
from mpips.data.columns.layout import WORD_BYTES, RecordLayout
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import address_of, load, prefetch, prefetch_bytes
from mpips.kernels.pointers import Pointer, pointer

SELECTION_ITEM_BYTES = 8
"""A selection file holds int64 row numbers."""
PREFETCH_ROWS = 8
"""Rows between a record's prefetch and its use."""
_TOUCHED_ROWS = 256
_PIECE_BYTES = 2 << 20

# The columns of `places`, which says where some rows are.
_RECORD = 0
_RECORD_BYTES = 1
_RUNS = 2
"""The address of the table of runs by which the record is packed."""
ITEMS = 3
"""The address of the list items of the record's part."""
_PLACE_COLUMNS = 4


@inline
def count_up_to(ascending: np.ndarray, start: int, stop: int, value: float) -> int:
    """Return how many of ascending[start:stop] are at or below `value`.

    The binary search uses its comparisons as 0 or 1, so it has no branch to mispredict.
    """
    low = start
    size = stop - start
    while size > 1:
        half = size >> 1
        low += half * (ascending[low + half - 1] <= value)
        size -= half
    return low - start + (size == 1 and ascending[low] <= value)


@inline
def _place(places_address: int, row: int) -> Pointer:
    return pointer(np.int64, places_address + row * _PLACE_COLUMNS * WORD_BYTES)


@inline
def unpack_row(places_address: int, rows: int, row: int, target: int) -> None:
    """Write the words of one of `rows` places to the address `target`. Called in order, it prefetches the later rows.

    Most of the wait for a shuffled row is for its page's address. The processor looks up several pages at once only
    if the requests follow each other closely, so those go first, in a loop of their own.
    """
    if row % _TOUCHED_ROWS == 0:
        for touched in range(row, min(row + _TOUCHED_ROWS, rows)):
            prefetch(_place(places_address, touched)[_RECORD])
    later = _place(places_address, min(row + PREFETCH_ROWS, rows - 1))
    prefetch_bytes(later[_RECORD], later[_RECORD_BYTES])
    place = _place(places_address, row)
    unpack_record(place[_RUNS], place[_RECORD], target)


@kernel
def _locate(
    rows: np.ndarray,
    row_count: int,
    selection_address: int,
    extent_stops: np.ndarray,
    first_places: np.ndarray,
    out: np.ndarray,
) -> bool:
    """Fill `out` with each row's place, given that of each extent's first row. Return False for a row out of range."""
    extent = 0
    start = 0
    stop = 0
    for i in range(len(rows)):
        if not 0 <= rows[i] < row_count:
            return False
        row = load(rows, selection_address + SELECTION_ITEM_BYTES * rows[i]) if selection_address else rows[i]
        if not start <= row < stop:
            extent = count_up_to(extent_stops, 0, len(extent_stops), row)
            start = extent_stops[extent - 1] if extent else 0
            stop = extent_stops[extent]
        for column in range(_PLACE_COLUMNS):
            out[i, column] = first_places[extent, column]
        out[i, _RECORD] += (row - start) * first_places[extent, _RECORD_BYTES]
    return True


@kernel
def _unpack_rows(places: np.ndarray, out: np.ndarray) -> None:
    """Write each place's record into its line of `out`."""
    for row in range(len(places)):
        unpack_row(address_of(places), len(places), row, address_of(out) + row * out.strides[0])


def read_in_order(parts: Sequence[Part], words: int) -> Iterator[np.ndarray]:
    """Yield all records as [rows, words], in pieces of bounded size. A piece has rows of one part only."""
    piece_rows = max(_PIECE_BYTES // WORD_BYTES // max(words, 1), 1)  # A party with only the label has no words.
    for part in parts:
        with Path(part.folder, RECORDS).open("rb") as file:
            for rows, forms in _extents_of(part, words):
                for start in range(0, rows, piece_rows):
                    packed = np.empty((min(piece_rows, rows - start), packed_bytes(forms)), np.uint8)
                    if file.readinto(packed.data) != packed.nbytes:
                        raise damaged(part.folder)
                    yield _unpacked(packed, forms)


def _unpacked(packed: np.ndarray, forms: str) -> np.ndarray:
    rows, record_bytes = packed.shape
    runs = runs_of(forms)
    places = np.empty((rows, _PLACE_COLUMNS), np.int64)
    places[:, _RECORD] = packed.ctypes.data + record_bytes * np.arange(rows)
    places[:, _RECORD_BYTES] = record_bytes
    places[:, _RUNS] = runs.ctypes.data
    records = np.empty((rows, len(forms)), np.uint64)
    _unpack_rows(places, records)
    return records


def _extents_of(part: Part, words: int) -> Sequence[Extent]:
    return part.extents or [Extent(part.rows, chr(WHOLE) * words)]


class MappedRecords:
    """The rows of a `RowSet`, whose fields the arguments are. Its places are valid for as long as it lives."""

    def __init__(self, parts: Sequence[Part], layout: RecordLayout, rows: int, selection: str | None) -> None:
        self._words = layout.words
        self._rows = rows
        self._selection_address = map_file(Path(selection), SELECTION_ITEM_BYTES * rows, self) if selection else 0
        self._runs_of = functools.cache(runs_of)
        """Keeps the tables that places point to."""

        extent_rows = []
        first_places = []
        for part in parts:
            extents = _extents_of(part, layout.words)
            size = sum(extent.rows * packed_bytes(extent.forms) for extent in extents)
            record = map_file(Path(part.folder, RECORDS), size, self)
            items = map_file(Path(part.folder, LIST_ITEMS), part.list_items * layout.item_words * WORD_BYTES, self)
            for extent in extents:
                record_bytes = packed_bytes(extent.forms)
                first_places.append((record, record_bytes, self._runs_of(extent.forms).ctypes.data, items))
                extent_rows.append(extent.rows)
                record += extent.rows * record_bytes
        self._extent_stops = np.cumsum(extent_rows, dtype=np.int64)
        self._first_places = np.array(first_places, np.int64).reshape(-1, _PLACE_COLUMNS)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Return where the rows with these numbers are, for `unpack_row`."""
        rows = np.ascontiguousarray(rows, np.int64)
        places = np.empty((len(rows), _PLACE_COLUMNS), np.int64)
        if not _locate(rows, self._rows, self._selection_address, self._extent_stops, self._first_places, places):
            raise IndexError(f"rows {rows.min()} to {rows.max()} were asked of a set of {self._rows}")
        return places

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the records of the rows with these numbers, as [rows, words]."""
        records = np.empty((len(rows), self._words), np.uint64)
        _unpack_rows(self.places(rows), records)
        return records
