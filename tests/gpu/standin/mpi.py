"""A communicator that holds mpips to the rules of a library with or without CUDA support."""

from collections import Counter

from mpi4py import MPI

from tests.gpu.standin.stream import QUEUE, Violation, span


class _Request:
    def __init__(self, request, *claims):
        self._request = request
        QUEUE.with_mpi |= {(self, place): claim for place, claim in enumerate(claims)}

    def Test(self):
        if done := self._request.Test():
            QUEUE.with_mpi = {key: claim for key, claim in QUEUE.with_mpi.items() if key[0] is not self}
        return done


def _claim(call, buffer, *, writes, takes_device=True):
    on_device = hasattr(buffer, "_span")
    if on_device and not (Strict.aware and takes_device):
        raise Violation(f"this library takes no device buffer in {call}")
    region = buffer._span if on_device else span(buffer)
    QUEUE.check_idle(region)
    if on_device or QUEUE.holds(QUEUE.pinned_memory, region):
        Strict.calls[f"{call} {'device' if on_device else 'pinned'}"] += 1
    return region, writes


class _Message:
    def __init__(self, message):
        self._message = message

    def Irecv(self, buffer):
        claim = _claim("Imrecv", buffer, writes=True)
        return _Request(self._message.Irecv(buffer), claim)


class Strict(MPI.Intracomm):
    """Like Open MPI, it refuses device buffers in non-blocking collectives even when it is CUDA-aware."""

    aware = False
    calls = Counter()  # noqa: RUF012

    def Dup(self):
        return Strict(super().Dup())

    def Split(self, *arguments):
        return Strict(super().Split(*arguments))

    def Isend(self, buffer, peer, tag):
        claim = _claim("Isend", buffer, writes=False)
        return _Request(super().Isend(buffer, peer, tag), claim)

    def Irecv(self, buffer, peer, tag):
        claim = _claim("Irecv", buffer, writes=True)
        return _Request(super().Irecv(buffer, peer, tag), claim)

    def Improbe(self, *arguments):
        message = super().Improbe(*arguments)
        return message and _Message(message)

    def Iallreduce(self, source, buffer):
        claim = _claim("Iallreduce", buffer, writes=True, takes_device=False)
        return _Request(super().Iallreduce(source, buffer), claim)

    def Ireduce_scatter(self, buffer, own, counts):
        claims = [_claim("Ireduce_scatter", x, writes=x is own, takes_device=False) for x in (buffer, own)]
        return _Request(super().Ireduce_scatter(buffer, own, counts), *claims)

    def Iallgatherv(self, source, slices):
        claim = _claim("Iallgatherv", slices[0], writes=True, takes_device=False)
        return _Request(super().Iallgatherv(source, slices), claim)

    def Allreduce(self, source, buffer):
        _claim("Allreduce", buffer, writes=True)
        super().Allreduce(source, buffer)

    def Reduce(self, buffer, result, root):
        _claim("Reduce", buffer, writes=False)
        super().Reduce(buffer, result, root=root)

    def Allgatherv(self, source, slices):
        _claim("Allgatherv", slices[0], writes=True)
        super().Allgatherv(source, slices)
