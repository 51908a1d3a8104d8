"""Samples of the ids that training saw, by which new rows can be told to have mostly other ids.

A sample holds every distinct id whose hash is at most a limit, and the limit is halved until the sample is small. So
for any id under the limit, the sample says for certain whether training saw it.
"""

from __future__ import annotations

import base64
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpips.data.cache.entry import LIST_ITEMS
from mpips.data.cache.folder import Cache
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.request import Columns
from mpips.data.features.transforms import Transforms
from mpips.kernels.jit import kernel
from mpips.kernels.mix import mix
from mpips.schema import MISSING_ID

SavedSamples = Mapping[str, Any]
"""For each id column, its `_Sample` as JSON values."""

_MISSING = np.uint64(MISSING_ID)
_ONE = np.uint64(1)
_NO_LIMIT = 2**64 - 1
_SLOTS_OF_ALL_COLUMNS = 1 << 18
_FEWEST_SLOTS = 1 << 7
_MOST_SLOTS = 1 << 12
_EARLY_SHARE = 0.8
"""The training rows after this share are the late rows. They show how many new ids are normal for a column."""
_LEAST_RECURRING_SHARE = 0.3
"""A column whose late ids recur less often is new by nature, like a request id or a date."""
_FEWEST_EXPECTED = 10
"""New rows are judged only if they should have had this many uses of seen ids."""

# The words of a slot in a hash table of sampled ids. A slot without uses is free.
_HASH = 0
_USES = 1
_EARLY_USES = 2
_SLOT_WORDS = 3


@dataclass(frozen=True)
class _Sample:
    limit: int
    hashes: np.ndarray
    recurring_share: float
    """The share of the late rows' ids that the early rows have too."""

    def saved(self) -> dict[str, Any]:
        text = base64.b64encode(self.hashes.astype("<u8").tobytes()).decode()
        return {"limit": self.limit, "hashes": text, "recurring_share": self.recurring_share}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> _Sample:
        hashes = np.frombuffer(base64.b64decode(saved["hashes"]), "<u8")
        return cls(saved["limit"], hashes, saved["recurring_share"])

    def widened(self, others: Sequence[_Sample]) -> _Sample:
        """Return a sample in which the ids of `others` count as seen too."""
        limit = min(sample.limit for sample in (self, *others))
        hashes = np.unique(np.concatenate([sample.hashes for sample in (self, *others)]))
        while np.count_nonzero(hashes <= np.uint64(limit)) > _MOST_SLOTS:  # Or a year of days would add up.
            limit //= 2
        return _Sample(limit, hashes[hashes <= np.uint64(limit)], self.recurring_share)


@dataclass(frozen=True)
class _Uses:
    """How often some rows use each id of a column whose hash is at most `limit`."""

    limit: int
    hashes: np.ndarray
    uses: np.ndarray
    early_uses: np.ndarray


@dataclass(frozen=True)
class _Cached:
    samples: SavedSamples


def sample_training_ids(train: RowSet, cache: Cache) -> SavedSamples:
    """Return a sample of each sparse or list column."""

    def compute() -> _Cached:
        samples = {}
        for name, counted in _count_uses(train, {}).items():
            late_uses = counted.uses - counted.early_uses
            recurring = late_uses[counted.early_uses > 0].sum()
            recurring_share = float(recurring / max(late_uses.sum(), 1))
            samples[name] = _Sample(counted.limit, np.sort(counted.hashes), recurring_share).saved()
        return _Cached(samples)

    return cache.value_for(f"ids-{train.fingerprint.text}", compute)["samples"]


def carried_over(samples: SavedSamples, old: Transforms) -> SavedSamples:
    """Return the samples of a warm start, whose model has seen the ids of `old` too."""
    carried = {}
    for name, saved in samples.items():
        if name in old.seen_ids:
            carried[name] = _Sample.restored(saved).widened([_Sample.restored(old.seen_ids[name])]).saved()
        elif name not in old.schema.names:
            carried[name] = saved
        # Otherwise the old model has ids of which there is no sample, so no id is known to be unseen.
    return carried


def mostly_unseen(rows: RowSet, transforms: Transforms) -> list[str]:
    """Return the columns in which seen ids are less than half as common as they were in the late training rows."""
    samples = _samples_of_tables(transforms)
    samples = {name: sample for name, sample in samples.items() if sample.recurring_share >= _LEAST_RECURRING_SHARE}
    if not samples:
        return []
    counts = _count_uses(rows, {name: sample.limit for name, sample in samples.items()})
    return [name for name, sample in samples.items() if _is_mostly_unseen(counts[name], sample)]


class Sighting(enum.IntEnum):
    """Whether training saw an id. A sample tells only for the ids under its limit."""

    UNKNOWN = 0
    UNSEEN = 1
    SEEN = 2


def sightings(column: str, ids: np.ndarray, transforms: Transforms) -> np.ndarray:
    """Return a `Sighting` for each id of a column."""
    found = np.full(len(ids), Sighting.UNKNOWN)
    if column in transforms.seen_ids:
        sample = _Sample.restored(transforms.seen_ids[column])
        hashes = _hashes_of(ids)
        found[hashes <= np.uint64(sample.limit)] = Sighting.UNSEEN
        found[np.isin(hashes, sample.hashes)] = Sighting.SEEN
    return found


def _samples_of_tables(transforms: Transforms) -> dict[str, _Sample]:
    """Return each column's sample, widened by the columns that share its tables."""
    own = {name: _Sample.restored(saved) for name, saved in transforms.seen_ids.items()}
    table_of = {column.name: column.ids_of for column in (*transforms.schema.singles, *transforms.schema.lists)}
    by_table: dict[str, list[_Sample]] = {}
    for name, sample in own.items():
        by_table.setdefault(table_of[name], []).append(sample)
    return {name: sample.widened(by_table[table_of[name]]) for name, sample in own.items()}


def _is_mostly_unseen(counted: _Uses, sample: _Sample) -> bool:
    is_seen = np.isin(counted.hashes, sample.hashes)
    usual = sample.recurring_share
    if not _is_far_below(counted.uses[is_seen].sum(), usual * counted.uses.sum()):
        return False
    if counted.limit == _NO_LIMIT:
        return True
    # In a sample, one common id can outweigh all others by chance, so the distinct ids must agree.
    return _is_far_below(is_seen.sum(), usual * len(is_seen))


def _is_far_below(found: float, expected: float) -> bool:
    return bool(expected >= _FEWEST_EXPECTED and found < expected / 2)


def _id_columns(columns: Columns) -> list[str]:
    return [*columns.sparse, *(column.name for column in columns.lists)]


def _count_uses(rows: RowSet, first_limits: Mapping[str, int]) -> dict[str, _Uses]:
    """Scan the rows, and count the uses of a sample of each id column."""
    names = _id_columns(rows.columns)
    if not names:
        return {}
    slots = _MOST_SLOTS
    while slots > _FEWEST_SLOTS and slots * len(names) > _SLOTS_OF_ALL_COLUMNS:
        slots //= 2
    counters = {name: _Counter(slots, first_limits.get(name, _NO_LIMIT)) for name in names}

    layout = rows.columns.layout
    part_stops = np.cumsum([part.rows for part in rows.parts])
    early_rows_left = int(rows.rows * _EARLY_SHARE)
    for numbers, records in rows.scan():
        early_rows = min(early_rows_left, len(records))
        early_rows_left -= early_rows
        for name, ids in zip(rows.columns.sparse, records[:, layout.sparse].T, strict=True):
            counters[name].add(ids, early_rows)
        items = _list_items(rows, int(np.searchsorted(part_stops, numbers[0], side="right")))
        bounds = records[:, layout.lists].view(np.int64)
        for number, column in enumerate(rows.columns.lists):
            lengths = bounds[:, number + 1] - bounds[:, number]
            first_positions = np.cumsum(lengths) - lengths
            positions = np.repeat(bounds[:, number] - first_positions, lengths) + np.arange(lengths.sum())
            counters[column.name].add(items[positions, 0], int(lengths[:early_rows].sum()))
    return {name: counter.counted() for name, counter in counters.items()}


class _Counter:
    """Counts one column's sampled ids in a hash table, which is kept at most half full."""

    def __init__(self, slots: int, limit: int) -> None:
        self._table = np.zeros((slots, _SLOT_WORDS), np.uint64)
        self._limit = limit
        self._size = 0

    def add(self, ids: np.ndarray, early: int) -> None:
        """Count some ids, of which the first `early` are in early rows."""
        ids = np.ascontiguousarray(ids)
        done = 0
        while done < len(ids):
            done, self._size = _add_uses(ids, done, early, np.uint64(self._limit), self._table, self._size)
            while 2 * self._size > len(self._table):
                self._limit //= 2
                self._size = _keep_up_to(self._table, np.uint64(self._limit))

    def counted(self) -> _Uses:
        filled = self._table[self._table[:, _USES] > 0]
        return _Uses(self._limit, filled[:, _HASH], filled[:, _USES], filled[:, _EARLY_USES])


def _list_items(rows: RowSet, part_number: int) -> np.ndarray:
    """Return a part's list items as a read-only [items, words]."""
    part = rows.parts[part_number]
    shape = (part.list_items, rows.columns.layout.item_words)
    if not part.list_items:
        return np.frombuffer(b"", np.uint64).reshape(shape)
    return np.asarray(np.memmap(Path(part.folder, LIST_ITEMS), np.uint64, "r", shape=shape))


@kernel
def _hashes_of(ids: np.ndarray) -> np.ndarray:
    hashes = np.empty_like(ids)
    for position in range(len(ids)):
        hashes[position] = mix(ids[position])
    return hashes


@kernel
def _add_uses(
    ids: np.ndarray, start: int, early: int, limit: np.uint64, table: np.ndarray, size: int
) -> tuple[int, int]:
    """Count the ids from `start` on, until the table is over half full. Return where that was, and the table's size."""
    last_slot = np.uint64(len(table) - 1)
    sampled = np.empty(len(ids), np.uint32)
    count = np.uint64(0)
    for position in range(start, len(ids)):
        id_ = ids[np.uint64(position)]
        sampled[count] = position
        count += np.uint64((mix(id_) <= limit) & (id_ != _MISSING))  # A branch here would be hard to predict.
    for position in sampled[:count]:
        hashed = mix(ids[position])
        slot = hashed & last_slot
        while table[slot, _HASH] != hashed and table[slot, _USES]:
            slot = (slot + _ONE) & last_slot
        table[slot, _USES] += _ONE
        if position < early:
            table[slot, _EARLY_USES] += _ONE
        if table[slot, _USES] == _ONE:
            table[slot, _HASH] = hashed
            size += 1
            if 2 * size > len(table):
                return position + 1, size
    return len(ids), size


@kernel
def _keep_up_to(table: np.ndarray, limit: np.uint64) -> int:
    """Rebuild a hash table without the hashes above `limit`, and return how many are left."""
    old = table.copy()
    table.fill(0)
    size = 0
    for source in range(len(old)):
        if old[source, _USES] and old[source, _HASH] <= limit:
            slot = np.int64(old[source, _HASH]) & (len(table) - 1)
            while table[slot, _USES]:
                slot = (slot + 1) & (len(table) - 1)
            for word in range(_SLOT_WORDS):
                table[slot, word] = old[source, word]
            size += 1
    return size
