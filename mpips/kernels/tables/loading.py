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
    cell_content,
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
    index: np.ndarray,
    pages: np.ndarray,
    tables: np.ndarray,
    arena: np.ndarray,
    table_number: int,
    ids: np.ndarray,
    fields: np.ndarray,
    first: int,
    initial_state: np.ndarray,
    out_slots: np.ndarray,
) -> tuple[int, int]:
    """Give the ids from number `first` on a row each. The index must have room for them all.

    A row starts with its line of each of `fields`. The rest of it is the optimizer's initial state, and its metadata
    is left at zero. Return the number of the first id that is left, and 0 or the bytes of a page that found no room.
    """
    table = tables[table_number]
    mask = np.uint64(len(index) - 1)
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

        # One loop does both, so that copying a row fills the wait for the index.
        page_ids = pointer(np.uint64, id_address(pages, first_slot))
        first_row = row_address(pages, first_slot, row_bytes)
        for row in range(count):
            number = first + row
            prefetch_cell(index, hash_of(tables, ids[min(number + AHEAD, len(ids) - 1)], table_number))
            _fill(first_row + row * row_bytes, row_bytes, fields, number, initial_state)
            page_ids[row] = ids[number]
            out_slots[number] = first_slot + row
            code = hash_of(tables, ids[number], table_number)
            cell = code & mask
            while index[cell]:
                cell = (cell + np.uint64(1)) & mask
            index[cell] = cell_content(code, first_slot + row)
        first += count
    return first, 0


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
