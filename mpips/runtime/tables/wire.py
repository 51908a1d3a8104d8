"""The three messages between a trainer and a shard in each step. Both sides lay them out and read them here.

    ids        trainer to shard   uint64: the number of ids of each table, and then the ids, table by table.
                                  If a table admits by count, each id is followed by its count in this batch.
    rows       shard to trainer   the weights of those ids, end to end, in the same order.
    gradients  trainer to shard   laid out like the rows.

A trainer keeps the rows of all shards in one buffer, after a row of zeros that padding reads.
A shard keeps the rows of all trainers in one buffer.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpips.errors import JobError
from mpips.kernels.jit import kernel
from mpips.kernels.ragged import Ragged
from mpips.runtime.tables.router import BatchIds, ShardOrder

_ROW_ALIGNMENT = 16
MOST_NUMBERS = 2**31
"""Row offsets are int32."""
_NO_COUNTS = np.empty(0, np.int64)


class RowLayout(NamedTuple):
    """Where each peer's rows, or their gradients, are in this rank's buffer."""

    by_peer: list[slice]
    size: int


class Requests(NamedTuple):
    """A trainer's id messages of one step."""

    by_shard: list[np.ndarray]
    rows: RowLayout
    row_offsets: np.ndarray
    """For each distinct id, where its row will be. The padding's comes last."""


class RequestedIds(NamedTuple):
    """What all trainers asked of a shard in one step, end to end."""

    ids: np.ndarray
    table_numbers: np.ndarray
    counts: np.ndarray | None
    sizes: np.ndarray
    """[trainers, tables]: how many ids each trainer asked of each table."""
    by_trainer: list[slice]
    rows: RowLayout


class Wire:
    def __init__(self, widths: Sequence[int], dtype: str, *, has_counts: bool) -> None:
        """`widths` are the tables', and `dtype` is that of rows and gradients."""
        self.dtype = dtype
        self.has_counts = has_counts
        self.padding_row = slice(0, math.ceil(max(widths, default=0) / _ROW_ALIGNMENT) * _ROW_ALIGNMENT)
        self.widths = np.array(widths, np.int64)
        self.words_per_id = 2 if has_counts else 1
        self._row_offsets = Ragged(np.int32)

    def write_requests(self, distinct: BatchIds, order: ShardOrder, counts: np.ndarray | None, out: Ragged) -> Requests:
        """Write each shard's id message into `out`. The result's `row_offsets` last until the next call."""
        words = out.resize(order.sizes.size + self.words_per_id * len(distinct.ids))
        row_offsets = self._row_offsets.resize(len(distinct.ids) + 1)
        row_offsets[-1] = self.padding_row.start
        _, shards = order.sizes.shape
        starts = np.empty((2, shards + 1), np.int64)
        _write(
            distinct.ids,
            distinct.starts,
            _NO_COUNTS if counts is None else counts,
            *order,
            self.widths,
            self.padding_row.stop,
            words,
            row_offsets,
            starts,
        )
        word_starts, row_starts = starts.tolist()
        rows = _row_layout(row_starts)
        if rows.size >= MOST_NUMBERS:
            raise JobError("A trainer's table rows for one step exceed 2**31 numbers. Lower train.batch_size.")
        return Requests([words[part] for part in _slices(word_starts)], rows, row_offsets)

    def read_requests(self, messages: Sequence[np.ndarray], out_ids: Ragged, out_tables: Ragged) -> RequestedIds:
        """Read each trainer's id message."""
        id_starts = [0]
        for message in messages:
            id_starts.append(id_starts[-1] + (len(message) - len(self.widths)) // self.words_per_id)
        by_trainer = _slices(id_starts)
        ids = out_ids.resize(id_starts[-1])
        table_numbers = out_tables.resize(len(ids))
        counts = np.empty(len(ids), np.int64) if self.has_counts else _NO_COUNTS
        sizes = np.empty((len(messages), len(self.widths)), np.int64)

        row_starts = [0]
        for trainer, part in enumerate(by_trainer):
            outputs = (ids[part], table_numbers[part], counts[part], sizes[trainer])
            row_starts.append(row_starts[-1] + _read(messages[trainer], self.widths, *outputs))
        rows = _row_layout(row_starts)
        return RequestedIds(ids, table_numbers, counts if self.has_counts else None, sizes, by_trainer, rows)


def _slices(starts: Sequence[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in itertools.pairwise(starts)]


def _row_layout(starts: Sequence[int]) -> RowLayout:
    return RowLayout(_slices(starts), starts[-1])


@kernel
def _write(
    ids: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    shards: np.ndarray,
    positions: np.ndarray,
    sizes: np.ndarray,
    widths: np.ndarray,
    first_row: int,
    out_words: np.ndarray,
    out_row_offsets: np.ndarray,
    out_starts: np.ndarray,
) -> None:
    """`out_starts` gets where each shard's words start, and where its rows do. Both its lines close with the end."""
    out_word_starts = out_starts[0]
    out_row_starts = out_starts[1]
    tables, shard_count = sizes.shape
    words_per_id = 2 if len(counts) else 1
    first_words = np.empty_like(sizes)
    first_rows = np.empty_like(sizes)
    word = 0
    row = first_row
    for shard in range(shard_count):
        out_word_starts[shard] = word
        out_row_starts[shard] = row
        for table in range(tables):
            out_words[word] = sizes[table, shard]
            word += 1
        for table in range(tables):
            first_words[table, shard] = word
            first_rows[table, shard] = row
            word += sizes[table, shard] * words_per_id
            row += sizes[table, shard] * widths[table]
    out_word_starts[shard_count] = word
    out_row_starts[shard_count] = row

    for table in range(tables):
        width = widths[table]
        for number in range(np.uint64(starts[table]), np.uint64(starts[table + 1])):
            shard = shards[number]
            position = positions[number]
            word = first_words[table, shard] + position * words_per_id
            out_words[np.uint64(word)] = ids[number]
            if len(counts):
                out_words[np.uint64(word + 1)] = counts[number]
            out_row_offsets[number] = first_rows[table, shard] + position * width


@kernel
def _read(
    message: np.ndarray,
    widths: np.ndarray,
    out_ids: np.ndarray,
    out_tables: np.ndarray,
    out_counts: np.ndarray,
    out_sizes: np.ndarray,
) -> int:
    """Return the size of the reply. `out_counts` is empty if the message has no counts."""
    position = 0
    reply_size = 0
    for table in range(len(widths)):
        size = int(np.int64(message[table]))
        out_sizes[table] = size
        out_tables[position : position + size] = table
        position += size
        reply_size += size * widths[table]

    body = message[len(widths) :]
    if len(out_counts):
        for i in range(len(out_ids)):
            out_ids[i] = body[2 * i]
            out_counts[i] = body[2 * i + 1]
    else:
        for i in range(len(out_ids)):
            out_ids[i] = body[i]
    return reply_size
