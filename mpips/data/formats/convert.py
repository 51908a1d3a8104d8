"""Turns a chunk of raw cells into records, whatever format it came from. `RecordLayout` says what a record holds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpips.data.cache.logs import SMALL_LOGS
from mpips.data.columns.request import Columns, DenseField
from mpips.data.formats.cells import BadRow, Chunk, offsets_of, ranges
from mpips.data.formats.chunk_reader import UNLISTED, ChunkReader, IdLists, LabelValues
from mpips.data.formats.ids import IdRule
from mpips.data.formats.numbers import NumberRule
from mpips.data.formats.values.examples import IdExamples
from mpips.kernels.jit import kernel

# The words of a list item.
_ITEM_ID = 0
_ITEM_WEIGHT = 1


@dataclass(frozen=True)
class Converted:
    """The good rows of a chunk, and what was wrong with the other rows."""

    records: np.ndarray
    """[rows, words], uint64. The list offsets in the records count from this chunk's first item."""
    items: np.ndarray
    """[list items, item words], uint64."""
    keys: pa.Array | None
    label_values: dict[str, dict[str, int]]
    """For each label, its first distinct values, each with the first line that has it."""
    bad: int
    """How many rows were left out."""
    reasons: list[BadRow]
    """The first few of the rows that were left out."""
    id_examples: IdExamples


class Converter:
    """Converts one chunk, once."""

    def __init__(self, chunk: Chunk, columns: Columns, ids: IdRule, numbers: NumberRule) -> None:
        self._chunk = chunk
        self._columns = columns
        self._layout = columns.layout
        self.reader = ChunkReader(chunk, columns, ids, numbers)

    def run(self) -> Converted:
        """Return the chunk's good rows, without their keys."""
        columns = self._columns
        reader = self.reader
        # A row with several faults is reported for the first, in this order of reading.
        labels = {name: reader.read_labels(name, columns.positive_of(name)) for name in columns.labels}
        records = self._read_records(labels)
        lists = [reader.read_lists(field) for field in columns.lists]

        is_good = ~reader.bad_rows.is_bad
        good_rows = np.flatnonzero(is_good)
        bad_count = len(records) - len(good_rows)
        if bad_count:
            records = records[good_rows]
        list_bounds = records[:, self._layout.lists].view(np.int64)
        items = _join_lists(lists, is_good, self._layout.item_words, out_bounds=list_bounds)
        return Converted(
            records=records,
            items=items,
            keys=None,
            label_values={name: _first_lines(labels[name], good_rows, self._chunk.lines) for name in labels},
            bad=self._chunk.rejected + bad_count,
            reasons=reader.bad_rows.first_reasons(),
            id_examples=reader.id_examples,
        )

    def _read_records(self, labels: dict[str, LabelValues]) -> np.ndarray:
        """Return a record for every row, good or bad, with all but the list bounds filled in."""
        columns = self._columns
        layout = self._layout
        records = np.empty((len(self._chunk.lines), layout.words), np.uint64)
        floats = records.view(np.float64)
        for word, name in enumerate(columns.labels):
            floats[:, word] = labels[name].numbers
        if columns.weight is not None:
            floats[:, layout.weight] = self.reader.read_row_weights(columns.weight)

        number_columns = [*columns.dense, *(DenseField(name, 1, log=False) for name in columns.binned)]
        self.reader.read_numbers(number_columns, out=floats[:, layout.dense.start : layout.binned.stop])
        _take_signed_logs(floats, columns.logged_words, SMALL_LOGS)

        id_columns = [*columns.sparse, *columns.groupings]
        self.reader.read_ids(id_columns, out=records[:, layout.sparse.start : layout.groupings.stop])
        return records


@kernel
def _take_signed_logs(records: np.ndarray, words: np.ndarray, small_logs: np.ndarray) -> None:
    """Replace these words of each record by their signed log1p. Most are small counts, which `small_logs` serves."""
    for row in range(len(records)):
        for word in words:
            value = records[row, word]
            size = abs(value)
            count = np.uint64(size if size < len(small_logs) else 0.0)
            # A missing value takes the path of a small count, since the processor cannot predict which comes.
            log = np.log1p(size) if abs(size - count) > 0 else small_logs[count] + (size - count)
            records[row, word] = np.copysign(log, value)


def _join_lists(lists: Sequence[IdLists], is_good: np.ndarray, item_words: int, out_bounds: np.ndarray) -> np.ndarray:
    """Return the list items of the good rows, row after row, and list after list within a row.

    For each good row, `out_bounds` gets where each of its lists starts, and then where its last list stops.
    """
    if not lists:
        return np.empty((0, item_words), np.uint64)
    counts = np.column_stack([column.counts[is_good] for column in lists])
    offsets = offsets_of(counts.ravel())
    starts = offsets[:-1].reshape(counts.shape)
    stops = offsets[1:].reshape(counts.shape)
    out_bounds[:, :-1] = starts
    out_bounds[:, -1] = stops[:, -1]

    items = np.empty((offsets[-1], item_words), np.uint64)
    for number, column in enumerate(lists):
        positions = ranges(starts[:, number], counts[:, number])
        in_good_row = np.repeat(is_good, column.counts)
        items[positions, _ITEM_ID] = column.ids[in_good_row]
        if item_words > _ITEM_WEIGHT:
            weights = 1 if column.weights is None else column.weights[in_good_row]
            items.view(np.float64)[positions, _ITEM_WEIGHT] = weights
    return items


def _first_lines(labels: LabelValues, good_rows: np.ndarray, lines: np.ndarray) -> dict[str, int]:
    """Return the first line of each listed label value among the good rows, in the order of the lines."""
    rows = good_rows[labels.codes[good_rows] != UNLISTED]
    no_row = len(lines)
    first_rows = np.full(len(labels.spellings), no_row)
    np.minimum.at(first_rows, labels.codes[rows], rows)
    first_lines: dict[str, int] = {}
    for row in np.sort(first_rows[first_rows != no_row]).tolist():
        first_lines.setdefault(labels.spellings[labels.codes[row]], int(lines[row]))
    return first_lines
