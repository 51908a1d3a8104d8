"""What the commands that train, score and make credentials print when they are done."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpips.cli.text_table import table
from mpips.results.names import on_one_line, shortened

Summary = Mapping[str, Any]
"""The contents of a run's summary.json."""

_MOST_SHOWN_SLICES = 30
_MOST_NAME_CHARACTERS = 40


def training_outcome(summary: Summary, folder: str) -> str:
    from mpips.metrics.text import describe  # Imports NumPy.

    lines = [_headline(summary)]
    if len(summary["ranks"]) > 1:
        lines.append(_bottleneck_line(summary))
    for part in ("valid", "test"):
        if summary[part]:
            lines.append(f"{part.title()}: {describe(summary[part])}")
    if summary.get("privacy"):
        spent = summary["privacy"]
        lines.append(f"Privacy budget spent: epsilon {spent['epsilon']:.3g}, delta {spent['delta']:.3g}")
    if summary.get("leakage"):
        lines += _leakage_lines(summary["leakage"])
    lines.append(f"The run is in {folder}")
    return "\n".join(lines)


def _headline(summary: Summary) -> str:
    ending = "Stopped early" if summary["status"] == "early_stopped" else "Finished"
    line = f"{ending} after {summary['steps']:,} steps, at {summary['samples_per_s']:,.0f} samples/s."
    if summary["model_step"] != summary["steps"]:
        line += f" The model is the best one, from step {summary['model_step']:,}."
    return line


def _bottleneck_line(summary: Summary) -> str:
    bottleneck = summary["bottleneck"]
    ranks = f"the {bottleneck['role']}s"
    if bottleneck["stage"]:
        ranks += f" of stage {bottleneck['stage']}"
    return f"Bottleneck: {ranks}, busy {bottleneck['busy']:.0%} of the time."


def _leakage_lines(leakage: Mapping[str, Any]) -> list[str]:
    lines = []
    aucs = [f"{method} {leakage[method]:.2f}" for method in ("norm", "cosine", "summed") if method in leakage]
    if aucs:
        lines.append(f"Labels can be read from the gradients sent back with AUC: {', '.join(aucs)} (0.5 is a guess)")
    if "excess" in leakage:
        lines.append(
            f"Another party can read training labels with AUC {leakage['trained']:.3f}, and other rows' labels with "
            f"{leakage['untrained']:.3f}: an excess of {leakage['excess']:.3f} ± {leakage['excess_error']:.3f}"
        )
    elif "trained" in leakage:
        lines.append(
            f"Another party can read training labels with AUC {leakage['trained']:.3f}. "
            "Give valid or test rows to see how much of that its own columns tell."
        )
    return lines


def slice_tables(column: str, by_slice: Mapping[str, dict[str, Any]]) -> list[str]:
    """Return a table of the worst slices for each label."""
    from mpips.metrics import slices  # Imports NumPy.

    tables = []
    for label, of_label in slices.worst_first_by_label(by_slice).items():
        metric_names = list(next(iter(of_label.values())))
        rows = [[_cell(column), *metric_names]]
        for name, metrics in list(of_label.items())[:_MOST_SHOWN_SLICES]:
            rows.append([_cell(name), *(_metric_text(metrics[metric]) for metric in metric_names)])
        subject = f"Slices for {_cell(label)}" if label else "Slices"
        text = table(f"{subject}, {slices.order_in_words(of_label)}:", rows)
        if len(of_label) > _MOST_SHOWN_SLICES:
            text += f"\n  and {len(of_label) - _MOST_SHOWN_SLICES:,} more, which --json and the report show"
        tables.append(text)
    return tables


def importance_table(metric: str, importance: Mapping[str, float | None]) -> str:
    rows = [[_cell(column), _metric_text(loss)] for column, loss in importance.items()]
    return table(f"Importance, as how much worse {metric} gets when the column is shuffled:", rows)


def _metric_text(value: float | None) -> str:
    from mpips.metrics.text import shown

    return f"{value:,}" if isinstance(value, int) else shown(value)


def _cell(name: str) -> str:
    return shortened(on_one_line(name), _MOST_NAME_CHARACTERS, gap="...")


def scored_without_label(rows: int) -> str:
    return f"Took part in scoring {rows:,} rows. Only the party with the label sees the scores."


def export_outcome(description: Mapping[str, Any], folder: Path) -> str:
    """`description` is the contents of the export's transforms.json."""
    lines = [_files_written(description, folder)]
    if "party" in description:
        lines.append(
            f"It is the part of {description['party']}. "
            f"The other parties' parts must have the same joint version: {description['joint_version']}"
        )
    return "\n".join(lines)


def _files_written(description: Mapping[str, Any], folder: Path) -> str:
    if "parent" not in description:
        return f"Wrote model.onnx, transforms.json and the tables to {folder}"
    tables = description["tables"].values()
    rows = sum(table["rows"] for table in tables)
    changed = sum(table["changed_rows"] for table in tables)
    removed = sum(table["removed_rows"] for table in tables)
    return (
        f"Wrote a delta from version {description['parent']} to {description['version']} to {folder}\n"
        f"Of {rows:,} table rows, {changed:,} are new or changed. {removed:,} others were removed."
    )


def party_section(party: str, paths: Mapping[str, Path], fingerprint: str) -> str:
    """Return the TOML that names a party's new credentials in a job."""
    lines = [f"[parties.{party}]"]
    for job_key, path in paths.items():
        lines.append(f"{job_key} = {json.dumps(str(path), ensure_ascii=False)}")
    lines.append("# Give the other parties only the certificate. Its SHA-256 is")
    lines.append(f"# {fingerprint}")
    return "\n".join(lines)
