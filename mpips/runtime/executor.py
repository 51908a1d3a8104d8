"""Runs a rank's program over a run of steps."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from mpips.comm.messages import Pending
from mpips.comm.watch import Watch
from mpips.kernels.device import Device
from mpips.plan.instructions import Kind, Program, turns
from mpips.runtime.lane import Lane
from mpips.runtime.output.trace import Trace
from mpips.runtime.steps import Step

Turn = tuple[int, int, int]
"""What runs next, by index: the lane, the instruction in the program, and the step in the run."""


class Executor:
    """Most ranks have one lane, which runs in order. An async pserver has one for each trainer."""

    def __init__(
        self, program: Program, lanes: Sequence[Lane], watch: Watch, device: Device, most_lead: int | None = None
    ) -> None:
        """With several lanes, none is served more than `most_lead` steps ahead of the slowest."""
        self._program = program
        self._lanes = lanes
        self._watch = watch
        self._device = device
        self._most_lead = most_lead
        self._handlers = [[lane.handler(instruction) for instruction in program] for lane in lanes]

    def run(self, steps: Sequence[Step], trace: Trace | None = None) -> None:
        """All ranks run the same steps. Nothing is in flight before or after."""
        watch = self._watch
        start = time.perf_counter()
        waited_before = watch.waited
        current_step = None
        with np.errstate(all="ignore"):  # A diverged run is reported once, by its loss.
            for lane, index, step in self._turns(steps):
                instruction = self._program[index]
                if step - instruction.ahead != current_step:  # The program begins again.
                    current_step = step - instruction.ahead
                    self._device.flush()
                self._handlers[lane][index](steps[step])
                self._device.keep_awake()
                watch.nudge()
                if trace:
                    trace.add(instruction, steps[step].number, start, watch.waited - waited_before)
                    start = time.perf_counter()
                    waited_before = watch.waited
        self._device.flush()
        for lane_to_drain in self._lanes:
            lane_to_drain.drain()
        self._device.drain()

    def _turns(self, steps: Sequence[Step]) -> Iterator[Turn]:
        if len(self._lanes) == 1:
            return ((0, index, step) for index, step in turns(self._program, len(steps)))
        return _ArrivalOrder(self._program, self._lanes, steps, self._most_lead).turns(self._watch)


class _ArrivalOrder:
    """Interleaves lanes: each keeps the program's order, and whichever has its messages goes next."""

    def __init__(self, program: Program, lanes: Sequence[Lane], steps: Sequence[Step], most_lead: int | None) -> None:
        self._program = program
        self._lanes = lanes
        self._steps = steps
        self._most_lead = most_lead
        self._remaining = [turns(program, len(steps)) for _ in lanes]
        self._next = {lane: next(remaining) for lane, remaining in enumerate(self._remaining)}
        """The next instruction and step of each lane that has not finished."""
        self._steps_applied = [0] * len(lanes)

    def turns(self, watch: Watch) -> Iterator[Turn]:
        while self._next:
            watch.wait([Pending.until(self._any_can_go)], "any trainer's next push")
            for lane in list(self._next):
                yield from self._advance(lane)

    def _advance(self, lane: int) -> Iterator[Turn]:
        """Run a lane until it would wait, but for one pass of the program at most, so that the others get a turn."""
        while lane in self._next and self._can_go(lane):
            index, step = self._next[lane]
            yield lane, index, step
            if self._program[index].kind is Kind.APPLY:
                self._steps_applied[lane] += 1
            following = next(self._remaining[lane], None)
            if following is None:
                del self._next[lane]
            else:
                self._next[lane] = following
            if index == len(self._program) - 1:
                return

    def _any_can_go(self) -> bool:
        return any(self._can_go(lane) for lane in self._next)

    def _can_go(self, lane: int) -> bool:
        index, step = self._next[lane]
        kind = self._program[index].kind
        if kind is Kind.SERVE and self._most_lead is not None:
            lead = step - min(self._steps_applied)
            if lead > self._most_lead:
                return False
        return all(pending.test() for pending in self._lanes[lane].awaited_by(kind, self._steps[step]))
