"""Keeps the copies of dense parameters equal: reduce, clip and update."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpips.comm.messages import Pending, Team
from mpips.comm.watch import Watch
from mpips.params.dense import DenseParameters
from mpips.runtime.steps import Step


@dataclass(frozen=True)
class Copy:
    """This rank's copy of the parameters that one set of stages uses."""

    parameters: DenseParameters
    team: Team
    leads: bool
    """Of all copies, this one counts toward the gradient's norm and is saved."""


class Replicas:
    def __init__(
        self, watch: Watch, copies: Sequence[Copy], everyone: Team, clip_norm: float | None, idle: bool
    ) -> None:
        """`everyone` has the ranks of all stages. An `idle` rank has no micro-batch."""
        self._watch, self._everyone, self._clip_norm, self._idle = watch, everyone, clip_norm, idle
        self._copies = [copy for copy in copies if len(copy.parameters.sums)]
        self._summing: list[Pending] = []
        self._scale = 1.0

    def reduce(self, step: Step) -> None:
        for copy in self._copies:
            if self._idle:
                copy.parameters.sums.fill(0)
            self._summing.append(copy.team.sum(copy.parameters.sums))

    def clip(self, step: Step) -> None:
        assert self._clip_norm is not None
        self._watch.wait(self._summing, "the sum of dense gradients")
        squares = np.array([sum(copy.parameters.squared_norm() for copy in self._copies if copy.leads)], np.float64)
        self._watch.wait([self._everyone.sum(squares)], "the norm of the dense gradients")
        self._scale = min(1.0, self._clip_norm / (math.sqrt(squares[0]) + 1e-6))

    def update(self, step: Step) -> None:
        self._watch.wait(self._summing, "the sum of dense gradients")
        for copy in self._copies:
            copy.parameters.update(step.number, step.lr_factor, self._scale)
