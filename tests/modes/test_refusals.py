"""What async mode and the dense strategies refuse before a rank starts."""

import pytest

from mpips import JobError, api
from tests.support import clicks

ASYNC = {"train.mode": "async", "layout.trainers": 2, "layout.pservers": 1}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"layout.pservers": 0}, "layout.pservers.*hold all parameters"),
        ({"layout.dense_sync": "allreduce"}, '"allreduce", trainers wait for each other'),
        ({"layout.dense_sync": "reduce"}, '"reduce", trainers wait for each other'),
        ({"optimizer.dense.clip_norm": 1.0}, "norm spans all pservers.*optimizer.dense.clip_norm"),
        ({"layout.workers": [{"ranks": 1}]}, "layout.workers: trainers that share a worker wait"),
    ],
    ids=["no pserver", "allreduce", "reduce", "dense clipping", "workers"],
)
def test_async_says_why_it_refuses(click_log, tmp_path, change, reason):
    with pytest.raises(JobError, match=f'"async".*{reason}'):
        api.train(clicks.job(click_log, ASYNC | change), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_async_gives_the_pservers_everything_and_may_clip_rows(click_log):
    _, _, plan = api.plan(clicks.job(click_log, ASYNC | {"optimizer.sparse.clip_norm": 1.0}))
    assert plan.is_async and plan.dense_sync == "pserver"
    assert [plan.owned(rank) > 0 for rank in range(3)] == [False, False, True]


def test_the_pserver_strategy_needs_a_pserver(click_log):
    with pytest.raises(JobError, match=r"needs layout\.pservers"):
        api.plan(clicks.job(click_log, {"layout.dense_sync": "pserver"}))
