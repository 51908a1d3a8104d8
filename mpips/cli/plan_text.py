"""A plan's description as text."""

import itertools
from collections.abc import Sequence

from mpips.cli.text_table import Row, table
from mpips.plan.description.display import (
    RANKS_PER_GROUP,
    TimeAxis,
    show_bytes,
    show_micro_batches,
    shown_ranks,
    time_axis,
)
from mpips.plan.description.types import (
    Description,
    FederationDescription,
    MemoryDescription,
    PlanDescription,
    RankDescription,
    SpanDescription,
)
from mpips.plan.instructions import Kind

_GRID_COLUMNS = 96
_GRID_SLACK = 3
"""How many columns late an instruction may be drawn, when brief instructions before it have taken its room."""

_NO_MEMORY: MemoryDescription = {"dense": 0, "activations": 0, "row_buffers": 0}

_LETTERS: dict[str, str] = {
    Kind.FORWARD: "F",
    Kind.BACKWARD: "B",
    Kind.FINISH: "w",
    Kind.UPDATE: "u",
    Kind.REQUEST: "r",
    Kind.RESOLVE: "t",
    Kind.SERVE: "t",
    Kind.APPLY: "t",
}
_LEGEND = "F forward, B backward, w weight gradients, u update, r read and request rows, t table work"
_OVERLAP = "Steps overlap, so a blank at either end may be work on the step before or after."
_ALSO_CROSSES = (
    "Besides these, only blinded keys and control frames cross: settings, column kinds, counts and steps.\n"
    "  With private_sums, encrypted labels and their sums cross too, once."
)


def as_text(description: Description) -> str:
    """Return what `mpips plan` prints for the result of `mpips.api.describe`."""
    if "parties" in description:
        return _federation(description)
    return _plan(description)


def _federation(federation: FederationDescription) -> str:
    sections = [f"Party {party}: {_plan(plan)}" for party, plan in federation["parties"].items()]
    rows: list[Row] = [("parties", "tensor", "shape", "per step")]
    for crossing in federation["crossings"]:
        direction = f"{crossing['from']} -> {crossing['to']}"
        rows.append((direction, crossing["name"], crossing["shape"], show_bytes(crossing["bytes"])))
    sections.append(table("What crosses between parties", rows) + f"\n  {_ALSO_CROSSES}")
    return "\n\n".join(sections)


def _plan(plan: PlanDescription) -> str:
    ranks = shown_ranks(plan)
    heading = (
        f"{plan['layout']}. Each step has {plan['batch_size']:,} rows in {show_micro_batches(plan)}, "
        f"scheduled {plan['schedule']}."
    )
    if len(ranks) < len(plan["ranks"]):
        heading += f"\nOnly the first {RANKS_PER_GROUP} ranks of each group are shown; --json has them all."

    sections = [heading, _stages(plan)]
    if plan["boundaries"]:
        sections.append(_boundaries(plan))
    if plan["tables"]:
        sections.append(_tables(plan))
    sections.append(_ranks(ranks))
    if any(rank["gpu_memory"] for rank in ranks):
        sections.append(_gpu_memory(plan, ranks))
    sections.append(_grid(plan, ranks))
    sections += [f"warning: {warning}" for warning in plan["warnings"]]
    return "\n\n".join(sections)


def _stages(plan: PlanDescription) -> str:
    rows: list[Row] = [("stage", "role", "ranks", "device", "parameters", "blocks")]
    for stage in plan["stages"]:
        first = stage["ranks"][0]
        last = stage["ranks"][-1]
        ranks = str(first) if first == last else f"{first}-{last}"
        blocks = ", ".join(stage["blocks"]) or "-"
        device = stage["device"]
        if stage["precision"] != "full":
            device += f", {stage['precision']}"
        rows.append((stage["stage"], stage["role"], ranks, device, f"{stage['parameter_count']:,}", blocks))
    return table("Stages", rows)


def _boundaries(plan: PlanDescription) -> str:
    rows: list[Row] = [("stages", "tensor", "shape", "per step")]
    for boundary in plan["boundaries"]:
        direction = f"{boundary['from']} -> {boundary['to']}"
        for tensor in boundary["tensors"]:
            size = show_bytes(tensor["bytes"])
            if tensor["is_bound"]:
                size = f"at most {size}"
            rows.append((direction, tensor["name"], tensor["shape"], size))
    return table("Boundaries", rows)


def _tables(plan: PlanDescription) -> str:
    """List the tables, with one line for each run of tables whose rows are alike."""
    heading = ["name", "width", "per million rows"]
    if plan["shards_on_gpus"]:
        heading.append("on a GPU")
    rows: list[Row] = [tuple(heading)]
    runs = itertools.groupby(plan["tables"], key=lambda described: (described["width"], described["row_bytes"]))
    for (width, row_bytes), run in runs:
        first, *others = run
        label = first["name"]
        if others:
            label += f" and {len(others)} more"
        row = [label, width, show_bytes(row_bytes * 1_000_000)]
        if first["gpu_row_bytes"] is not None:
            row.append(show_bytes(first["gpu_row_bytes"] * 1_000_000))
        rows.append(tuple(row))
    return table("Tables", rows)


def _ranks(ranks: Sequence[RankDescription]) -> str:
    rows: list[Row] = [
        ("rank", "role", "tables", "dense", "activations", "row buffers", "live", "sends at most", "messages", "idle")
    ]
    for rank in ranks:
        memory = _NO_MEMORY if rank["gpu_memory"] else rank["memory"]
        row = (
            rank["rank"],
            rank["role"],
            f"1/{round(1 / rank['table_share'])}" if rank["table_share"] else "-",
            _bytes_or_dash(memory["dense"]),
            _bytes_or_dash(memory["activations"]),
            _bytes_or_dash(memory["row_buffers"]),
            rank["live_micro_batches"],
            show_bytes(rank["bytes_sent"]),
            rank["messages_sent"],
            f"{rank['idle']:.0%}",
        )
        rows.append(row)
    title = "Host memory" if any(rank["gpu_memory"] for rank in ranks) else "Memory"
    return table(f"{title}, micro-batches held at once, traffic per step, and predicted idle time", rows)


def _gpu_memory(plan: PlanDescription, ranks: Sequence[RankDescription]) -> str:
    rows: list[Row] = [("rank", "role", "dense", "activations", "row buffers", "records", "rows in flight", "in all")]
    for rank in ranks:
        memory = rank["gpu_memory"]
        if memory is None:
            continue
        sizes = [
            memory["dense"],
            memory["activations"],
            memory["row_buffers"],
            memory["records"],
            memory["rows_in_flight"],
        ]
        cells = [_bytes_or_dash(size) for size in sizes]
        rows.append((rank["rank"], rank["role"], *cells, show_bytes(sum(sizes))))
    text = table("GPU memory", rows)
    if plan["shards_on_gpus"] and plan["tables"]:
        text += f"\n  {_shard_budget(plan)}"
    return text


def _shard_budget(plan: PlanDescription) -> str:
    budget = plan["gpu_table_bytes"]
    amount = "what is free, less a margin" if budget is None else f"up to {show_bytes(budget)}"
    return f"The shards are on the GPUs. Each also takes {amount}. Further rows wait in host memory."


def _bytes_or_dash(count: int) -> str:
    return show_bytes(count) if count else "-"


def _grid(plan: PlanDescription, ranks: Sequence[RankDescription]) -> str:
    """Draw one step, with a line for each rank. Time runs to the right."""
    lines = {rank["rank"]: "" for rank in ranks}
    spans = [span for span in plan["timeline"] if span["rank"] in lines]
    axis = time_axis(spans)
    for span in spans:
        lines[span["rank"]] = _with_span(lines[span["rank"]], span, axis)

    rows = []
    for rank in ranks:
        line = lines[rank["rank"]].ljust(_GRID_COLUMNS)
        rows.append((rank["rank"], rank["role"], f"|{line}|"))
    return table("Schedule of one step, by estimated time", rows) + f"\n  {_LEGEND}\n  {_OVERLAP}"


def _with_span(line: str, span: SpanDescription, axis: TimeAxis) -> str:
    """Extend a rank's line by one instruction: its letter and micro-batch, drawn out with dashes."""
    start = round(axis.fraction(span["start"]) * _GRID_COLUMNS)
    end = round(axis.fraction(span["end"]) * _GRID_COLUMNS)
    line = line.ljust(min(start, _GRID_COLUMNS - 1))
    # A brief instruction still gets its letter, unless the instructions before it have pushed the line too far.
    if len(line) >= min(end + _GRID_SLACK, _GRID_COLUMNS):
        return line
    width = max(end - len(line), 1)

    letter = _LETTERS[span["kind"]]
    label = letter
    if span["kind"] in (Kind.FORWARD, Kind.BACKWARD):
        label += str(span["micro_batch"])
    if len(label) > width:
        label = letter
    return line + label.ljust(width, "-")
