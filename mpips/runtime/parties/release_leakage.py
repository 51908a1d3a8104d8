"""How well the other parties could read labels after a private release, measured at the party with the label.

They hold their frozen cuts, and at most the flipped labels. Both are on disk, so a resume changes no figure.
"""

import math

import numpy as np

from mpips.data import Prepared, Reader, RowSet
from mpips.runtime.parties.excess import KnownRows, Leakage, excess, labels_of

_MOST_ROWS = 1 << 15
"""Of each part."""
_MOST_NUMBERS = 1 << 21


def release_leakage(data: Prepared, cut_width: int, flipped: np.ndarray | None) -> Leakage:
    """The last `cut_width` dense numbers of each row are the cuts. All other parties' count, as they may pool them.

    `flipped` is [labels, training rows], or None for a release of sums, which says nothing of a single row.
    """
    dense_width = data.transforms.schema.dense_width
    most_rows = max(1, min(_MOST_ROWS, _MOST_NUMBERS // max(dense_width, 1)))

    def sample_of(rows: RowSet, flipped: np.ndarray | None = None) -> KnownRows:
        numbers = np.arange(0, rows.rows, math.ceil(rows.rows / most_rows))
        batch = Reader(rows, data.transforms, "float64").read(numbers)
        received = np.empty((len(numbers), 0)) if flipped is None else flipped[:, numbers].T
        return KnownRows(batch.dense[:, dense_width - cut_width :], received, labels_of(batch))

    trained = sample_of(data.train, flipped)
    held_out = [sample_of(rows) for rows in (data.valid, data.test) if rows]
    untrained = None
    if held_out:
        cuts, received, labels = zip(*held_out, strict=True)
        untrained = KnownRows(np.vstack(cuts), np.vstack(received), np.hstack(labels))
    figures = excess(trained, untrained)
    return {"rows": len(trained.cuts), **figures} if figures else {}
