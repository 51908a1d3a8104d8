"""Every op, declared by its shape rule.

To add an op, write a function here under `@_shape_rule("its_kind")`, and then its gradient rule in gradients.py.
"""

import functools
import itertools
import math
from collections.abc import Callable

from mpips.entrywise import FORMULAS
from mpips.errors import JobError
from mpips.graph.values import RAGGED, ROWS, Shape, Type, show

ShapeRule = Callable[..., list[Type]]
"""Takes the types of an op's inputs, and its attributes by keyword. Returns the types of its outputs.

It raises JobError if the inputs do not fit each other.
"""

SHAPE_RULES: dict[str, ShapeRule] = {}
"""By the kind of op."""

VIEWS = ("reshape", "stop_gradient")
"""The ops whose output is their input's memory. They run no kernel."""

SOURCES = ("parameter", "constant", "input", "transfer")
"""The ops whose output is filled by something other than a kernel."""

DATA_INPUTS = ("dense", "mask", "popularity", "input")
"""The ops of a model, lookups aside, that hand it data: from the batch, or from another party."""

BATCH_NORM_EPSILON = 1e-5
BATCH_NORM_MOMENTUM = 0.1
"""The usual settings, which the kernels have built in. The planner rescales the operands for any other."""


def _shape_rule(*kinds: str) -> Callable[[ShapeRule], ShapeRule]:
    """Register a function as the shape rule of these kinds of op."""

    def register(rule: ShapeRule) -> ShapeRule:
        for kind in kinds:
            SHAPE_RULES[kind] = rule
        return rule

    return register


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    """Return `shape` with another size along one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def _broadcast(a: Shape, b: Shape) -> Shape:
    """Return the shape that two shapes broadcast to, by NumPy's rule. Rows must stay the first axis."""
    pairs = list(itertools.zip_longest(reversed(a), reversed(b), fillvalue=1))
    pairs.reverse()
    sizes_fit = all(m == n or m == 1 or n == 1 for m, n in pairs)
    shape = tuple(n if m == 1 else m for m, n in pairs)
    if not sizes_fit or ROWS in shape[1:]:
        raise JobError(f"shapes {show(a)} and {show(b)} do not broadcast: axes are matched from the last one")
    return shape


def _matrix_shape(shape: Shape, *, transposed: bool) -> Shape:
    return shape[::-1] if transposed else shape


# What a model reads. The planner turns dense, lookup and mask into inputs, gathers and pools.


@_shape_rule("dense")
def _dense(*, places: tuple[int, ...]) -> list[Type]:
    """The numbers at these positions in each row of a batch's dense numbers."""
    return [Type((ROWS, len(places)))]


@_shape_rule("lookup")
def _lookup(*, columns: tuple[str, ...], width: int, length: int | None = None, **_: object) -> list[Type]:
    """An embedding for each id column, from `tables[i]`, pooled by `pools[i]` if the column is a list.

    With `length`, the embeddings of one list, padded to that length.
    """
    return [Type((ROWS, length or len(columns), width))]


@_shape_rule("mask")
def _mask(*, column: str, length: int, weighted: bool) -> list[Type]:
    """1 (or the id's weight) where a padded list has an id, and 0 elsewhere."""
    return [Type((ROWS, length))]


@_shape_rule("popularity")
def _popularity(*, column: str) -> list[Type]:
    """Of the row's id in a sparse column: the logarithm of its count in the data, and two digits of its number."""
    return [Type((ROWS, 3))]


@_shape_rule("parameter", "constant")
def _stored(*, shape: Shape, **_: object) -> list[Type]:
    return [Type(shape)]


@_shape_rule("input")
def _input(*, name: str, shape: Shape, dtype: str = "float", **_: object) -> list[Type]:
    """A buffer that the executor fills."""
    return [Type(shape, dtype)]


# Arithmetic.


@_shape_rule("copy", "transfer", "stop_gradient", "zeros_like", "dropout", "bias")
@_shape_rule("softmax", "softmax_grad", "bias_sigmoid", "bias_tanh")
def _like_first_input(x: Type, *_: Type, **__: object) -> list[Type]:
    return [Type(x.shape, x.dtype)]


@_shape_rule(*FORMULAS)
def _entrywise(*inputs: Type) -> list[Type]:
    return [Type(functools.reduce(_broadcast, (x.shape for x in inputs)))]


@_shape_rule("dot")
def _dot(a: Type, b: Type, *, transpose: str = "") -> list[Type]:
    """One matrix product, with all but the last axis of each operand flattened. `transpose` names an operand."""
    if transpose == "a":
        return [Type((a.shape[-1], b.shape[-1]))]
    inner, outer = _matrix_shape(b.shape, transposed=transpose == "b")
    if a.shape[-1] != inner:
        raise JobError(f"cannot multiply {show(a.shape)} by {show(b.shape)}")
    return [Type((*a.shape[:-1], outer))]


@_shape_rule("linear")
def _linear(x: Type, weights: Type, bias: Type, *, relu: bool) -> list[Type]:
    """A `dot` and the `bias` after it, on a CPU."""
    return _dot(x, weights)


@_shape_rule("pair_dots")
def _pair_dots(x: Type) -> list[Type]:
    """For each of a row's vectors in turn, its dot products with the earlier vectors. Only CPUs have it."""
    _, vectors, _ = x.shape
    return [Type((ROWS, math.comb(vectors, 2)))]


@_shape_rule("pair_dots_grad")
def _pair_dots_grad(gradient: Type, x: Type) -> list[Type]:
    return [Type(x.shape)]


@_shape_rule("matmul")
def _matmul(a: Type, b: Type, *, transpose: str = "") -> list[Type]:
    """A product of the last two axes, for each index of the other axes. `transpose` names an operand."""
    m, k = _matrix_shape(a.shape[-2:], transposed=transpose == "a")
    inner, n = _matrix_shape(b.shape[-2:], transposed=transpose == "b")
    if k != inner or ROWS in (m, k, n):
        raise JobError(f"cannot multiply {show(a.shape)} by {show(b.shape)} row by row")
    return [Type((*_broadcast(a.shape[:-2], b.shape[:-2]), m, n))]


@_shape_rule("bias_grad", "bias_sigmoid_grad", "bias_tanh_grad")
def _bias_grad(gradient: Type, y: Type) -> list[Type]:
    """The gradients of x and b, where y = activation(x + b). The activation of `bias_grad` is ReLU."""
    return [Type(gradient.shape), Type(gradient.shape[-1:])]


@_shape_rule("sum", "max")
def _reduction(x: Type, *, start: int, stop: int) -> list[Type]:
    """The sum or the largest entry over a run of axes, which are kept with size 1."""
    shape = tuple(1 if start <= axis < stop else size for axis, size in enumerate(x.shape))
    return [Type(shape)]


@_shape_rule("spread")
def _spread(x: Type, *, start: int, stop: int, shape: Shape) -> list[Type]:
    """x, repeated along a run of axes."""
    return [Type(shape)]


@_shape_rule("attention")
def _attention(queries: Type, keys: Type, values: Type, mask: Type, *, heads: int, causal: bool) -> list[Type]:
    """For each query and head, a weighted mean of the values. `mask` is 0 at the keys that get no weight."""
    found = f"the queries are {show(queries.shape)}, the keys {show(keys.shape)} and the values {show(values.shape)}"
    _, query_length, width = queries.shape
    _, key_length, key_width = keys.shape
    _, value_length, value_width = values.shape
    if key_width != width:
        raise JobError(f"attention needs queries and keys of one width, but {found}")
    if value_length != key_length:
        raise JobError(f"attention needs keys and values of one length, but {found}")
    if width % heads or value_width % heads:
        raise JobError(f"attention with {heads} heads needs widths that are multiples of {heads}, but {found}")
    if mask.shape != (ROWS, key_length):
        expected = show((ROWS, key_length))
        raise JobError(f"attention's mask should be {expected}, with an entry for each key, not {show(mask.shape)}")
    return [Type((ROWS, query_length, value_width))]


@_shape_rule("attention_grad")
def _attention_grad(gradient: Type, queries: Type, keys: Type, values: Type, mask: Type, **_: object) -> list[Type]:
    """The gradients of the queries, the keys and the values."""
    return [Type(queries.shape), Type(keys.shape), Type(values.shape)]


# Between stages. These ops are added after the gradients, so they have no gradient rule.


@_shape_rule("narrow")
def _narrow(x: Type) -> list[Type]:
    """The bits of the nearest bfloat16, for which NumPy has no type."""
    return [Type(x.shape, "uint16")]


@_shape_rule("widen")
def _widen(x: Type) -> list[Type]:
    """The number that the bits of a bfloat16 stand for."""
    return [Type(x.shape)]


# Rearranging.


@_shape_rule("reshape")
def _reshape(x: Type, *, shape: Shape) -> list[Type]:
    reshaped = Type(shape)
    if x.has_rows != reshaped.has_rows or math.prod(x.shape) != math.prod(shape):
        raise JobError(f"cannot reshape {show(x.shape)} to {show(shape)}")
    return [reshaped]


@_shape_rule("transpose")
def _transpose(x: Type, *, axes: tuple[int, ...]) -> list[Type]:
    return [Type(tuple(x.shape[axis] for axis in axes))]


@_shape_rule("slice")
def _slice(x: Type, *, axis: int, start: int, count: int, step: int = 1) -> list[Type]:
    return [Type(_with_size(x.shape, axis, count))]


@_shape_rule("pad")
def _pad(x: Type, *, axis: int, start: int, size: int, step: int = 1) -> list[Type]:
    """Zeros, with x where a slice with the same `start` and `step` would take it from."""
    return [Type(_with_size(x.shape, axis, size))]


@_shape_rule("concat")
def _concat(*parts: Type, axis: int) -> list[Type]:
    other_axes = {(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    if len(other_axes) > 1:
        shapes = ", ".join(show(part.shape) for part in parts)
        raise JobError(f"cannot join {shapes} along axis {axis}")
    size = sum(part.shape[axis] for part in parts)
    return [Type(_with_size(parts[0].shape, axis, size))]


# Norms and losses.


@_shape_rule("layer_norm")
def _layer_norm(x: Type, scale: Type, shift: Type, *, epsilon: float) -> list[Type]:
    """x, normalized along its last axis."""
    if scale.shape != x.shape[-1:] or shift.shape != x.shape[-1:]:
        raise JobError(
            f"layer_norm of {show(x.shape)} needs a weight and a bias of {show(x.shape[-1:])}, "
            f"not {show(scale.shape)} and {show(shift.shape)}"
        )
    return [Type(x.shape)]


@_shape_rule("batch_norm")
def _batch_norm(x: Type, scale: Type, shift: Type, mean: Type, variance: Type, **_: float) -> list[Type]:
    """x, with each feature of its last axis normalized by the running statistics. Training uses group_norm instead.

    It has an `epsilon` and a `momentum` only where they are not the usual ones.
    """
    return [Type(x.shape)]


@_shape_rule("group_norm")
def _group_norm(x: Type, scale: Type, shift: Type, *, group_rows: int) -> list[Type]:
    """x, normalized by each group's statistics.

    Three sums over the rows follow: of the mean of the row's group, of that group's unbiased variance, and of 1.
    """
    statistic = Type(scale.shape)
    return [Type(x.shape), statistic, statistic, statistic]


@_shape_rule("group_norm_grad", "layer_norm_grad")
def _norm_grad(gradient: Type, x: Type, scale: Type, **_: object) -> list[Type]:
    """The gradients of x, the scale and the shift."""
    return [Type(x.shape), Type(scale.shape), Type(scale.shape)]


@_shape_rule("in_batch_softmax")
def _in_batch_softmax(queries: Type, items: Type, popularity: Type, *, scale: float) -> list[Type]:
    """Each row's loss. The planner turns this op into group_softmax."""
    return [Type((ROWS,))]


@_shape_rule("group_softmax")
def _group_softmax(queries: Type, items: Type, popularity: Type, *, scale: float, group_rows: int) -> list[Type]:
    """Each row's loss against the items of its group, and the slopes of that loss by the row's logits."""
    return [Type((ROWS,)), Type((ROWS, group_rows))]


@_shape_rule("group_softmax_grad")
def _group_softmax_grad(gradient: Type, slopes: Type, queries: Type, items: Type, **_: object) -> list[Type]:
    """The gradients of the queries and the items."""
    return [Type(queries.shape), Type(items.shape)]


@_shape_rule("loss")
def _loss(logit: Type, label: Type, weight: Type, *, name: str) -> list[Type]:
    """The gradient of the weighted sum of the rows' losses, and then the sum itself.

    `name` is "logloss", "mse", or "given": then the first input is each row's loss already, and no label is read.
    """
    return [Type(logit.shape), Type((1,), "float64")]


# Table rows. They lie end to end in one ragged value, and an index holds their row offsets.


@_shape_rule("gather")
def _gather(rows: Type, index: Type, *, width: int) -> list[Type]:
    """The table row at each row offset."""
    return [Type((*index.shape, width))]


@_shape_rule("gather_sum")
def _gather_sum(rows: Type, index: Type, *, width: int, squared: bool) -> list[Type]:
    """The sum over the fields of a `gather`, or of its squares. Only CPU trainers have it."""
    return [Type((ROWS, 1, width))]


@_shape_rule("pool")
def _pool(rows: Type, index: Type, ends: Type, weights: Type, *, width: int) -> list[Type]:
    """Weighted sums of runs of table rows. `ends` says where in `index` each run stops."""
    return [Type((*ends.shape, width))]


@_shape_rule("compact")
def _compact(rows: Type, *indexes: Type, widths: tuple[int, ...]) -> list[Type]:
    """The distinct table rows that `indexes` use, their row offsets in `rows`, and a new index for each index."""
    distinct_rows = Type(RAGGED)
    row_offsets = Type(RAGGED, "int32")
    new_indexes = [Type(index.shape, "int32") for index in indexes]
    return [distinct_rows, row_offsets, *new_indexes]


@_shape_rule("by_field")
def _by_field(rows: Type, index: Type, *, width: int) -> list[Type]:
    """Each field's distinct table rows, their row offsets in `rows`, the inverse, and where each field starts.

    In a micro-batch whose ids seldom repeat, the first two have an entry for each use instead.
    """
    fields = index.shape[1]
    distinct_rows = Type(RAGGED)
    row_offsets = Type(RAGGED, "int32")
    inverse = Type(index.shape, "int32")
    field_starts = Type((fields + 1,), "int32")
    return [distinct_rows, row_offsets, inverse, field_starts]


@_shape_rule("field_dot")
def _field_dot(
    distinct_rows: Type,
    inverse: Type,
    field_starts: Type,
    weights: Type,
    *rest: Type,
    before: int,
    after: int,
    relu: bool,
) -> list[Type]:
    """A layer whose input is `before` numbers, the embeddings, and `after` numbers, side by side.

    `rest` is those of the two sides that have any numbers, and then the bias if there is one.
    """
    return [Type((ROWS, weights.shape[1]))]


@_shape_rule("field_dot_grad")
def _field_dot_grad(
    gradient: Type, distinct_rows: Type, inverse: Type, field_starts: Type, weights: Type, *sides: Type, **_: int
) -> list[Type]:
    """The gradients of the distinct table rows and of the weights."""
    return [Type(RAGGED), Type(weights.shape)]


@_shape_rule("gather_grad", "gather_sum_grad", "pool_grad", "compact_grad", "by_field_grad", "record_loss")
def _in_place(*_: Type, **__: object) -> list[Type]:
    """No output: the op adds to its last input."""
    return []
