import random

import pytest

from mpips.autojob.tune import space
from mpips.autojob.tune.choices import default_choices, given_choices, parse_searches
from mpips.driver import train_task
from mpips.errors import JobError
from tests.support import retrieval

OWN_MODEL = """
from mpips import nn

def net(x, embedding_dim=3, hidden=5, depth=1):
    return nn.linear(nn.mlp(nn.flatten(nn.embedding(x.sparse, embedding_dim, "e")), [hidden] * depth, "m"), 1, "o")
"""
FULL_BATCH = {
    "model.name": "lr",
    "train": {"batch_size": 1500, "epochs": 200, "eval_every_steps": 10},
    "optimizer.dense": {"lr": 0.3, "decay_rate": 0.1, "decay_steps": 200},
}


def searching(subject, *searches):
    return given_choices(subject, parse_searches(searches, subject.source))


@pytest.mark.parametrize(
    "overrides",
    [
        {"data.binned": ["age"]},
        {"data.label": ["click", "buy"], "model": {"name": "dlrm", "bottom": [8]}},
        {"model.name": "net.py:net", "train.mode": "async", "layout.pservers": 1},
        {"data.sparse": [], "data.lists": [], "data.column": {}},
        FULL_BATCH,
        retrieval.SETTINGS,
    ],
    ids=["bins", "two labels", "own model", "no ids", "full batch", "retrieval"],
)
def test_default_points_are_jobs_that_can_be_planned(subject_of, tmp_path, overrides):
    (tmp_path / "net.py").write_text(OWN_MODEL)
    subject = subject_of(overrides)
    choices = default_choices(subject)
    chooser = random.Random(0)
    drawn = [{key: chooser.choice(values) for key, values in choices.values.items()} for _ in range(4)]
    for point in [*choices.starting_points, *drawn]:
        assert all(value in choices.values[key] for key, value in choices.filled(point).items())
        changes = choices.changes(point)
        subject.source.job(changes)
        planned = train_task.plan(subject.source.trial_job(changes))
        assert planned.job.train.patience


def test_every_starting_point_names_real_keys(subject_of):
    source = subject_of({"data.binned": ["age"]}).source
    for point in space.STARTING_POINTS:
        train_task.plan(source.trial_job(point))


def test_the_jobs_own_values_are_choices_and_change_nothing(subject_of):
    choices = default_choices(subject_of({"model.embedding_dim": 11, "train.patience": 2}))
    assert 11 in choices.values["model.embedding_dim"]
    assert choices.values["model.embedding_dim"] == sorted(choices.values["model.embedding_dim"])
    assert choices.changes(choices.filled({})) == {}


def test_keys_that_cannot_act_are_not_searched(subject_of):
    assert "data.bins" not in default_choices(subject_of()).values
    assert "data.bins" in default_choices(subject_of({"data.binned": ["age"]})).values
    assert "tables.min_count" not in default_choices(subject_of({"layout.device": "gpu"})).values
    assert "model.name" not in default_choices(subject_of({'tables."emb/user".init_std': 0.1})).values


def test_keys_of_set_are_left_alone(subject_of):
    choices = default_choices(subject_of(fixed={"optimizer.dense.lr": 0.02, "train.epochs": 2}))
    assert "optimizer.dense.lr" not in choices.values
    assert choices.changes({}) == {}


def test_an_own_model_keeps_its_name_and_its_kind_of_arguments(subject_of, tmp_path):
    (tmp_path / "net.py").write_text(OWN_MODEL)
    choices = default_choices(subject_of({"model.name": "net.py:net"}))
    assert [key for key in choices.values if key.startswith("model.")] == ["model.embedding_dim"]


def test_another_batch_size_evaluates_after_as_many_rows(subject_of):
    choices = default_choices(subject_of({"train": {"patience": 2, "eval_every_steps": 10}}))
    assert choices.changes({"train.batch_size": 96}) == {"train.batch_size": 96, "train.eval_every_steps": 5}


def test_another_model_loses_the_arguments_that_it_does_not_take(subject_of):
    choices = searching(subject_of({"model.hidden": [7]}), "model.dropout=0.1,0.2", "model.name=fm,dnn")
    all_changes = [choices.changes(point) for point in choices.all_points()]
    assert all_changes[0] == {"model.name": "fm", "model.hidden": None}
    assert all_changes[-1] == {"model.name": "dnn", "model.dropout": 0.2}


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("model.hidden", "expected KEY=VALUE,VALUE"),
        ("train=1,2", "expected KEY=VALUE,VALUE"),
        ("model.hidden=[1,2", "--search model.hidden=.*not a TOML value"),
        ("model.hiden=[1],[2]", 'Did you mean "hidden"'),
        ("model.name=dnn,deep_fm", 'Did you mean "deepfm"'),
        ("model.name=[1],2", "expected names of models"),
        ("optimizer.dense.lr=0.1,fast", "--search optimizer.dense.lr"),
        ("train.seed=1,2", "same rows"),
        ("data.valid.fraction=0.1,0.2", "same rows"),
        ("layout.trainers=1,2", "--layout"),
        ("train.epochs=1,2", "both --set and --search"),
    ],
)
def test_a_mistaken_search_is_refused(subject_of, search, message):
    with pytest.raises(JobError, match=message):
        searching(subject_of(fixed={"train.epochs": 3}), search)
