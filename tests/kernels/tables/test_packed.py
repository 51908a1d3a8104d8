"""Rows that lie end to end, against NumPy, at widths below, at and above a vector's."""

import numpy as np
import pytest

from mpips.kernels.tables import packed


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 7, 8, 19])
def test_rows_are_added_by_id(width, dtype):
    rng = np.random.default_rng(0)
    table_numbers = np.array([0, 1, 1, 0, 1, 0], np.int32)
    widths = np.array([width, 2])
    inverse = np.array([0, 1, 0, 2, 0, 3, 1, 4, 5, 3], np.int32)
    gradients = [rng.integers(-9, 10, widths[table_numbers[number]]).astype(dtype) for number in inverse]
    rows = np.concatenate(gradients)

    assert packed.length_of(table_numbers, inverse, widths) == len(rows)
    total = rows[: packed.merge(rows, inverse, table_numbers, widths)]

    expected = [np.zeros(size) for size in widths[table_numbers]]
    for number, gradient in zip(inverse, gradients, strict=True):
        expected[number] += gradient
    np.testing.assert_array_equal(total, np.concatenate(expected))
