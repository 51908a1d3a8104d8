"""Brings the training loss to rank 0, without holding up the steps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpips.comm.messages import Pending
from mpips.comm.world import World
from mpips.errors import RunError
from mpips.kernels.device import Device
from mpips.runtime import steps
from mpips.runtime.steps import Step


class Losses:
    def __init__(self, world: World, device: Device, ranks: Sequence[int], every: int) -> None:
        """`ranks` are those that compute a loss."""
        self._world, self._device, self._ranks, self._every = world, device, ranks, every
        self.meter: Any = device.zeros(2, np.float64)
        self.on_line: Callable[[Step, float], None] = lambda step, loss: None
        """On rank 0, is given each mean loss that falls due before a drain."""
        self._readings = np.zeros((len(ranks), 2))
        self._pending: list[Pending] = []
        self._reported: Step | None = None
        self._sum, self._rows, self._unreported_rows = 0.0, 0, 0

    def log(self, step: Step) -> None:
        self._unreported_rows += step.rows
        due = step.last or step.number % self._every == 0
        if self._reported and (due or all(pending.test() for pending in self._pending)):
            self.drain()
        if not due:
            return
        messages, self._reported = self._world.messages, step
        self._rows, self._unreported_rows = self._rows + self._unreported_rows, 0
        if messages.rank in self._ranks:
            self._pending.append(messages.send(0, steps.LOSSES, self._device.read(self.meter).copy()))
            self.meter.fill(0)
        if messages.rank == 0:
            readings = zip(self._ranks, self._readings, strict=True)
            self._pending += [messages.receive(rank, steps.LOSSES, reading) for rank, reading in readings]

    def drain(self) -> None:
        self._world.watch.wait(self._pending, "the loss")
        step, self._reported = self._reported, None
        if step is None or self._world.rank:
            return
        if diverged := [int(first) for first in self._readings[:, 1] if first]:
            raise RunError(
                f"Training diverged: the loss is not finite at step {min(diverged)}. "
                "Lower the learning rates, or set clip_norm."
            )
        self._sum += self._readings[:, 0].sum()
        if not step.last:
            self.on_line(step, self.take_mean())

    def take_mean(self) -> float:
        """The mean over all rows since the last call, as far as they were reported."""
        mean, self._sum, self._rows = self._sum / max(self._rows, 1), 0.0, 0
        return float(mean)
