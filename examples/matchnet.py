"""A two-tower MatchNet: each side becomes a vector, and the logit is their dot product. See jobs/matchnet.toml."""

import mpips
from mpips import nn


def tower(x, name, embedding_dim, hidden):
    with mpips.block(name):
        h = nn.concat([nn.flatten(nn.embedding(x.sparse, embedding_dim, name="emb")), x.dense])
        return nn.linear(nn.mlp(h, hidden[:-1], name=name), hidden[-1], name=f"{name}/out")


def build(x, left, right, embedding_dim=8, hidden=(64, 16)):
    """`left` and `right` are each side's columns, as names or globs."""
    a = tower(x.select(left), "left", embedding_dim, hidden)
    b = tower(x.select(right), "right", embedding_dim, hidden)
    with mpips.block("match"):
        return nn.sum(a * b) + nn.parameter(1, name="bias")
