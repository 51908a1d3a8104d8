"""The table of the CPU's ops, and the binders of the ops that work on dense arrays.

A binder gets an op's buffers once, and returns a call that runs the op. `g` is the gradient of an op's output.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mpips.entrywise import FORMULAS
from mpips.kernels.binding import around, as_vectors, by_row, flat, in_turn, matrix, window, zeros_like
from mpips.kernels.cpu import (
    attention,
    bfloat16,
    dense,
    formulas,
    group_softmax,
    layer_norm,
    pairs,
    products,
    row_binders,
    rows,
)
from mpips.kernels.device import Binder, Call
from mpips.kernels.mix import derive_seed
from mpips.kernels.ragged import clear
from mpips.kernels.threads import Threads

_ONE_PASS_GRADIENTS = {"relu_grad": dense.RELU, "sigmoid_grad": dense.SIGMOID, "tanh_grad": dense.TANH}
"""The entrywise ops that are common enough to have a kernel for their whole formula."""


def binders(seed: int, threads: Threads) -> dict[str, Binder]:
    """Return the binder of each kind of op."""
    entrywise = {kind: partial(formulas.bind, formula) for kind, formula in FORMULAS.items()}
    for kind, activation in _ONE_PASS_GRADIENTS.items():
        entrywise[kind] = partial(_one_pass_gradient, activation, entrywise[kind])
    return {
        **entrywise,
        "dot": partial(products.dot, threads),
        "linear": partial(products.linear, threads),
        "matmul": products.matmul,
        "pair_dots": partial(_pair_dots, threads),
        "pair_dots_grad": partial(_pair_dots_grad, threads),
        "bias": _bias,
        "bias_grad": _bias_grad,
        "bias_sigmoid": partial(_activated_bias, entrywise["sigmoid"]),
        "bias_tanh": partial(_activated_bias, entrywise["tanh"]),
        "bias_sigmoid_grad": partial(_activated_bias_grad, dense.SIGMOID),
        "bias_tanh_grad": partial(_activated_bias_grad, dense.TANH),
        "softmax": partial(_along_axis, dense.softmax),
        "softmax_grad": partial(_along_axis, dense.softmax_grad),
        "dropout": partial(_dropout, seed),
        "attention": partial(_attention, threads, attention.attention),
        "attention_grad": partial(_attention, threads, attention.attention_grad),
        "sum": _sum,
        "max": _max,
        "spread": _copy,
        "copy": _copy,
        "narrow": partial(_on_flat, bfloat16.narrow),
        "widen": partial(_on_flat, bfloat16.widen),
        "zeros_like": zeros_like,
        "transpose": _transpose,
        "slice": _slice,
        "pad": _pad,
        "concat": _concat,
        "layer_norm": _layer_norm,
        "layer_norm_grad": _layer_norm_grad,
        "batch_norm": _batch_norm,
        "group_norm": partial(_by_group, dense.group_norm),
        "group_norm_grad": partial(_by_group, dense.group_norm_grad),
        "group_softmax": group_softmax.bind,
        "group_softmax_grad": group_softmax.bind_grad,
        "loss": _loss,
        "record_loss": partial(_direct, dense.record_loss),
        "gather": partial(row_binders.gather, threads),
        "gather_grad": partial(row_binders.on_rows, rows.gather_grad),
        "gather_sum": partial(row_binders.gather_sum, threads),
        "gather_sum_grad": row_binders.gather_sum_grad,
        "pool": partial(row_binders.pool, threads),
        "pool_grad": partial(row_binders.on_rows, rows.pool_grad),
        "compact": row_binders.compact,
        "compact_grad": row_binders.compact_grad,
        "by_field": row_binders.by_field,
        "by_field_grad": partial(row_binders.on_rows, rows.gather_grad),
        "field_dot": partial(row_binders.field_dot, threads),
        "field_dot_grad": partial(row_binders.field_dot_grad, threads),
    }


def _direct(function: Callable[..., object], *operands: np.ndarray) -> Call:
    """Bind a function that takes the operands just as they are."""
    return partial(function, *operands)


def _on_flat(function: Callable[..., None], x: np.ndarray, out: np.ndarray) -> Call:
    return partial(function, flat(x), flat(out))


def _pair_dots(threads: Threads, x: np.ndarray, out: np.ndarray) -> Call:
    def compute(start: int, stop: int) -> None:
        pairs.pair_dots(x[start:stop], threads.scratch(pairs.scratch_bytes(x)), out[start:stop])

    return partial(threads.over, len(x), compute, x.shape[1] / 2)


def _pair_dots_grad(threads: Threads, g: np.ndarray, x: np.ndarray, out: np.ndarray) -> Call:
    def compute(start: int, stop: int) -> None:
        pairs.pair_dots_grad(g[start:stop], x[start:stop], threads.scratch(pairs.scratch_bytes(x)), out[start:stop])

    return partial(threads.over, len(x), compute, x.shape[1] / 2)


def _bias(x: np.ndarray, b: np.ndarray, out: np.ndarray, *, relu: bool) -> Call:
    return partial(dense.bias, matrix(x), b, relu, matrix(out))


def _bias_grad(g: np.ndarray, y: np.ndarray, x_grad: np.ndarray, b_grad: np.ndarray) -> Call:
    return partial(dense.bias_grad, matrix(g), matrix(y), matrix(x_grad), b_grad)


def _activated_bias(bind_activation: Binder, x: np.ndarray, b: np.ndarray, out: np.ndarray) -> Call:
    """Bind an op of a stage that was planned for a GPU, as the two ops that it stands for."""
    return in_turn(_bias(x, b, out, relu=False), bind_activation(out, out))


def _activated_bias_grad(activation: int, g: np.ndarray, y: np.ndarray, x_grad: np.ndarray, b_grad: np.ndarray) -> Call:
    return in_turn(_activation_grad(activation, g, y, x_grad), _sum(matrix(x_grad), b_grad, start=0, stop=1))


def _one_pass_gradient(activation: int, bind_formula: Binder, g: np.ndarray, y: np.ndarray, out: np.ndarray) -> Call:
    if g.shape != y.shape:  # The kernel does not broadcast.
        return bind_formula(g, y, out)
    return _activation_grad(activation, g, y, out)


def _activation_grad(activation: int, g: np.ndarray, y: np.ndarray, out: np.ndarray) -> Call:
    return partial(dense.activation_grad, flat(g), flat(y), activation, flat(out))


def _along_axis(function: Callable[..., None], *operands: np.ndarray, axis: int) -> Call:
    """Bind a kernel that works along the middle of three axes."""
    views = [around(operand, axis, axis + 1) for operand in operands]
    return partial(function, *views)


def _dropout(seed: int, x: np.ndarray, position: np.ndarray, out: np.ndarray, *, rate: float, name: str) -> Call:
    layer_seed = derive_seed(seed, "dropout", name)
    return partial(dense.dropout, by_row(x), position, layer_seed, rate, by_row(out))


def _sum(x: np.ndarray, out: np.ndarray, *, start: int, stop: int) -> Call:
    x = around(x, start, stop)
    outer, _, inner = x.shape
    return partial(dense.sum_middle, x, out.reshape(outer, inner))


def _max(x: np.ndarray, out: np.ndarray, *, start: int, stop: int) -> Call:
    return partial(np.maximum.reduce, x, axis=tuple(range(start, stop)), out=out, keepdims=True)


def _attention(
    threads: Threads, function: Callable[..., None], *operands: np.ndarray, heads: int, causal: bool
) -> Call:
    """Bind attention or its gradient. Threads share out the rows."""
    row_count, length, _ = operands[0].shape

    def attend(start: int, stop: int) -> None:
        function(*(operand[start:stop] for operand in operands), heads, causal)

    return partial(threads.over, row_count, attend, heads * length)


def _layer_norm(x: np.ndarray, scale: np.ndarray, shift: np.ndarray, out: np.ndarray, *, epsilon: float) -> Call:
    return partial(layer_norm.layer_norm, matrix(x), scale, shift, matrix(out), epsilon)


def _layer_norm_grad(*operands: np.ndarray, epsilon: float) -> Call:
    g, x, scale, x_grad, scale_grad, shift_grad = operands
    arrays = (matrix(g), matrix(x), scale, matrix(x_grad), scale_grad, shift_grad)
    return partial(layer_norm.layer_norm_grad, *arrays, epsilon)


def _copy(x: np.ndarray, out: np.ndarray, **_: object) -> Call:
    """Bind a copy that broadcasts. The shapes say all that the attributes of `spread` do."""
    return partial(np.copyto, out, x)


def _transpose(x: np.ndarray, out: np.ndarray, *, axes: tuple[int, ...]) -> Call:
    return _copy(x.transpose(axes), out)


def _slice(x: np.ndarray, out: np.ndarray, *, axis: int, start: int, count: int, step: int = 1) -> Call:
    return _copy(window(x, axis, start, count, step), out)


def _pad(x: np.ndarray, out: np.ndarray, *, axis: int, start: int, size: int, step: int = 1) -> Call:
    inside = window(out, axis, start, x.shape[axis], step)
    return in_turn(partial(clear, out), _copy(x, inside))


def _concat(*operands: np.ndarray, axis: int) -> Call:
    *parts, out = operands
    return partial(np.concatenate, parts, axis, out)


def _batch_norm(*operands: np.ndarray) -> Call:
    return partial(dense.batch_norm, *as_vectors(operands))


def _by_group(function: Callable[..., None], *operands: np.ndarray, group_rows: int) -> Call:
    vectors_per_row = math.prod(operands[0].shape[1:-1])
    group_rows = min(group_rows, max(len(operands[0]), 1))
    return partial(function, *as_vectors(operands), group_rows * vectors_per_row)


def _loss(
    logit: np.ndarray, label: np.ndarray, weight: np.ndarray, gradient: np.ndarray, total: np.ndarray, *, name: str
) -> Call:
    return partial(dense.loss, flat(logit), label, weight, dense.LOSS_CODES[name], flat(gradient), total)
