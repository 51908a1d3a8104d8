"""Translates the dense part of a traced model to ONNX.

The ONNX model's inputs are the dense columns and the results of the lookup and mask ops. Its outputs are the scores and
the vectors. In a party's part of a model, the cuts are further inputs or outputs.
To translate a new op, add it to `_SAME_IN_ONNX` or to `_RULES`. An entrywise op follows from its formula.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

import mpips
from mpips.entrywise import ENTRYWISE, FORMULAS
from mpips.entrywise.formulas import Input, Term, steps
from mpips.graph.graph import Graph, Op
from mpips.graph.values import ROWS, Shape, Value
from mpips.kernels.cpu.dense import NORM_EPSILON

OnnxAttribute = Any
"""The value of a node's attribute, which onnx leaves untyped."""

_OPSET = 17
_IR_VERSION = 8
_DENSE_INPUT = "dense"
_RESERVED_NAMES = r"dense|score(_.*)?|(lookup|mask|constant|[A-Z][A-Za-z]*)_\d+|(parameter|vector)/.*"
_MOST_INLINE_BYTES = 1_900_000_000
"""Of all parameters together. An ONNX file is one Protocol Buffers message, which must stay below 2 GiB."""
_DATA_ALIGNMENT = 1 << 16
"""A runtime can map a parameter into memory if it starts at a multiple of this many bytes."""


def input_ops(graph: Graph) -> dict[str, Op]:
    """Return the ops that the serving code computes itself, by the name of the ONNX input that takes each result."""
    ops = {}
    for kind in ("lookup", "mask"):
        for number, op in enumerate(graph.of_kind(kind)):
            ops[f"{kind}_{number}"] = op
    return ops


def received_cuts(graph: Graph) -> dict[str, Op]:
    """Return the ops that stand for the other parties' cuts, by the name of the ONNX input that takes each."""
    return {_cut_name(op.attrs["cut"]): op for op in graph.cut_inputs if not _is_empty(op.outputs[0])}


def sent_cuts(graph: Graph) -> dict[str, Value]:
    """Return the cuts of a party without the label, by the name of the ONNX output that gives each."""
    return {_cut_name(number): value for number, value in graph.exports.items() if not _is_empty(value)}


def _cut_name(number: int) -> str:
    """All parties number the cuts alike, so an output has the name of the input that it feeds."""
    return f"cut_{number}"


class Output(NamedTuple):
    """One output of an ONNX model."""

    value: Value
    kind: str
    """A "probability" or a "number", which is made from a logit and is [rows]. Or a "vector" or a "cut"."""


def vector_output_name(name: str) -> str:
    """Return a vector's own name, unless that could be the name of another value in an ONNX model."""
    return f"vector/{name}" if re.fullmatch(_RESERVED_NAMES, name) else name


def write_onnx(
    path: Path,
    graph: Graph,
    weights: Mapping[str, np.ndarray],
    *,
    inputs: Mapping[str, Op],
    dense_width: int,
    outputs: Mapping[str, Output],
    dtype: str,
) -> None:
    """Write a model in ONNX. Parameters that are too large for one ONNX file go to a second file beside it."""
    parameter_bytes = sum(weights[op.attrs["name"]].nbytes for op in graph.of_kind("parameter"))
    data_file = path.with_name(f"{path.name}.data") if parameter_bytes > _MOST_INLINE_BYTES else None
    builder = _Builder(weights, dtype, data_file)
    declared_inputs = [builder.declaration(_DENSE_INPUT, (ROWS, dense_width))]
    onnx_names: dict[Value, str] = {}
    for name, op in inputs.items():
        declared_inputs.append(builder.declaration(name, op.outputs[0].shape))
        onnx_names[op.outputs[0]] = name

    for op in graph.ops:
        value = op.outputs[0]
        if value not in onnx_names and not _is_empty(value):
            onnx_names[value] = _translate(builder, op, onnx_names)

    declared_outputs = []
    for name, (value, kind) in outputs.items():
        if kind in ("vector", "cut"):
            builder.output_node("Identity", onnx_names[value], name)
            declared_outputs.append(builder.declaration(name, value.shape))
        else:
            flat_logit = builder.node("Reshape", onnx_names[value], builder.integers([-1]))
            builder.output_node("Sigmoid" if kind == "probability" else "Identity", flat_logit, name)
            declared_outputs.append(builder.declaration(name, (ROWS,)))

    model = helper.make_model(
        helper.make_graph(builder.nodes, "mpips", declared_inputs, declared_outputs, builder.initializers),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="mpips",
        producer_version=mpips.__version__,
    )
    path.write_bytes(model.SerializeToString())


class _Builder:
    """Collects the nodes and constants of an ONNX graph. Methods that add a value return the value's name."""

    def __init__(self, weights: Mapping[str, np.ndarray], dtype: str, data_file: Path | None) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._weights = weights
        self._dtype = np.dtype(dtype)
        self._data_file = data_file

    def node(self, kind: str, *inputs: str, **attrs: OnnxAttribute) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attrs))
        return name

    def float32_node(self, kind: str, x: str) -> str:
        """Add a node that runtimes have only for float32."""
        if self._dtype == np.float32:
            return self.node(kind, x)
        result = self.node(kind, self.node("Cast", x, to=onnx.TensorProto.FLOAT))
        return self.node("Cast", result, to=onnx.TensorProto.DOUBLE)

    def output_node(self, kind: str, x: str, output: str) -> None:
        """Add the node that computes one of the graph's outputs."""
        self.nodes.append(helper.make_node(kind, [x], [output]))

    def parameter(self, parameter_name: str) -> str:
        name = f"parameter/{parameter_name}"
        values = np.asarray(self._weights[parameter_name], self._dtype)
        if self._data_file is None:
            return self._constant(values, name)
        self.initializers.append(_external_tensor(values, name, self._data_file))
        return name

    def floats(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, self._dtype))

    def lowest(self) -> str:
        """Add the lowest finite number."""
        return self.floats(np.finfo(self._dtype).min)

    def integers(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, np.int64))

    def zeros(self, value: Value) -> str:
        """Add zeros in the shape of `value`. The number of rows is read from the dense input."""
        if not value.has_rows:
            return self.floats(np.zeros(value.shape))
        rows = self.node("Shape", _DENSE_INPUT, end=1)
        shape = self.node("Concat", rows, self.integers(value.shape[1:]), axis=0)
        return self.node("Expand", self.floats(0), shape)

    def declaration(self, name: str, shape: Shape) -> onnx.ValueInfoProto:
        """Return the type and shape of one of the graph's inputs or outputs."""
        sizes = ["rows" if size == ROWS else size for size in shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self._dtype), sizes)

    def _constant(self, array: np.ndarray, name: str | None = None) -> str:
        name = name or f"constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name


def _external_tensor(values: np.ndarray, name: str, data_file: Path) -> onnx.TensorProto:
    """Append the values to a file, and return a tensor that refers to them there: ONNX's "external data"."""
    with data_file.open("ab") as file:
        file.write(bytes(-file.tell() % _DATA_ALIGNMENT))
        offset = file.tell()
        file.write(values.reshape(-1).data)
    tensor = onnx.TensorProto(name=name, dims=values.shape, data_type=helper.np_dtype_to_tensor_dtype(values.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": data_file.name, "offset": offset, "length": values.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _is_empty(value: Value) -> bool:
    """Return whether a value has no entries. ONNX runtimes disagree about empty tensors, so none is computed."""
    return value.size(rows=1) == 0


def _translate(builder: _Builder, op: Op, onnx_names: Mapping[Value, str]) -> str:
    """Add the nodes that compute an op's output, which is not empty, and return the output's name."""
    inputs = [onnx_names[value] for value in op.inputs if not _is_empty(value)]
    has_empty_input = len(inputs) < len(op.inputs)
    if has_empty_input and op.kind != "concat":  # Such an op is a sum over nothing.
        return builder.zeros(op.outputs[0])
    if op.kind in ENTRYWISE:
        return _entrywise(builder, op.kind, inputs)
    if op.kind == "attention":
        return _attention(builder, op, inputs)
    if op.kind in _SAME_IN_ONNX:
        return builder.node(_SAME_IN_ONNX[op.kind], *inputs)
    return _RULES[op.kind](builder, *inputs, **op.attrs)


def _entrywise(builder: _Builder, kind: str, inputs: Sequence[str]) -> str:
    if onnx_kind := ENTRYWISE[kind].onnx:
        return builder.node(onnx_kind, *inputs)
    names: dict[Term, str] = {Input(position): name for position, name in enumerate(inputs)}
    for step in steps(FORMULAS[kind]):
        arguments = [builder.floats(term) if isinstance(term, float) else names[term] for term in step.arguments]
        names[step] = _function(builder, step.function, arguments)
    return names[FORMULAS[kind]]


def _function(builder: _Builder, function: str, arguments: Sequence[str]) -> str:
    """Add one step of a formula."""
    if function == "log1p":
        return builder.node("Log", builder.node("Add", *arguments, builder.floats(1)))
    if function == "expm1":
        return builder.node("Sub", builder.node("Exp", *arguments), builder.floats(1))
    if function in _FLOAT32_FUNCTIONS:
        return builder.float32_node(_FLOAT32_FUNCTIONS[function], *arguments)
    return builder.node(_FUNCTIONS[function], *arguments)


def _attention(builder: _Builder, op: Op, inputs: Sequence[str]) -> str:
    queries, keys, values, mask = inputs
    _, query_length, width = op.inputs[0].shape
    _, key_length, value_width = op.inputs[2].shape
    heads = op.attrs["heads"]
    zero = builder.floats(0)

    def by_head(x: str, length: int, total_width: int, axes: Sequence[int]) -> str:
        split = _reshape(builder, x, shape=(ROWS, length, heads, total_width // heads))
        return _transpose(builder, split, axes=axes)

    is_padding = builder.node("Equal", _reshape(builder, mask, shape=(ROWS, key_length, 1)), zero)
    values = builder.node("Where", is_padding, zero, values)  # A weight of 0 would not cancel NaN.
    visible = _reshape(builder, mask, shape=(ROWS, 1, 1, key_length))
    if op.attrs["causal"]:
        visible = builder.node("Mul", visible, builder.floats(np.tri(query_length, key_length)))
    is_hidden = builder.node("Equal", visible, zero)

    queries = by_head(queries, query_length, width, (0, 2, 1, 3))
    keys = by_head(keys, key_length, width, (0, 2, 3, 1))
    scores = builder.node("Mul", builder.node("MatMul", queries, keys), builder.floats((width // heads) ** -0.5))
    weights = _softmax(builder, builder.node("Where", is_hidden, builder.lowest(), scores), axis=3)
    weights = builder.node("Where", is_hidden, zero, weights)  # For a query that sees no key.
    means = builder.node("MatMul", weights, by_head(values, key_length, value_width, (0, 2, 1, 3)))
    return _reshape(builder, _transpose(builder, means, axes=(0, 2, 1, 3)), shape=op.outputs[0].shape)


def _dense(builder: _Builder, *, places: Sequence[int]) -> str:
    return builder.node("Gather", _DENSE_INPUT, builder.integers(places), axis=1)


def _parameter(builder: _Builder, *, name: str, **_initialization: object) -> str:
    return builder.parameter(name)


def _constant(builder: _Builder, *, shape: Shape, values: Sequence[float]) -> str:
    return builder.floats(np.reshape(values, shape))


def _bias(builder: _Builder, x: str, bias: str, *, relu: bool) -> str:
    total = builder.node("Add", x, bias)
    return builder.node("Relu", total) if relu else total


def _batch_norm(builder: _Builder, *inputs: str, epsilon: float = NORM_EPSILON, **_momentum: float) -> str:
    x, scale, shift, mean, variance = inputs
    safe_variance = builder.node("Add", variance, builder.floats(epsilon))
    deviation = builder.node("Sqrt", safe_variance)
    centered = builder.node("Sub", x, mean)
    factor = builder.node("Div", scale, deviation)
    scaled = builder.node("Mul", centered, factor)
    return builder.node("Add", scaled, shift)


def _layer_norm(builder: _Builder, x: str, scale: str, shift: str, *, epsilon: float) -> str:
    return builder.node("LayerNormalization", x, scale, shift, epsilon=epsilon)


def _max(builder: _Builder, x: str, *, start: int, stop: int) -> str:
    return builder.node("ReduceMax", x, axes=list(range(start, stop)))


def _softmax(builder: _Builder, x: str, *, axis: int) -> str:
    return builder.node("Softmax", x, axis=axis)


def _sum(builder: _Builder, x: str, *, start: int, stop: int) -> str:
    return builder.node("ReduceSum", x, builder.integers(range(start, stop)))


def _reshape(builder: _Builder, x: str, *, shape: Shape) -> str:
    return builder.node("Reshape", x, builder.integers(shape))


def _transpose(builder: _Builder, x: str, *, axes: Sequence[int]) -> str:
    return builder.node("Transpose", x, perm=axes)


def _slice(builder: _Builder, x: str, *, axis: int, start: int, count: int, step: int = 1) -> str:
    positions = start + step * np.arange(count)
    return builder.node("Gather", x, builder.integers(positions), axis=axis)


def _concat(builder: _Builder, *parts: str, axis: int) -> str:
    return builder.node("Concat", *parts, axis=axis)


_FUNCTIONS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "absolute": "Abs",
    "floor": "Floor",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "tanh": "Tanh",
    "maximum": "Max",
    "minimum": "Min",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    "where": "Where",
}
"""The ONNX op for each function that formulas are written in."""
_FLOAT32_FUNCTIONS = {"cos": "Cos", "erf": "Erf"}

_SAME_IN_ONNX = {
    "dot": "MatMul",
    "matmul": "MatMul",
    "dropout": "Identity",
    "stop_gradient": "Identity",
}
"""The ops that become one ONNX node with the same inputs and no attributes."""

_RULES: dict[str, Callable[..., str]] = {
    "dense": _dense,
    "parameter": _parameter,
    "constant": _constant,
    "bias": _bias,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "max": _max,
    "softmax": _softmax,
    "sum": _sum,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concat": _concat,
}
"""The other ops. A rule takes the builder, the names of the op's inputs, and the op's attributes as keywords."""
