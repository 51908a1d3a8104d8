"""A catalog: one row of features for each item. It is saved with a run, and can be scored like any other rows."""

import os
import zipfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from mpips.data.batches.reader import Reader
from mpips.data.cache.entry import LIST_ITEMS, RECORDS, Part
from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.request import Columns
from mpips.data.features.transforms import Transforms
from mpips.data.items.counts import count_items
from mpips.errors import JobError

CATALOG_FILE = "items.npz"
"""In a run's folder."""
_CHUNK_ROWS = 1 << 14


class ItemColumns(NamedTuple):
    """The columns that an item's vector is made from."""

    id: str
    """The sparse column that identifies the item."""
    numbers: Collection[int]
    """Positions among a row's dense numbers."""
    id_columns: Collection[str]
    """Sparse, binned and list columns, by their names in the schema."""


@dataclass(frozen=True)
class Catalog:
    """Distinct items, by ascending id. It holds nothing of the columns that only the user's vector reads."""

    ids: np.ndarray
    words: np.ndarray
    """[items, words]: the words of a record that `_kept_words` lists."""
    list_lengths: np.ndarray
    """[items, list columns]."""
    list_items: np.ndarray
    """[all lengths together, 2]: an id and the bits of its weight."""

    @classmethod
    def of(cls, rows: RowSet, transforms: Transforms, item: ItemColumns, poke: Callable[[], None]) -> Self:
        """Return the items in these rows, each as its last row has it."""
        ids, _, last_rows = count_items(rows, item.id, poke)
        reader = Reader(rows, transforms, np.float64)
        words = reader.words(last_rows, _kept_words(rows.columns, transforms, item))

        is_kept = np.array([column.name in item.id_columns for column in transforms.schema.lists], bool)
        list_lengths = np.zeros((len(ids), len(is_kept)), np.int64)
        list_items = [np.empty((0, 2), np.uint64)]
        if is_kept.any():
            for start in range(0, len(ids), _CHUNK_ROWS):
                batch = reader.read(last_rows[start : start + _CHUNK_ROWS])
                lengths = np.diff(batch.list_offsets)
                list_lengths[start : start + batch.rows] = lengths.reshape(batch.rows, -1) * is_kept
                all_items = np.column_stack([batch.list_ids, batch.list_weights.view(np.uint64)])
                list_items.append(all_items[np.repeat(np.tile(is_kept, batch.rows), lengths)])
                poke()
        return cls(ids, words, list_lengths, np.concatenate(list_items))

    def updated(self, newer: "Catalog") -> "Catalog":
        """Return the items of both catalogs. One that both have is taken from `newer`."""
        ids, chosen = np.unique(np.concatenate([newer.ids, self.ids]), return_index=True)
        words = np.concatenate([newer.words, self.words])
        list_lengths = np.concatenate([newer.list_lengths, self.list_lengths])
        list_items = np.concatenate([newer.list_items, self.list_items])
        positions = _positions_in_runs(list_lengths.sum(axis=1), chosen)
        return Catalog(ids, words[chosen], list_lengths[chosen], list_items[positions])

    def longest_lists(self, columns: Columns) -> dict[str, int]:
        names = [column.name for column in columns.lists]
        return dict(zip(names, self.list_lengths.max(axis=0, initial=0).tolist(), strict=True))

    def save(self, path: Path) -> None:
        """Replace the file at once, so that it is never half there."""
        draft = path.with_suffix(".partial")
        with draft.open("wb") as file:
            np.savez(file, **vars(self))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as arrays:
                return cls(**arrays)
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile):
            raise JobError(f"Cannot read the run's items from {path}. Restore the file, or remove it.") from None

    def as_rows(self, folder: Path, columns: Columns, transforms: Transforms, item: ItemColumns) -> RowSet:
        """Write a row for each item into `folder`, as the cache holds rows with these `columns`."""
        layout = columns.layout
        records = np.zeros((len(self.ids), layout.words), np.uint64)
        records[:, _kept_words(columns, transforms, item)] = self.words
        if columns.lists:
            stops = np.cumsum(self.list_lengths).reshape(self.list_lengths.shape)
            first_starts = stops[:, 0] - self.list_lengths[:, 0]
            records[:, layout.lists] = np.column_stack([first_starts, stops])
        (folder / RECORDS).write_bytes(records.data)
        (folder / LIST_ITEMS).write_bytes(self.list_items[:, : layout.item_words].tobytes())

        return RowSet(
            parts=(Part(str(folder), len(records), len(self.list_items), has_keys=False),),
            columns=columns,
            rows=len(records),
            uniform=False,
            fingerprint=Fingerprint(""),
            longest_lists=self.longest_lists(columns),
        )


def _kept_words(columns: Columns, transforms: Transforms, item: ItemColumns) -> Sequence[int]:
    """Return where a record holds the item's id, numbers and single ids."""
    layout = columns.layout
    words = [layout.dense.start + position for position in sorted(item.numbers)]
    of_singles = [*range(layout.sparse.start, layout.sparse.stop), *range(layout.binned.start, layout.binned.stop)]
    for column, word in zip(transforms.schema.singles, of_singles, strict=True):
        if column.name == item.id or column.name in item.id_columns:
            words.append(word)
    return words


def _positions_in_runs(lengths: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For runs of these lengths that lie end to end, return the positions of all entries of the `chosen` runs."""
    old_stops = np.cumsum(lengths)[chosen]
    new_stops = np.cumsum(lengths[chosen])
    return np.arange(lengths[chosen].sum()) + np.repeat(old_stops - new_stops, lengths[chosen])
