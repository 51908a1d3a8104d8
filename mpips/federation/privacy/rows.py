"""Reads a party's rows for a release, a bounded number at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from mpips.errors import JobError
from mpips.schema import Batch

Read = Callable[[np.ndarray], Batch]
"""Returns the rows with the given numbers."""

_ROWS_PER_BATCH = 1 << 14


def batches(read: Read, rows: int, rows_per_batch: int = _ROWS_PER_BATCH) -> Iterator[Batch]:
    for start in range(0, rows, rows_per_batch):
        yield read(np.arange(start, min(start + rows_per_batch, rows)))


def positives(read: Read, rows: int) -> np.ndarray:
    """Return [labels, rows] of bool.

    A missing label counts as 0, and row weights are ignored. Either may depend on a label, so a release must hide them.
    """
    parts = []
    for batch in batches(read, rows):
        others = batch.labels[(batch.labels != 0) & (batch.labels != 1)]
        if len(others):
            raise JobError(
                f"federation.defense: a private release needs labels of 0 or 1, but one is {others[0]:g}. "
                "Make the label a yes or no, or choose another defense."
            )
        parts.append(batch.labels == 1)
    return np.concatenate(parts, axis=1)
