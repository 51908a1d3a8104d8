"""Merges what several trainers ask of a shard. Their ids, and their gradients, lie end to end in rank order.

An id that an earlier trainer has asked for too is a repeat. Nothing is moved: the id's first request stands for all.
"""

from typing import NamedTuple

import numpy as np

from mpips.kernels.jit import kernel
from mpips.kernels.memory import add_row, address_of
from mpips.kernels.ragged import Ragged
from mpips.kernels.tables.pages import REFUSED, UNKNOWN
from mpips.kernels.tables.routing import cell_bits, first_cell

# The columns of `Merged.repeats`.
_FIRST_OFFSET = 0
_OWN_OFFSET = 1
_WIDTH = 2


class Merged(NamedTuple):
    firsts: np.ndarray
    """For each requested id, the position of its first request."""
    slots: np.ndarray
    """UNKNOWN for a first request, and REFUSED for a repeat, so that a store passes over it."""
    repeats: np.ndarray
    """For each repeat: the row offset of the first request, its own row offset, and its width."""


class Merger:
    """A result lasts until the next call."""

    def __init__(self) -> None:
        self._firsts = Ragged(np.int32, lambda count, dtype: np.arange(count, dtype=dtype))
        self._slots = Ragged(np.int64, lambda count, dtype: np.full(count, UNKNOWN, dtype))
        self._repeats = Ragged(np.int64)

    def __call__(self, ids: np.ndarray, sizes: np.ndarray, widths: np.ndarray) -> Merged:
        """`sizes` is [trainers, tables], with the same trainers in each call. One trainer's own ids are distinct."""
        firsts = self._firsts.resize(len(ids))
        slots = self._slots.resize(len(ids))
        if len(sizes) == 1:  # The arrays are as they were made.
            return Merged(firsts, slots, self._repeats.array)
        repeats = self._repeats.resize(3 * len(ids)).reshape(len(ids), 3)
        count = _find_repeats(ids, sizes, widths, firsts, slots, repeats)
        return Merged(firsts, slots, repeats[:count])


@kernel
def _find_repeats(
    ids: np.ndarray,
    sizes: np.ndarray,
    widths: np.ndarray,
    out_firsts: np.ndarray,
    out_slots: np.ndarray,
    out_repeats: np.ndarray,
) -> int:
    """Return the number of repeats. This goes table by table, so that its hash table stays in the first cache."""
    trainers, tables = sizes.shape
    next_position = np.zeros(trainers + 1, np.int64)
    next_offset = np.zeros(trainers + 1, np.int64)
    most_ids = 0
    for table in range(tables):
        position = 0
        for trainer in range(trainers):
            position += sizes[trainer, table]
            next_position[trainer + 1] += position
            next_offset[trainer + 1] += position * widths[table]
        most_ids = max(most_ids, position)

    bits = cell_bits(most_ids)
    cells = np.zeros(1 << bits, np.uint32)  # Each has a number, counted from 1. An earlier table's counts as empty.
    positions = np.empty(len(ids) + 1, np.uint32)
    offsets = np.empty(len(ids) + 1, np.int64)
    number = 1
    count = 0
    for table in range(tables):
        first_number = number
        width = widths[table]
        for trainer in range(trainers):
            start = next_position[trainer]
            stop = start + sizes[trainer, table]
            offset = next_offset[trainer]
            for position in range(np.uint64(start), np.uint64(stop)):
                cell = first_cell(ids[position], bits)
                while cells[cell] >= first_number and ids[positions[cells[cell]]] != ids[position]:
                    cell = (cell + np.uint64(1)) & np.uint64(len(cells) - 1)
                if cells[cell] < first_number:
                    cells[cell] = number
                    positions[np.uint64(number)] = position
                    offsets[np.uint64(number)] = offset
                    number += 1
                    out_firsts[position] = position
                    out_slots[position] = UNKNOWN
                else:
                    out_repeats[count, _FIRST_OFFSET] = offsets[cells[cell]]
                    out_repeats[count, _OWN_OFFSET] = offset
                    out_repeats[count, _WIDTH] = width
                    count += 1
                    out_firsts[position] = positions[cells[cell]]
                    out_slots[position] = REFUSED
                offset += width
            next_position[trainer] = stop
            next_offset[trainer] = offset
    return count


@kernel
def add_repeats(gradients: np.ndarray, repeats: np.ndarray) -> None:
    """Add each repeat's gradient to that of its first request. One id's are added in rank order."""
    start = address_of(gradients)
    for i in range(len(repeats)):
        first = start + repeats[i, _FIRST_OFFSET] * gradients.itemsize
        own = start + repeats[i, _OWN_OFFSET] * gradients.itemsize
        add_row(gradients, repeats[i, _WIDTH], (first, own), ())
