"""The names that `mpips plan` gives to what crosses a boundary."""

from mpips import api, block, nn
from mpips.job.loading import load
from mpips.plan.description.overview import describe
from tests.support import clicks, paper


def names(tmp_path, model, blocks, **overrides):
    rows = clicks.write(tmp_path / "clicks.csv", 100)
    job = clicks.job(rows, {"model.name": model, "layout.workers": [{"blocks": blocks}], **overrides})
    forward, backward = api.describe(job, {}, None)["boundaries"]
    return [tensor["name"] for tensor in forward["tensors"]], [tensor["name"] for tensor in backward["tensors"]]


def test_the_inputs_of_a_workers_lookups_are_told_apart(tmp_path):
    forward, _ = names(tmp_path, "wide_deep", ["wide", "embed", "tower"])
    assert len(set(forward)) == len(forward)
    for embedding in ("wide", "emb"):
        assert f"ids of user, item, city ({embedding})" in forward
        assert f"ids of tags, history ({embedding})" in forward
        assert f"list ends of tags, history ({embedding})" in forward


def test_embeddings_and_their_gradients_name_their_columns(tmp_path):
    forward, backward = names(tmp_path, "din", ["tower"])
    assert "embeddings of item (emb)" in forward
    assert "gradient of embeddings of item (emb)" in backward


def test_many_columns_are_counted(tmp_path):
    forward, _ = names(tmp_path, "dnn", ["embed", "tower"], **{"data.sparse": ["user", "item", "city", "id"]})
    assert "ids of user and 3 more (emb)" in forward


def test_a_fused_sum_names_its_columns():
    def model(x):
        total = nn.sum(nn.embedding(x.select("user", "item"), 3, name="emb"), axis=1)
        with block("far"):
            return nn.linear(total, 1)

    overrides = {"layout.workers": [{"blocks": "far"}]}
    job = load({"data": {"train": "unread"}}, overrides)
    forward, _ = describe(paper.plan_of(model, overrides), job, {})["boundaries"]
    assert "sum of embeddings of user, item (emb)" in [tensor["name"] for tensor in forward["tensors"]]
