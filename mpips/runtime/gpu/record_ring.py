"""Brings a trainer's rows to the GPU in whole blocks, and shuffles them there.

A *slab* is the trainer's piece of one step, with its blocks shuffled but not yet its windows (see order.py). A step
draws on the slabs within its *reach*, before and after its own. The GPU keeps those in a ring. Slabs are numbered
through all epochs, and one more is uploaded in each step.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from mpips.data.batches.order import WindowShuffle
from mpips.data.batches.padded import PaddedLayout, PaddedReader
from mpips.data.columns.layout import WORD_BYTES
from mpips.kernels.binding import in_turn
from mpips.kernels.device import Call, DeviceArray
from mpips.runtime.stage.trainer_rows import TrainerRows
from mpips.runtime.steps import RowSource, Step

if TYPE_CHECKING:
    from mpips.kernels.gpu.device import Gpu
    from mpips.kernels.gpu.marks import Mark

_MOST_RING_BYTES = 4 << 30
_MOST_MEMORY_SHARE = 1 / 8
_MOST_UPLOADS_UNDER_WAY = 4


def _reach(shuffle: WindowShuffle, steps: int) -> int:
    """Return how many steps apart two rows of one window can be. The last group of a batch may be the smallest."""
    smallest_group = shuffle.batch_size % shuffle.group_rows or shuffle.group_rows
    return min(math.ceil(shuffle.most_window_rows / smallest_group), steps)


def _slabs_for(reach: int) -> int:
    """Return the slabs that one step draws on, plus the one that is being uploaded."""
    return 2 * reach + 2


class RecordRing:
    """It serves the sources of one pass, one after another."""

    _ring: DeviceArray
    _reader: PaddedReader
    _reach: int
    _slabs: int
    _host_shuffles: bool
    """Whether the windows are too large for the GPU, so that the host shuffles them."""
    _locate: Call

    def __init__(self, gpu: Gpu, layout: PaddedLayout, own_rows: TrainerRows) -> None:
        self.locations = gpu.zeros(own_rows.most, np.int64)
        """For each row of the piece that was taken last, where it is in the ring, or -1 if the step lacks it."""
        self._gpu = gpu
        self._layout = layout
        self._own_rows = own_rows
        self._slab_words = own_rows.most * layout.words
        self._positions = gpu.constant(own_rows.positions())
        self._numbers = gpu.zeros(4, np.int64)
        """`PieceNumber` in batches.cu."""
        self._source: RowSource | None = None
        self._takes: dict[int, Call] = {}
        """By the identity of the records that they fill."""
        self._expected_slab: int | None = None
        """That of the step after the last one. Any other step starts the uploads anew."""
        self._next_upload = 0
        self._uploaded: Mark | None = None

    def take(self, step: Step, records: DeviceArray) -> None:
        """Queue the work that puts this trainer's rows of a step into `records`."""
        if step.source is not self._source:
            self._open(step.source)
        epoch_start = step.epoch * step.source.order.steps
        if step.rows:
            self._upload_around(step.source, epoch_start + step.index, epoch_start)

        self._gpu.write(self._numbers, (step.epoch, step.index, step.rows, epoch_start % self._slabs))
        if id(records) not in self._takes:
            self._takes[id(records)] = in_turn(self._locate, self._bind_copy(records))
        self._gpu.stream.add(self._takes[id(records)])

    def _open(self, source: RowSource) -> None:
        if self._source is None:
            self._allocate(source)
        elif source.order.window_shuffle.most_window_rows:  # The ring's size and its kernel follow from the shuffle.
            self._release()
            self._allocate(source)
        self._source = source
        self._reader = PaddedReader(source.rows, self._layout)
        self._expected_slab = None
        # Reading no rows loads the host's kernels, while the timeout is still long.
        no_rows = source.order.take(0, 0, [(0, 0)])
        self._reader.read_padded(no_rows, np.empty((0, self._layout.words), np.uint64))

    def _release(self) -> None:
        self._gpu.drain()
        self._takes.clear()
        del self._ring, self._locate
        self._gpu.release_memory()

    def _allocate(self, source: RowSource) -> None:
        shuffle = source.order.window_shuffle
        self._reach = _reach(shuffle, source.order.steps)
        _, total_bytes = self._gpu.free_and_total_bytes()
        ring_bytes = _slabs_for(self._reach) * self._slab_words * WORD_BYTES
        self._host_shuffles = ring_bytes > min(_MOST_RING_BYTES, total_bytes * _MOST_MEMORY_SHARE)
        if self._host_shuffles:
            self._reach = 0
            shuffle = shuffle._replace(most_window_rows=0)
        self._slabs = _slabs_for(self._reach)
        self._ring = self._gpu.zeros(self._slabs * self._slab_words, np.uint64)

        launches = self._gpu.launches
        rows = self._own_rows.most
        arrays = (self._numbers, self._positions, self.locations)
        self._locate = launches.threads("locate_rows", rows, *arrays, launches.struct(shuffle), rows, self._slabs)

    def _bind_copy(self, records: DeviceArray) -> Call:
        arrays = (self._ring, self.locations, records)
        return self._gpu.launches.threads(
            "take_records", records.size, *arrays, self._own_rows.most, self._layout.words
        )

    def _upload_around(self, source: RowSource, own_slab: int, epoch_start: int) -> None:
        """Make the GPU's next work wait for the slabs that a step needs, and start on the slab after them."""
        if own_slab != self._expected_slab:
            self._next_upload = max(epoch_start, own_slab - self._reach)
        self._expected_slab = own_slab + 1
        while self._next_upload <= own_slab + self._reach:
            self._upload_next(source)
        assert self._uploaded is not None
        self._gpu.follow(self._uploaded)
        self._upload_next(source)

    def _upload_next(self, source: RowSource) -> None:
        epoch, index = divmod(self._next_upload, source.order.steps)
        spans = self._own_rows.spans(source.order.step_rows(index))
        row_numbers = source.order.take(epoch, index, spans, shuffle_windows=self._host_shuffles)

        pinned = self._gpu.lend(self, np.uint64, _MOST_UPLOADS_UNDER_WAY)
        pinned.resize(self._slab_words)  # So that it never has to grow.
        words = pinned.resize(len(row_numbers) * self._layout.words)
        self._reader.read_padded(row_numbers, words.reshape(len(row_numbers), self._layout.words))

        start = self._next_upload % self._slabs * self._slab_words
        # Earlier steps, which are all launched, may still be reading the slab that this one replaces.
        self._uploaded = pinned.upload(self._ring[start : start + len(words)], after=self._gpu.launched())
        pinned.release()
        self._next_upload += 1
