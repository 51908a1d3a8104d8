"""Profiles a data set: from its files and the labels' names to a verdict on each column."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpips.autojob.profile import evidence
from mpips.autojob.profile.column import SampledColumn
from mpips.autojob.profile.header import is_range, survey_columns
from mpips.autojob.profile.kinds import judge
from mpips.autojob.profile.labels import Labels, read_labels
from mpips.autojob.profile.sample import Sample, take_sample
from mpips.autojob.profile.shared_ids import with_shared_ids
from mpips.autojob.profile.verdict import Verdict
from mpips.data.cache.entries import name_of
from mpips.data.columns.names import ColumnNames, is_unnamed, loose, quoted
from mpips.data.columns.parsing import Parsing
from mpips.data.columns.roles import Survey, matches
from mpips.data.formats.folder_columns import folder_values, partition_columns
from mpips.data.inputs import list_inputs
from mpips.errors import JobError
from mpips.job.data import DataSettings

_MIN_BINS = 20
_MAX_BINS = 100
_LEAK_SHARE = 0.85
"""A column that alone explains this share of a label's variance is too good to be true."""
_LEAK_BINS = 100
_MAX_REASONS_SHOWN = 5


@dataclass(frozen=True)
class Profile:
    """All that `mpips init` learns about the data before it trains anything."""

    rows: int
    """How many rows were scanned."""
    complete: bool
    """Whether the scanned rows are all the rows."""
    value_count: int
    """How many values the scanned rows hold, counting each id of a list."""
    column_names: list[str] | None
    """Names for a file without a header."""
    labels: Labels
    bins: int
    verdicts: dict[str, Verdict]
    unused_folders: dict[str, Verdict]
    """The columns of folder names that are of no use. A job leaves such a column out by not naming it."""
    missing_markers: list[str] | None
    """All the markers, if unusual ones were found among the numbers."""
    time_column: str | None
    """A timestamp that the rows are in the order of. The test rows, if there are any, are no older."""
    warnings: list[str]

    def columns_with_role(self, role: str) -> list[str]:
        return [name for name, verdict in self.verdicts.items() if role in verdict.roles]

    def with_fewer_bins(self) -> "Profile":
        """A spiky column keeps a bin for each value. Any other gets no bins if it is smooth, and else the usual."""
        verdicts = dict(self.verdicts)
        for name, verdict in self.verdicts.items():
            if not verdict.spiky:
                roles = ("dense",) if verdict.smooth else verdict.roles
                verdicts[name] = dataclasses.replace(verdict, roles=roles, bins=None)
        return dataclasses.replace(self, verdicts=verdicts)


def profile_data(settings: DataSettings) -> Profile:
    """Profile the data. Of `settings`, this uses the files, the labels, `positive`, `ignore` and the parsing keys."""
    files = list_inputs(settings.train, "DATA")
    folders, folder_warnings = _folder_columns(settings, files)
    settings, survey = survey_columns(settings, files, folders)
    header = survey.header
    parsing = Parsing.of(settings)
    label_names = _label_names(settings, header)
    ignored = _ignored_names(settings, header)
    other_names = [name for name in header.names if name not in label_names and not is_unnamed(name)]
    judged_names = [name for name in other_names if name not in ignored]

    sample = take_sample(files, parsing, [*label_names, *judged_names], label_names)
    given_positive = None if settings.positive is None else [str(value) for value in settings.positive]
    labels = read_labels(sample, label_names, given_positive)
    bins = _suitable_bins(sample.scanned_rows, labels)
    verdicts, warnings = _judge_columns(other_names, sample, labels, bins, survey)
    test_sample = _sample_test_files(settings, label_names, verdicts)
    unused_folders = {
        name: verdict for name, verdict in verdicts.items() if name in survey.folder_columns and verdict.is_ignored
    }

    return Profile(
        rows=sample.scanned_rows,
        complete=sample.complete,
        value_count=sum(column.value_count for column in sample.scanned.values()),
        column_names=settings.columns,
        labels=labels,
        bins=bins,
        verdicts={name: verdict for name, verdict in verdicts.items() if name not in unused_folders},
        unused_folders=unused_folders,
        missing_markers=_missing_markers(parsing, verdicts, sample, test_sample),
        time_column=_time_column(verdicts, test_sample),
        warnings=folder_warnings + warnings,
    )


def _folder_columns(settings: DataSettings, files: Sequence[Path]) -> tuple[list[str], list[str]]:
    """Return the columns in which the training files' folders differ, and a warning for each that some file lacks."""
    test_files = [] if settings.test is None else list_inputs(settings.test, "--test")
    names = []
    warnings = []
    for name in partition_columns(files):
        outside = next((file for file in (*files, *test_files) if loose(name) not in folder_values(file)), None)
        if outside is None:
            names.append(name)
        else:
            warnings.append(
                f"The folders {quoted(f'{name}=...')} are not read as a column: {name_of(outside)} is in none."
            )
    return names, warnings


def _label_names(settings: DataSettings, header: ColumnNames) -> list[str]:
    """Return the labels as the file spells them, each once."""
    names = [header.names[header.require(label)] for label in settings.label]
    for name in names:
        if is_range(name):
            raise JobError(f"A job would read the label {quoted(name)} as a range of columns. Rename it.")
    return list(dict.fromkeys(names))


def _ignored_names(settings: DataSettings, header: ColumnNames) -> set[str]:
    names = set()
    for pattern in settings.ignore:
        for position in matches(header, pattern, "ignore"):
            names.add(header.names[position])
    return names


def _suitable_bins(rows: int, labels: Labels) -> int:
    """Return a number of bins that grows with the rows of the rarer class. Too many do less harm than too few."""
    positive_rate = float(np.nanmean(labels.targets[0])) if labels.binary else 0.5
    rarer_rows = rows * min(positive_rate, 1 - positive_rate)
    return int(np.clip(2 * np.cbrt(rarer_rows), _MIN_BINS, _MAX_BINS))


def _judge_columns(
    names: Sequence[str], sample: Sample, labels: Labels, bins: int, survey: Survey
) -> tuple[dict[str, Verdict], list[str]]:
    """Return the verdicts and the warnings. A column that was not sampled is one that the user asked to ignore."""
    verdicts = {}
    warnings = []
    for name in names:
        if name not in sample.scanned:
            verdicts[name] = Verdict(("ignore",), "as asked")
            continue
        column = sample.column(name)
        verdict = judge(column, labels.targets[0], bins, survey.format)
        verdicts[name] = verdict
        if verdict.warning:
            warnings.append(f"{quoted(name)} {verdict.warning}")
        if not verdict.is_ignored:
            warnings += _leak_warnings(column, verdict, labels)
    _check_for_features(verdicts, survey.source)
    return with_shared_ids(_resolve_conflicts(verdicts), sample), warnings


def _leak_warnings(column: SampledColumn, verdict: Verdict, labels: Labels) -> list[str]:
    """Return a warning for each label that the column alone predicts suspiciously well."""
    if "binned" in verdict.roles:
        groups = evidence.group_by_bin(column.numbers, _LEAK_BINS)
    else:
        groups = evidence.group_by_value(column.ids)

    warnings = []
    for label, target in zip(labels.names, labels.targets, strict=True):
        known = ~np.isnan(target)
        share = evidence.explained_share(groups[known], target[known])
        if share >= _LEAK_SHARE:
            warnings.append(
                f"{quoted(column.name)} gives the label {quoted(label)} away: alone, it explains {share:.0%} of it. "
                "If it is not known when a prediction is needed, leave it out with --ignore."
            )
    return warnings


def _check_for_features(verdicts: Mapping[str, Verdict], source: str) -> None:
    if any(verdict.is_feature for verdict in verdicts.values()):
        return
    message = f"{source} has no column to learn from."
    for name in list(verdicts)[:_MAX_REASONS_SHOWN]:
        message += f" {quoted(name)}: {verdicts[name].reason}."
    raise JobError(message)


def _resolve_conflicts(verdicts: Mapping[str, Verdict]) -> dict[str, Verdict]:
    """Keep only the first key, and bin a column only if the name of its bins is free."""
    resolved = {}
    has_key = False
    for name, verdict in verdicts.items():
        if "key" in verdict.roles:
            if has_key:
                verdict = dataclasses.replace(verdict, roles=("ignore",))
            has_key = True
        elif "binned" in verdict.roles and f"{name}_bin" in verdicts:
            verdict = dataclasses.replace(verdict, roles=("dense",), bins=None)
        resolved[name] = verdict
    return resolved


def _sample_test_files(
    settings: DataSettings, label_names: Sequence[str], verdicts: Mapping[str, Verdict]
) -> Sample | None:
    """Sample the labels, the features and the first ordered timestamp in the test files, if there are any."""
    if settings.test is None:
        return None
    features = [name for name, verdict in verdicts.items() if verdict.is_feature]
    names = [*label_names, *features]
    timestamp = _first_ordered_timestamp(verdicts)
    if timestamp is not None and timestamp not in names:
        names.append(timestamp)
    return take_sample(list_inputs(settings.test, "--test"), Parsing.of(settings), names, labels=[])


def _first_ordered_timestamp(verdicts: Mapping[str, Verdict]) -> str | None:
    for name, verdict in verdicts.items():
        if verdict.last_time is not None:
            return name
    return None


def _time_column(verdicts: Mapping[str, Verdict], test_sample: Sample | None) -> str | None:
    """Return the timestamp that orders the rows, unless a test row is older than the last training row."""
    name = _first_ordered_timestamp(verdicts)
    if name is None or test_sample is None:
        return name
    last_time = verdicts[name].last_time
    column = test_sample.column(name)
    if isinstance(last_time, str):
        test_times = column.present_text.to_pylist()
    else:
        test_times = column.numbers[column.present].tolist()
    return name if all(time >= last_time for time in test_times) else None


def _missing_markers(
    parsing: Parsing, verdicts: Mapping[str, Verdict], sample: Sample, test_sample: Sample | None
) -> list[str] | None:
    """Return the usual markers plus the words found among numbers, or None if there are no such words."""
    words: set[str] = set()
    for name, verdict in verdicts.items():
        if not verdict.is_numeric:
            continue
        words.update(sample.scanned[name].missing_markers)
        if test_sample is not None:
            words.update(test_sample.scanned[name].missing_markers)
    if not words:
        return None
    return [*parsing.markers, *sorted(words)]
