"""The ranks of one job."""

import contextlib
import pickle
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from mpips.comm import library
from mpips.comm.messages import Messages, Team
from mpips.comm.nodes import Nodes
from mpips.comm.watch import Watch
from mpips.errors import Error, RankError, RunError

T = TypeVar("T")
_OBJECTS = 0
FIRST_TAG = 1
"""Lower tags are the world's own."""


class Bytes:
    """For a message of unknown length."""

    array = np.empty(0, np.uint8)

    def resize(self, count: int) -> np.ndarray:
        self.array = np.empty(count, np.uint8)
        return self.array


class World:
    """On duplicates of `communicator`, so a program's own messages never meet ours. With None, one rank and no MPI.

    Methods that take or give objects are for setting up and summing up, not for the step path. All
    ranks must call them in the same order.
    """

    def __init__(self, communicator: Any = None) -> None:
        self.size: int = communicator.size if communicator else 1
        self._communicators = [communicator.Dup(), communicator.Dup()] if self.size > 1 else []
        data, control = self._communicators or (None, None)
        self.messages = Messages(data)
        self.watch = Watch(control, self.messages)
        self.rank = self.messages.rank
        self._teams: list[Team] = []
        self._nodes: list[Nodes] = []
        self._agreed: Error | None = None

    @classmethod
    def launched(cls) -> Self:
        """The ranks that mpirun or srun started, or else this process alone."""
        ranks = library.launched_ranks() or 1
        return cls(library.launched_world(ranks) if ranks > 1 else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: Any) -> None:
        """An error that only this rank knows of ends all ranks, which would otherwise wait for it forever."""
        if isinstance(error, MemoryError):
            error = RunError(
                f"{self.watch.name(self.rank)} ran out of memory. Spread the tables over more pservers, "
                "or lower train.batch_size or the model's widths."
            )
            if self.size == 1:
                raise error
        if error is not None and error is not self._agreed and self.size > 1:
            self.watch.fail(error if isinstance(error, Error) else self._unexpected(error))
        for nodes in self._nodes:
            nodes.free()
        for communicator in (*self._communicators, *(team.communicator for team in self._teams)):
            if communicator is not None:
                communicator.Free()

    def _unexpected(self, error: BaseException) -> RankError:
        cause = "".join(traceback.format_exception_only(error)).strip()
        frame = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith("<")][-1]
        return RankError(f"{self.watch.name(self.rank)} failed: {cause} ({frame.filename}, line {frame.lineno})")

    @property
    def bytes_sent(self) -> int:
        return sum(self.messages.bytes_sent.values()) + sum(team.bytes_sent for team in self._teams)

    def team(self, ranks: Sequence[int]) -> Team:
        """All ranks call this, right after they have met, since the call blocks. Only `ranks` may use the result."""
        communicator = None
        if len(ranks) > 1:
            color = 0 if self.rank in ranks else library.load().UNDEFINED
            communicator = self._communicators[0].Split(color, self.rank) or None
        self._teams.append(Team(communicator))
        return self._teams[-1]

    @contextlib.contextmanager
    def part(self, ranks: Sequence[int]) -> Iterator["World"]:
        """A world of `ranks`, which has this one. All ranks call this, each with the group that it is in.

        A failure in any part ends them all.
        """
        communicator = self._communicators[0].Split(ranks[0], self.rank)
        part = World(communicator)
        communicator.Free()
        part.watch.report, part.watch.name, part.watch.timeout = self.watch.report, self.watch.name, self.watch.timeout
        part.watch.chores.append(self.watch.poke)
        try:
            with part:
                yield part
        finally:
            if part.size == self.size:  # What all ranks know of there, they know of here.
                self._agreed = part._agreed

    def nodes(self, team: Team, *, sharing: bool) -> Nodes:
        """The team's ranks call this together, right after `team`."""
        self._nodes.append(nodes := Nodes(team, sharing=sharing))
        self._teams += [nodes.ordered, nodes.firsts]
        return nodes

    def collect(self, item: T, what: str) -> Iterator[T]:
        """On rank 0, each rank's item in turn, so that they need not fit in memory together. Elsewhere, nothing."""
        if self.rank:
            self._send([0], item, what)
            return
        yield item
        for rank in range(1, self.size):
            yield self._receive(rank, what)

    def gather(self, item: T, what: str) -> list[T]:
        return list(self.collect(item, what))

    def broadcast(self, item: T, what: str) -> T:
        """Rank 0's item."""
        if self.rank:
            return self._receive(0, what)
        self._send(range(1, self.size), item, what)
        return item

    def together(self, work: Callable[[], T], what: str) -> T:
        """Every rank does `work`, and waits for the others. If any raises an Error, all raise the first."""
        result, problem = None, None
        try:
            result = work()
        except Error as error:
            problem = error
        problems = [each for each in self.gather(problem, what) if each]
        self._agreed = self.broadcast(problems[0] if problems else None, what)
        if self._agreed:
            raise self._agreed
        return result  # type: ignore[return-value]

    def from_first(self, work: Callable[[], T], what: str) -> T:
        """Rank 0 does `work`. All get its result, or raise its Error."""
        return self.broadcast(self.together(lambda: None if self.rank else work(), what), what)  # type: ignore[return-value]

    def _send(self, ranks: Sequence[int], item: object, what: str) -> None:
        if ranks:
            packed = np.frombuffer(pickle.dumps(item, pickle.HIGHEST_PROTOCOL), np.uint8)
            self.watch.wait([self.messages.send(rank, _OBJECTS, packed) for rank in ranks], what)

    def _receive(self, rank: int, what: str) -> Any:
        packed = Bytes()
        self.watch.wait([self.messages.receive_unsized(rank, _OBJECTS, packed)], what)
        return pickle.loads(packed.array.data)
