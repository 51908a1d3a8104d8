"""What a trainer writes is what a shard reads, and both find each row at the same place."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpips import JobError
from mpips.kernels.ragged import Ragged
from mpips.runtime.tables.router import BatchIds, HostRouter
from mpips.runtime.tables.wire import Wire
from mpips.schema import shard_buckets
from tests.support.ids import PAIRS, as_arrays, as_pairs, bucket, seeded

WIDTHS = [5, 3, 1]


def write(wire, pairs, shards, counts=None):
    """`pairs` are distinct, and sorted by table."""
    ids, table_numbers = as_arrays(pairs)
    distinct = BatchIds(ids, np.searchsorted(table_numbers, np.arange(len(WIDTHS) + 1)), inverse=None)
    router = HostRouter(shards, len(WIDTHS))
    return wire.write_requests(distinct, router.order_by_shard(distinct), counts, Ragged(np.uint64))


def read(wire, messages):
    return wire.read_requests(messages, Ragged(np.uint64), Ragged(np.int32))


@seeded
@given(PAIRS, st.integers(1, 5), st.booleans())
def test_each_id_goes_to_its_shard_and_finds_its_row_in_the_reply(pairs, shards, has_counts):
    pairs = sorted((pair for pair in dict.fromkeys(pairs) if pair[1] >= 0), key=lambda pair: pair[1])
    wire = Wire(WIDTHS, "float32", has_counts=has_counts)
    counts = np.arange(1, len(pairs) + 1) if has_counts else None
    requests = write(wire, pairs, shards, counts)

    rows = [None] * wire.padding_row.stop
    for shard, message in enumerate(requests.by_shard):
        expected = [pair for pair in pairs if bucket(pair[0]) in shard_buckets(shard, shards)]
        requested = read(wire, [message])
        assert as_pairs(requested.ids, requested.table_numbers) == expected
        if has_counts:
            assert requested.counts.tolist() == [counts[pairs.index(pair)] for pair in expected]
        else:
            assert requested.counts is None
        assert requests.rows.by_peer[shard] == slice(len(rows), len(rows) + requested.rows.size)
        rows += [pair for pair in expected for _ in range(WIDTHS[pair[1]])]

    assert len(rows) == requests.rows.size
    *row_offsets, padding = requests.row_offsets
    for pair, offset in zip(pairs, row_offsets, strict=True):
        assert rows[offset : offset + WIDTHS[pair[1]]] == [pair] * WIDTHS[pair[1]]
    assert rows[padding : padding + max(WIDTHS)] == [None] * max(WIDTHS)


def test_a_shard_puts_the_trainers_requests_end_to_end():
    wire = Wire(WIDTHS, "float32", has_counts=False)
    by_trainer = [[(7, 0), (8, 2)], [], [(7, 0), (7, 1)]]
    requested = read(wire, [write(wire, pairs, shards=1).by_shard[0] for pairs in by_trainer])
    assert [as_pairs(requested.ids[part], requested.table_numbers[part]) for part in requested.by_trainer] == by_trainer
    assert requested.rows.by_peer == [slice(0, 6), slice(6, 6), slice(6, 14)]


def test_rows_past_the_reach_of_an_offset_are_refused():
    wire = Wire([2**29, 1, 1], "float32", has_counts=False)
    with pytest.raises(JobError, match=r"Lower train\.batch_size"):
        write(wire, [(1, 0), (2, 0), (3, 0)], shards=1)
