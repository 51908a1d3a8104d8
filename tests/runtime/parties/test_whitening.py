"""The fixed layer behind frozen cuts."""

import numpy as np

from mpips.runtime.parties.whitening import whitening


def whitened(cuts, new_rows=None):
    weight, bias = whitening(np.array_split(cuts, 7))
    return (cuts if new_rows is None else new_rows) @ weight + bias


def test_entries_that_move_together_come_apart():
    rng = np.random.default_rng(0)
    cuts = 1e6 + rng.normal(size=(5000, 1)) + rng.normal(size=(5000, 4)) * [1, 1, 1, 2]
    result = whitened(cuts)
    np.testing.assert_allclose(result.mean(axis=0), 0, atol=1e-8)
    np.testing.assert_allclose(np.cov(result.T), np.eye(4), atol=0.03)


def test_an_entry_that_was_idle_in_training_stays_bounded():
    cuts = np.column_stack([np.random.default_rng(0).normal(size=500), np.zeros(500)])
    assert np.abs(whitened(cuts, np.array([[0.0, 0.01]]))).max() < 5
    assert not whitened(np.ones((50, 3)), np.full((1, 3), 2.0)).any()
