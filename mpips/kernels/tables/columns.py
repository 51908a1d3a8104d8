"""Copies a table's rows out and in: as the columns of a checkpoint, or whole."""

import numpy as np

from mpips.kernels.jit import kernel
from mpips.kernels.memory import address_of, copy_row, prefetch
from mpips.kernels.tables.pages import (
    AHEAD,
    PAGE_ROWS,
    get_word,
    id_address,
    id_at,
    is_free,
    metadata_address,
    row_address,
    set_word,
)
from mpips.kernels.tables.routing import bucket_of


@kernel
def sort_by_bucket(
    pages: np.ndarray, tables: np.ndarray, page_numbers: np.ndarray, out_starts: np.ndarray, out_slots: np.ndarray
) -> None:
    """List the slots in these pages in bucket order. `out_starts`, all zeros at first, gets each bucket's start."""
    for page_number in page_numbers:
        page = pages[page_number]
        for slot in range(page_number * PAGE_ROWS, page_number * PAGE_ROWS + page.rows):
            if not is_free(pages, tables[page.table], slot):
                out_starts[bucket_of(id_at(pages, slot)) + 1] += 1

    for bucket in range(1, len(out_starts)):
        out_starts[bucket] += out_starts[bucket - 1]

    next_position = out_starts.copy()
    for page_number in page_numbers:
        page = pages[page_number]
        for slot in range(page_number * PAGE_ROWS, page_number * PAGE_ROWS + page.rows):
            if not is_free(pages, tables[page.table], slot):
                bucket = bucket_of(id_at(pages, slot))
                out_slots[next_position[bucket]] = slot
                next_position[bucket] += 1


@kernel
def read_ids(pages: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(slots)):
        coming = slots[min(i + AHEAD, len(slots) - 1)]
        prefetch(id_address(pages, coming))
        out[i] = id_at(pages, slots[i])


@kernel
def read_field(pages: np.ndarray, slots: np.ndarray, row_bytes: int, offset: int, out: np.ndarray) -> None:
    """Fill `out`, [slots, width], with the field of each row that starts `offset` bytes in."""
    width = out.shape[1]
    for i in range(len(slots)):
        coming = slots[min(i + AHEAD, len(slots) - 1)]
        prefetch(row_address(pages, coming, row_bytes) + offset)
        field = row_address(pages, slots[i], row_bytes) + offset
        copy_row(out, width, (address_of(out) + i * out.strides[0], field), ())


@kernel
def copy_rows(
    pages: np.ndarray,
    tables: np.ndarray,
    table_numbers: np.ndarray,
    slots: np.ndarray,
    rows: np.ndarray,
    into_table: bool,
) -> None:
    """Copy between whole rows of any tables and the start of each line of `rows`. A negative slot is skipped."""
    for i in range(len(slots)):
        coming = min(i + AHEAD, len(slots) - 1)
        if slots[coming] >= 0:
            prefetch(row_address(pages, slots[coming], tables[table_numbers[coming]].row_bytes))
        if slots[i] < 0:
            continue
        row_bytes = tables[table_numbers[i]].row_bytes
        in_table = row_address(pages, slots[i], row_bytes)
        in_rows = address_of(rows) + i * rows.strides[0]
        if into_table:
            copy_row(rows, row_bytes // rows.itemsize, (in_table, in_rows), ())
        else:
            copy_row(rows, row_bytes // rows.itemsize, (in_rows, in_table), ())


@kernel
def copy_metadata(
    pages: np.ndarray, slots: np.ndarray, row_bytes: int, offset: int, values: np.ndarray, into_table: bool
) -> None:
    """Copy between `values` and the word at `offset` of each row's metadata."""
    for i in range(len(slots)):
        word = metadata_address(pages, slots[i], row_bytes) + offset
        if into_table:
            set_word(word, values[i])
        else:
            values[i] = get_word(word)
