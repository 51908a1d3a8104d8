"""Cuts each of a party's columns into cells. A row is in exactly one cell of each column."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpips.federation.privacy.rows import Read
from mpips.schema import Batch, Schema

MOST_CELLS_PER_COLUMN = 128
_MOST_CELLS = 2048
"""Of all columns together, though each column may have two. The fit takes time as the cube of this."""
_MOST_SAMPLE_ROWS = 1 << 17
_MOST_SAMPLE_VALUES = 1 << 23
_REST = 0
"""The cell of an id that has none of its own, and of a list without such an id."""


@dataclass(frozen=True)
class NumberCells:
    """Ranges of a dense number."""

    place: int
    """In `Batch.dense`."""
    edges: np.ndarray
    """The least number of each cell but the first."""

    @property
    def count(self) -> int:
        return len(self.edges) + 1

    def of(self, batch: Batch) -> np.ndarray:
        return np.searchsorted(self.edges, batch.dense[:, self.place], side="right")


@dataclass(frozen=True)
class IdCells:
    """A cell for the rest, and one for each frequent id."""

    place: int
    """In `Batch.ids`."""
    frequent: np.ndarray
    """The most frequent id is first."""

    @property
    def count(self) -> int:
        return len(self.frequent) + 1

    def of(self, batch: Batch) -> np.ndarray:
        return _cells_of_ids(batch.ids[:, self.place], self.frequent)


@dataclass(frozen=True)
class ListCells:
    """Cells as for ids. A list is in the cell of its rarest frequent id, which says the most about its row."""

    place: int
    """Among the list columns."""
    frequent: np.ndarray

    @property
    def count(self) -> int:
        return len(self.frequent) + 1

    def of(self, batch: Batch) -> np.ndarray:
        rows, ids = _list_items(batch, self.place)
        cells = np.full(batch.rows, _REST)
        np.maximum.at(cells, rows, _cells_of_ids(ids, self.frequent))
        return cells


ColumnCells = NumberCells | IdCells | ListCells


@dataclass(frozen=True)
class Cells:
    """The cells of all columns, numbered through from the first column's."""

    columns: Sequence[ColumnCells]

    @property
    def count(self) -> int:
        return sum(column.count for column in self.columns)

    @property
    def spans(self) -> list[slice]:
        """The numbers of each column's cells."""
        spans = []
        start = 0
        for column in self.columns:
            spans.append(slice(start, start + column.count))
            start += column.count
        return spans

    def of(self, batch: Batch) -> np.ndarray:
        """Return the number of each row's cell in each column, as [rows, columns]."""
        numbers = np.empty((batch.rows, len(self.columns)), np.int64)
        for place, (column, span) in enumerate(zip(self.columns, self.spans, strict=True)):
            numbers[:, place] = span.start + column.of(batch)
        return numbers


def choose_cells(schema: Schema, read: Read, rows: int) -> Cells:
    """Choose the cells from evenly spaced rows."""
    # Every column adds to the noise, so a number that is both dense and binned counts once.
    bins_of_dense = {f"{column.name}_bin" for column in schema.dense}
    id_places = [place for place, column in enumerate(schema.singles) if column.name not in bins_of_dense]
    column_count = schema.dense_width + len(id_places) + len(schema.lists)
    if column_count == 0:
        return Cells([])

    most_cells = int(np.clip(_MOST_CELLS // column_count, 2, MOST_CELLS_PER_COLUMN))
    most_rows = min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_VALUES // column_count)
    sample = read(np.arange(0, rows, math.ceil(rows / most_rows)))

    columns: list[ColumnCells] = []
    for place in range(schema.dense_width):
        columns.append(NumberCells(place, _edges(sample.dense[:, place], most_cells)))
    for place in id_places:
        columns.append(IdCells(place, _most_frequent(sample.ids[:, place], most_cells - 1)))
    for place in range(len(schema.lists)):
        _, ids = _list_items(sample, place)
        columns.append(ListCells(place, _most_frequent(ids, most_cells - 1)))
    return Cells(columns)


def _edges(numbers: np.ndarray, most_cells: int) -> np.ndarray:
    """Give each distinct number a cell if there are enough cells, and otherwise cut at quantiles."""
    starts = np.unique(numbers)
    if len(starts) > most_cells:
        starts = np.unique(np.quantile(numbers, np.arange(most_cells) / most_cells, method="higher"))
    return starts[1:]


def _most_frequent(ids: np.ndarray, most: int) -> np.ndarray:
    distinct, counts = np.unique(ids, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[:most]]


def _cells_of_ids(ids: np.ndarray, frequent: np.ndarray) -> np.ndarray:
    if len(frequent) == 0:
        return np.full(len(ids), _REST)
    order = np.argsort(frequent)
    nearest = order[np.searchsorted(frequent, ids, sorter=order).clip(max=len(frequent) - 1)]
    return np.where(frequent[nearest] == ids, nearest + 1, _REST)


def _list_items(batch: Batch, place: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the id of each item of one list column."""
    lengths = np.diff(batch.list_offsets)
    list_columns = len(lengths) // max(batch.rows, 1)
    rows, places = np.divmod(np.repeat(np.arange(len(lengths)), lengths), max(list_columns, 1))
    is_own = places == place
    return rows[is_own], batch.list_ids[is_own]
