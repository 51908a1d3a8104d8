"""Each op's gradient rule.

To give an op a gradient, write a function here under `@_gradient_rule("its_kind")`. It builds the gradient from other
ops. If that needs a new op, such as `softmax_grad`, give the new op a shape rule in shapes.py.
"""

from collections.abc import Callable, Sequence

from mpips.entrywise.ops import ENTRYWISE, GRADIENTS, INPUT_NAMES
from mpips.graph.graph import Graph, Op
from mpips.graph.values import Shape, Value

GradientRule = Callable[[Graph, Op, Value], Sequence[Value | None]]
"""Takes the graph, an op, and the gradient of the op's first output. Appends ops, and returns each input's gradient.

An input gets no gradient if its entry is None, or if the list ends before it. Unused gradients are pruned later.
"""

GRADIENT_RULES: dict[str, GradientRule] = {}
"""By the kind of op."""

TABLE_ROW_READERS = ("gather", "gather_sum", "pool", "compact", "by_field")
"""The ops whose first input is table rows. They have no rule: the op `<kind>_grad` adds their gradient in place."""


def row_locators(op: Op) -> Sequence[Value]:
    """Return the values that tell the gradient op of a table row reader which rows to add to."""
    if op.kind in ("gather", "pool"):
        return op.inputs[1:]
    if op.kind == "gather_sum":
        return op.inputs  # The gradient of a square needs the rows themselves.
    row_offsets = op.outputs[1]
    return [row_offsets]


def inputs_with_gradients(op: Op) -> Sequence[Value]:
    """Return the inputs to which an op passes a gradient back."""
    if op.kind == "stop_gradient":
        return []
    if op.kind in ("attention", "in_batch_softmax"):
        return op.inputs[:-1]  # All but the mask, or the popularity.
    if op.kind in ENTRYWISE:
        return [value for name, value in zip(INPUT_NAMES, op.inputs, strict=False) if name in GRADIENTS[op.kind]]
    return op.inputs


def _gradient_rule(*kinds: str) -> Callable[[GradientRule], GradientRule]:
    """Register a function as the gradient rule of these kinds of op."""

    def register(rule: GradientRule) -> GradientRule:
        for kind in kinds:
            GRADIENT_RULES[kind] = rule
        return rule

    return register


def _reshaped(graph: Graph, x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    return graph.add("reshape", x, shape=shape)


def _sum_to(graph: Graph, gradient: Value, shape: Shape) -> Value:
    """Sum a gradient over each run of axes that `shape` was broadcast along."""
    missing_axes = len(gradient.shape) - len(shape)
    padded = (1,) * missing_axes + shape
    start = 0
    while start < len(padded):
        stop = start
        while stop < len(padded) and padded[stop] != gradient.shape[stop]:
            stop += 1
        if stop > start:
            gradient = graph.add("sum", gradient, start=start, stop=stop)
        start = stop + 1
    return _reshaped(graph, gradient, shape)


def _unbroadcast(graph: Graph, op: Op, gradients: Sequence[Value]) -> list[Value]:
    """Sum the gradient of each input of a broadcasting op down to the input's shape."""
    return [_sum_to(graph, gradient, x.shape) for gradient, x in zip(gradients, op.inputs, strict=True)]


def _product_gradients(graph: Graph, kind: str, a: Value, b: Value, gradient: Value) -> list[Value]:
    of_a = graph.add(kind, gradient, b, transpose="b")
    of_b = graph.add(kind, a, gradient, transpose="a")
    return [of_a, of_b]


def _bias_gradients(graph: Graph, op: Op, gradient: Value) -> Sequence[Value]:
    """For an op that ends with a bias and perhaps ReLU, return the gradients of what comes before, and of the bias."""
    if op.attrs["relu"]:
        return graph.add_op("bias_grad", (gradient, op.outputs[0]), {}).outputs
    bias = op.inputs[-1]
    return [gradient, _sum_to(graph, gradient, bias.shape)]


# Arithmetic.


@_gradient_rule(*ENTRYWISE)
def _entrywise(graph: Graph, op: Op, gradient: Value) -> list[Value | None]:
    inputs = dict(zip(INPUT_NAMES, op.inputs, strict=False))
    named = inputs | {"g": gradient, "y": op.outputs[0]}
    gradients: dict[str, Value] = {}
    for name, (kind, reads) in GRADIENTS[op.kind].items():
        unsummed = gradient if kind is None else graph.add(kind, *(named[read] for read in reads))
        gradients[name] = _sum_to(graph, unsummed, inputs[name].shape)
    return [gradients.get(name) for name in inputs]


@_gradient_rule("dot")
def _dot(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    a, b = op.inputs
    return _product_gradients(graph, "dot", a, b, gradient)


@_gradient_rule("matmul")
def _matmul(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    a, b = op.inputs
    return _unbroadcast(graph, op, _product_gradients(graph, "matmul", a, b, gradient))


@_gradient_rule("linear")
def _linear(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    x, weights, _ = op.inputs
    of_product, of_bias = _bias_gradients(graph, op, gradient)
    return [*_product_gradients(graph, "dot", x, weights, of_product), of_bias]


@_gradient_rule("pair_dots")
def _pair_dots(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    return [graph.add("pair_dots_grad", gradient, *op.inputs)]


@_gradient_rule("field_dot")
def _field_dot(graph: Graph, op: Op, gradient: Value) -> list[Value | None]:
    """The gradient of each side is an op of its own, so that it is pruned if the side is data."""
    distinct_rows, inverse, field_starts, weights, *rest = op.inputs
    before = op.attrs["before"]
    after = op.attrs["after"]
    height = weights.shape[0]
    side_rows = [rows for rows in (range(before), range(height - after, height)) if rows]
    sides = rest[: len(side_rows)]
    of_bias = None
    if len(rest) > len(sides):
        gradient, of_bias = _bias_gradients(graph, op, gradient)

    inputs = (gradient, distinct_rows, inverse, field_starts, weights, *sides)
    of_rows, of_weights = graph.add_op("field_dot_grad", inputs, {"before": before, "after": after}).outputs
    of_sides = []
    for rows in side_rows:
        side_weights = graph.add("slice", weights, axis=0, start=rows.start, count=len(rows))
        of_sides.append(graph.add("dot", gradient, side_weights, transpose="b"))
    return [of_rows, None, None, of_weights, *of_sides, of_bias]


@_gradient_rule("bias")
def _bias(graph: Graph, op: Op, gradient: Value) -> Sequence[Value]:
    return _bias_gradients(graph, op, gradient)


@_gradient_rule("bias_sigmoid", "bias_tanh")
def _activated_bias(graph: Graph, op: Op, gradient: Value) -> Sequence[Value]:
    return graph.add_op(f"{op.kind}_grad", (gradient, op.outputs[0]), {}).outputs


@_gradient_rule("softmax")
def _softmax(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    return [graph.add("softmax_grad", gradient, op.outputs[0], **op.attrs)]


@_gradient_rule("attention")
def _attention(graph: Graph, op: Op, gradient: Value) -> Sequence[Value]:
    return graph.add_op("attention_grad", (gradient, *op.inputs), op.attrs).outputs


@_gradient_rule("dropout")
def _dropout(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    """The same position and attributes draw the same mask again."""
    _, position = op.inputs
    return [graph.add("dropout", gradient, position, **op.attrs)]


@_gradient_rule("sum")
def _sum(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    return [graph.add("spread", gradient, shape=op.inputs[0].shape, **op.attrs)]


@_gradient_rule("max")
def _max(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    """Entries that tie for the largest share the gradient equally."""
    is_largest = graph.add("equal", op.inputs[0], op.outputs[0])
    ties = graph.add("sum", is_largest, **op.attrs)
    share = graph.add("div", gradient, ties)
    return [graph.add("mul", share, is_largest)]


@_gradient_rule("group_norm", "layer_norm")
def _norm(graph: Graph, op: Op, gradient: Value) -> Sequence[Value]:
    x, scale, _ = op.inputs
    return graph.add_op(f"{op.kind}_grad", (gradient, x, scale), op.attrs).outputs


@_gradient_rule("group_softmax")
def _group_softmax(graph: Graph, op: Op, gradient: Value) -> Sequence[Value]:
    queries, items, _ = op.inputs
    _, slopes = op.outputs
    return graph.add_op("group_softmax_grad", (gradient, slopes, queries, items), op.attrs).outputs


# Rearranging.


@_gradient_rule("stop_gradient")
def _stop_gradient(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    return []


@_gradient_rule("reshape")
def _reshape(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    return [graph.add("reshape", gradient, shape=op.inputs[0].shape)]


@_gradient_rule("transpose")
def _transpose(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    axes = op.attrs["axes"]
    undoing_axes = tuple(axes.index(axis) for axis in range(len(axes)))
    return [graph.add("transpose", gradient, axes=undoing_axes)]


@_gradient_rule("slice")
def _slice(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    axis = op.attrs["axis"]
    step = op.attrs.get("step", 1)
    size = op.inputs[0].shape[axis]
    return [graph.add("pad", gradient, axis=axis, start=op.attrs["start"], step=step, size=size)]


@_gradient_rule("concat")
def _concat(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    axis = op.attrs["axis"]
    start = 0
    slices = []
    for part in op.inputs:
        slices.append(graph.add("slice", gradient, axis=axis, start=start, count=part.shape[axis]))
        start += part.shape[axis]
    return slices


# Between stages.


@_gradient_rule("transfer")
def _transfer(graph: Graph, op: Op, gradient: Value) -> list[Value]:
    """Send the gradient back to the current stage.

    Two values may have the very same gradient, as the terms of a sum do. It goes back once, whatever its shape.
    """
    (sent,) = op.inputs
    while graph.producer(gradient).kind == "reshape":
        gradient = graph.producer(gradient).inputs[0]
    arrived = _already_transferred(graph, gradient)
    if arrived is None:
        arrived = graph.add("transfer", gradient, gradient_of=sent)
    return [_reshaped(graph, arrived, sent.shape)]


def _already_transferred(graph: Graph, value: Value) -> Value | None:
    """Return the current stage's copy of `value`, if a transfer brings it there already."""
    for transfer in graph.of_kind("transfer"):
        if transfer.inputs == (value,) and transfer.place.stage == graph.place.stage:
            return transfer.outputs[0]
    return None
