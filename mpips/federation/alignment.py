"""Gives every party the same rows in the same order: the rows whose keys all parties have, sorted by key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypedDict

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter

from mpips.data import RowSet
from mpips.data.cache.folder import Cache
from mpips.data.cache.party_keys import Keys
from mpips.data.cache.party_rows import rearranged
from mpips.errors import JobError
from mpips.federation.channel import Channel
from mpips.federation.shared_keys.intersection import intersect
from mpips.federation.shared_keys.keeping import kept_or_new
from mpips.federation.shared_keys.marks import receive_marks, send_marks

Splitter = Callable[[RowSet], Mapping[str, RowSet]]
"""Divides rows into named parts, such as train and valid."""

_COUNT = TypeAdapter(NonNegativeInt)


class Overlap(TypedDict):
    """How many rows the parties share, and how many rows each party has."""

    shared: int
    rows: dict[str, int]


@dataclass(frozen=True)
class KeyedRows:
    """A party's rows, with the key of each row."""

    rows: RowSet
    keys: Keys
    cache: Cache
    """Where the aligned copy of the rows goes."""


@dataclass(frozen=True)
class Aligned:
    """A party's shared rows, in the order that all parties use."""

    parts: dict[str, RowSet]
    row_numbers: np.ndarray
    """For each shared row, its number among all the party's rows."""
    overlap: Overlap


def align(
    channel: Channel,
    label_party: str,
    keyed: KeyedRows,
    part_names: Sequence[str],
    split: Splitter | None = None,
    kept_for: Path | None = None,
) -> Aligned:
    """Find the shared rows. All parties call this together.

    The party with the label may `split` the shared rows into parts with these names, and the other parties follow it.
    If the rows are those of the run in the folder `kept_for`, the intersection is kept for that run's later launches.
    """
    counts = channel.share("the number of keys", len(keyed.keys), _COUNT)
    intersect_now = partial(intersect, channel, label_party, keyed.keys, counts, keyed.cache)
    if kept_for is None:
        is_shared = intersect_now()
    else:
        purpose = f"the {part_names[0]} rows of {kept_for.resolve()}"
        is_shared = kept_or_new(channel, keyed.keys, keyed.cache, purpose, intersect_now)

    row_numbers = keyed.keys.sorted_rows(is_shared)
    if len(row_numbers) == 0:
        described = ", ".join(f"{party} has {count:,}" for party, count in counts.items())
        raise JobError(
            f"The parties have no key in common among their {part_names[0]} rows ({described}): "
            "the intersection is empty. "
            "Check that their data.key columns name the same things, spelled the same way."
        )
    if channel.party == label_party:
        parts = _choose_parts(channel, keyed, row_numbers, part_names, split)
    else:
        parts = _follow_parts(channel, keyed, row_numbers, part_names)
    return Aligned(parts, row_numbers, Overlap(shared=len(row_numbers), rows=counts))


def _choose_parts(
    channel: Channel, keyed: KeyedRows, row_numbers: np.ndarray, part_names: Sequence[str], split: Splitter | None
) -> dict[str, RowSet]:
    """Return the shared rows' parts, at the party with the label, and mark each row with its part's number, from 1."""
    shared_rows = rearranged(keyed.rows, row_numbers, keyed.cache)
    parts = dict(split(shared_rows)) if split else {part_names[0]: shared_rows}

    marks = np.zeros(len(row_numbers), np.uint8)
    for name, part in parts.items():
        marks[part.numbers()] = 1 + part_names.index(name)
    send_marks(channel, dict.fromkeys(channel.peers, marks), len(marks))
    return parts


def _follow_parts(
    channel: Channel, keyed: KeyedRows, row_numbers: np.ndarray, part_names: Sequence[str]
) -> dict[str, RowSet]:
    """Return the shared rows' parts, as the party with the label has marked them."""
    marks = receive_marks(channel, len(row_numbers), len(row_numbers))
    numbers_by_part = {name: row_numbers[marks == mark] for mark, name in enumerate(part_names, start=1)}
    has_unknown_part = marks.max() > len(part_names)
    has_empty_part = any(len(numbers) == 0 for numbers in numbers_by_part.values())
    if has_unknown_part or has_empty_part:
        (label_peer,) = channel.peers.values()
        raise label_peer.malformed("it marks other parts of the rows than were planned")
    return {name: rearranged(keyed.rows, numbers, keyed.cache) for name, numbers in numbers_by_part.items()}
