"""The hash table behind a shard: finds, creates and reads rows. `pages` describes its memory."""

import numpy as np

from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import address_of, copy_row, fill_row, prefetch, store
from mpips.kernels.tables.initial import store_uniform
from mpips.kernels.tables.pages import (
    AHEAD,
    COUNT,
    ID_BYTES,
    LAST_STEP,
    METADATA_BYTES,
    NEWER,
    NO_SLOT,
    PAGE_BITS,
    PAGE_ROWS,
    UNKNOWN,
    UNQUEUED,
    Record,
    address_of_slot,
    cell_content,
    enter_new,
    evicts,
    get_word,
    hash_of,
    holds,
    id_address,
    id_at,
    is_free,
    metadata_address,
    prefetch_cell,
    probe,
    row_address,
    set_word,
)


@inline
def _unknown_ids(
    tables: np.ndarray, ids: np.ndarray, table_numbers: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the numbers of the ids whose slot is UNKNOWN, their hashes, and how many there are.

    The hashes have AHEAD more entries, so that prefetching needs no check for the end.
    """
    numbers = np.empty(len(ids), np.uint32)
    count = 0
    for number in range(len(ids)):
        numbers[np.uint64(count)] = number
        count += slots[number] == UNKNOWN  # A branch here would be hard to predict.
    codes = np.empty(count + AHEAD, np.uint64)
    for turn in range(count):
        number = numbers[turn]
        codes[turn] = hash_of(tables, ids[number], np.uint32(table_numbers[number]))
    codes[count:] = 0
    return numbers, codes, count


@kernel
def find(
    index: np.ndarray,
    pages: np.ndarray,
    tables: np.ndarray,
    ids: np.ndarray,
    table_numbers: np.ndarray,
    slots: np.ndarray,
) -> int:
    """Look up the ids whose slot is UNKNOWN, and return how many of them have no row. No table changes.

    The first pass reads the index, and takes the first slot whose hash matches. The second checks the id in that slot.
    """
    numbers, codes, count = _unknown_ids(tables, ids, table_numbers, slots)
    likely_slots = np.zeros(count + AHEAD, np.int64)
    for turn in range(min(AHEAD, count)):
        prefetch_cell(index, codes[turn])
    for turn in range(count):
        prefetch_cell(index, codes[np.uint64(turn + AHEAD)])
        likely_slots[turn], _ = probe(index, pages, codes[turn], np.uint64(0), 0, False)

    missing = 0
    for turn in range(count):
        coming = likely_slots[np.uint64(turn + AHEAD)]
        prefetch(id_address(pages, max(coming, 0)))
        number = numbers[turn]
        slot = likely_slots[turn]
        if slot >= 0 and not holds(pages, slot, ids[number], table_numbers[number]):
            slot, _ = probe(index, pages, codes[turn], ids[number], table_numbers[number], True)
        slots[number] = slot
        missing += slot < 0
    return missing


@kernel
def create(
    index: np.ndarray,
    pages: np.ndarray,
    tables: np.ndarray,
    arena: np.ndarray,
    ids: np.ndarray,
    table_numbers: np.ndarray,
    slots: np.ndarray,
    initial_state: np.ndarray,
) -> int:
    """Find or create the row of each id whose slot is UNKNOWN. The index must have room for them all.

    Return 0, or the bytes of a page that there was no room for. The caller then makes room and calls again.
    """
    numbers, codes, count = _unknown_ids(tables, ids, table_numbers, slots)
    for turn in range(count):
        prefetch_cell(index, codes[turn + AHEAD])
        number = numbers[turn]
        table = tables[table_numbers[number]]
        slot, cell = probe(index, pages, codes[turn], ids[number], table_numbers[number], True)
        if slot < 0:
            if table.free_slot == NO_SLOT and table.next_slot % PAGE_ROWS == 0:
                lacking = add_page(pages, arena[0], table, table_numbers[number])
                if lacking:
                    return lacking
            slot = _take_slot(pages, table)
            index[cell] = cell_content(codes[turn], slot)
            store(ids, id_address(pages, slot), ids[number])
            _initialize_row(row_address(pages, slot, table.row_bytes), table, codes[turn], initial_state)
        slots[number] = slot
    return 0


@inline
def add_page(pages: np.ndarray, arena: Record, table: Record, table_number: int) -> int:
    """Give the table a new page. Return 0, or the page's bytes if there is no room."""
    slot_bytes = ID_BYTES + table.row_bytes
    if evicts(table):
        slot_bytes += METADATA_BYTES
    page_bytes = PAGE_ROWS * slot_bytes
    if arena.next + page_bytes > arena.end or arena.pages == len(pages):
        return page_bytes
    pages[arena.pages].address = arena.next
    pages[arena.pages].table = table_number
    table.next_slot = arena.pages * PAGE_ROWS
    arena.next += page_bytes
    arena.pages += 1
    return 0


@inline
def _take_slot(pages: np.ndarray, table: Record) -> int:
    """Take an evicted row's slot, or else the next one of the table's newest page."""
    slot = table.free_slot
    if slot == NO_SLOT:
        slot = table.next_slot
        table.next_slot += 1
        pages[slot >> PAGE_BITS].rows += 1
    else:
        table.free_slot = get_word(metadata_address(pages, slot, table.row_bytes) + NEWER)
    if evicts(table):
        metadata = metadata_address(pages, slot, table.row_bytes)
        set_word(metadata + LAST_STEP, UNQUEUED)
        set_word(metadata + COUNT, 0)
    table.rows += 1
    return slot


@inline
def _initialize_row(row: int, table: Record, code: np.uint64, initial_state: np.ndarray) -> None:
    """`initial_state` has the table's dtype, and one entry: the value of all of a new row's optimizer state."""
    store_uniform(initial_state, row, table.width, code, 0.0, table.spread)
    weight_bytes = table.width * initial_state.itemsize
    state_width = (table.row_bytes - weight_bytes) // initial_state.itemsize
    fill_row(initial_state, state_width, (row + weight_bytes,), (initial_state[0],))


@kernel
def read(
    pages: np.ndarray,
    tables: np.ndarray,
    ids: np.ndarray,
    table_numbers: np.ndarray,
    slots: np.ndarray,
    inverse: np.ndarray,
    training: bool,
    out: np.ndarray,
) -> None:
    """Copy the weights of `ids[inverse]` to `out`, end to end. See `TableStore.read` for ids without a row."""
    rows = np.empty(len(inverse) + AHEAD, np.int64)
    for use in range(len(inverse)):
        number = np.uint32(inverse[use])
        rows[use] = address_of_slot(pages, tables, table_numbers[number], slots[number])
    rows[len(inverse) :] = 0

    target = address_of(out)
    for use in range(len(inverse)):
        coming = rows[np.uint64(use + AHEAD)]
        if coming:
            prefetch(coming)
        number = np.uint32(inverse[use])
        table = tables[np.uint32(table_numbers[number])]
        width = table.width
        if rows[use]:
            copy_row(out, width, (target, rows[use]), ())
        elif training and table.min_count <= 1:
            code = hash_of(tables, ids[number], table_numbers[number])
            store_uniform(out, target, width, code, 0.0, table.spread)
        else:
            fill_row(out, width, (target,), (0.0,))
        target += width * out.itemsize


@kernel
def rebuild(index: np.ndarray, pages: np.ndarray, tables: np.ndarray, arena: np.ndarray) -> None:
    """Enter every row into an empty index."""
    codes = np.empty(PAGE_ROWS, np.uint64)
    for page_number in range(arena[0].pages):
        page = pages[page_number]
        first_slot = page_number * PAGE_ROWS
        for row in range(page.rows):
            codes[row] = hash_of(tables, id_at(pages, first_slot + row), page.table)
            prefetch_cell(index, codes[row])
        for row in range(page.rows):
            if not is_free(pages, tables[page.table], first_slot + row):
                enter_new(index, codes[row], first_slot + row)
