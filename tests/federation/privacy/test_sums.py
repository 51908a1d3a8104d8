import dataclasses
import json
import math

import numpy as np
import pytest

from mpips.errors import RunError
from mpips.federation.connecting import confer
from mpips.federation.frames import FrameKind
from mpips.federation.privacy import elgamal, sums
from mpips.federation.privacy.budget import Budget
from mpips.federation.privacy.cells import choose_cells
from mpips.job.loading import load_all
from tests.support.parties import THREE
from tests.support.releases import Rows

ROWS = 150
RNG = np.random.default_rng(0)
POSITIVE = RNG.random((2, ROWS)) < [[0.3], [0.9]]
HOST = Rows(dense={"age": RNG.integers(0, 9, ROWS)}, ids={"user": RNG.zipf(1.5, ROWS)})
SHOP = Rows(lists={"history": [RNG.integers(0, 20, RNG.integers(0, 4)) for _ in range(ROWS)]})
BUDGET = Budget(2, 1e-6)
MU = 0.448


def cells_of(rows):
    return choose_cells(rows.schema, rows.read, rows.count)


def exact_sums(rows, positive=POSITIVE):
    cells = cells_of(rows)
    is_in_cell = (cells.of(rows.whole())[:, :, None] == np.arange(cells.count)).any(axis=1)
    return positive.astype(int) @ is_in_cell


def exchange(split, others, positive=POSITIVE, key=b"key"):
    """Return what each other party receives. The release goes through JSON, as it does on its way to the disk."""

    def talk(job, channel):
        if job.party == "guest":
            release = sums.make_release(channel, positive, BUDGET, key)
            stored = json.dumps({name: dataclasses.asdict(own) for name, own in release.items()})
            return sums.send_release(channel, {name: sums.NoisySums(**own) for name, own in json.loads(stored).items()})
        rows = others[THREE.index(job.party) - 1]
        sums.add_labels(channel, cells_of(rows), rows.read, rows.count, len(positive), b"own key")
        return sums.receive_release(channel, cells_of(rows), len(positive))

    return confer(load_all(split.job(names=THREE[: 1 + len(others)])), talk)[1:]


@pytest.mark.parametrize("rows_per_frame", [7, 2048])
def test_without_noise_the_sums_are_numpys(split, monkeypatch, rows_per_frame):
    monkeypatch.setattr(sums, "ROWS_PER_FRAME", rows_per_frame)
    monkeypatch.setattr(sums, "noise_deviation", lambda budget, sums_per_row: 1e-9)
    host, shop = exchange(split, [HOST, SHOP])
    assert host.sums == exact_sums(HOST).tolist()
    assert shop.sums == exact_sums(SHOP).tolist()


def test_all_parties_columns_and_labels_share_the_budget(split):
    wide = Rows(dense={f"x{number}": np.random.default_rng(number).random(ROWS) for number in range(3)})
    host, shop = exchange(split, [wide, SHOP])
    assert host.deviation == shop.deviation == pytest.approx(math.sqrt(4 * 2) / MU, rel=1e-3)
    noise = host.sums - exact_sums(wide)
    assert noise.var() == pytest.approx(host.deviation**2, rel=3 * math.sqrt(2 / noise.size))


def test_the_same_inputs_give_the_same_release_and_others_get_other_noise(split):
    positive = np.array([[True, True, False, False] * 10])
    ids = np.repeat(np.arange(20), 2)

    def release(ids=ids, positive=positive, key=b"key"):
        return exchange(split, [Rows(ids={"user": ids})], positive, key)[0]

    assert release() == release()
    assert release() != release(key=b"other")
    # Two rows with equal labels change cells, which changes no sum.
    assert release() != release(ids[[4, 1, 2, 3, 0, *range(5, 40)]])


def test_a_party_without_columns_gets_no_sums(split):
    (host,) = exchange(split, [Rows(labels=POSITIVE)])
    assert host.sums == [[], []]


@pytest.mark.parametrize(
    ("owner", "name", "broken", "message"),
    [
        (elgamal.PrivateKey, "encrypt", lambda *_: (b"", b""), "guest sent .* 0 bytes are not 150 ciphertexts"),
        (elgamal.PrivateKey, "encrypt", lambda *_: ((2).to_bytes(32, "little"),) * 2, "guest sent .* no point"),
        (elgamal, "blind", lambda _, key: (key, key), "host sent .* no sum of labels"),
    ],
)
def test_a_broken_party_is_named(split, monkeypatch, owner, name, broken, message):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(RunError, match=message):
        exchange(split, [HOST])


@pytest.mark.parametrize("content", [b'{"sums": [[1]], "deviation": 1.0}', b'{"sums": [], "deviation": 0}', b"["])
def test_sums_that_do_not_fit_the_cells_are_refused(split, content):
    def talk(job, channel):
        if job.party == "guest":
            return channel.peers["host"].send(FrameKind.SUMS, content)
        return sums.receive_release(channel, cells_of(HOST), 1)

    with pytest.raises(RunError, match=r"guest sent a malformed frame: the noisy sums"):
        confer(load_all(split.job()), talk)
