"""Finds the ops of a model that can run as one, such as a lookup and the layer after it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from mpips.graph.graph import Graph, Op
from mpips.graph.values import Value

# With narrower embeddings or fewer units, adding up the products of the ids costs as much as it saves.
_LEAST_WIDTH = 8
_LEAST_UNITS = 16

_FUSED_ON_CPUS = ("relu",)
_FUSED_ON_GPUS = ("relu", "sigmoid", "tanh")


@dataclass(frozen=True)
class FieldDot:
    """A product whose input is, side by side, the values `before`, a lookup's embeddings, and the values `after`."""

    before: tuple[Value, ...]
    lookup: Op
    after: tuple[Value, ...]


@dataclass(frozen=True)
class Layer:
    """A product, its bias, and perhaps ReLU."""

    dot: Op
    bias: Value
    relu: bool


@dataclass(frozen=True)
class FieldSum:
    """The sum of a lookup's embeddings, or of their squares, over the fields."""

    lookup: Op
    squared: bool


@dataclass(frozen=True)
class PairDots:
    """A concat of the values `before`, the dot products of all pairs of `vectors`, and the values `after`."""

    before: tuple[Value, ...]
    vectors: Value
    after: tuple[Value, ...]


def field_dots(model: Graph) -> dict[Op, FieldDot]:
    """Find the `dot` ops that trainers can compute once for each distinct id, straight from the table rows.

    One lookup of single ids must make up at least half of the op's input.
    """
    found = {}
    for dot in model.of_kind("dot"):
        x, weights = dot.inputs
        if not x.has_rows or len(x.shape) != 2 or weights.shape[1] < _LEAST_UNITS:
            continue
        parts = _side_by_side(model, x)
        for position, part in enumerate(parts):
            source = model.producer(part)
            if _is_wide_lookup_of_single_ids(source) and 2 * part.size(1) >= x.size(1):
                found[dot] = FieldDot(tuple(parts[:position]), source, tuple(parts[position + 1 :]))
    return found


def _is_lookup_of_single_ids(op: Op) -> bool:
    return op.kind == "lookup" and "pools" not in op.attrs


def _is_wide_lookup_of_single_ids(op: Op) -> bool:
    return _is_lookup_of_single_ids(op) and op.attrs["width"] >= _LEAST_WIDTH


def _side_by_side(model: Graph, value: Value) -> list[Value]:
    """Return the values whose numbers, one after another, make up a row of `value`."""
    op = model.producer(value)
    keeps_order = op.kind == "reshape" or (op.kind == "concat" and op.attrs["axis"] == 1)
    if not keeps_order:
        return [value]
    parts = []
    for source in op.inputs:
        parts += _side_by_side(model, source)
    return parts


def biases_before_activations(model: Graph, stage_of: Mapping[Op, int], gpu_stages: Collection[int]) -> dict[Op, Op]:
    """Return, by activation, the bias that it can take over: the bias is in the same stage, and has no other use."""
    uses = _uses(model)
    biases = {}
    for op, stage in stage_of.items():
        fused_kinds = _FUSED_ON_GPUS if stage in gpu_stages else _FUSED_ON_CPUS
        if op.kind not in fused_kinds:
            continue
        source = model.producer(op.inputs[0])
        if source.kind == "bias" and uses[source.outputs[0]] == 1 and stage_of[source] == stage:
            biases[op] = source
    return biases


def layers(model: Graph, stage_of: Mapping[Op, int], bias_of: Mapping[Op, Op]) -> dict[Op, Layer]:
    """Return, by its last op, each layer within one stage whose product has no other use.

    `bias_of` is from `biases_before_activations`.
    """
    uses = _uses(model)
    relu_of = {bias: activation for activation, bias in bias_of.items() if activation.kind == "relu"}
    found = {}
    for bias in model.of_kind("bias"):
        product, bias_value = bias.inputs
        dot = model.producer(product)
        if dot.kind == "dot" and uses[product] == 1 and bias in stage_of and stage_of.get(dot) == stage_of[bias]:
            found[relu_of.get(bias, bias)] = Layer(dot, bias_value, relu=bias in relu_of or bias.attrs["relu"])
    return found


def _uses(model: Graph) -> Counter[Value]:
    uses = Counter(model.results)
    for op in model.ops:
        uses.update(op.inputs)
    return uses


def field_sums(model: Graph, stage_of: Mapping[Op, int]) -> dict[Op, FieldSum]:
    """Find the `sum` ops that trainers can take straight from the table rows, as linear models and FMs have them."""
    found = {}
    for op in model.of_kind("sum"):
        source = model.producer(op.inputs[0])
        squared = source.kind == "mul" and source.inputs[0] == source.inputs[1]
        if squared:
            source = model.producer(source.inputs[0])
        if (
            op.attrs["start"] == 1
            and stage_of.get(op) == stage_of.get(source) == 0
            and _is_lookup_of_single_ids(source)
        ):
            found[op] = FieldSum(source, squared)
    return found


def pair_dots(model: Graph, stage_of: Mapping[Op, int]) -> dict[Op, PairDots]:
    """Find the concats within one stage that take the triangle below the diagonal of `x @ transpose(x)`."""
    found = {}
    for concat in model.of_kind("concat"):
        if concat not in stage_of or len(concat.outputs[0].shape) != 2:
            continue
        parts = concat.inputs
        for start in range(len(parts)):
            vectors = _vectors_of_triangle(model, parts[start:], stage_of, stage_of[concat])
            if vectors is not None:
                stop = start + vectors.shape[1] - 1
                found[concat] = PairDots(parts[:start], vectors, parts[stop:])
                break
    return found


def _vectors_of_triangle(model: Graph, parts: Sequence[Value], stage_of: Mapping[Op, int], stage: int) -> Value | None:
    """Return x, if `parts` start with the rows of that triangle, cut from the flattened product."""
    first_slice = model.producer(parts[0])
    if first_slice.kind != "slice":
        return None
    (flattened,) = first_slice.inputs
    product = model.origin(flattened)
    if product.kind != "matmul" or stage_of.get(product) != stage:
        return None
    if model.producer(flattened).inputs != product.outputs or model.producer(flattened).kind != "reshape":
        return None

    vectors, transposed = product.inputs
    transpose = model.producer(transposed)
    if transpose.kind != "transpose" or transpose.inputs != (vectors,) or transpose.attrs["axes"] != (0, 2, 1):
        return None
    count = vectors.shape[1]
    if not vectors.has_rows or not 1 < count <= len(parts) + 1:
        return None
    for length, part in enumerate(parts[: count - 1], start=1):
        cut = model.producer(part)
        wanted = {"axis": 1, "start": length * count, "count": length, "step": 1}
        if cut.kind != "slice" or cut.inputs != (flattened,) or {"step": 1} | cut.attrs != wanted:
            return None
    return vectors
