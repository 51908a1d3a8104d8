"""The coordinator of a party's rank 0, which takes each decision together with the other parties."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter

from mpips.checkpoint.header import Progress
from mpips.checkpoint.parties import confirmation_of
from mpips.checkpoint.reading import Checkpoint
from mpips.comm.world import World
from mpips.errors import JobError
from mpips.federation.channel import RANK_GREETING, Channel, out_of_step
from mpips.job.parties import PartyJob
from mpips.plan.plan import Pass, Plan
from mpips.runtime.coordinator import Coordinator, SyncDecision
from mpips.runtime.parties.excess import Leakage
from mpips.runtime.parties.guard import Guard
from mpips.runtime.parties.relay import OnCut, Relay, allow_cuts
from mpips.runtime.tasks import Agreement

_NUMBERS = TypeAdapter(tuple[int, ...])
_CHECKPOINT_TOPIC = "word of its checkpoint"
_NO_STEP = -1
"""In place of a checkpoint's step, which may be 0."""
_NO_RUN = 0
"""In place of a run's number."""
_UNDEFINED = -1
"""In place of a verdict."""


def greet(channel: Channel, world: World, agreement: Agreement) -> None:
    """Wait for every party's rank 0, and check that all are from the launches that made the agreement."""
    channel.idle = world.watch.poke
    channel.timeout = world.watch.timeout
    if set(channel.share(RANK_GREETING, (agreement.nonce,), _NUMBERS).values()) != {(agreement.nonce,)}:
        raise out_of_step()


def party_summary(party: str, agreement: Agreement, leakage: Leakage | None) -> dict[str, object]:
    return {"party": party, "overlap": agreement.overlap, "privacy": agreement.privacy, "leakage": leakage or None}


class Gateway(Coordinator):
    """Every party's gateway gets the same calls in the same order."""

    def __init__(
        self,
        channel: Channel,
        world: World,
        job: PartyJob,
        plan: Plan,
        agreement: Agreement,
        *,
        training: bool,
        on_cut: OnCut | None = None,
    ) -> None:
        self._channel = channel
        self._world = world
        self._plan = plan
        self._agreement = agreement
        self._has_label = job.party == job.label_party
        sends_true_gradients = training and self._has_label and not job.federation.is_private
        self._guard = Guard(job, plan.batches) if sends_true_gradients else None
        self._on_cut = on_cut
        self._passed_over: list[Checkpoint] = []
        """This party's checkpoints that some party could not resume from."""

        allow_cuts(channel, plan)
        greet(channel, world, agreement)

    # Starting a run.

    def next_checkpoint(self, usable: Iterator[Checkpoint]) -> Checkpoint | None:
        """Choose the newest step that all parties have."""
        own = next(usable, None)
        while True:
            progress = own.header.progress if own else Progress(step=_NO_STEP)
            answers = self._share("its checkpoints", progress.step, progress.federation or _NO_RUN)
            steps, runs = zip(*answers, strict=True)
            if len(set(runs) - {_NO_RUN}) > 1:
                raise JobError("The parties' folders hold parts of different runs. Check --out on every side.")
            if len(set(steps)) == 1:
                return own
            while own and own.header.progress.step > min(steps):
                self._passed_over.append(own)
                own = next(usable, None)

    def agree_on_resume(self, checkpoint: Checkpoint, *, loaded: bool) -> bool:
        all_loaded = all(answer for (answer,) in self._share(_CHECKPOINT_TOPIC, loaded))
        if not all_loaded:
            self._passed_over.append(checkpoint)
        elif self._guard:
            self._guard.meter.load(checkpoint.folder.parent.parent)
        return all_loaded

    def resume_warnings(self) -> list[str]:
        if not self._passed_over:
            return []
        newest = self._passed_over[0].header.progress.step
        return [f"Not every party has step {newest:,} whole, so the next checkpoint will replace it."]

    def check_fresh_start(self, run: Path) -> None:
        if self._passed_over and confirmation_of(run).exists():
            raise JobError(
                f"Another party lacks all the checkpoints in {run}, though it had one. "
                "Check its --out and --resume, or train into another folder."
            )

    def begin_run(self, progress: Progress, source: Progress) -> Progress:
        if not self._all_say_the_same("its warm start", source.shared_step, source.federation or _NO_RUN):
            raise JobError(
                "checkpoint.warm_start must give all parties their parts of one checkpoint, or none of them."
            )
        return dataclasses.replace(progress, federation=progress.federation or self._agreement.nonce)

    # During a run.

    def crossing(self, pass_: Pass) -> Relay:
        return Relay(
            self._channel, self._world, self._plan, pass_, self._guard, self._on_cut, has_label=self._has_label
        )

    def agree_at_sync_point(self, wish: SyncDecision) -> SyncDecision:
        saves, stops, strides = zip(*self._share("its wishes", *wish), strict=True)
        return SyncDecision(any(saves), any(stops), min(strides))

    def agree_on_gain(self, gain: bool | None) -> bool | None:
        """Only the party with the label has a verdict. The others learn that much of the metrics, and no more."""
        answers = self._share("its verdict", _UNDEFINED if gain is None else gain)
        verdict = max(answer for (answer,) in answers)
        return None if verdict < 0 else bool(verdict)

    def confirm_saved(self, run: Path) -> None:
        """Wait until every party has the checkpoint that this one has just written."""
        if self._guard:
            self._guard.meter.save(run)
        self._share(_CHECKPOINT_TOPIC)
        confirmation_of(run).touch()

    def confirm_loaded(self) -> None:
        self._share(_CHECKPOINT_TOPIC)

    def summary(self) -> dict[str, object]:
        leakage = self._guard.meter.leakage() if self._guard else None
        return party_summary(self._channel.party, self._agreement, leakage)

    def _share(self, topic: str, *numbers: int) -> list[tuple[int, ...]]:
        """Tell the other parties some numbers, and return each party's."""
        self._channel.timeout = self._world.watch.timeout
        answers = self._channel.share(topic, tuple(int(number) for number in numbers), _NUMBERS)
        for party, theirs in answers.items():
            if len(theirs) != len(numbers):
                raise self._channel.malformed(party, f"what it says of {topic} has the wrong form")
        return list(answers.values())

    def _all_say_the_same(self, topic: str, *numbers: int) -> bool:
        return len(set(self._share(topic, *numbers))) == 1
