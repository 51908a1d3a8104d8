"""Gets input into the cache. The parsers, and with them pyarrow, are imported only for input that is not cached."""

from __future__ import annotations

import fnmatch
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from mpips.data import limits
from mpips.data.cache.entry import ABOUT, Entry, Extent, SideEntries
from mpips.data.cache.folder import Cache, digest_of, stamp
from mpips.data.columns.names import loose
from mpips.data.columns.parsing import Parsing
from mpips.data.columns.request import ParseRequest
from mpips.data.columns.roles import Survey
from mpips.data.inputs import FileOrFrame
from mpips.errors import JobError

if TYPE_CHECKING:
    from mpips.data.cache.joiner import Joiner

Notify = Callable[[str], None]
"""Shows the user one line."""

_ENTRY_VERSION = 3
"""Goes up when an entry's files change their format, so that older entries are not found."""
_MOST_THREADS = 16
_FIRST_FILES_ANNOUNCED = 5
_ANNOUNCE_EVERY_FILES = 100


def name_of(source: FileOrFrame) -> str:
    """Return what messages call a file or a frame."""
    if not isinstance(source, Path):
        return f"the {type(source).__name__}"
    if source.is_relative_to(Path.cwd()):
        return str(source.relative_to(Path.cwd()))
    return str(source)


def survey_inputs(
    inputs: Sequence[FileOrFrame],
    parsing: Parsing,
    names: list[str],
    cache: Cache,
    start: int = 0,
    rows: str = "training rows",
) -> Survey:
    """Return the columns of the first input that has any. Where each row names its own columns, return all inputs'.

    `names` are the columns that the job spells out. Callers that share the work give different values of `start`, so
    that each reads other files first. `rows` is what messages call the inputs' rows.
    """
    for source in inputs:
        first = _survey(source, parsing, names, cache)
        if first.widths:
            break
    else:
        raise JobError(f"There are no {rows}: {name_of(inputs[0])} is empty.")

    widths = dict(first.widths)
    if first.rows_name_columns:
        surveys = {}
        for turn in range(len(inputs)):
            number = (start + turn) % len(inputs)
            surveys[number] = _survey(inputs[number], parsing, names, cache)
        widths = _merged_widths([first, *(surveys[number] for number in range(len(inputs)))])
    else:
        later_surveys = (_survey(other, parsing, names, cache) for other in inputs)
        widths = _completed_widths(widths, names, later_surveys)
    if len(widths) > limits.COLUMNS:
        raise JobError(f"{name_of(source)} has {len(widths):,} columns, and the limit is {limits.COLUMNS:,}.")
    return Survey(name_of(source), first.format, widths, first.folder_columns)


def _completed_widths(widths: Mapping[str, int], names: Sequence[str], surveys: Iterator[Survey]) -> dict[str, int]:
    """Give each column without a value its width in the first survey that has one, or else 1.

    Only the columns that `names` may match are worth more surveys.
    """
    completed = {name: width or 1 for name, width in widths.items()}
    empty = [name for name, width in widths.items() if not width]
    unknown = {name for name in empty if any(_may_match(name, pattern) for pattern in names)}
    while unknown and (survey := next(surveys, None)):
        found = {loose(name): width for name, width in survey.widths.items() if width}
        known = {name: found[loose(name)] for name in unknown if loose(name) in found}
        completed |= known
        unknown -= known.keys()
    return completed


def _may_match(name: str, pattern: str) -> bool:
    return loose(name) == loose(pattern) or fnmatch.fnmatchcase(name.casefold(), pattern.casefold())


def _merged_widths(surveys: Sequence[Survey]) -> dict[str, int]:
    """Return all inputs' columns. Each has its width in the first input that has a value for it, or else 1."""
    widths: dict[str, int] = {}
    for survey in surveys:
        widths = survey.widths | widths
        widths |= {name: width for name, width in survey.widths.items() if not widths[name]}
    # A key that is always null in one file is no column if it holds objects in another.
    objects = {name[:end] for name in widths for end, character in enumerate(name) if character == "."}
    return {name: width or 1 for name, width in widths.items() if width or name not in objects}


def _survey(source: FileOrFrame, parsing: Parsing, names: list[str], cache: Cache) -> Survey:
    """Return one input's format and columns. A file's survey is cached, and so leaves out the file's name."""

    def read_survey() -> Survey:
        from mpips.data.formats.folder_columns import FolderColumns
        from mpips.data.formats.sources import open_source

        opened = open_source(source, name_of(source), parsing, names)
        folder_columns = opened.folder_columns() if isinstance(opened, FolderColumns) else []
        return Survey("", opened.format, opened.survey(), folder_columns)

    if not isinstance(source, Path):
        return read_survey()
    cache_name = f"survey-{digest_of(stamp(source), parsing, names)}"
    return Survey(**cache.value_for(cache_name, read_survey))


def load_entries(
    inputs: Sequence[FileOrFrame],
    request: ParseRequest,
    cache: Cache,
    notify: Notify,
    callers: int = 1,
    sides: SideEntries = (),
) -> list[Entry]:
    """Return each input's entry, and parse the inputs that have none. `callers` processes share the cores."""
    threads = min(max(usable_cores() // callers, 1), _MOST_THREADS)
    inputs_at_once = max(min(threads, len(inputs)), 1)
    loader = _Loader(request, sides, cache, _Progress(notify, len(inputs)), threads // inputs_at_once)
    with ThreadPoolExecutor(inputs_at_once) as pool:
        try:
            return list(pool.map(loader.load, inputs))
        finally:
            loader.stop.set()  # After an error or Ctrl-C, the other files need not be finished.


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Progress:
    """Announces the first few inputs that are parsed, and then one now and then. Threads share it."""

    def __init__(self, notify: Notify, input_count: int) -> None:
        self._notify = notify
        self._input_count = input_count
        self._started = 0
        self._lock = threading.Lock()

    def announce(self, name: str) -> None:
        with self._lock:
            self._started += 1
            if self._started > _FIRST_FILES_ANNOUNCED and self._started % _ANNOUNCE_EVERY_FILES != 0:
                return
            if self._input_count > 1:
                self._notify(f"Parsing {name} (file {self._started:,} of up to {self._input_count:,})")
            else:
                self._notify(f"Parsing {name}")


class _Loader:
    """Finds or writes the entries for one request. Several threads call `load` at once."""

    def __init__(
        self, request: ParseRequest, sides: SideEntries, cache: Cache, progress: _Progress, threads_per_input: int
    ) -> None:
        self.stop = threading.Event()
        self._request = request
        self._sides = sides
        self._joiner: Joiner | None = None
        self._joiner_lock = threading.Lock()
        self._cache = cache
        self._progress = progress
        self._threads_per_input = threads_per_input

    def load(self, source: FileOrFrame) -> Entry:
        folder = self._file_folder(source) if isinstance(source, Path) else self._frame_folder(source)
        about = json.loads((folder / ABOUT).read_text())
        extents = tuple(Extent(*extent) for extent in about.pop("extents"))
        return Entry(str(folder), name_of(source), extents=extents, **about)

    def _file_folder(self, path: Path) -> Path:
        """Return a file's entry folder. It is named after the file's stamp, so a hit needs no parsing."""
        stamp_before = stamp(path)

        def build(folder: Path) -> None:
            self._parse(path, folder)
            if stamp(path) != stamp_before:
                raise JobError(f"{name_of(path)} changed while it was read. Wait until it is complete.")

        return self._cache.folder_for(self._folder_name(stamp_before), build)

    def _frame_folder(self, frame: FileOrFrame) -> Path:
        """Return a frame's entry folder. A frame has no stamp, so it is always parsed, and named after its content."""

        def build(folder: Path) -> str:
            return self._folder_name(self._parse(frame, folder))

        return self._cache.folder_by_content(build)

    def _folder_name(self, source_digest: str) -> str:
        """Name an entry after all that decides its content: its source, the request, and the side tables' entries."""
        side_names = [Path(entry.folder).name for side in self._sides for entry in side.entries]
        return f"rows-{digest_of(_ENTRY_VERSION, source_digest, self._request, side_names)}"

    def _shared_joiner(self) -> Joiner:
        """Load the side tables into memory, when the first input needs them."""
        from mpips.data.cache.joiner import Joiner

        with self._joiner_lock:
            if self._joiner is None:
                self._joiner = Joiner(self._request, self._sides)
            return self._joiner

    def _parse(self, source: FileOrFrame, folder: Path) -> str:
        from mpips.data.cache.writer import write_entry

        name = name_of(source)
        self._progress.announce(name)
        joiner = self._shared_joiner()
        return write_entry(source, name, self._request, joiner, folder, self._threads_per_input, self.stop)
