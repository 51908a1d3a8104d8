"""Copies cached rows into padded records, which a GPU shuffles and transforms itself.

A padded record holds its own lists, each with room for the column's longest, so all rows have one size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mpips.data.cache.records import ITEMS, unpack_row
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.layout import WORD_BYTES, RecordLayout
from mpips.kernels.jit import kernel
from mpips.kernels.memory import address_of, load
from mpips.kernels.pointers import pointer


@dataclass(frozen=True)
class PaddedLayout:
    """A cached record up to the end of its sparse ids. Then, for each list, its length and room for its items."""

    record: RecordLayout
    longest_lists: tuple[int, ...]

    @classmethod
    def for_all(cls, row_sets: Sequence[RowSet], at_least: Mapping[str, int] | None = None) -> Self:
        """Return the layout that holds the rows of all these sets, which have the same columns.

        `at_least` has the lengths of further lists that must fit, by column.
        """
        columns = row_sets[0].columns
        longest_lists = []
        for column in columns.lists:
            longest = max(rows.longest_lists[column.name] for rows in row_sets)
            longest_lists.append(max(longest, (at_least or {}).get(column.name, 0), 1))
        return cls(columns.layout, tuple(longest_lists))

    def list_word(self, column: int) -> int:
        """Return where a list's length is. Its items follow."""
        earlier_items = sum(self.longest_lists[:column])
        return self.record.sparse.stop + column + earlier_items * self.record.item_words

    @property
    def words(self) -> int:
        return self.list_word(len(self.longest_lists))


@kernel
def _read_padded(places: np.ndarray, sizes: tuple[int, ...], list_words: np.ndarray, out: np.ndarray) -> None:
    """`sizes` has, in words: the start of a record that is kept, where its lists start, all of it, and a list item."""
    kept_words, lists_start, record_words, item_words = sizes
    record = np.empty(record_words, np.uint64)
    offsets = pointer(np.int64, address_of(record) + WORD_BYTES * lists_start)
    for i in range(len(places)):
        if kept_words == record_words:
            unpack_row(address_of(places), len(places), i, address_of(out) + i * out.strides[0])
            continue
        unpack_row(address_of(places), len(places), i, address_of(record))
        for word in range(kept_words):
            out[i, word] = record[word]
        for column in range(len(list_words)):
            length = offsets[column + 1] - offsets[column]
            items = places[i, ITEMS] + WORD_BYTES * item_words * offsets[column]
            out[i, list_words[column]] = length
            for word in range(length * item_words):
                out[i, list_words[column] + 1 + word] = load(out, items + WORD_BYTES * word)


class PaddedReader:
    def __init__(self, rowset: RowSet, layout: PaddedLayout) -> None:
        record = rowset.columns.layout
        assert record.sparse == layout.record.sparse
        self._records = rowset.mapped()
        self._sizes = (record.sparse.stop, record.lists.start, record.words, record.item_words)
        self._list_words = np.array([layout.list_word(column) for column in range(len(layout.longest_lists))], np.int64)

    def read_padded(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill `out`, which is [rows, words]. The room that a list does not need keeps its old content."""
        _read_padded(self._records.places(rows), self._sizes, self._list_words, out)
