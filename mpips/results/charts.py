"""Charts as inline SVG, in which every word is plain text."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555"]
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # Or a column named "$a$" would be set as a formula.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
}
_LONGEST_NAME = 32

Series = Mapping[str, Any]
"""By name, points as [n, 2]."""


def over_steps(series: Series, y: str, *, kept: int | None = None, counts: bool = False) -> str:
    """`kept` marks the step of the run's model."""

    def draw(axes: Any) -> None:
        _lines(axes, series)
        if kept is not None:
            axes.axvline(kept, color="#888888", linestyle=":")
        axes.set(xlabel="step", ylabel=y)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if counts:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))

    return _svg(draw)


def against_diagonal(series: Series, x: str, y: str) -> str:
    def draw(axes: Any) -> None:
        _lines(axes, series)
        axes.axline((0, 0), slope=1, color="#888888", linestyle=":")
        top = 1.02 * max(np.max(points) for points in series.values()) or 1
        axes.set(xlabel=x, ylabel=y, xlim=(0, top), ylim=(0, top))

    return _svg(draw)


def busy_and_waiting(names: Sequence[str], waits: Sequence[float], seconds: float) -> str:
    def draw(axes: Any) -> None:
        waiting, places = np.minimum(waits, seconds), np.arange(len(names))
        bars = [
            axes.barh(places, seconds - waiting, color=_COLORS[0]),
            axes.barh(places, waiting, left=seconds - waiting, color="#cccccc"),
        ]
        stride = len(names) // 40 + 1
        axes.set_yticks(places[::stride], names[::stride])
        axes.set(xlabel="seconds in training steps", ylim=(len(names) - 0.4, -0.6))
        axes.grid(axis="y", visible=False)
        _legend(axes, bars, ["working", "waiting for other ranks"])

    return _svg(draw, min(1.1 + 0.25 * len(names), 9))


def _lines(axes: Any, series: Series) -> None:
    drawn = []
    for number, points in enumerate(series.values()):
        marker = "o" if len(points) <= 40 else ""
        drawn += axes.plot(*np.transpose(points), color=_COLORS[number % len(_COLORS)], marker=marker, markersize=3)
    if any(series):
        _legend(axes, drawn, list(series))


def _legend(axes: Any, drawn: Sequence[Any], names: Sequence[str]) -> None:
    legend = axes.figure.legend(drawn, ["-"] * len(drawn), loc="outside lower center", ncols=2, frameon=False)
    # Set afterwards, since a legend leaves out names that start with "_".
    for text, name in zip(legend.get_texts(), names, strict=True):
        shown = "".join(character if character.isprintable() else " " for character in name)
        text.set_text(shown if len(shown) <= _LONGEST_NAME else f"{shown[: _LONGEST_NAME - 1]}…")


def _svg(draw: Callable[[Any], None], height: float = 3.4) -> str:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser picks the font.
        figure, text = Figure((5.2, height), layout="constrained"), io.StringIO()
        draw(figure.subplots())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]
