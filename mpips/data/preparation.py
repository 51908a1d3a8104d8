"""From the [data] section to rows that every rank can read."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from mpips.data import notes, side_tables
from mpips.data.cache.entries import Notify, load_entries, survey_inputs
from mpips.data.cache.entry import Entry, SideEntries
from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.cache.folder import Cache, digest_of
from mpips.data.cache.rowset import RowSet, rowset_of
from mpips.data.cache.splits import hold_out
from mpips.data.columns.joins import joined_survey, plan_joins
from mpips.data.columns.labels import check_labels, training_classes
from mpips.data.columns.names import listing
from mpips.data.columns.parsing import Parsing, refuse_idle_parsing
from mpips.data.columns.request import NEWEST_ID_RULE, Columns, ParseRequest
from mpips.data.columns.roles import ColumnRoles, Survey, assign_roles, named_columns
from mpips.data.features import fractions, serial_dates
from mpips.data.features.fit import fit
from mpips.data.features.transforms import Statistics, Transforms
from mpips.data.inputs import FileOrFrame, list_inputs
from mpips.data.periods.listing import list_periods
from mpips.errors import JobError, suggest
from mpips.job.data import DEFAULT_CACHE, PARTS, DataSettings, DataSource, Split, checked_source
from mpips.job.settings import loss_of
from mpips.schema import Schema

Loss = str | Mapping[str, str]
"""The value of `train.loss`."""


@dataclass(frozen=True)
class Prepared:
    """A job's rows, and the transforms that were fitted on its training rows."""

    transforms: Transforms
    train: RowSet
    valid: RowSet | None
    test: RowSet | None
    by_periods: bool = False
    """Whether the job has `data.periods`. Then `train` is only the first period, or on a resume has no rows."""

    @property
    def fingerprints(self) -> dict[str, Fingerprint]:
        """Identify the rows of each part, so that a resume notices if they have changed. Periods have their own."""
        if self.by_periods:
            return {}
        return {name: rows.fingerprint for name, rows in self.parts.items()}

    @property
    def parts(self) -> dict[str, RowSet]:
        """The parts that the job has."""
        parts = {"train": self.train, "valid": self.valid, "test": self.test}
        return {name: rows for name, rows in parts.items() if rows}

    def with_parts(self, parts: Mapping[str, RowSet]) -> "Prepared":
        return dataclasses.replace(self, train=parts["train"], valid=parts.get("valid"), test=parts.get("test"))


@dataclass(frozen=True)
class Parsed:
    """The rows of a job's files, before any are held out."""

    settings: DataSettings
    cache: Cache
    roles: ColumnRoles
    request: ParseRequest
    """How to read any file but a training file."""
    binary: tuple[bool, ...]
    classes: tuple[tuple[str, ...], ...]
    parts: dict[str, RowSet]
    """The rows of train, and of valid and test where they have files of their own."""

    def held_out(self, rows: RowSet, seed: int) -> dict[str, RowSet]:
        """Split the training rows into train and the parts that the job holds out."""
        parts = {"train": rows}
        for part, split in self.settings.splits.items():
            kept, held_out = hold_out(parts["train"], part, split, rows.rows, seed, self.cache)
            parts["train"] = kept
            parts[part] = held_out
        return parts

    def fitted(self, parts: Mapping[str, RowSet]) -> Prepared:
        """Fit the transforms on `parts["train"]`, and return them with the parts."""
        transforms = Transforms(
            schema=self.roles.schema,
            request=self.request,
            binary=self.binary,
            classes=self.classes,
            statistics=self._statistics(parts["train"]),
            standardized=self.roles.standardized,
            bins=self.roles.bins,
            soft_labels=self.settings.soft_labels,
        )
        return Prepared(transforms, parts["train"], parts.get("valid"), parts.get("test"))

    def _statistics(self, train: RowSet) -> Statistics:
        name = f"fit-{digest_of(train.fingerprint.text, self.roles.standardized, self.roles.bins)}"
        statistics = Statistics.from_dict(self.cache.value_for(name, lambda: fit(train, self.roles)))
        if self.settings.dense_fill is None:
            return statistics
        return dataclasses.replace(statistics, means=_fill_values(self.settings.dense_fill, self.roles.columns))


def prepare(
    settings: DataSettings,
    *,
    loss: Loss,
    seed: int,
    notify: Notify,
    warn: Notify | None = None,
    id_rule: int = NEWEST_ID_RULE,
) -> Prepared:
    """Parse what is not cached, hold rows out, and fit the transforms on the rest."""
    parsed = parse(settings, loss=loss, notify=notify, warn=warn, id_rule=id_rule)
    parts = parsed.parts | parsed.held_out(parsed.parts["train"], seed)
    return parsed.fitted(parts)


def parse(
    settings: DataSettings, *, loss: Loss, notify: Notify, warn: Notify | None = None, id_rule: int = NEWEST_ID_RULE
) -> Parsed:
    """Parse what is not cached, and check the rows against the settings. `warn` is `notify` by default."""
    warn = warn or notify
    plan = _plan_parsing(settings, id_rule, loss)
    columns = plan.roles.columns
    binary = tuple(loss_of(loss, label) == "logloss" for label in columns.labels)
    _check_loss(settings, loss, columns.labels, binary)
    if plan.roles.unused:
        notify(f"Unused columns: {listing(plan.roles.unused)}")

    sides = plan.load_sides(notify)
    side_tables.report(sides, warn)
    entries = {}
    formats: set[str] = set()
    for part, inputs in plan.inputs.items():
        entries[part] = load_entries(inputs, plan.request_for(part), plan.cache, notify, sides=sides)
        formats |= _formats_of(entries[part])
    refuse_idle_parsing(dict(settings), formats)

    notes.report_notes(list(itertools.chain(*entries.values())), warn)
    notes.report_leaks(plan.inputs, entries, warn)
    rowsets = {}
    for part, part_entries in entries.items():
        notes.report_linked_twice(plan.inputs[part], part_entries, part, warn)
        notes.report_counts(part_entries, columns, notify)
        notes.report_unmatched(part_entries, plan.train_request, sides, warn)
        notes.require_rows(part_entries, f"data.{part}")
        rowsets[part] = rowset_of(part_entries, plan.request_for(part).columns)

    classes = training_classes(entries["train"], columns)
    for part_entries in entries.values():
        check_labels(part_entries, columns, classes, binary, settings.soft_labels)
    notes.report_short_lists(entries["train"], columns, notify)
    return Parsed(settings, plan.cache, plan.roles, plan.other_request, binary, classes, rowsets)


def fill_cache(
    settings: DataSettings,
    *,
    share: tuple[int, int] = (0, 1),
    notify: Notify,
    id_rule: int = NEWEST_ID_RULE,
    loss: Loss = "logloss",
) -> None:
    """Parse one caller's share of the files.

    `share` is this caller's number and the number of callers. The files of all parts are dealt to the callers in turn.
    """
    caller, callers = share
    plan = _plan_parsing(settings, id_rule, loss, caller)
    sides = plan.load_sides(notify)
    files_before = 0
    for part, inputs in plan.inputs.items():
        files = [source for source in inputs if isinstance(source, Path)]
        first = (caller - files_before) % callers
        busy_callers = min(callers, max(len(files), 1))
        load_entries(files[first::callers], plan.request_for(part), plan.cache, notify, busy_callers, sides)
        files_before += len(files)


def schema_if_unlabeled(settings: DataSettings, caller: int = 0) -> Schema | None:
    """Return what a model would get without `data.label`, or None if the data has a label. This parses no rows."""
    inputs = list_inputs(settings.train, "data.train")
    survey = joined_survey(*_surveys(settings, inputs, side_tables.inputs_of_job(settings), caller))
    if any(survey.header.find(label) is not None for label in settings.label):
        return None
    return assign_roles(settings.model_copy(update={"label": []}), survey).schema


def input_files(settings: DataSettings) -> list[Path]:
    """Return all the files that a job reads its rows from, side tables included."""
    groups = [*_inputs_by_part(settings).values(), *side_tables.inputs_of_job(settings)]
    if settings.periods is not None:
        groups += [period.files for period in list_periods(settings.periods)]
    return [source for source in itertools.chain(*groups) if isinstance(source, Path)]


def side_files(transforms: Transforms, overrides: Mapping[str, object]) -> list[Path]:
    """Return the files that `prepare_like` reads besides its source."""
    groups = side_tables.inputs_of_model(transforms.request, overrides)
    return [source for source in itertools.chain(*groups) if isinstance(source, Path)]


def prepare_like(
    transforms: Transforms,
    source: DataSource,
    *,
    cache: Path,
    labels: bool,
    notify: Notify,
    warn: Notify | None = None,
    overrides: Mapping[str, object] = MappingProxyType({}),
) -> RowSet:
    """Read new data as the training data was read. Without `labels`, every input row is a row of the result."""
    warn = warn or notify
    try:
        source = checked_source(source)
    except ValueError as error:
        raise JobError(f"The data {error}.") from None
    side_inputs = side_tables.inputs_of_model(transforms.request, overrides)
    overrides = side_tables.without_files(transforms.request, overrides)
    request = dataclasses.replace(transforms.request, parsing=transforms.request.parsing.overridden(overrides))
    if not labels:
        if overrides.get("on_bad_row") == "skip":
            raise JobError('data.on_bad_row = "skip" cannot be used here, since every input row must get a score.')
        request = _for_predicting(request)

    sides = side_tables.load(side_inputs, request, Cache(cache), notify)
    side_tables.report(sides, warn)
    entries = load_entries(list_inputs(source, "--data"), request, Cache(cache), notify, sides=sides)
    refuse_idle_parsing(overrides, _formats_of(entries))
    notes.report_notes(entries, warn)
    side_entries = [entry for side in sides for entry in side.entries]
    for warning in fractions.on_padding([*entries, *side_entries], transforms):
        warn(warning)
    notes.report_counts(entries, request.columns, notify)
    notes.report_unmatched(entries, request, sides, warn)
    if labels:
        notes.require_rows(entries, "The data")
    check_labels(entries, request.columns, transforms.classes, transforms.binary, transforms.soft_labels)
    rows = rowset_of(entries, request.columns)
    for warning in serial_dates.on_serial_dates(rows, transforms):
        warn(warning)
    return rows


@dataclass(frozen=True)
class _ParsePlan:
    """What a job's [data] section asks to have parsed, and how."""

    cache: Cache
    roles: ColumnRoles
    inputs: dict[str, list[FileOrFrame]]
    """The inputs of train, and of valid and test where they have their own."""
    side_inputs: side_tables.SideInputs
    train_request: ParseRequest

    def load_sides(self, notify: Notify) -> SideEntries:
        return side_tables.load(self.side_inputs, self.train_request, self.cache, notify)

    @property
    def other_request(self) -> ParseRequest:
        """The request for all other files. They are never split, so they need no column to split by."""
        columns = dataclasses.replace(self.train_request.columns, split_by=(), times=())
        return dataclasses.replace(self.train_request, columns=columns)

    def request_for(self, part: str) -> ParseRequest:
        return self.train_request if part == "train" else self.other_request


def _plan_parsing(settings: DataSettings, id_rule: int, loss: Loss, caller: int = 0) -> _ParsePlan:
    """List the inputs, survey the training inputs, and give their columns roles."""
    cache = Cache(Path(settings.cache or DEFAULT_CACHE))
    inputs = _inputs_by_part(settings)
    side_inputs = side_tables.inputs_of_job(settings)
    survey, side_surveys = _surveys(settings, inputs["train"], side_inputs, caller)
    roles = assign_roles(settings, joined_survey(survey, side_surveys))
    number_labels = tuple(label for label in roles.columns.labels if loss_of(loss, label) == "mse")
    if settings.positive is not None and number_labels != roles.columns.labels:
        roles = dataclasses.replace(roles, columns=dataclasses.replace(roles.columns, number_labels=number_labels))
    joins = plan_joins(settings, roles.columns, survey, side_surveys)
    request = ParseRequest(Parsing.of(settings), roles.columns, survey.format, id_rule, joins)
    return _ParsePlan(cache, roles, inputs, side_inputs, request)


def _surveys(
    settings: DataSettings, inputs: Sequence[FileOrFrame], side_inputs: side_tables.SideInputs, caller: int
) -> tuple[Survey, Sequence[Survey]]:
    """Survey the training inputs, and each side table."""
    cache = Cache(Path(settings.cache or DEFAULT_CACHE))
    survey = survey_inputs(inputs, Parsing.of(settings), named_columns(settings), cache, start=caller)
    return survey, side_tables.survey(side_inputs, settings, cache)


def _check_loss(settings: DataSettings, loss: Loss, labels: Sequence[str], binary: Sequence[bool]) -> None:
    """Raise JobError if `train.loss` does not fit the labels, or leaves a key of [data] idle."""
    if labels and not isinstance(loss, str):
        for name in loss:
            if name not in labels:
                raise JobError(f'train.loss: "{name}" is not in data.label.{suggest(name, labels)}')
    for key in ("gauc_by", "soft_labels"):
        if getattr(settings, key) and labels and not any(binary):
            raise JobError(f'data.{key} has no effect with train.loss = "mse", since it needs yes/no labels.')


def _inputs_by_part(settings: DataSettings) -> dict[str, list[FileOrFrame]]:
    inputs = {}
    for part in PARTS:
        source = getattr(settings, part)
        if source is not None and not isinstance(source, Split):
            inputs[part] = list_inputs(source, f"data.{part}")
    return inputs


def _for_predicting(request: ParseRequest) -> ParseRequest:
    """Return a request that reads no label or weight, and that skips no row."""
    optional = request.columns.labels
    if request.columns.weight:
        optional += (request.columns.weight,)
    columns = dataclasses.replace(
        request.columns, labels=(), positive=None, weight=None, gauc_by=None, optional=optional
    )
    parsing = dataclasses.replace(request.parsing, on_bad_row="error")
    return dataclasses.replace(request, parsing=parsing, columns=columns)


def _formats_of(entries: Sequence[Entry]) -> set[str]:
    return {entry.format for entry in entries if entry.rows}


def _fill_values(fill: float, columns: Columns) -> tuple[float, ...]:
    """Return `data.dense_fill` for each dense number, as its signed log1p where the cache holds that."""
    logged_fill = math.copysign(math.log1p(abs(fill)), fill)
    values = []
    for column in columns.dense:
        value = logged_fill if column.log else fill
        values += [value] * column.width
    return tuple(values)
