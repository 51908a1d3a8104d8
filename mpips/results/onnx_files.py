"""Writes an export's ONNX models: one with all outputs, and for each vector one that takes only its own inputs."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from mpips.checkpoint.header import JsonObject
from mpips.data import Transforms
from mpips.data.features.narrowing import narrowed
from mpips.data.output.scores import score_names
from mpips.graph.graph import Graph
from mpips.results.onnx_graph import Output, input_ops, received_cuts, sent_cuts, vector_output_name, write_onnx

Weights = Mapping[str, np.ndarray]


def write_models(graph: Graph, weights: Weights, transforms: Transforms, dtype: str, folder: Path) -> JsonObject:
    """Write the models into `folder`, and return the entries of transforms.json that describe them."""
    label_of = dict(zip(score_names(list(graph.logits)), graph.logits, strict=True))
    outputs = {}
    for name, label in label_of.items():
        outputs[name] = Output(graph.logits[label], "probability" if transforms.is_binary(label) else "number")
    for name, vector in graph.vectors.items():
        outputs[vector_output_name(name)] = Output(vector, "vector")
    for name, cut in sent_cuts(graph).items():
        outputs[name] = Output(cut, "cut")
    inputs = input_ops(graph) | received_cuts(graph)
    width = transforms.schema.dense_width
    write_onnx(folder / "model.onnx", graph, weights, inputs=inputs, dense_width=width, outputs=outputs, dtype=dtype)

    entries: JsonObject = {"outputs": label_of}
    entries["inputs"] = {name: {"kind": op.kind, **op.attrs} for name, op in input_ops(graph).items()}
    entries |= _describe_cuts(graph)
    if graph.vectors:
        entries["vectors"] = {}
    for number, name in enumerate(graph.vectors):
        path = folder / f"vector-{number}.onnx"  # A vector's name may be any text.
        entries["vectors"][name] = _write_vector_model(graph, name, weights, transforms, dtype, path)
    return entries


def _describe_cuts(graph: Graph) -> JsonObject:
    """Return the entry of transforms.json that lists what a party sends or receives, with shapes for one row."""
    if graph.exports:
        return {"sends": {name: cut.shape[1:] for name, cut in sent_cuts(graph).items()}}
    by_party: JsonObject = {}
    for name, op in received_cuts(graph).items():
        shapes = by_party.setdefault(op.attrs["party"], {})
        shapes[name] = op.outputs[0].shape[1:]
    return {"receives": by_party} if graph.cut_inputs else {}


def _write_vector_model(
    graph: Graph, name: str, weights: Weights, transforms: Transforms, dtype: str, path: Path
) -> JsonObject:
    graph = Graph.from_json(graph.to_json(initial_values=False))  # A copy, since narrowing renumbers its dense ops.
    part = graph.part(scores=False, vectors=[name])
    own = narrowed(transforms, part)
    vector = part.vectors[name]
    inputs = {input_name: op for input_name, op in input_ops(graph).items() if op in part.ops}
    outputs = {vector_output_name(name): Output(vector, "vector")}
    write_onnx(path, part, weights, inputs=inputs, dense_width=own.schema.dense_width, outputs=outputs, dtype=dtype)

    features = dataclasses.replace(own.request.columns, labels=(), weight=None)
    return {
        "file": path.name,
        "output": vector_output_name(name),
        "width": vector.size(1),
        "columns": features.required,
        "dense": [column.name for column in own.schema.dense],
        "inputs": list(inputs),
    }
