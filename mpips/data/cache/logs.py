"""The logarithms of counts. Fingerprints are taken of their bits, so they must be the same on every processor."""

import math

import numpy as np

from mpips.kernels.hints import choose
from mpips.kernels.jit import inline, kernel

_SMALL_COUNTS = 1024

SMALL_LOGS = np.log1p(np.arange(_SMALL_COUNTS, dtype=np.longdouble)).astype(np.float64)
"""Correctly rounded. In float64, NumPy gives these only on a processor with AVX-512."""
_FORMER_SMALL_LOGS = np.array([math.log1p(count) for count in range(_SMALL_COUNTS)])
"""What earlier releases had on the other processors. Some differ in the last bit."""
_FORMER_CHANGES = _FORMER_SMALL_LOGS.view(np.int64) - SMALL_LOGS.view(np.int64)
"""What to add to the bits of each log, to get those of the former one."""

_CELLS_PER_UNIT = 2 * _SMALL_COUNTS
"""With so fine a grid, each small count's log has a cell of its own."""
_CELLS = (SMALL_LOGS * _CELLS_PER_UNIT).astype(np.int64)
_COUNT_BY_CELL = np.zeros(_CELLS[-1] + 1, np.uint16)
_COUNT_BY_CELL[_CELLS] = np.arange(_SMALL_COUNTS)


@kernel
def former_records(records: np.ndarray, logged_words: np.ndarray) -> np.ndarray:
    """Return these records as earlier releases had them on a processor without AVX-512."""
    former = records.copy()
    for row in range(len(former)):
        for word in logged_words:
            former[row, word] += np.uint64(_former_change(former[row, word]))
    return former


@inline
def _former_change(bits: np.uint64) -> int:
    """Any number that has the very log of a small count is taken for that count."""
    log = abs(np.uint64(bits).view(np.float64))
    is_small = log <= SMALL_LOGS[-1]  # A missing value is not.
    cell = choose(is_small, np.int64(log * _CELLS_PER_UNIT), 0)
    count = _COUNT_BY_CELL[np.uint64(cell)]
    return choose(log == SMALL_LOGS[count], _FORMER_CHANGES[count], 0)
