"""The graphs that the phases of a private defense train. Each is a variant of one party's graph.

But for `whitening_cuts`, a variant has all the parameters and tables of its original, so its checkpoints serve both.
"""

import itertools
import math
from collections.abc import Callable

from mpips.graph.graph import Graph, Op, Place
from mpips.graph.values import ROWS, Value

_READOUT = "<terms>"
"""Names the layer from a party's cuts to the terms, and its loss."""


def allowing_for_flips(model: Graph, flip_chance: float) -> Graph:
    """Return the model whose logits are those of a flipped label. The original logits then learn the true label."""
    graph = Graph.from_json(model.to_json())
    graph.place = Place()

    def log_chance(logit: Value) -> Value:
        """The log of the chance that a label reads as 1 after the flips."""
        chance = graph.add("mul", graph.add("sigmoid", logit), _constant(graph, 1 - 2 * flip_chance))
        return graph.add("log", graph.add("add", chance, _constant(graph, flip_chance)))

    # Flips shrink the mean gradient by about the square of this. Optimizer settings that suit true labels need it back.
    contrast = 1 - 2 * flip_chance
    for label, true_logit in graph.logits.items():
        logit = _scaling_gradient(graph, true_logit, contrast**-2)
        opposite = graph.add("mul", logit, _constant(graph, -1))
        graph.logits[label] = graph.add("sub", log_chance(logit), log_chance(opposite))
    return graph


def fitting_terms(model: Graph, places: range) -> Graph:
    """Return the model that sends no cuts, but learns to give terms by one more linear layer on them.

    The terms are the numbers at `places` among a row's dense numbers.
    """
    graph = Graph.from_json(model.to_json())
    graph.place = Place()
    cuts = [graph.add("reshape", cut, shape=(ROWS, cut.size(1))) for cut in graph.exports.values()]
    joined = graph.add("concat", *cuts, axis=1) if len(cuts) > 1 else cuts[0]

    width = joined.size(1)
    weight = _parameter(graph, f"{_READOUT}/weight", (width, len(places)), std=1 / math.sqrt(3 * width))
    bias = _parameter(graph, f"{_READOUT}/bias", (len(places),))
    estimates = graph.add("bias", graph.add("dot", joined, weight), bias, relu=False)

    errors = graph.add("sub", estimates, graph.add("dense", places=tuple(places)))
    graph.losses = {_READOUT: graph.add("sum", graph.add("mul", errors, errors), start=1, stop=2)}
    graph.exports = {}
    return graph


def cut_widths(model: Graph) -> dict[int, int]:
    """Return the numbers in a row of each cut that the party with the label receives."""
    return {op.attrs["cut"]: op.outputs[0].size(1) for op in model.cut_inputs}


def whitening_names(cut: int) -> tuple[str, str]:
    """Return the names of the weight and the bias that whiten a cut."""
    return f"<whitening>/{cut}/weight", f"<whitening>/{cut}/bias"


def whitened_width(cut: Value) -> int:
    """A cut is whitened along its last axis."""
    return cut.shape[-1] if len(cut.shape) > 1 else 1


def whitening_cuts(model: Graph) -> Graph:
    """Return the graph of the party with the label, with a linear layer that is never trained behind each cut."""

    def whitened(graph: Graph, op: Op) -> Value:
        cut = graph.add(op.kind, **op.attrs)
        width = whitened_width(cut)
        weight_name, bias_name = whitening_names(op.attrs["cut"])
        weight = graph.add("stop_gradient", _parameter(graph, weight_name, (width, width)))
        bias = graph.add("stop_gradient", _parameter(graph, bias_name, (width,)))
        x = cut if len(cut.shape) > 1 else graph.add("reshape", cut, shape=(ROWS, 1))
        y = graph.add("bias", graph.add("dot", x, weight), bias, relu=False)
        return y if len(cut.shape) > 1 else graph.add("reshape", y, shape=cut.shape)

    return _replacing_cuts(model, whitened)


def reading_stored_cuts(model: Graph, first_place: int) -> Graph:
    """Return the model that has no border, and finds the cuts among a row's dense numbers.

    They lie side by side from `first_place` on, in the order of `cut_widths`.
    """
    places = itertools.count(first_place)

    def stored(graph: Graph, op: Op) -> Value:
        (cut,) = op.outputs
        numbers = graph.add("dense", places=tuple(itertools.islice(places, cut.size(1))))
        return graph.add("reshape", numbers, shape=cut.shape)

    return _replacing_cuts(model, stored)


def _replacing_cuts(model: Graph, add_replacement: Callable[[Graph, Op], Value]) -> Graph:
    graph = Graph()
    copies: dict[Value, Value] = {}
    cut_inputs = model.cut_inputs
    for op in model.ops:
        (value,) = op.outputs
        graph.place = op.place
        if op in cut_inputs:
            copies[value] = add_replacement(graph, op)
        else:
            copies[value] = graph.add(op.kind, *(copies[source] for source in op.inputs), **op.attrs)
    graph.logits = {label: copies[logit] for label, logit in model.logits.items()}
    return Graph.from_json(graph.to_json())


def _scaling_gradient(graph: Graph, value: Value, factor: float) -> Value:
    """Return the same numbers, whose gradient is multiplied by `factor` on its way back."""
    fixed = graph.add("stop_gradient", value)
    zero = graph.add("sub", value, fixed)
    return graph.add("add", fixed, graph.add("mul", zero, _constant(graph, factor)))


def _parameter(graph: Graph, name: str, shape: tuple[int, ...], std: float = 0.0) -> Value:
    return graph.add("parameter", name=name, shape=shape, mean=0.0, std=std)


def _constant(graph: Graph, number: float) -> Value:
    return graph.add("constant", shape=(), values=(float(number),))
