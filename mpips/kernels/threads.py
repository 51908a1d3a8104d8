"""Spreads a kernel's rows over a rank's cores. Kernels release the interpreter lock."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
LEAST_ROWS = 4096
"""Waking a thread takes about as long as this many rows do."""


class Threads:
    def __init__(self, count: int = 1) -> None:
        self._count, self._pool = count, ThreadPoolExecutor(max(1, count - 1), "mpips")

    def over(self, rows: int, work: Callable[[int, int], T]) -> list[T]:
        """Calls work(start, stop) on runs that cover the rows. No run may write what another touches."""
        parts = min(self._count, rows // LEAST_ROWS)
        if parts < 2:
            return [work(0, rows)]
        first, *others = itertools.pairwise(rows * part // parts for part in range(parts + 1))
        started = [self._pool.submit(work, *run) for run in others]
        try:
            return [work(*first), *(future.result() for future in started)]
        finally:
            wait(started)
