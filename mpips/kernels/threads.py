"""Spreads a kernel's rows over a rank's cores. Kernels release the interpreter lock."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from mpips.kernels.allocation import aligned_zeros

T = TypeVar("T")
LEAST_ROWS = 4096
"""The fewest rows to give a thread. Waking a thread takes about as long as this many rows do."""


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.memory = aligned_zeros(0, np.uint8)


class Threads:
    """The calling thread, and a pool of `count - 1` more."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(max(1, count - 1), "mpips")
        self._scratch = _Scratch()

    def scratch(self, size: int) -> np.ndarray:
        """Return at least so many bytes for the calling thread. All kernels share them, so they stay in its cache."""
        if len(self._scratch.memory) < size:
            self._scratch.memory = aligned_zeros(size, np.uint8)
        return self._scratch.memory

    def over(self, count: int, work: Callable[[int, int], T], rows_each: float = 1) -> list[T]:
        """Call `work(start, stop)` on ranges that cover `count` items, and return the results in order.

        An item is as much work as `rows_each` rows. No call may write what another call touches.
        """
        parts = min(self.count, count, int(count * rows_each) // LEAST_ROWS)
        if parts < 2:
            return [work(0, count)]

        bounds = [count * part // parts for part in range(parts + 1)]
        first_range, *other_ranges = itertools.pairwise(bounds)
        futures = [self._pool.submit(work, start, stop) for start, stop in other_ranges]
        try:
            results = [work(*first_range)]
            for future in futures:
                results.append(future.result())
            return results
        finally:
            wait(futures)  # After an error too, no thread may go on writing.
