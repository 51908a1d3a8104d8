import gc
import weakref

import numpy as np

from mpips.kernels import allocation
from mpips.kernels.allocation import HUGE_PAGE_BYTES, aligned_zeros


def test_buffers_of_any_size_are_aligned_cleared_and_apart():
    rng = np.random.default_rng(0)
    counts = [0, 1, HUGE_PAGE_BYTES // 4, HUGE_PAGE_BYTES // 4 + 1, *(2 ** rng.uniform(10, 20, 60)).astype(int)]
    buffers = []
    for number, count in enumerate(counts):
        buffer = aligned_zeros(count, np.float32)
        assert buffer.shape == (count,)
        assert count == 0 or buffer.ctypes.data % 64 == 0
        assert not buffer.any()
        buffer[:] = number
        buffers.append(buffer)
    for number, buffer in enumerate(buffers):
        assert (buffer == number).all()


def test_a_slab_starts_on_a_huge_page_and_is_freed_with_its_last_buffer(monkeypatch):
    monkeypatch.setattr(allocation, "_slabs", allocation._Slabs())
    first = aligned_zeros(HUGE_PAGE_BYTES, np.uint8)
    assert first.ctypes.data % HUGE_PAGE_BYTES == 0
    slab = weakref.ref(first.base)
    of_the_next_slab = aligned_zeros(HUGE_PAGE_BYTES, np.uint8)
    assert of_the_next_slab.base is not slab()
    del first
    gc.collect()
    assert slab() is None
