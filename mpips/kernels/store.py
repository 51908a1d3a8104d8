"""The hash table behind a shard, and the optimizers on its rows.

All tables share one index, of 64-bit cells: the top half of the id's hash, then its slot plus one.
A slot is a place in a page, and a page belongs to one table: PAGE_ROWS ids, then as many rows.
"""

from typing import Any

import numpy as np

from mpips.kernels.ids import bucket_of
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import (
    adagrad_row,
    adam_row,
    add_scaled_row,
    address_of,
    blend_row,
    copy_row,
    fill_row,
    load,
    prefetch,
    store,
)
from mpips.kernels.mix import draw, mix

Array = np.ndarray

PAGE_BITS = 8
PAGE_ROWS = 1 << PAGE_BITS
OPTIMIZERS = ("sgd", "adagrad", "rowwise_adagrad", "adam")
_AHEAD = 12
_LOW = np.uint64(0xFFFFFFFF)

TABLE = np.dtype(
    [
        ("key", "u8"),  # Seeds initial values, and keeps the ids of different tables apart in the index.
        ("width", "i8"),
        ("stride", "i8"),  # A row's bytes, optimizer state included.
        ("spread", "f8"),  # Initial values are uniform within plus and minus this.
        ("frozen", "i8"),
        ("rows", "i8"),
        ("next_slot", "i8"),  # In the table's newest page; a multiple of PAGE_ROWS when that is full.
    ]
)
PAGE = np.dtype([("address", "i8"), ("table", "i4"), ("rows", "i4")])
ARENA = np.dtype([("next", "i8"), ("end", "i8"), ("pages", "i8")])
"""The free part of the newest segment of memory, and the number of pages in use."""


@inline
def _hash(tables: Array, key: np.uint64, owner: int) -> np.uint64:
    return mix(key ^ tables[owner].key)


@inline
def _id_address(pages: Array, slot: int) -> int:
    return pages[np.uint64(slot >> PAGE_BITS)].address + 8 * (slot & (PAGE_ROWS - 1))


@inline
def _row_address(pages: Array, slot: int, stride: int) -> int:
    return pages[np.uint64(slot >> PAGE_BITS)].address + 8 * PAGE_ROWS + stride * (slot & (PAGE_ROWS - 1))


@inline
def _probe(index: Array, pages: Array, code: np.uint64, key: np.uint64, owner: int, verify: bool) -> tuple[Any, Any]:
    """The id's slot, or -1, and the cell where the search ended. Without `verify`, the first likely slot."""
    mask = np.uint64(len(index) - 1)
    cell = code & mask
    while index[cell]:
        if index[cell] ^ code <= _LOW:
            slot = np.int64(index[cell] & _LOW) - 1
            if not verify or (load(index, _id_address(pages, slot)) == key and pages[slot >> PAGE_BITS].table == owner):
                return slot, cell
        cell = (cell + np.uint64(1)) & mask
    return -1, cell


@inline
def _prefetch_cell(index: Array, code: np.uint64) -> None:
    prefetch(address_of(index) + 8 * np.int64(code & np.uint64(len(index) - 1)))


@inline
def _unresolved(tables: Array, keys: Array, owners: Array, slots: Array) -> tuple[Array, Array, int]:
    """The places in `slots` that are still -1, their ids' hashes, and how many there are. Both run on into zeros."""
    todo, codes, count = np.zeros(len(keys) + _AHEAD, np.uint32), np.zeros(len(keys) + _AHEAD, np.uint64), 0
    for i in range(len(keys)):
        todo[count] = i
        count += slots[i] < 0
    for n in range(count):
        codes[n] = _hash(tables, keys[todo[n]], owners[todo[n]])
    return todo, codes, count


@kernel
def find(index: Array, pages: Array, tables: Array, arena: Array, keys: Array, owners: Array, slots: Array) -> int:
    """Looks up the ids whose slot is still -1, and returns how many of them have no row. Changes no table."""
    todo, codes, count = _unresolved(tables, keys, owners, slots)
    missing = 0
    for n in range(count + _AHEAD):  # An index cell, then the id that it points to, is on its way before it is read.
        if n < count:
            _prefetch_cell(index, codes[n + _AHEAD])
            i = todo[n]
            slots[i] = _probe(index, pages, codes[n], keys[i], owners[i], False)[0]
            if slots[i] >= 0:
                prefetch(_id_address(pages, slots[i]))
        if n >= _AHEAD:
            i = todo[n - _AHEAD]
            if slots[i] >= 0:
                slots[i] = _probe(index, pages, codes[n - _AHEAD], keys[i], owners[i], True)[0]
            missing += slots[i] < 0
    return missing


@inline
def initial_values(like: Array, address: int, count: int, key: np.uint64, mean: float, spread: float) -> None:
    """The same in float32 as in float64, but for rounding."""
    scale, low, bits = spread / 2.0**31, mean - spread, np.uint64(0)
    for i in range(count):
        bits = bits >> np.uint64(32) if i & 1 else draw(key, i >> 1)
        store(like, address + i * like.itemsize, like.dtype.type(low + scale * np.int64(bits & _LOW)))


@kernel
def create(
    index: Array,
    pages: Array,
    tables: Array,
    arena: Array,
    keys: Array,
    owners: Array,
    slots: Array,
    state: Array,
) -> int:
    """Gives a row to each id without one, with state[0] as its optimizer state. The index must have room.

    Stops when it runs out of pages, and returns the bytes that it then lacks, or else 0.
    """
    todo, codes, count = _unresolved(tables, keys, owners, slots)
    free = arena[0]
    for n in range(count):
        _prefetch_cell(index, codes[n + _AHEAD])
        i = todo[n]
        table = tables[owners[i]]
        slot, cell = _probe(index, pages, codes[n], keys[i], owners[i], True)
        if slot < 0:
            if table.next_slot % PAGE_ROWS == 0:
                size = PAGE_ROWS * (8 + table.stride)
                if free.next + size > free.end or free.pages == len(pages):
                    return size
                pages[free.pages].address, pages[free.pages].table = free.next, owners[i]
                table.next_slot = free.pages * PAGE_ROWS
                free.next += size
                free.pages += 1
            slot = table.next_slot
            table.next_slot += 1
            table.rows += 1
            pages[slot >> PAGE_BITS].rows += 1
            index[cell] = (codes[n] & ~_LOW) | np.uint64(slot + 1)
            store(index, _id_address(pages, slot), keys[i])
            row, weights = _row_address(pages, slot, table.stride), table.width * state.itemsize
            initial_values(state, row, table.width, codes[n], 0.0, table.spread)
            fill_row(state, (table.stride - weights) // state.itemsize, (row + weights,), (state[0],))
        slots[i] = slot
    return 0


@kernel
def rebuild(index: Array, pages: Array, tables: Array, arena: Array) -> None:
    """Enters every row into an empty index."""
    mask, codes = np.uint64(len(index) - 1), np.empty(PAGE_ROWS, np.uint64)
    for number in range(arena[0].pages):
        page = pages[number]
        for row in range(page.rows):
            codes[row] = _hash(tables, load(index, page.address + 8 * row), page.table)
            _prefetch_cell(index, codes[row])
        for row in range(page.rows):
            cell = codes[row] & mask
            while index[cell]:
                cell = (cell + np.uint64(1)) & mask
            index[cell] = (codes[row] & ~_LOW) | np.uint64(number * PAGE_ROWS + row + 1)


@kernel
def read(
    pages: Array, tables: Array, keys: Array, owners: Array, slots: Array, picks: Array, fresh: bool, out: Array
) -> None:
    """The weights of the ids that `picks` numbers, end to end. Without a row: initial values if `fresh`, or zeros."""
    to = address_of(out)
    for n in range(len(picks)):
        coming = np.uint32(picks[min(n + _AHEAD, len(picks) - 1)])
        if slots[coming] >= 0:
            prefetch(_row_address(pages, slots[coming], tables[owners[coming]].stride))
        i = np.uint32(picks[n])
        table = tables[owners[i]]
        if slots[i] >= 0:
            copy_row(out, table.width, (to, _row_address(pages, slots[i], table.stride)), ())
        elif fresh:
            initial_values(out, to, table.width, _hash(tables, keys[i], owners[i]), 0.0, table.spread)
        else:
            fill_row(out, table.width, (to,), (0.0,))
        to += table.width * out.itemsize


@inline
def _sum_squares(like: Array, address: int, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += np.float64(load(like, address + i * like.itemsize)) ** 2
    return total


@kernel(reorder=True)
def update(
    pages: Array,
    tables: Array,
    owners: Array,
    slots: Array,
    gradients: Array,
    optimizer: int,
    lr: float,
    l2: float,
    clip: float,
) -> None:
    """One update of each row from its gradient. Those lie end to end, and are overwritten."""
    g, size = address_of(gradients), gradients.itemsize
    for i in range(len(slots)):
        coming = min(i + _AHEAD, len(slots) - 1)
        stride = tables[owners[coming]].stride
        row = _row_address(pages, slots[coming], stride)
        prefetch(row)
        prefetch(row + stride - 1)
        table = tables[owners[i]]
        width, row = table.width, _row_address(pages, slots[i], table.stride)
        state = row + width * size
        if not table.frozen:
            keep = min(1.0, clip / (np.sqrt(_sum_squares(gradients, g, width)) + 1e-6)) if clip else 1.0
            if keep < 1 or l2:
                blend_row(gradients, width, (g, row), (keep, l2))
            if optimizer == 0:
                add_scaled_row(gradients, width, (row, g), (-lr,))
            elif optimizer == 1:
                adagrad_row(gradients, width, (row, state, g), (lr, 1e-10))
            elif optimizer == 2:
                total = load(gradients, state) + _sum_squares(gradients, g, width) / width
                store(gradients, state, gradients.dtype.type(total))
                add_scaled_row(gradients, width, (row, g), (-lr / (np.sqrt(total) + 1e-10),))
            else:
                adam_row(gradients, width, (row, state, state + width * size, g), (lr, 1e-8, 1 - 0.9, 1 - 0.999))
        g += width * size


@kernel
def sort_by_bucket(pages: Array, numbers: Array, starts: Array, slots: Array) -> None:
    """Lists the slots of these pages in bucket order. `starts`, all zeros, gets where each bucket starts."""
    ids = np.empty(0, np.uint64)
    for number in numbers:
        for row in range(pages[number].rows):
            starts[bucket_of(load(ids, pages[number].address + 8 * row)) + 1] += 1
    starts[:] = np.cumsum(starts)
    following = starts.copy()
    for number in numbers:
        for row in range(pages[number].rows):
            bucket = bucket_of(load(ids, pages[number].address + 8 * row))
            slots[following[bucket]] = number * PAGE_ROWS + row
            following[bucket] += 1


@kernel
def read_ids(pages: Array, slots: Array, out: Array) -> None:
    for i in range(len(slots)):
        prefetch(_id_address(pages, slots[min(i + _AHEAD, len(slots) - 1)]))
        out[i] = load(out, _id_address(pages, slots[i]))


@kernel
def move_field(pages: Array, slots: Array, stride: int, offset: int, values: Array, into_table: bool) -> None:
    """Copies between `values`, [slots, width], and the part of each row that starts `offset` bytes in."""
    width = values.shape[1]
    for i in range(len(slots)):
        prefetch(_row_address(pages, slots[min(i + _AHEAD, len(slots) - 1)], stride) + offset)
        inside, outside = _row_address(pages, slots[i], stride) + offset, address_of(values) + i * values.strides[0]
        copy_row(values, width, (inside, outside) if into_table else (outside, inside), ())


@kernel
def fill_initial(out: Array, key: int, mean: float, spread: float) -> None:
    initial_values(out, address_of(out), len(out), np.uint64(key), mean, spread)
