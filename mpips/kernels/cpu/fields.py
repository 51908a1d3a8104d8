"""A linear layer on embeddings, with one product for each distinct id of a field in place of one for each row.

Click data repeats its ids, so that saves about two thirds of the multiplications, and the embeddings are never
spread out by row. Both passes take one panel of the layer's units at a time, which stays in the cache over all fields.

`packed` holds the distinct embeddings, field after field, and `starts` has the number of each field's first.
`inverse` is [fields, rows], and has the number of each use's embedding. The gradient needs a field's embeddings to be
numbered in order of first use. `w` is [fields, width, units].
"""

import numpy as np

from mpips.kernels.cpu.picks import Picks, add_picks, adjacent_picks, sum_rows_by_pick
from mpips.kernels.cpu.tiles import (
    LINE,
    Matrix,
    Result,
    Strided,
    copy_rows,
    corner,
    plainly,
    product,
    row_address,
    transpose,
    whole_lines,
)
from mpips.kernels.hints import choose
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import address_of

_MOST_DISTINCT_SHARE = 0.6
"""With more distinct embeddings for each use, a plain product is faster."""
PANEL_UNITS = 64
_GROUP_PRODUCTS = 1024
_GROUP_FIELDS = 13
"""The products of a group of fields are added up in one pass. They must stay in the second cache until then."""
_BLOCK_EMBEDDINGS = 96
"""The summed gradients of so many embeddings stay in the first cache for both of their products."""


def scratch_bytes(rows: int, w: np.ndarray) -> int:
    """Return the scratch memory that `field_dot` and its gradient need."""
    _, width, _ = w.shape
    panel_rows = max(rows, _GROUP_PRODUCTS) + rows
    return PANEL_UNITS * (panel_rows * w.itemsize + width * w.itemsize + LINE)


@kernel
def number_by_field(
    row_offsets: np.ndarray,
    width: int,
    seen: np.ndarray,
    origins: np.ndarray,
    inverse: np.ndarray,
    starts: np.ndarray,
) -> tuple[int, bool]:
    """Number each field's distinct table rows, field after field. Return their count, and whether they lie in order.

    If few repeat, list the row of each use instead, in the order of `row_offsets`, for a plain product.
    `row_offsets` is [rows, fields]. `origins` gets each listed row's offset, and needs one entry to spare.
    `seen` is scratch memory, with two entries for each table row that would fit into the buffer of rows.
    """
    seen[:] = -1
    shift = int(np.log2(width))  # Rows are at least `width` apart, so no two share a cell of `seen`.
    count = 0
    for field in range(len(inverse)):
        first = count
        starts[field] = first
        for row in range(len(row_offsets)):
            row_offset = row_offsets[row, field]
            cell = np.uint32(row_offset >> shift)  # Numba tests a signed index for being negative.
            # Whether a row is new cannot be predicted, so there is no branch on that. The next entry of `origins`
            # is always written, and is kept only if the row is new.
            is_new = seen[cell] < first
            number = choose(is_new, count, seen[cell])
            seen[cell] = number
            inverse[field, row] = number
            origins[np.uint32(count)] = row_offset
            count += is_new
    starts[-1] = count

    if count > _MOST_DISTINCT_SHARE * row_offsets.size:
        count = row_offsets.size
        for use, row_offset in enumerate(row_offsets.flat):
            origins[use] = row_offset

    lie_in_order = count > 0
    for number in range(count):
        lie_in_order &= origins[number] == origins[0] + number * width
    return count, lie_in_order


@kernel
def field_dot(
    packed: np.ndarray,
    inverse: np.ndarray,
    starts: np.ndarray,
    w: np.ndarray,
    addend: np.ndarray,
    relu: bool,
    start: int,
    stop: int,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compute the columns from `start` to `stop` of `embeddings @ w + addend`. The addend is one row, or is `out`."""
    fields, width, units = w.shape
    size = w.itemsize
    whole_out = Matrix(address_of(out), units * size)
    whole_addend = Matrix(address_of(addend), units * size if len(addend) > 1 else 0)
    for column in range(start, stop, PANEL_UNITS):
        columns = min(PANEL_UNITS, stop - column)
        products = Matrix(address_of(scratch), whole_lines(columns * size))
        target = corner(whole_out, 0, column * size)
        so_far = corner(whole_addend, 0, column * size)
        first_field = 0
        while first_field < fields:
            stop_field = _end_of_group(starts, first_field)
            # The scratch matrix, shifted so that an embedding's number is the row of its product.
            by_number = corner(products, -starts[first_field], 0)
            for field in range(first_field, stop_field):
                first = starts[field]
                embeddings = Strided(address_of(packed) + first * width * size, width * size, size)
                weights = Matrix(address_of(w) + (field * width * units + column) * size, units * size)
                result = plainly(corner(by_number, first, 0))
                product(w, result, embeddings, weights, starts[field + 1] - first, width, columns * size)

            floor = 0.0 if relu and stop_field == fields else -np.inf
            for row in range(len(out)):
                uses = address_of(inverse) + first_field * inverse.strides[0] + row * inverse.itemsize
                picks = Picks(uses, inverse.strides[0], stop_field - first_field, by_number.row_stride)
                addresses = (row_address(target, row), row_address(so_far, row), by_number.address)
                add_picks(w, columns, addresses, (picks, floor))
            so_far = target
            first_field = stop_field


@inline
def _end_of_group(starts: np.ndarray, first_field: int) -> int:
    last_stop = min(first_field + _GROUP_FIELDS, len(starts) - 1)
    stop = first_field + 1
    while stop < last_stop and starts[stop + 1] - starts[first_field] <= _GROUP_PRODUCTS:
        stop += 1
    return stop


@kernel
def field_dot_grad(
    g: np.ndarray,
    packed: np.ndarray,
    inverse: np.ndarray,
    starts: np.ndarray,
    w: np.ndarray,
    start: int,
    stop: int,
    scratch: np.ndarray,
    packed_grad: np.ndarray,
    w_grad: np.ndarray,
) -> None:
    """Compute both gradients for the fields from `start` to `stop`."""
    _, width, units = w.shape
    rows = len(g)
    size = w.itemsize
    embedding_bytes = width * size
    none = Matrix(0, 0)
    no_relu = np.bool_(False)
    for column in range(0, units, PANEL_UNITS):
        columns = min(PANEL_UNITS, units - column)
        stride = whole_lines(columns * size)
        sums = Matrix(address_of(scratch), stride)
        g_copy = corner(sums, rows, 0)
        transposed = Matrix(row_address(g_copy, rows), whole_lines(embedding_bytes))
        g_panel = _contiguous_panel(g, column, columns, g_copy)

        for field in range(start, stop):
            first = starts[field]
            last = starts[field + 1]
            by_number = corner(sums, -first, 0)
            picks = adjacent_picks(address_of(inverse), field * rows, (field + 1) * rows, stride)
            stride_and_first = (g_panel.row_stride, np.int64(first))
            sum_rows_by_pick(g, columns, (by_number.address, g_panel.address), (picks, stride_and_first))

            weights_offset = (field * width * units + column) * size
            transpose(w, transposed, Matrix(address_of(w) + weights_offset, units * size), width, columns)
            of_weights = Matrix(address_of(w_grad) + weights_offset, units * size)
            # One block, even if it is empty, so that the weights' gradient is written.
            for block in range(first, max(last, first + 1), _BLOCK_EMBEDDINGS):
                count = min(_BLOCK_EMBEDDINGS, last - block)
                block_sums = corner(by_number, block, 0)

                # The weights' gradient is embeddings.T @ sums.
                embeddings = Strided(address_of(packed) + block * embedding_bytes, size, embedding_bytes)
                result = Result(of_weights, of_weights if block > first else none, no_relu)
                product(w, result, embeddings, block_sums, width, count, columns * size)

                # The embeddings' gradient is sums @ w.T.
                of_embeddings = Matrix(address_of(packed_grad) + block * embedding_bytes, embedding_bytes)
                result = Result(of_embeddings, of_embeddings if column > 0 else none, no_relu)
                left = Strided(block_sums.address, stride, size)
                product(w, result, left, transposed, count, columns, embedding_bytes)


@inline
def _contiguous_panel(g: np.ndarray, column: int, columns: int, room: Matrix) -> Matrix:
    """Return some columns of `g`. Rows that lie far apart would use only a part of the cache, so they are copied."""
    rows, units = g.shape
    panel = Matrix(address_of(g) + column * g.itemsize, units * g.itemsize)
    if columns == units:
        return panel
    copy_rows(g, room, panel, rows, columns)
    return room
