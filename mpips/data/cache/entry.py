"""A cache entry: the folder that holds the parsed rows of one file or frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mpips.data.columns.request import Columns
from mpips.errors import JobError

RECORDS = "records.bin"
"""One record for each row, as `RecordLayout` describes, packed as the entry's extents say."""
LIST_ITEMS = "lists.bin"
"""The items of the list columns, row after row."""
KEYS = "keys.arrow"
"""The key columns, as Arrow streams."""
ABOUT = "entry.json"
"""The fields of `Entry`, but for `folder` and `source`."""


class Extent(NamedTuple):
    """Consecutive rows of a file of records, which are all packed alike."""

    rows: int
    forms: str
    """A letter of `forms.py` for each word of a record."""


@dataclass(frozen=True)
class Entry:
    """What parsing one file found. It is saved beside the file's rows."""

    folder: str
    source: str
    """What messages call the file or frame."""
    format: str
    rows: int
    extents: tuple[Extent, ...]
    list_items: int
    digest: str
    """A digest of the parsed content. The same rows have the same digest, whatever their path and format."""
    former_digest: str
    """The digest for `Fingerprint.former_text`."""
    uniform: bool
    """Whether every row has weight 1 and all its labels."""
    has_keys: bool
    label_values: dict[str, dict[str, str]]
    """For each label, its first distinct values and the line on which each first occurs."""
    missing_labels: dict[str, int]
    """For each label, how many rows lack it."""
    longest_lists: list[int]
    """For each list column, the most ids in any row."""
    skipped: int
    """How many bad rows were left out."""
    notes: list[str]
    """Lines for the user, each to follow the file's name. A line that several files have is shown once."""
    rounded_ids: dict[str, str] = field(default_factory=dict)
    """For each column whose ids have lost digits, one such id."""
    ambiguous_dates: dict[str, str] = field(default_factory=dict)
    """For each id column with dates like 01/02/2024, one such date."""
    fractions: dict[str, list[str]] = field(default_factory=dict)
    """For each id column with numbers like 2.5 or 2.50, the first distinct ones."""
    unmatched: list[int] = field(default_factory=list)
    """For each side table, how many rows found no row in it."""

    @property
    def part(self) -> "Part":
        return Part(self.folder, self.rows, self.list_items, self.has_keys, self.extents)


@dataclass(frozen=True)
class SideRows:
    """The entries of one side table, and what they hold."""

    entries: Sequence[Entry]
    columns: Columns


SideEntries = Sequence[SideRows]
"""The side table of each of a request's joins."""


@dataclass(frozen=True)
class Part:
    """The fields of an entry that reading its rows needs."""

    folder: str
    rows: int
    list_items: int
    has_keys: bool
    extents: tuple[Extent, ...] = ()
    """Empty for a copy of rows, whose records are not packed."""


def damaged(path: str | Path) -> JobError:
    """Return the error for a cached file that is gone or has the wrong size."""
    return JobError(
        f"The data cache at {path} is missing or cut short. Every rank must see the folder data.cache, and it must "
        "stay while a job runs. Run the job again, which parses the data anew."
    )
