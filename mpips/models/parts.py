"""What several of the built-in models are made of."""

from collections.abc import Sequence

from mpips import nn
from mpips.nn.features import Features
from mpips.nn.scope import block
from mpips.nn.tensor import Tensor


def embed(x: Features, dim: int) -> Tensor:
    """[rows, id columns, dim]."""
    with block("embed"):
        return nn.embedding(x.sparse, dim, name="emb")


def joined(x: Features, fields: Tensor) -> Tensor:
    """The embeddings and the numbers, side by side."""
    return nn.concat([nn.flatten(fields), x.dense])


def deep(x: Features, h: Tensor, hidden: Sequence[int], dropout: float, batch_norm: bool) -> Tensor:
    """An MLP with a logit for each label."""
    return nn.linear(nn.mlp(h, hidden, name="mlp", dropout=dropout, batch_norm=batch_norm), len(x.labels), name="out")


def by_label(x: Features, logits: Tensor) -> dict[str, Tensor]:
    if len(x.labels) == 1:
        return {x.labels[0]: logits}
    return {label: logits[:, task] for task, label in enumerate(x.labels)}
