"""Moves table rows between a flat buffer and a micro-batch. A row offset is where a row starts in the buffer.

Arrays are flat unless a kernel says otherwise. A gradient kernel adds to `total`, which is laid out like the buffer.
"""

import numpy as np

from mpips.kernels.cpu.picks import (
    adjacent_picks,
    sum_picks,
    sum_picks_grad,
    sum_squared_picks,
    sum_squared_picks_grad,
    weigh_picks,
    weigh_picks_grad,
)
from mpips.kernels.jit import kernel
from mpips.kernels.memory import add_row, address_of, copy_row


@kernel
def gather(rows: np.ndarray, row_offsets: np.ndarray, out: np.ndarray, width: int) -> None:
    """Copy the row of each use to `out`."""
    size = rows.itemsize
    for use in range(len(row_offsets)):
        source = address_of(rows) + row_offsets[use] * size
        target = address_of(out) + use * width * size
        copy_row(rows, width, (target, source), ())


@kernel
def gather_grad(g: np.ndarray, row_offsets: np.ndarray, total: np.ndarray, width: int) -> None:
    size = g.itemsize
    for use in range(len(row_offsets)):
        source = address_of(g) + use * width * size
        target = address_of(total) + row_offsets[use] * size
        add_row(g, width, (target, source), ())


@kernel
def gather_sum(rows: np.ndarray, row_offsets: np.ndarray, squared: bool, out: np.ndarray) -> None:
    """Sum the rows of all fields, or their squares. `row_offsets` is [rows, fields], and `out` [rows, width]."""
    fields = row_offsets.shape[1]
    width = out.shape[1]
    for row in range(len(out)):
        picks = adjacent_picks(address_of(row_offsets), row * fields, (row + 1) * fields, rows.itemsize)
        addresses = (address_of(out) + row * width * rows.itemsize, address_of(rows))
        if squared:
            sum_squared_picks(rows, width, addresses, (picks,))
        else:
            sum_picks(rows, width, addresses, (picks,))


@kernel
def gather_sum_grad(g: np.ndarray, rows: np.ndarray, row_offsets: np.ndarray, squared: bool, total: np.ndarray) -> None:
    fields = row_offsets.shape[1]
    width = g.shape[1]
    for row in range(len(g)):
        picks = adjacent_picks(address_of(row_offsets), row * fields, (row + 1) * fields, g.itemsize)
        source = address_of(g) + row * width * g.itemsize
        if squared:
            sum_squared_picks_grad(g, width, (address_of(total), source, address_of(rows)), (picks,))
        else:
            sum_picks_grad(g, width, (address_of(total), source), (picks,))


@kernel
def pool(
    rows: np.ndarray,
    row_offsets: np.ndarray,
    ends: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    width: int,
    first_list: int,
    stop_list: int,
) -> None:
    """Write the weighted sum of some lists' rows to `out`. `ends` has the use at which each list stops."""
    size = rows.itemsize
    start = ends[first_list - 1] if first_list > 0 else 0
    for list_number in range(first_list, stop_list):
        picks = adjacent_picks(address_of(row_offsets), start, ends[list_number], size)
        target = address_of(out) + list_number * width * size
        weigh_picks(rows, width, (target, address_of(rows)), (picks, (address_of(weights) + start * size, size)))
        start = ends[list_number]


@kernel
def pool_grad(
    g: np.ndarray, row_offsets: np.ndarray, ends: np.ndarray, weights: np.ndarray, total: np.ndarray, width: int
) -> None:
    size = g.itemsize
    start = 0
    for list_number in range(len(ends)):
        picks = adjacent_picks(address_of(row_offsets), start, ends[list_number], size)
        source = address_of(g) + list_number * width * size
        weigh_picks_grad(g, width, (address_of(total), source), (picks, (address_of(weights) + start * size, size)))
        start = ends[list_number]


@kernel
def pack(rows: np.ndarray, origins: np.ndarray, out_offsets: np.ndarray, out: np.ndarray) -> None:
    """Copy rows end to end. `origins` has each row's offset and width, and `out_offsets` gets its new offset."""
    size = rows.itemsize
    out_offset = 0
    for row in range(len(origins)):
        width = origins[row, 1]
        source = address_of(rows) + origins[row, 0] * size
        target = address_of(out) + out_offset * size
        copy_row(rows, width, (target, source), ())
        out_offsets[row] = out_offset
        out_offset += width


@kernel
def pack_grad(g: np.ndarray, origins: np.ndarray, total: np.ndarray) -> None:
    size = g.itemsize
    source = address_of(g)
    for row in range(len(origins)):
        width = origins[row, 1]
        target = address_of(total) + origins[row, 0] * size
        add_row(g, width, (target, source), ())
        source += width * size
