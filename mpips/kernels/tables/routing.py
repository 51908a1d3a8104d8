"""Deduplicates a step's ids, and orders them by the shard that holds them.

Two tables may have the same id. So ids come with their table numbers, or else table by table.
"""

from typing import NamedTuple

import numpy as np

from mpips.kernels.jit import inline, kernel
from mpips.kernels.mix import GOLDEN, mix
from mpips.kernels.ragged import Ragged

PADDING = -1
"""In place of an id's number: the padding in a sequence. No shard is asked for it."""
_CELLS_PER_ID = 8
_FEW_CELLS = 1 << 14
"""So many cells stay in the processor's first caches. A hash table that needs more gets only two for each id."""


@inline
def cell_bits(ids: int) -> int:
    """Return the bits of a cell's number, in a hash table that deduplicates so many ids of one table."""
    bits = 1
    while 1 << bits < max(2 * ids, min(_CELLS_PER_ID * ids, _FEW_CELLS)):
        bits += 1
    return bits


@inline
def first_cell(id_: np.uint64, bits: int) -> np.uint64:
    """Return where the search for an id starts, in such a hash table."""
    return id_ * GOLDEN >> np.uint64(64 - bits)


@inline
def bucket_of(id_: np.uint64) -> np.int64:
    """The top ten bits of the id's hash. Checkpoints are in bucket order, so this must never change."""
    return np.int64(mix(id_) >> np.uint64(54))


class DistinctIds(NamedTuple):
    ids: np.ndarray
    table_numbers: np.ndarray
    inverse: np.ndarray
    """For each use, its number among the distinct ids."""


class Distinct:
    """Finds the distinct ids, in order of first appearance. A result lasts until the next call."""

    def __init__(self) -> None:
        self._cells = Ragged(np.uint32)
        self._ids = Ragged(np.uint64)
        self._table_numbers = Ragged(np.int32)
        self._inverse = Ragged(np.int32)

    def __call__(self, ids: np.ndarray, table_numbers: np.ndarray) -> DistinctIds:
        uses = len(ids)
        bits = (2 * uses + 1).bit_length()
        cells = self._cells.resize(1 << bits)
        out_ids = self._ids.resize(uses + 1)
        out_tables = self._table_numbers.resize(uses + 1)
        inverse = self._inverse.resize(uses)
        count = _deduplicate(ids, table_numbers, cells, bits, out_ids, out_tables, inverse)
        return DistinctIds(out_ids[1 : count + 1], out_tables[1 : count + 1], inverse)


@kernel
def _deduplicate(
    ids: np.ndarray,
    table_numbers: np.ndarray,
    cells: np.ndarray,
    bits: int,
    out_ids: np.ndarray,
    out_tables: np.ndarray,
    out_inverse: np.ndarray,
) -> np.int64:
    """Return the number of distinct ids, which are written from index 1 on.

    `cells` is a hash table of 2**bits indexes into `out_ids`, where 0 marks an empty cell.
    """
    cells[:] = 0
    mask = np.uint64(len(cells) - 1)
    shift = np.uint64(64 - bits)
    count = np.uint32(0)
    for use in range(len(ids)):
        id_ = ids[use]
        table_number = table_numbers[use]
        code = id_ * GOLDEN + np.uint64(table_number)
        cell = ((code ^ (code >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)) >> shift

        # The processor cannot predict whether an id is new, so there is no branch on that. The id is
        # written as if it were new, and an empty cell then matches it just as an earlier use would.
        fresh = np.uint32(count + 1)
        out_ids[fresh] = id_
        out_tables[fresh] = table_number
        while True:
            content = cells[cell]
            ones_if_empty = np.uint32(-np.int64(content == 0))
            number = np.uint32(content | (fresh & ones_if_empty))
            if (out_ids[number] == id_) & (out_tables[number] == table_number):
                break
            cell = (cell + np.uint64(1)) & mask
        cells[cell] = number
        count = np.uint32(count + (number == fresh))
        out_inverse[use] = number - 1
    return np.int64(count)


@kernel
def order_by_shard(
    ids: np.ndarray,
    starts: np.ndarray,
    shard_of_bucket: np.ndarray,
    out_shards: np.ndarray,
    out_positions: np.ndarray,
    out_sizes: np.ndarray,
) -> None:
    """Give each id its shard, and its position among that shard's ids of its table.

    `starts` has where each table's ids start, and `out_sizes`, [tables, shards], gets how many each shard has.
    """
    out_sizes[:] = 0
    for table in range(len(out_sizes)):
        sizes = out_sizes[table]
        for number in range(np.uint64(starts[table]), np.uint64(starts[table + 1])):
            shard = shard_of_bucket[np.uint64(bucket_of(ids[number]))]
            out_shards[number] = shard
            out_positions[number] = sizes[np.uint32(shard)]
            sizes[np.uint32(shard)] += 1


@kernel
def take(values: np.ndarray, inverse: np.ndarray, out: np.ndarray) -> None:
    """`values[inverse]`, without NumPy's checks and its conversion of the indexes."""
    for use in range(len(inverse)):
        out[use] = values[inverse[use]]
