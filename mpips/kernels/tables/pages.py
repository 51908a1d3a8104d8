"""How a shard lies in memory.

A slot is the place of one row: a page's number, then PAGE_BITS bits for the row in that page. A page belongs to one
table. It holds PAGE_ROWS ids, then as many rows, and then, if the table evicts, the metadata of each row.

All tables share one index, an open-addressing hash table of 64-bit cells. A cell has the top half of the id's hash,
and then its slot plus one. An empty cell is 0.

The kernels take these arrays by name: `index`, `pages` (records of PAGE) and `tables` (records of TABLE).
"""

from typing import Any

import numpy as np

from mpips.kernels.jit import inline
from mpips.kernels.memory import address_of, load, prefetch, store
from mpips.kernels.mix import mix

Record = Any
"""One entry of a structured array. Inside a kernel, numba gives its fields as attributes."""

PAGE_BITS = 8
PAGE_ROWS = 1 << PAGE_BITS
ID_BYTES = 8
SLOT_MASK = np.uint64(0xFFFFFFFF)
"""The half of an index cell that holds the slot."""
AHEAD = 64
"""How many rows ahead of its work a kernel prefetches. A row takes a few nanoseconds, and memory some hundred."""

UNKNOWN = -1
"""In place of a slot: the id was not looked up yet, or has no row."""
REFUSED = -2
"""In place of a slot: the id is not to be given a row."""

TABLE = np.dtype(
    [
        ("seed", "u8"),  # Seeds initial values, and keeps the ids of different tables apart in the index.
        ("width", "i8"),
        ("row_bytes", "i8"),  # Optimizer state included.
        ("spread", "f8"),  # Initial values are uniform within plus and minus this.
        ("frozen", "i8"),
        ("lr", "f8"),
        ("min_count", "i8"),
        ("max_idle", "i8"),  # Like max_rows, 0 for no limit.
        ("max_rows", "i8"),
        ("rows", "i8"),
        ("evicted", "i8"),
        ("next_slot", "i8"),  # In the table's newest page; a multiple of PAGE_ROWS when that is full.
        ("free_slot", "i8"),  # The first of a chain of evicted slots, or NO_SLOT.
    ]
)
PAGE = np.dtype([("address", "i8"), ("table", "i4"), ("rows", "i4")])
ARENA = np.dtype([("next", "i8"), ("end", "i8"), ("pages", "i8")])
"""The free part of the newest segment of memory, and the number of pages in use."""

# A row's metadata is four uint32, at these byte offsets.
LAST_STEP = 0
OLDER = 4
NEWER = 8
"""OLDER and NEWER are the row's neighbors in its eviction queue. In a free slot, NEWER is the next free slot."""
COUNT = 12
"""How often the id was seen, in a table of admission counts."""
METADATA_BYTES = 16

NO_SLOT = 0xFFFFFFFF
"""As OLDER or NEWER: the end of a queue or chain."""
FREE = 0xFFFFFFFF
"""As LAST_STEP: the slot holds no row."""
UNQUEUED = 0xFFFFFFFE
"""As LAST_STEP: the row is new, and in no eviction queue yet."""

# `load` and `store` take their type from an array.
_UINT32 = np.empty(0, np.uint32)
_UINT64 = np.empty(0, np.uint64)


@inline
def evicts(table: Record) -> bool:
    return table.max_idle > 0 or table.max_rows > 0


@inline
def hash_of(tables: np.ndarray, id_: np.uint64, table_number: int) -> np.uint64:
    return mix(id_ ^ tables[table_number].seed)


@inline
def _page_address(pages: np.ndarray, slot: int) -> int:
    return pages[np.uint64(slot >> PAGE_BITS)].address


@inline
def _row_in_page(slot: int) -> int:
    return slot & (PAGE_ROWS - 1)


@inline
def id_address(pages: np.ndarray, slot: int) -> int:
    return _page_address(pages, slot) + ID_BYTES * _row_in_page(slot)


@inline
def row_address(pages: np.ndarray, slot: int, row_bytes: int) -> int:
    return _page_address(pages, slot) + ID_BYTES * PAGE_ROWS + row_bytes * _row_in_page(slot)


@inline
def address_of_slot(pages: np.ndarray, tables: np.ndarray, table_number: int, slot: int) -> int:
    """Return the address of a row, or 0 if the slot is negative."""
    if slot < 0:
        return 0
    return row_address(pages, slot, tables[np.uint32(table_number)].row_bytes)


@inline
def metadata_address(pages: np.ndarray, slot: int, row_bytes: int) -> int:
    return _page_address(pages, slot) + (ID_BYTES + row_bytes) * PAGE_ROWS + METADATA_BYTES * _row_in_page(slot)


@inline
def get_word(address: int) -> int:
    """Read one word of a row's metadata."""
    return np.int64(load(_UINT32, address))  # type: ignore[return-value]


@inline
def set_word(address: int, value: int) -> None:
    store(_UINT32, address, np.uint32(value))


@inline
def id_at(pages: np.ndarray, slot: int) -> np.uint64:
    return load(_UINT64, id_address(pages, slot))


@inline
def holds(pages: np.ndarray, slot: int, id_: np.uint64, table_number: int) -> bool:
    return id_at(pages, slot) == id_ and pages[np.uint64(slot >> PAGE_BITS)].table == table_number


@inline
def is_free(pages: np.ndarray, table: Record, slot: int) -> bool:
    return evicts(table) and get_word(metadata_address(pages, slot, table.row_bytes) + LAST_STEP) == FREE


@inline
def cell_content(code: np.uint64, slot: int) -> np.uint64:
    """What the index holds for an id with the hash `code`."""
    return (code & ~SLOT_MASK) | np.uint64(slot + 1)


@inline
def slot_in(content: np.uint64) -> int:
    return np.int64(content & SLOT_MASK) - 1  # type: ignore[return-value]


@inline
def probe(
    index: np.ndarray, pages: np.ndarray, code: np.uint64, id_: np.uint64, table_number: int, verify: bool
) -> tuple[int, np.uint64]:
    """Return the id's slot, or UNKNOWN, and the cell where the search ended.

    Without `verify`, no page is read, and the slot is the first one whose hash matches.
    """
    mask = np.uint64(len(index) - 1)
    cell = code & mask
    while index[cell]:
        if index[cell] ^ code <= SLOT_MASK:  # The top halves are equal.
            slot = slot_in(index[cell])
            if not verify or holds(pages, slot, id_, table_number):
                return slot, cell
        cell = (cell + np.uint64(1)) & mask
    return UNKNOWN, cell


@inline
def enter_new(index: np.ndarray, code: np.uint64, slot: int) -> None:
    """Enter an id that is known not to be in the index."""
    mask = np.uint64(len(index) - 1)
    cell = code & mask
    while index[cell]:
        cell = (cell + np.uint64(1)) & mask
    index[cell] = cell_content(code, slot)


@inline
def prefetch_cell(index: np.ndarray, code: np.uint64) -> None:
    cell = np.int64(code & np.uint64(len(index) - 1))
    prefetch(address_of(index) + 8 * cell)
