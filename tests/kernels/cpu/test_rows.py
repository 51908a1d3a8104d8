"""The row kernels against NumPy, at widths below, at and above a vector's."""

import numpy as np
import pytest

from mpips.kernels import threads
from mpips.kernels.cpu import rows
from mpips.kernels.cpu.device import Cpu
from mpips.kernels.ragged import Ragged

pytestmark = [
    pytest.mark.parametrize("width", [1, 7, 8, 19, 89]),
    pytest.mark.parametrize("dtype", ["float32", "float64"]),
]


@pytest.fixture
def numbers(dtype):
    """Small whole ones, so that sums are exact in any order."""
    rng = np.random.default_rng(0)
    return lambda *shape: rng.integers(-9, 10, shape).astype(dtype)


USED_ROWS = np.array([3, 0, 3, 3, 5, 1, 0], np.int32)


def test_gather_and_its_gradient(numbers, width):
    table = numbers(6, width)
    out = numbers(7, width)
    total = numbers(6, width)
    rows.gather(table.ravel(), USED_ROWS * width, out.ravel(), width)
    np.testing.assert_array_equal(out, table[USED_ROWS])

    expected = total.copy()
    np.add.at(expected, USED_ROWS, out)
    rows.gather_grad(out.ravel(), USED_ROWS * width, total.ravel(), width)
    np.testing.assert_array_equal(total, expected)


@pytest.mark.parametrize("squared", [False, True])
def test_a_sum_over_fields_and_its_gradient(numbers, width, squared):
    table = numbers(6, width)
    out = numbers(2, width)
    total = numbers(6, width)
    used = USED_ROWS[:6].reshape(2, 3)
    rows.gather_sum(table.ravel(), used * width, squared, out)
    np.testing.assert_array_equal(out, (table[used] ** (2 if squared else 1)).sum(axis=1))

    expected = total.copy()
    np.add.at(expected, used, out[:, None] * (2 * table[used] if squared else 1))
    rows.gather_sum_grad(out, table.ravel(), used * width, squared, total.ravel())
    np.testing.assert_array_equal(total, expected)


def test_pool_and_its_gradient(numbers, width):
    table = numbers(6, width)
    weights = numbers(7)
    out = numbers(5, width)
    total = numbers(6, width)
    ends = np.array([0, 4, 4, 7, 7], np.int32)
    matrix = np.zeros((5, 6))
    np.add.at(matrix, (np.repeat(range(5), np.diff(ends, prepend=0)), USED_ROWS), weights)
    for some_lists in ((2, 5), (0, 2)):
        rows.pool(table.ravel(), USED_ROWS * width, ends, weights, out.ravel(), width, *some_lists)
    np.testing.assert_array_equal(out, matrix @ table)
    assert not out[::2].any(), "an empty list pools to zeros"

    expected = total + matrix.T @ out
    rows.pool_grad(out.ravel(), USED_ROWS * width, ends, weights, total.ravel(), width)
    np.testing.assert_array_equal(total, expected)


def test_pack_and_its_gradient(numbers, width):
    source = numbers(200)
    origins = np.array([[100, width], [2, 3], [8, width]], np.int32)
    entries = np.concatenate([np.arange(start, start + size) for start, size in origins])
    out = numbers(len(entries))
    out_offsets = np.empty(3, np.int32)
    total = numbers(200)
    rows.pack(source, origins, out_offsets, out)
    assert out.tolist() == source[entries].tolist() and out_offsets.tolist() == [0, width, width + 3]

    expected = total.copy()
    expected[entries] += out
    rows.pack_grad(out, origins, total)
    np.testing.assert_array_equal(total, expected)


def test_threads_share_out_gather_and_pool(monkeypatch, numbers, width):
    monkeypatch.setattr(threads, "LEAST_ROWS", 1)
    device = Cpu(0, threads=3)
    table = numbers(6, width)
    used = np.resize(USED_ROWS, (200, 4))
    weights = numbers(200, 4)
    ends = np.arange(4, 801, 4, dtype=np.int32)
    source = Ragged.holding(table.ravel())
    gathered = numbers(200, 4, width)
    pooled = numbers(200, 1, width)
    device.bind("gather", [source, used * width, gathered], {"width": width})()
    device.bind("pool", [source, used * width, ends, weights, pooled], {"width": width})()
    np.testing.assert_array_equal(gathered, table[used])
    np.testing.assert_array_equal(pooled, weights[:, None] @ table[used])
