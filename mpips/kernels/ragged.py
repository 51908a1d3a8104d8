"""Buffers whose length depends on the ids."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from mpips.kernels.allocation import aligned_zeros

Allocator = Callable[[int, DTypeLike], np.ndarray]
"""Takes a count and a type, and returns a flat array on the host or on a device."""


def clear(array: np.ndarray) -> None:
    """Fill a contiguous array with zeros. NumPy fills bytes several times as fast as it does numbers."""
    array.view(np.uint8).fill(0)


class Ragged:
    """A flat array that is resized for each use. Its memory grows geometrically and is kept."""

    def __init__(self, dtype: DTypeLike, zeros: Allocator = aligned_zeros) -> None:
        self._zeros = zeros
        self.memory = zeros(0, dtype)
        self.array = self.memory

    @classmethod
    def holding(cls, array: np.ndarray) -> Self:
        """Wrap a flat array of fixed length, so that it can stand where a ragged array could."""
        ragged = cls(array.dtype)
        ragged.hold(array)
        return ragged

    def hold(self, array: np.ndarray) -> None:
        """Make a flat array the content, in place of the memory so far."""
        self.memory = array
        self.array = array

    def resize(self, count: int) -> np.ndarray:
        """Make `array` this long, and return it. The old content is kept only if the array gets no longer."""
        if count > len(self.memory):
            self.memory = self._zeros(count + count // 2, self.memory.dtype)
        self.array = self.memory[:count]
        return self.array
