"""CPU kernels for attention. They take one row at a time, so that its scores never leave the cache.

A row's keys and values are first packed without the padding. The gradient also leaves out the queries whose output
has a gradient of zero, as padding's has. Scores are [keys, queries]: a vector spans queries, so that no sum runs
across a vector. An array whose name ends in `_t` is transposed to match, as [width, queries].
"""

import numpy as np
from llvmlite import ir

from mpips.kernels.cpu.tiles import Matrix, Strided, plainly, product
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import Lanes, address_of, copy_row, fill_row, rowwise

_LANES = 16
"""The rows of the work arrays are padded to a multiple of this many numbers, which is whole lines."""


@rowwise(addresses=2, lane_counts=(_LANES,))
def _keep_larger(v: Lanes, largest: ir.Value, scores: ir.Value) -> None:
    v.store(largest, v.larger(v.load(largest), v.load(scores)))


@rowwise(addresses=3, lane_counts=(_LANES,))
def _exponentiate(v: Lanes, scores: ir.Value, largest: ir.Value, totals: ir.Value) -> None:
    power = v.exp_of_negative(v.sub(v.load(scores), v.load(largest)))
    v.store(scores, power)
    v.store(totals, v.add(v.load(totals), power))


@rowwise(addresses=1, lane_counts=(_LANES,))
def _invert(v: Lanes, totals: ir.Value) -> None:
    """A total is at least 1, unless its query sees no key. Then all its terms are 0, and stay so."""
    one = v.constant(1)
    v.store(totals, v.div(one, v.larger(v.load(totals), one)))


@rowwise(addresses=2, lane_counts=(_LANES,))
def _multiply(v: Lanes, target: ir.Value, factors: ir.Value) -> None:
    v.store(target, v.mul(v.load(target), v.load(factors)))


@rowwise(addresses=3, lane_counts=(_LANES,))
def _add_product(v: Lanes, totals: ir.Value, a: ir.Value, b: ir.Value) -> None:
    v.store(totals, v.multiply_add(v.load(a), v.load(b), v.load(totals)))


@rowwise(addresses=3, lane_counts=(_LANES,))
def _through_softmax(v: Lanes, gradient: ir.Value, weights: ir.Value, totals: ir.Value) -> None:
    v.store(gradient, v.mul(v.load(weights), v.sub(v.load(gradient), v.load(totals))))


@inline
def _padded(count: int) -> int:
    return (count + _LANES - 1) & -_LANES


@inline
def _at(x: np.ndarray, row: int, column: int = 0) -> int:
    return address_of(x) + row * x.strides[0] + column * x.itemsize


@inline
def _matrix(x: np.ndarray, row: int = 0, column: int = 0) -> Matrix:
    """Return the part of `x` that starts at this row and column."""
    return Matrix(_at(x, row, column), x.strides[0])


@inline
def _factor(x: np.ndarray, column: int = 0) -> Strided:
    """Return the columns of `x` from this one on, as the left factor of a product."""
    return Strided(_at(x, 0, column), x.strides[0], x.itemsize)


@inline
def _transposed_factor(x: np.ndarray, column: int) -> Strided:
    return Strided(_at(x, 0, column), x.itemsize, x.strides[0])


@inline
def _product(like: np.ndarray, out: Matrix, left: Strided, right: Matrix, rows: int, depth: int, width: int) -> None:
    product(like, plainly(out), left, right, rows, depth, _padded(width) * like.itemsize)


@inline
def _find_keys(mask: np.ndarray, out: np.ndarray) -> int:
    """Write the positions that are no padding to `out`, and return their number."""
    count = 0
    for position in range(len(mask)):
        out[count] = position
        count += mask[position] != 0
    return count


@inline
def _find_queries(g: np.ndarray, out: np.ndarray) -> int:
    """Write the positions that have a gradient to `out`, and return their number."""
    count = 0
    for position in range(len(g)):
        for column in range(g.shape[1]):
            if g[position, column] != 0:
                out[count] = position
                count += 1
                break
    return count


@inline
def _pack(x: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    for number in range(len(positions)):
        copy_row(x, x.shape[1], (_at(out, number), _at(x, positions[number])), ())


@inline
def _unpack_head(x: np.ndarray, positions: np.ndarray, first: int, width: int, out: np.ndarray) -> None:
    """Copy the start of each row of `x` to its position in `out`, from the column `first` on."""
    for number in range(len(positions)):
        copy_row(x, width, (_at(out, positions[number], first), _at(x, number)), ())


@inline
def _transpose(x: np.ndarray, rows: int, columns: int, out: np.ndarray) -> None:
    for row in range(rows):
        for column in range(columns):
            out[column, row] = x[row, column]


@kernel
def _softmax(
    scores: np.ndarray, key_positions: np.ndarray, query_positions: np.ndarray, causal: bool, work: np.ndarray
) -> None:
    """Turn each query's scores into weights. `work` is two rows like those of `scores`."""
    keys = len(key_positions)
    queries = len(query_positions)
    if causal:
        earlier_queries = 0
        for key in range(keys):
            while earlier_queries < queries and query_positions[earlier_queries] < key_positions[key]:
                earlier_queries += 1
            fill_row(scores, earlier_queries, (_at(scores, key),), (-np.inf,))

    width = _padded(queries)
    largest = _at(work, 0)
    totals = _at(work, 1)
    fill_row(scores, width, (largest,), (np.finfo(scores.dtype).min,))
    fill_row(scores, width, (totals,), (0.0,))
    for key in range(keys):
        _keep_larger(scores, width, (largest, _at(scores, key)), ())
    for key in range(keys):
        _exponentiate(scores, width, (_at(scores, key), largest, totals), ())
    _invert(scores, width, (totals,), ())
    for key in range(keys):
        _multiply(scores, width, (_at(scores, key), totals), ())


@inline
def _softmax_grad(g: np.ndarray, weights: np.ndarray, keys: int, queries: int, work: np.ndarray) -> None:
    """Turn the gradient of the weights into the gradient of the scores."""
    width = _padded(queries)
    totals = _at(work, 0)
    fill_row(g, width, (totals,), (0.0,))
    for key in range(keys):
        _add_product(g, width, (totals, _at(g, key), _at(weights, key)), ())
    for key in range(keys):
        _through_softmax(g, width, (_at(g, key), _at(weights, key), totals), ())


@rowwise(addresses=1)
def _scale(v: Lanes, row: ir.Value, factor: ir.Value) -> None:
    v.store(row, v.mul(v.load(row), factor))


@kernel
def attention(
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    mask: np.ndarray,
    out: np.ndarray,
    heads: int,
    causal: bool,
) -> None:
    rows, length, width = queries.shape
    _, most_keys, value_width = values.shape
    key_part = width // heads
    value_part = value_width // heads
    dtype = out.dtype

    query_positions = np.arange(length)
    key_positions = np.empty(most_keys, np.int64)
    k = np.empty((most_keys, width), dtype)
    v = np.empty((most_keys, value_width), dtype)
    q_t = np.zeros((width, _padded(length)), dtype)
    out_t = np.empty((value_width, _padded(length)), dtype)
    weights = np.empty((most_keys, _padded(length)), dtype)
    work = np.empty((2, _padded(length)), dtype)

    for row in range(rows):
        count = _find_keys(mask[row], key_positions)
        kept_keys = key_positions[:count]
        _pack(keys[row], kept_keys, k)
        _pack(values[row], kept_keys, v)
        _scale(k, count * width, (address_of(k),), (key_part**-0.5,))
        _transpose(queries[row], length, width, q_t)
        for head in range(heads):
            first = head * key_part
            first_value = head * value_part
            _product(k, _matrix(weights), _factor(k, first), _matrix(q_t, first), count, key_part, length)
            _softmax(weights, kept_keys, query_positions, causal, work)
            v_t = _transposed_factor(v, first_value)
            _product(k, _matrix(out_t, first_value), v_t, _matrix(weights), value_part, count, length)
        _transpose(out_t, value_width, length, out[row])


@kernel
def attention_grad(
    g: np.ndarray,
    queries: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    mask: np.ndarray,
    queries_grad: np.ndarray,
    keys_grad: np.ndarray,
    values_grad: np.ndarray,
    heads: int,
    causal: bool,
) -> None:
    """Compute the weights again, which is faster than keeping them, and then the three gradients."""
    rows, length, width = queries.shape
    _, most_keys, value_width = values.shape
    key_part = width // heads
    value_part = value_width // heads
    dtype = g.dtype

    query_positions = np.empty(length, np.int64)
    key_positions = np.empty(most_keys, np.int64)
    # A product reads whole lines of its right factor, and so may go past the last head.
    q = np.zeros((length, width + _LANES), dtype)
    k = np.zeros((most_keys, width + _LANES), dtype)
    packed_g = np.zeros((length, value_width + _LANES), dtype)
    v = np.empty((most_keys, value_width), dtype)
    q_t = np.zeros((width, _padded(length)), dtype)
    g_t = np.zeros((value_width, _padded(length)), dtype)
    weights = np.empty((most_keys, _padded(length)), dtype)
    scores_grad = np.empty((most_keys, _padded(length)), dtype)
    head_grad = np.empty((max(most_keys, length), _padded(max(key_part, value_part))), dtype)
    work = np.empty((2, _padded(length)), dtype)

    for row in range(rows):
        for gradient in (queries_grad[row], keys_grad[row], values_grad[row]):
            fill_row(g, gradient.size, (address_of(gradient),), (0.0,))
        key_count = _find_keys(mask[row], key_positions)
        query_count = _find_queries(g[row], query_positions)
        kept_keys = key_positions[:key_count]
        kept_queries = query_positions[:query_count]

        _pack(keys[row], kept_keys, k)
        _pack(values[row], kept_keys, v)
        _pack(queries[row], kept_queries, q)
        _pack(g[row], kept_queries, packed_g)
        _transpose(q, query_count, width, q_t)
        _transpose(packed_g, query_count, value_width, g_t)
        # The scores come from the scaled keys, as they did before. The keys' gradient comes from the scaled queries.
        _scale(k, key_count * k.shape[1], (address_of(k),), (key_part**-0.5,))
        _scale(q, query_count * q.shape[1], (address_of(q),), (key_part**-0.5,))

        result = _matrix(head_grad)
        for head in range(heads):
            first = head * key_part
            first_value = head * value_part
            _product(k, _matrix(weights), _factor(k, first), _matrix(q_t, first), key_count, key_part, query_count)
            _softmax(weights, kept_keys, kept_queries, causal, work)
            head_g = _matrix(packed_g, 0, first_value)
            _product(k, result, _factor(weights), head_g, key_count, query_count, value_part)
            _unpack_head(head_grad, kept_keys, first_value, value_part, values_grad[row])

            head_g_t = _matrix(g_t, first_value)
            _product(k, _matrix(scores_grad), _factor(v, first_value), head_g_t, key_count, value_part, query_count)
            _softmax_grad(scores_grad, weights, key_count, query_count, work)
            _product(k, result, _factor(scores_grad), _matrix(q, 0, first), key_count, query_count, key_part)
            _unpack_head(head_grad, kept_keys, first, key_part, keys_grad[row])
            by_query = _transposed_factor(scores_grad, 0)
            _product(k, result, by_query, _matrix(k, 0, first), query_count, key_count, key_part)
            _unpack_head(head_grad, kept_queries, first, key_part, queries_grad[row])
