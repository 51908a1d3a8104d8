"""Fits an additive logistic model, with one term for each cell, to the noisy sums of the labels in the cells.

The sums are all that a logistic regression on the cells needs of the labels. Given the terms, they are close to normal:
their mean is the sum of the rows' probabilities, and their covariance is the regression's Hessian plus the noise's.
With a normal prior on the terms, Gauss-Newton steps find the most probable terms. Each step also moves the prior's
variances toward those that explain the sums best, so that a column which tells little is shrunk the most.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpips.federation.privacy.cells import Cells, NumberCells
from mpips.federation.privacy.rows import Read, batches
from mpips.federation.privacy.sums import NoisySums
from mpips.schema import Batch

_STEPS = 10
_FIRST_VARIANCE = 0.03
"""Each effect's prior variance, before the sums are seen."""
_FIRST_VARIANCE_WEIGHT = 0.1
"""As how many well measured terms that guess counts."""
_SMOOTH_DECAY = 2.0
"""A smooth effect's correlation between two cells is exp(-decay * distance). The first and last cells are 1 apart."""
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


class _Effect(NamedTuple):
    """A part of one column's terms, with a prior variance of its own."""

    span: slice
    correlation: np.ndarray


class _Moments(NamedTuple):
    """Of the exact sums, if each row's label is drawn with the probability that some terms give it."""

    mean: np.ndarray
    covariance: np.ndarray
    """It is also the derivative of `mean` by the terms."""


def fit_terms(cells: Cells, read: Read, rows: int, release: NoisySums) -> Terms:
    values = np.zeros((len(release.sums), cells.count))
    if not cells.columns:
        return Terms(cells, values)

    shares = np.zeros(cells.count)
    for batch in batches(read, rows):
        shares += np.bincount(cells.of(batch).ravel(), minlength=cells.count) / rows

    for label, sums in enumerate(release.sums):
        fit = _Fit(np.array(sums, float), release.deviation, _effects(cells, shares), len(cells.columns))
        for _ in range(_STEPS):
            fit.step(_moments(fit.terms, cells, read, rows))
        for span in cells.spans:
            values[label, span] = fit.terms[span] - fit.terms[span] @ shares[span]
    return Terms(cells, values)


class _Fit:
    """The fit for one label."""

    def __init__(self, sums: np.ndarray, deviation: float, effects: Sequence[_Effect], columns: int) -> None:
        self.terms = np.zeros(len(sums))
        self._sums = sums
        self._noise_variance = deviation**2
        self._effects = effects
        self._variances = [_FIRST_VARIANCE] * len(effects)
        self._level_variance = _LEVEL_VARIANCE / columns**2

    def step(self, moments: _Moments) -> None:
        """Move to the most probable terms, as if the sums' mean were linear in the terms."""
        prior = self._prior_covariance()
        slopes = moments.covariance
        observed = self._sums - moments.mean + slopes @ self.terms
        covariance = slopes @ prior @ slopes + moments.covariance + self._noise_variance * np.eye(len(prior))
        weights = np.linalg.solve(covariance, slopes)
        evidence = observed @ weights
        self.terms = prior @ evidence
        self._update_variances(evidence, information=slopes @ weights)

    def _prior_covariance(self) -> np.ndarray:
        prior = np.full((len(self.terms), len(self.terms)), self._level_variance)
        for (span, correlation), variance in zip(self._effects, self._variances, strict=True):
            prior[span, span] += variance * correlation
        return prior

    def _update_variances(self, evidence: np.ndarray, information: np.ndarray) -> None:
        """MacKay's rule: an effect's squared size, over the number of its terms that the sums have measured."""
        for number, (span, correlation) in enumerate(self._effects):
            variance = self._variances[number]
            squared_size = variance**2 * (evidence[span] @ correlation @ evidence[span])
            measured_terms = variance * np.sum(information[span, span] * correlation)
            guessed_size = _FIRST_VARIANCE_WEIGHT * _FIRST_VARIANCE
            self._variances[number] = (squared_size + guessed_size) / (measured_terms + _FIRST_VARIANCE_WEIGHT)


def _effects(cells: Cells, shares: np.ndarray) -> list[_Effect]:
    """Every column has an effect that is each cell's own. A number also has a smooth one, which neighbors share."""
    effects = []
    for column, span in zip(cells.columns, cells.spans, strict=True):
        effects.append(_Effect(span, np.eye(column.count)))
        if isinstance(column, NumberCells):
            # Half by rows and half by cells, so that the rare values in a long tail lie apart too.
            widths = (shares[span] + 1 / column.count) / 2
            middles = np.cumsum(widths) - widths / 2
            distances = np.abs(middles[:, None] - middles)
            effects.append(_Effect(span, np.exp(-_SMOOTH_DECAY * distances)))
    return effects


def _moments(terms: np.ndarray, cells: Cells, read: Read, rows: int) -> _Moments:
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
    return _Moments(mean, covariance)
