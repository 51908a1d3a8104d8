"""Table rows of different widths that lie end to end. `widths` is by table number."""

import numpy as np

from mpips.kernels.jit import kernel
from mpips.kernels.memory import add_row, address_of, copy_row


@kernel
def length_of(table_numbers: np.ndarray, inverse: np.ndarray, widths: np.ndarray) -> int:
    """Return the total length of one row for each of `table_numbers[inverse]`."""
    length = 0
    for number in inverse:
        length += widths[table_numbers[number]]
    return length


@kernel
def merge(rows: np.ndarray, inverse: np.ndarray, table_numbers: np.ndarray, widths: np.ndarray) -> int:
    """Add up the rows of each distinct id, in order and in place. Return the length of the sums, which lie end to end.

    `inverse` has each row's distinct id. Those are numbered by first appearance, so no sum lands on an unread row.
    """
    sums = np.empty(len(table_numbers), np.int64)
    distinct = 0
    source = address_of(rows)
    target = source
    for row in range(len(inverse)):
        number = np.uint32(inverse[row])
        width = widths[np.uint32(table_numbers[number])]
        if number < distinct:
            add_row(rows, width, (sums[number], source), ())
        else:
            if target != source:
                copy_row(rows, width, (target, source), ())
            sums[number] = target
            target += width * rows.itemsize
            distinct += 1
        source += width * rows.itemsize
    return (target - address_of(rows)) // rows.itemsize
