"""Models that multiply features by one another before an MLP sees them."""

from collections.abc import Sequence

from mpips import nn
from mpips.models.parts import by_label, deep, embed, joined
from mpips.nn.features import Features
from mpips.nn.layers import size_of
from mpips.nn.scope import block
from mpips.nn.tensor import Tensor


def dcn_v2(
    x: Features,
    embedding_dim: int = 8,
    cross_layers: int = 2,
    hidden: Sequence[int] = (64, 32),
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> dict[str, Tensor]:
    """Deep & Cross, version 2: full-rank cross layers beside an MLP."""
    crossed = first = joined(x, embed(x, embedding_dim))
    with block("cross"):
        for depth in range(size_of(cross_layers, "cross_layers")):
            crossed = first * nn.linear(crossed, first.shape[1], name=f"cross/{depth}") + crossed
    with block("tower"):
        h = nn.mlp(first, hidden, name="mlp", dropout=dropout, batch_norm=batch_norm)
        return by_label(x, nn.linear(nn.concat([crossed, h]), len(x.labels), name="out"))


def dlrm(
    x: Features,
    embedding_dim: int = 8,
    bottom: Sequence[int] = (32,),
    hidden: Sequence[int] = (64, 32),
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> dict[str, Tensor]:
    """The `bottom` MLP makes the numbers a first embedding. An MLP gets that, and the dot products of all pairs."""
    vectors = embed(x, embedding_dim)
    if x.dense.shape[1]:
        with block("bottom"):
            h = nn.linear(nn.mlp(x.dense, bottom, name="bottom"), embedding_dim, name="bottom/out")
            vectors = nn.concat([nn.relu(h)[:, None], vectors], axis=1)
    with block("tower"):
        count, dots = vectors.shape[1], nn.flatten(vectors @ nn.transpose(vectors))
        below_diagonal = [dots[:, i * count : i * count + i] for i in range(1, count)]
        return by_label(x, deep(x, nn.concat([vectors[:, 0], *below_diagonal]), hidden, dropout, batch_norm))
