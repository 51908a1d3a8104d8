"""Adds rows that are known to be new, as when a checkpoint is loaded. `pages` describes the memory."""

import numpy as np

from mpips.kernels.jit import kernel
from mpips.kernels.memory import fill_row, store
from mpips.kernels.tables.hash_table import add_page, take_slot
from mpips.kernels.tables.pages import PAGE_ROWS, cell_content, hash_of, id_address, prefetch_cell, row_address

_AHEAD = 32
"""Further than in a step's kernels, since a turn here is little but a cache miss."""


@kernel
def append(
    index: np.ndarray,
    pages: np.ndarray,
    tables: np.ndarray,
    arena: np.ndarray,
    table_number: int,
    ids: np.ndarray,
    initial_state: np.ndarray,
    out_slots: np.ndarray,
) -> tuple[int, int]:
    """Like `hash_table.create`, but look no id up, and set no weights. An empty `initial_state` sets no state either.

    Return how many ids were added, and 0 or the bytes of a page that there was no room for.
    """
    table = tables[table_number]
    mask = np.uint64(len(index) - 1)
    weight_bytes = table.width * initial_state.itemsize
    state_width = (table.row_bytes - weight_bytes) // initial_state.itemsize
    for number in range(len(ids)):
        prefetch_cell(index, hash_of(tables, ids[min(number + _AHEAD, len(ids) - 1)], table_number))
        if table.next_slot % PAGE_ROWS == 0:
            lacking = add_page(pages, arena[0], table, table_number)
            if lacking:
                return number, lacking
        slot = take_slot(pages, table)
        out_slots[number] = slot
        store(ids, id_address(pages, slot), ids[number])
        if len(initial_state):
            state = row_address(pages, slot, table.row_bytes) + weight_bytes
            fill_row(initial_state, state_width, (state,), (initial_state[0],))

        code = hash_of(tables, ids[number], table_number)
        cell = code & mask
        while index[cell]:
            cell = (cell + np.uint64(1)) & mask
        index[cell] = cell_content(code, slot)
    return len(ids), 0
