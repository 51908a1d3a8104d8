"""Deduplicating ids and ordering them by shard, against plain Python."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpips.kernels.tables import routing
from mpips.schema import BUCKETS
from tests.support.ids import PAIRS, as_arrays, as_pairs, bucket, seeded


def order_by_shard(ids, starts, shard_count):
    shard_of_bucket = (np.arange(BUCKETS) * shard_count // BUCKETS).astype(np.int32)
    shards = np.empty(len(ids), np.uint32)
    positions = np.empty(len(ids), np.uint32)
    sizes = np.empty((len(starts) - 1, shard_count), np.int64)
    routing.order_by_shard(ids, starts, shard_of_bucket, shards, positions, sizes)
    return shards, positions, sizes


@seeded
@given(st.lists(PAIRS, min_size=1, max_size=3))
def test_distinct_keeps_first_appearances(calls):
    distinct = routing.Distinct()
    for pairs in calls:
        ids, table_numbers, inverse = distinct(*as_arrays(pairs))
        found = as_pairs(ids, table_numbers)
        assert found == list(dict.fromkeys(pairs))
        assert [found[number] for number in inverse] == pairs


@seeded
@given(PAIRS, st.integers(1, 5))
def test_each_id_gets_the_next_position_of_its_table_and_shard(pairs, shard_count):
    pairs = sorted((pair for pair in pairs if pair[1] >= 0), key=lambda pair: pair[1])
    ids, table_numbers = as_arrays(pairs)
    shards, positions, sizes = order_by_shard(ids, np.searchsorted(table_numbers, np.arange(4)), shard_count)

    groups = [(table, bucket(id_) * shard_count // BUCKETS) for id_, table in pairs]
    assert shards.tolist() == [shard for _, shard in groups]
    assert positions.tolist() == [groups[:number].count(group) for number, group in enumerate(groups)]
    for group, size in np.ndenumerate(sizes):
        assert size == groups.count(group)


def test_consecutive_ids_spread_evenly_over_shards():
    count = 40_000
    *_, sizes = order_by_shard(np.arange(count, dtype=np.uint64) * 1024, np.array([0, count]), shard_count=4)
    assert sizes.ravel() == pytest.approx(count / 4, rel=0.04)
