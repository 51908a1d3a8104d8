"""A plan's description as text."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from mpips.plan.description import show_bytes

_RANKS_PER_GROUP = 8
_COLUMNS, _SLACK = 96, 3
_MARKS = {"forward": "F", "backward": "B", "finish": "w", "request": "r", "update": "u"}
_MARKS |= dict.fromkeys(("resolve", "serve", "apply"), "t")
_OVERLAP = "Steps overlap, so a blank at either end may be work on the step before or after."
_ALSO_CROSSES = "Besides these, only blinded keys and control frames cross: settings, column kinds, counts and steps."


def as_text(plan: Mapping[str, Any]) -> str:
    if "parties" not in plan:
        return _one_world(plan)
    rows = [(f"{t['from']} -> {t['to']}", t["name"], t["shape"], show_bytes(t["bytes"])) for t in plan["crossings"]]
    crossing = table("What crosses between parties", [("parties", "tensor", "shape", "per step"), *rows])
    parties = (f"Party {name}: {_one_world(own)}" for name, own in plan["parties"].items())
    return "\n\n".join([*parties, f"{crossing}\n  {_ALSO_CROSSES}"])


def _one_world(plan: Mapping[str, Any]) -> str:
    groups = [list(group) for _, group in itertools.groupby(plan["ranks"], lambda rank: rank["stage"])]
    shown = [rank for group in groups for rank in group[:_RANKS_PER_GROUP]]
    heading = (
        f"{plan['layout']}. Each step has {plan['batch_size']:,} rows in {plan['micro_batches']} "
        f"micro-batch{'es' * (plan['micro_batches'] > 1)}, scheduled {plan['schedule']}."
    )
    if len(shown) < len(plan["ranks"]):
        heading += f"\nOnly the first {_RANKS_PER_GROUP} ranks of each group are shown; --json has them all."
    sections = [heading, _stages(plan), _boundaries(plan), _tables(plan), _ranks(shown), _grid(plan, shown)]
    return "\n\n".join([*filter(None, sections), *(f"warning: {warning}" for warning in plan["warnings"])])


def table(title: str, rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = ("  ".join(f"{cell!s:{width}}" for cell, width in zip(row, widths, strict=True)) for row in rows)
    return "\n".join([title, *(f"  {line}".rstrip() for line in lines)])


def _stages(plan: Mapping[str, Any]) -> str:
    rows = [("stage", "role", "ranks", "device", "parameters", "blocks")]
    for stage in plan["stages"]:
        ranks = "-".join(map(str, sorted({stage["ranks"][0], stage["ranks"][-1]})))
        blocks = ", ".join(stage["blocks"]) or "-"
        rows.append((stage["stage"], stage["role"], ranks, stage["device"], f"{stage['parameter_count']:,}", blocks))
    return table("Stages", rows)


def _boundaries(plan: Mapping[str, Any]) -> str:
    rows = [
        (f"{b['from']} -> {b['to']}", t["name"], t["shape"], "at most " * t["is_bound"] + show_bytes(t["bytes"]))
        for b in plan["boundaries"]
        for t in b["tensors"]
    ]
    return table("Boundaries", [("stages", "tensor", "shape", "per step"), *rows]) if rows else ""


def _tables(plan: Mapping[str, Any]) -> str:
    rows: list[tuple[object, ...]] = []
    for (width, size), group in itertools.groupby(plan["tables"], lambda table: (table["width"], table["row_bytes"])):
        first, *rest = (table["name"] for table in group)
        rows.append((first + (f" and {len(rest)} more" if rest else ""), width, show_bytes(size * 10**6)))
    return table("Tables", [("name", "width", "per million rows"), *rows]) if rows else ""


def _ranks(ranks: Sequence[Mapping[str, Any]]) -> str:
    rows: list[Sequence[object]] = [
        ("rank", "role", "tables", "dense", "activations", "row buffers", "live", "sends at most", "messages", "idle")
    ]
    for rank in ranks:
        share = f"1/{round(1 / rank['table_share'])}" if rank["table_share"] else "-"
        memory = (show_bytes(size) if size else "-" for size in rank["memory"].values())
        step = rank["live_micro_batches"], show_bytes(rank["bytes_sent"]), rank["messages_sent"], f"{rank['idle']:.0%}"
        rows.append((rank["rank"], rank["role"], share, *memory, *step))
    return table("Memory, micro-batches held at once, traffic per step, and predicted idle time", rows)


def _grid(plan: Mapping[str, Any], ranks: Sequence[Mapping[str, Any]]) -> str:
    """Time runs to the right. Each instruction is its letter and micro-batch, drawn out with dashes."""
    lines = {rank["rank"]: "" for rank in ranks}
    spans = [span for span in plan["timeline"] if span["rank"] in lines]
    first, last = min((s["start"] for s in spans), default=0), max((s["end"] for s in spans), default=1)
    for span in spans:
        start, end = (round((span[key] - first) / (last - first) * _COLUMNS) for key in ("start", "end"))
        line = lines[span["rank"]].ljust(min(start, _COLUMNS - 1))
        # A brief instruction still gets its letter, unless those before it have pushed the line too far.
        width = max(end - len(line), len(line) < min(end + _SLACK, _COLUMNS))
        label = _MARKS[span["kind"]] + (str(span["micro_batch"]) if span["kind"] in ("forward", "backward") else "")
        lines[span["rank"]] = line + (label if len(label) <= width else label[: min(width, 1)]).ljust(width, "-")
    rows = [(rank["rank"], rank["role"], f"|{lines[rank['rank']]:{_COLUMNS}}|") for rank in ranks]
    key = "F forward, B backward, w weight gradients, u update, r read and request rows, t table work"
    return table("Schedule of one step, by estimated time", rows) + f"\n  {key}\n  {_OVERLAP}"
