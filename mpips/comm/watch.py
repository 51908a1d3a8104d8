"""Waiting without hanging: deadlines, roll calls, and ending the whole job when one rank fails."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from mpips.comm import library
from mpips.comm.messages import Messages, Pending
from mpips.errors import Error, RankError

ROLL_CALL_SECONDS = 2.0
RELAY_SECONDS = 3.0
_SECONDS_BETWEEN_NUDGES = 200e-6


def print_error(error: Error) -> None:
    print(f"error: {error}", file=sys.stderr, flush=True)


class Watch:
    """Every wait of a rank. Its own rare messages are pickled, on a communicator of their own."""

    def __init__(self, communicator: Any, messages: Messages) -> None:
        self._communicator, self._messages, self._rank = communicator, messages, messages.rank
        self.timeout = float("inf")
        self.spin_seconds = 200e-6
        """How long a wait polls before it starts to sleep, and so leaves its core to others."""
        self.name: Callable[[int], str] = "rank {}".format
        self.report: Callable[[Error], None] = print_error
        self.waited = 0.0
        self.chores: list[Callable[[], None]] = []
        """What else must go on between pieces of work, and during waits."""
        self._waiting_for: Callable[[], str] | None = None
        self._waiting_since = self._next_nudge = 0.0
        self._answers: dict[int, str | None] = {}
        """To a roll call: what a rank has long been waiting for, or None if it is at work."""
        self._outbox: list[Any] = []

    def nudge(self) -> None:
        """`poke`, for between ops. Many of those take less time than it does."""
        if (now := time.perf_counter()) > self._next_nudge:
            self._next_nudge = now + _SECONDS_BETWEEN_NUDGES
            self.poke()

    def poke(self) -> None:
        """Called between pieces of work, or large sends would stall and roll calls go unanswered."""
        for chore in self.chores:
            chore()
        if self._communicator is None:
            return
        self._messages.match()
        if self._communicator.Iprobe():
            kind, sender, content = self._communicator.recv()
            if kind == "failed":
                raise content
            if kind == "call":
                stuck = self._waiting_for and time.perf_counter() - self._waiting_since > self.timeout / 2
                self._tell(sender, "answer", self._waiting_for() if stuck and self._waiting_for else None)
            else:
                self._answers[sender] = content

    def wait(self, pending: list[Pending], what: str) -> None:
        """Empties `pending` as its entries finish. `what` names them in an error."""
        while pending and pending[-1].test():
            pending.pop()
        if not pending:
            return
        start = since = self._waiting_since = time.perf_counter()
        self._waiting_for = lambda: self._describe(pending, what)
        while pending:
            self.poke()
            if pending[-1].test():
                pending.pop()
                continue
            now = time.perf_counter()
            if now - start < self.spin_seconds:
                os.sched_yield()
            elif now - since < self.timeout:
                time.sleep(min(1e-3, (now - start) / 8))
            else:
                self._call_roll(pending, what)
                since = time.perf_counter()
        self._waiting_for = None
        self.waited += time.perf_counter() - start

    def fail(self, error: Error) -> NoReturn:
        """Ends all ranks. Rank 0 reports the first failure that it hears of, so that there is one message."""
        if self._rank:
            self._tell(0, "failed", error)
        until = time.perf_counter() + (RELAY_SECONDS + 0.25 * min(self._rank, 12) if self._rank else 0)
        while (heard := self._communicator.Iprobe()) or time.perf_counter() < until:
            if not heard:
                time.sleep(0.01)
                continue
            kind, sender, _ = self._communicator.recv()
            if kind == "reported":
                self.report = lambda error: None
            elif kind == "call":
                self._tell(sender, "answer", None)
        for rank in range(self._communicator.size if self._rank else 0):
            self._tell(rank, "reported", None)  # A launcher may take a while to end the others.
        self.report(error)
        time.sleep(0.1)  # For the launcher to pass the message on.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The library's own note on the abort adds nothing.
        library.load().COMM_WORLD.Abort(error.exit_status)
        os._exit(error.exit_status)

    def _tell(self, rank: int, kind: str, content: Any) -> None:
        self._outbox = [request for request in self._outbox if not request.Test()]
        self._outbox.append(self._communicator.isend((kind, self._rank, content), rank))

    def _describe(self, pending: list[Pending], what: str) -> str:
        peers = sorted({each.peer for each in pending if each.peer is not None and not each.test()} - {self._rank})
        return f"{self.name(self._rank)} was waiting for {what}" + (f" ({self._some(peers)})" if peers else "")

    def _some(self, ranks: list[int]) -> str:
        return ", ".join(map(self.name, ranks[:4])) + (f" and {len(ranks) - 4} more" if ranks[4:] else "")

    def _call_roll(self, pending: list[Pending], what: str) -> None:
        """After a timeout, asks all ranks what they do. Returns if all answer and one is at work."""
        others = [rank for rank in range(self._communicator.size if self._communicator else 1) if rank != self._rank]
        self._answers = {}
        for rank in others:
            self._tell(rank, "call", None)
        until = time.perf_counter() + ROLL_CALL_SECONDS
        while len(self._answers) < len(others) and time.perf_counter() < until:
            self.poke()
            time.sleep(1e-3)
        silent = [rank for rank in others if rank not in self._answers]
        if pending[-1].test() or (not silent and None in self._answers.values()):
            return
        limit = f"{self.timeout:g} s (train.timeout)"
        if silent:
            raise RankError(
                f"{self._some(silent)} stalled, and did not answer after {limit}: {self._describe(pending, what)}."
            )
        waits = [self._describe(pending, what), *(str(self._answers[rank]) for rank in others[:4])]
        raise RankError(f"No rank made progress for {limit}: {'; '.join(waits)}.")
