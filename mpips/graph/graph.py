"""Ops in the order that they run."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from mpips.graph.shapes import SHAPE_RULES
from mpips.graph.values import Value, show


@dataclass(frozen=True)
class Place:
    """Where an op belongs. The model sets the blocks, and the planner the rest."""

    blocks: tuple[str, ...] = ()
    """The `mpips.block`s around the op, outermost first."""
    stage: int = 0
    backward: bool = False


@dataclass(frozen=True, eq=False)
class Op:
    """An op without outputs changes its last input in place."""

    kind: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attrs: dict[str, Any]
    place: Place

    def __str__(self) -> str:
        outputs = ", ".join(f"{value} {show(value.shape)}" for value in self.outputs)
        arguments = [*map(str, self.inputs), *(f"{name}={value!r}" for name, value in self.attrs.items())]
        call = f"{self.kind}({', '.join(arguments)})"
        return (f"{outputs} = {call}" if outputs else call) + "".join(f"  #{name}" for name in self.place.blocks)


class Graph:
    """Ops, each after those that feed it, and the logit of each label."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.logits: dict[str, Value] = {}
        self.exports: dict[int, Value] = {}
        """In the graph of a party without the label, in place of logits: what it sends, by the number of the cut."""
        self.place = Place()
        """Given to the ops that are added next."""
        self._producers: list[Op] = []

    @property
    def results(self) -> list[Value]:
        return [*self.logits.values(), *self.exports.values()]

    @property
    def table_widths(self) -> dict[str, int]:
        return {name: op.attrs["width"] for op in self.of_kind("lookup") for name in op.attrs["tables"]}

    def add_op(self, kind: str, inputs: Sequence[Value], attrs: dict[str, Any]) -> Op:
        types = SHAPE_RULES[kind](*inputs, **attrs)
        outputs = tuple(Value(t.shape, t.dtype, id=len(self._producers) + i) for i, t in enumerate(types))
        op = Op(kind, tuple(inputs), outputs, attrs, self.place)
        self.ops.append(op)
        self._producers += [op] * len(outputs)
        return op

    def add(self, kind: str, /, *inputs: Value, **attrs: Any) -> Value:
        """Adds an op with one output, and returns that."""
        (output,) = self.add_op(kind, inputs, attrs).outputs
        return output

    def producer(self, value: Value) -> Op:
        return self._producers[value.id]

    def of_kind(self, kind: str) -> list[Op]:
        return [op for op in self.ops if op.kind == kind]

    def prune(self, keep: Iterable[Value]) -> None:
        """Drops the ops that neither feed `keep` nor act in place."""
        self.ops = feeding(self.ops, keep, [op for op in self.ops if not op.outputs])

    def to_json(self) -> str:
        """The model as traced. Values are numbered afresh, so that pruned ops leave no mark."""
        numbers = {value: n for n, value in enumerate(value for op in self.ops for value in op.outputs)}
        ops = [
            {"op": op.kind, "inputs": [numbers[v] for v in op.inputs], "attrs": op.attrs, "blocks": op.place.blocks}
            for op in self.ops
        ]
        exports = {"exports": {cut: numbers[value] for cut, value in self.exports.items()}} if self.exports else {}
        return json.dumps({"ops": ops, "logits": {label: numbers[v] for label, v in self.logits.items()}} | exports)

    @classmethod
    def from_json(cls, text: str) -> Self:
        saved, graph = json.loads(text), cls()
        values: list[Value] = []
        for op in saved["ops"]:
            graph.place = Place(tuple(op["blocks"]))
            attrs = {name: _frozen(value) for name, value in op["attrs"].items()}
            values += graph.add_op(op["op"], [values[n] for n in op["inputs"]], attrs).outputs
        graph.logits = {label: values[n] for label, n in saved["logits"].items()}
        graph.exports = {int(cut): values[n] for cut, n in saved.get("exports", {}).items()}
        return graph

    def move(self, **changes: Any) -> None:
        """Changes the place of the ops that are added next."""
        self.place = dataclasses.replace(self.place, **changes)

    def __str__(self) -> str:
        results = [*self.logits.items(), *((f"cut {cut}", value) for cut, value in self.exports.items())]
        return "\n".join([*map(str, self.ops), *(f"{name}: {value}" for name, value in results)])


def feeding(ops: Sequence[Op], values: Iterable[Value], roots: Iterable[Op] = ()) -> list[Op]:
    """`roots`, and those of `ops` that they or `values` depend on, in order."""
    needed, kept, found = set(values), set(roots), []
    for op in reversed(ops):
        if op in kept or not needed.isdisjoint(op.outputs):
            needed.update(op.inputs)
            found.append(op)
    return found[::-1]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
