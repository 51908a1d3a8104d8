"""Gathers cached rows into batches. This is on the step path.

`RecordLayout` describes the record that the cache holds for each row. The kernels unpack one record at a time, and read
list items by address.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from mpips.data.cache.records import ITEMS, PREFETCH_ROWS, count_up_to, unpack_row
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.layout import WORD_BYTES
from mpips.data.features.transforms import Transforms
from mpips.kernels.jit import kernel
from mpips.kernels.memory import address_of, load, prefetch
from mpips.kernels.pointers import pointer
from mpips.schema import LARGEST_NUMBER, MISSING_ID, Batch

_PIECE_WORDS = 1 << 15
_MISSING_ID = np.uint64(MISSING_ID)

# The rows of `statistics`, which has a column for each dense number.
_CENTER = 0
_SCALE = 1
_MEAN = 2


@kernel
def _read_records(
    places: np.ndarray,
    word_layout: tuple[int, ...],
    is_binary: np.ndarray,
    statistics: np.ndarray,
    edges: np.ndarray,
    edge_offsets: np.ndarray,
    out_dense: np.ndarray,
    out_ids: np.ndarray,
    out_list_offsets: np.ndarray,
    out_first_items: np.ndarray,
    out_labels: np.ndarray,
    out_weights: np.ndarray,
) -> None:
    """Fill all of a batch but its list items, in one pass over the records.

    `word_layout` has where a record's sections start, and then its words. It is a plain tuple, which numba takes
    faster than a named tuple. With lists, `out_first_items` gets where each row's items start among its part's.
    """
    weight_start, dense_start, binned_start, sparse_start, lists_start, words = word_layout
    has_labels = weight_start != 0
    has_weight = dense_start > weight_start
    rows = len(places)
    binned_columns = len(edge_offsets) - 1
    sparse_columns = out_ids.shape[1] - binned_columns
    list_columns = max(words - lists_start - 1, 0)

    record = np.empty(words, np.uint64)
    numbers = pointer(np.float64, address_of(record))
    ids = pointer(np.uint64, address_of(record))
    offsets = pointer(np.int64, address_of(record))
    out_list_offsets[0] = 0
    for i in range(rows):
        unpack_row(address_of(places), rows, i, address_of(record))

        weight = numbers[weight_start] if has_weight else 1.0
        for j in range(len(out_labels)):
            label = numbers[j] if has_labels else np.nan
            known = not np.isnan(label)
            if not known:
                label = 0.0
            elif is_binary[j]:
                label = max(label, 0.0)
            out_labels[j, i] = label
            out_weights[j, i] = weight if known or not has_labels else 0.0

        for j in range(out_dense.shape[1]):
            value = numbers[dense_start + j]
            mean = statistics[_MEAN, j]
            filled = mean if np.isnan(value) else value
            scaled = (filled - statistics[_CENTER, j]) * statistics[_SCALE, j]
            out_dense[i, j] = min(max(scaled, -LARGEST_NUMBER), LARGEST_NUMBER)

        for j in range(sparse_columns):
            out_ids[i, j] = ids[sparse_start + j]

        for j in range(binned_columns):
            value = numbers[binned_start + j]
            bin_id = np.uint64(count_up_to(edges, edge_offsets[j], edge_offsets[j + 1], value))
            out_ids[i, sparse_columns + j] = _MISSING_ID if np.isnan(value) else bin_id

        if list_columns:
            # A record's list offsets count from the start of its file, and a batch's from the start of the batch.
            out_first_items[i] = offsets[lists_start]
            first_list = i * list_columns
            shift = out_list_offsets[first_list] - offsets[lists_start]
            for j in range(1, list_columns + 1):
                out_list_offsets[first_list + j] = offsets[lists_start + j] + shift


@kernel
def _read_lists(
    places: np.ndarray,
    first_items: np.ndarray,
    item_bytes: int,
    list_offsets: np.ndarray,
    out_ids: np.ndarray,
    out_weights: np.ndarray,
) -> None:
    """Fill a batch's list ids and weights, by the `first_items` and `list_offsets` that `_read_records` gave."""
    rows = len(places)
    list_columns = (len(list_offsets) - 1) // max(rows, 1)
    like_float64 = np.empty(0, np.float64)
    for i in range(rows):
        later = min(i + PREFETCH_ROWS, rows - 1)
        prefetch(places[later, ITEMS] + item_bytes * first_items[later])
        item_address = places[i, ITEMS] + item_bytes * first_items[i]
        for j in range(list_offsets[i * list_columns], list_offsets[(i + 1) * list_columns]):
            out_ids[j] = load(out_ids, item_address)
            out_weights[j] = load(like_float64, item_address + WORD_BYTES) if item_bytes > WORD_BYTES else 1.0
            item_address += item_bytes


class Reader:
    """Reads any rows of a row set. If the rows were prepared without labels, each label is 0 and has weight 1."""

    def __init__(self, rowset: RowSet, transforms: Transforms, dtype: npt.DTypeLike) -> None:
        self._records = rowset.mapped()
        self._dtype = np.dtype(dtype)
        self._is_binary = np.array(transforms.binary, bool)
        self._dense_width = transforms.schema.dense_width
        self._id_columns = len(transforms.schema.singles)
        self._list_columns = len(transforms.schema.lists)
        self._label_columns = len(transforms.schema.labels)

        layout = rowset.columns.layout
        self._item_bytes = WORD_BYTES * layout.item_words
        self._weight_word = layout.weight.start if rowset.columns.weight else None
        self._gauc_word = layout.groupings.stop - 1
        self._piece_rows = max(_PIECE_WORDS // max(layout.words, 1), 1)
        sections = (layout.weight, layout.dense, layout.binned, layout.sparse, layout.lists)
        self._word_layout = (*(section.start for section in sections), layout.words)

        statistics = transforms.statistics
        self._statistics = np.array([statistics.centers, statistics.scales, statistics.means], np.float64)
        self._edges = np.array([edge for edges in statistics.edges for edge in edges], np.float64)
        self._edge_offsets = np.cumsum([0, *map(len, statistics.edges)], dtype=np.int64)

    def read(self, rows: np.ndarray) -> Batch:
        """Return the rows with these numbers, in arrays that the caller owns."""
        places = self._records.places(rows)
        count = len(rows)
        dense = np.empty((count, self._dense_width), self._dtype)
        ids = np.empty((count, self._id_columns), np.uint64)
        list_offsets = np.empty(count * self._list_columns + 1, np.int64)
        first_items = np.empty(count, np.int64)
        labels = np.empty((self._label_columns, count), self._dtype)
        weights = np.empty((self._label_columns, count), self._dtype)
        _read_records(
            places,
            self._word_layout,
            self._is_binary,
            self._statistics,
            self._edges,
            self._edge_offsets,
            dense,
            ids,
            list_offsets,
            first_items,
            labels,
            weights,
        )
        list_items = list_offsets[-1]
        list_ids = np.empty(list_items, np.uint64)
        list_weights = np.empty(list_items, self._dtype)
        if self._list_columns:
            _read_lists(places, first_items, self._item_bytes, list_offsets, list_ids, list_weights)
        return Batch(dense, ids, list_offsets, list_ids, list_weights, labels, weights)

    def row_weights(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows' weights, whichever labels they have."""
        if self._weight_word is None:
            return np.ones(len(rows), np.float64)
        return self.word(rows, self._weight_word).view(np.float64)

    def gauc_ids(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows' ids in the column `data.gauc_by`, which the row set must have."""
        return self.word(rows, self._gauc_word)

    def word(self, rows: np.ndarray, word: int) -> np.ndarray:
        """Return the bits of one word of these rows' records."""
        return self.words(rows, [word]).ravel()

    def words(self, rows: np.ndarray, words: Sequence[int]) -> np.ndarray:
        """Return the bits of some words of these rows' records, as [rows, words]."""
        picked = np.empty((len(rows), len(words)), np.uint64)
        for start in range(0, len(rows), self._piece_rows):
            piece = slice(start, start + self._piece_rows)
            picked[piece] = self._records.take(rows[piece])[:, words]
        return picked
