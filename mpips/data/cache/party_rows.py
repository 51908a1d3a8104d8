"""A party's rows in the order that all parties use."""

import dataclasses
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mpips.data.cache.entry import LIST_ITEMS, RECORDS, Part
from mpips.data.cache.folder import Cache
from mpips.data.cache.rowset import RowSet

_LEFT_OUT = -1


def rearranged(source: RowSet, order: np.ndarray, cache: Cache) -> RowSet:
    """Return a cached copy of the rows that `order` lists, in that order, so that they are read in long runs."""
    fingerprint = source.fingerprint.derived(hashlib.sha256(order.data).hexdigest())

    def build(folder: Path) -> None:
        _copy_records(source, order, folder / RECORDS)
        _join_list_items(source.parts, folder / LIST_ITEMS)

    folder = cache.folder_for(f"joined-{fingerprint.text}", build)
    list_items = sum(part.list_items for part in source.parts)
    joined = Part(str(folder), len(order), list_items, has_keys=False)
    return dataclasses.replace(source, parts=(joined,), rows=len(order), fingerprint=fingerprint)


def _copy_records(source: RowSet, order: np.ndarray, path: Path) -> None:
    """Write the records in `order`, with list offsets that count through all parts' list items."""
    layout = source.columns.layout
    if layout.words == 0:  # A party that has only the label predicts on empty records, which cannot be mapped.
        path.touch()
        return
    part_stops = np.cumsum([part.rows for part in source.parts])
    item_starts = np.cumsum([0, *(part.list_items for part in source.parts)], dtype=np.uint64)
    target_of_row = np.full(part_stops[-1], _LEFT_OUT)
    target_of_row[order] = np.arange(len(order))
    with path.open("w+b") as file:
        # A full disk must fail here. In a write to the map, it would be a bus error.
        os.posix_fallocate(file.fileno(), 0, layout.record_bytes * len(order))
        copy = np.memmap(file, np.uint64, "r+", shape=(len(order), layout.words))
    for numbers, records in source.scan():
        part_number = np.searchsorted(part_stops, numbers[0], side="right")
        records[:, layout.lists] += item_starts[part_number]
        targets = target_of_row[numbers]
        wanted = targets != _LEFT_OUT
        copy[targets[wanted]] = records[wanted]
    copy.flush()


def _join_list_items(parts: Sequence[Part], path: Path) -> None:
    with path.open("wb") as joined:
        for part in parts:
            with Path(part.folder, LIST_ITEMS).open("rb") as items:
                shutil.copyfileobj(items, joined)
