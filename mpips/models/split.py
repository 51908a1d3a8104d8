"""The model for a federation."""

from collections.abc import Sequence

from mpips import nn
from mpips.models.parts import by_label, joined
from mpips.nn.features import Features
from mpips.nn.scope import block
from mpips.nn.tensor import Tensor


def split_dnn(
    x: Features,
    embedding_dim: int = 8,
    hidden: Sequence[int] = (64, 16),
    top: Sequence[int] = (32,),
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> dict[str, Tensor]:
    """An MLP of the widths `hidden` on each party's columns, and one of the widths `top` on their outputs.

    Outside a federation there is one bottom MLP, on all columns.
    """

    def bottom(own: Features, name: str) -> Tensor:
        with block("embed"):
            fields = nn.embedding(own.sparse, embedding_dim, name=f"{name}/emb")
        with block("bottom"):
            h = joined(own, fields)
            return nn.mlp(h, hidden, f"{name}/bottom", dropout=dropout, batch_norm=batch_norm) if h.shape[1] else h

    bottoms = [bottom(x.party(name), name) for name in x.parties] or [bottom(x, "all")]
    with block("top"):
        name = x.label_party or "all"
        h = nn.mlp(nn.concat(bottoms), top, f"{name}/top", dropout=dropout, batch_norm=batch_norm)
        return by_label(x, nn.linear(h, len(x.labels), name=f"{name}/out"))
