"""Every op, by its shape rule: from the types of its inputs and its attributes to the types of its outputs."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from mpips.errors import JobError
from mpips.graph.values import RAGGED, ROWS, Shape, Type, show

Rule = Callable[..., list[Type]]
SHAPE_RULES: dict[str, Rule] = {}


def _op(*kinds: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        SHAPE_RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


# What a model reads. The planner turns these into inputs, gathers and pools.


@_op("dense")
def _dense(*, places: tuple[int, ...]) -> list[Type]:
    """These places in a batch's dense numbers."""
    return [Type((ROWS, len(places)))]


@_op("lookup")
def _lookup(*, columns: tuple[str, ...], width: int, length: int | None = None, **_: Any) -> list[Type]:
    """A row of `tables[i]` for each id column, pooled by `pools[i]` if it is a list; or one list padded to `length`."""
    return [Type((ROWS, length or len(columns), width))]


@_op("mask")
def _mask(*, column: str, length: int, weighted: bool) -> list[Type]:
    """1 (or the id's weight) where a padded list has an id, and 0 elsewhere."""
    return [Type((ROWS, length))]


@_op("parameter", "constant")
def _stored(*, shape: Shape, **_: Any) -> list[Type]:
    return [Type(shape)]


@_op("input")
def _input(*, name: str, shape: Shape, dtype: str = "float", **_: Any) -> list[Type]:
    """Filled by the executor."""
    return [Type(shape, dtype)]


# Arithmetic.


@_op("copy", "transfer", "stop_gradient", "zeros_like", "relu", "sigmoid", "tanh", "softmax", "dropout", "bias")
@_op("relu_grad", "sigmoid_grad", "tanh_grad", "softmax_grad")
def _like_first(x: Type, *_: Type, **__: Any) -> list[Type]:
    return [Type(x.shape, x.dtype)]


def broadcast(a: Shape, b: Shape) -> Shape:
    pairs = list(itertools.zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    shape = tuple(n if m == 1 else m for m, n in pairs)
    if any(m != n and 1 not in (m, n) for m, n in pairs) or ROWS in shape[1:]:
        raise JobError(f"shapes {show(a)} and {show(b)} do not broadcast: axes are matched from the last one")
    return shape


@_op("add", "sub", "mul", "div")
def _elementwise(a: Type, b: Type) -> list[Type]:
    return [Type(broadcast(a.shape, b.shape))]


@_op("dot")
def _dot(a: Type, b: Type, *, transpose: str = "") -> list[Type]:
    """One matrix product, with all but the last axis of each operand flattened."""
    if transpose == "a":
        return [Type((a.shape[-1], b.shape[-1]))]
    inner, outer = b.shape[::-1] if transpose == "b" else b.shape
    if a.shape[-1] != inner:
        raise JobError(f"cannot multiply {show(a.shape)} by {show(b.shape)}")
    return [Type((*a.shape[:-1], outer))]


@_op("matmul")
def _matmul(a: Type, b: Type, *, transpose: str = "") -> list[Type]:
    """A product of the last two axes, for each index of the others."""
    m, k = a.shape[-2:][:: -1 if transpose == "a" else 1]
    inner, n = b.shape[-2:][:: -1 if transpose == "b" else 1]
    if k != inner or ROWS in (m, k, n):
        raise JobError(f"cannot multiply {show(a.shape)} by {show(b.shape)} row by row")
    return [Type((*broadcast(a.shape[:-2], b.shape[:-2]), m, n))]


@_op("bias_grad")
def _bias_grad(g: Type, y: Type) -> list[Type]:
    """The gradients of x and b, where y = relu(x + b)."""
    return [Type(g.shape), Type(g.shape[-1:])]


@_op("sum")
def _sum(x: Type, *, start: int, stop: int) -> list[Type]:
    """Over a run of axes, which are kept."""
    return [Type(tuple(1 if start <= axis < stop else size for axis, size in enumerate(x.shape)))]


@_op("spread")
def _spread(x: Type, *, start: int, stop: int, shape: Shape) -> list[Type]:
    """Repeats x along a run of axes."""
    return [Type(shape)]


# Rearranging.


@_op("reshape")
def _reshape(x: Type, *, shape: Shape) -> list[Type]:
    if x.has_rows != Type(shape).has_rows or math.prod(x.shape) != math.prod(shape):
        raise JobError(f"cannot reshape {show(x.shape)} to {show(shape)}")
    return [Type(shape)]


@_op("transpose")
def _transpose(x: Type, *, axes: tuple[int, ...]) -> list[Type]:
    return [Type(tuple(x.shape[axis] for axis in axes))]


@_op("slice")
def _slice(x: Type, *, axis: int, start: int, count: int, step: int = 1) -> list[Type]:
    return [Type((*x.shape[:axis], count, *x.shape[axis + 1 :]))]


@_op("pad")
def _pad(x: Type, *, axis: int, start: int, size: int, step: int = 1) -> list[Type]:
    """Zeros, with x where a slice would take it from."""
    return [Type((*x.shape[:axis], size, *x.shape[axis + 1 :]))]


@_op("concat")
def _concat(*parts: Type, axis: int) -> list[Type]:
    first = parts[0].shape
    if len({(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise JobError(f"cannot join {', '.join(show(part.shape) for part in parts)} along axis {axis}")
    return [Type((*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :]))]


# Batch norm and losses.


@_op("batch_norm")
def _batch_norm(x: Type, scale: Type, shift: Type, mean: Type, variance: Type) -> list[Type]:
    """By the running statistics. Training uses group_norm in its place."""
    return [Type(x.shape)]


@_op("group_norm")
def _group_norm(x: Type, scale: Type, shift: Type, *, group_rows: int) -> list[Type]:
    """By each group's statistics. Also the sums, over rows, of their group's mean, unbiased variance and 1."""
    return [Type(x.shape), *[Type(scale.shape)] * 3]


@_op("group_norm_grad")
def _group_norm_grad(g: Type, x: Type, scale: Type, *, group_rows: int) -> list[Type]:
    return [Type(x.shape), Type(scale.shape), Type(scale.shape)]


@_op("loss")
def _loss(logit: Type, label: Type, weight: Type, *, name: str) -> list[Type]:
    """The gradient of the weighted sum of the rows' losses, and that sum."""
    return [Type(logit.shape), Type((1,), "float64")]


# Table rows lie end to end in one ragged value, and an index holds the places where they start.


@_op("gather")
def _gather(rows: Type, index: Type, *, width: int) -> list[Type]:
    return [Type((*index.shape, width))]


@_op("pool")
def _pool(rows: Type, index: Type, ends: Type, weights: Type, *, width: int) -> list[Type]:
    """Weighted sums of runs of rows. `ends` says where in `index` each run stops."""
    return [Type((*ends.shape, width))]


@_op("compact")
def _compact(rows: Type, *indexes: Type, widths: tuple[int, ...]) -> list[Type]:
    """The distinct rows that `indexes` use, where each came from, and the indexes into them."""
    return [Type(RAGGED), Type(RAGGED, "int32"), *(Type(index.shape, "int32") for index in indexes)]


@_op("by_field")
def _by_field(rows: Type, index: Type, *, width: int) -> list[Type]:
    """Each field's distinct rows, where each came from, each id's number among them, and where each field's start."""
    return [Type(RAGGED), Type(RAGGED, "int32"), Type(index.shape, "int32"), Type((index.shape[1] + 1,), "int32")]


@_op("field_dot")
def _field_dot(distinct: Type, numbers: Type, starts: Type, w: Type, *addend: Type) -> list[Type]:
    """The embeddings side by side, times w, plus the addend if there is one."""
    return [Type((ROWS, w.shape[1]))]


@_op("field_dot_grad")
def _field_dot_grad(g: Type, distinct: Type, numbers: Type, starts: Type, w: Type) -> list[Type]:
    return [Type(RAGGED), Type(w.shape)]


@_op("gather_grad", "pool_grad", "compact_grad", "by_field_grad", "record_loss")
def _in_place(*_: Type, **__: Any) -> list[Type]:
    """Adds to the last input."""
    return []
