"""Models with several MLPs side by side."""

from collections.abc import Sequence

from mpips import nn
from mpips.errors import JobError
from mpips.models.parts import by_label, embed, joined
from mpips.nn.features import Features
from mpips.nn.layers import size_of
from mpips.nn.scope import block
from mpips.nn.tensor import Tensor


def two_tower(
    x: Features,
    user: Sequence[str] = (),
    item: Sequence[str] = (),
    embedding_dim: int = 8,
    hidden: Sequence[int] = (64, 32),
    output_dim: int = 16,
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> dict[str, Tensor]:
    """The dot product of a vector made from the `user` columns and one made from the `item` columns.

    Both are names or globs. Without them, the item has the second half of the id columns and the user all else.
    """
    if bool(user) != bool(item):
        raise JobError("model.user and model.item go together: list each tower's columns")
    half = len(x.sparse) // 2
    sides = {"user": (x.sparse[:half], [x.dense]), "item": (x.sparse[half:], [])}
    if user:
        chosen = {"user": x.select(user), "item": x.select(item)}
        sides = {side: (own.sparse, [own.dense]) for side, own in chosen.items()}
    vectors = []
    for side, (ids, numbers) in sides.items():
        with block("embed"):
            fields = nn.flatten(nn.embedding(ids, embedding_dim, name="emb"))
        with block(side):
            h = nn.mlp(nn.concat([fields, *numbers]), hidden, name=side, dropout=dropout, batch_norm=batch_norm)
            h = nn.linear(h, len(x.labels) * size_of(output_dim, "output_dim"), name=f"{side}/out")
            vectors.append(nn.reshape(h, (-1, len(x.labels), output_dim)))
    with block("match"):
        return by_label(x, nn.sum(vectors[0] * vectors[1], axis=2) + nn.parameter(len(x.labels), name="bias"))


def mmoe(
    x: Features,
    embedding_dim: int = 8,
    experts: int = 4,
    hidden: Sequence[int] = (64, 32),
    tower: Sequence[int] = (16,),
    dropout: float = 0.0,
    batch_norm: bool = False,
) -> dict[str, Tensor]:
    """A multi-gate mixture of experts: each label has a gate that mixes the experts' outputs, and its own `tower`."""
    h, logits = joined(x, embed(x, embedding_dim)), {}
    with block("experts"):
        names = [f"expert/{number}" for number in range(size_of(experts, "experts"))]
        outputs = [nn.mlp(h, hidden, name=name, dropout=dropout, batch_norm=batch_norm) for name in names]
        stacked = nn.concat([output[:, None] for output in outputs], axis=1)
        gates = [nn.softmax(nn.linear(h, experts, name=f"gate/{task}")) for task in range(len(x.labels))]
        mixes = [nn.sum(gate[:, :, None] * stacked, axis=1) for gate in gates]
    with block("tower"):
        for task, (label, mix) in enumerate(zip(x.labels, mixes, strict=True)):
            top = nn.mlp(mix, tower, name=f"tower/{task}", dropout=dropout, batch_norm=batch_norm)
            logits[label] = nn.linear(top, 1, name=f"tower/{task}/out")
    return logits
