"""A linear layer on embeddings, with one product for each distinct id of a field in place of one for each row.

Click data repeats its ids, so that saves about two thirds of the multiplications, and the embeddings are never
spread out by row. The products are too small for BLAS to be quick at, and have a kernel of their own.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import Lanes, add_long_row, address_of, copy_row, fill_row

Array = np.ndarray
LINE = 64
"""In bytes: a cache line, and the width of a tile."""
BLOCK = 4 * LINE
"""The forward pass takes so many bytes of each output row at a time, which keeps them in the cache over all fields."""
_TILE_ROWS = 4


@intrinsic
def _tile(_: Any, like: Any, targets: Any, lefts: Any, left_step: Any, right: Any, right_step: Any, depth: Any) -> Any:
    """Sets the line at each of `targets` to a sum of `depth` lines of `right`, weighted by the numbers of its left."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        item = context.get_value_type(like.dtype)
        emit = Lanes(builder, item, 8 * LINE // like.dtype.bitwidth)
        sums = [cgutils.alloca_once_value(builder, emit.spread(item(0))) for _ in range(_TILE_ROWS)]
        with cgutils.for_range(builder, args[6]) as loop:
            line, offset = (
                emit.get(builder.add(args[4], builder.mul(loop.index, args[5]))),
                builder.mul(loop.index, args[3]),
            )
            for total, left in zip(sums, cgutils.unpack_tuple(builder, args[2]), strict=True):
                factor = emit.spread(builder.load(builder.inttoptr(builder.add(left, offset), item.as_pointer())))
                builder.store(emit.multiply_add(factor, line, builder.load(total)), total)
        for total, target in zip(sums, cgutils.unpack_tuple(builder, args[1]), strict=True):
            emit.set(target, builder.load(total))

    addresses = types.UniTuple(types.int64, _TILE_ROWS)
    return types.void(like, addresses, addresses, *[types.int64] * 4), generate


@inline
def _product(like: Array, out: Any, left: Any, right: Any, rows: int, depth: int, length: int) -> None:
    """Each matrix is an address and the bytes between its rows; `left` also has those between its columns.

    The rows of `right` and `out` are `length` bytes long, and padded to whole lines.
    """
    for a in range(0, rows, _TILE_ROWS):
        b, c, d = min(a + 1, rows - 1), min(a + 2, rows - 1), min(a + 3, rows - 1)  # A last tile repeats its last row.
        lefts = left[0] + a * left[1], left[0] + b * left[1], left[0] + c * left[1], left[0] + d * left[1]
        for at in range(0, length, LINE):
            to = out[0] + at
            targets = to + a * out[1], to + b * out[1], to + c * out[1], to + d * out[1]
            _tile(like, targets, lefts, left[2], right[0] + at, right[1], depth)


@inline
def _scratch(like: Array, rows: int, length: int) -> tuple[Array, tuple[int, int]]:
    """Memory, and a matrix in it whose rows are an odd number of lines apart, so that they use all cache sets.

    Numba frees an array after its last use, so a kernel returns the lengths of those that it only has addresses in.
    """
    stride = ((length + LINE - 1) // LINE | 1) * LINE
    memory = np.empty((rows * stride + LINE) // like.itemsize, like.dtype)
    start = (address_of(memory) + LINE - 1) & -LINE
    for row in range(rows if length % LINE else 0):  # Stray bits could be denormal numbers, which are slow.
        fill_row(like, LINE // like.itemsize, (start + row * stride + (length & -LINE),), (0.0,))
    return memory, (start, stride)


@kernel
def by_field(index: Array, width: int, seen: Array, origins: Array, numbers: Array, starts: Array) -> int:
    """Numbers each field's distinct table rows, field after field, and returns how many there are.

    `index` is [rows, fields], and `numbers` [fields, rows]. `origins` gets each one's place and width, and needs one
    entry to spare. `seen` is scratch memory, with two entries for each table row that would fit into their buffer.
    """
    seen[:] = -1
    count, shift = 0, int(np.log2(width))
    for field in range(len(numbers)):
        starts[field] = first = count
        for row in range(len(index)):
            place = index[row, field]
            cell = np.uint32(place >> shift)
            is_new = seen[cell] < first
            seen[cell] = numbers[field, row] = seen[cell] + is_new * (count - seen[cell])
            origins[np.uint32(count), 0], origins[np.uint32(count), 1] = place, width
            count += is_new
    starts[-1] = count
    return count


@kernel
def field_dot(packed: Array, numbers: Array, starts: Array, w: Array, start: int, stop: int, out: Array) -> int:
    """Adds embeddings @ w to the columns of `out` from `start` to `stop`. `w` is [fields, width, units]."""
    (fields, width, units), size = w.shape, w.itemsize
    kept_weights, weights = _scratch(w, width, BLOCK)
    kept_products, products = _scratch(w, len(out), BLOCK)
    kept_weights[:] = 0
    for column in range(start, stop, BLOCK // size):
        count = min(BLOCK // size, stop - column)
        for field in range(fields):
            for k in range(width):
                copy_row(w, count, (weights[0] + k * weights[1], address_of(w[field, k]) + column * size), ())
            first, distinct = starts[field], starts[field + 1] - starts[field]
            embeddings = address_of(packed) + first * width * size, width * size, size
            _product(w, products, embeddings, weights, distinct, width, count * size)
            to, source = address_of(out) + column * size, products[0] - first * products[1]
            for row in range(len(out)):
                add_long_row(w, count, (to + row * units * size, source + numbers[field, row] * products[1]), ())
    return len(kept_weights) + len(kept_products)


@kernel
def field_dot_grad(
    g: Array, packed: Array, numbers: Array, starts: Array, w: Array, start: int, stop: int, gpacked: Array, gw: Array
) -> int:
    """For the fields from `start` to `stop`."""
    (_, width, units), size = w.shape, w.itemsize
    kept_sums, sums = _scratch(w, len(g), units * size)
    kept_turned, turned = _scratch(w, units, width * size)
    kept_rows, of_rows = _scratch(w, len(g), width * size)
    kept_weights, of_weights = _scratch(w, width, units * size)
    for field in range(start, stop):
        first, distinct = starts[field], starts[field + 1] - starts[field]
        for number in range(distinct):
            fill_row(w, units, (sums[0] + number * sums[1],), (0.0,))
        for row in range(len(g)):
            to = sums[0] + (numbers[field, row] - first) * sums[1]
            add_long_row(w, units, (to, address_of(g) + row * units * size), ())
        offset = (turned[0] - address_of(kept_turned)) // size
        for unit in range(units):
            for k in range(width):
                kept_turned[np.uint64(offset + unit * (turned[1] // size) + k)] = w[field, k, unit]
        _product(w, of_rows, (sums[0], sums[1], size), turned, distinct, units, width * size)
        for number in range(distinct):
            to = address_of(gpacked) + (first + number) * width * size
            copy_row(w, width, (to, of_rows[0] + number * of_rows[1]), ())
        embeddings = address_of(packed) + first * width * size, size, width * size
        _product(w, of_weights, embeddings, sums, width, distinct, units * size)
        for k in range(width):
            copy_row(w, units, (address_of(gw[field, k]), of_weights[0] + k * of_weights[1]), ())
    return len(kept_sums) + len(kept_turned) + len(kept_rows) + len(kept_weights)
