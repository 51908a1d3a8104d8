"""From the same initial values, PyTorch gives the same losses, weights and scores."""

import pytest

from tests.support import clicks, reference, torch_models

MODEL = {"model": {"name": "wide_deep", "embedding_dim": 11, "hidden": [8]}, "train.epochs": 2}
SCHEDULE = {"warmup_steps": 4, "decay_rate": 0.5, "decay_steps": 5}


@pytest.fixture
def check(click_log, new_clicks, tmp_path):
    def compare(overrides, **options):
        job = clicks.job(click_log, MODEL | overrides)
        return reference.assert_same_training(job, torch_models.wide_deep, new_clicks, tmp_path, **options)

    return compare


def test_the_defaults(check):
    check({})


@pytest.mark.parametrize("extras", [{}, {"l2": 0.03, "clip_norm": 0.15} | SCHEDULE], ids=["plain", "with everything"])
@pytest.mark.parametrize("name", ["sgd", "adagrad", "adam"])
def test_dense(check, name, extras):
    check({"optimizer.dense": {"name": name, "lr": 0.02} | extras})


@pytest.mark.parametrize("extras", [{}, {"l2": 0.03, "clip_norm": 0.004} | SCHEDULE], ids=["plain", "with everything"])
@pytest.mark.parametrize("name", ["sgd", "adagrad", "rowwise_adagrad", "adam"])
def test_sparse(check, name, extras):
    check({"optimizer.sparse": {"name": name, "lr": 0.03} | extras})


@pytest.mark.parametrize("sparse", ["adagrad", "rowwise_adagrad"])
def test_initial_accumulators(check, sparse):
    start = {"lr": 0.05, "initial_accumulator": 0.01}
    check({"optimizer": {"dense": start | {"name": "adagrad"}, "sparse": start | {"name": sparse}}})


@pytest.mark.parametrize(
    ("dense", "sparse"), [("sgd", "adam"), ("adagrad", "rowwise_adagrad"), ("adam", "adagrad"), ("adam", "sgd")]
)
def test_float32_follows_float64(check, dense, sparse):
    optimizers = {"dense": {"name": dense, "lr": 0.01}, "sparse": {"name": sparse, "lr": 0.01}}
    check({"train.dtype": "float32", "optimizer": optimizers}, tolerance=1e-4)
