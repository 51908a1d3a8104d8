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

    def over(self, count: int, work: Callable[[int, int], T], rows_each: int = 1) -> list[T]:
        """Calls work(start, stop) on runs that cover `count` items. No run may write what another touches."""
        parts = min(self._count, count, count * rows_each // LEAST_ROWS)
        if parts < 2:
            return [work(0, count)]
        first, *others = itertools.pairwise(count * part // parts for part in range(parts + 1))
        started = [self._pool.submit(work, *run) for run in others]
        try:
            return [work(*first), *(future.result() for future in started)]
        finally:
            wait(started)
