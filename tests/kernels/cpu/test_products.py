"""A layer's products against whole numbers, whoever computes them."""

import platform
import sys

import numpy as np
import pytest

from mpips.kernels import threads
from mpips.kernels.cpu.device import Cpu
from mpips.kernels.cpu.products import choice, mkl
from tests.support import shell

COMPUTERS = ["tiles", "numpy"]
if (platform.system(), platform.machine()) == ("Linux", "x86_64"):  # Only there does MKL exist.
    COMPUTERS.append("mkl")
SHAPES = [(0, 3, 2), (4, 0, 3), (1, 1, 1), (9, 1, 5), (9, 33, 1), (1, 7, 70), (23, 13, 119)]
SHAPES += [(301, 530, 32), (301, 530, 409)]
"""Rows, inputs and units."""


@pytest.fixture(params=COMPUTERS)
def computer(request, monkeypatch):
    """Send every product to one of them, and share it out among all threads."""
    library = None
    if request.param == "mkl":
        library = mkl.installed()
        assert library, "Install the extra [test], which brings MKL."
    monkeypatch.setattr(mkl, "chosen", lambda: library)
    monkeypatch.setattr(choice, "_suits_tiles", lambda *_: request.param == "tiles")
    monkeypatch.setattr(threads, "LEAST_ROWS", 1)


def run(kind, inputs, shape, thread_count=3, **attrs):
    """Return an op's output, and check that it writes nothing behind that."""
    memory = np.full(np.prod(shape) + 64, np.nan, inputs[0].dtype)
    out = memory[:-64].reshape(shape)
    Cpu(0, thread_count).bind(kind, [*inputs, out], attrs)()
    assert np.isnan(memory[-64:]).all()
    return out


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("rows", "inputs", "units"), SHAPES)
def test_a_layer_and_its_gradients(computer, dtype, rows, inputs, units):
    rng = np.random.default_rng(0)
    whole = [rng.integers(-5, 6, shape) for shape in ((rows, inputs), (inputs, units), units, (rows, units))]
    x, w, bias, g = whole
    x_, w_, bias_, g_ = (array.astype(dtype) for array in whole)
    y = x @ w
    np.testing.assert_array_equal(run("dot", [x_, w_], g.shape), y)
    np.testing.assert_array_equal(run("linear", [x_, w_, bias_], g.shape, relu=False), y + bias)
    np.testing.assert_array_equal(run("linear", [x_, w_, bias_], g.shape, relu=True), np.maximum(y + bias, 0))
    np.testing.assert_array_equal(run("dot", [g_, w_], x.shape, transpose="b"), g @ w.T)
    np.testing.assert_array_equal(run("dot", [x_, g_], w.shape, transpose="a"), x.T @ g)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize(("rows", "inputs", "units"), [(1, 128, 130), (301, 530, 409), (600, 130, 600)])
def test_skipping_zeros_changes_nothing(monkeypatch, dtype, thread_count, rows, inputs, units):
    monkeypatch.setattr(choice, "_suits_tiles", lambda *_: True)
    monkeypatch.setattr(threads, "LEAST_ROWS", 1)
    rng = np.random.default_rng(0)

    def mostly_zeros(width):
        """Like what ReLU leaves: some units are dead, many are seldom on, and a few are mostly on."""
        is_on = rng.random((rows, width)) < rng.choice([0, 0.02, 0.1, 0.9], width)
        return (is_on * rng.integers(-5, 6, (rows, width))).astype(dtype)

    x = mostly_zeros(inputs)
    g = mostly_zeros(units)
    w = rng.integers(-5, 6, (inputs, units)).astype(dtype)
    y = run("linear", [x, w, w[0]], g.shape, thread_count, relu=True)
    np.testing.assert_array_equal(y, np.maximum(x @ w + w[0], 0))
    np.testing.assert_array_equal(run("dot", [g, w], x.shape, thread_count, transpose="b"), g @ w.T)
    np.testing.assert_array_equal(run("dot", [x, g], w.shape, thread_count, transpose="a"), x.T @ g)


def test_a_nan_among_zeros_is_not_skipped():
    x = np.zeros((20, 128), np.float32)
    x[7, 3] = np.nan
    ones = np.ones((128, 128), np.float32)
    assert np.isnan(run("dot", [x, ones], x.shape)).all(axis=1).tolist() == [row == 7 for row in range(20)]
    of_w = run("dot", [ones[:20], x], ones.shape, transpose="a")
    assert np.isnan(of_w).all(axis=0).tolist() == [unit == 3 for unit in range(128)]


def test_relu_keeps_nan(computer):
    x = np.array([[np.nan, 1], [-1, -1]], np.float32)
    y = run("linear", [x, np.ones((2, 3), np.float32), np.zeros(3, np.float32)], (2, 3), relu=True)
    np.testing.assert_array_equal(y, [[np.nan] * 3, [0] * 3])


def test_a_rerun_has_the_same_bits(computer):
    x, w = np.random.default_rng(0).normal(size=(2, 300, 300)).astype(np.float32)
    np.testing.assert_array_equal(run("dot", [x, w], x.shape), run("dot", [x.copy(), w.copy()], x.shape))


def test_tiles_have_the_same_bits_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(threads, "LEAST_ROWS", 1)
    x, w = np.random.default_rng(0).normal(size=(2, 100, 100)).astype(np.float32)
    np.testing.assert_array_equal(run("dot", [x, w], x.shape, 1), run("dot", [x, w], x.shape, 3))


def test_a_small_layer_does_not_look_for_mkl(monkeypatch):
    monkeypatch.setattr(mkl, "chosen", lambda: pytest.fail("It looked."))
    run("dot", [np.ones((5, 64)), np.ones((64, 32))], (5, 32))


@pytest.mark.parametrize(
    ("is_intel", "has_mkl", "has_avx512", "thread_count", "expected"),
    [
        (True, True, True, 4, "mpips's own"),
        (True, True, True, 5, "MKL 2025.1, from /site"),
        (True, True, False, 1, "MKL 2025.1, from /site"),
        (True, False, False, 1, "NumPy's BLAS"),
        (False, True, True, 1, "mpips's own"),
        (False, True, True, 5, "NumPy's BLAS"),
        (False, True, False, 1, "NumPy's BLAS"),
    ],
)
def test_the_rule_for_large_layers(monkeypatch, is_intel, has_mkl, has_avx512, thread_count, expected):
    class Library:
        version = "2025.1"
        path = "/site"

    monkeypatch.setattr(mkl, "is_intel", lambda: is_intel)
    monkeypatch.setattr(mkl, "installed", lambda: Library() if has_mkl else None)
    monkeypatch.setattr(mkl, "chosen", mkl.chosen.__wrapped__)
    monkeypatch.setattr(choice, "has_large_registers", lambda: has_avx512)
    assert choice.describe(thread_count).startswith(expected)


def test_a_site_library_that_does_not_load_is_passed_over(monkeypatch, tmp_path):
    broken = tmp_path / "lib" / "libmkl_rt.so.2"
    broken.parent.mkdir()
    broken.write_text("no library")
    monkeypatch.setenv("MKLROOT", str(tmp_path))
    library = mkl.installed()
    assert library is None or library.path != broken


def test_tiles_are_right_on_a_processor_with_small_registers():
    files = [f"tests/kernels/cpu/test_{name}.py" for name in ("products", "fields", "pairs")]
    words = sys.executable, "-m", "pytest", *files, "-k", "float32 and not mkl and not numpy"
    assert " passed" in shell.succeed(*words, cwd=shell.CHECKOUT, env={"NUMBA_CPU_NAME": "generic"})
