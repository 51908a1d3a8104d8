"""Gradient rules, and the pass that appends a graph's backward half."""

from collections.abc import Callable, Mapping, Sequence

from mpips.graph.graph import Graph, Op
from mpips.graph.values import Shape, Value

Rule = Callable[[Graph, Op, Value], Sequence[Value | None]]
"""From the gradient of an op's first output to the gradients of its first inputs. Unused ones are pruned later."""


def differentiate(
    graph: Graph, seeds: Sequence[tuple[Value, Value]], sinks: Mapping[Value, Value]
) -> dict[Value, Value]:
    """Appends the ops that carry gradients back from `seeds`, and returns the gradient of each value they reach.

    A gradient is summed in the stage of its value, so it crosses a boundary once. The gradient of
    table rows is added in place: to its entry in `sinks`, or else to fresh zeros.
    """
    gradients = dict(sinks)

    def deliver(value: Value, gradient: Value) -> None:
        gradients[value] = graph.add("add", gradients[value], gradient) if value in gradients else gradient

    forward = list(graph.ops)
    for value, gradient in seeds:
        graph.place = graph.producer(value).place
        graph.move(backward=True)
        deliver(value, gradient)
    for op in reversed(forward):
        if not (op.inputs and op.outputs and op.outputs[0] in gradients):
            continue
        g, x = gradients[op.outputs[0]], op.inputs[0]
        graph.place = graph.producer(x).place if op.kind == "transfer" else op.place
        graph.move(backward=True)
        if op.kind in ROW_RULES:
            if x not in gradients:
                gradients[x] = graph.add("zeros_like", x)
            graph.add_op(f"{op.kind}_grad", (g, *ROW_RULES[op.kind](op), gradients[x]), op.attrs)
            continue
        for value, part in zip(op.inputs, RULES[op.kind](graph, op, g), strict=False):
            if part is not None:
                deliver(value, part)
    return gradients


def _sum_to(graph: Graph, g: Value, shape: Shape) -> Value:
    """Undoes broadcasting."""
    padded = (1,) * (len(g.shape) - len(shape)) + shape
    axis = 0
    while axis < len(padded):
        stop = axis
        while stop < len(padded) and padded[stop] != g.shape[stop]:
            stop += 1
        if stop > axis:
            g = graph.add("sum", g, start=axis, stop=stop)
        axis = stop + 1
    return _reshaped(graph, g, shape)


def _reshaped(graph: Graph, x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else graph.add("reshape", x, shape=shape)


def _broadcasting(rule: Rule) -> Rule:
    return lambda graph, op, g: [
        part and _sum_to(graph, part, x.shape) for part, x in zip(rule(graph, op, g), op.inputs, strict=True)
    ]


def _negated(graph: Graph, x: Value) -> Value:
    return graph.add("mul", x, graph.add("constant", shape=(), values=(-1.0,)))


def _div(graph: Graph, op: Op, g: Value) -> list[Value]:
    quotient = graph.add("div", g, op.inputs[1])
    return [quotient, _negated(graph, graph.add("mul", quotient, op.outputs[0]))]


def _transfer(graph: Graph, op: Op, g: Value) -> list[Value]:
    """Two values may have the very same gradient, as those of a sum do. It goes back once, whatever its shape."""
    while graph.producer(g).kind == "reshape":
        g = graph.producer(g).inputs[0]
    sent = (other for other in graph.of_kind("transfer") if other.inputs == (g,))
    earlier = next((other for other in sent if other.place.stage == graph.place.stage), None)
    arrived = earlier.outputs[0] if earlier else graph.add("transfer", g, gradient_of=op.inputs[0])
    return [_reshaped(graph, arrived, op.inputs[0].shape)]


def _product(graph: Graph, op: Op, g: Value) -> list[Value]:
    a, b = op.inputs
    return [graph.add(op.kind, g, b, transpose="b"), graph.add(op.kind, a, g, transpose="a")]


def _field_dot(graph: Graph, op: Op, g: Value) -> list[Value | None]:
    of_rows, of_weights = graph.add_op("field_dot_grad", (g, *op.inputs[:4]), {}).outputs
    return [of_rows, None, None, of_weights, g]


def _from_output(graph: Graph, op: Op, g: Value) -> list[Value]:
    return [graph.add(f"{op.kind}_grad", g, op.outputs[0], **op.attrs)]


def _bias(graph: Graph, op: Op, g: Value) -> Sequence[Value]:
    if op.attrs["relu"]:
        return graph.add_op("bias_grad", (g, op.outputs[0]), {}).outputs
    return [g, _sum_to(graph, g, op.inputs[1].shape)]


def _transpose(graph: Graph, op: Op, g: Value) -> list[Value]:
    axes = op.attrs["axes"]
    return [graph.add("transpose", g, axes=tuple(axes.index(axis) for axis in range(len(axes))))]


def _slice(graph: Graph, op: Op, g: Value) -> list[Value]:
    axis, start, step = op.attrs["axis"], op.attrs["start"], op.attrs.get("step", 1)
    return [graph.add("pad", g, axis=axis, start=start, step=step, size=op.inputs[0].shape[axis])]


def _concat(graph: Graph, op: Op, g: Value) -> list[Value]:
    axis, start, parts = op.attrs["axis"], 0, []
    for x in op.inputs:
        parts.append(graph.add("slice", g, axis=axis, start=start, count=x.shape[axis]))
        start += x.shape[axis]
    return parts


RULES: dict[str, Rule] = {
    "stop_gradient": lambda graph, op, g: [],
    "transfer": _transfer,
    "add": _broadcasting(lambda graph, op, g: [g, g]),
    "sub": _broadcasting(lambda graph, op, g: [g, _negated(graph, g)]),
    "mul": _broadcasting(lambda graph, op, g: [graph.add("mul", g, x) for x in op.inputs[::-1]]),
    "div": _broadcasting(_div),
    "dot": _product,
    "matmul": _broadcasting(_product),
    "field_dot": _field_dot,
    "bias": _bias,
    "relu": _from_output,
    "sigmoid": _from_output,
    "tanh": _from_output,
    "softmax": _from_output,
    "dropout": lambda graph, op, g: [graph.add("dropout", g, *op.inputs[1:], **op.attrs)],
    "sum": lambda graph, op, g: [graph.add("spread", g, shape=op.inputs[0].shape, **op.attrs)],
    "reshape": lambda graph, op, g: [graph.add("reshape", g, shape=op.inputs[0].shape)],
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
    "group_norm": lambda graph, op, g: graph.add_op("group_norm_grad", (g, *op.inputs[:2]), op.attrs).outputs,
}

ROW_RULES: dict[str, Callable[[Op], Sequence[Value]]] = {
    "gather": lambda op: op.inputs[1:],
    "pool": lambda op: op.inputs[1:],
    "compact": lambda op: op.outputs[1:2],
    "by_field": lambda op: op.outputs[1:2],
}
"""For the ops that read table rows: what their in-place gradient op needs to know."""
