"""Buffers whose length depends on the ids."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np


def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    """Starts on a cache line. Pages that are never touched take no memory."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype)


def clear(array: np.ndarray) -> None:
    """For a contiguous array. NumPy fills bytes several times as fast as it does numbers."""
    array.view(np.uint8).fill(0)


class Ragged:
    """A flat array that is resized for each use. Its memory grows geometrically and is kept."""

    def __init__(self, dtype: Any, zeros: Callable[[int, Any], Any] = aligned_zeros) -> None:
        self._zeros = zeros
        self._memory = self.array = zeros(0, dtype)

    @classmethod
    def holding(cls, array: Any) -> Self:
        """Lets a flat array of fixed length stand where a ragged one could."""
        held = cls(array.dtype)
        held._memory = held.array = array
        return held

    def resize(self, count: int) -> Any:
        """Makes `array` this long, and returns it. The old content is kept only if it gets no longer."""
        if count > len(self._memory):
            self._memory = self._zeros(count + count // 2, self._memory.dtype)
        self.array = self._memory[:count]
        return self.array
