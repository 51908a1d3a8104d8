"""Allocates the buffers that a step works in."""

import threading

import numpy as np
from numpy.typing import DTypeLike

HUGE_PAGE_BYTES = 2 << 20
_CACHE_LINE_BYTES = 64
_SLAB_BYTES = 2 * HUGE_PAGE_BYTES
"""NumPy asks the system for huge pages from this size on."""
_SIZES_FROM_SLABS = range(32 << 10, HUGE_PAGE_BYTES + 1)
_GAP_BYTES = 5 * _CACHE_LINE_BYTES
"""Between two buffers of a slab. Without it, those of round sizes would compete for the same sets of the cache."""


class _Slabs:
    """Cuts buffers from huge pages. In small pages, a step's buffers have more addresses than a core can remember.

    No part of a slab is given out twice. The slab is freed with the last of its buffers.
    """

    def __init__(self) -> None:
        self._rest = np.zeros(0, np.uint8)
        self._lock = threading.Lock()

    def take(self, size: int) -> np.ndarray:
        with self._lock:
            if len(self._rest) < size:
                self._rest = zero_bytes(_SLAB_BYTES, HUGE_PAGE_BYTES)
            taken = self._rest[:size]
            unused = -size % _CACHE_LINE_BYTES + _GAP_BYTES
            self._rest = self._rest[size + unused :]
        return taken


_slabs = _Slabs()


def zero_bytes(size: int, alignment: int) -> np.ndarray:
    """Return bytes whose address is a multiple of `alignment`. Pages that are never touched take no memory."""
    raw = np.zeros(size + alignment, np.uint8)
    start = -raw.ctypes.data % alignment
    return raw[start : start + size]


def aligned_zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    """Return zeros that start on a cache line."""
    size = int(count) * np.dtype(dtype).itemsize
    if size in _SIZES_FROM_SLABS:
        return _slabs.take(size).view(dtype)
    return zero_bytes(size, _CACHE_LINE_BYTES).view(dtype)
