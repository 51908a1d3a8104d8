"""The host's cores as a back end. Every call has finished its work when it returns."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpips.kernels.allocation import aligned_zeros
from mpips.kernels.binding import each_followed_by, in_turn
from mpips.kernels.cpu import updates
from mpips.kernels.cpu.binders import binders
from mpips.kernels.cpu.vector_units import VectorUnits
from mpips.kernels.device import BoundOp, Call, Stream, UpdateNumbers
from mpips.kernels.ragged import Ragged
from mpips.kernels.tables.optimizers import CLIP_EPSILON
from mpips.kernels.threads import Threads

_OPTIMIZERS = {"sgd": updates.sgd, "adagrad": updates.adagrad, "adam": updates.adam}
_PRODUCTS = {"dot", "linear", "field_dot", "field_dot_grad"}


class _CallingThread:
    """The CPU's only stream."""

    def synchronize(self) -> None:
        """Return at once, since no work is ever queued."""


class _Copy:
    """A `Reading` that has arrived already."""

    def __init__(self, source: np.ndarray) -> None:
        self._values = source.copy()

    def Test(self) -> bool:
        return True

    def take(self) -> np.ndarray:
        return self._values


class Cpu:
    """A `Device` whose arrays are NumPy's."""

    def __init__(self, seed: int, threads: int = 1) -> None:
        self.stream: Stream = _CallingThread()
        self.binders = binders(seed, Threads(threads))
        self._vector_units = VectorUnits()

    def bind_phase(self, ops: Sequence[BoundOp], stream: Stream, between_ops: Call) -> Call:
        calls = [self.bind(op.kind, op.operands, op.attrs) for op in ops]
        phase = each_followed_by(calls, between_ops)
        if any(op.kind in _PRODUCTS for op in ops):
            return in_turn(phase, self._vector_units.note_work)
        return phase

    def bind(self, kind: str, operands: Sequence[np.ndarray | Ragged], attrs: Mapping[str, object]) -> Call:
        """Return a call that runs one op."""
        return self.binders[kind](*operands, **attrs)

    def zeros(self, count: int, dtype: DTypeLike) -> np.ndarray:
        return aligned_zeros(count, dtype)

    def optimize(
        self,
        name: str,
        weights: np.ndarray,
        gradient: np.ndarray,
        numbers: UpdateNumbers,
        scale: np.ndarray,
        *state: np.ndarray,
    ) -> None:
        in_order = np.array([numbers.lr, scale[0], numbers.l2, numbers.unbias], weights.dtype)
        _OPTIMIZERS[name](weights, gradient, in_order, *state)

    def blend_statistics(self, values: np.ndarray, totals: np.ndarray, counts: np.ndarray) -> None:
        updates.blend_statistics(values, totals, counts)

    def add_squares(self, x: np.ndarray, total: np.ndarray) -> None:
        total += updates.sum_squares(x)

    def clip_scale(self, squares: np.ndarray, clip_norm: float, out: np.ndarray) -> None:
        out[0] = min(1.0, clip_norm / (math.sqrt(squares[0]) + CLIP_EPSILON))

    def fill(self, array: np.ndarray, value: float) -> None:
        array.fill(value)

    def add(self, total: np.ndarray, part: np.ndarray) -> None:
        total += part

    def write(self, target: np.ndarray, values: ArrayLike) -> None:
        target[...] = values

    def read(self, source: np.ndarray) -> np.ndarray:
        return source

    def read_later(self, source: np.ndarray) -> _Copy:
        return _Copy(source)

    def keep_awake(self) -> None:
        self._vector_units.keep_awake()

    def flush(self) -> None:
        """No work is ever held back."""

    def drain(self) -> None:
        """No work is ever under way."""
