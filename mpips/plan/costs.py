"""Rough times and sizes, for cutting a graph and predicting idle time. Only their ratios matter."""

from mpips.graph.graph import Op
from mpips.graph.values import Value

VIEWS = ("reshape", "stop_gradient")
"""Ops whose output is their input's memory."""

SOURCES = ("parameter", "constant", "input", "transfer")
"""Ops whose output is put there by something other than a kernel."""

MULTIPLY_ADD = 0.03e-9
"""Seconds on one core, in a matrix product."""
ENTRY = 0.25e-9
"""Seconds on one core to produce one number in any other op."""
ID = 25e-9
"""Seconds for a trainer to read, de-duplicate and route one id."""
ROW = 60e-9
"""Seconds for a shard to find, read and update one distinct row."""
BYTE = 0.1e-9
"""Seconds that one byte of a message costs each end."""

SPEED = {"cpu": 1.0, "gpu": 100.0}
DISTINCT_SHARE = 0.4
"""The share of a batch's ids taken to be distinct."""
PER_ID_SHARE = 0.45
"""The time of a product that is taken once for each distinct id, against that of one for each row."""
LIST_LENGTH = 8
"""The ids taken to be in a list."""


def seconds_per_row(op: Op) -> float:
    """On one core. Work on parameters alone is taken to be free."""
    values: tuple[Value, ...] = (*op.inputs, *op.outputs)
    if op.kind in (*VIEWS, *SOURCES) or not any(value.has_rows for value in values):
        return 0.0
    if op.kind in ("dot", "matmul"):
        a, out = op.inputs[0], op.outputs[0]
        return MULTIPLY_ADD * a.size(1) * out.shape[-1] + ENTRY * out.has_rows * out.size(1)
    if op.kind in ("field_dot", "field_dot_grad"):
        weights = op.inputs[3 if op.kind == "field_dot" else 4]
        return MULTIPLY_ADD * PER_ID_SHARE * weights.size(1) * len(op.outputs)
    repeats = LIST_LENGTH if op.kind.startswith("pool") or "pools" in op.attrs else 1
    return ENTRY * repeats * max(value.size(1) for value in values if value.has_rows)


def ids_per_row(lookup: Op) -> int:
    return lookup.outputs[0].shape[1] * (LIST_LENGTH if "pools" in lookup.attrs else 1)
