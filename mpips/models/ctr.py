"""Click prediction models. With several labels, each has its own output on the shared layers."""

from collections.abc import Sequence

from mpips import nn
from mpips.models.parts import by_label, deep, embed, joined
from mpips.nn.features import Features
from mpips.nn.scope import block
from mpips.nn.tensor import Tensor


def lr(x: Features) -> dict[str, Tensor]:
    """Logistic regression on the numbers and the one-hot ids."""
    return by_label(x, _wide(x, bias=True))


def fm(x: Features, embedding_dim: int = 8) -> dict[str, Tensor]:
    """A factorization machine: `lr`, plus the dot products of all pairs of embeddings.

    A list is pooled into one embedding. But if it is the only id column, as in libsvm, and has a
    `max_len`, the pairs are those of its ids.
    """
    alone = len(x.sparse) == 1 and x.sparse[0].max_len is not None
    with block("embed"):
        fields = nn.embedding(x.sparse, embedding_dim, name="emb", pool=None if alone else "auto")
    return by_label(x, _wide(x, bias=True) + _pairs(fields))


def dnn(
    x: Features,
    embedding_dim: int = 8,
    hidden: Sequence[int] = (64, 32),
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> dict[str, Tensor]:
    """An MLP on the embeddings and the numbers."""
    return by_label(x, _deep(x, embed(x, embedding_dim), hidden, dropout, batch_norm))


def wide_deep(
    x: Features,
    embedding_dim: int = 8,
    hidden: Sequence[int] = (64, 32),
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> dict[str, Tensor]:
    """The sum of `lr` and `dnn`."""
    return by_label(x, _wide(x) + _deep(x, embed(x, embedding_dim), hidden, dropout, batch_norm))


def deepfm(
    x: Features,
    embedding_dim: int = 8,
    hidden: Sequence[int] = (64, 32),
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> dict[str, Tensor]:
    """`wide_deep`, plus the dot products of all pairs of its embeddings."""
    fields = embed(x, embedding_dim)
    return by_label(x, _wide(x) + _pairs(fields) + _deep(x, fields, hidden, dropout, batch_norm))


def _wide(x: Features, bias: bool = False) -> Tensor:
    with block("wide"):
        logits = nn.sum(nn.embedding(x.sparse, len(x.labels), name="wide"), axis=1)
        if x.dense.shape[1]:
            logits += x.dense @ nn.parameter((x.dense.shape[1], len(x.labels)), name="wide/weight", init=0)
        return logits + nn.parameter(len(x.labels), name="wide/bias") if bias else logits


def _pairs(fields: Tensor) -> Tensor:
    with block("fm"):
        total = nn.sum(fields, axis=1)
        return 0.5 * (nn.sum(total * total) - nn.sum(fields * fields))[:, None]


def _deep(x: Features, fields: Tensor, hidden: Sequence[int], dropout: float, batch_norm: bool) -> Tensor:
    with block("tower"):
        return deep(x, joined(x, fields), hidden, dropout, batch_norm)
