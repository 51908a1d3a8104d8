import math

import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from mpips.federation.privacy.budget import Budget, noise_deviation, total

DELTA = 1e-6


def gaussian_delta(epsilon, mu):
    """Dong, Roth and Su, Gaussian differential privacy, corollary 2.13."""
    return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)


def mu_of(epsilon, delta=DELTA):
    return brentq(lambda mu: gaussian_delta(epsilon, mu) - delta, 0.01, 10, xtol=1e-14)


@pytest.mark.parametrize(("epsilon", "mu"), [(1, 0.237), (2, 0.448), (3, 0.648)])
def test_the_variance_is_the_sums_per_row_over_mu_squared(epsilon, mu):
    deviation = noise_deviation(Budget(epsilon, DELTA), sums_per_row=10)
    assert math.sqrt(10) / deviation == pytest.approx(mu, abs=5e-4)
    assert deviation**2 == pytest.approx(10 / mu_of(epsilon) ** 2, rel=1e-9)


def test_one_release_spends_its_budget():
    assert total([]) == Budget(0, 0)
    assert total([Budget(1.5)]) == Budget(1.5, 0)
    assert total([Budget(2, DELTA)]) == Budget(2, DELTA)


def test_flips_add_their_epsilons():
    assert total([Budget(1), Budget(0.5), Budget(1)]) == Budget(2.5, 0)


def test_sums_add_their_squares_of_mu():
    mu = math.hypot(mu_of(2), mu_of(1, 1e-8))
    exact = brentq(lambda epsilon: gaussian_delta(epsilon, mu) - DELTA, 0, 10)
    spent = total([Budget(2, DELTA), Budget(1, 1e-8)])
    assert spent.delta == DELTA
    assert spent.epsilon == pytest.approx(exact, abs=1e-9)
