"""Which ops the planner fuses for CPUs. Each model must score as it does with nothing fused."""

from functools import partial

import numpy as np
import pytest

from mpips import nn
from mpips.models.ctr import deepfm
from mpips.models.interactions import dlrm
from mpips.plan import fusion
from tests.support import paper

FUSED = {"field_dot", "linear", "gather_sum", "pair_dots"}


def singles(x, width=3):
    return nn.embedding(x.select("user", "item"), width)


def triangle(x, cuts=((4, 5), (8, 10), (12, 15)), other=lambda vectors: vectors):
    vectors = nn.embedding(x.sparse, 3)
    square = nn.flatten(vectors @ nn.transpose(other(vectors)))
    return nn.concat([x.dense, *[square[:, start:stop] for start, stop in cuts], square[:, :2]])


def shared_product(x):
    square = singles(x)
    return nn.sum(square * square, axis=1) + nn.sum(square * nn.tanh(square), axis=1)


CASES = {
    "a layer": (lambda x: nn.relu(nn.linear(x.dense, 4)), {"linear"}),
    "a layer on ids": (lambda x: nn.relu(nn.linear(nn.flatten(singles(x, 8)), 16)), {"field_dot"}),
    "a sum over fields": (lambda x: nn.sum(singles(x), axis=1), {"gather_sum"}),
    "a sum over fields and width": (lambda x: nn.sum(singles(x))[:, None], {"gather_sum"}),
    "a sum over the width": (lambda x: nn.sum(singles(x), axis=2), set()),
    "a sum over pooled lists": (lambda x: nn.sum(nn.embedding(x.select("tags", "history"), 3), axis=1), set()),
    "a square and another product": (shared_product, {"gather_sum"}),
    "a triangle": (triangle, {"pair_dots"}),
    "a part of a triangle": (partial(triangle, cuts=((4, 5), (8, 10))), set()),
    "a triangle with a shifted row": (partial(triangle, cuts=((4, 5), (9, 11), (12, 15))), set()),
    "a triangle of two factors": (partial(triangle, other=nn.tanh), set()),
}


def scoring_plan(features):
    def model(x):
        values = features(x)
        return values @ np.random.default_rng(0).normal(size=values.shape[1])

    return paper.plan_of(model)


def logits(plan):
    return paper.Cluster(plan, paper.random_batch(10), training=False).run(paper.random_weights(plan)).logits


@pytest.mark.parametrize("name", CASES)
def test_a_pattern_is_fused_only_where_that_changes_nothing(monkeypatch, name):
    features, expected = CASES[name]
    fused = scoring_plan(features)
    assert {op.kind for op in fused.score.graph.ops} & FUSED == expected

    for finder in ("field_dots", "layers", "field_sums", "pair_dots"):
        monkeypatch.setattr(fusion, finder, lambda *_: {})
    np.testing.assert_allclose(logits(fused), logits(scoring_plan(features)), rtol=1e-12)


def test_deepfm_never_spreads_single_ids_out_by_row():
    schema = paper.Schema(labels=("y",), dense=paper.SCHEMA.dense, singles=paper.SCHEMA.singles, lists=())
    assert not paper.plan_of(deepfm, schema=schema).train.graph.of_kind("gather")


def test_dlrm_multiplies_only_the_pairs():
    graph = paper.plan_of(dlrm).train.graph
    assert graph.of_kind("pair_dots")
    assert not graph.of_kind("matmul")
