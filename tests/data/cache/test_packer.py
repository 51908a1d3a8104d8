"""Records come back from their files bit for bit, and take 4 bytes a word where they can."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpips.data import Reader, synth
from mpips.data.cache import entries
from mpips.data.cache.entry import LIST_ITEMS, RECORDS, Part
from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.cache.packer import Packer
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.request import Columns, DenseField
from tests.data.loading import assert_same, id_of, load, load_text, parsed, quick


def columns_with(ids):
    """A label, a number with a log, and so many ids."""
    return Columns(("y",), None, None, None, (DenseField("n", 1, log=True),), (), tuple(map(str, range(ids))), ())


def bits(number):
    return int(np.float64(number).view(np.uint64))


def written(folder, columns, chunks):
    packer = Packer(columns)
    (folder / RECORDS).write_bytes(b"".join(packer.pack(chunk).tobytes() for chunk in chunks))
    (folder / LIST_ITEMS).touch()
    rows = sum(map(len, chunks))
    return RowSet((Part(str(folder), rows, 0, False, tuple(packer.extents)),), columns, rows, True, Fingerprint(""), {})


def assert_holds(rows, records):
    np.testing.assert_array_equal(np.vstack([piece.records for piece in rows.scan()]), records)
    order = np.random.default_rng(0).permutation(len(records))
    np.testing.assert_array_equal(rows.mapped().take(order), records[order])


def bytes_a_row(rows):
    return Path(rows.parts[0].folder, RECORDS).stat().st_size / rows.rows


ANY_WORD = st.integers(0, 2**64 - 1)
COUNTS = st.integers(-(2**33), 2**33).map(lambda count: math.copysign(math.log1p(abs(count)), count))
NUMBERS = (st.floats() | st.floats(width=32) | COUNTS).map(bits) | ANY_WORD
TEXTS = st.integers(0, 2**32 - 1).map("{:08x}".format) | st.integers(-(2**32), 2**32).map(str)
IDS = (TEXTS | st.sampled_from(["", "db7ace5f", "-2147483648"])).map(id_of) | ANY_WORD


@quick(150)
@given(st.lists(st.lists(st.tuples(NUMBERS, NUMBERS, IDS, IDS), min_size=1, max_size=3), min_size=1, max_size=5))
def test_any_words_come_back(tmp_path_factory, chunks):
    chunks = [np.array(chunk, np.uint64) for chunk in chunks]
    assert_holds(written(tmp_path_factory.mktemp("entry"), columns_with(2), chunks), np.vstack(chunks))


@pytest.mark.parametrize("width", [1, 7, 26, 70])
def test_all_kinds_of_hex_digits_take_four_bytes(tmp_path, width):
    rng = np.random.default_rng(0)
    texts = ["", "00000000", "ffffffff", "01234567", "10000000", "99999999", "1234e567", "0000000a", "a0000000"]
    texts += [f"{code:08x}" for code in rng.integers(0, 2**32, 300)]
    texts += [f"{code:08d}" for code in rng.integers(0, 10**8, 100)]
    ids = rng.choice(np.array([id_of(text) for text in texts], np.uint64), (3000, width))
    records = np.hstack([np.zeros((len(ids), 2), np.uint64), ids])
    rows = written(tmp_path, columns_with(width), [records])
    assert bytes_a_row(rows) == 4 * (2 + width)
    assert_holds(rows, records)


def test_counts_and_integers_take_four_bytes(tmp_path):
    values = [*range(-1100, 1100), 23_159_456, -(10**9), 10**9]
    text = "label,x,a\n1,,\n" + "".join(f"0,{value},{value}\n" for value in values)
    loaded = load_text(tmp_path, text, dense="x", sparse="a")
    assert bytes_a_row(loaded.prepared.train) == 12
    batch = loaded.batch()
    assert batch.ids[:, 0].tolist() == [id_of(""), *(value % 2**64 for value in values)]
    logs = np.sign(values) * np.log1p(np.abs(values))
    np.testing.assert_allclose(batch.dense[1:, 0], (logs - logs.mean()) / logs.std(), atol=1e-12)


def test_a_late_misfit_widens_only_its_own_column(tmp_path):
    records = np.array([[0, 0, 1, 2], [0, 0, id_of("u17"), 2], [0, 0, 1, 2]], np.uint64)
    rows = written(tmp_path, columns_with(2), np.split(records, 3))
    assert rows.parts[0].extents == ((1, "fcii"), (2, "fcwi"))
    assert_holds(rows, records)


def test_a_file_has_few_extents_however_often_a_value_misfits(tmp_path):
    records = np.zeros((200, 202), np.uint64)
    np.fill_diagonal(records[:, 2:], id_of("u17"))
    rows = written(tmp_path, columns_with(200), np.split(records, 200))
    assert len(rows.parts[0].extents) == 64
    assert_holds(rows, records)


def test_a_criteo_row_takes_160_bytes_and_any_bytes_can_be_read(tmp_path):
    synth.write(tmp_path / "day.tsv", 3000, seed=0)
    prepared = load(tmp_path, "day.tsv").prepared
    assert bytes_a_row(prepared.train) == 160
    Path(prepared.train.parts[0].folder, RECORDS).write_bytes(np.random.default_rng(0).bytes(160 * 3000))
    assert Reader(prepared.train, prepared.transforms, np.float32).read(np.arange(3000)).rows == 3000


def test_an_entry_of_another_version_is_not_used(tmp_path, monkeypatch):
    first = load_text(tmp_path, "label,a\n1,5\n", sparse="a")
    monkeypatch.setattr(entries, "_ENTRY_VERSION", 0)
    second = load(tmp_path, "train.txt", sparse="a")
    assert parsed(second.notes) == ["train.txt"]
    assert second.prepared.train.fingerprint == first.prepared.train.fingerprint
    assert_same(second.batch(), first.batch())
