"""A batch's distinct ids, and how often each is seen, against plain Python."""

from collections import Counter

import numpy as np
import pytest

from mpips import nn
from mpips.kernels.tables.routing import PADDING
from mpips.runtime.tables.lookups import Lookups
from mpips.runtime.tables.router import HostRouter
from mpips.schema import Batch
from tests.support import paper
from tests.support.ids import EXTREMES

SINGLES = [column.name for column in paper.SCHEMA.singles]
LISTS = [column.name for column in paper.SCHEMA.lists]


def model(x):
    """Every kind of lookup. Tables are shared within a lookup and between lookups, and some fields come twice."""
    embeddings = [
        nn.embedding(x.sparse, 2, "first"),
        nn.embedding([x["item"], x["history"]], 3, "second"),
        nn.embedding(x.sparse, 3, "second"),
        nn.embedding(x["history"], 2, "first", pool=None),
        nn.embedding(x["tags"], 4, "third", pool=None),
    ]
    return nn.linear(nn.concat([nn.flatten(each) for each in embeddings]), 1)


def random_batch(rng, rows, known):
    offsets = np.concatenate([[0], rng.integers(0, 4, len(LISTS) * rows).cumsum()])
    ids = rng.choice(known, (rows, len(SINGLES)))
    return Batch(None, ids, offsets, rng.choice(known, offsets[-1]), np.ones(offsets[-1]), None, None)


def ids_in(batch, row, column):
    if column in SINGLES:
        return [int(batch.ids[row, SINGLES.index(column)])]
    number = row * len(LISTS) + LISTS.index(column)
    return batch.list_ids[batch.list_offsets[number] : batch.list_offsets[number + 1]].tolist()


def uses_of(lookups, batch):
    """Each use's table and id, or None for padding."""
    uses = []
    for lookup in lookups:
        for row in range(batch.rows):
            for column, table in zip(lookup["columns"], lookup["tables"], strict=True):
                ids = ids_in(batch, row, column)
                uses += [(table, id_) for id_ in ids]
                uses += [None] * (lookup.get("length", len(ids)) - len(ids))
    return uses


def counts_of(lookups, batch):
    fields = {field for lookup in lookups for field in zip(lookup["columns"], lookup["tables"], strict=True)}
    rows = range(batch.rows)
    return Counter((table, id_) for column, table in fields for row in rows for id_ in ids_in(batch, row, column))


@pytest.mark.parametrize("random_ids", [0, 100, 100_000])
def test_each_use_leads_to_its_id_which_is_listed_once(random_ids):
    plan = paper.plan_of(model)
    attrs = [op.attrs for op in plan.model.of_kind("lookup")]
    lookups = Lookups(plan.model, paper.SCHEMA, plan.tables)
    router = HostRouter(1, len(plan.tables))
    rng = np.random.default_rng(0)
    known = np.concatenate([np.array(EXTREMES, np.uint64), rng.integers(0, 2**64, random_ids, np.uint64)])
    for rows in (7, 0, 1, 3000, 7):
        batch = random_batch(rng, rows, known)
        uses = lookups.place_uses(batch)
        ids, starts, inverse = router.deduplicate(batch, uses)

        tables = np.repeat([table.name for table in plan.tables], np.diff(starts))
        distinct = list(zip(tables.tolist(), ids.tolist(), strict=True))
        assert len(set(distinct)) == len(distinct)
        assert [None if number == PADDING else distinct[number] for number in inverse] == uses_of(attrs, batch)
        assert dict(zip(distinct, lookups.count(uses, inverse, len(ids)), strict=True)) == counts_of(attrs, batch)
