"""The CPU's binders for the ops that read table rows, the first layer's product among them.

A `Ragged` gets a new array whenever it is resized, so a call looks its arrays up each time that it runs.
Threads share out no gradient of table rows, since any two uses may add to the same row.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mpips.kernels.binding import as_ragged, flat, in_turn, matrix
from mpips.kernels.cpu import fields, products, rows
from mpips.kernels.device import Call
from mpips.kernels.ragged import Ragged
from mpips.kernels.tables import routing
from mpips.kernels.threads import Threads

_NUMBERS_PER_ROW = 128
"""Moving so many numbers is as much work as one row is to `Threads`."""


def on_rows(function: Callable[..., None], *operands: np.ndarray | Ragged, width: int) -> Call:
    """Bind a kernel that takes each operand as a flat array, and then the width."""
    buffers = [as_ragged(operand) for operand in operands]

    def run() -> None:
        arrays = [buffer.array for buffer in buffers]
        function(*arrays, width)

    return run


def gather(threads: Threads, source: Ragged, row_offsets: np.ndarray, out: np.ndarray, *, width: int) -> Call:
    row_offsets = flat(row_offsets)
    out = flat(out)

    def copy(start: int, stop: int) -> None:
        rows.gather(source.array, row_offsets[start:stop], out[start * width : stop * width], width)

    return partial(threads.over, len(row_offsets), copy, width / _NUMBERS_PER_ROW)


def gather_sum(
    threads: Threads, source: Ragged, row_offsets: np.ndarray, out: np.ndarray, *, width: int, squared: bool
) -> Call:
    row_count, field_count = row_offsets.shape
    out = out.reshape(row_count, width)

    def add_up(start: int, stop: int) -> None:
        rows.gather_sum(source.array, row_offsets[start:stop], squared, out[start:stop])

    return partial(threads.over, row_count, add_up, field_count * width / _NUMBERS_PER_ROW)


def gather_sum_grad(
    g: np.ndarray, source: Ragged, row_offsets: np.ndarray, total: Ragged, *, width: int, squared: bool
) -> Call:
    g = g.reshape(len(g), width)
    return lambda: rows.gather_sum_grad(g, source.array, row_offsets, squared, total.array)


def pool(threads: Threads, *operands: np.ndarray | Ragged, width: int) -> Call:
    buffers = [as_ragged(operand) for operand in operands]
    _, row_offsets, ends, _, _ = buffers
    lists = len(ends.array)

    def add_up(start: int, stop: int) -> None:
        arrays = [buffer.array for buffer in buffers]
        rows.pool(*arrays, width, start, stop)

    def run() -> None:
        uses_per_list = len(row_offsets.array) / max(lists, 1)
        threads.over(lists, add_up, uses_per_list * width / _NUMBERS_PER_ROW)

    return run


def compact(source: Ragged, *operands: np.ndarray | Ragged, widths: Sequence[int]) -> Call:
    """Bind the op that packs the rows which some lookups use, each row once.

    The operands are each lookup's row offsets, the packed rows, `origins`, and each lookup's new row offsets.
    `origins` holds two numbers for each row that was packed: its row offset in the source, and its width.
    """
    buffers = [as_ragged(operand) for operand in operands]
    lookups = buffers[: len(widths)]
    out, origins, *new_lookups = buffers[len(widths) :]
    deduplicate = routing.Distinct()
    use_offsets = Ragged(np.uint64)
    use_widths = Ragged(np.int32)
    packed_offsets = Ragged(np.int32)

    def run() -> None:
        arrays = [lookup.array for lookup in lookups]
        sizes = [len(array) for array in arrays]
        uses = sum(sizes)
        np.concatenate(arrays, out=use_offsets.resize(uses), casting="unsafe")
        use_widths.resize(uses)[:] = np.repeat(widths, sizes)
        # A row offset stands in for an id here, and a width for a table number.
        row_offsets, row_widths, inverse = deduplicate(use_offsets.array, use_widths.array)

        count = len(row_offsets)
        pairs = origins.resize(2 * count).reshape(count, 2)
        pairs[:, 0] = row_offsets
        pairs[:, 1] = row_widths
        rows.pack(source.array, pairs, packed_offsets.resize(count), out.resize(int(row_widths.sum())))

        start = 0
        for new_lookup, size in zip(new_lookups, sizes, strict=True):
            routing.take(packed_offsets.array, inverse[start : start + size], new_lookup.resize(size))
            start += size

    return run


def compact_grad(g: Ragged, origins: Ragged, total: Ragged, **_: object) -> Call:
    return lambda: rows.pack_grad(g.array, origins.array.reshape(-1, 2), total.array)


def by_field(
    source: Ragged,
    row_offsets: np.ndarray,
    out: Ragged,
    origins: Ragged,
    inverse: np.ndarray,
    starts: np.ndarray,
    *,
    width: int,
) -> Call:
    """Bind the op that packs each field's distinct rows, field after field.

    If `source` has them in that order already, `out` is a view of it, so no op may write to `out`. That happens with
    one shard, when each field has its own table.
    """
    inverse = _field_major(inverse)
    seen = Ragged(np.int32)

    def run() -> None:
        seen.resize(2 * len(source.array) // width + 1)
        origins.resize(row_offsets.size + 1)
        count, lie_in_order = fields.number_by_field(row_offsets, width, seen.array, origins.array, inverse, starts)
        origins.resize(count)
        if lie_in_order:
            start = origins.array[0]
            out.array = source.array[start : start + count * width]  # `out` keeps its own memory for other steps.
        else:
            rows.gather(source.array, origins.array, out.resize(count * width), width)

    return run


def field_dot(
    threads: Threads,
    packed: Ragged,
    inverse: np.ndarray,
    starts: np.ndarray,
    w: np.ndarray,
    *rest: np.ndarray,
    before: int,
    after: int,
    relu: bool,
) -> Call:
    """Bind the first layer. `rest` is its other inputs, any bias, and the output. Threads share out the columns."""
    *others, out = rest
    inverse = _field_major(inverse)
    field_weights, side_weights = _split(w, len(inverse), before, after)
    sides = others[: len(side_weights)]
    units = w.shape[1]
    has_bias = len(others) > len(sides)
    addend = others[-1].reshape(1, units) if has_bias else np.zeros((1, units), w.dtype)

    calls = []
    for side, weights in zip(sides, side_weights, strict=True):
        calls.append(products.by_tiles(threads, side, weights, out, addend=addend))
        addend = out
    scratch_bytes = fields.scratch_bytes(len(out), field_weights)

    def compute_panels(first_panel: int, stop_panel: int) -> None:
        start = first_panel * fields.PANEL_UNITS
        stop = min(stop_panel * fields.PANEL_UNITS, units)
        scratch = threads.scratch(scratch_bytes)
        fields.field_dot(packed.array, inverse, starts, field_weights, addend, relu, start, stop, scratch, out)

    def run() -> None:
        if _holds_every_use(packed, inverse, field_weights):
            x = packed.array.reshape(len(out), -1)
            products.by_tiles(threads, x, matrix(field_weights), out, addend=addend, relu=relu)()
        else:
            threads.over(math.ceil(units / fields.PANEL_UNITS), compute_panels, inverse.size)

    return in_turn(*calls, run)


def field_dot_grad(
    threads: Threads,
    g: np.ndarray,
    packed: Ragged,
    inverse: np.ndarray,
    starts: np.ndarray,
    w: np.ndarray,
    *rest: np.ndarray | Ragged,
    before: int,
    after: int,
) -> Call:
    """Bind the gradient of `field_dot`. `rest` is its other inputs, and both outputs. Threads share out the fields."""
    *sides, packed_grad, w_grad = rest
    assert isinstance(packed_grad, Ragged) and isinstance(w_grad, np.ndarray)
    inverse = _field_major(inverse)
    field_count = len(inverse)
    field_weights, _ = _split(w, field_count, before, after)
    field_grads, side_grads = _split(w_grad, field_count, before, after)
    scratch_bytes = fields.scratch_bytes(len(g), field_weights)

    calls = []
    for side, side_grad in zip(sides, side_grads, strict=True):
        assert isinstance(side, np.ndarray)
        calls.append(products.bind(threads, side, g, side_grad, transpose="a"))

    def compute_fields(start: int, stop: int) -> None:
        scratch = threads.scratch(scratch_bytes)
        inputs = (g, packed.array, inverse, starts, field_weights)
        fields.field_dot_grad(*inputs, start, stop, scratch, packed_grad.array, field_grads)

    def compute_plainly() -> None:
        weights = matrix(field_weights)
        x = packed.array.reshape(len(g), len(weights))
        products.by_tiles(threads, g, weights, packed_grad.array.reshape(x.shape), transpose="b")()
        products.by_tiles(threads, x, g, matrix(field_grads), transpose="a")()

    def run() -> None:
        packed_grad.resize(len(packed.array))
        if _holds_every_use(packed, inverse, field_weights):
            compute_plainly()
        else:
            threads.over(field_count, compute_fields, g.size / fields.PANEL_UNITS)

    calls.append(run)
    if len(g) == 0:  # A warm-up step must load the kernels of the plain product too.
        calls.append(compute_plainly)
    return in_turn(*calls)


def _holds_every_use(packed: Ragged, inverse: np.ndarray, field_weights: np.ndarray) -> bool:
    """Return whether `by_field` found too few repeats, and packed the embeddings as a plain product takes them."""
    _, width, _ = field_weights.shape
    return inverse.size > 0 and len(packed.array) == inverse.size * width


def _field_major(inverse: np.ndarray) -> np.ndarray:
    """View `inverse` as [fields, rows], which is how its memory holds it. In the graph it is [rows, fields]."""
    row_count, field_count = inverse.shape
    return inverse.reshape(field_count, row_count)


def _split(w: np.ndarray, field_count: int, before: int, after: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """View the weights of the embeddings as [fields, width, units], and list those of the inputs beside them."""
    stop = len(w) - after
    sides = [side for side in (w[:before], w[stop:]) if len(side)]
    return w[before:stop].reshape(field_count, -1, w.shape[1]), sides
