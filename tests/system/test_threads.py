"""How many threads a rank takes, and that their number changes no result."""

import os

import numpy as np
import pytest

import mpips
from mpips.data import synth
from mpips.kernels.threads import Threads
from mpips.runtime import cores
from tests.support import clicks

VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@pytest.fixture
def threads_of(monkeypatch):
    """The default of each rank, from its (machine, affinity)."""

    def pretend(machine, affinity, quota):
        files = {"boot_id": machine, "cpu.max": quota}
        monkeypatch.setattr(cores, "_read", lambda path: files.get(path.rpartition("/")[2], ""))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(affinity), raising=False)

    def defaults(ranks, quota="max 100000", **variables):
        for name in VARIABLES:
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        everyone, counts = [], []
        for rank in ranks:
            pretend(*rank, quota)
            everyone.append(cores.available())
        for rank, share in zip(ranks, cores.shares(everyone), strict=True):
            pretend(*rank, quota)
            counts.append(cores.default_threads(share))
        return counts

    return defaults


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([("a", [3, 9, 11])], [3]),
        ([("a", range(8))] * 3, [2, 2, 2]),
        ([("a", range(49))] * 7, [7] * 7),
        ([("a", range(6)), ("a", range(6, 8))], [6, 2]),
        ([("a", range(4)), ("a", range(4)), ("b", range(4))], [2, 2, 4]),
        ([("a", range(2))] * 5, [1] * 5),
    ],
    ids=["affinity", "rounded down", "sevenths", "bound", "two nodes", "more ranks than cores"],
)
def test_ranks_divide_the_cores_that_they_may_use(threads_of, ranks, expected):
    assert threads_of(ranks) == expected


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"SLURM_CPUS_PER_TASK": "3"}, 3),
        ({"SLURM_CPUS_PER_TASK": "64"}, 8),
        ({"SLURM_CPUS_PER_TASK": "4", "OMP_NUM_THREADS": "2"}, 2),
        ({"OPENBLAS_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "many"}, 8),
        ({"quota": "400000 100000"}, 2),
    ],
    ids=str,
)
def test_slurm_variables_and_quotas_only_lower_the_default(threads_of, limits, expected):
    assert threads_of([("a", range(16))] * 2, **limits) == [expected] * 2


@pytest.mark.parametrize(
    "limits", [{"quota": "800000 100000"}, {"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "8"}], ids=str
)
@pytest.mark.parametrize("bound", [False, True])
def test_a_nodes_ranks_share_its_allocation(threads_of, limits, bound):
    ranks = [("a", range(16 * n, 16 * n + 16) if bound else range(64)) for n in range(4)]
    assert threads_of(ranks, **limits) == [2] * 4


def test_any_affinities_oversubscribe_only_by_the_one_thread_that_a_rank_needs(threads_of):
    rng = np.random.default_rng(0)
    for _ in range(50):
        ranks = [("a", rng.choice(32, rng.integers(1, 33), False).tolist()) for _ in range(rng.integers(1, 9))]
        counts = threads_of(ranks)
        assert sum(count for count in counts if count > 1) <= len({core for _, own in ranks for core in own})
        assert all(1 <= count <= len(own) for count, (_, own) in zip(counts, ranks, strict=True))


def test_the_thread_count_changes_no_result(tmp_path, monkeypatch):
    over, splits = Threads.over, {}

    def watched(self, count, work, *rows_each):
        results = over(self, count, work, *rows_each)
        splits[work.__name__] = max(len(results), splits.get(work.__name__, 0))
        return results

    monkeypatch.setattr(Threads, "over", watched)
    monkeypatch.setattr("mpips.kernels.threads.LEAST_ROWS", 16)  # So that this small model's work is split too.
    synth.write(file := tmp_path / "rows.tsv", 8000, seed=0)
    job = {
        "data": {"train": file, "cache": tmp_path / "cache"},
        "model": {"embedding_dim": 3, "hidden": [8]},  # With the wide tables, rows of two widths.
        "train": {"batch_size": 2000, "epochs": 2, "dtype": "float64", "log_every": 1},
        "tables": {"max_idle_steps": 2, "wide/*": {"min_count": 2}},
    }
    one = mpips.train(job, tmp_path / "one", {"layout.threads": 1})
    assert set(splits.values()) == {1}
    three = mpips.train(job, tmp_path / "three", {"layout.threads": 3})
    kinds = ["find_some", "read_some", "update_some", "copy", "add_up", "multiply"]
    assert splits == dict.fromkeys(kinds, 3)
    np.testing.assert_allclose(clicks.losses(three.path), clicks.losses(one.path), rtol=0, atol=1e-12)
    assert three.summary["tables"] == one.summary["tables"]
    for table in ("emb/C1", "emb/C3", "wide/C26"):
        (ids, rows), (expected_ids, expected) = three.embeddings(table), one.embeddings(table)
        np.testing.assert_array_equal(ids, expected_ids)
        np.testing.assert_allclose(rows, expected, rtol=0, atol=1e-9)
