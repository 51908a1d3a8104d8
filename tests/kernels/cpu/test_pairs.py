"""The dot products of all pairs, against NumPy's whole square."""

import numpy as np
import pytest

from mpips.kernels import threads
from mpips.kernels.cpu.device import Cpu


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(0, 3, 2), (4, 2, 1), (5, 9, 7), (3, 17, 16), (7, 27, 16), (2, 70, 83)])
def test_they_and_their_gradient_equal_the_lower_triangle(monkeypatch, dtype, shape):
    monkeypatch.setattr(threads, "LEAST_ROWS", 1)
    device = Cpu(0, threads=2)
    rng = np.random.default_rng(0)
    rows, vectors, _ = shape
    later, earlier = np.tril_indices(vectors, -1)
    x = rng.integers(-5, 6, shape).astype(dtype)
    g = rng.integers(-5, 6, (rows, len(later))).astype(dtype)
    out = np.full_like(g, np.nan)
    of_x = np.full_like(x, np.nan)
    device.bind("pair_dots", [x, out], {})()
    device.bind("pair_dots_grad", [g, x, of_x], {})()

    triangle = np.zeros((rows, vectors, vectors))
    triangle[:, later, earlier] = g
    np.testing.assert_array_equal(out, (x @ x.mT)[:, later, earlier])
    np.testing.assert_array_equal(of_x, (triangle + triangle.mT) @ x)
