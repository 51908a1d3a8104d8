"""Attention over a behavior sequence: the candidate item picks out the items of the user's history that resemble it.

mpips train jobs/attention.toml
"""

from collections.abc import Sequence

import mpips
from mpips import nn
from mpips.nn.features import Features
from mpips.nn.tensor import Tensor


def build(
    x: Features,
    candidate: str = "item_id",
    sequence: str = "history",
    embedding_dim: int = 16,
    hidden: Sequence[int] = (32,),
) -> Tensor:
    with mpips.block("embed"):
        # The job gives the sequence the candidate's ids (ids_of), so both read one table.
        item = nn.embedding(x[candidate], embedding_dim, name="emb")  # [rows, dim]
        history = nn.embedding(x[sequence], embedding_dim, name="emb", pool=None)  # [rows, max_len, dim]
        wide = nn.sum(nn.embedding([column for column in x.sparse if column.name != sequence], 1, name="wide"))
    with mpips.block("attention"):
        likeness = nn.sum(history * item[:, None], axis=2)
        # Padding gets no attention. An empty history spreads it over rows of zeros, which gives zeros.
        weights = nn.softmax(likeness + (nn.mask(history) - 1) * 1e4)
        interest = nn.sum(history * weights[:, :, None], axis=1)
    with mpips.block("tower"):
        match = nn.sum(interest * item, keepdims=True)
        h = nn.mlp(nn.concat([match, x.dense]), hidden, name="mlp")
        return nn.linear(h, 1, name="out") + match + wide[:, None]
