from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from mpips.kernels.cpu import vector_units
from mpips.kernels.cpu.device import Cpu
from mpips.kernels.device import BoundOp


def idle_products_after(monkeypatch, kind, microseconds, *, is_intel=True):
    """Run a phase of one op, and then call `keep_awake` at these times. Return those that bring an idle product."""
    clock = SimpleNamespace(perf_counter=Mock(return_value=0.0))
    idle_product = Mock(wraps=vector_units.idle_product)
    monkeypatch.setattr(vector_units, "time", clock)
    monkeypatch.setattr(vector_units, "idle_product", idle_product)
    monkeypatch.setattr(vector_units, "has_large_registers", lambda: True)
    monkeypatch.setattr(vector_units, "is_intel", lambda: is_intel)

    device = Cpu(0)
    matrices = [np.ones((2, 2), np.float32) for _ in range(3)]
    device.bind_phase([BoundOp(kind, matrices, {})], device.stream, lambda: None)()
    assert idle_product.called == (kind == "dot" and is_intel), "the kernel is loaded by the first product"

    times = []
    for time in microseconds:
        idle_product.reset_mock()
        clock.perf_counter.return_value = time * 1e-6
        device.keep_awake()
        if idle_product.called:
            times.append(time)
    return times


def test_idle_products_bridge_a_short_pause_and_then_stop(monkeypatch):
    times = [10, 100, 110, 500, 1000, 1400, 1600, 1700]
    assert idle_products_after(monkeypatch, "dot", times) == [100, 500, 1000, 1400]


def test_units_that_have_fallen_asleep_are_not_woken(monkeypatch):
    assert idle_products_after(monkeypatch, "dot", [100, 900, 1000]) == [100]


@pytest.mark.parametrize(("kind", "is_intel"), [("add", True), ("dot", False)])
def test_only_a_model_with_products_on_an_intel_processor_gets_any(monkeypatch, kind, is_intel):
    assert idle_products_after(monkeypatch, kind, [100, 200], is_intel=is_intel) == []
