"""Waiting without hanging: deadlines, roll calls, and ending the whole job when one rank fails."""

from __future__ import annotations

import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from mpips.comm import library
from mpips.comm.control import Answer, ControlMessage, Failed, Reported, RollCall
from mpips.comm.messages import Messages, Pending, Testable
from mpips.errors import Error, RankError

if TYPE_CHECKING:
    from mpi4py import MPI

ROLL_CALL_SECONDS = 2.0
"""How long ranks have to answer a roll call."""
RELAY_SECONDS = 3.0
"""How long a failed rank waits for rank 0 to end the job, before it does so itself."""
_STAGGER_SECONDS = 0.25
_MOST_STAGGERED_RANKS = 12
_SECONDS_TO_PASS_ON_OUTPUT = 0.1
_SECONDS_BETWEEN_NUDGES = 200e-6
_LONGEST_SLEEP_SECONDS = 1e-3
_SLEEP_SHARE = 1 / 8
"""A wait sleeps for this share of the time that it has lasted so far."""
_MOST_RANKS_NAMED = 4
_STDERR = 2


def print_error(error: Error) -> None:
    print(f"error: {error}", file=sys.stderr, flush=True)


class Watch:
    """Does every wait of a rank. `communicator` is for control messages alone, and is None for a single rank."""

    def __init__(self, communicator: MPI.Comm | None, messages: Messages) -> None:
        self.timeout = math.inf
        """The seconds that a wait may last before it calls the roll."""
        self.spin_seconds = 200e-6
        """How long a wait polls before it starts to sleep, and so leaves its core to others."""
        self.name: Callable[[int], str] = "rank {}".format
        """Names a rank in errors."""
        self.report: Callable[[Error], None] = print_error
        """Shows the user the error that ends the job."""
        self.waited = 0.0
        """The seconds spent in all waits so far, without those in which this rank's own device held it up."""
        self.chores: list[Callable[[], None]] = []
        """What else must go on between pieces of work, and during waits."""

        self._communicator = communicator
        self._messages = messages
        self._rank = messages.rank
        self._size = communicator.size if communicator else 1
        self._next_nudge = 0.0
        self._describe_current_wait: Callable[[], str] | None = None
        self._waiting_since = 0.0
        self._answers: dict[int, str | None] = {}
        """Each rank's `Answer.stuck_on`, since this rank's last roll call."""
        self._outbox: list[MPI.Request] = []
        self._deferred: deque[tuple[Callable[[], bool], Callable[[], None]]] = deque()
        """Each action that waits for this rank's own device, after the test of whether its time has come."""

    def defer(self, is_ready: Callable[[], bool], action: Callable[[], None]) -> None:
        """Call `action` in the first poke that finds it ready. Actions are called in the order that they came.

        So `is_ready` may depend only on work that this rank's device has been given, and never on another rank.
        """
        self._deferred.append((is_ready, action))

    def start_after(self, mark: Testable, start: Callable[[], Pending], peer: int | None = None) -> Pending[None]:
        """Defer a transfer until the device has reached a mark. Return what stands for the transfer."""
        pending = Pending(peer, None)
        self.defer(mark.Test, lambda: pending.finish_with(start()))
        return pending

    def wait_for_device(self, is_ready: Callable[[], bool]) -> None:
        """Wait for this rank's own device, which does not count as `waited`."""
        if is_ready():
            return
        waited = self.waited
        self.wait([Pending.until(is_ready)], "its GPU")
        self.waited = waited

    def nudge(self) -> None:
        """Poke now and then, since many ops take less time than a poke. While an action is deferred, always poke."""
        now = time.perf_counter()
        if now > self._next_nudge or self._deferred:
            self._next_nudge = now + _SECONDS_BETWEEN_NUDGES
            self.poke()

    def poke(self) -> None:
        """Keep messages moving. Call this between pieces of work, or large sends stall and roll calls go unanswered."""
        if self._deferred:
            self._do_deferred()
        for chore in self.chores:
            chore()
        if self._communicator is None:
            return
        self._messages.match()
        if self._communicator.Iprobe():
            self._handle(self._communicator.recv())

    def wait(self, pending: list[Pending], what: str) -> None:
        """Wait for all of `pending`, and empty the list as its entries finish. `what` names them in an error."""
        while pending and pending[-1].test():
            pending.pop()
        if not pending:
            return
        start = time.perf_counter()
        timeout_start = start
        idle_since = start
        self._waiting_since = start
        self._describe_current_wait = lambda: self._describe_wait(pending, what)
        while pending:
            if self._deferred:
                idle_since = time.perf_counter()
            self.poke()
            if pending[-1].test():
                pending.pop()
                continue
            now = time.perf_counter()
            if now - start < self.spin_seconds:
                os.sched_yield()
            elif now - timeout_start < self.timeout:
                time.sleep(min(_LONGEST_SLEEP_SECONDS, (now - start) * _SLEEP_SHARE))
            else:
                self._call_roll(pending, what)
                timeout_start = time.perf_counter()
        self._describe_current_wait = None
        self.waited += time.perf_counter() - idle_since

    def fail(self, error: Error) -> NoReturn:
        """End all ranks. Rank 0 reports the first failure that it hears of, so that the user sees one message."""
        seconds_for_rank_0 = 0.0
        if self._rank != 0:
            self._send(0, Failed(error))
            # Lower ranks give up on rank 0 sooner, so that of several failed ranks only one reports.
            seconds_for_rank_0 = RELAY_SECONDS + _STAGGER_SECONDS * min(self._rank, _MOST_STAGGERED_RANKS)
        already_reported = self._listen_while_failing(seconds_for_rank_0)
        if self._rank != 0:
            for rank in range(self._size):
                self._send(rank, Reported(self._rank))  # A launcher may take a while to end the other ranks.
        if not already_reported:
            self.report(error)
        _abort(error.exit_status)

    def _do_deferred(self) -> None:
        while self._deferred:
            is_ready, action = self._deferred[0]
            if not is_ready():
                return
            self._deferred.popleft()
            action()

    def _listen_while_failing(self, seconds: float) -> bool:
        """Take control messages for so long, and then until none is left. Return whether one was `Reported`."""
        assert self._communicator is not None
        deadline = time.perf_counter() + seconds
        already_reported = False
        while True:
            if self._communicator.Iprobe():
                match self._communicator.recv():
                    case Reported():
                        already_reported = True
                    case RollCall(sender):
                        self._send(sender, Answer(self._rank, stuck_on=None))
            elif time.perf_counter() < deadline:
                time.sleep(0.01)
            else:
                return already_reported

    def _handle(self, message: ControlMessage) -> None:
        match message:
            case Failed(error):
                raise error
            case RollCall(sender):
                self._send(sender, Answer(self._rank, self._stuck_on()))
            case Answer(sender, stuck_on):
                self._answers[sender] = stuck_on
            case Reported(sender):
                self._answers[sender] = None  # The sender is at work: it is ending the job.

    def _stuck_on(self) -> str | None:
        """Describe the current wait if it has lasted over half the timeout. Otherwise, this rank is at work."""
        if self._describe_current_wait is None:
            return None
        if time.perf_counter() - self._waiting_since > self.timeout / 2:
            return self._describe_current_wait()
        return None

    def _send(self, rank: int, message: ControlMessage) -> None:
        assert self._communicator is not None
        self._outbox = [request for request in self._outbox if not request.Test()]
        self._outbox.append(self._communicator.isend(message, rank))

    def _call_roll(self, pending: list[Pending], what: str) -> None:
        """Ask all ranks what they are doing, after a timeout. Raise RankError unless all answer and one is at work."""
        others = [rank for rank in range(self._size) if rank != self._rank]
        self._collect_answers(others)
        if pending[-1].test():
            return
        limit = f"{self.timeout:g} s (train.timeout)"
        silent = [rank for rank in others if rank not in self._answers]
        if silent:
            own_wait = self._describe_wait(pending, what)
            raise RankError(f"{self._name_some(silent)} stalled, and did not answer after {limit}: {own_wait}.")
        if None in self._answers.values():
            return
        waits = [self._describe_wait(pending, what)]
        for rank in others[:_MOST_RANKS_NAMED]:
            waits.append(str(self._answers[rank]))
        raise RankError(f"No rank made progress for {limit}: {'; '.join(waits)}.")

    def _collect_answers(self, ranks: list[int]) -> None:
        self._answers = {}
        for rank in ranks:
            self._send(rank, RollCall(self._rank))
        deadline = time.perf_counter() + ROLL_CALL_SECONDS
        while len(self._answers) < len(ranks) and time.perf_counter() < deadline:
            self.poke()
            time.sleep(_LONGEST_SLEEP_SECONDS)

    def _describe_wait(self, pending: list[Pending], what: str) -> str:
        peers = {entry.peer for entry in pending if entry.peer is not None and not entry.test()}
        peers.discard(self._rank)
        description = f"{self.name(self._rank)} was waiting for {what}"
        if peers:
            description += f" ({self._name_some(sorted(peers))})"
        return description

    def _name_some(self, ranks: list[int]) -> str:
        names = ", ".join(self.name(rank) for rank in ranks[:_MOST_RANKS_NAMED])
        if len(ranks) > _MOST_RANKS_NAMED:
            names += f" and {len(ranks) - _MOST_RANKS_NAMED} more"
        return names


def _abort(exit_status: int) -> NoReturn:
    """End every rank of the launch, once the launcher has had time to pass on what this rank printed."""
    time.sleep(_SECONDS_TO_PASS_ON_OUTPUT)
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)  # The library's own note on the abort adds nothing.
    library.load().COMM_WORLD.Abort(exit_status)
    os._exit(exit_status)
