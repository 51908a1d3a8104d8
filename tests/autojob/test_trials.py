"""The model that `mpips init` chooses by trials trains unedited."""

import pytest

from mpips.autojob import trials
from tests.autojob.jobs import init, mixed, train


def test_trials_with_two_labels_and_gaps_in_one():
    frame = mixed(400)[["age", "city", "y"]]
    init(frame.assign(z=(frame.age > 70).astype("Int64").mask(frame.index % 3 == 0)), ["y", "z"], trials=True)
    assert train()["valid"]["z"]["auc"] > 0.95


@pytest.mark.parametrize(
    ("lr", "deepfm", "tabular", "chosen"),
    [(0.70, 0.80, 0.79, "tabular"), (0.70, 0.85, 0.75, "deepfm"), (0.79, 0.80, 0.80, "lr")],
)
def test_a_model_must_clearly_beat_lr_and_tabular(monkeypatch, lr, deepfm, tabular, chosen):
    """With 3,000 rows, about 0.01 of AUC is chance."""
    scores = {"lr": lr, "wide_deep": 0.5, "deepfm": deepfm, "tabular": tabular}
    monkeypatch.setattr(trials, "_train_and_score", lambda job, recipe, run, monitor: scores[recipe.model_name])
    assert init(mixed()[["age", "city", "userId", "y"]], trials=True)["model"]["name"] == chosen
