"""A plan's description as SVG: its stages above, and one step's timeline below."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from mpips.plan.description import show_bytes

_MARGIN, _BOX_WIDTH, _BOX_HEIGHT, _GAP, _LANE, _LABELS = 24, 170, 84, 110, 24, 116
_LANES_PER_GROUP = 8
_ROLE_COLORS = {"trainer": "#dbeafe", "pserver": "#fef3c7", "worker": "#dcfce7"}
_WORK = {
    "forward": ("forward", "#60a5fa"),
    "backward": ("backward", "#34d399"),
    "finish": ("weight gradients", "#a7f3d0"),
    "update": ("update", "#c4b5fd"),
    "request": ("read and request rows", "#cbd5e1"),
} | dict.fromkeys(("resolve", "serve", "apply"), ("table work", "#fbbf24"))


def draw(plan: Mapping[str, Any], party: str = "", crossings: Sequence[Mapping[str, Any]] = ()) -> str:
    notes = ["{from} → {to}: {name}, {shape}".format(**c) for c in crossings if party in (c["from"], c["to"])]
    pservers = [rank for rank in plan["ranks"] if rank["role"] == "pserver"]
    width = max(900, 2 * _MARGIN + (len(plan["stages"]) + bool(pservers)) * (_BOX_WIDTH + _GAP) - _GAP)
    reach = max((abs(each["to"] - each["from"]) - 1 for each in plan["boundaries"]), default=0)
    top = 56 + 26 * reach + 18 * len(notes)
    groups = itertools.groupby(plan["ranks"], lambda rank: rank["stage"])
    lanes = [rank for _, group in groups for rank in itertools.islice(group, _LANES_PER_GROUP)]
    timeline_top = top + _BOX_HEIGHT + 26 * reach + 56
    height = timeline_top + _LANE * len(lanes) + 52
    pieces = f"{plan['micro_batches']} micro-batch{'es' * (plan['micro_batches'] > 1)}"
    title = f"{plan['layout']}: {plan['batch_size']:,} rows a step in {pieces}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12" fill="#0f172a">',
        '<marker id="tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" orient="auto">'
        '<path d="M0 0L8 4L0 8z" fill="#475569"/></marker>',
        _rectangle(0, 0, width, height, "#ffffff"),
        _text(_MARGIN, 30, f"Party {party}, {title}" if party else title, "start", bold=True),
        *(_text(_MARGIN, 50 + 18 * number, note, "start") for number, note in enumerate(notes)),
        *_stages(plan, len(pservers), top),
        _text(_MARGIN, timeline_top - 14, f"One step ({plan['schedule']}), by estimated time", "start", bold=True),
        *_timeline(plan["timeline"], lanes, timeline_top, width),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _text(x: float, y: float, text: str, anchor: str = "middle", *, bold: bool = False) -> str:
    weight = ' font-weight="bold"' * bold
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{weight}>{escape(text)}</text>'


def _rectangle(x: float, y: float, width: float, height: float, color: str, extra: str = "") -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{color}" {extra}/>'


def _box(column: int, top: int, role: str, lines: Sequence[str]) -> Iterator[str]:
    x = _MARGIN + column * (_BOX_WIDTH + _GAP)
    yield _rectangle(x, top, _BOX_WIDTH, _BOX_HEIGHT, _ROLE_COLORS[role], 'rx="8" stroke="#475569"')
    for number, line in enumerate(lines):
        short = line if len(line) <= 24 else line[:23] + "…"
        yield _text(x + _BOX_WIDTH / 2, top + 26 + 20 * number, short, bold=not number)


def _arrow(source: int, target: int, top: int, label: str) -> Iterator[str]:
    """Forward along the top and back along the bottom; one that skips a box goes around it."""
    side, skipped = (1 if target > source else -1), abs(target - source) - 1
    x1, x2 = (_MARGIN + column * (_BOX_WIDTH + _GAP) + _BOX_WIDTH / 2 for column in (source, target))
    middle = top + _BOX_HEIGHT / 2
    if skipped:
        edge = middle - side * _BOX_HEIGHT / 2
        y, shift = edge - side * (26 * skipped - 8), side * (60 - 16 * skipped)
        path = f"M{x1 + shift} {edge}V{y}H{x2 - shift}V{edge}"
    else:
        y = middle - side * 10
        path = f"M{x1 + side * _BOX_WIDTH / 2} {y}H{x2 - side * _BOX_WIDTH / 2}"
    yield f'<path d="{path}" fill="none" stroke="#475569" stroke-width="1.4" marker-end="url(#tip)"/>'
    yield _text((x1 + x2) / 2, y - 6 if side > 0 else y + 16, label)


def _stages(plan: Mapping[str, Any], pservers: int, top: int) -> Iterator[str]:
    shift = int(pservers > 0)
    if pservers:
        yield from _box(
            0, top, "pserver", [f"{pservers} pserver{'s' * (pservers > 1)}", f"{len(plan['tables'])} tables"]
        )
        yield from _arrow(0, 1, top, "table rows")
        yield from _arrow(1, 0, top, "ids, gradients")
    for stage in plan["stages"]:
        count, device = len(stage["ranks"]), f"{stage['device'].upper()} " * (stage["stage"] > 0)
        heading = f"{stage['stage']}: {count} {device}{stage['role']}{'s' * (count > 1)}"
        lines = [heading, ", ".join(stage["blocks"]), f"{stage['parameter_count']:,} parameters"]
        yield from _box(stage["stage"] + shift, top, stage["role"], list(filter(None, lines)))
    for boundary in plan["boundaries"]:
        label = "≤ " * any(tensor["is_bound"] for tensor in boundary["tensors"]) + show_bytes(boundary["bytes"])
        yield from _arrow(boundary["from"] + shift, boundary["to"] + shift, top, label)


def _timeline(
    spans: Sequence[Mapping[str, Any]], lanes: Sequence[Mapping[str, Any]], top: int, width: int
) -> Iterator[str]:
    left, length = _MARGIN + _LABELS, width - 2 * _MARGIN - _LABELS
    tops = {rank["rank"]: top + _LANE * number for number, rank in enumerate(lanes)}
    for rank in lanes:
        yield _text(_MARGIN, tops[rank["rank"]] + 14, f"rank {rank['rank']} {rank['role']}", "start")
        yield _rectangle(left, tops[rank["rank"]], length, _LANE - 4, "#f8fafc", 'stroke="#e2e8f0"')
    first, last = min((s["start"] for s in spans), default=0), max((s["end"] for s in spans), default=1)
    for span in (span for span in spans if span["rank"] in tops):
        start, end = (left + (span[key] - first) / (last - first) * length for key in ("start", "end"))
        y, label = tops[span["rank"]], str(span["micro_batch"])
        yield _rectangle(start, y, end - start, _LANE - 4, _WORK[span["kind"]][1], 'stroke="#fff" stroke-width="0.5"')
        if span["kind"] in ("forward", "backward") and end - start > 8 * len(label) + 2:
            yield _text((start + end) / 2, y + 14, label)
    x, y = left, top + _LANE * len(lanes) + 12
    for label, color in dict.fromkeys(_WORK.values()):
        yield _rectangle(x, y, 12, 12, color)
        yield _text(x + 17, y + 10, label, "start")
        x += 36 + 6 * len(label)
