"""Pinned host buffers, which the GPU copies to and from while the host goes on."""

from collections import deque
from typing import Any

import cupy
import numpy as np

from mpips.errors import RunError
from mpips.kernels.ragged import Ragged


def _pinned(count: int, dtype: Any) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    if not size:
        return np.empty(0, dtype)
    try:
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), dtype, count)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RunError(
            f"Cannot pin {size / 2**20:,.1f} MiB of host memory for a GPU's messages ({error}). "
            "Ask for more host memory, or raise layout.micro_batches."
        ) from None


class Pinned(Ragged):
    """One buffer, on loan from a pool until `release`."""

    def __init__(self, dtype: Any, pool: deque["Pinned"]) -> None:
        super().__init__(dtype, _pinned)
        self._pool = pool
        self.copied = cupy.cuda.Event(disable_timing=True)

    def download(self, source: Any) -> np.ndarray:
        """Waits for the kernels that write `source`, and for the copy."""
        if len(self.resize(source.size)):
            source.get(out=self.array.reshape(source.shape), blocking=True)
        return self.array

    def upload(self, target: Any) -> None:
        """Does not wait. The copy runs after the kernels that were launched so far, and before later ones."""
        if target.size:
            target.set(self.array.reshape(target.shape))
            self.copied.record()

    def release(self) -> None:
        self._pool.append(self)


class Pool:
    """The buffers of one stream of copies: one for each message in flight, and one more while the GPU reads."""

    def __init__(self, dtype: Any) -> None:
        self._dtype = dtype
        self._free: deque[Pinned] = deque()

    def lend(self) -> Pinned:
        if len(self._free) < 2 and not (self._free and self._free[0].copied.done):
            return Pinned(self._dtype, self._free)
        oldest = self._free.popleft()
        oldest.copied.synchronize()
        return oldest
