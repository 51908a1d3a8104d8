import numpy as np
import pandas as pd
import pytest

from mpips import data
from mpips.data.cache import party_keys
from mpips.data.cache.folder import Cache
from mpips.data.cache.party_keys import Keys, keys_of
from mpips.job.parties import PartyData


def keys_in(source, tmp_path, id_rule=2):
    settings = PartyData(train=source, key="id", dense=["x"], cache=str(tmp_path))
    parsed = data.parse(settings, loss="logloss", notify=print, id_rule=id_rule)
    keys = keys_of(parsed.parts["train"], parsed.request, parsed.cache, "The rows")
    return keys.take(np.arange(len(keys)))


def test_keys_are_spelled_alike_in_every_format(tmp_path):
    (tmp_path / "rows.csv").write_text("id,x\n 12 ,1\n3.0,1\n-4,1\n2.5,1\n")
    sources = [str(tmp_path / "rows.csv"), pd.DataFrame({"id": [12, 3, -4, 2.5], "x": 1})]
    assert [keys_in(source, tmp_path) for source in sources] == [[b"12", b"3", b"-4", b"2.5"]] * 2
    assert keys_in(pd.DataFrame({"id": ["007", "7", "é"], "x": 1}), tmp_path) == [b"007", b"7", "é".encode()]


def test_keys_are_spelled_by_the_id_rule_of_their_run(tmp_path):
    texts = ["123.00", "1.2345671E7", "2024-03-01T00:00:00Z", "e\u0301"]
    written = pd.DataFrame({"id": texts, "x": 1})
    assert keys_in(written, tmp_path) == [b"123", b"12345671", b"2024-03-01", "\xe9".encode()]
    assert keys_in(written, tmp_path, id_rule=1) == [text.encode() for text in texts]
    assert keys_in(pd.DataFrame({"id": pd.to_datetime(["2024-03-01"]), "x": 1}), tmp_path) == [b"2024-03-01"]
    assert keys_in(pd.DataFrame({"id": np.float32([0.1]), "x": 1}), tmp_path) == [b"0.1"]


def test_keys_are_sorted_as_numbers_if_all_the_chosen_are_integers(tmp_path):
    numbers = [10**30, -(10**30), 2**63, *np.random.default_rng(0).permutation(np.arange(-120, 120))]
    integers = [b"%d" % number for number in numbers]
    texts = [b"a", b"007", "é".encode(), b"a\0", b"Z"]
    keys = Keys([integers[:100], [], integers[100:], texts], Cache(tmp_path))
    is_integer = np.arange(len(keys)) < len(integers)
    assert keys.take(keys.sorted_rows(is_integer)) == sorted(integers, key=int)
    assert keys.take(keys.sorted_rows(np.ones(len(keys), bool))) == sorted(integers + texts)


@pytest.mark.parametrize("repeated", range(7))
def test_a_duplicate_is_found_wherever_it_falls(tmp_path, monkeypatch, repeated):
    monkeypatch.setattr(party_keys, "_COMPARED_AT_ONCE", 3)
    distinct = [b"%d" % number for number in range(7)]
    cache = Cache(tmp_path)
    assert Keys([distinct], cache).first_duplicate() is None
    assert Keys([distinct, [distinct[repeated]]], cache).first_duplicate() == (distinct[repeated], 2)


def test_the_digest_depends_on_the_keys_and_not_on_their_batches(tmp_path):
    cache = Cache(tmp_path)
    digest = Keys([[b"ab", b"c"]], cache).digest
    assert Keys([[b"ab"], [b"c"]], cache).digest == digest
    assert Keys([[b"a", b"bc"]], cache).digest != digest
