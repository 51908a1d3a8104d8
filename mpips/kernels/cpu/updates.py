"""CPU kernels that update a flat buffer of dense parameters.

An optimizer takes the weights `w`, their gradient `g`, the `UpdateNumbers` in the weights' type, and its state.
"""

import numpy as np
from llvmlite import ir

from mpips.kernels.jit import kernel
from mpips.kernels.memory import Lanes, address_of, descend, rowwise

ADAGRAD_EPSILON = 1e-10
ADAM_EPSILON = 1e-8
ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.999
SMALLEST_MOMENT = 1e-30
"""A dead unit's moments would decay into denormal numbers, which many processors take far longer over."""
STATISTICS_RATE = 0.1


@kernel(reorder=True)
def sum_squares(x: np.ndarray) -> float:
    total = 0.0
    for i in range(len(x)):
        total += np.float64(x[i]) ** 2
    return total


@kernel
def sgd(w: np.ndarray, g: np.ndarray, numbers: np.ndarray) -> None:
    lr, scale, l2, _ = numbers
    for i in range(len(w)):
        gradient = scale * g[i] + l2 * w[i]
        w[i] -= lr * gradient


@rowwise(addresses=3, lane_counts=(16, 1))
def _adagrad(
    v: Lanes, w: ir.Value, g: ir.Value, squares: ir.Value, lr: ir.Value, scale: ir.Value, l2: ir.Value
) -> None:
    """Takes the same step as the tables' Adagrad, after scaling the gradient and adding the L2 term."""
    gradient = v.add(v.mul(scale, v.load(g)), v.mul(l2, v.load(w)))
    square = v.add(v.load(squares), v.mul(gradient, gradient))
    v.store(squares, square)
    descend(v, w, gradient, square, lr, v.constant(ADAGRAD_EPSILON))


@kernel
def adagrad(w: np.ndarray, g: np.ndarray, numbers: np.ndarray, squares: np.ndarray) -> None:
    lr, scale, l2, _ = numbers
    _adagrad(w, len(w), (address_of(w), address_of(g), address_of(squares)), (lr, scale, l2))


@kernel
def adam(w: np.ndarray, g: np.ndarray, numbers: np.ndarray, means: np.ndarray, squares: np.ndarray) -> None:
    lr, scale, l2, unbias = numbers
    real = w.dtype.type
    mean_rate = real(1 - ADAM_BETA1)
    square_rate = real(1 - ADAM_BETA2)
    eps = real(ADAM_EPSILON)
    smallest = real(SMALLEST_MOMENT)
    zero = real(0)
    for i in range(len(w)):
        gradient = scale * g[i] + l2 * w[i]
        mean = means[i] + mean_rate * (gradient - means[i])
        square = squares[i] + square_rate * (gradient * gradient - squares[i])
        means[i] = zero if abs(mean) < smallest else mean
        squares[i] = zero if square < smallest else square
        w[i] -= lr * mean / (np.sqrt(square) * unbias + eps)


@kernel
def blend_statistics(values: np.ndarray, totals: np.ndarray, counts: np.ndarray) -> None:
    """Move running statistics toward the step's statistics, where the step has any."""
    for i in range(len(values)):
        if counts[i] > 0:
            values[i] += STATISTICS_RATE * (totals[i] / counts[i] - values[i])
