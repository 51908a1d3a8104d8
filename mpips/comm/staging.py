"""Carries a GPU's buffers: straight through a CUDA-aware MPI library, or by way of pinned host memory.

MPI knows nothing of the GPU's queue, so a buffer is handed to it only once no queued work touches it.
"""

import ctypes
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from mpips.comm import library
from mpips.comm.messages import Messages, Pending, Resizable, Team
from mpips.comm.watch import Watch


class HostBuffer(Resizable, Protocol):
    def download(self, source: Any) -> np.ndarray:
        """Returns once the content is on the host."""

    def upload(self, target: Any) -> None:
        """In order with the device's other work."""

    def release(self) -> None: ...


class Accelerator(Protocol):
    def synchronize(self) -> None: ...

    def lend(self, purpose: Hashable, dtype: Any) -> HostBuffer: ...


def cuda_aware() -> bool:
    """Whether the MPI library says that it takes device buffers. Initializes MPI, which the answer depends on."""
    # mpi4py has no query, but a symbol is also looked for in the libraries that its module links to.
    symbols = ctypes.CDLL(library.load().__file__)
    if not hasattr(symbols, "MPIX_Query_cuda_support") or symbols.MPIX_Query_cuda_support() != 1:
        return False
    # Open MPI 4 answers for how it was built, even when this parameter has switched the support off.
    return not hasattr(symbols, "opal_cuda_support") or ctypes.c_bool.in_dll(symbols, "opal_cuda_support").value


def members(team: Team, everyone: Team) -> list[int]:
    """The ranks of a team of several, as `everyone` numbers them."""
    part, whole = team.communicator.Get_group(), everyone.communicator.Get_group()
    ranks = part.Translate_ranks(None, whole)
    part.Free()
    whole.Free()
    return list(ranks)


class _Relayed(Pending):
    """Uses host buffers. When it is done, the first one's content goes on to `target`, if there is one."""

    __slots__ = ("_held", "_inner", "_unsized")

    def __init__(self, inner: Pending, target: Any, *held: HostBuffer, unsized: bool = False) -> None:
        super().__init__(inner.peer, target)
        self._inner, self._held, self._unsized = inner, held, unsized

    def test(self) -> bool:
        if not self.done and self._inner.test():
            self.done, arrived = True, self._held[0]
            if self.buffer is not None:
                arrived.upload(self.buffer.resize(len(arrived.array)) if self._unsized else self.buffer)
            for each in self._held:
                each.release()
        return self.done


class _DeviceMessages:
    """`Messages` for buffers that are all on the device."""

    def __init__(self, messages: Messages, device: Accelerator) -> None:
        self._messages, self._device = messages, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._messages, name)


class StagedMessages(_DeviceMessages):
    def send(self, peer: int, tag: int, buffer: Any) -> Pending:
        host = self._device.lend(("send", tag), buffer.dtype)
        return _Relayed(self._messages.send(peer, tag, host.download(buffer)), None, host)

    def receive(self, peer: int, tag: int, buffer: Any) -> Pending:
        host = self._device.lend(("receive", tag), buffer.dtype)
        return _Relayed(self._messages.receive(peer, tag, host.resize(buffer.size)), buffer, host)

    def receive_unsized(self, peer: int, tag: int, buffer: Resizable) -> Pending:
        host = self._device.lend(("receive", tag), buffer.array.dtype)
        return _Relayed(self._messages.receive_unsized(peer, tag, host), buffer, host, unsized=True)


class DirectMessages(_DeviceMessages):
    """Receives wait for the device too, since a queued kernel may have yet to read the buffer's old content."""

    def send(self, peer: int, tag: int, buffer: Any) -> Pending:
        return self._messages.send(peer, tag, self._ready(buffer))

    def receive(self, peer: int, tag: int, buffer: Any) -> Pending:
        return self._messages.receive(peer, tag, self._ready(buffer))

    def receive_unsized(self, peer: int, tag: int, buffer: Resizable) -> Pending:
        self._device.synchronize()
        return self._messages.receive_unsized(peer, tag, buffer)

    def _ready(self, buffer: Any) -> Any:
        self._device.synchronize()
        # mpi4py finds the strides that CuPy gives a shape such as (3, 2, 0) not contiguous.
        return buffer if buffer.size else buffer.reshape(0)


class StagedTeam:
    """Starts the very collectives that a CPU rank does, so a team may have both kinds."""

    def __init__(self, team: Team, device: Accelerator) -> None:
        self._team, self._device = team, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._team, name)

    def sum(self, buffer: Any) -> Pending:
        host = self._device.lend((self, "whole"), buffer.dtype)
        return _Relayed(self._team.sum(host.download(buffer)), buffer, host)

    def sum_slices(self, buffer: Any, own: Any, counts: Sequence[int]) -> Pending:
        host, part = (self._device.lend((self, name), buffer.dtype) for name in ("whole", "slice"))
        return _Relayed(self._team.sum_slices(host.download(buffer), part.resize(own.size), counts), own, part, host)

    def share_slices(self, buffer: Any, counts: Sequence[int]) -> Pending:
        host = self._device.lend((self, "whole"), buffer.dtype)
        return _Relayed(self._team.share_slices(host.download(buffer), counts), buffer, host)


class BlockingCollectives:
    """Takes the place of the communicator of a team whose ranks all hand MPI their device buffers.

    Open MPI takes those in blocking collectives only, which heed no deadline. So the ranks first meet in a wait
    that does. If one stalls after that, the trainers, which are in no such team, time out and end the job.
    Each call has finished when it returns, and gives the null request.
    """

    def __init__(self, communicator: Any, device: Accelerator, watch: Watch) -> None:
        self._communicator, self._device, self._watch = communicator, device, watch
        self._finished = library.load().REQUEST_NULL

    def __getattr__(self, name: str) -> Any:
        return getattr(self._communicator, name)

    def Iallreduce(self, source: Any, buffer: Any) -> Any:
        self._meet()
        self._communicator.Allreduce(source, buffer)
        return self._finished

    def Ireduce_scatter(self, buffer: Any, own: Any, counts: Sequence[int]) -> Any:
        """As one Reduce for each slice: Open MPI's CUDA component has Reduce, but no Reduce_scatter."""
        self._meet()
        for root, (start, stop) in enumerate(itertools.pairwise([0, *itertools.accumulate(counts)])):
            if stop > start:
                result = own if root == self._communicator.rank else None
                self._communicator.Reduce(buffer[start:stop], result, root=root)
        return self._finished

    def Iallgatherv(self, source: Any, slices: Any) -> Any:
        self._meet()
        self._communicator.Allgatherv(source, slices)
        return self._finished

    def _meet(self) -> None:
        self._device.synchronize()
        self._watch.wait([Pending(None, None, self._communicator.Ibarrier())], "the other GPU workers")
