"""Keeps a core's AVX-512 units awake from one step's products to the next's.

An Intel core powers them down once it has gone about 0.7 ms without a product. Waking them stalls the whole core for
some 60 µs, often twice in a step. A product of a fraction of a microsecond, now and then, prevents that.
"""

import math
import time

import numpy as np

from mpips.kernels.allocation import aligned_zeros
from mpips.kernels.cpu.tiles import PANEL_BYTES, WIDE_ROWS, idle_product
from mpips.kernels.processor import has_large_registers, is_intel

_LEAST_SECONDS_APART = 60e-6
_SECONDS_UNTIL_ASLEEP = 670e-6
_MOST_SECONDS_WITHOUT_WORK = 1.5e-3
"""A core whose units are awake may have a lower clock rate, which costs more over a longer pause."""


class VectorUnits:
    def __init__(self) -> None:
        self._zeros = aligned_zeros(WIDE_ROWS * PANEL_BYTES, np.uint8).view(np.float32)
        self._can_sleep = has_large_registers() and is_intel()
        self._worked_at = -math.inf
        self._used_at = -math.inf
        """When the units last did a model's product or an idle one."""

    def note_work(self) -> None:
        """Call this after a model's products. The first call loads the kernel, so a warm-up step must make it."""
        if not self._can_sleep:
            return
        if self._worked_at == -math.inf:
            idle_product(self._zeros)
        self._worked_at = time.perf_counter()
        self._used_at = self._worked_at

    def keep_awake(self) -> None:
        """Call this between other pieces of work. Units that have fallen asleep are left so."""
        now = time.perf_counter()
        is_due = _LEAST_SECONDS_APART < now - self._used_at < _SECONDS_UNTIL_ASLEEP
        if is_due and now - self._worked_at < _MOST_SECONDS_WITHOUT_WORK:
            idle_product(self._zeros)
            self._used_at = now
