"""Reading cached rows into batches."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from mpips.data import Reader
from mpips.data.batches import reader
from mpips.data.cache import records
from tests.data.loading import lists_of, load, load_text, write_parts


def test_any_rows_can_be_read_and_no_descriptor_stays_open(tmp_path):
    write_parts(tmp_path / "parts", 60)
    prepared = load(tmp_path, "parts", sparse="a", lists="t").prepared
    before = len(list(Path("/dev/fd").iterdir()))
    source = Reader(prepared.train, prepared.transforms, np.float32)
    assert len(list(Path("/dev/fd").iterdir())) == before
    shutil.rmtree(tmp_path / ".mpips-cache")
    rows = np.random.default_rng(0).integers(0, 60, 200)
    batch = source.read(rows)
    assert batch.ids[:, 0].tolist() == rows.tolist()
    assert lists_of(batch) == [[[row, 1]] for row in rows.tolist()]
    for outside in (-1, 60):
        with pytest.raises(IndexError):
            source.read(np.array([outside]))


def test_zero_rows_load_the_same_kernels(tmp_path):
    prepared = load_text(tmp_path, "label,x,t\n1,2,3\n", dense="x", lists="t").prepared
    source = Reader(prepared.train, prepared.transforms, np.float32)
    kernels = (records._locate, reader._read_records, reader._read_lists)
    empty = source.read(np.empty(0, np.int64))
    loaded = [len(kernel.signatures) for kernel in kernels]
    source.read(np.array([0]))
    assert [len(kernel.signatures) for kernel in kernels] == loaded
    assert (empty.dense.shape, empty.labels.shape, empty.list_offsets.tolist()) == ((0, 1), (1, 0), [0])
