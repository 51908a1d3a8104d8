"""Fits an additive logistic model, with one term for each cell, to the noisy sums of the labels in the cells.

The sums are all that a logistic regression on the cells needs of the labels. Given the terms, they are close to normal:
their mean is the sum of the rows' probabilities, and their covariance is the regression's Hessian plus the noise's.
With a normal prior on the terms, Gauss-Newton steps find the most probable terms.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpips.federation.privacy.cells import Cells, NumberCells
from mpips.federation.privacy.rows import Read, batches
from mpips.federation.privacy.sums import NoisySums
from mpips.schema import Batch

_STEPS = 8
_OWN_VARIANCE = 0.05
"""The prior variance of the part of a term that it shares with no other cell."""
_SMOOTH_VARIANCE = 0.2
"""The prior variance of the part that a number's cells share with their neighbors."""
_SMOOTH_DECAY = 2.0
"""Two cells' shared parts have the correlation exp(-decay * distance), where the distance is a share of the rows."""
_LEVEL_VARIANCE = 25.0
"""The prior variance of a constant that is added to every row's logit."""


@dataclass(frozen=True)
class Terms:
    cells: Cells
    values: np.ndarray
    """[labels, cells], in logits. Each column's terms have a mean of 0 over the training rows."""

    @property
    def width(self) -> int:
        return len(self.values) * len(self.cells.columns)

    def of(self, batch: Batch) -> np.ndarray:
        """Return [rows, width]: each column's term for the first label, then for the second, and so on."""
        numbers = self.cells.of(batch)
        return np.concatenate([of_label[numbers] for of_label in self.values], axis=1)


class _Moments(NamedTuple):
    """Of the exact sums, if each row's label is drawn with the probability that some terms give it."""

    mean: np.ndarray
    covariance: np.ndarray
    """It is also the derivative of `mean` by the terms."""


def fit_terms(
    cells: Cells, read: Read, rows: int, release: NoisySums, idle: Callable[[], None] = lambda: None
) -> Terms:
    """`idle` is called again and again during the fit."""
    values = np.zeros((len(release.sums), cells.count))
    if not cells.columns:
        return Terms(cells, values)

    sizes = np.zeros(cells.count)
    for batch in batches(read, rows):
        sizes += np.bincount(cells.of(batch).ravel(), minlength=cells.count)
        idle()
    prior = _prior_covariance(cells, sizes / rows)

    for terms, sums in zip(values, np.array(release.sums, float), strict=True):
        for _ in range(_STEPS):
            terms[:] = _step(terms, _moments(terms, cells, read, rows, idle), sums, release.deviation, prior)
        for span in cells.spans:
            terms[span] -= terms[span] @ sizes[span] / rows
    return Terms(cells, values)


def _prior_covariance(cells: Cells, shares: np.ndarray) -> np.ndarray:
    """`shares` has each cell's share of the rows."""
    covariance = _OWN_VARIANCE * np.eye(cells.count) + _LEVEL_VARIANCE / len(cells.columns) ** 2
    for column, span in zip(cells.columns, cells.spans, strict=True):
        if isinstance(column, NumberCells):
            middles = np.cumsum(shares[span]) - shares[span] / 2
            distances = np.abs(middles[:, None] - middles)
            covariance[span, span] += _SMOOTH_VARIANCE * np.exp(-_SMOOTH_DECAY * distances)
    return covariance


def _moments(terms: np.ndarray, cells: Cells, read: Read, rows: int, idle: Callable[[], None]) -> _Moments:
    from scipy.sparse import csr_array
    from scipy.special import expit

    mean = np.zeros(cells.count)
    covariance = np.zeros((cells.count, cells.count))
    for batch in batches(read, rows):
        numbers = cells.of(batch)
        row_starts = np.arange(0, numbers.size + 1, len(cells.columns))
        members = csr_array((np.ones(numbers.size), numbers.ravel(), row_starts), shape=(batch.rows, cells.count))
        chances = expit(members @ terms)
        mean += chances @ members
        covariance += (members.T @ members.multiply((chances * (1 - chances))[:, None])).toarray()
        idle()
    return _Moments(mean, covariance)


def _step(terms: np.ndarray, moments: _Moments, sums: np.ndarray, deviation: float, prior: np.ndarray) -> np.ndarray:
    """Return the most probable terms, if the sums' mean were linear in the terms around `terms`."""
    slopes = moments.covariance
    observed = sums - moments.mean + slopes @ terms
    terms_with_sums = prior @ slopes
    covariance = slopes @ terms_with_sums + moments.covariance + deviation**2 * np.eye(len(terms))
    return terms_with_sums @ np.linalg.solve(covariance, observed)
