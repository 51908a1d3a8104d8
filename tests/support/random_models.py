"""Seeded random models on `paper.SCHEMA`, with blocks to cut them by."""

import contextlib
import dataclasses
import random

from mpips import block, nn
from tests.support import paper

WIDTH = 3
SCHEMA = dataclasses.replace(paper.SCHEMA, labels=("y", "z"))


def _padded(x, rng):
    column = x[rng.choice(["tags", "history"])]
    return nn.sum(nn.embedding(column, WIDTH, name="emb", pool=None) * nn.mask(column)[:, :, None], axis=1)


# Each gives [rows, WIDTH], from the columns and two earlier values of that shape.
_SOURCES = [
    lambda x, rng: nn.embedding(x[rng.choice(["user", "item", "tags", "history"])], WIDTH, rng.choice(["emb", "side"])),
    lambda x, rng: nn.linear(nn.flatten(nn.embedding(x.sparse, 2, name="narrow")), WIDTH),
    lambda x, rng: x["vector"][:, :WIDTH],
    lambda x, rng: nn.linear(x.dense, WIDTH),
    _padded,
]
_LAYERS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (2 + nn.tanh(b)),
    lambda a, b: nn.flatten(a[:, None] + b[:, None]),
    lambda a, b: (a[:, :, None] + nn.reshape(b, (-1, WIDTH, 1)))[:, :, 0],
    lambda a, b: nn.relu(nn.linear(nn.concat([a, b]), WIDTH)),
    lambda a, b: nn.linear(a, WIDTH),
    lambda a, b: nn.linear(a, WIDTH, name="tied"),
    lambda a, b: a @ nn.tanh(nn.transpose(nn.parameter((WIDTH, WIDTH), name="tied/weight"))),
    lambda a, b: nn.sum(a[:, :, None] @ b[:, None], axis=2),
    lambda a, b: nn.relu(a),
    lambda a, b: nn.softmax(a),
    lambda a, b: nn.dropout(a, 0.25),
    lambda a, b: nn.batch_norm(nn.tanh(a), name="norm"),
    lambda a, b: nn.stop_gradient(a),
    lambda a, b: nn.stop_gradient(a) * b,
]


def random_model(seed, blocks):
    """Later layers tend to lie in later blocks, and some lie in none."""

    def model(x):
        rng, values = random.Random(seed), []
        count = rng.randint(4, 14)
        for number in range(count):
            name = blocks[number * len(blocks) // count] if rng.random() < 0.9 else rng.choice(blocks)
            with block(name) if rng.random() < 0.75 else contextlib.nullcontext():
                if not values or rng.random() < 0.25:
                    values.append(rng.choice(_SOURCES)(x, rng))
                else:
                    values.append(rng.choice(_LAYERS)(rng.choice(values[-2:]), rng.choice(values)))
        first = nn.sum(nn.concat([values[-1], *rng.sample(values, 2)]))
        return {"y": first, "z": rng.choice([first, nn.sum(rng.choice(values))[:, None]])}

    return model
