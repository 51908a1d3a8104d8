"""Finds the linear layers that trainers compute once for each distinct id, straight from the table rows."""

from dataclasses import dataclass

from mpips.graph.graph import Graph, Op
from mpips.graph.values import Value

_LEAST_WIDTH, _LEAST_UNITS = 8, 16
"""Below these, adding up the products costs as much as it saves."""


@dataclass(frozen=True)
class FieldDot:
    """A product whose input is, side by side, the values `before`, a lookup's embeddings, and the values `after`."""

    before: tuple[Value, ...]
    lookup: Op
    after: tuple[Value, ...]


def field_dots(model: Graph) -> dict[Op, FieldDot]:
    """By their `dot`, where one lookup of single ids makes up at least half of its input."""
    found = {}
    for op in model.of_kind("dot"):
        x, w = op.inputs
        if not x.has_rows or len(x.shape) != 2 or w.shape[1] < _LEAST_UNITS:
            continue
        parts = _side_by_side(model, x)
        for at, part in enumerate(parts):
            source = model.producer(part)
            is_plain = source.kind == "lookup" and "pools" not in source.attrs
            if is_plain and source.attrs["width"] >= _LEAST_WIDTH and 2 * part.size(1) >= x.size(1):
                found[op] = FieldDot(tuple(parts[:at]), source, tuple(parts[at + 1 :]))
    return found


def _side_by_side(model: Graph, value: Value) -> list[Value]:
    """The values whose numbers, one after another, are those of a row of `value`."""
    op = model.producer(value)
    if op.kind == "reshape" or (op.kind == "concat" and op.attrs["axis"] == 1):
        return [part for each in op.inputs for part in _side_by_side(model, each)]
    return [value]
