"""Statistical tests of how a sampled column relates to a label. In all of them, `labels` are floats without NaN."""

import numpy as np

from mpips.data.features.fit import bin_edges

_MIN_ROWS = 20
"""With fewer rows, a column is taken to explain nothing."""
_MIN_ROWS_PER_VALUE = 3
_MIN_EXTRA_VALUES = 4
"""The test is skipped unless distinct values outnumber the bins by this many."""
_PRIOR_ROWS = 10
"""Added to each value's count, which shrinks the effect of a rare value toward zero."""
_SHUFFLES = 12
_CLEAR_DIFFERENCE_Z = 6
_CLEAR_CORRELATION_Z = 2.5
_ROUNDING_ERROR = 1e-9


def group_by_value(values: np.ndarray) -> np.ndarray:
    """Return each row's group number. Equal values share a group, and groups are numbered in the values' order."""
    _, groups = np.unique(values, return_inverse=True)
    return groups


def group_by_bin(numbers: np.ndarray, bins: int) -> np.ndarray:
    """Return each row's group number. Numbers in one bin share a group, and so do the missing numbers."""
    bin_numbers = np.searchsorted(bin_edges(numbers, bins), numbers, "right")
    return group_by_value(np.where(np.isnan(numbers), -1, bin_numbers))


def explained_share(groups: np.ndarray, labels: np.ndarray) -> float:
    """Predict each label by the leave-one-out mean of its group, and return the share of variance explained."""
    if len(labels) < _MIN_ROWS or labels.var() == 0:
        return 0.0
    other_rows = np.bincount(groups)[groups] - 1
    other_sums = np.bincount(groups, labels)[groups] - labels
    predictions = np.where(other_rows > 0, other_sums / np.maximum(other_rows, 1), labels.mean())
    return float(1 - np.mean((labels - predictions) ** 2) / labels.var())


def exact_value_effect(numbers: np.ndarray, labels: np.ndarray, bins: int) -> float | None:
    """Return how much the label differs between values that share a bin, as a multiple of chance. None if not clearly.

    This is a permutation test: shuffling the labels within each bin shows how much they differ by chance.
    """
    value_of_row = group_by_value(numbers)
    bin_of_row = group_by_bin(numbers, bins)
    value_counts = np.bincount(value_of_row)
    bin_counts = np.bincount(bin_of_row)
    if len(labels) < _MIN_ROWS_PER_VALUE * len(value_counts):
        return None
    if len(value_counts) < len(bin_counts) + _MIN_EXTRA_VALUES:
        return None

    bin_means = np.bincount(bin_of_row, labels) / bin_counts
    residuals = labels - bin_means[bin_of_row]
    rows_by_bin = np.argsort(bin_of_row, kind="stable")

    def spread_between_values(label_order: np.ndarray) -> float:
        sums = np.bincount(value_of_row[rows_by_bin], residuals[label_order])
        return float(np.sum(sums**2 / (value_counts + _PRIOR_ROWS)))

    rng = np.random.default_rng(0)
    chance_spreads = []
    for _ in range(_SHUFFLES):
        shuffled_within_bins = np.argsort(bin_of_row + rng.random(len(labels)))
        chance_spreads.append(spread_between_values(shuffled_within_bins))
    by_chance = float(np.mean(chance_spreads)) + _ROUNDING_ERROR
    spread = spread_between_values(rows_by_bin)
    if spread <= by_chance + _CLEAR_DIFFERENCE_Z * np.std(chance_spreads):
        return None
    return spread / by_chance


def neighbors_agree(numbers: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether neighboring values have similar labels, as amounts do and ids do not.

    This tests the lag-1 autocorrelation of the values' effects, whose standard error is 1 / sqrt(values).
    """
    value_of_row = group_by_value(numbers)
    effects = np.bincount(value_of_row, labels - labels.mean()) / (np.bincount(value_of_row) + _PRIOR_ROWS)
    effects -= effects.mean()
    neighbor_products = effects[1:] @ effects[:-1]
    squares = effects @ effects
    return bool(neighbor_products * np.sqrt(len(effects)) > _CLEAR_CORRELATION_Z * squares)
