"""Shards that write links, and what a chain reads as. The oracle is a dict of the shard's rows at each save."""

import resource

import h5py
import numpy as np
import pytest

from mpips.checkpoint import files, folders
from mpips.checkpoint.header import Header, Parent, Progress
from mpips.checkpoint.origins import Fresh, load_shard
from mpips.checkpoint.reading import Checkpoint
from mpips.checkpoint.writing import write_model, write_shard
from mpips.job.settings import SparseOptimizer
from mpips.kernels.tables.buckets import buckets_of
from mpips.params.rates import Moment
from mpips.params.shard import Shard
from mpips.params.store import FoundIds
from mpips.schema import BUCKETS, Table, shard_buckets

ALL = range(BUCKETS)
TABLES = (
    Table("emb/plain", 2),
    Table("emb/idle", 3, max_idle_steps=3),
    Table("emb/counted", 1, min_count=2, max_counted_ids=1024, max_rows=1024),
)
COLUMNS = ["ids", "weights", "sum_squares", "count", "last_step"]


class Shards:
    """All shards of a layout."""

    def __init__(self, run, count, start=None, tables=TABLES):
        self.run = run
        self.last = start
        self.step = start.header.progress.step if start else 0
        self.by_buckets = {}
        for number in range(count):
            shard = Shard(tables, SparseOptimizer(), "float64", seed=0, records_changes=True)
            buckets = shard_buckets(number, count)
            load_shard(start or Fresh(), shard, buckets, lambda: None)
            self.by_buckets[buckets] = shard

    def train(self, ids):
        """Take a step that uses these ids in every table."""
        self.step += 1
        ids = np.unique(ids).astype(np.uint64)
        for buckets, shard in self.by_buckets.items():
            own = ids[np.isin(buckets_of(ids), buckets)]
            table_numbers = np.repeat(np.arange(len(shard.tables), dtype=np.int32), len(own))
            found = FoundIds(np.tile(own, len(shard.tables)), table_numbers, np.full(len(table_numbers), -1))
            gradients = np.full(shard.widths[table_numbers].sum(), float(self.step))
            counts = np.ones(len(table_numbers), np.int64)
            shard.apply(found, gradients, Moment(self.step, self.step, self.step), counts)

    def save(self):
        folder = folders.folder_of(self.run, self.step)
        folder.mkdir(parents=True)
        parent = Parent(self.last.header.progress.step, self.last.version) if self.last else None
        shard_files = []
        for number, (buckets, shard) in enumerate(self.by_buckets.items()):
            shard_files.append(write_shard(folder, number, shard, buckets, lambda: None, link=bool(parent)))
            shard.note_saved()
        write_model(folder, Header({}, "", "", Progress(self.step), tuple(shard_files), parent), [])
        self.last = Checkpoint(folder)
        return self.last

    def contents(self):
        parts = {}
        for shard in self.by_buckets.values():
            for part, name in shard.parts().items():
                parts.setdefault(name, {}).update(by_id(shard.export(part)[1]))
        return parts


def by_id(chunks):
    rows = {}
    for chunk in chunks:
        columns = [chunk[name].tolist() for name in COLUMNS if name in chunk]
        for id_, *values in zip(*columns, strict=True):
            assert id_ not in rows
            rows[id_] = values
    return rows


@pytest.fixture(scope="module", autouse=True)
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK_BYTES", 4096)
        patch.setattr("mpips.checkpoint.rows._BLOCKS_PER_CHUNK", 2)
        yield


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The checkpoints of a chain from three layouts, each with what the shards then held."""
    run = tmp_path_factory.mktemp("run")
    rng = np.random.default_rng(0)
    saved = []
    for count in (2, 3, 1):
        shards = Shards(run, count, start=saved[-1][0] if saved else None)
        assert not saved or shards.contents() == saved[-1][1]
        for steps in (5, 1):
            for _ in range(steps):
                shards.train(rng.integers(0, 4000, 600))
            saved.append((shards.save(), shards.contents()))
    return saved


def test_each_link_reads_as_the_shards_were(history):
    for checkpoint, parts in history:
        for (kind, table), expected in parts.items():
            chunks = list(checkpoint.chunks(kind, table, ALL, COLUMNS))
            assert by_id(chunks) == expected
            assert (np.diff(buckets_of(np.concatenate([chunk["ids"] for chunk in chunks]))) >= 0).all()
            if kind == "tables":
                assert checkpoint.estimated_rows(table, ALL) == len(expected)


def test_a_link_holds_just_what_differs_from_its_parent(history):
    (_, before), (link, after) = history[-2:]
    with h5py.File(link.folder / "tables-00000.h5") as file:
        assert set(file) == {"changed", "removed"}
        for (kind, table), rows in after.items():
            old_rows = before[kind, table]
            changed = {id_ for id_, row in rows.items() if row != old_rows.get(id_)}
            assert set(file[f"changed/{kind}/{table}/ids"][:].tolist()) == changed
            if table != "emb/plain":
                assert set(file[f"removed/{kind}/{table}/ids"][:].tolist()) == old_rows.keys() - rows.keys()


@pytest.mark.parametrize("number", [0, -1], ids=["whole", "link"])
@pytest.mark.parametrize("count", [0, 3, 2000])
def test_only_the_wanted_ids_in_the_wanted_buckets_are_read(history, number, count):
    checkpoint, parts = history[number]
    wanted = np.unique(np.random.default_rng(1).integers(0, 5000, count)).astype(np.uint64)
    buckets = range(100, 900)
    in_buckets = set(wanted[np.isin(buckets_of(wanted), buckets)].tolist())
    for (kind, table), rows in parts.items():
        expected = {id_: row for id_, row in rows.items() if id_ in in_buckets}
        assert by_id(checkpoint.chunks(kind, table, buckets, COLUMNS, only=wanted)) == expected


def test_one_wanted_id_costs_one_block_of_weights(history, monkeypatch):
    checkpoint, parts = history[0]
    id_, (weights, _) = next(iter(parts["tables", "emb/plain"].items()))
    verified = []
    monkeypatch.setattr(files, "_verify_block", lambda dataset, *_: verified.append(dataset.name))
    ((ids, found),) = checkpoint.table("emb/plain", only=np.array([id_], np.uint64))
    assert (ids.tolist(), found.tolist()) == ([id_], [weights])
    assert verified.count("/tables/emb/plain/weights") == 1
    assert verified.count("/tables/emb/plain/ids") <= 2


def test_the_ids_that_changed_since_an_ancestor(history):
    newest, after = history[-1]
    for old, before in history:
        for table in TABLES:
            old_rows = before["tables", table.name]
            rows = after["tables", table.name]
            differing = {id_ for id_ in old_rows.keys() | rows.keys() if old_rows.get(id_) != rows.get(id_)}
            touched = newest.changed_since(old, table.name, ALL).tolist()
            assert touched == sorted(set(touched))
            assert set(touched) & (old_rows.keys() | rows.keys()) == differing
    assert history[2][0].changed_since(newest, "emb/plain", ALL) is None


def test_ids_that_come_and_go_between_checkpoints_take_no_memory(tmp_path):
    shards = Shards(tmp_path, 1, tables=[Table("emb/idle", 1, max_idle_steps=1)])
    shards.train([1, 2, 3])
    shards.save()
    for step in range(20):
        shards.train(np.arange(100) + 100 * (step % 2))
    shards.train([1])
    (shard,) = shards.by_buckets.values()
    assert sorted(shard.removed_ids(0).tolist()) == [1, 2, 3]
    assert [ids.tolist() for ids, _ in shards.save().table("emb/idle")] == [[1]]

    shards.train([])
    ((ids, weights),) = shards.save().table("emb/idle")
    assert (ids.shape, weights.shape) == ((0,), (0, 1))


def test_a_chain_may_have_more_links_than_there_may_be_open_files(tmp_path):
    shards = Shards(tmp_path, 1, tables=TABLES[:1])
    for step in range(30):
        shards.train(np.arange(20) + 10 * step)
        shards.save()
    with (tmp_path / "probe").open("w") as probe:
        first_free = probe.fileno()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (first_free + 10, limits[1]))
    try:
        rows = by_id(shards.last.chunks("tables", "emb/plain", ALL, COLUMNS))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert rows == shards.contents()["tables", "emb/plain"]
