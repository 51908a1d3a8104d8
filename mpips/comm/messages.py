"""Non-blocking typed messages and collectives. A rank can also send to itself, which needs no MPI."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import numpy as np

from mpips.comm import library

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpips.comm.staging import BlockingCollectives

Buffer = np.ndarray
"""The contiguous array that a message is sent from or received into. On a GPU rank it may be CuPy's."""
_PAIR_TAG = 0
"""No other message travels on a team's communicator."""


class Resizable(Protocol):
    """Receives a message whose length is not known in advance."""

    array: Buffer

    def resize(self, count: int) -> Buffer:
        """Make `array` this many entries long, and return it."""


class Testable(Protocol):
    """The part of an MPI request that mpips uses."""

    def Test(self) -> bool: ...


BufferT = TypeVar("BufferT")
ResizableT = TypeVar("ResizableT", bound=Resizable)


class Pending(Generic[BufferT]):
    """A message or a collective that may not have finished. Its buffer is in use until it has."""

    __slots__ = ("buffer", "done", "peer", "request")

    def __init__(
        self, peer: int | None, buffer: BufferT, request: Testable | None = None, *, done: bool = False
    ) -> None:
        self.peer = peer
        """The rank at the other end of a message."""
        self.buffer = buffer
        self.request = request
        self.done = done

    @staticmethod
    def until(condition: Callable[[], bool], peer: int | None = None) -> Pending[None]:
        """Return a Pending that is done once `condition` holds."""
        return Pending(peer, None, _Condition(condition))

    def finish_with(self, other: Pending) -> None:
        """Make a Pending that has no request yet stand for another."""
        self.request = _Condition(other.test)

    def test(self) -> bool:
        """Return whether it has finished, without blocking."""
        if not self.done and self.request is not None:
            self.done = self.request.Test()
        return self.done


class _Condition:
    """A request that has finished once a function returns True."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        self._condition = condition

    def Test(self) -> bool:
        return self._condition()


class Carrier(Protocol):
    """Carries one device's buffers between ranks: `Messages` for a CPU, and `staging.DeviceMessages` for a GPU."""

    @property
    def rank(self) -> int: ...

    def send(self, peer: int, tag: int, buffer: Buffer) -> Pending: ...

    def receive(self, peer: int, tag: int, buffer: Buffer) -> Pending: ...

    def receive_unsized(self, peer: int, tag: int, buffer: Resizable) -> Pending: ...


class Collectives(Protocol):
    """Runs a team's collectives on one device's buffers: `Team`, or for a GPU `staging.StagedTeam`."""

    def sum(self, buffer: Buffer) -> Pending: ...

    def sum_slices(self, buffer: Buffer, out: Buffer, counts: Sequence[int]) -> Pending: ...

    def share_slices(self, buffer: Buffer, counts: Sequence[int]) -> Pending: ...


class Team:
    """Some ranks that run collectives on flat buffers. They must all start them in the same order.

    A team of one rank has no communicator, and can only `sum`.
    """

    def __init__(self, communicator: MPI.Comm | None) -> None:
        self.communicator: MPI.Comm | BlockingCollectives | None = communicator
        self.bytes_sent = 0
        self._in_place: MPI.InPlaceType | None = library.load().IN_PLACE if communicator else None

    def sum(self, buffer: Buffer) -> Pending[Buffer]:
        """Replace `buffer` by its sum over the team: an allreduce."""
        if self.communicator is None:
            return Pending(None, buffer, done=True)
        size = self.communicator.size
        self.bytes_sent += 2 * buffer.nbytes * (size - 1) // size  # The least that any algorithm sends.
        return Pending(None, buffer, self.communicator.Iallreduce(self._in_place, buffer))

    def sum_slices(self, buffer: Buffer, out: Buffer, counts: Sequence[int]) -> Pending[Buffer]:
        """Cut `buffer` into slices of `counts` entries, and give each rank the sum of its slice: a reduce-scatter."""
        assert self.communicator is not None
        self.bytes_sent += buffer.nbytes - out.nbytes
        return Pending(None, buffer, self.communicator.Ireduce_scatter(buffer, out, counts))

    def share_slices(self, buffer: Buffer, counts: Sequence[int]) -> Pending[Buffer]:
        """Fill in the other ranks' slices of `buffer`: an allgather."""
        assert self.communicator is not None
        slice_bytes = counts[self.communicator.rank] * buffer.itemsize
        self.bytes_sent += slice_bytes * (len(counts) - 1)
        return Pending(None, buffer, self.communicator.Iallgatherv(self._in_place, [buffer, counts]))


class PairSum:
    """`Team.sum` of one buffer on the host, for a team of two, in a single exchange.

    MPICH's allreduce of a large buffer takes two, and the second starts only once both ranks have polled. Both ranks
    still get the same bits, since a + b is b + a.
    """

    def __init__(self, team: Team, buffer: Buffer) -> None:
        self._team = team
        self._buffer = buffer
        self._received = np.empty_like(buffer)

    def start(self) -> Pending[None]:
        communicator = self._team.communicator
        assert communicator is not None
        peer = 1 - communicator.rank
        self._team.bytes_sent += self._buffer.nbytes
        receiving = communicator.Irecv(self._received, peer, _PAIR_TAG)
        sending = communicator.Isend(self._buffer, peer, _PAIR_TAG)

        def add_once_exchanged() -> bool:
            if not (receiving.Test() and sending.Test()):
                return False
            self._buffer += self._received
            return True

        return Pending.until(add_once_exchanged)


class Messages:
    """One rank's point-to-point messages. Between two ranks, messages with the same tag arrive in order."""

    def __init__(self, communicator: MPI.Comm | None) -> None:
        self.rank: int = communicator.rank if communicator else 0
        self.bytes_sent: dict[int, int] = defaultdict(int)
        """The bytes sent to other ranks, by tag."""
        self.count = 0
        """The number of messages sent to other ranks."""
        self._communicator = communicator
        self._status: MPI.Status | None = library.load().Status() if communicator else None
        self._unmatched: dict[tuple[int, int], deque[Pending]] = {}
        """The unsized receives whose message has not been seen yet, by peer and tag."""
        self._loopback = _Loopback()

    def send(self, peer: int, tag: int, buffer: Buffer) -> Pending[Buffer]:
        if peer == self.rank:
            pending = Pending(peer, buffer)
            self._loopback.send(tag, pending)
            return pending
        assert self._communicator is not None
        self.bytes_sent[tag] += buffer.nbytes
        self.count += 1
        return Pending(peer, buffer, self._communicator.Isend(buffer, peer, tag))

    def receive(self, peer: int, tag: int, buffer: Buffer) -> Pending[Buffer]:
        if peer == self.rank:
            pending = Pending(peer, buffer)
            self._loopback.receive(tag, pending, unsized=False)
            return pending
        assert self._communicator is not None
        return Pending(peer, buffer, self._communicator.Irecv(buffer, peer, tag))

    def receive_unsized(self, peer: int, tag: int, buffer: ResizableT) -> Pending[ResizableT]:
        """Receive a message of unknown length. From another rank, it starts to arrive at a later call of `match`."""
        pending = Pending(peer, buffer)
        if peer == self.rank:
            self._loopback.receive(tag, pending, unsized=True)
        else:
            self._unmatched.setdefault((peer, tag), deque()).append(pending)
        return pending

    def match(self) -> None:
        """Start each unsized receive whose message has come, now that its length is known."""
        if not self._unmatched:
            return
        assert self._communicator is not None and self._status is not None
        for (peer, tag), receives in list(self._unmatched.items()):
            while receives:
                message = self._communicator.Improbe(peer, tag, self._status)
                if not message:
                    break
                pending = receives.popleft()
                count = self._status.count // pending.buffer.array.itemsize
                pending.request = message.Irecv(pending.buffer.resize(count))
            if not receives:
                del self._unmatched[peer, tag]


class _Loopback:
    """A rank's messages to itself. Each is copied as soon as both its send and its receive are posted."""

    def __init__(self) -> None:
        self._sends: dict[int, deque[Pending[Buffer]]] = defaultdict(deque)
        self._receives: dict[int, deque[tuple[Pending, bool]]] = defaultdict(deque)
        """By tag: each receive, and whether it is unsized."""

    def send(self, tag: int, pending: Pending[Buffer]) -> None:
        self._sends[tag].append(pending)
        self._deliver(tag)

    def receive(self, tag: int, pending: Pending, *, unsized: bool) -> None:
        self._receives[tag].append((pending, unsized))
        self._deliver(tag)

    def _deliver(self, tag: int) -> None:
        if not self._sends[tag] or not self._receives[tag]:
            return
        sent = self._sends[tag].popleft()
        received, unsized = self._receives[tag].popleft()
        target = received.buffer.resize(len(sent.buffer)) if unsized else received.buffer
        target[...] = sent.buffer.reshape(target.shape)  # As with MPI, only the sizes must agree.
        sent.done = True
        received.done = True
