"""How much better another party could read the labels of training rows than the labels of other rows.

A party's own columns tell something about any row's label. Only the excess over that is due to training on the row.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mpips.metrics.ranking import Ranking, probabilities
from mpips.schema import Batch

Leakage = dict[str, float]
"""Figures by name. Most are an AUC, where 0.5 is a guess. docs/privacy.md lists them."""

_LEAST_ROWS_OF_A_CLASS = 2
"""One for each half of the rows."""
_MOST_CLUES = 128
_NEWTON_STEPS = 10
_RIDGE = 1.0
_SCORE_DECIMALS = 6
"""Many rows have the very same clues, and rounding errors must not rank them."""


class KnownRows(NamedTuple):
    """What another party holds of some rows, beside their true labels."""

    cuts: np.ndarray
    """[rows, width]: the party's own view of each row."""
    received: np.ndarray
    """[rows, width]: what the party was sent about each row. The width may be 0."""
    labels: np.ndarray
    """[labels, rows], with NaN where a label is missing."""


def excess(trained: KnownRows, untrained: KnownRows | None) -> Leakage:
    """Return the figures of the label with the highest excess. They are empty unless a label has both classes."""
    by_label = []
    for label, labels in enumerate(trained.labels):
        threshold = threshold_of(labels)
        own = _Classes.of(trained, label, threshold)
        others = _Classes.of(untrained, label, threshold) if untrained else None
        if own:
            by_label.append(_figures(own, others))
    return highest_excess(by_label)


def highest_excess(results: Sequence[Leakage]) -> Leakage:
    return max(results, key=lambda figures: (figures.get("excess", -1), figures.get("trained", 0)), default={})


def labels_of(batch: Batch) -> np.ndarray:
    """Return [labels, rows], with NaN where a label is missing."""
    return np.where(batch.weights > 0, batch.labels, np.nan)


def threshold_of(labels: np.ndarray) -> float:
    """Return the value above which a label counts as positive: for a label that is a number, its median."""
    present = labels[~np.isnan(labels)]
    return 0.5 if np.isin(present, (0, 1)).all() else float(np.median(present))


def auc_of(scores: np.ndarray, positive: np.ndarray) -> float:
    ranking = Ranking()
    ranking.add(scores, positive.astype(np.float64), np.ones(len(scores)))
    auc = ranking.auc()
    assert auc is not None
    return auc


class _Classes(NamedTuple):
    """The rows that have one label."""

    cuts: np.ndarray
    received: np.ndarray
    positive: np.ndarray

    @classmethod
    def of(cls, known: KnownRows, label: int, threshold: float) -> "_Classes | None":
        has_label = ~np.isnan(known.labels[label])
        positive = known.labels[label][has_label] > threshold
        if min(positive.sum(), (~positive).sum()) < _LEAST_ROWS_OF_A_CLASS:
            return None
        return cls(_narrowed(known.cuts[has_label]), _narrowed(known.received[has_label]), positive)


def _figures(trained: _Classes, untrained: _Classes | None) -> Leakage:
    on_trained = _auc_on_other_half(trained.cuts, trained.positive, trained.cuts, trained.positive)
    if trained.received.size:
        clues = np.hstack([trained.cuts, trained.received])
        on_trained = max(on_trained, _auc_on_other_half(clues, trained.positive, clues, trained.positive))
    if untrained is None:
        return {"trained": on_trained}

    # There are more training rows to fit to, but their cuts may be from an earlier step.
    on_untrained = max(
        _auc_on_other_half(known.cuts, known.positive, untrained.cuts, untrained.positive)
        for known in (trained, untrained)
    )
    variance = _variance(on_trained, trained.positive) + _variance(on_untrained, untrained.positive)
    return {
        "trained": on_trained,
        "untrained": on_untrained,
        "excess": on_trained - on_untrained,
        "excess_error": math.sqrt(variance),
    }


def _auc_on_other_half(
    known_clues: np.ndarray, known_positive: np.ndarray, clues: np.ndarray, positive: np.ndarray
) -> float:
    """Score each half of the rows by a regression on the other half of the known rows, which may be the same rows."""
    center = known_clues.mean(axis=0)
    spread = known_clues.std(axis=0)
    scale = np.where(spread > 1e-6 * np.abs(center), spread, np.inf)
    known_clues = (known_clues - center) / scale
    clues = (clues - center) / scale

    scores = np.empty(len(clues))
    for known, scored in zip(_halves(known_positive), _halves(positive), strict=True):
        weights, bias = _logistic_regression(known_clues[~known], known_positive[~known])
        scores[scored] = clues[scored] @ weights + bias
    return auc_of(scores.round(_SCORE_DECIMALS), positive)


def _halves(positive: np.ndarray) -> Iterator[np.ndarray]:
    """Yield which rows are in each half. Each has every other row of each class."""
    place_in_class = np.where(positive, np.cumsum(positive), np.cumsum(~positive))
    yield place_in_class % 2 == 0
    yield place_in_class % 2 == 1


def _logistic_regression(clues: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights and the bias, by Newton's method."""
    inputs = np.column_stack([clues, np.ones(len(clues))])
    weights = np.zeros(inputs.shape[1])

    def loss(weights: np.ndarray) -> float:
        logits = inputs @ weights
        return np.logaddexp(0, np.where(positive, -logits, logits)).sum() + _RIDGE * (weights @ weights) / 2

    for _ in range(_NEWTON_STEPS):
        chances = probabilities(inputs @ weights)
        gradient = (chances - positive) @ inputs + _RIDGE * weights
        hessian = (inputs.T * (chances * (1 - chances))) @ inputs + _RIDGE * np.eye(len(weights))
        step = np.linalg.solve(hessian, gradient)
        # A whole step can overshoot where a clue has a long tail.
        weights = min((weights - share * step for share in (1, 1 / 4, 1 / 16)), key=loss)
    return weights[:-1], weights[-1]


def _narrowed(clues: np.ndarray) -> np.ndarray:
    """Bound the cost of a wide cut by a fixed random projection."""
    width = clues.shape[1]
    if width <= _MOST_CLUES:
        return clues.astype(np.float64)
    return clues @ np.random.default_rng(0).normal(size=(width, _MOST_CLUES))


def _variance(auc: float, positive: np.ndarray) -> float:
    """Of an AUC over samples of rows, by the formula of Hanley and McNeil."""
    positives = int(positive.sum())
    negatives = len(positive) - positives
    among_positives = (positives - 1) * (auc / (2 - auc) - auc**2)
    among_negatives = (negatives - 1) * (2 * auc**2 / (1 + auc) - auc**2)
    return max(auc * (1 - auc) + among_positives + among_negatives, 0) / (positives * negatives)
