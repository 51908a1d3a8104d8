"""Every GPU kernel against its NumPy twin and the CPU back end."""

import math

import numpy as np
import pytest

from mpips.errors import JobError
from mpips.graph.shapes import SHAPE_RULES, SOURCES, VIEWS
from mpips.kernels.cpu.device import Cpu
from mpips.kernels.device import UpdateNumbers
from mpips.kernels.ragged import Ragged
from tests.gpu.cases import Exact, Growing, cases
from tests.gpu.twins import IN_PLACE, SEED, TWINS

ROWS = (0, 1, 321)
CASES = [case for rows in ROWS for case in cases(rows)]
TOLERANCE = {"float32": 1e-5, "float64": 1e-13}
"""As a share of the largest entry, since a sum's rounding goes with its terms."""
MARGIN = 64
POISON = 77


@pytest.fixture(scope="module", params=list(TOLERANCE))
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def gpu(open_gpu, dtype):
    return open_gpu(dtype)


class Placed:
    """An array on a device, between margins that no kernel may touch."""

    def __init__(self, device, values):
        self._device = device
        self._shape = values.shape
        self._memory = device.zeros(values.size + 2 * MARGIN, values.dtype)
        self._initial = np.pad(values.ravel(), MARGIN, constant_values=POISON)
        self.restore()
        self.operand = self._memory[MARGIN:-MARGIN].reshape(values.shape)
        if isinstance(values, Growing) and isinstance(device, Cpu):
            self.operand = Ragged.holding(self.operand)

    def restore(self):
        self._device.write(self._memory, self._initial)

    def read(self):
        memory = self._device.read(self._memory)
        assert (memory[:MARGIN] == POISON).all() and (memory[-MARGIN:] == POISON).all()
        return memory[MARGIN:-MARGIN].reshape(self._shape)


def assert_close(actual, expected, dtype):
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE[dtype] * largest)


def run(device, kind, inputs, attrs, dtype, times=1):
    """What the op gives on the device, and what its twin does."""
    inputs = [x.astype(dtype) if x.dtype.kind == "f" and not isinstance(x, Exact) else x for x in inputs]
    with np.errstate(all="ignore"):
        expected = TWINS[kind](*(np.array(x, np.float64 if x.dtype.kind == "f" else None) for x in inputs), **attrs)
        expected = [np.asarray(x) for x in (expected if isinstance(expected, tuple) else [expected])]
        outputs = [np.full(x.shape, POISON, dtype) for x in expected if kind not in IN_PLACE]
        if kind == "loss":
            outputs[1] = outputs[1].astype(np.float64)
        if kind == "narrow":
            outputs[0] = outputs[0].astype(np.uint16)
        if kind == "zeros_like":
            outputs[0] = outputs[0].view(type(inputs[0]))
        placed = [Placed(device, x) for x in (*inputs, *outputs)]
        call = device.bind(kind, [each.operand for each in placed], attrs)
        for _ in range(times):
            placed[-1].restore()
            call()
            device.flush()
    for each, given in zip(placed[: -len(expected)], inputs, strict=False):
        np.testing.assert_array_equal(each.read(), given)
    return [each.read() for each in placed[-len(expected) :]], expected


def test_every_op_has_a_kernel_and_a_case(gpu):
    lowered_away = {"dense", "lookup", "mask", "popularity", "in_batch_softmax"}
    with_gradients = ("compact", "by_field", "field_dot", "gather_sum", "pair_dots")
    cpus_only = {"linear"} | {kind + suffix for kind in with_gradients for suffix in ("", "_grad")}
    needed = set(SHAPE_RULES) - {*VIEWS, *SOURCES} - lowered_away - cpus_only
    assert needed == set(gpu.binders) == {kind for kind, _, _ in CASES}


@pytest.mark.parametrize("kind", TWINS)
def test_an_op_equals_its_twin_and_the_cpu(gpu, dtype, kind):
    for case in (case for case in CASES if case[0] == kind):
        (on_gpu, expected) = run(gpu, *case, dtype)
        (on_cpu, _) = run(Cpu(SEED), *case, dtype)
        for actual, twin, cpu in zip(on_gpu, expected, on_cpu, strict=True):
            assert_close(actual, twin, dtype)
            assert_close(actual, cpu, dtype)


def test_results_do_not_depend_on_the_order_of_threads(cupy, gpu, dtype, monkeypatch):
    """The stand-in runs them forward and then backward. A real GPU picks an order anew each time."""
    largest = list(cases(ROWS[-1]))
    first = [run(gpu, *case, dtype)[0] for case in largest]
    if hasattr(cupy.RawKernel, "backward"):
        monkeypatch.setattr(cupy.RawKernel, "backward", True)
    for case, outputs in zip(largest, first, strict=True):
        assert [x.tobytes() for x in run(gpu, *case, dtype)[0]] == [x.tobytes() for x in outputs], case[0]


def test_narrow_rounds_to_the_nearest_even_and_keeps_nan(gpu, dtype):
    ties = [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8]
    beside_ties = [1 + 2**-8 + 2**-23, 1 + 3 * 2**-8 - 2**-23]
    edges = [0.0, -0.0, np.inf, -np.inf, np.finfo(np.float32).max]
    nans = np.array([0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32)
    x = np.array([*ties, *beside_ties, *edges, *nans])
    expected = [1, 1 + 2**-6, -1, 1 + 2**-7, 1 + 2**-7, 0, 0, np.inf, -np.inf, np.inf, *nans]
    for device in (gpu, Cpu(SEED)):
        (narrowed,), _ = run(device, "narrow", [x], {}, dtype)
        (widened,), _ = run(device, "widen", [narrowed], {}, dtype)
        np.testing.assert_array_equal(widened, expected)


def row_gradient(gpu, dtype, kind, terms, row_offsets):
    """Return what is added to 8 table rows of width 1, where each row of the batch has one use."""
    locators = [np.asarray(row_offsets, np.int32)]
    if kind == "pool_grad":
        locators += [np.arange(1, len(terms) + 1, dtype=np.int32), np.ones(len(terms))]
    (total,), _ = run(gpu, kind, [np.reshape(terms, (-1, 1)), *locators, np.zeros(8)], {"width": 1}, dtype)
    return total


@pytest.mark.parametrize("kind", ["gather_grad", "pool_grad"])
class TestRowGradients:
    @pytest.mark.parametrize("scale", [1e-25, 1.0, 1e30])
    def test_they_are_the_exact_sums_rounded(self, gpu, dtype, kind, scale):
        rng = np.random.default_rng(0)
        row_offsets = rng.zipf(1.5, 5000) % 8
        terms = (scale * rng.normal(size=5000)).astype(dtype)
        exact = [math.fsum(terms[row_offsets == row]) for row in range(8)]
        total = row_gradient(gpu, dtype, kind, terms, row_offsets)
        np.testing.assert_allclose(total, exact, rtol=2 * np.finfo(dtype).eps)

    @pytest.mark.parametrize("uses", [1, 4095, 4096])
    def test_the_largest_sum_does_not_overflow(self, gpu, dtype, kind, uses):
        term = -np.nextafter(np.array(2, dtype), 0)
        total = row_gradient(gpu, dtype, kind, np.full(uses, term), np.zeros(uses))
        np.testing.assert_allclose(total[0], uses * float(term), rtol=np.finfo(dtype).eps)

    def test_a_tiny_term_survives_beside_a_large_one(self, gpu, dtype, kind):
        terms = np.array([1, 1e-10 if dtype == "float32" else 1e-19], dtype)
        np.testing.assert_allclose(row_gradient(gpu, dtype, kind, terms, [0, 1])[:2], terms, rtol=np.finfo(dtype).eps)

    @pytest.mark.parametrize("term", [np.nan, np.inf, -np.inf])
    def test_a_term_that_is_not_finite_spoils_its_row_alone(self, gpu, dtype, kind, term):
        total = row_gradient(gpu, dtype, kind, [1.0, term, 3.0], [0, 0, 1])
        np.testing.assert_array_equal(total[:3], [np.nan, 3, 0])
        np.testing.assert_array_equal(row_gradient(gpu, dtype, kind, [2.0], [0])[:2], [2, 0])


def test_every_op_gives_the_same_in_a_graph(gpu, dtype):
    """A list of works runs eagerly, is then captured, and is then replayed."""
    for case in cases(1):
        eager, _ = run(gpu, *case, dtype)
        replayed, _ = run(gpu, *case, dtype, times=3)
        assert [x.tobytes() for x in replayed] == [x.tobytes() for x in eager], case[0]


def test_a_pool_ignores_padding_and_what_lies_beyond_its_uses(gpu, dtype):
    row_offsets = np.array([1, 0, 2, 0, 3, 2**30], np.int32)
    weights = np.array([2, 0, 3, 0, 1e30, np.nan], dtype)
    ends = np.array([2, 4], np.int32)
    g = np.array([[1], [np.nan]], dtype)
    operands = [Placed(gpu, x) for x in (g, row_offsets, ends, weights, np.zeros(4, dtype))]
    gpu.bind("pool_grad", [each.operand for each in operands], {"width": 1})()
    np.testing.assert_array_equal(operands[-1].read(), [0, 2, np.nan, 0])


def _sgd(w, g, lr, unbias):
    return [w - lr * g]


def _adagrad(w, g, lr, unbias, squares):
    return w - lr * g / (np.sqrt(squares + g * g) + 1e-10), squares + g * g


def _adam(w, g, lr, unbias, means, squares):
    means = 0.9 * means + 0.1 * g
    squares = 0.999 * squares + 0.001 * g * g
    return w - lr * means / (np.sqrt(squares) * unbias + 1e-8), means, squares


@pytest.mark.parametrize("count", [0, 1000])
@pytest.mark.parametrize(("name", "twin", "states"), [("sgd", _sgd, 0), ("adagrad", _adagrad, 1), ("adam", _adam, 2)])
def test_an_optimizer_equals_its_twin_and_the_cpu(gpu, dtype, name, twin, states, count):
    w, g, *state = values = np.random.default_rng(1).normal(size=(2 + states, count)).astype(dtype)
    values[2:] = np.abs(values[2:])
    values[:, :10] = 0  # A dead unit.
    expected = twin(w.astype(float), 0.5 * g.astype(float) + 0.01 * w.astype(float), 0.1, 3.0, *state)
    for device in (gpu, Cpu(SEED)):
        weights, gradient, *rest = (Placed(device, x) for x in values)
        numbers = UpdateNumbers(lr=0.1, l2=0.01, unbias=3.0)
        scale = Placed(device, np.array([0.5]))
        device.optimize(name, weights.operand, gradient.operand, numbers, scale.operand, *(x.operand for x in rest))
        for actual, wanted in zip([weights, *rest], expected, strict=True):
            assert_close(actual.read(), wanted, dtype)


@pytest.mark.parametrize("count", [0, 300, 70_000])
def test_the_calls_on_flat_buffers(gpu, dtype, count):
    a, b = np.random.default_rng(2).normal(size=(2, count)).astype(dtype)
    counts = (np.arange(count) % 3).astype(dtype)
    first, second, third, total = (Placed(gpu, x) for x in (a, b, counts, a))
    squares = Placed(gpu, np.zeros(1))
    gpu.add_squares(first.operand, squares.operand)
    assert squares.read()[0] == pytest.approx(np.sum(a.astype(float) ** 2), rel=1e-13)
    gpu.add(total.operand, second.operand)
    np.testing.assert_array_equal(total.read(), a + b)
    gpu.blend_statistics(first.operand, second.operand, third.operand)
    assert_close(first.read(), np.where(counts > 0, a + 0.1 * (b / counts.clip(1) - a), a), dtype)


@pytest.mark.parametrize("count", [4, 5000])
def test_written_values_may_change_at_once(gpu, dtype, count):
    targets = [gpu.zeros(count, dtype) for _ in range(5)]
    values = np.empty(count, dtype)
    for number, target in enumerate(targets):
        values[:] = number
        gpu.write(target, values)
    values[:] = -1
    assert [set(gpu.read(target)) for target in targets] == [{number} for number in range(5)]


def test_too_many_axes_are_refused(gpu, dtype):
    with pytest.raises(JobError, match="can have 8 axes"):
        run(gpu, "transpose", [np.zeros([2] * 9)], {"axes": tuple(range(8, -1, -1))}, dtype)
