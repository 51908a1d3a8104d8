"""CPU kernels for the dense ops that NumPy has no single call for.

Matrices are [rows, features]. `y` is an op's output, and `g` is the gradient of that output.
`position` holds the step, the epoch, the number of the micro-batch's first row in the epoch, and the step's rows.
"""

import math

import numpy as np
from llvmlite import ir

from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import Lanes, address_of, rowwise
from mpips.kernels.mix import draw

SQUARED_ERROR = 1
GIVEN_LOSS = 2
LOSS_CODES = {"logloss": 0, "mse": SQUARED_ERROR, "given": GIVEN_LOSS}
"""By the `name` of the op `loss`."""

NORM_EPSILON = 1e-5

# The activations that `activation_grad` knows.
RELU = 0
SIGMOID = 1
TANH = 2

# Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7 of erf.
_ERF_SCALE = 0.3275911
_ERF_COEFFICIENTS = (0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)

# The entries of a loss meter.
_LOSS_SUM = 0
_DIVERGED_STEP = 1


@kernel
def bias(x: np.ndarray, b: np.ndarray, relu: bool, out: np.ndarray) -> None:
    """Add `b` to each row, and then apply ReLU if asked to."""
    floor = x.dtype.type(0 if relu else -np.inf)
    for row in range(len(x)):
        for column in range(len(b)):
            value = x[row, column] + b[column]
            out[row, column] = floor if value < floor else value  # Not max(): NaN must stay NaN.


@kernel
def bias_grad(g: np.ndarray, y: np.ndarray, x_grad: np.ndarray, b_grad: np.ndarray) -> None:
    """Compute the gradients of `bias` with ReLU."""
    zero = g.dtype.type(0)
    b_grad[:] = 0
    for row in range(len(g)):
        for column in range(len(b_grad)):
            value = g[row, column]
            value = value if y[row, column] > zero else zero
            x_grad[row, column] = value
            b_grad[column] += value


@kernel
def activation_grad(g: np.ndarray, y: np.ndarray, activation: int, out: np.ndarray) -> None:
    """Compute the gradient of an activation's input from its output. The arrays are flat."""
    zero = g.dtype.type(0)
    one = g.dtype.type(1)
    for i in range(len(g)):
        if activation == RELU:
            slope = one if y[i] > zero else zero
        elif activation == SIGMOID:
            slope = y[i] * (one - y[i])
        else:
            slope = one - y[i] * y[i]
        out[i] = g[i] * slope


@kernel
def where(condition: np.ndarray, if_true: np.ndarray, if_false: np.ndarray, out: np.ndarray) -> None:
    """The arrays are flat. Both values are loaded, so that the loop has no branch."""
    for i in range(len(out)):
        first = if_true[i]
        second = if_false[i]
        out[i] = first if condition[i] else second


@rowwise(addresses=2, lane_counts=(16, 1))
def _approximate_erf(v: Lanes, out: ir.Value, source: ir.Value) -> None:
    x = v.load(source)
    one = v.constant(1)
    t = v.div(one, v.multiply_add(v.with_sign_of(x, one), v.constant(_ERF_SCALE), one))
    bell = v.exp_of_negative(v.mul(v.mul(x, x), v.constant(-1)))
    tail = v.mul(v.polynomial(t, _ERF_COEFFICIENTS), bell)
    v.store(out, v.with_sign_of(v.sub(one, tail), x))


@kernel
def erf(x: np.ndarray, out: np.ndarray) -> None:
    """The arrays are flat. The C library is slow, so only float64 uses it."""
    if x.itemsize == 4:
        _approximate_erf(x, len(x), (address_of(out), address_of(x)), ())
        return
    for i in range(len(x)):
        out[i] = math.erf(x[i])


@kernel(reorder=True)
def sum_middle(x: np.ndarray, out: np.ndarray) -> None:
    """Sum [outer, middle, inner] to [outer, inner]."""
    outer, middle, inner = x.shape
    terms = x.ravel()
    for i in range(outer):
        if inner == 1:  # The terms are contiguous, so their sum vectorizes.
            total = x.dtype.type(0)
            for j in range(middle):
                total += terms[np.uint64(i * middle + j)]
            out[i, 0] = total
        else:
            out[i] = 0
            for j in range(middle):
                for k in range(inner):
                    out[i, k] += x[i, j, k]


@kernel
def softmax(x: np.ndarray, out: np.ndarray) -> None:
    """Compute the softmax along the middle of three axes."""
    outer, middle, inner = x.shape
    for i in range(outer):
        for k in range(inner):
            largest = x.dtype.type(-np.inf)
            for j in range(middle):
                largest = max(largest, x[i, j, k])
            total = x.dtype.type(0)
            for j in range(middle):
                out[i, j, k] = np.exp(x[i, j, k] - largest)
                total += out[i, j, k]
            for j in range(middle):
                out[i, j, k] /= total


@kernel
def softmax_grad(g: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    outer, middle, inner = g.shape
    for i in range(outer):
        for k in range(inner):
            total = g.dtype.type(0)
            for j in range(middle):
                total += g[i, j, k] * y[i, j, k]
            for j in range(middle):
                out[i, j, k] = y[i, j, k] * (g[i, j, k] - total)


@inline
def _column_bits(row_bits: np.uint64, column: int) -> np.uint32:
    """Hash a row's random bits with a column, by MurmurHash3's finalizer.

    It works in 32 bits, which vectorize. Numba widens every result, so each is cut back.
    """
    u32 = np.uint32
    low = u32(row_bits)
    high = u32(row_bits >> np.uint64(32))
    bits = u32(low + u32(column) * u32(0x9E3779B9))
    bits = u32(bits ^ u32(bits >> u32(16)))
    bits = u32(bits * u32(0x85EBCA6B))
    bits = u32(bits ^ u32(bits >> u32(13)) ^ high)
    bits = u32(bits * u32(0xC2B2AE35))
    return u32(bits ^ u32(bits >> u32(16)))


@kernel
def dropout(x: np.ndarray, position: np.ndarray, seed: int, rate: float, out: np.ndarray) -> None:
    """Drop entries by a hash of the seed, the epoch, the row's number in the epoch, and the column."""
    _, epoch, first_row, _ = position
    epoch_seed = draw(np.uint64(seed), epoch)
    threshold = np.uint32(rate * 2.0**32)
    scale = x.dtype.type(1 / (1 - rate))
    zero = x.dtype.type(0)
    for row in range(len(x)):
        row_bits = draw(epoch_seed, first_row + row)
        for column in range(x.shape[1]):
            value = x[row, column] * scale
            out[row, column] = value if _column_bits(row_bits, column) >= threshold else zero


@inline
def _moments(x: np.ndarray, mean: np.ndarray, variance: np.ndarray, inverse_std: np.ndarray) -> None:
    """Fill the last three arrays with the statistics of each column of `x`."""
    columns = len(mean)
    mean[:] = 0
    for row in range(len(x)):
        for column in range(columns):
            mean[column] += x[row, column]
    for column in range(columns):
        mean[column] /= len(x)

    variance[:] = 0
    for row in range(len(x)):
        for column in range(columns):
            centered = x[row, column] - mean[column]
            variance[column] += centered * centered
    for column in range(columns):
        variance[column] /= len(x)
        inverse_std[column] = 1 / np.sqrt(variance[column] + NORM_EPSILON)


@inline
def _normalize(
    x: np.ndarray, mean: np.ndarray, inverse_std: np.ndarray, scale: np.ndarray, shift: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(x)):
        for column in range(len(mean)):
            normalized = (x[row, column] - mean[column]) * inverse_std[column]
            out[row, column] = normalized * scale[column] + shift[column]


@kernel
def batch_norm(
    x: np.ndarray, scale: np.ndarray, shift: np.ndarray, mean: np.ndarray, variance: np.ndarray, out: np.ndarray
) -> None:
    """Normalize by the running statistics, as scoring does."""
    inverse_std = (1 / np.sqrt(variance + NORM_EPSILON)).astype(x.dtype)
    _normalize(x, mean, inverse_std, scale, shift, out)


@kernel
def group_norm(
    x: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    out: np.ndarray,
    mean_sums: np.ndarray,
    variance_sums: np.ndarray,
    counts: np.ndarray,
    group_rows: int,
) -> None:
    """Normalize each group of rows by its own statistics, as training does.

    The sums get each group's mean and unbiased variance, times its rows. A group of one row adds nothing to them.
    """
    mean = np.empty_like(scale)
    variance = np.empty_like(scale)
    inverse_std = np.empty_like(scale)
    mean_sums[:] = 0
    variance_sums[:] = 0
    counts[:] = 0
    for start in range(0, len(x), group_rows):
        stop = start + group_rows
        group = x[start:stop]
        _moments(group, mean, variance, inverse_std)
        _normalize(group, mean, inverse_std, scale, shift, out[start:stop])
        rows = len(group)
        if rows > 1:
            for column in range(len(mean)):
                mean_sums[column] += rows * mean[column]
                variance_sums[column] += rows * variance[column] * (rows / (rows - 1))
                counts[column] += rows


@kernel
def group_norm_grad(
    g: np.ndarray,
    x: np.ndarray,
    scale: np.ndarray,
    x_grad: np.ndarray,
    scale_grad: np.ndarray,
    shift_grad: np.ndarray,
    group_rows: int,
) -> None:
    """Compute the gradients of `group_norm`. A group's input gets `g` less its mean and less its slope along `x`."""
    mean = np.empty_like(scale)
    variance = np.empty_like(scale)
    inverse_std = np.empty_like(scale)
    slope = np.empty_like(scale)
    g_mean = np.empty_like(scale)
    gain = np.empty_like(scale)
    scale_grad[:] = 0
    shift_grad[:] = 0
    for start in range(0, len(x), group_rows):
        stop = start + group_rows
        group = x[start:stop]
        group_g = g[start:stop]
        out = x_grad[start:stop]
        _moments(group, mean, variance, inverse_std)

        # These two are plain sums at first, which are the group's share of the parameters' gradients.
        slope[:] = 0
        g_mean[:] = 0
        for row in range(len(group)):
            for column in range(len(mean)):
                centered = group[row, column] - mean[column]
                slope[column] += group_g[row, column] * centered * inverse_std[column]
                g_mean[column] += group_g[row, column]
        for column in range(len(mean)):
            scale_grad[column] += slope[column]
            shift_grad[column] += g_mean[column]
            slope[column] *= inverse_std[column] / len(group)
            g_mean[column] /= len(group)
            gain[column] = inverse_std[column] * scale[column]

        for row in range(len(group)):
            for column in range(len(mean)):
                centered = group[row, column] - mean[column]
                out[row, column] = (group_g[row, column] - g_mean[column] - centered * slope[column]) * gain[column]


@kernel
def loss(
    logit: np.ndarray, label: np.ndarray, weight: np.ndarray, code: int, gradient: np.ndarray, total: np.ndarray
) -> None:
    """Compute the weighted sum of the rows' losses in float64, and each logit's gradient. See `LOSS_CODES`."""
    total[0] = 0
    for row in range(len(logit)):
        z = np.float64(logit[row])
        y = np.float64(label[row])
        if code == GIVEN_LOSS:
            value = z
            slope = 1.0
        elif code == SQUARED_ERROR:
            value = (z - y) ** 2
            slope = 2 * (z - y)
        else:
            small = np.exp(-abs(z))  # At most 1, so nothing overflows.
            value = max(z, 0.0) - z * y + np.log1p(small)
            probability = (1.0 if z > 0 else small) / (1 + small)
            slope = probability - y
        total[0] += weight[row] * value
        gradient[row] = weight[row] * slope


@kernel
def record_loss(total: np.ndarray, position: np.ndarray, meter: np.ndarray) -> None:
    """Add the loss, times the step's rows, to the meter. The meter also keeps the first step with no finite loss."""
    step, _, _, step_rows = position
    meter[_LOSS_SUM] += total[0] * step_rows
    if not np.isfinite(total[0]) and meter[_DIVERGED_STEP] == 0:
        meter[_DIVERGED_STEP] = step
