"""A shard and the store's kernels, against a dict."""

import time

import numpy as np
import pytest

from mpips.job.settings import SparseOptimizer
from mpips.kernels.tables import loading
from mpips.kernels.tables.pages import REFUSED, UNKNOWN
from mpips.kernels.threads import LEAST_ROWS
from mpips.params import storage
from mpips.params.rates import Moment
from mpips.params.shard import Shard
from mpips.params.store import FoundIds
from mpips.schema import Table

TABLES = (Table("wide", 19, init_std=0.5), Table("narrow", 1), Table("fixed", 3, frozen=True))
EXTREMES = np.array([0, 2, 2**32 - 1, 2**32 + 2, 2**53, 2**53 + 1, 2**63, 2**64 - 1], np.uint64)


def new_shard(dtype="float64", seed=0, tables=TABLES):
    return Shard(tables, SparseOptimizer(name="sgd", lr=1.0), dtype, seed)


def located(shard, pairs):
    ids = np.array([id_ for id_, _ in pairs], np.uint64)
    table_numbers = np.array([table for _, table in pairs], np.int32)
    found = FoundIds(ids, table_numbers, np.full(len(pairs), -1, np.int64))
    shard.find(found)
    return found


def read(shard, pairs, *, training=True):
    widths = [shard.tables[table].width for _, table in pairs]
    out = np.full(sum(widths), np.nan, shard.dtype)
    shard.read(located(shard, pairs), np.arange(len(pairs), dtype=np.int32), out, training=training)
    return np.split(out, np.cumsum(widths)[:-1])


def contents(shard):
    chunks = [(table, chunk) for table in range(len(shard.tables)) for chunk in shard.export(table)[1]]
    return {
        (id_, table): row.tolist()
        for table, chunk in chunks
        for id_, row in zip(chunk["ids"].tolist(), chunk["weights"], strict=True)
    }


@pytest.fixture
def grown(monkeypatch):
    """A shard that has outgrown many segments, its list of pages and its index, and the dict that it should equal."""
    monkeypatch.setattr(storage, "_SEGMENT_BYTES", 100_000)
    shard, expected, rng = new_shard(), {}, np.random.default_rng(0)
    known = np.concatenate([EXTREMES, rng.integers(0, 2**64, 6000, np.uint64), np.arange(3, 6000, dtype=np.uint64)])
    for step, size in enumerate([1, 8, 300, 700, 3000, 9000, 9000, 9000, 9000, 9000], 1):
        drawn = zip(rng.choice(known[: 3 * size], size).tolist(), rng.integers(0, 3, size).tolist(), strict=True)
        pairs = list(dict.fromkeys(drawn))
        before = read(shard, pairs)
        assert sum(table.rows for table in shard.usage()) == len(expected), "reading makes no row"
        gradients = [rng.normal(size=len(row)) for row in before]
        shard.apply(located(shard, pairs), np.concatenate(gradients), Moment(step, step, step))
        for pair, row, gradient in zip(pairs, before, gradients, strict=True):
            assert expected.get(pair, row.tolist()) == row.tolist()
            if TABLES[pair[1]].frozen:
                assert not row.any()
            else:
                expected[pair] = (row - gradient).tolist()
    assert len(expected) > 64 * 256
    return shard, expected


def test_rows_survive_growth_and_a_copy_through_export(grown):
    shard, expected = grown
    assert contents(shard) == expected
    copy = new_shard(seed=1)
    copy.restore(len(expected), ((table, chunk) for table in range(len(TABLES)) for chunk in shard.export(table)[1]), 0)
    assert [row.tolist() for row in read(copy, list(expected), training=False)] == list(expected.values())


def test_a_restore_whose_index_grows_meanwhile_enters_each_row_once(grown, monkeypatch):
    shard, expected = grown
    enter = loading.enter

    def enter_late(*arrays):
        time.sleep(0.002)
        enter(*arrays)

    monkeypatch.setattr(loading, "enter", enter_late)
    chunks = ((table, chunk) for table in range(len(TABLES)) for chunk in shard.export(table, chunk_rows=500)[1])
    copy = new_shard(seed=1)
    copy.restore(0, chunks, 0)
    assert np.count_nonzero(copy._storage.index) == len(expected)
    assert [row.tolist() for row in read(copy, list(expected), training=False)] == list(expected.values())


def test_a_restore_fails_if_its_second_thread_does(grown, monkeypatch):
    def fail_unless_empty(index, codes, slots):
        if len(codes):
            raise MemoryError

    shard, _ = grown
    monkeypatch.setattr(loading, "enter", fail_unless_empty)
    chunk = next(shard.export(0)[1])
    with pytest.raises(MemoryError):
        new_shard().restore(len(chunk["ids"]), iter([(0, chunk)]), 0)


def test_an_id_without_a_row_reads_as_zeros_outside_training():
    shard = new_shard()
    shard.apply(located(shard, [(7, 1)]), np.ones(1), Moment(1, 1, 1))
    assert [row.any() for row in read(shard, [(7, 0), (7, 1), (8, 1)], training=False)] == [False, True, False]


def test_an_id_that_was_looked_for_before_its_row_was_made_gets_no_second_row():
    shard = new_shard()
    early, (start,) = located(shard, [(7, 1)]), read(shard, [(7, 1)])
    for step, found in enumerate([located(shard, [(7, 1)]), early], 1):
        shard.apply(found, np.ones(1), Moment(step, step, step))
    assert contents(shard) == {(7, 1): (start - 1 - 1).tolist()}


def test_a_refused_id_is_passed_over():
    shard = new_shard()
    (start,) = read(shard, [(7, 1)])
    found = FoundIds(np.array([7, 7, 8], np.uint64), np.ones(3, np.int32), np.array([UNKNOWN, REFUSED, REFUSED]))
    assert shard.find(found) == 1
    shard.apply(found, np.array([1.0, 10.0, 100.0]), Moment(1, 1, 1))
    assert contents(shard) == {(7, 1): (start - 1).tolist()}


def test_threads_read_and_update_the_same_rows():
    pairs = [(id_, table) for table in (0, 1) for id_ in range(LEAST_ROWS * (1 + table))]
    gradients = np.random.default_rng(0).normal(size=sum(TABLES[table].width for _, table in pairs))
    shard = Shard(TABLES, SparseOptimizer(name="sgd", lr=1.0), "float64", seed=0, threads=3)
    before = np.concatenate(read(new_shard(), pairs))
    shard.apply(located(shard, pairs), gradients.copy(), Moment(1, 1, 1))
    np.testing.assert_array_equal(np.concatenate(read(shard, pairs)), before - gradients)


def test_initial_values_depend_on_the_seed_the_name_and_the_id_alone():
    def initial(table=0, **options):
        return np.array(read(new_shard(**options), [(id_, table) for id_ in range(2000)]))

    values = initial()
    assert (values.mean(), values.std()) == pytest.approx((0, 0.5), abs=0.01)
    assert np.abs(np.corrcoef(values.T) - np.eye(19)).max() < 0.1
    np.testing.assert_array_equal(initial(table=2, tables=TABLES[::-1]), values)
    np.testing.assert_array_equal(initial(dtype="float32"), values.astype(np.float32))
    for other in (initial(seed=1), initial(tables=[Table("other", 19, init_std=0.5)])):
        assert abs(np.corrcoef(other.ravel(), values.ravel())[0, 1]) < 0.02
