"""Non-blocking typed messages. A rank can also send to itself, which needs no MPI."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, Protocol

from mpips.comm import library


class Resizable(Protocol):
    def resize(self, count: int) -> Any: ...

    array: Any


class Pending:
    """A message or a collective that may not have finished. Its buffer is in use until it has."""

    __slots__ = ("buffer", "done", "peer", "request")

    def __init__(self, peer: int | None, buffer: Any, request: Any = None, *, done: bool = False) -> None:
        self.peer, self.buffer, self.request, self.done = peer, buffer, request, done

    @classmethod
    def until(cls, condition: Callable[[], bool]) -> "Pending":
        """Done once `condition` holds."""
        return cls(None, None, SimpleNamespace(Test=condition))

    def test(self) -> bool:
        if not self.done and self.request is not None:
            self.done = self.request.Test()
        return self.done


class Team:
    """Some ranks that run collectives on flat buffers. They must all start them in the same order."""

    def __init__(self, communicator: Any) -> None:
        self.communicator, self.bytes_sent = communicator, 0
        self._in_place = communicator and library.load().IN_PLACE

    def sum(self, buffer: Any) -> Pending:
        if self.communicator is None:
            return Pending(None, buffer, done=True)
        size = self.communicator.size
        self.bytes_sent += 2 * buffer.nbytes * (size - 1) // size  # The least that any algorithm sends.
        return Pending(None, buffer, self.communicator.Iallreduce(self._in_place, buffer))

    def sum_slices(self, buffer: Any, own: Any, counts: Sequence[int]) -> Pending:
        """Cuts `buffer` into slices of `counts` entries, and gives each rank the sum of its slice, in `own`."""
        self.bytes_sent += buffer.nbytes - own.nbytes
        return Pending(None, buffer, self.communicator.Ireduce_scatter(buffer, own, counts))

    def share_slices(self, buffer: Any, counts: Sequence[int]) -> Pending:
        """Fills in the other ranks' slices of `buffer`."""
        self.bytes_sent += counts[self.communicator.rank] * buffer.itemsize * (len(counts) - 1)
        return Pending(None, buffer, self.communicator.Iallgatherv(self._in_place, [buffer, counts]))


class Messages:
    """Between two ranks, messages with one tag arrive in order."""

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self.rank: int = communicator.rank if communicator else 0
        self.bytes_sent: dict[int, int] = defaultdict(int)
        """To other ranks, by tag."""
        self.count = 0
        """Of those messages."""
        self._status = communicator and library.load().Status()
        self._unsized: dict[tuple[int, int], deque[Pending]] = {}
        self._own_sends: dict[int, deque[Pending]] = defaultdict(deque)
        self._own_receives: dict[int, deque[tuple[Pending, bool]]] = defaultdict(deque)

    def send(self, peer: int, tag: int, buffer: Any) -> Pending:
        if peer != self.rank:
            self.bytes_sent[tag] += buffer.nbytes
            self.count += 1
            return Pending(peer, buffer, self._communicator.Isend(buffer, peer, tag))
        self._own_sends[tag].append(pending := Pending(peer, buffer))
        self._deliver(tag)
        return pending

    def receive(self, peer: int, tag: int, buffer: Any) -> Pending:
        if peer != self.rank:
            return Pending(peer, buffer, self._communicator.Irecv(buffer, peer, tag))
        self._own_receives[tag].append((pending := Pending(peer, buffer), False))
        self._deliver(tag)
        return pending

    def receive_unsized(self, peer: int, tag: int, buffer: Resizable) -> Pending:
        """For a message of unknown length. It starts to arrive at a later call of `match`."""
        pending = Pending(peer, buffer)
        if peer != self.rank:
            self._unsized.setdefault((peer, tag), deque()).append(pending)
        else:
            self._own_receives[tag].append((pending, True))
            self._deliver(tag)
        return pending

    def match(self) -> None:
        if not self._unsized:
            return
        for (peer, tag), queue in list(self._unsized.items()):
            while queue and (message := self._communicator.Improbe(peer, tag, self._status)):
                pending = queue.popleft()
                count = self._status.count // pending.buffer.array.itemsize
                pending.request = message.Irecv(pending.buffer.resize(count))
            if not queue:
                del self._unsized[peer, tag]

    def _deliver(self, tag: int) -> None:
        if self._own_sends[tag] and self._own_receives[tag]:
            sent, (received, unsized) = self._own_sends[tag].popleft(), self._own_receives[tag].popleft()
            target = received.buffer.resize(len(sent.buffer)) if unsized else received.buffer
            target[...] = sent.buffer
            sent.done = received.done = True
