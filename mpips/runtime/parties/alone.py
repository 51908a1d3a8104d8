"""The coordinators of a party that trains by itself under a private defense, and what it says to the others."""

from collections.abc import Callable
from pathlib import Path

from pydantic import TypeAdapter

from mpips.checkpoint.parties import confirmation_of
from mpips.comm import signals
from mpips.comm.world import World
from mpips.errors import RunError, Stopped
from mpips.federation import timeouts
from mpips.federation.channel import Channel
from mpips.job.parties import PartyJob
from mpips.runtime.coordinator import Coordinator, SyncDecision
from mpips.runtime.parties.excess import Leakage
from mpips.runtime.parties.gateway import greet, party_summary
from mpips.runtime.tasks import Agreement

_STATE = TypeAdapter(tuple[bool, bool])
_STEP: TypeAdapter[int | None] = TypeAdapter(int | None)
_NOTHING: TypeAdapter[None] = TypeAdapter(None)


class Meeting:
    """What a party's rank 0 says to the others, outside the tasks that they perform together."""

    def __init__(self, channel: Channel, world: World, job: PartyJob, agreement: Agreement) -> None:
        self._channel = channel
        self._timeout = max(job.train.timeout, timeouts.LEAST_SECONDS_TO_PREPARE)
        self._is_stopped = False
        greet(channel, world, agreement)

    def report_training(self, *, stop: bool) -> bool:
        """Tell the waiting parties that this one is at work. Return whether any party wants to stop."""
        self._share_state(is_done=False, stop=stop)
        return self._is_stopped

    def wait_for_phase_one(self) -> None:
        """Return once all parties have ended phase one. Raises Stopped if any party wants to stop before."""
        while not self._is_stopped:
            if self._share_state(is_done=True, stop=signals.stop_requested.is_set()):
                return
        raise Stopped("Stopped in phase one. Add --resume to go on.")

    def share_frozen_step(self, step: int | None) -> int:
        """Return the step of the models that computed the cuts. The party with the label gives None."""
        self._channel.timeout = self._timeout
        steps = {theirs for theirs in self._channel.share("its last step", step, _STEP).values() if theirs is not None}
        if len(steps) != 1:
            raise RunError("The parties have ended phase one at different steps. Check that they run the same mpips.")
        return steps.pop()

    def confirm_cuts(self) -> None:
        """Return once the party with the label has stored the cuts."""
        self._channel.share("word of the cuts", None, _NOTHING)

    def _share_state(self, *, is_done: bool, stop: bool) -> bool:
        """Return whether all parties are done."""
        self._channel.timeout = self._timeout
        are_done, stops = zip(*self._channel.share("word of phase one", (is_done, stop), _STATE).values(), strict=True)
        self._is_stopped = any(stops)
        return all(are_done)


class Alone(Coordinator):
    """Takes every decision by itself. The party with the label has this one in phase two."""

    def __init__(self, job: PartyJob, agreement: Agreement, measure_leakage: Callable[[], Leakage] = dict) -> None:
        self._party = job.party
        self._measure_leakage = measure_leakage
        self._agreement = agreement

    def confirm_saved(self, run: Path) -> None:
        confirmation_of(run).touch()

    def summary(self) -> dict[str, object]:
        return party_summary(self._party, self._agreement, self._measure_leakage())


class Fitting(Alone):
    """For a party that learns from noisy sums. The others wait for it, so it shows life at each sync point."""

    def __init__(self, job: PartyJob, agreement: Agreement, meeting: Meeting) -> None:
        super().__init__(job, agreement)
        self._meeting = meeting

    def agree_at_sync_point(self, wish: SyncDecision) -> SyncDecision:
        return wish._replace(stop=self._meeting.report_training(stop=wish.stop))
