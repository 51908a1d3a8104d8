"""Keeps the channel of a party's launching process open while the ranks start, so that a death is noticed at once."""

from collections.abc import Callable
from types import TracebackType
from typing import Self

from pydantic import TypeAdapter

from mpips.comm import signals
from mpips.federation.channel import Channel

_READY = TypeAdapter(bool)


class Lifeline:
    """The connections of a conversation that is over. Nothing crosses them but a goodbye, or word of a failure.

    A lifeline stays in the launching process. A pickled copy, such as other ranks get, is connected to nobody.
    """

    def __init__(self, channel: Channel | None = None) -> None:
        self._channel = channel

    def __reduce__(self) -> tuple[Callable[[], "Lifeline"], tuple[()]]:
        return Lifeline, ()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close(error)

    def check(self) -> None:
        """Raise if another party has died or failed."""
        # A signal that stops all parties may have reached another first. This party then stops in its own time.
        if self._channel is None or signals.stop_requested.is_set():
            return
        self._channel.pump()
        for peer in self._channel.peers.values():
            if peer.problem:
                raise peer.problem

    def close(self, error: BaseException | None = None) -> None:
        """Say goodbye, once rank 0 has a channel of its own, or else report the `error`. Later calls do nothing."""
        if self._channel is None:
            return
        channel = self._channel
        self._channel = None
        if error is None:
            channel.hang_up()
        else:
            channel.report_failure(error)


def lifeline_of(channel: Channel) -> Lifeline:
    """End a conversation, and take over its connections. All parties call this together."""
    channel.share("word that its ranks can start", True, _READY)
    return Lifeline(channel.detach())
