"""Takes a party's ranks through a run with a private defense: phase one, the handover, and phase two.

Each phase is an ordinary training, and the handover is ordinary scoring. The channel is closed before phase two, which
is the only part that trains on true labels. So nothing of that phase can reach another party, not even its length.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from mpips.checkpoint import folders
from mpips.checkpoint.files import saving
from mpips.checkpoint.origins import Fresh, Origin
from mpips.checkpoint.privacy import PrivacyFolder
from mpips.comm import signals
from mpips.comm.world import World
from mpips.data import RowSet
from mpips.data.cache.rewritten import with_numbers
from mpips.federation.channel import Channel
from mpips.graph.graph import Graph
from mpips.graph.values import Value
from mpips.job.parties import PartyJob
from mpips.plan.phases import cut_widths, whitened_width, whitening_names
from mpips.plan.plan import Plan
from mpips.runtime import timeouts
from mpips.runtime.parties import joining
from mpips.runtime.parties.alone import Alone, Fitting, Meeting
from mpips.runtime.parties.excess import Leakage
from mpips.runtime.parties.gateway import Gateway
from mpips.runtime.parties.relay import OnCut
from mpips.runtime.parties.release_leakage import release_leakage
from mpips.runtime.parties.whitening import WithWeights, whitening
from mpips.runtime.tasks import Agreement, Phases, Score, Task, Train

Perform = Callable[[Task, joining.CoordinatorFor], object]
"""Performs one task on all ranks. Rank 0 gets its coordinator from the function."""

_NUMBERS_AT_ONCE = 1 << 20
_WHAT = "the other parties"

log = logging.getLogger("mpips")


def perform_phases(task: Phases, world: World, connect: joining.Connect | None, perform: Perform) -> None:
    """All ranks of a party call this."""
    job = PartyJob.model_validate(task.job)
    assert task.agreement is not None
    try:
        if task.handover:
            with contextlib.ExitStack() as stack:

                def open_own() -> Channel | None:
                    if world.rank != 0:
                        return None
                    return stack.enter_context(joining.open_channel(world, task, job, connect))

                channel = world.together(open_own, _WHAT)
                stack.enter_context(signals.stopping_on(*signals.ALL))
                together = _Together(task, task.agreement, job, world, channel, perform)
                together.train_phase_one()
                together.hand_over(task.handover)
        if task.second:
            with signals.stopping_on(*signals.ALL):
                _train_phase_two(task, task.second, job, world, perform)
    finally:
        signals.stop_requested.clear()


class _Together:
    """The part of a launch in which the channel is open. All ranks call each method, and only rank 0 has a channel."""

    def __init__(
        self, task: Phases, agreement: Agreement, job: PartyJob, world: World, channel: Channel | None, perform: Perform
    ) -> None:
        self._task = task
        self._agreement = agreement
        self._job = job
        self._world = world
        self._channel = channel
        self._perform = perform
        self._folder = PrivacyFolder(task.run)
        self._meeting = world.together(self._meet, _WHAT)

    def train_phase_one(self) -> None:
        first = self._task.first
        if self._job.federation.defense == "private_labels":
            assert first is not None
            self._announce("Phase one: all parties train on flipped labels")
            self._perform(first, partial(self._gateway, training=True))
            return
        self._announce("Phase one: the parties without the label learn from noisy sums")
        if first is not None:
            self._perform(first, lambda plan: Fitting(self._job, self._agreement, self._own_meeting))
        self._on_first(lambda: self._own_meeting.wait_for_phase_one())

    def hand_over(self, parts: Mapping[str, RowSet]) -> None:
        """Score every shared row once. The party with the label stores the cuts, and ignores the scores."""
        if self._job.has_loss:
            self._receive_cuts(parts)
        else:
            self._send_cuts(parts)

    def _send_cuts(self, parts: Mapping[str, RowSet]) -> None:
        frozen = self._world.from_first(lambda: folders.model_in(self._task.run), _WHAT)
        for rows in parts.values():
            self._score(rows, frozen, on_cut=None)

        def await_receipt() -> None:
            self._own_meeting.share_frozen_step(frozen.header.progress.step)
            self._own_meeting.confirm_cuts()
            with saving(self._folder.receipt):
                self._folder.receipt.touch()

        self._on_first(await_receipt)

    def _receive_cuts(self, parts: Mapping[str, RowSet]) -> None:
        self._on_first(self._folder.begin_cuts)
        for part, rows in parts.items():
            self._score(rows, Fresh(), on_cut=partial(self._folder.append_cut, part))

        def store() -> None:
            self._folder.commit_cuts(self._own_meeting.share_frozen_step(None))
            self._own_meeting.confirm_cuts()

        self._on_first(store)

    def _score(self, rows: RowSet, origin: Origin, on_cut: OnCut | None) -> None:
        task = self._task
        scoring = Score(task.job, task.graph, task.transforms, origin, rows, predict=True)
        self._perform(scoring, partial(self._gateway, training=False, on_cut=on_cut))

    def _meet(self) -> Meeting | None:
        if self._channel is None:
            return None
        return Meeting(self._channel, self._world, self._job, self._agreement)

    @property
    def _own_meeting(self) -> Meeting:
        assert self._meeting is not None, "only rank 0 meets the other parties"
        return self._meeting

    def _gateway(self, plan: Plan, *, training: bool, on_cut: OnCut | None = None) -> Gateway:
        assert self._channel is not None
        return Gateway(self._channel, self._world, self._job, plan, self._agreement, training=training, on_cut=on_cut)

    def _on_first(self, work: Callable[[], None]) -> None:
        self._world.from_first(work, _WHAT)

    def _announce(self, text: str) -> None:
        if self._world.rank == 0:
            log.info(text)


def _train_phase_two(task: Phases, second: Train, job: PartyJob, world: World, perform: Perform) -> None:
    agreement = task.agreement
    assert agreement is not None
    if world.rank == 0:
        log.info(f"Phase two: {job.party} trains on the true labels, and sends nothing")
    timeouts.lift(world.watch)
    second = world.from_first(lambda: _with_stored_cuts(task, second, job.train.dtype), "the cuts")

    def measure_leakage() -> Leakage:
        flipped = None
        if job.federation.defense == "private_labels":
            flipped = PrivacyFolder(task.run).flipped_labels()["train"]
        cut_width = sum(cut_widths(Graph.from_json(task.graph)).values())
        return release_leakage(second.data, cut_width, flipped)

    perform(second, lambda plan: Alone(job, agreement, measure_leakage))


def _with_stored_cuts(task: Phases, second: Train, dtype: str) -> Train:
    """Return phase two's task with the cuts in its rows, and with a start that is fitted to them."""
    folder = PrivacyFolder(task.run)
    digest = folder.check_cuts()
    model = Graph.from_json(task.graph)
    widths = cut_widths(model)

    def widened(part: str, rows: RowSet) -> RowSet:
        def numbers(start: int, stop: int) -> np.ndarray:
            return folder.read_cuts(part, widths, dtype, range(start, stop))

        return with_numbers(rows, sum(widths.values()), numbers, f"{digest} {part}", task.cache)

    parts = {part: widened(part, rows) for part, rows in second.data.parts.items()}
    start = second.start
    if start is not None:
        origin = WithWeights(start.origin, _whitening_weights(model, folder, dtype, second.data.train.rows))
        start = dataclasses.replace(start.noting(frozen_step=folder.frozen_step()), origin=origin)
    return dataclasses.replace(second, data=second.data.with_parts(parts), start=start)


def _whitening_weights(model: Graph, folder: PrivacyFolder, dtype: str, train_rows: int) -> dict[str, np.ndarray]:
    def pieces(cut: int, value: Value) -> Iterator[np.ndarray]:
        stride = max(1, _NUMBERS_AT_ONCE // value.size(1))
        for start in range(0, train_rows, stride):
            rows = range(start, min(start + stride, train_rows))
            yield folder.read_cuts("train", {cut: value.size(1)}, dtype, rows).reshape(-1, whitened_width(value))

    weights: dict[str, np.ndarray] = {}
    for op in model.cut_inputs:
        cut = op.attrs["cut"]
        weights.update(zip(whitening_names(cut), whitening(pieces(cut, op.outputs[0])), strict=True))
    return weights
