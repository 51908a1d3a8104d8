import math

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from mpips.runtime.parties.excess import KnownRows, excess


def known(rows, seed, separation=1.0, width=3):
    """One direction of the cuts is `separation` higher for a positive row, so the best AUC is known."""
    rng = np.random.default_rng(seed)
    labels = (rng.random((1, rows)) < 0.3).astype(float)
    hidden = rng.normal(size=(rows, width))
    hidden[:, 0] += separation * labels[0]
    mixing = np.random.default_rng(0).normal(size=(width, width))
    return KnownRows(np.column_stack([hidden @ mixing, np.ones(rows)]), np.empty((rows, 0)), labels), hidden[:, 0]


def best_auc(separation):
    return norm.cdf(separation / math.sqrt(2))


def test_what_the_cuts_tell_of_any_row_is_no_excess():
    (trained, best_scores), (untrained, _) = known(20_000, 1), known(10_000, 2)
    figures = excess(trained, untrained)
    assert figures["trained"] == pytest.approx(roc_auc_score(trained.labels[0], best_scores), abs=1e-3)
    assert figures["excess"] == figures["trained"] - figures["untrained"]
    assert abs(figures["excess"]) < 3 * figures["excess_error"]


def test_cuts_that_have_learned_their_rows_by_heart_show_as_excess():
    figures = excess(known(20_000, 1, separation=2)[0], known(20_000, 2)[0])
    assert figures["excess"] == pytest.approx(best_auc(2) - best_auc(1), abs=3 * figures["excess_error"])


def test_flipped_labels_are_read_as_well_as_bayes_rule_reads_them():
    trained, hidden = known(20_000, 1)
    flipped = (trained.labels[0] == 1) ^ (np.random.default_rng(3).random(20_000) < expit(-1))
    figures = excess(trained._replace(received=flipped[:, None]), None)
    assert figures == {"trained": pytest.approx(roc_auc_score(trained.labels[0], hidden + 2 * flipped), abs=1e-3)}


def test_many_useless_cuts_are_not_learned_by_heart():
    figures = excess(known(1000, 1, separation=0, width=200)[0], None)
    assert figures["trained"] == pytest.approx(0.5, abs=0.07)


def test_the_error_is_the_spread_over_samples():
    results = [excess(known(2000, seed)[0], known(1000, 1000 + seed)[0]) for seed in range(100)]
    assert np.std([figures["excess"] for figures in results]) == pytest.approx(results[0]["excess_error"], rel=0.25)


def test_the_worst_label_counts_and_missing_labels_do_not():
    trained, untrained = known(2000, 1)[0], known(2000, 2)[0]
    secrets = np.random.default_rng(3).normal(size=(2, 2000))
    labels = np.vstack([trained.labels, secrets[0], np.zeros(2000)])
    labels[1, ::2] = np.nan
    figures = excess(
        KnownRows(trained.cuts, secrets[0][:, None], labels),
        untrained._replace(labels=np.vstack([untrained.labels, secrets[1], np.zeros(2000)])),
    )
    assert figures["trained"] > 0.99 and figures["untrained"] == pytest.approx(0.5, abs=0.04)
    assert excess(trained._replace(labels=np.zeros((1, 2000))), untrained) == {}
