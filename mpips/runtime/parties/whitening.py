"""Fits the fixed layer that gives frozen cuts a mean of 0, and entries of about one size that are hardly correlated.

A cut's entries tend to move together, so what tells rows apart lies in small differences. While the other party trains,
it can enlarge those. Once it is frozen, the party with the label has to.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mpips.checkpoint.origins import Origin
from mpips.params.dense import Flat
from mpips.params.store import Chunk

_LEAST_VARIANCE_SHARE = 1e-3
"""Of the mean variance, added to each entry's. An entry that hardly varies in training may do so in new rows."""
_RIDGE = 1e-2
"""Added to the eigenvalues of the entries' correlations, so that no direction is stretched more than tenfold."""


def whitening(pieces: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight and the bias of the layer, given at least one piece of [rows, width]."""
    mean, covariance = _moments(pieces)
    variances = np.maximum(np.diag(covariance), 0)
    if not variances.any():
        return np.zeros_like(covariance), np.zeros_like(mean)
    scales = (variances + _LEAST_VARIANCE_SHARE * variances.mean()) ** -0.5
    eigenvalues, directions = np.linalg.eigh(covariance * np.outer(scales, scales))
    inverse_root = (directions * (eigenvalues + _RIDGE) ** -0.5) @ directions.T
    weight = scales[:, None] * inverse_root
    return weight, -mean @ weight


def _moments(pieces: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance. They are summed around the first row, which keeps them exact enough."""
    first_row = None
    rows = 0
    sums = np.zeros(())
    products = np.zeros(())
    for piece in pieces:
        if first_row is None:
            first_row = piece[0].astype(np.float64)
        distances = piece - first_row
        rows += len(piece)
        sums = sums + distances.sum(axis=0)
        products = products + distances.T @ distances
    assert first_row is not None
    mean_distance = sums / rows
    return first_row + mean_distance, products / rows - np.outer(mean_distance, mean_distance)


@dataclass(frozen=True)
class WithWeights:
    """An `Origin` with other values for some parameters. Even a warm start needs these, since its cuts are new."""

    origin: Origin
    weights: Mapping[str, np.ndarray]

    @property
    def clock(self) -> int:
        return self.origin.clock

    def load_dense(self, field: str, flat: Flat) -> None:
        self.origin.load_dense(field, flat)
        if field == "weights":
            flat.fill(lambda parameter: self.weights.get(parameter.name))

    def estimated_rows(self, table: str, buckets: range) -> int:
        return self.origin.estimated_rows(table, buckets)

    def chunks(self, kind: str, table: str, buckets: range, columns: Sequence[str]) -> Iterator[Chunk]:
        return self.origin.chunks(kind, table, buckets, columns)
