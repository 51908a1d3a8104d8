"""Every op against finite differences. A new op fails the last test until a model here uses it."""

import functools

import numpy as np
import pytest

from mpips import Outputs, block, nn
from mpips.entrywise import ENTRYWISE, FORMULAS
from mpips.graph.shapes import SHAPE_RULES
from mpips.nn.tensor import apply
from tests.gpu.cases import input_count
from tests.support import paper


def p(*shape, name=None):
    """A parameter."""
    return nn.parameter(shape, name)


def h(x, *shape):
    """A tensor with rows that depends on parameters."""
    return nn.reshape(x.dense @ p(6, int(np.prod(shape))), (-1, *shape))


def in_a_worker(x):
    outside = h(x, 2)
    with block("far"):
        return nn.embedding(x.sparse, 2, name="emb") * outside[:, None] + nn.embedding(x["item"], 1)[:, None]


def fused_on_a_gpu(x):
    with block("far"):
        return nn.tanh(nn.linear(nn.sigmoid(nn.linear(h(x, 2, 3), 4)), 2))


def per_id_twice(x):
    padded = nn.embedding(x["history"], 9, pool=None)
    inputs = nn.concat([h(x, 2), nn.flatten(nn.concat([padded, nn.embedding([x["tags"]], 9)], axis=1)), x.dense])
    return nn.tanh(inputs @ p(44, 17) / 4) * (nn.flatten(padded) @ p(27, 17) / 4)


def per_id_layer(x):
    inputs = nn.concat([h(x, 2), nn.flatten(nn.embedding(x.select("user", "item"), 8)), h(x, 3)])
    return nn.relu(nn.linear(inputs, 16)) + nn.linear(inputs, 16) / 4


def sums_over_fields(x):
    embeddings = nn.embedding(x.select("user", "item"), 3)
    return nn.sum(embeddings, axis=1) * nn.sum(embeddings * embeddings)[:, None] / 4


def all_pairs(x):
    vectors = h(x, 3, 2) / 3
    square = nn.flatten(vectors @ nn.transpose(vectors))
    return nn.concat([square[:, 3:4], square[:, 6:8]])


def shared_norm(x):
    return nn.batch_norm(h(x, 3), name="norm") * nn.batch_norm(h(x, 3), name="norm")


def entrywise(kind):
    """The inputs broadcast. The first is positive where the op needs that, and is a condition for `where`."""

    def model(x):
        a, b, c = h(x, 2, 2) / 3, h(x, 2, 1) / 3, p(2)
        if kind in ("pow", "sqrt", "log", "log1p"):
            a = nn.sigmoid(a)
        if kind == "div":
            b = 1 + nn.sigmoid(b)
        if kind == "where":
            a = a > 0
        return apply(kind, *[a, b, c][: input_count(FORMULAS[kind])]) + h(x, 1, 1)

    return model


MODELS = {
    **{f"entrywise {kind}": entrywise(kind) for kind in ENTRYWISE},
    "max": lambda x: nn.max(h(x, 2, 2, 2), axis=(1, 3)) * nn.max(p(2, 3), axis=1),
    "normalize": lambda x: nn.normalize(h(x, 2, 3)),
    "layer norm": lambda x: nn.layer_norm(h(x, 2, 3)),
    "attention": lambda x: nn.attention(h(x, 2, 2) / 3, h(x, 3, 2) / 3, h(x, 3, 4), nn.mask(x["tags"]), heads=2),
    "causal attention": lambda x: (lambda a: nn.attention(a, a, a, causal=True))(h(x, 3, 2) / 3),
    "in-batch softmax": lambda x: nn.in_batch_softmax(h(x, 3) / 3, h(x, 3) / 3, x["item"], 0.7),
    "add": lambda x: h(x, 2, 3) + h(x, 1, 3) + p(2, 1) + p(),
    "sub": lambda x: p(3) - h(x, 2, 1) - h(x, 2, 3),
    "mul": lambda x: h(x, 2, 1, 3) * p(2, 1) * h(x, 1, 1, 1),
    "div": lambda x: h(x, 2, 3) / (2 + nn.sigmoid(h(x, 2, 1))) + 1 / (4 + p(3)),
    "a value used twice": lambda x: (lambda a: a * a + a)(h(x, 3)),
    "two parameters with one gradient": lambda x: h(x, 3) * (p(3) + p(3)),
    "a parameter used twice": lambda x: nn.tanh(h(x, 3) @ p(3, 3, name="w")) @ nn.transpose(p(3, 3, name="w")),
    "dot": lambda x: h(x, 2, 3) @ (p(3, 1) @ p(1, 4)),
    "dot with a vector": lambda x: h(x, 2, 3) @ (p(2) @ p(2, 3)),
    "matmul": lambda x: h(x, 2, 3) @ h(x, 3, 4),
    "matmul that broadcasts": lambda x: p(2, 3) @ (h(x, 1, 3, 2) @ p(2, 2, 4)),
    "bias": lambda x: nn.linear(h(x, 2, 3), 4),
    "bias and relu": lambda x: nn.relu(nn.linear(h(x, 2, 3), 4)),
    "bias that two ops use": lambda x: (lambda a: nn.relu(a) * a)(nn.linear(x.dense, 4)),
    "relu": lambda x: nn.relu(h(x, 5)),
    "sigmoid": lambda x: nn.sigmoid(h(x, 5)),
    "tanh": lambda x: nn.tanh(h(x, 5)),
    "softmax": lambda x: nn.softmax(h(x, 2, 3, 2), axis=2) + nn.softmax(p(3, 2), axis=0),
    "dropout": lambda x: nn.dropout(h(x, 2, 3), 0.4),
    "sum": lambda x: nn.sum(h(x, 2, 3, 2), axis=(1, 3)) * nn.mean(p(2, 3), axis=0) + nn.sum(p(2, 2)),
    "transpose": lambda x: nn.transpose(h(x, 2, 3, 4), (0, 2, 3, 1)),
    "slice": lambda x: h(x, 3, 5)[:, 1:, ::-2] * p(7)[1::2],
    "concat": lambda x: nn.concat([h(x, 2, 1), h(x, 2, 3)]) * nn.concat([p(1, 4), p(1, 4)], axis=0),
    "batch norm": lambda x: nn.batch_norm(nn.linear(x.dense, 3)),
    "one batch norm twice": shared_norm,
    "stop_gradient": lambda x: h(x, 3) * nn.stop_gradient(h(x, 3) + nn.embedding(x["user"], 3)),
    "gather": lambda x: nn.embedding(x.select("user", "item"), 9),
    "pool": lambda x: nn.embedding(x.select("tags", "history"), 9),
    "padded lists": lambda x: nn.embedding(x["tags"], 2, pool=None) + nn.mask(x["history"])[:, :, None] * p(2),
    "a product per id": lambda x: nn.flatten(nn.embedding(x.select("user", "item"), 8)) @ p(16, 16),
    "products per id among other inputs": per_id_twice,
    "a layer per id": per_id_layer,
    "sums over fields": sums_over_fields,
    "all pairs": all_pairs,
    "across stages": in_a_worker,
    "bias and sigmoid or tanh": fused_on_a_gpu,
}
WORKERS = {in_a_worker: [{"blocks": "far"}], fused_on_a_gpu: [{"blocks": "far", "device": "gpu"}]}
CASES = [(name, "logloss") for name in MODELS] + [("tanh", "mse")]
NUDGE = 1e-6


@functools.cache
def planned(name, loss):
    def model(x):
        if name == "in-batch softmax":  # It can only be a loss.
            return Outputs(losses={name: MODELS[name](x)}, vectors={"dense": x.dense})
        values = nn.flatten(MODELS[name](x))
        return values @ np.random.default_rng(0).normal(size=values.shape[1])

    workers = WORKERS.get(MODELS[name], [])
    return paper.plan_of(model, {"train.loss": loss, "layout": {"workers": workers, "micro_batches": 2}})


def trained_names(plan):
    """Return the names of the dense parameters and the tables that have gradients."""
    names = []
    for parameters in plan.parameters.values():
        names += [parameter.name for parameter in parameters if parameter.kind == "trained"]
    names += [table.name for table in plan.tables if not table.frozen]
    return names


def finite_differences(cluster, weights, name):
    """Return the slope of the loss along each number of one parameter or table."""
    slopes = np.empty(weights[name].shape)
    for position in np.ndindex(slopes.shape):
        nudge = np.zeros(slopes.shape)
        nudge[position] = NUDGE
        above = cluster.run(weights | {name: weights[name] + nudge}).loss
        below = cluster.run(weights | {name: weights[name] - nudge}).loss
        slopes[position] = (above - below) / (2 * NUDGE)
    return slopes


@pytest.mark.parametrize(("name", "loss"), CASES)
def test_gradients_equal_finite_differences(name, loss):
    plan = planned(name, loss)
    cluster = paper.Cluster(plan, paper.random_batch(10))
    weights = paper.random_weights(plan)
    sums = cluster.run(weights).sums
    assert trained_names(plan)
    for trained in trained_names(plan):
        slopes = finite_differences(cluster, weights, trained)
        assert np.abs(slopes).max() > 1e-4, trained
        np.testing.assert_allclose(sums[trained, "gradient"], slopes, rtol=1e-6, atol=1e-8, err_msg=trained)


def test_every_op_is_checked():
    checked = set()
    for name, loss in CASES:
        plan = planned(name, loss)
        checked.update(op.kind for op in plan.model.ops)
        checked.update(op.kind for op in plan.train.graph.ops)
    rounding = {"narrow", "widen"}  # They have no gradient. test_lowering_for_gpus.py checks them.
    assert checked == set(SHAPE_RULES) - rounding
