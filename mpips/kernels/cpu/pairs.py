"""The dot products of all pairs of a row's vectors. `x` is [rows, vectors, width].

A row's result is the triangle below the diagonal of `x[row] @ x[row].T`, row after row.
"""

import numpy as np

from mpips.kernels.cpu.tiles import (
    LINE,
    Matrix,
    Result,
    Strided,
    copy_bytes,
    corner,
    plainly,
    product,
    row_address,
    transpose,
    whole_lines,
)
from mpips.kernels.jit import kernel
from mpips.kernels.memory import address_of, fill_row

_BAND = 8
"""So many rows of the triangle are multiplied at once, as far as the last of them reaches."""


def scratch_bytes(x: np.ndarray) -> int:
    _, vectors, width = x.shape
    return (vectors + width + LINE) * (vectors * x.itemsize + LINE)


@kernel
def pair_dots(x: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    rows, vectors, width = x.shape
    size = x.itemsize
    square = Matrix(address_of(scratch), whole_lines(vectors * size))
    transposed = corner(square, vectors, 0)
    for row in range(rows):
        own = Matrix(address_of(x) + row * x.strides[0], width * size)
        transpose(x, transposed, own, vectors - 1, width)
        for first in range(1, vectors, _BAND):
            count = min(_BAND, vectors - first)
            band = Strided(row_address(own, first), own.row_stride, size)
            reach = whole_lines((first + count - 1) * size)
            product(x, plainly(corner(square, first, 0)), band, transposed, count, width, reach)

        target = address_of(out) + row * out.shape[1] * size
        for vector in range(1, vectors):
            copy_bytes(x, target, row_address(square, vector), vector * size)
            target += vector * size


@kernel
def pair_dots_grad(g: np.ndarray, x: np.ndarray, scratch: np.ndarray, out: np.ndarray) -> None:
    """With `g` as a triangle, a row's gradient is `triangle @ x[row] + triangle.T @ x[row]`."""
    rows, vectors, width = x.shape
    size = x.itemsize
    triangle = Matrix(address_of(scratch), whole_lines(vectors * size))
    fill_row(x, vectors * triangle.row_stride // size, (triangle.address,), (0.0,))
    for row in range(rows):
        source = address_of(g) + row * g.shape[1] * size
        for vector in range(1, vectors):
            copy_bytes(x, row_address(triangle, vector), source, vector * size)
            source += vector * size

        own = Matrix(address_of(x) + row * x.strides[0], width * size)
        own_grad = Matrix(address_of(out) + row * x.strides[0], width * size)
        for first in range(0, vectors, _BAND):
            count = min(_BAND, vectors - first)
            target = corner(own_grad, first, 0)
            band = Strided(row_address(triangle, first), triangle.row_stride, size)
            product(x, plainly(target), band, own, count, first + count - 1, width * size)
            below = Strided(row_address(triangle, first + 1) + first * size, size, triangle.row_stride)
            result = Result(target, target, np.bool_(False))
            product(x, result, below, corner(own, first + 1, 0), count, vectors - first - 1, width * size)
