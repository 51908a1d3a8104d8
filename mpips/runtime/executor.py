"""Runs a rank's program."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mpips.comm.watch import Watch
from mpips.plan.programs import Program, turns
from mpips.runtime.steps import Step
from mpips.runtime.timeline import Timeline


class Executor:
    def __init__(
        self,
        program: Program,
        actions: Mapping[str, Callable[..., None]],
        drains: Sequence[Callable[[], Any]],
        watch: Watch,
    ) -> None:
        """`actions` says what each kind of instruction does. `drains` wait for what is still being sent."""
        self._program, self._drains, self._watch = program, drains, watch
        self._calls = [
            actions[each.kind] if each.micro_batch is None else partial(actions[each.kind], each) for each in program
        ]

    def run(self, steps: Sequence[Step], timeline: Timeline | None = None) -> None:
        """All ranks run the same steps. Nothing is in flight before or after."""
        calls, watch = self._calls, self._watch
        with np.errstate(all="ignore"):  # A diverged run is reported once, by its loss.
            for index, at in turns(self._program, len(steps)):
                start, waited = time.perf_counter(), watch.waited
                calls[index](steps[at])
                watch.poke()
                if timeline:
                    timeline.add(self._program[index], steps[at].number, start, watch.waited - waited)
        for drain in self._drains:
            drain()
