"""Dense parameters in one flat buffer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpips.job.settings import DenseOptimizer
from mpips.kernels.device import Device
from mpips.kernels.mix import key_of
from mpips.kernels.store import fill_initial
from mpips.params.rates import adam_corrections, learning_rate
from mpips.schema import Parameter, row_fields

_ALIGNMENT = 16


class DenseParameters:
    """The parameters that one set of ranks holds copies of.

    `weights` has the trained ones, then the running statistics, then the frozen ones. `sums` is what
    replicas add up each step: the gradients, the statistics' totals, then their counts.
    """

    def __init__(
        self, parameters: Sequence[Parameter], optimizer: DenseOptimizer | None, dtype: str, seed: int, device: Device
    ) -> None:
        self.parameters = {parameter.name: parameter for parameter in parameters}
        self._optimizer, self._dtype, self._seed, self._device = optimizer, dtype, seed, device
        self._starts: dict[str, int] = {}
        ends = [0]
        for kind in ("trained", "statistic", "frozen"):
            at = ends[-1]
            for parameter in (each for each in parameters if each.kind == kind):
                self._starts[parameter.name] = at
                at += -(-parameter.size // _ALIGNMENT) * _ALIGNMENT
            ends.append(at)
        self._trained, self._statistics = slice(0, ends[1]), slice(ends[1], ends[2])
        self.weights = device.zeros(ends[3], dtype)
        self.sums = device.zeros(2 * ends[2] - ends[1] if optimizer else 0, dtype)
        self.later_sums = device.zeros(len(self.sums), dtype)
        """Where each micro-batch after a step's first puts its sums, to be added to `sums`."""
        names = list(row_fields(optimizer.name if optimizer else None, 1))[1:]
        self._state = {name: device.zeros(ends[1], dtype) for name in names}

    def view(self, name: str, flat: Any = None, part: str = "") -> Any:
        """A parameter's share of `weights`, or of another flat buffer."""
        start, parameter = self._starts[name], self.parameters[name]
        start += (self._statistics.stop - self._statistics.start) * (part == "count")
        return (self.weights if flat is None else flat)[start : start + parameter.size].reshape(parameter.shape)

    def initialize(self) -> None:
        for name, parameter in self.parameters.items():
            values = np.empty(parameter.size, self._dtype)
            fill_initial(values, key_of(self._seed, "parameter", name), parameter.mean, parameter.std * math.sqrt(3))
            self._device.write(self.view(name), values.reshape(parameter.shape))
        for state in self._state.values():
            state.fill(self._optimizer.initial_accumulator if self._optimizer else 0)

    def squared_norm(self) -> float:
        return self._device.sum_squares(self.sums[self._trained])

    def update(self, step: int, lr_factor: float, scale: float) -> None:
        """From `sums`, with the gradients multiplied by `scale`."""
        settings, statistics = self._optimizer, self._statistics
        assert settings is not None
        first, second = adam_corrections(step) if settings.name == "adam" else (1.0, 1.0)
        numbers = (learning_rate(settings, step) * lr_factor / first, scale, settings.l2, 1 / second)
        weights, gradient = self.weights[self._trained], self.sums[self._trained]
        self._device.optimize(settings.name, weights, gradient, numbers, *self._state.values())
        if statistics.stop > statistics.start:
            self._device.blend_statistics(self.weights[statistics], self.sums[statistics], self.sums[statistics.stop :])

    def fields(self, name: str) -> dict[str, Any]:
        """A parameter's weights and optimizer state, as views."""
        state = self._state if self.parameters[name].kind == "trained" else {}
        return {"weights": self.view(name)} | {field: self.view(name, flat) for field, flat in state.items()}

    def export(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            name: {field: self._device.read(view) for field, view in self.fields(name).items()}
            for name in self.parameters
        }

    def restore(self, name: str, saved: Mapping[str, np.ndarray]) -> None:
        for field, view in self.fields(name).items():
            self._device.write(view, saved[field].astype(self._dtype, copy=False))
