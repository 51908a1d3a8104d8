"""What a private defense refuses before any party is met."""

import pytest

import mpips
from mpips import JobError, api

LABELS = {"federation.defense": "private_labels", "federation.epsilon": 1}
SUMS = {"federation.defense": "private_sums", "federation.epsilon": 1}
SHOWS_LABEL = 'uses the label "click" as a key, a feature, or to split or group rows'


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"federation.defense": "private_labels"}, "needs a budget"),
        ({"federation.epsilon": 1}, "epsilon has no effect"),
        (LABELS | {"federation.delta": 1e-6}, "delta has no effect"),
        (SUMS | {"federation.delta": 0}, "federation.delta"),
        (SUMS | {"federation.epsilon": 0}, "federation.epsilon"),
        (SUMS | {"train.loss": "mse"}, "hides only yes/no labels"),
        (LABELS | {"parties.guest.data.soft_labels": True}, "hides only yes/no labels"),
        (SUMS | {"parties.guest.data.valid": {"fraction": 0.3, "by": "click"}}, SHOWS_LABEL),
        (SUMS | {"parties.guest.data.valid": {"fraction": 0.3, "by": "Click"}}, 'for both "click" and "Click"'),
        (LABELS | {"parties.guest.data.gauc_by": "click"}, SHOWS_LABEL),
        (LABELS | {"parties.guest.data.sparse": ["click"]}, '"click"'),
    ],
)
def test_refusals(split, tmp_path, overrides, message):
    with pytest.raises(JobError, match=message):
        mpips.train(split.job(overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_no_label_is_flipped_twice(split, tmp_path):
    twice = {"parties.guest.data.valid": split.files("train")["guest"]}
    with pytest.raises(JobError, match="is in both train and valid"):
        mpips.train(split.job(LABELS | twice), tmp_path)


def test_the_plan_says_which_gradients_cross(split):
    names = [[each["name"] for each in api.describe(split.job(defense))["crossings"]] for defense in (LABELS, SUMS)]
    assert names == [["cut 0", "gradient of cut 0, from flipped labels"], ["cut 0"]]
