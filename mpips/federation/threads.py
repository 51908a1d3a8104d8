"""Spreads calls to libsodium, which releases the interpreter lock, over a party's cores."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self, TypeVar

from mpips.data.cache.entries import usable_cores
from mpips.federation.channel import Channel

Item = TypeVar("Item")
Result = TypeVar("Result")

_PUMP_SECONDS = 0.01


class ChannelThreads:
    """A thread for each core. The thread that waits for their results keeps the channel's frames moving."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._count = usable_cores()
        self._pool = ThreadPoolExecutor(self._count, "mpips-curve")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def start(self, work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Future[Result]]:
        """Cut the items into a piece for each thread, and begin `work` on each piece."""
        size = max(math.ceil(len(items) / self._count), 1)
        return [self._pool.submit(work, items[first : first + size]) for first in range(0, len(items), size)]

    def results(self, pieces: Sequence[Future[Result]]) -> list[Result]:
        """Wait for the pieces that `start` returned, and return their results in order."""
        self._channel.pump()
        while wait(pieces, _PUMP_SECONDS).not_done:
            self._channel.idle()
            self._channel.pump()
        return [piece.result() for piece in pieces]
