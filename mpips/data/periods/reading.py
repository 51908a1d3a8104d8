"""Parses periods with the columns and the transforms of the run's first period."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from mpips.data import notes, side_tables
from mpips.data.cache.entries import Notify, load_entries
from mpips.data.cache.entry import Entry
from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.cache.folder import Cache
from mpips.data.cache.rowset import RowSet, rowset_of
from mpips.data.cache.splits import EmptySide, hold_out
from mpips.data.columns.labels import check_labels
from mpips.data.columns.request import ParseRequest
from mpips.data.features.transforms import Transforms
from mpips.data.inputs import FileOrFrame, list_inputs
from mpips.data.periods import tidying
from mpips.data.periods.listing import PeriodFiles
from mpips.data.preparation import Prepared
from mpips.errors import JobError
from mpips.job.data import DEFAULT_CACHE, IN_MEMORY, DataSettings, is_frame
from mpips.job.section import as_list


@dataclass(frozen=True)
class Period:
    """A period's rows, in the cache."""

    on_disk: PeriodFiles
    rows: RowSet
    train: RowSet
    """`rows`, less those that `data.valid` holds out."""
    valid: RowSet | None
    """The rows that it holds out."""


class PeriodReader:
    """Reads a job's files as `transforms` say, so that a launch needs no earlier period."""

    def __init__(self, settings: DataSettings, transforms: Transforms, notify: Notify, warn: Notify) -> None:
        self._settings = settings
        self._transforms = _with_side_tables_of(settings, transforms)
        self._notify = notify
        self._warn = warn
        self._cache_folder = Path(settings.cache or DEFAULT_CACHE)
        self._cache = Cache(self._cache_folder)
        side_inputs = side_tables.inputs_of_job(settings)
        self._sides = side_tables.load(side_inputs, self._transforms.request, self._cache, notify)

    def without_training_rows(self) -> Prepared:
        """Return what a resumed run reads besides its periods."""
        side_tables.report(self._sides, self._warn)
        columns = self._transforms.request.columns
        longest_lists = {column.name: 0 for column in columns.lists}
        no_rows = RowSet((), columns, rows=0, uniform=True, fingerprint=Fingerprint(""), longest_lists=longest_lists)
        return Prepared(self._transforms, no_rows, self._own_files("valid"), self._own_files("test"), by_periods=True)

    def read(self, period: PeriodFiles, seed: int, *, quietly: bool) -> Period | None:
        """Return None if the period has no rows. `quietly` leaves out the warnings that were given before."""
        request = self._training_request()
        entries = self._load(list(period.files), request, quietly=quietly)
        if not any(entry.rows or entry.skipped for entry in entries):
            return None
        rows = self._checked_rows(entries, request, f"The period {period.name}", needs_all_labels=False)
        train = rows
        valid = None
        if "valid" in self._settings.splits:
            try:
                train, valid = hold_out(rows, "valid", self._settings.splits["valid"], rows.rows, seed, self._cache)
            except EmptySide:
                self._warn(f"The period {period.name} is too small to split for data.valid, so all of it is learned.")
        tidying.note_cached(self._cache_folder, period.path, [train])
        return Period(period, rows, train, valid)

    def _training_request(self) -> ParseRequest:
        request = self._transforms.request
        split_by = tuple(split.by for split in self._settings.splits.values() if split.by_column)
        return dataclasses.replace(request, columns=dataclasses.replace(request.columns, split_by=split_by))

    def _own_files(self, part: str) -> RowSet | None:
        source = getattr(self._settings, part)
        if source is None or part in self._settings.splits:
            return None
        request = self._transforms.request
        entries = self._load(list_inputs(source, f"data.{part}"), request, quietly=False)
        return self._checked_rows(entries, request, f"data.{part}", needs_all_labels=True)

    def _load(self, inputs: list[FileOrFrame], request: ParseRequest, *, quietly: bool) -> list[Entry]:
        entries = load_entries(inputs, request, self._cache, self._notify, sides=self._sides)
        if not quietly:
            notes.report_notes(entries, self._warn)
            notes.report_counts(entries, request.columns, self._notify)
            notes.report_unmatched(entries, request, self._sides, self._warn)
        return entries

    def _checked_rows(
        self, entries: list[Entry], request: ParseRequest, subject: str, *, needs_all_labels: bool
    ) -> RowSet:
        notes.require_rows(entries, subject)
        transforms = self._transforms
        check_labels(
            entries,
            request.columns,
            transforms.classes,
            transforms.binary,
            transforms.soft_labels,
            needs_all=needs_all_labels,
        )
        return rowset_of(entries, request.columns)


def _with_side_tables_of(settings: DataSettings, transforms: Transforms) -> Transforms:
    """Return the transforms with the side tables where the job has them now. Their rows may change from day to day."""
    request = transforms.request
    if [join.on for join in settings.joins] != [side.on for side in request.joins]:
        raise JobError("Cannot resume: data.join has other side tables than before. Use checkpoint.warm_start.")
    sides = []
    for join, side in zip(settings.joins, request.joins, strict=True):
        files = [IN_MEMORY] if is_frame(join.file) else as_list(join.file)
        sides.append(dataclasses.replace(side, files=tuple(files)))
    return dataclasses.replace(transforms, request=dataclasses.replace(request, joins=tuple(sides)))
