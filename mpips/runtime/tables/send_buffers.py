"""The buffers from which a rank sends a step's rows, or their gradients."""

from collections import deque

import numpy as np

from mpips.comm.messages import Pending
from mpips.comm.watch import Watch
from mpips.kernels.ragged import Ragged


class _SendBuffer:
    def __init__(self, dtype: str) -> None:
        self.values = Ragged(dtype)
        self.leaving: list[Pending] = []


class SendBuffers:
    """Takes the same buffer again if its messages have left, since it is still in the cache. Otherwise they rotate."""

    def __init__(self, watch: Watch, dtype: str, depth: int, awaited: str) -> None:
        """`depth` steps can be in flight at once. `awaited` says what a wait is for, in the error of a stalled job."""
        self._watch = watch
        self._awaited = awaited
        self._buffers = deque(_SendBuffer(dtype) for _ in range(depth))
        """The current buffer, and then the others from the oldest on."""

    def take(self, size: int) -> np.ndarray:
        """Return the buffer for the next step's messages."""
        if not all(pending.test() for pending in self._buffers[0].leaving):
            self._buffers.rotate(-1)
        buffer = self._buffers[0]
        self._watch.wait(buffer.leaving, self._awaited)
        return buffer.values.resize(size)

    def note_sent(self, message: Pending) -> None:
        """Note a message that is sent from the buffer that was taken last."""
        self._buffers[0].leaving.append(message)

    def drain(self) -> None:
        for buffer in self._buffers:
            self._watch.wait(buffer.leaving, self._awaited)
