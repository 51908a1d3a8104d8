"""The graphs that the phases of a private defense train. Each is a variant of one party's graph.

A variant has all the parameters and tables of the party's graph, so its checkpoints serve that graph too.
"""

import math

from mpips.graph.graph import Graph, Place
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

    for label, logit in graph.logits.items():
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
    std = 1 / math.sqrt(3 * width)
    weight = graph.add("parameter", name=f"{_READOUT}/weight", shape=(width, len(places)), mean=0.0, std=std)
    bias = graph.add("parameter", name=f"{_READOUT}/bias", shape=(len(places),), mean=0.0, std=0.0)
    estimates = graph.add("bias", graph.add("dot", joined, weight), bias, relu=False)

    errors = graph.add("sub", estimates, graph.add("dense", places=tuple(places)))
    graph.losses = {_READOUT: graph.add("sum", graph.add("mul", errors, errors), start=1, stop=2)}
    graph.exports = {}
    return graph


def cut_widths(model: Graph) -> dict[int, int]:
    """Return the numbers in a row of each cut that the party with the label receives."""
    return {op.attrs["cut"]: op.outputs[0].size(1) for op in model.cut_inputs}


def reading_stored_cuts(model: Graph, first_place: int) -> Graph:
    """Return the model that has no border, and finds the cuts among a row's dense numbers.

    They lie side by side from `first_place` on, in the order of `cut_widths`.
    """
    graph = Graph()
    copies: dict[Value, Value] = {}
    cut_inputs = model.cut_inputs
    place = first_place
    for op in model.ops:
        (value,) = op.outputs
        graph.place = op.place
        if op in cut_inputs:
            numbers = graph.add("dense", places=tuple(range(place, place + value.size(1))))
            copies[value] = graph.add("reshape", numbers, shape=value.shape)
            place += value.size(1)
        else:
            copies[value] = graph.add(op.kind, *(copies[source] for source in op.inputs), **op.attrs)
    graph.logits = {label: copies[logit] for label, logit in model.logits.items()}
    return graph


def _constant(graph: Graph, number: float) -> Value:
    return graph.add("constant", shape=(), values=(float(number),))
