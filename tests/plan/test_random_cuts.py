"""Random graphs, cut at random, under random rank counts. Planning runs the simulator, so each plan has passed it."""

import random
from collections import Counter

import numpy as np
import pytest

from mpips.errors import JobError
from mpips.plan.costs import VIEWS
from mpips.plan.placement import base
from tests.support import paper
from tests.support.random_models import SCHEMA, random_model

SEEDS = 40
FAIR_REFUSALS = ("form a cycle", "has no block", "nothing to compute", "too few ops")


def random_layout(rng, blocks, by_blocks):
    workers = [{"ranks": rng.randint(1, 4)} | ({"blocks": name} if by_blocks else {}) for name in blocks]
    rng.shuffle(workers)
    layout = {"trainers": rng.randint(1, 3), "pservers": rng.randint(0, 2), "workers": workers}
    return layout | {"schedule": rng.choice(["1f1b", "fthenb"]), "micro_batches": rng.choice([None, 1, 2, 5, 12])}


def random_cut(seed, by_blocks):
    """A model and its plan. A draw that the planner rightly refuses is drawn again."""
    rng = random.Random(seed)
    while True:
        blocks = ["a", "b", "c", "d"][: rng.randint(1, 4)]
        model = random_model(rng.random(), blocks)
        overrides = {"train.batch_size": 36, "layout": random_layout(rng, blocks, by_blocks)}
        try:
            return model, paper.plan_of(model, overrides, SCHEMA)
        except JobError as error:
            assert any(cause in str(error) for cause in FAIR_REFUSALS), error


def assert_sends_only_what_is_needed(which):
    graph, links = which.graph, [link for stage in which.stages for link in stage.outbound]
    readers = [op for op in graph.ops if op.kind not in VIEWS]
    read = {base(graph, value) for op in readers for value in op.inputs}
    read |= {base(graph, value) for value in graph.logits.values()}
    assert all(link.received in read and link.source != link.target for link in links)
    sends = Counter((base(graph, link.sent), link.target) for link in links)
    assert max(sends.values(), default=1) == 1, "a value is sent twice"
    for link in (link for link in links if link.sent_after == "forward"):
        assert graph.producer(base(graph, link.sent)).kind != "transfer", "a value is relayed"


def assert_returns_only_gradients_that_learn(plan):
    graph = plan.train.graph
    for op in (op for op in graph.of_kind("transfer") if op.place.backward):
        sent_forward = [each for each in graph.of_kind("transfer") if each.inputs == (op.attrs["gradient_of"],)]
        assert graph.producer(op.inputs[0]).place.stage in {each.place.stage for each in sent_forward}
        assert graph.producer(op.attrs["gradient_of"]).kind != "input"


@pytest.mark.parametrize("by_blocks", [True, False], ids=["blocks", "automatic"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_cut_graph_is_the_unsplit_one(seed, by_blocks):
    model, plan = random_cut(seed, by_blocks)
    assert_sends_only_what_is_needed(plan.train)
    assert_sends_only_what_is_needed(plan.score)
    assert_returns_only_gradients_that_learn(plan)

    whole = paper.plan_of(model, {"train.batch_size": 36}, SCHEMA)
    batch = paper.random_batch(random.Random(seed).choice([36, 36, 31, 4]), labels=2, seed=seed)
    weights, close = paper.random_weights(whole, seed), {"rtol": 1e-9, "atol": 1e-12, "equal_nan": False}
    cut, expected = (paper.Cluster(each, batch, schema=SCHEMA).run(weights) for each in (plan, whole))
    np.testing.assert_allclose(cut.loss, expected.loss, **close)
    assert cut.sums.keys() == expected.sums.keys()
    for key, total in expected.sums.items():
        np.testing.assert_allclose(cut.sums[key], total, err_msg=str(key), **close)
    cut, expected = (paper.Cluster(each, batch, training=False, schema=SCHEMA).run(weights) for each in (plan, whole))
    np.testing.assert_allclose(cut.logits, expected.logits, **close)
