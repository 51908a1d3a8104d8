"""One HTML page about a run, with no script and nothing to fetch. Text from the run is escaped where it goes in."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from mpips.errors import JobError
from mpips.results import charts
from mpips.results.run_files import RunFiles, by_label, read_run

_MOST_POINTS, _MOST_TABLES = 400, 8
_TITLES = {"auc": "AUC", "gauc": "GAUC", "rmse": "RMSE", "logloss": "log loss"}
_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 1080px; margin: 2em auto;
  padding: 0 1em; overflow-wrap: break-word }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ddd }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 1.5em }
figure { margin: 0 } figcaption span { display: block; color: #666; font-size: 13px } svg { width: 100%; height: auto }
div, pre { overflow: auto; max-height: 30em } pre { background: #f6f6f6; padding: 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .7em; text-align: right; white-space: nowrap; border-bottom: 1px solid #eee }
tr > :first-child { text-align: left }
</style>
"""


def write_report(path: Path) -> Path:
    """Returns the page's path."""
    run = read_run(path)
    title, page = escape(run.folder.resolve().name), run.folder / "report.html"
    parts = [_HEAD, f"<title>{title} - mpips</title><h1>{title}</h1><p>{escape(_outcome(run))}</p>", _metrics(run)]
    sections = {"Federation": _federation, "Learning": _learning, "Scores": _scores, "Tables": _tables, "Ranks": _ranks}
    for heading, pieces in sections.items():
        if content := "\n".join(pieces(run)):
            parts.append(f"<h2>{heading}</h2><section>{content}</section>")
    parts.append(f"<h2>Job</h2><details><summary>job.toml</summary><pre>{escape(run.job_text)}</pre></details></html>")
    try:
        page.write_text("\n".join(parts), encoding="utf-8")
    except OSError as error:
        raise JobError(f"Cannot write {page}: {error.strerror}.") from None
    return page


def _outcome(run: RunFiles) -> str:
    summary, model = run.summary, run.job["model"]["name"].rpartition("/")[2]
    if not summary:
        return f"Model {model}. The run has not ended; it had reached step {run.lines[-1]['step']:,}."
    return (
        f"Model {model}: {summary['status'].replace('_', ' ')} after {summary['steps']:,} steps and "
        f"{summary['samples']:,} samples, at {summary['samples_per_s']:,.0f} samples/s. "
        f"The run's model is from step {summary['model_step']:,}."
    )


def _title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " "))


def _table(head: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, int | float):
            return f"{value:,}" if isinstance(value, int) else f"{value:,.4f}"
        return "undefined" if value is None else escape(value)

    lines = ["".join(f"<th>{cell(name)}</th>" for name in head)]
    lines += ["".join(f"<td>{cell(value)}</td>" for value in row) for row in rows]
    return f"<div><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table></div>"


def _figure(title: str, note: str, svg: str) -> str:
    return f"<figure><figcaption><b>{escape(title)}</b><span>{escape(note)}</span></figcaption>{svg}</figure>"


def _metrics(run: RunFiles) -> str:
    parts = {part: by_label(run.summary.get(part)) for part in ("valid", "test")}
    rows = {f"{part} {label}".strip(): metrics for part, own in parts.items() for label, metrics in own.items()}
    if not rows:
        return "<p>There are no validation or test results.</p>"
    names = list(next(iter(rows.values())))
    return _table(["", *map(_title, names)], [[row, *map(metrics.get, names)] for row, metrics in rows.items()])


def _federation(run: RunFiles) -> Iterator[str]:
    if overlap := run.summary.get("overlap"):
        rows = [[part, each["shared"], *each["rows"].values()] for part, each in overlap.items()]
        table = _table(["files", "shared", *overlap["train"]["rows"]], rows)
        yield _figure("Overlap", "Only the rows whose keys all parties have are used.", table)
    if leakage := run.summary.get("leakage"):
        note = "The AUC with which another party could read labels from its gradients. Guessing gives 0.5."
        yield _figure("Label leakage", note, _table(list(leakage), [list(leakage.values())]))


def _thinned(points: Sequence[tuple[float, float]]) -> np.ndarray:
    """The means of equal runs of points, so that a long run makes a small page."""
    return np.array([run.mean(axis=0) for run in np.array_split(np.array(points), min(len(points), _MOST_POINTS))])


def _learning(run: RunFiles) -> Iterator[str]:
    if "loss" not in run.lines[0]:  # A party without the label.
        return
    kept = run.summary.get("model_step")
    valid: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for line in run.lines:
        for label, metrics in by_label(line.get("valid")).items():
            for name in (name for name, value in metrics.items() if value is not None):
                valid.setdefault(name, {}).setdefault(label, []).append((line["step"], metrics[name]))
    losses: dict[str, Any] = {"training": _thinned([(line["step"], line["loss"]) for line in run.lines])}
    losses |= {f"valid {label}".strip(): points for label, points in valid.get("logloss", {}).items()}
    note = "" if kept is None else "The dotted line is the step of the run's model."
    yield _figure("Loss", note, charts.over_steps(losses, "loss", kept=kept))
    for name in [name for name in ("auc", "gauc") if name in valid] or valid.keys() & {"rmse"}:
        note = "Lower is better." if name == "rmse" else "Higher is better; guessing gives 0.5."
        yield _figure(f"Validation {_title(name)}", note, charts.over_steps(valid[name], _title(name), kept=kept))


def _scores(run: RunFiles) -> Iterator[str]:
    step = run.summary.get("model_step")
    latest = {line["part"]: line["labels"] for line in run.curves if step in (None, line["step"])}
    labels: dict[str, Any] = next(iter(latest.values()), {})
    for label in labels:
        for name, title, note, axes in (
            ("roc", "ROC", "The area below a curve is its AUC.", ("false positive rate", "true positive rate")),
            ("calibration", "Calibration", "Below the diagonal, scores are too high.", ("score", "share of positives")),
        ):
            if series := {part: own[label][name] for part, own in latest.items() if name in own[label]}:
                svg = charts.against_diagonal(series, *axes)
                yield _figure(f"{title}: {label}", note, svg)


def _tables(run: RunFiles) -> Iterator[str]:
    lines = [line for line in run.lines if line.get("table_rows")]
    rows = {name: about["rows"] for name, about in run.summary.get("tables", {}).items()}
    rows = rows or (lines[-1]["table_rows"] if lines else {})
    largest = sorted(rows, key=lambda name: -rows[name])
    if lines:
        growth = {name: [(line["step"], line["table_rows"][name]) for line in lines] for name in largest[:_MOST_TABLES]}
        svg = charts.over_steps({name: _thinned(points) for name, points in growth.items()}, "rows", counts=True)
        note = f"The {len(growth)} largest of {len(rows):,} tables." if len(growth) < len(rows) else ""
        yield _figure("Table growth", note, svg)
    if rows:
        yield _table(["table", "rows"], [["all", sum(rows.values())], *([name, rows[name]] for name in largest)])


def _ranks(run: RunFiles) -> Iterator[str]:
    if not (ranks := run.summary.get("ranks")):
        return
    names = [f"{rank['rank']} {rank['role']}" for rank in ranks]
    svg = charts.busy_and_waiting(names, [rank["wait_s"] for rank in ranks], run.summary["train_s"])
    yield _figure("Where each rank's time went", "The ranks that wait least set the pace.", svg)
    rows = [
        [name, rank["device"], f"{rank['wait_s']:,.2f}", round(rank["peak_rss_mb"]), f"{rank['bytes_sent'] / 1e6:,.1f}"]
        for name, rank in zip(names, ranks, strict=True)
    ]
    yield _table(["rank", "device", "wait, s", "peak MB", "sent MB"], rows)
