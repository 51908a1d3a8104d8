"""Adds rows that are known to be new, as when a checkpoint is loaded. `pages` describes the memory."""

import numpy as np

from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import copy_row, fill_row
from mpips.kernels.pointers import pointer
from mpips.kernels.tables.hash_table import add_page
from mpips.kernels.tables.pages import (
    AHEAD,
    PAGE_BITS,
    PAGE_ROWS,
    enter_new,
    hash_of,
    id_address,
    prefetch_cell,
    row_address,
)

# The columns of `fields`.
_ADDRESS = 0
_WIDTH = 1


@kernel
def append(
    pages: np.ndarray,
    tables: np.ndarray,
    arena: np.ndarray,
    table_number: int,
    ids: np.ndarray,
    fields: np.ndarray,
    first: int,
    initial_state: np.ndarray,
    out_slots: np.ndarray,
    out_codes: np.ndarray,
) -> tuple[int, int]:
    """Give the ids from number `first` on a row each, and write the slots and hashes that `enter` needs.

    A row starts with its line of each of `fields`. The rest of it is the optimizer's initial state, and its metadata
    is left at zero. Return the number of the first id that is left, and 0 or the bytes of a page that found no room.
    """
    table = tables[table_number]
    row_bytes = table.row_bytes
    while first < len(ids):
        if table.next_slot % PAGE_ROWS == 0:
            lacking = add_page(pages, arena[0], table, table_number)
            if lacking:
                return first, lacking
        first_slot = table.next_slot
        count = min(PAGE_ROWS - first_slot % PAGE_ROWS, len(ids) - first)
        table.next_slot += count
        table.rows += count
        pages[first_slot >> PAGE_BITS].rows += count

        page_ids = pointer(np.uint64, id_address(pages, first_slot))
        first_row = row_address(pages, first_slot, row_bytes)
        for row in range(count):
            number = first + row
            _fill(first_row + row * row_bytes, row_bytes, fields, number, initial_state)
            page_ids[row] = ids[number]
            out_slots[number] = first_slot + row
            out_codes[number] = hash_of(tables, ids[number], table_number)
        first += count
    return first, 0


@kernel
def enter(index: np.ndarray, codes: np.ndarray, slots: np.ndarray) -> None:
    """Enter appended rows into the index, which must have room for them. This reads nothing else of the shard."""
    for number in range(len(codes)):
        prefetch_cell(index, codes[min(number + AHEAD, len(codes) - 1)])
        enter_new(index, codes[number], slots[number])


@inline
def _fill(row: int, row_bytes: int, fields: np.ndarray, number: int, initial_state: np.ndarray) -> None:
    """Write line `number` of each field to the address `row`, and then the optimizer's initial state."""
    item_bytes = initial_state.itemsize
    offset = 0
    for field in range(len(fields)):
        width = fields[field, _WIDTH]
        field_bytes = width * item_bytes
        copy_row(initial_state, width, (row + offset, fields[field, _ADDRESS] + number * field_bytes), ())
        offset += field_bytes
    if offset < row_bytes:
        fill_row(initial_state, (row_bytes - offset) // item_bytes, (row + offset,), (initial_state[0],))
