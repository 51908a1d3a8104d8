"""One table, looked up twice and used in two blocks. See jobs/two_embeddings.toml."""

import mpips
from mpips import nn


def build(x, column, embedding_dim=8, hidden=(64, 32)):
    with mpips.block("bottom"):
        fields = nn.embedding(x.sparse, embedding_dim, name="emb")
        h = nn.mlp(nn.concat([nn.flatten(fields), x.dense]), hidden, name="mlp")
    with mpips.block("top"):
        # The same name is the same table. A row gets one update a step, from the gradients of both lookups.
        again = nn.embedding(x[column], embedding_dim, name="emb")
        gate = nn.sigmoid(nn.linear(again, hidden[-1], name="gate"))
        return nn.linear(nn.concat([h * gate, again]), 1, name="out")
