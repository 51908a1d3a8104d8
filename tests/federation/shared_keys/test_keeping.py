import shutil

import numpy as np
import pytest

from mpips.data.cache.folder import Cache
from mpips.data.cache.party_keys import Keys
from mpips.federation import streams
from mpips.federation.connecting import confer
from mpips.federation.shared_keys.keeping import kept_or_new
from mpips.job.loading import load_all
from tests.support.parties import THREE

KEYS = {"guest": [b"a", b"b", b"c"], "host": [b"c", b"d", b"a"], "shop": [b"e", b"a", b"b", b"c"]}


@pytest.fixture
def launch(split, tmp_path):
    def who_intersects(keys, purpose="a run"):
        """Check every party's shared keys, and return the parties that did not use a kept intersection."""
        common = set.intersection(*map(set, keys.values()))
        intersected = set()

        def talk(job, channel):
            expected = [key in common for key in keys[job.party]]

            def intersect():
                intersected.add(job.party)
                return np.array(expected)

            cache = Cache(tmp_path / job.party)
            assert kept_or_new(channel, Keys([keys[job.party]], cache), cache, purpose, intersect).tolist() == expected

        confer(load_all(split.job(names=THREE)), talk)
        return intersected

    return who_intersects


def test_an_intersection_is_kept_for_its_own_purpose(launch):
    assert launch(KEYS) == set(THREE)
    assert launch(KEYS) == set()
    assert launch(KEYS, "another run") == set(THREE)


@pytest.mark.parametrize("party", THREE)
def test_all_intersect_again_if_one_has_other_keys_or_another_order(launch, party):
    launch(KEYS)
    renamed = [key.replace(b"a", b"z") for key in KEYS[party]]
    for changed in (renamed, KEYS[party][::-1]):
        assert launch(KEYS | {party: changed}) == set(THREE)
        assert launch(KEYS | {party: changed}) == set()


@pytest.mark.parametrize("party", ["guest", "shop"])
def test_all_intersect_again_if_one_has_lost_what_it_kept(launch, tmp_path, party):
    launch(KEYS)
    (kept,) = (tmp_path / party).glob("shared-*/shared.npy")
    kept.write_bytes(kept.read_bytes()[:-1] + b"\xff")
    assert launch(KEYS) == set(THREE)
    shutil.rmtree(tmp_path / party)
    assert launch(KEYS) == set(THREE)
    assert launch(KEYS) == set()


def test_an_alias_does_not_follow_from_the_keys(launch, tmp_path, monkeypatch):
    sent = []
    send = streams.SocketStream.send

    def record(stream, content):
        sent.append(content)
        send(stream, content)

    monkeypatch.setattr(streams.SocketStream, "send", record)
    alias_frames = []
    for _ in range(2):
        launch(KEYS)
        alias_frames.append({content for content in sent if b"alias" in content})
        sent.clear()
        for party in THREE:
            shutil.rmtree(tmp_path / party)
    first, second = alias_frames
    assert first and first.isdisjoint(second)
