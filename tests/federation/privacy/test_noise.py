import math

import numpy as np
import pytest
from scipy import stats

from mpips.errors import JobError
from mpips.federation.privacy.noise import add_gaussian, flip, flip_chance
from mpips.federation.privacy.rows import positives
from tests.support.releases import Rows

ROWS = 200_000
POSITIVE = np.random.default_rng(0).random((2, ROWS)) < 0.3


def are_independent(first, second):
    return abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 4 / math.sqrt(first.size)


@pytest.mark.parametrize(("epsilon", "label_count"), [(0.5, 1), (1, 1), (4, 1), (2, 2)])
def test_both_classes_are_flipped_at_the_rate_that_epsilon_gives(epsilon, label_count):
    positive = POSITIVE[:label_count]
    chance = 1 / (1 + math.exp(epsilon / label_count))
    is_flipped = flip(positive, epsilon, b"key") != positive
    assert flip_chance(epsilon, label_count) == pytest.approx(chance)
    for of_class in (is_flipped[positive], is_flipped[~positive]):
        assert stats.binomtest(int(of_class.sum()), len(of_class), chance).pvalue > 1e-3


def test_flips_repeat_only_if_the_whole_release_does():
    def flips(positive=POSITIVE, epsilon=1, key=b"key"):
        return flip(positive, epsilon, key) != positive

    one_changed = POSITIVE.copy()
    one_changed[1, 7] ^= True
    assert np.array_equal(flips(), flips(epsilon=1.0))
    assert are_independent(flips(), flips(key=b"other"))
    assert are_independent(flips(), flips(epsilon=1.001))
    assert are_independent(flips(), flips(one_changed))
    assert are_independent(flips()[0, :-1], flips(POSITIVE[:, :-1])[0])
    assert are_independent(*flips())


def test_the_noise_on_sums_is_a_rounded_normal_number():
    sums = np.arange(ROWS).reshape(2, -1)
    noise = (add_gaussian(sums, 7.0, b"key") - sums).ravel()
    assert noise.dtype == np.int64
    assert abs(noise.mean()) < 4 * 7 / math.sqrt(ROWS)
    assert noise.var() == pytest.approx(49 + 1 / 12, rel=4 * math.sqrt(2 / ROWS))

    edges = [-np.inf, *np.arange(-24.5, 25), np.inf]
    expected = ROWS * np.diff(stats.norm.cdf(edges, scale=7))
    assert stats.chisquare(np.histogram(noise, edges)[0], expected).pvalue > 1e-3


def test_the_noise_on_sums_repeats_only_if_the_whole_release_does():
    zeros = np.zeros((1, 20_000), np.int64)

    def noise(sums=zeros, deviation=7.0, key=b"key"):
        return add_gaussian(sums, deviation, key) - sums

    assert np.array_equal(noise(), noise())
    assert are_independent(noise(), noise(key=b"other"))
    assert are_independent(noise(), noise(deviation=7.01))
    assert are_independent(noise(), noise(np.eye(1, 20_000, dtype=np.int64)))


def test_labels_are_read_as_yes_or_no():
    rows = Rows(labels=POSITIVE[:, :40_000])
    assert np.array_equal(positives(rows.read, rows.count), POSITIVE[:, :40_000])
    with pytest.raises(JobError, match=r"labels of 0 or 1, but one is 0\.5"):
        positives(Rows(labels=[[0, 0.5, 1]]).read, 3)
