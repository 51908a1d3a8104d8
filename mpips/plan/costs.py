"""Rough times and sizes, for cutting a graph and predicting idle time. Only their ratios matter."""

import math

from mpips.entrywise import FORMULAS
from mpips.entrywise.formulas import steps
from mpips.graph.graph import Op
from mpips.graph.shapes import SOURCES, VIEWS
from mpips.plan.batching import NEGATIVES_GROUP_ROWS

MULTIPLY_ADD_SECONDS = 0.03e-9
"""For one multiply-add of a matrix product, on one core."""
ENTRY_SECONDS = 0.25e-9
"""To produce one number in any other op, on one core."""
ID_SECONDS = 25e-9
"""For a trainer to read, deduplicate and route one id."""
ROW_SECONDS = 60e-9
"""For a shard to find, read and update one distinct table row."""
BYTE_SECONDS = 0.1e-9
"""What one byte of a message costs each end."""
MESSAGE_SECONDS = 10e-6
"""What a message costs a rank, whatever its size."""
INSTRUCTION_SECONDS = 30e-6
"""What an instruction of a program costs a rank, whatever its rows."""

SPEED = {"cpu": 1.0, "gpu": 100.0}
"""Of each device, against one core."""
DISTINCT_SHARE = 0.4
"""The share of a batch's ids that is taken to be distinct."""
PER_ID_SHARE = 0.45
"""The time of a product that is taken once for each distinct id, against the time of one taken for each row."""
LIST_LENGTH = 8
"""The number of ids that a list is taken to have."""
SOFTMAX_PASSES = 5
"""The passes that an in-batch softmax makes over its logits."""
STEPS_PER_PASS = 4
"""So many steps of an entrywise formula, which run in the cache, take as long as one pass through memory."""


def seconds_per_row(op: Op) -> float:
    """Estimate an op's time for one row, on one core. Work on parameters alone is taken to be free."""
    row_sizes = [value.size(1) for value in (*op.inputs, *op.outputs) if value.has_rows]
    if op.kind in VIEWS or op.kind in SOURCES or not row_sizes:
        return 0.0
    if op.kind in ("dot", "linear", "matmul"):
        return _product_seconds(op)
    if op.kind in ("field_dot", "field_dot_grad"):
        return _per_id_product_seconds(op)
    if op.kind in ("pair_dots", "pair_dots_grad"):
        _, vectors, width = op.inputs[-1].shape
        return MULTIPLY_ADD_SECONDS * vectors * vectors * width
    if op.kind in ("attention", "attention_grad"):
        return _attention_seconds(op)
    if op.kind in ("in_batch_softmax", "group_softmax", "group_softmax_grad"):
        return _group_softmax_seconds(op)
    if op.kind in FORMULAS:
        return ENTRY_SECONDS * _passes(op.kind) * max(row_sizes)
    is_pooled = op.kind.startswith("pool") or "pools" in op.attrs
    repeats = LIST_LENGTH if is_pooled else 1
    return ENTRY_SECONDS * repeats * max(row_sizes)


def _passes(entrywise_kind: str) -> int:
    return math.ceil(len(steps(FORMULAS[entrywise_kind])) / STEPS_PER_PASS)


def _attention_seconds(op: Op) -> float:
    """Return the time of attention or its gradient op, with no padding. The gradient takes five products for two."""
    queries, keys, values, _ = op.inputs[-4:]
    pairs = queries.shape[1] * keys.shape[1]
    products = MULTIPLY_ADD_SECONDS * pairs * (keys.shape[2] + values.shape[2])
    softmax = ENTRY_SECONDS * pairs * op.attrs["heads"]
    repeats = 2.5 if op.kind == "attention_grad" else 1
    return repeats * (products + softmax)


def _group_softmax_seconds(op: Op) -> float:
    """The gradient takes two products for one. Before it is lowered, the op does not know the size of a group."""
    group_rows = op.attrs.get("group_rows", NEGATIVES_GROUP_ROWS)
    if op.kind == "group_softmax_grad":
        return 2 * MULTIPLY_ADD_SECONDS * group_rows * op.outputs[0].size(1)
    return group_rows * (MULTIPLY_ADD_SECONDS * op.inputs[0].size(1) + SOFTMAX_PASSES * ENTRY_SECONDS)


def _product_seconds(op: Op) -> float:
    left = op.inputs[0]
    product = op.outputs[0]
    seconds = MULTIPLY_ADD_SECONDS * left.size(1) * product.shape[-1]
    if product.has_rows:
        seconds += ENTRY_SECONDS * product.size(1)
    return seconds


def _per_id_product_seconds(op: Op) -> float:
    """Return the time of a field_dot or its gradient op. Each output takes one product."""
    weights = op.inputs[3] if op.kind == "field_dot" else op.inputs[4]
    return MULTIPLY_ADD_SECONDS * PER_ID_SHARE * weights.size(1) * len(op.outputs)


def ids_per_row(lookup: Op) -> int:
    """Estimate how many ids a lookup reads from one row of the batch."""
    fields = lookup.outputs[0].shape[1]
    if "pools" in lookup.attrs:
        return fields * LIST_LENGTH
    return fields
