"""Which rows of a step one trainer takes."""

import functools

import numpy as np

from mpips.schema import BatchLayout


class TrainerRows:
    """A trainer's piece is its micro-batches, end to end. In a short step, only the piece's first rows exist."""

    def __init__(self, layout: BatchLayout, trainer: int, trainers: int) -> None:
        self._layout = layout
        self._micro_batches = range(trainer, layout.micro_batches, trainers)
        # Steps have few sizes, and each step asks. So callers must not change the results.
        self.spans = functools.cache(self._spans)
        self.slices = functools.cache(self._slices)
        self.most = self.count(layout.batch_size)
        """The rows of the piece in a full step."""

    def _spans(self, step_rows: int) -> list[tuple[int, int]]:
        """Return where each micro-batch starts and stops in the step's batch."""
        return [self._layout.bounds(micro_batch, step_rows) for micro_batch in self._micro_batches]

    def count(self, step_rows: int) -> int:
        return sum(stop - start for start, stop in self.spans(step_rows))

    def _slices(self, step_rows: int) -> dict[int, slice]:
        """Return each micro-batch's rows in the piece."""
        slices = {}
        position = 0
        for micro_batch, (start, stop) in zip(self._micro_batches, self.spans(step_rows), strict=True):
            slices[micro_batch] = slice(position, position + stop - start)
            position += stop - start
        return slices

    def positions(self) -> np.ndarray:
        """Return the position in a full step's batch of each row of the piece."""
        positions: list[int] = []
        for start, stop in self.spans(self._layout.batch_size):
            positions += range(start, stop)
        return np.array(positions, np.int32)
