"""What to take from a file.

These dataclasses are saved in checkpoints and hashed into cache names, so their fields' names and order must stay.
A new field needs a default. In `Columns` and its parts, it also needs the metadata `_OPTIONAL`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpips.data.columns.layout import RecordLayout, section_after
from mpips.data.columns.parsing import Parsing

DEFAULT_SEPARATOR = "|"

FIRST_ID_RULE = 1
"""The rule of a saved request that names none."""
NEWEST_ID_RULE = 2

_OPTIONAL = {"optional": True}
"""Marks a field that counts in a fingerprint only if it differs from its default, so that older runs can resume."""


@dataclass(frozen=True)
class DenseField:
    """How to read a dense column."""

    name: str
    width: int
    log: bool
    """Whether the cache holds the signed log1p, so that no step has to compute it."""
    max_len: int | None = field(default=None, metadata=_OPTIONAL)
    """If set, it equals the width, and the column is a sequence of any length, which is cut or padded to it."""
    separator: str = field(default=DEFAULT_SEPARATOR, metadata=_OPTIONAL)


@dataclass(frozen=True)
class ListField:
    """How to read a list column."""

    name: str
    separator: str
    max_len: int | None
    weighted: bool


@dataclass(frozen=True)
class Columns:
    """The columns to read, by role."""

    labels: tuple[str, ...]
    positive: tuple[str, ...] | None
    """The label values that count as 1, as `label_value` spells them."""
    weight: str | None
    key: str | tuple[str, ...] | None
    """A tuple only if there are several."""
    dense: tuple[DenseField, ...]
    binned: tuple[str, ...]
    sparse: tuple[str, ...]
    lists: tuple[ListField, ...]
    split_by: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """When predicting, the label and weight columns. They are not read, and a file may leave them out."""
    gauc_by: str | None = None
    times: tuple[str, ...] = field(default=(), metadata=_OPTIONAL)
    """The columns that splits at a point in time go by."""
    number_labels: tuple[str, ...] = field(default=(), metadata=_OPTIONAL)
    """The labels that `positive` does not apply to."""

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Columns:
        dense = [DenseField(**column) for column in saved["dense"]]
        lists = [ListField(**column) for column in saved["lists"]]
        return cls(**_with_tuples({**saved, "dense": dense, "lists": lists}))

    def positive_of(self, label: str) -> tuple[str, ...] | None:
        return None if label in self.number_labels else self.positive

    @property
    def fingerprinted(self) -> object:
        """What a fingerprint of rows holds of these columns, as JSON values."""
        return _without_idle_options(self)

    def sparse_word(self, column: str) -> int:
        """Return where a record holds a sparse column's id."""
        return int(self.layout.sparse.start) + self.sparse.index(column)

    @property
    def logged_words(self) -> np.ndarray:
        """Where a record holds a signed log1p."""
        takes_log = [column.log for column in self.dense for _ in range(column.width)]
        return self.layout.dense.start + np.flatnonzero(takes_log)

    @property
    def key_names(self) -> tuple[str, ...]:
        if isinstance(self.key, str):
            return (self.key,)
        return self.key or ()

    @property
    def numeric(self) -> list[str]:
        """The names of the columns that hold numbers."""
        names = list(self.labels)
        if self.weight:
            names.append(self.weight)
        names += [column.name for column in self.dense]
        names += self.binned
        return names

    @property
    def required(self) -> list[str]:
        """The distinct names that a file must have: all but the keys."""
        list_names = [column.name for column in self.lists]
        return list(dict.fromkeys([*self.numeric, *self.sparse, *list_names, *self.groupings, *self.times]))

    @property
    def groupings(self) -> list[str]:
        """The id columns that splits and metrics go by. They follow the sparse columns in a record."""
        names = list(self.split_by)
        if self.gauc_by:
            names.append(self.gauc_by)
        return names

    @property
    def layout(self) -> RecordLayout:
        labels = slice(0, len(self.labels))
        weight = section_after(labels, 0 if self.weight is None else 1)
        dense = section_after(weight, sum(column.width for column in self.dense))
        binned = section_after(dense, len(self.binned))
        times = section_after(binned, len(self.times))
        sparse = section_after(times, len(self.sparse))
        groupings = section_after(sparse, len(self.groupings))
        lists = section_after(groupings, len(self.lists) + 1 if self.lists else 0)
        item_words = 2 if any(column.weighted for column in self.lists) else 1
        return RecordLayout(labels, weight, dense, binned, times, sparse, groupings, lists, item_words)


@dataclass(frozen=True)
class SideTable:
    """How to read one `[[data.join]]`."""

    files: tuple[str, ...]
    """Absolute paths or globs, or IN_MEMORY."""
    on: str
    parsing: Parsing
    format: str
    names: tuple[str, ...]
    """The columns that come from this table, as the job spells them."""
    number: int | None = None
    """Its number in the job, in a request that may leave out other side tables."""

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> SideTable:
        parsing = Parsing(**_with_tuples(saved["parsing"]))
        return cls(**_with_tuples({**saved, "parsing": parsing}))


@dataclass(frozen=True)
class ParseRequest:
    """All that decides what a file's cache entry holds, besides the file."""

    parsing: Parsing
    columns: Columns
    trained_format: str
    """The format of the training files. It decides where a file is too short for its format to be detected."""
    id_rule: int = NEWEST_ID_RULE
    """Which rule turns values into ids. A run keeps the rule that it was first trained with."""
    joins: tuple[SideTable, ...] = ()

    @property
    def joins_by_number(self) -> dict[int, SideTable]:
        """The side tables, by the N of their keys data.join.N."""
        return {place if side.number is None else side.number: side for place, side in enumerate(self.joins)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> ParseRequest:
        parsing = Parsing(**_with_tuples(saved["parsing"]))
        columns = Columns.from_dict(saved["columns"])
        joins = tuple(SideTable.from_dict(side) for side in saved.get("joins", ()))
        return cls(parsing, columns, saved["trained_format"], saved.get("id_rule", FIRST_ID_RULE), joins)


def _without_idle_options(value: object) -> object:
    """Return dataclasses as dicts, without the optional fields that have their defaults."""
    if isinstance(value, tuple):
        return [_without_idle_options(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    kept = {}
    for member in dataclasses.fields(value):
        item = getattr(value, member.name)
        if member.metadata != _OPTIONAL or item != member.default:
            kept[member.name] = _without_idle_options(item)
    return kept


def _with_tuples(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the lists that JSON made of a dataclass's tuples back into tuples."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}
