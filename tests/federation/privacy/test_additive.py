import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mpips.federation.privacy.additive import fit_terms
from mpips.federation.privacy.cells import choose_cells
from mpips.federation.privacy.sums import NoisySums
from tests.support.releases import Rows


def fitted(rows, deviation):
    cells = choose_cells(rows.schema, rows.read, rows.count)
    numbers = cells.of(rows.whole())
    exact = [np.bincount(numbers[labels == 1].ravel(), minlength=cells.count) for labels in rows.labels]
    noisy = np.random.default_rng(1).normal(exact, deviation).round().astype(int)
    return fit_terms(cells, rows.read, rows.count, NoisySums(noisy.tolist(), deviation)).of(rows.whole())


def test_with_little_noise_the_terms_are_those_of_a_logistic_regression():
    rng = np.random.default_rng(0)
    city = rng.integers(0, 5, 40_000)
    age = city + rng.integers(0, 3, 40_000)
    labels = rng.random((2, 40_000)) < expit([0.5 * age - city, np.sin(city) - 1])
    terms = fitted(Rows(dense={"age": age}, ids={"city": city}, labels=labels), deviation=0.1)

    one_hot = np.hstack([np.eye(7)[age], np.eye(5)[city]])
    for label, own in zip(labels, np.split(terms, 2, axis=1), strict=True):
        logits = LogisticRegression(C=1e4, tol=1e-8).fit(one_hot, label).decision_function(one_hot)
        assert np.abs(own.sum(axis=1) - (logits - logits.mean())).mean() < 0.02
    assert terms.mean(axis=0) == pytest.approx(0, abs=1e-9)


def test_a_smooth_effect_is_found_under_noise_as_large_as_the_sums():
    rng = np.random.default_rng(0)
    useful, useless = rng.random((2, 30_000))
    effect = np.sin(4 * useful)
    labels = [rng.random(30_000) < expit(effect - 4)]
    terms = fitted(Rows(dense={"useful": useful, "useless": useless}, labels=labels), deviation=6.0)
    assert np.corrcoef(terms[:, 0], effect)[0, 1] > 0.85
    assert terms[:, 1].std() < terms[:, 0].std() / 2


def test_sums_that_are_all_noise_give_small_terms():
    rows = Rows(ids={"user": np.arange(60) % 20}, labels=[np.arange(60) % 2])
    assert np.abs(fitted(rows, deviation=100.0)).max() < 0.2
