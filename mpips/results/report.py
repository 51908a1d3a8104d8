"""Writes one HTML page about a run, with no script and nothing to fetch.

Names come from the user's data, so all text from the run is escaped where it enters the page.
"""

from collections.abc import Collection, Iterable, Iterator
from html import escape
from pathlib import Path

from mpips.metrics.text import title_of
from mpips.results import charts, markup, report_breakdowns
from mpips.results.run_files import Evaluation, RunFiles, curves_at, evaluation_of_period, metrics_by_label, read_run

_MAX_POINTS = 400
"""Of one line in a chart, so that a long run makes a small page."""
_MAX_CHARTED_TABLES = 8

_History = list[tuple[float, float]]
"""A value at each of some steps or periods, as (number, value)."""


def write_report(path: Path) -> Path:
    """Write report.html into a run's folder, and return its path. `path` is the run or one of its checkpoints."""
    run = read_run(path)
    html = _page(run)
    report = run.folder / "report.html"
    markup.write(report, html)
    return report


def _page(run: RunFiles) -> str:
    title = escape(run.folder.resolve().name)
    parts = [
        markup.HEAD,
        f"<title>{title} - mpips</title><h1>{title}</h1><p>{escape(_outcome(run))}</p>",
        _metrics_table(run),
        _section("Federation", _federation_figures(run)),
        _section("Periods", _period_figures(run)),
        _section("Learning", _learning_figures(run)),
        _section("Scores", _score_figures(run)),
        *report_breakdowns.sections(run),
        _section("Tables", _table_figures(run)),
        _section("Ranks", _rank_figures(run)),
        f"<h2>Job</h2><details><summary>job.toml</summary><pre>{escape(run.job_text)}</pre></details></html>",
    ]
    return "\n".join(part for part in parts if part)


def _section(heading: str, figures: Iterable[str]) -> str:
    """Return nothing if there is no figure."""
    listed = list(figures)
    return markup.section(heading, listed) if listed else ""


def _outcome(run: RunFiles) -> str:
    """Return the page's opening sentences, which say how far the run got."""
    model = run.model_name.split("/")[-1]
    summary = run.summary
    if not summary:
        return f"Model {model}. The run has not ended; it had reached step {run.steps[-1]['step']:,}."
    return (
        f"Model {model}: {summary['status'].replace('_', ' ')} after {summary['steps']:,} steps and "
        f"{summary['samples']:,} samples, at {summary['samples_per_s']:,.0f} samples/s. "
        f"The run's model is from step {summary['model_step']:,}."
    )


def _metrics_table(run: RunFiles) -> str:
    """Return the final metrics, with a row for each label in the validation and test data."""
    evaluations = {"valid": run.summary.get("valid"), "test": run.summary.get("test")}
    periods = run.summary.get("periods", [])
    if len(periods) > 1:
        evaluations[periods[-1]["name"]] = evaluation_of_period(periods[-1])
    metrics_by_row = {}
    for part, evaluation in evaluations.items():
        for label, metrics in metrics_by_label(evaluation).items():
            metrics_by_row[f"{part} {label}".strip()] = metrics
    if not metrics_by_row:
        return "<p>There are no validation or test results.</p>"

    metric_names = list(dict.fromkeys(name for metrics in metrics_by_row.values() for name in metrics))
    rows: list[list[markup.Cell]] = []
    for row_title, metrics in metrics_by_row.items():
        values = [metrics.get(name) for name in metric_names]
        rows.append([row_title, *values])
    titles = [title_of(name) for name in metric_names]
    return markup.table(["", *titles], rows)


def _federation_figures(run: RunFiles) -> Iterator[str]:
    overlaps = run.summary.get("overlap")
    if overlaps:
        parties = list(overlaps["train"]["rows"])
        rows: list[list[markup.Cell]] = []
        for part, overlap in overlaps.items():
            rows.append([part, overlap["shared"], *overlap["rows"].values()])
        table = markup.table(["files", "shared", *parties], rows)
        yield markup.figure("Overlap", "Only the rows whose keys all parties have are used.", table)

    spent = run.summary.get("privacy")
    if spent:
        table = markup.table(["epsilon", "delta"], [[f"{spent['epsilon']:.3g}", f"{spent['delta']:.3g}"]])
        yield markup.figure("Privacy budget", "Spent by this run, and by the runs that it was started from.", table)

    leakage = run.summary.get("leakage")
    if leakage:
        table = markup.table(list(leakage), [list(leakage.values())])
        note = (
            "The AUC with which another party could read labels from all that it holds. Guessing gives 0.5. "
            "The excess is that of trained rows over untrained rows."
        )
        yield markup.figure("Label leakage", note, table)


def _period_figures(run: RunFiles) -> Iterator[str]:
    """Yield how the model did on each period, just before it learned that period."""
    periods = run.summary.get("periods", [])
    names = [period["name"] for period in periods]
    histories = _histories(enumerate(map(evaluation_of_period, periods)))
    for metric in _main_metrics(histories):
        title = title_of(metric)
        note = f"Each period is scored before it is learned. {_direction(metric)}"
        yield markup.figure(f"{title} by period", note, charts.over_periods(histories[metric], names, title))
    if "logloss" in histories:
        svg = charts.over_periods(histories["logloss"], names, "log loss")
        yield markup.figure("Log loss by period", _direction("logloss"), svg)
    if "calibration" in histories:
        svg = charts.over_periods(histories["calibration"], names, "scores / positives", guide=1)
        yield markup.figure("Calibration by period", "Above the dotted line, scores are too high.", svg)

    shares = [period["unseen_ids"] for period in periods]
    unseen = [(number, share) for number, share in enumerate(shares) if share is not None]
    if unseen:
        svg = charts.over_periods({"": unseen}, names, "unseen ids", shares=True)
        yield markup.figure("Unseen ids by period", "The share of a period's ids that had no table row yet.", svg)


def _learning_figures(run: RunFiles) -> Iterator[str]:
    """Yield the loss and the main validation metrics over the steps."""
    if "loss" not in run.steps[0]:  # A party without the label.
        return
    model_step = run.summary.get("model_step")
    validation = _histories((line["step"], line.get("valid")) for line in run.steps)

    training_loss = [(line["step"], line["loss"]) for line in run.steps]
    losses: dict[str, charts.Points] = {"training": charts.thinned(training_loss, _MAX_POINTS)}
    metrics = _main_metrics(validation)
    log_losses = validation.get("logloss", {})
    if list(log_losses) == [""] and not any("@" in metric for metric in validation):
        losses["valid"] = log_losses[""]
    elif log_losses:  # The training loss is a sum over several tasks, and so compares with none of their losses.
        no_lines: dict[str, charts.Points] = {label: [] for label in log_losses}  # They keep the labels' looks taken.
        losses = no_lines | {"training, all tasks together": losses["training"]}
        metrics.insert(0, "logloss")
    note = "" if model_step is None else "The dotted line is the step of the run's model."
    yield markup.figure("Loss", note, charts.over_steps(losses, "loss", marked_step=model_step))

    for metric in metrics:
        title = title_of(metric)
        svg = charts.over_steps(validation[metric], title, marked_step=model_step)
        yield markup.figure(f"Validation {title}", _direction(metric), svg)


def _main_metrics(available: Collection[str]) -> list[str]:
    ranking = [metric for metric in ("auc", "gauc") if metric in available]
    ranking += [metric for metric in available if "@" in metric]
    if not ranking and "rmse" in available:
        return ["rmse"]
    return ranking


def _direction(metric: str) -> str:
    if metric in ("rmse", "logloss"):
        return "Lower is better."
    return "Higher is better." if "@" in metric else "Higher is better; guessing gives 0.5."


def _histories(evaluations: Iterable[tuple[int, Evaluation | None]]) -> dict[str, dict[str, _History]]:
    """Arrange the evaluations at some steps or periods by metric and then by label, without the undefined values.

    Every metric lists every label, so that a label has the same look in all charts.
    """
    histories: dict[str, dict[str, _History]] = {}
    for position, evaluation in evaluations:
        of_labels = metrics_by_label(evaluation)
        for label, metrics in of_labels.items():
            for metric, value in metrics.items():
                if value is not None:
                    by_label = histories.setdefault(metric, {name: [] for name in of_labels})
                    by_label.setdefault(label, []).append((position, value))
    return histories


def _score_figures(run: RunFiles) -> Iterator[str]:
    """Yield each label's ROC and calibration curves."""
    for label, by_part in curves_at(run, run.summary.get("model_step")).items():
        roc = {part: curves["roc"] for part, curves in by_part.items() if "roc" in curves}
        if roc:
            svg = charts.against_diagonal(roc, "false positive rate", "true positive rate")
            yield markup.figure(f"ROC: {label}", "The area below a curve is its AUC.", svg)

        calibration = {part: curves["calibration"] for part, curves in by_part.items() if "calibration" in curves}
        if calibration:
            svg = charts.against_diagonal(calibration, "score", "share of positives")
            yield markup.figure(f"Calibration: {label}", "Below the diagonal, scores are too high.", svg)


def _table_figures(run: RunFiles) -> Iterator[str]:
    """Yield the growth of the largest embedding tables, and the final size of every table."""
    counted_steps = [line for line in run.steps if line.get("table_rows")]
    sizes = {name: table["rows"] for name, table in run.summary.get("tables", {}).items()}
    if not sizes and counted_steps:
        sizes = counted_steps[-1]["table_rows"]
    largest_first = sorted(sizes, key=lambda name: -sizes[name])

    if counted_steps:
        growth = {}
        for name in largest_first[:_MAX_CHARTED_TABLES]:
            history = [(line["step"], line["table_rows"][name]) for line in counted_steps]
            growth[name] = charts.thinned(history, _MAX_POINTS)
        note = f"The {len(growth)} largest of {len(sizes):,} tables." if len(growth) < len(sizes) else ""
        yield markup.figure("Table growth", note, charts.over_steps(growth, "rows", counts=True))

    if sizes:
        rows = [("all", sum(sizes.values()))]
        rows += [(name, sizes[name]) for name in largest_first]
        yield markup.table(["table", "rows"], rows)


def _rank_figures(run: RunFiles) -> Iterator[str]:
    """Yield each rank's time, memory and traffic."""
    ranks = run.summary.get("ranks")
    if not ranks:
        return
    names = [f"{rank['rank']} {rank['role']}" for rank in ranks]
    waits = [rank["wait_s"] for rank in ranks]
    svg = charts.busy_and_waiting(names, waits, run.summary["train_s"])
    yield markup.figure("Where each rank's time went", "The ranks that wait least set the pace.", svg)

    rows = []
    for name, rank in zip(names, ranks, strict=True):
        sent_mb = rank["bytes_sent"] / 1e6
        rows.append((name, rank["device"], f"{rank['wait_s']:,.2f}", round(rank["peak_rss_mb"]), f"{sent_mb:,.1f}"))
    yield markup.table(["rank", "device", "wait, s", "peak MB", "sent MB"], rows)
