"""How much noise a privacy budget asks for, and how the budgets of several releases add up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mpips.errors import require


@dataclass(frozen=True)
class Budget:
    """An (ε, δ) of label differential privacy, which covers all labels of one row together.

    A release of flipped labels has a `delta` of 0, and a release of sums has a `delta` above 0.
    """

    epsilon: float
    delta: float = 0.0


def noise_deviation(budget: Budget, sums_per_row: int) -> float:
    """Return the standard deviation of each sum's noise, if a row's labels move `sums_per_row` sums by 1 each."""
    return math.sqrt(sums_per_row) * _unit_deviation(budget)


def total(releases: Sequence[Budget]) -> Budget:
    """Return what releases of one kind have spent together, at the largest of their deltas."""
    if all(release.delta == 0 for release in releases):
        return Budget(math.fsum(release.epsilon for release in releases))
    assert all(release.delta > 0 for release in releases), "a warm start keeps its defense"
    if len(releases) == 1:
        return releases[0]

    require("dp_accounting", "federated")
    from dp_accounting import gaussian_mechanism

    # Gaussian releases add up to one Gaussian release, whose precision is the sum of theirs.
    precision = math.fsum(_unit_deviation(release) ** -2 for release in releases)
    delta = max(release.delta for release in releases)
    return Budget(float(gaussian_mechanism.get_epsilon_gaussian(precision**-0.5, delta)), delta)


def _unit_deviation(budget: Budget) -> float:
    """Return the least standard deviation of Gaussian noise that keeps one sum within the budget."""
    require("dp_accounting", "federated")
    from dp_accounting import gaussian_mechanism

    return float(gaussian_mechanism.get_sigma_gaussian(budget.epsilon, budget.delta))
