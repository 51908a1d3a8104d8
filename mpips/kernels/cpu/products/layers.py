"""A layer's matrix products, by register tiles.

BLAS would clear the output and copy both factors into an order of its own. Here the activations are read where they
lie, and the bias and ReLU are applied before the sums leave the registers.
"""

import numpy as np
from llvmlite import ir

from mpips.kernels.cpu.products import skipping
from mpips.kernels.cpu.tiles import (
    LINE,
    PANEL_BYTES,
    WIDE_ROWS,
    Matrix,
    Result,
    Strided,
    copy_rows,
    corner,
    left_corner,
    product,
    row_address,
    transpose,
    whole_lines,
)
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import Lanes, add_scaled_row, address_of, fill_row, load, rowwise, store

_BLOCK_ROWS = 48
"""Whole tiles of every height."""
_MOST_DEPTH = skipping.MOST_LEVELS
_MOST_TRANSPOSED_DEPTH = 128
"""Each level of a transposed left factor is another cache line."""
_DEPTH_MULTIPLE = 16
"""A transpose writes whole squares."""
_RIGHT_BYTES = 448 * 1024
"""For a block of the right factor, which must stay in the second cache."""
_MOST_LIVE_SHARE = 0.85
"""With fewer zeros, finding them costs more than it saves."""
_LISTS_BYTES = skipping.LIST_BYTES * _BLOCK_ROWS // WIDE_ROWS
_LEFT_BYTES = _MOST_TRANSPOSED_DEPTH * _BLOCK_ROWS * np.dtype(np.float64).itemsize
"""For a block of a transposed left factor. It lies where any other left factor has its lists."""
SCRATCH_BYTES = _RIGHT_BYTES + max(_LISTS_BYTES, _LEFT_BYTES)


@kernel
def multiply(
    a: np.ndarray,
    b: np.ndarray,
    transposes_a: bool,
    transposes_b: bool,
    addend: np.ndarray,
    relu: bool,
    start: int,
    stop: int,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute the rows from `start` to `stop` of `a @ b + addend`.

    The addend has no row, or one, or is `out`. A transposed `a` takes neither an addend nor ReLU.
    """
    size = out.itemsize
    row_bytes = out.shape[1] * size
    depth = len(a) if transposes_a else a.shape[1]
    whole_out = Matrix(address_of(out), row_bytes)
    whole_addend = Matrix(address_of(addend) if len(addend) else 0, row_bytes if len(addend) > 1 else 0)
    if row_bytes == size:
        _multiply_by_column(a, b, transposes_a, Result(whole_out, whole_addend, relu), start, stop)
        return

    a_stride = a.shape[1] * size
    left = Strided(address_of(a), size, a_stride) if transposes_a else Strided(address_of(a), a_stride, size)
    block_depth = _even_block(depth, _MOST_TRANSPOSED_DEPTH if transposes_a else _MOST_DEPTH)
    block_bytes = _RIGHT_BYTES // block_depth & -PANEL_BYTES
    lists = Matrix(address_of(scratch) + _RIGHT_BYTES, skipping.LIST_BYTES)
    may_skip = not transposes_a and row_bytes >= skipping.LEAST_BYTES
    b_is_a_panel = not transposes_b and row_bytes <= PANEL_BYTES and row_bytes % LINE == 0
    for first_offset in range(0, row_bytes, block_bytes):
        offsets = range(first_offset, min(first_offset + block_bytes, row_bytes), PANEL_BYTES)
        # One block, even if it is empty, so that the output is written.
        for level in range(0, max(depth, 1), block_depth):
            levels = min(block_depth, depth - level)
            so_far = whole_out if level > 0 else whole_addend
            ends_with_relu = relu and level + levels == depth
            if b_is_a_panel:
                panels = address_of(b) + level * row_bytes
            else:
                panels = address_of(scratch)
                for offset in offsets:
                    width = min(PANEL_BYTES, row_bytes - offset)
                    panel = _panel(panels, (offset - first_offset) * block_depth, width)
                    _pack(b, transposes_b, level, levels, offset // size, width // size, panel)

            for row in range(start, stop, _BLOCK_ROWS):
                rows = min(_BLOCK_ROWS, stop - row)
                block = left_corner(left, row, level)
                if transposes_a and len(offsets) > 1:
                    block = _gathered(a, block, rows, levels, lists.address)
                skips = may_skip and _list_bands(a, block, rows, levels, lists)
                for offset in offsets:
                    width = min(PANEL_BYTES, row_bytes - offset)
                    panel = _panel(panels, (offset - first_offset) * block_depth, width)
                    result = Result(corner(whole_out, row, offset), corner(so_far, row, offset), ends_with_relu)
                    if skips and width == PANEL_BYTES:
                        for band in range((rows + WIDE_ROWS - 1) // WIDE_ROWS):
                            skipping.multiply_band(a, result, block, panel, row_address(lists, band))
                    else:
                        product(a, result, block, panel, rows, levels, width)


@inline
def _even_block(depth: int, most: int) -> int:
    """Return the depth of blocks that are about equal."""
    step = (max(depth, 1) + most - 1) // most * _DEPTH_MULTIPLE
    return (max(depth, 1) + step - 1) // step * _DEPTH_MULTIPLE


@inline
def _panel(panels: int, offset: int, width: int) -> Matrix:
    return Matrix(panels + offset, whole_lines(width))


@inline
def _pack(x: np.ndarray, is_transposed: bool, level: int, levels: int, column: int, columns: int, out: Matrix) -> None:
    """Copy some rows and columns of the right factor."""
    size = x.itemsize
    stored = Matrix(address_of(x), x.shape[1] * size)
    if is_transposed:
        transpose(x, out, corner(stored, column, level * size), columns, levels)
    else:
        copy_rows(x, out, corner(stored, level, column * size), levels, columns)


@inline
def _gathered(like: np.ndarray, left: Strided, rows: int, levels: int, room: int) -> Strided:
    """Copy a block of a transposed left factor. Its levels lie far apart, and would crowd a few sets of the cache."""
    copy = Matrix(room, _BLOCK_ROWS * like.itemsize)
    copy_rows(like, copy, Matrix(left.address, left.column_stride), levels, rows)
    return Strided(room, left.row_stride, copy.row_stride)


@inline
def _list_bands(like: np.ndarray, left: Strided, rows: int, levels: int, lists: Matrix) -> bool:
    """List the live levels of each band of adjacent rows, and return True. Give up if the first band has too many."""
    for first in range(0, rows, WIDE_ROWS):
        band_list = row_address(lists, first // WIDE_ROWS)
        for place in range(WIDE_ROWS):
            skipping.set_band_row(band_list, place, min(first + place, rows - 1))
        count = skipping.list_live_levels(like, left, levels, band_list)
        if first == 0 and count > _MOST_LIVE_SHARE * levels:
            return False
    return True


@rowwise(addresses=2, lane_counts=(16, 1), summed=True)
def _dot_rows(v: Lanes, a: ir.Value, b: ir.Value) -> ir.Value:
    return v.mul(v.load(a), v.load(b))


@inline
def _multiply_by_column(
    a: np.ndarray, b: np.ndarray, transposes_a: bool, result: Result, start: int, stop: int
) -> None:
    """Multiply for a layer of one unit, where a tile would use one lane. The vectors run along the rows of `a`."""
    size = a.itemsize
    stored = Matrix(address_of(a), a.shape[1] * size)
    if transposes_a:
        target = row_address(result.out, start)
        fill_row(a, stop - start, (target,), (0.0,))
        for level in range(len(a)):
            source = row_address(stored, level) + start * size
            add_scaled_row(a, stop - start, (target, source), (load(b, address_of(b) + level * size),))
        return
    for row in range(start, stop):
        total = _dot_rows(a, a.shape[1], (row_address(stored, row), address_of(b)), ())
        if result.addend.address:
            total += load(a, row_address(result.addend, row))
        store(a, row_address(result.out, row), 0 if result.relu and total < 0 else total)
