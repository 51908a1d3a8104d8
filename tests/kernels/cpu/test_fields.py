"""The product per distinct id, against the plain one."""

from unittest.mock import Mock

import numpy as np
import pytest

from mpips.kernels import threads
from mpips.kernels.cpu.device import Cpu
from mpips.kernels.cpu.products import skipping
from mpips.kernels.ragged import Ragged

REPEATING = [(0, 5, 2, 8, 16), (2, 1, 1, 8, 16), (37, 20, 15, 11, 21), (70, 20, 5, 16, 200), (4500, 2700, 2, 35, 65)]
SELDOM_REPEATING = [(1, 5, 1, 8, 16), (50, 900, 4, 11, 70)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("before", "after", "has_bias"), [(0, 0, False), (0, 0, True), (0, 3, False), (2, 5, True)])
@pytest.mark.parametrize(("rows", "ids", "fields", "width", "units"), [*REPEATING, *SELDOM_REPEATING])
def test_it_equals_a_gather_and_a_layer(monkeypatch, dtype, before, after, has_bias, rows, ids, fields, width, units):
    monkeypatch.setattr(threads, "LEAST_ROWS", 1)
    monkeypatch.setattr(threads.Threads, "scratch", lambda _, size: np.full(size, 0xFF, np.uint8))  # All NaN.
    device = Cpu(0, threads=3)
    rng = np.random.default_rng(0)

    def numbers(*shape):
        """Small whole ones, so that sums are exact in any order."""
        return rng.integers(-5, 6, shape).astype(dtype)

    table = numbers(ids, width)
    w = numbers(before + fields * width + after, units)
    bias = numbers(units)
    g = numbers(rows, units)
    left = numbers(rows, before)
    right = numbers(rows, after)
    sides = [side for side in (left, right) if side.shape[1]]
    rest = [*sides, bias] if has_bias else sides
    used = rng.integers(0, ids, (rows, fields), np.int32)

    distinct = Ragged(dtype)
    origins = Ragged(np.int32)
    of_distinct = Ragged(dtype)
    starts = np.empty(fields + 1, np.int32)
    inputs = [distinct, np.empty_like(used), starts, w]
    out = np.full_like(g, np.nan)
    of_w = np.full_like(w, np.nan)
    of_table = np.zeros_like(table)
    side_widths = {"before": before, "after": after}
    source = Ragged.holding(table.ravel())
    device.bind("by_field", [source, used * width, distinct, origins, *inputs[1:3]], {"width": width})()
    device.bind("field_dot", [*inputs, *rest, out], side_widths | {"relu": has_bias})()
    device.bind("field_dot_grad", [g, *inputs, *sides, of_distinct, of_w], side_widths)()
    device.bind("by_field_grad", [of_distinct, origins, Ragged.holding(of_table.ravel())], {"width": width})()

    x = np.hstack([left, table[used].reshape(rows, fields * width), right])
    expected_of_table = np.zeros_like(table)
    np.add.at(expected_of_table, used, (g @ w[before : len(w) - after].T).reshape(rows, fields, width))
    is_plain = (rows, ids, fields, width, units) in SELDOM_REPEATING
    assert len(origins.array) == (used.size if is_plain else starts[-1])
    assert np.diff(starts).tolist() == [len(set(column)) for column in used.T]
    np.testing.assert_array_equal(out, np.maximum(x @ w + bias, 0) if has_bias else x @ w)
    np.testing.assert_array_equal(of_w, x.T @ g)
    np.testing.assert_array_equal(of_table, expected_of_table)


@pytest.mark.parametrize(("table_rows", "is_in_place"), [([1, 2, 3], True), ([2, 1, 3], False), ([1, 2, 4], False)])
def test_rows_that_lie_in_order_are_not_copied(table_rows, is_in_place):
    width = 8
    table = np.arange(5.0 * width).reshape(5, width)
    first, second, third = table_rows
    used = np.array([[first, third], [second, third], [first, third], [first, third]], np.int32)
    distinct = Ragged("float64")
    outputs = [distinct, Ragged(np.int32), np.empty_like(used), np.empty(3, np.int32)]
    Cpu(0).bind("by_field", [Ragged.holding(table.ravel()), used * width, *outputs], {"width": width})()
    np.testing.assert_array_equal(distinct.array, table[table_rows].ravel())
    assert np.shares_memory(distinct.array, table) == is_in_place


def test_a_warm_up_loads_the_kernel_that_ids_without_repeats_need(monkeypatch):
    monkeypatch.setattr(skipping, "weights_gradient", Mock(wraps=skipping.weights_gradient))
    fields = 26
    w = np.ones((fields * 16, 64), np.float32)
    of_w = np.full_like(w, np.nan)
    no_rows = [np.empty((0, 64), np.float32), Ragged("float32"), np.empty((0, fields), np.int32)]
    operands = [*no_rows, np.zeros(fields + 1, np.int32), w, Ragged("float32"), of_w]
    Cpu(0).bind("field_dot_grad", operands, {"before": 0, "after": 0})()
    assert skipping.weights_gradient.called
    assert not of_w.any()
