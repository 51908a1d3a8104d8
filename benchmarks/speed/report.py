"""The results, as Markdown tables and as a plot."""

import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.measuring import Figures, speeds, spread
from benchmarks.speed.contestants import LAYOUTS, PEERS, PRODUCTS

Results = dict[str, list[Figures]]
"""One workload's figures, by contestant and round."""

_OURS = [layout.title for layout in LAYOUTS.values()]
_THEIRS = [program.title for program in PEERS.values()]
_ALSO_COMPARED = [(LAYOUTS["pserver"].title, PEERS["paddle"].title), (LAYOUTS["trainers"].title, PRODUCTS)]
_PLOT_COLUMNS = 4


def print_workload(title: str, results: Results) -> None:
    first = next(iter(results.values()))[0]
    from_text = "imports_s" in first
    header = [title, "thousand samples/s", "against the round's fastest peer", "peak MiB", "test AUC", "test log loss"]
    if from_text:
        header += ["seconds", "imports' share"]

    rows = []
    for name in _among(results, [*_OURS, *_THEIRS, PRODUCTS]):
        figures = results[name]
        row = [name, spread(speeds(figures) / 1000, ",.0f"), _against_fastest_peer(results, name)]
        if name != PRODUCTS:
            row.append(f"{_median(figures, 'peak_mb'):,.0f}")
            row += [f"{_median(figures, key):.4f}" for key in ("auc", "logloss")]
        if from_text:
            share = statistics.median(each["imports_s"] / each["seconds"] for each in figures)
            row += [f"{_median(figures, 'seconds'):.1f}", f"{share:.0%}"]
        rows.append(row + [""] * (len(header) - len(row)))
    _print_table(header, rows)

    for ours, theirs in _ALSO_COMPARED:
        if ours in results and theirs in results:
            print(f"{ours}, against {theirs}: {spread(speeds(results[ours]) / speeds(results[theirs]))}")
    if from_text and _among(results, _OURS) and _among(results, _THEIRS):
        net = {name: [_without_imports(each) for each in figures] for name, figures in results.items()}
        ours = _fastest(net, _OURS)
        print(f"{ours}, against the round's fastest peer, without anyone's imports: {_against_fastest_peer(net, ours)}")


def print_summary(by_title: dict[str, Results]) -> None:
    rows = []
    for title, results in by_title.items():
        if not (_among(results, _OURS) and _among(results, _THEIRS)):
            continue
        ours = _fastest(results, _OURS)
        theirs = _fastest(results, _THEIRS)
        row = [title, ours.removeprefix("mpips, "), theirs, _against_fastest_peer(results, ours)]
        for key, scale, form in (("samples_per_s", 1000, ",.0f"), ("peak_mb", 1, ",.0f"), ("auc", 1, ".4f")):
            row.append(" / ".join(f"{_median(results[name], key) / scale:{form}}" for name in (ours, theirs)))
        row.append(" / ".join(f"{_median(results[name], 'logloss'):.4f}" for name in (ours, theirs)))
        rows.append(row)
    if not rows:
        return
    header = ["workload", "mpips's fastest layout", "fastest peer", "against the round's fastest peer"]
    _print_table([*header, "thousand samples/s, mpips / peer", "peak MiB", "test AUC", "test log loss"], rows)


def draw(by_title: dict[str, Results], machine: str, path: Path) -> None:
    """Draw a panel of bars for each workload, with the median and the range of the rounds."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = [name for name in [*_OURS, *_THEIRS] if any(name in results for results in by_title.values())]
    columns = min(len(by_title), _PLOT_COLUMNS)
    lines = -(-len(by_title) // columns)
    figure = Figure((2.4 + 2.4 * max(columns, 2), 0.4 + lines * (0.9 + 0.24 * len(names))), layout="constrained")
    panels = list(figure.subplots(lines, columns, sharey=True, squeeze=False).flat)
    for axes in panels[len(by_title) :]:
        axes.set_visible(False)

    for axes, (title, results) in zip(panels, by_title.items(), strict=False):
        present = _among(results, names)
        low, middle, high = np.quantile([speeds(results[name]) / 1000 for name in present], [0, 0.5, 1], axis=1)
        bars = axes.barh(
            [names.index(name) for name in present],
            middle,
            color=["#2166ac" if name in _OURS else "#b0b0b0" for name in present],
            xerr=[middle - low, high - middle],
            error_kw={"linewidth": 0.8},
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9)
        axes.set_title(textwrap.fill(title, 26), loc="left", fontsize=10, fontweight="bold")
        axes.set(xlim=(0, 1.22 * high.max()), ylim=(len(names) - 0.5, -0.5), xticks=[])
        axes.set_yticks(range(len(names)), names)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(
        f"Thousand samples/s: the median and the range of the rounds. Each panel has its own scale.\n{machine}",
        fontsize=9,
    )
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _among(results: Results, names: Sequence[str]) -> list[str]:
    return [name for name in names if name in results]


def _median(figures: list[Figures], key: str) -> float:
    return statistics.median(each[key] for each in figures)


def _fastest(results: Results, names: Sequence[str]) -> str:
    return max(_among(results, names), key=lambda name: _median(results[name], "samples_per_s"))


def _against_fastest_peer(results: Results, name: str) -> str:
    peers = _among(results, _THEIRS)
    if not peers:
        return ""
    return spread(speeds(results[name]) / np.max([speeds(results[peer]) for peer in peers], axis=0))


def _without_imports(figures: Figures) -> Figures:
    return {"samples_per_s": figures["samples_per_s"] / (1 - figures["imports_s"] / figures["seconds"])}


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |")
    print("|---" * len(header) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
    print()
