import threading

import numpy as np
import pytest

from mpips.data.cache.folder import Cache
from mpips.data.cache.party_keys import Keys
from mpips.federation import threads
from mpips.federation.connecting import confer
from mpips.federation.shared_keys import intersection, marks, matching, points
from mpips.job.loading import load_all
from tests.support.parties import THREE, TWO


def intersect(split, keys, folder):
    """Each party's mask of the shared keys."""
    cache = Cache(folder)
    counts = {party: len(own) for party, own in keys.items()}

    def talk(job, channel):
        return intersection.intersect(channel, "guest", Keys([keys[job.party]], cache), counts, cache).tolist()

    return confer(load_all(split.job(names=list(keys))), talk)


@pytest.mark.parametrize(
    "counts", [(50, 41, 60), (60, 7, 33), (8, 60, 60), (1, 60, 60), (0, 9, 9), (9, 0, 9), (0, 0, 0)]
)
def test_the_intersection_is_that_of_plain_sets(split, tmp_path, monkeypatch, counts):
    monkeypatch.setattr(intersection, "KEYS_PER_FRAME", 4)
    monkeypatch.setattr(marks, "MARKS_PER_FRAME", 5)
    monkeypatch.setattr(matching, "_POINTS_PER_BUCKET", 8)
    monkeypatch.setattr(threads, "usable_cores", lambda: 3)
    rng = np.random.default_rng(0)
    keys = {
        party: [b"k%d" % n for n in rng.permutation(60)[:count]] for party, count in zip(THREE, counts, strict=True)
    }
    common = set.intersection(*map(set, keys.values()))
    assert intersect(split, keys, tmp_path) == [[key in common for key in own] for own in keys.values()]
    assert list((tmp_path / "drafts").iterdir()) == []


def test_each_party_blinds_on_all_its_cores_at_once(split, tmp_path, monkeypatch):
    cores = 3
    monkeypatch.setattr(threads, "usable_cores", lambda: cores)
    barriers = {}
    blinded = points.blinded

    def blinded_together(piece, secret):
        barriers.setdefault(secret, threading.Barrier(cores)).wait(timeout=30)
        return blinded(piece, secret)

    monkeypatch.setattr(points, "blinded", blinded_together)
    keys = [b"%d" % number for number in range(30)]
    assert intersect(split, dict.fromkeys(TWO, keys), tmp_path) == [[True] * 30] * 2


def test_progress_is_reported_from_nothing_to_the_most_keys(split, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(intersection, "KEYS_PER_FRAME", 4)
    with caplog.at_level("DEBUG", "mpips"):
        intersect(split, {"guest": [b"1"], "host": [b"%d" % number for number in range(10)]}, tmp_path)
    reports = {(record.work["done"], record.work["total"]) for record in caplog.records}
    assert sorted(reports) == [(0, 10), (4, 10), (8, 10), (10, 10)]
