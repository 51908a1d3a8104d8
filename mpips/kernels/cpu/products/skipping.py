"""Products that skip the zeros of their left factor.

After ReLU, many units are 0 in most rows, and so are their gradients. A band is the rows of the left factor that one
tile takes. The tile skips each level of the depth at which its whole band is 0, which changes no finite sum.

A band's list is int32: the number of its live levels, its rows, and then those levels.
"""

import numpy as np
from llvmlite import ir

from mpips.kernels.cpu.tiles import (
    LINE,
    PANEL_BYTES,
    WIDE_ROWS,
    Matrix,
    Result,
    Strided,
    copy_rows,
    corner,
    product,
    result_corner,
    row_address,
    skipping_tile,
    transpose,
    whole_lines,
)
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import Lanes, address_of, fill_row, load, rowwise
from mpips.kernels.pointers import Pointer, pointer

LEAST_BYTES = 2 * PANEL_BYTES
"""With narrower results, finding the zeros costs more than it saves."""
MOST_LEVELS = 512
_ENTRY_BYTES = 4
_MAGNITUDES_OFFSET = (_ENTRY_BYTES * (1 + WIDE_ROWS + MOST_LEVELS + 1) + LINE) & -LINE
LIST_BYTES = _MAGNITUDES_OFFSET + 8 * MOST_LEVELS
"""Room for a list, and behind it for one row of the left factor."""

# For `weights_gradient`.
_MOST_LIVE_SHARE = 0.7
_SAMPLED_ROWS = 48
_BLOCK_LEVELS = 256
_BLOCK_UNITS = 96
_BLOCK_BYTES = 7 * PANEL_BYTES


@rowwise(addresses=2)
def _add_magnitudes(v: Lanes, target: ir.Value, source: ir.Value) -> None:
    v.store(target, v.add(v.load(target), v.with_sign_of(v.load(source), v.constant(1))))


@inline
def set_band_row(band_list: int, place: int, row: int) -> None:
    """A band that has too few rows must repeat its last one."""
    pointer(np.int32, band_list)[1 + place] = row


@inline
def list_live_levels(like: np.ndarray, left: Strided, levels: int, band_list: int) -> int:
    """Complete a list whose rows are set, and return its number of levels. The rows of `left` are contiguous."""
    entries = pointer(np.int32, band_list)
    magnitudes = band_list + _MAGNITUDES_OFFSET
    fill_row(like, levels, (magnitudes,), (0.0,))
    for place in range(WIDE_ROWS):
        _add_magnitudes(like, levels, (magnitudes, row_address(left, entries[1 + place])), ())

    count = 0
    for level in range(levels):
        entries[1 + WIDE_ROWS + count] = level  # It is kept only if it counts. A branch could not be predicted.
        count += load(like, magnitudes + level * like.itemsize) != 0
    entries[0] = count
    return count


@inline
def multiply_band(like: np.ndarray, result: Result, left: Strided, panel: Matrix, band_list: int) -> None:
    count = pointer(np.int32, band_list)[0]
    skipping_tile(like, result, left, panel, count, WIDE_ROWS - 1, band_list + _ENTRY_BYTES)


def scratch_bytes(units: int, itemsize: int) -> int:
    """Return the scratch memory that `weights_gradient` needs."""
    left_bytes = _BLOCK_UNITS * (_BLOCK_LEVELS * itemsize + LINE)
    return LIST_BYTES + 2 * _BLOCK_UNITS * _ENTRY_BYTES + left_bytes + (_BLOCK_LEVELS + units) * _BLOCK_BYTES


@kernel
def weights_gradient(x: np.ndarray, g: np.ndarray, start: int, stop: int, scratch: np.ndarray, out: np.ndarray) -> bool:
    """Compute the columns from `start` to `stop` of `x.T @ g`, unless `g` has too few zeros. Return whether it did.

    This is `(g.T @ x).T`, with bands of units that are about equally often 0.
    """
    if len(g) == 0 or _live_share(g) > _MOST_LIVE_SHARE:
        return False
    size = x.itemsize
    row_bytes = x.shape[1] * size
    band_list = address_of(scratch)
    order = pointer(np.int32, band_list + LIST_BYTES)
    counts = pointer(np.int32, band_list + LIST_BYTES + _BLOCK_UNITS * _ENTRY_BYTES)
    g_t = Matrix(band_list + LIST_BYTES + 2 * _BLOCK_UNITS * _ENTRY_BYTES, _BLOCK_LEVELS * size + LINE)
    panels = Matrix(row_address(g_t, _BLOCK_UNITS), PANEL_BYTES)
    out_t = Matrix(panels.address + _BLOCK_LEVELS * _BLOCK_BYTES, _BLOCK_BYTES)

    for first_offset in range(0, row_bytes, _BLOCK_BYTES):
        width = min(_BLOCK_BYTES, row_bytes - first_offset)
        for level in range(0, len(x), _BLOCK_LEVELS):
            levels = min(_BLOCK_LEVELS, len(x) - level)
            _pack_panels(x, corner(Matrix(address_of(x), row_bytes), level, first_offset), levels, width, panels)
            for unit in range(start, stop, _BLOCK_UNITS):
                units = min(_BLOCK_UNITS, stop - unit)
                transpose(g, g_t, corner(Matrix(address_of(g), g.shape[1] * size), level, unit * size), levels, units)
                _order_by_zeros(g, g_t, units, levels, counts, order)
                target = corner(out_t, unit - start, 0)
                result = Result(target, target if level > 0 else Matrix(0, 0), np.bool_(False))
                left = Strided(g_t.address, g_t.row_stride, size)
                _multiply_in_order(g, result, left, panels, units, levels, width, order, band_list)

        target = corner(Matrix(address_of(out), out.shape[1] * size), first_offset // size, start * size)
        _transpose_exactly(out, target, out_t, stop - start, width // size, panels.address)
    return True


@inline
def _live_share(g: np.ndarray) -> float:
    """Estimate from the first rows what share of the levels a band of like units must multiply."""
    rows = min(len(g), _SAMPLED_ROWS)
    zeros = np.zeros(g.shape[1], np.int32)
    for row in range(rows):
        for unit in range(len(zeros)):
            zeros[unit] += g[row, unit] == 0
    skipped = 0.0
    for count in zeros:
        skipped += (count / rows) ** WIDE_ROWS
    return 1 - skipped / len(zeros)


@inline
def _pack_panels(like: np.ndarray, source: Matrix, levels: int, width: int, panels: Matrix) -> None:
    for offset in range(0, width, PANEL_BYTES):
        columns = min(PANEL_BYTES, width - offset) // like.itemsize
        copy_rows(like, _panel_at(panels, offset), corner(source, 0, offset), levels, columns)


@inline
def _panel_at(panels: Matrix, offset: int) -> Matrix:
    return corner(panels, 0, offset * _BLOCK_LEVELS)


@inline
def _order_by_zeros(like: np.ndarray, left: Matrix, rows: int, levels: int, counts: Pointer, order: Pointer) -> None:
    """Sort the rows by their zeros among the first levels, by insertion."""
    for row in range(rows):
        count = 0
        for level in range(min(levels, _SAMPLED_ROWS)):
            count += load(like, row_address(left, row) + level * like.itemsize) == 0
        place = row
        while place > 0 and counts[place - 1] > count:
            counts[place] = counts[place - 1]
            order[place] = order[place - 1]
            place -= 1
        counts[place] = count
        order[place] = row


@inline
def _multiply_in_order(
    like: np.ndarray,
    result: Result,
    left: Strided,
    panels: Matrix,
    rows: int,
    levels: int,
    width: int,
    order: Pointer,
    band_list: int,
) -> None:
    whole_width = width & -PANEL_BYTES
    for first in range(0, rows, WIDE_ROWS):
        for place in range(WIDE_ROWS):
            set_band_row(band_list, place, order[min(first + place, rows - 1)])
        list_live_levels(like, left, levels, band_list)
        for offset in range(0, whole_width, PANEL_BYTES):
            multiply_band(like, result_corner(result, 0, offset), left, _panel_at(panels, offset), band_list)
    rest = result_corner(result, 0, whole_width)
    product(like, rest, left, _panel_at(panels, whole_width), rows, levels, width - whole_width)


@inline
def _transpose_exactly(like: np.ndarray, out: Matrix, source: Matrix, rows: int, columns: int, room: int) -> None:
    """Like `transpose`, but `out` needs no padding. `room` takes one block on its way."""
    size = like.itemsize
    side = LINE // size
    block = Matrix(room, whole_lines(_BLOCK_LEVELS * size) + LINE)
    for row in range(0, rows, _BLOCK_LEVELS):
        length = min(_BLOCK_LEVELS, rows - row)
        for column in range(0, columns, side):
            count = min(side, columns - column)
            transpose(like, block, corner(source, row, column * size), length, count)
            copy_rows(like, corner(out, column, row * size), block, count, length)
