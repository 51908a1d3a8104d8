"""The sparse optimizers, which update a shard's rows in place.

A row holds its weights and then its optimizer state, as `schema.row_fields` lists them.
"""

import numpy as np

from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import adagrad_row, adam_row, add_scaled_row, address_of, blend_row, load, prefetch, store
from mpips.kernels.tables.pages import AHEAD, address_of_slot

_SGD = 0
_ADAGRAD = 1
_ROWWISE_ADAGRAD = 2
_ADAM = 3
CODES = {"sgd": _SGD, "adagrad": _ADAGRAD, "rowwise_adagrad": _ROWWISE_ADAGRAD, "adam": _ADAM}
"""What `update` takes for each `optimizer.sparse.name`."""

CLIP_EPSILON = 1e-6
_ADAGRAD_EPSILON = 1e-10
_ADAM_EPSILON = 1e-8
_ADAM_MEAN_RATE = 1 - 0.9
_ADAM_SQUARE_RATE = 1 - 0.999


@inline
def _sum_squares(like: np.ndarray, address: int, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += np.float64(load(like, address + i * like.itemsize)) ** 2
    return total


@inline
def _end_of_run(table_numbers: np.ndarray, start: int) -> int:
    """Return where the ids stop that have the table of the id at `start`."""
    stop = start + 1
    while stop < len(table_numbers) and table_numbers[np.uint64(stop)] == table_numbers[np.uint64(start)]:
        stop += 1
    return stop


@kernel(reorder=True)
def update(
    pages: np.ndarray,
    tables: np.ndarray,
    table_numbers: np.ndarray,
    slots: np.ndarray,
    gradients: np.ndarray,
    optimizer: int,
    rate_factor: float,
    l2: float,
    clip_norm: float,
) -> None:
    """Update each row once. The gradients lie end to end, and are overwritten. A `clip_norm` of 0 clips nothing."""
    rows = np.empty(len(slots) + AHEAD, np.int64)
    for i in range(len(slots)):
        rows[i] = address_of_slot(pages, tables, table_numbers[i], slots[i])
    rows[len(slots) :] = 0

    item_bytes = gradients.itemsize
    next_gradient = address_of(gradients)
    start = 0
    while start < len(slots):
        stop = _end_of_run(table_numbers, start)
        table = tables[table_numbers[start]]
        width = table.width
        row_bytes = table.row_bytes
        lr = table.lr * rate_factor
        is_frozen = table.frozen
        for i in range(np.uint64(start), np.uint64(stop)):
            # The coming row may be another table's, but tables mostly have one width.
            coming = rows[i + np.uint64(AHEAD)]
            if coming:
                prefetch(coming)
                prefetch(coming + row_bytes - 1)
            gradient = next_gradient
            next_gradient += width * item_bytes
            weights = rows[i]
            if is_frozen or not weights:
                continue
            state = weights + width * item_bytes

            scale = 1.0
            if clip_norm:
                norm = np.sqrt(_sum_squares(gradients, gradient, width))
                scale = min(1.0, clip_norm / (norm + CLIP_EPSILON))
            if scale < 1 or l2:
                blend_row(gradients, width, (gradient, weights), (scale, l2))

            if optimizer == _SGD:
                add_scaled_row(gradients, width, (weights, gradient), (-lr,))
            elif optimizer == _ADAGRAD:
                adagrad_row(gradients, width, (weights, state, gradient), (lr, _ADAGRAD_EPSILON))
            elif optimizer == _ROWWISE_ADAGRAD:
                total = load(gradients, state) + _sum_squares(gradients, gradient, width) / width
                store(gradients, state, gradients.dtype.type(total))
                add_scaled_row(gradients, width, (weights, gradient), (-lr / (np.sqrt(total) + _ADAGRAD_EPSILON),))
            elif optimizer == _ADAM:
                mean_squares = state + width * item_bytes
                numbers = (lr, _ADAM_EPSILON, _ADAM_MEAN_RATE, _ADAM_SQUARE_RATE)
                adam_row(gradients, width, (weights, state, mean_squares, gradient), numbers)
        start = stop
