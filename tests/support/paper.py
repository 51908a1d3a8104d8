"""Runs one step of a plan in one process: every rank's stage instructions, on the buffers that the plan assigns."""

from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np

from mpips.data.items.counts import ItemCounts
from mpips.job.loading import load
from mpips.kernels.cpu.device import Cpu
from mpips.kernels.ragged import Ragged
from mpips.nn.tracing import trace
from mpips.params.dense import FlatLayout, Replica
from mpips.plan.planner import make_plan
from mpips.runtime.stage.buffers import StageBuffers
from mpips.runtime.stage.inputs import Piece, feed_for
from mpips.runtime.tables.client import RowsOfUses
from mpips.runtime.tables.lookups import Lookups
from mpips.runtime.tables.router import HostRouter
from mpips.schema import Batch, DenseColumn, IdColumn, Schema

SCHEMA = Schema(
    labels=("y",),
    dense=(DenseColumn("a"), DenseColumn("vector", 4), DenseColumn("b")),
    singles=(IdColumn("user", "user"), IdColumn("item", "item")),
    lists=(
        IdColumn("tags", "tags", is_list=True, weighted=True, max_len=3),
        IdColumn("history", "item", is_list=True, max_len=3, pool="mean"),
    ),
)
IDS = 5
"""Every column's ids are below this."""


def plan_of(model, overrides=None, schema=SCHEMA):
    job = load(
        {"data": {"train": "unread"}, "train": {"dtype": "float64", "batch_size": 12, "group_rows": 3}}, overrides
    )
    return make_plan(trace(model, schema), job)


def random_batch(rows, labels=1, seed=0):
    rng = np.random.default_rng(seed)
    offsets = np.concatenate([[0], rng.integers(0, 4, 2 * rows).cumsum()])
    weighted = np.repeat(np.arange(2 * rows) % 2 == 0, np.diff(offsets))
    return Batch(
        dense=rng.normal(size=(rows, SCHEMA.dense_width)),
        ids=rng.integers(0, IDS, (rows, 2), np.uint64),
        list_offsets=offsets,
        list_ids=rng.integers(0, IDS, offsets[-1], np.uint64),
        list_weights=np.where(weighted, rng.uniform(0.5, 2, offsets[-1]), 1),
        labels=rng.integers(0, 2, (labels, rows)).astype(float),
        weights=rng.uniform(0.5, 2, (labels, rows)) / rows,
    )


def random_weights(plan, seed=0):
    """Each dense parameter, and each table as [IDS, width], by name."""
    shapes = {each.name: each.shape for held in plan.parameters.values() for each in held}
    shapes |= {table.name: (IDS, table.width) for table in plan.tables}
    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(0, 0.6, shapes[name]) for name in sorted(shapes)}
    return {name: np.abs(values) if name.endswith("running_var") else values for name, values in weights.items()}


@dataclass
class Outcome:
    loss: float
    sums: dict
    """By (name, part), over all ranks. A table's gradient is among them."""
    logits: np.ndarray


class Cluster:
    """Scratch memory is spoiled whenever the plan says that it is free, so a value that outlives it shows."""

    def __init__(self, plan, batch, *, training=True, schema=SCHEMA):
        self.plan, self.batch, self.which = plan, batch, plan.train if training else plan.score
        self.lookups = Lookups(plan.model, schema, plan.tables)
        widths = np.array([table.width for table in plan.tables] + [0])
        self.starts = widths.max() + np.concatenate([[0], np.cumsum(IDS * widths[:-1])])
        uses = self.lookups.place_uses(batch)
        ids, starts, inverse = HostRouter(1, len(plan.tables)).deduplicate(batch, uses)
        tables = np.repeat(np.arange(len(plan.tables)), np.diff(starts))
        row_offsets = np.append(self.starts[tables] + ids.astype(int) * widths[tables], 0).astype(np.int32)[inverse]
        items = ItemCounts(np.arange(IDS, dtype=np.uint64), counts=1 + np.arange(IDS), last_rows=None)
        self.piece = Piece(batch, {}, RowsOfUses(uses.by_lookup, row_offsets), {"item": items})
        self.shared = {name: Ragged.holding(np.zeros(self.starts[-1])) for name in ("rows", "rows_gradient")}
        self.shared["meter"] = np.zeros(2)
        self.ranks = [_Rank(self, rank) for ranks in plan.roles.stages for rank in ranks]

    def table_views(self, name):
        pieces = np.split(self.shared[name].array, self.starts)[1:-1]
        return {table.name: piece.reshape(IDS, -1) for table, piece in zip(self.plan.tables, pieces, strict=True)}

    def run(self, weights):
        self.sent, self.posted = {}, {}
        self.logits = np.full((len(self.plan.model.logits), self.batch.rows), np.nan)
        self.shared["meter"].fill(0)
        self.shared["rows_gradient"].array.fill(0)
        for name, rows in self.table_views("rows").items():
            rows[...] = weights[name]
        for rank in self.ranks:
            rank.start(weights)
        while any(rank.todo for rank in self.ranks):
            assert sum(rank.advance() for rank in self.ranks), "the ranks wait for each other"
            self._deliver()
        assert not self.sent and not self.posted
        sums = defaultdict(float, {(n, "gradient"): g.copy() for n, g in self.table_views("rows_gradient").items()})
        for rank in (rank for rank in self.ranks if rank.program):
            for target in rank.stage.sums.values():
                held = rank.dense[target.parameter]
                sums[target.parameter, target.part] += held.view(target.parameter, held.sums, target.part)
        return Outcome(self.shared["meter"][0], dict(sums), self.logits)

    def _deliver(self):
        for key in [key for key in self.sent if key in self.posted]:
            source, target = self.sent.pop(key), self.posted.pop(key)
            if isinstance(source, Ragged):
                source, target = source.array, target.resize(len(source.array))
            target.reshape(-1)[:] = source.reshape(-1)


class _Rank:
    def __init__(self, cluster, rank):
        plan, number = cluster.plan, cluster.plan.roles.stage(rank)
        self.cluster, self.stage, self.replicas = cluster, cluster.which.stages[number], len(plan.roles.stages[number])
        self.program = [each for each in cluster.which.programs[rank] if each.micro_batch is not None]
        groups = [held for stages, held in plan.parameters.items() if number in stages]
        self.copies = [Replica(FlatLayout(held), "float64", Cpu(0), training=True) for held in groups]
        self.dense = {name: copy for copy in self.copies for name in copy.layout.parameters}
        self.buffers = StageBuffers(self.stage, Cpu(0), "float64", self.copies, cluster.shared, lambda: None)

    def start(self, weights):
        self.todo, self.holders = deque(self.program), {}
        for name, copy in self.dense.items():
            copy.view(name, copy.weights)[...] = weights[name]

    def advance(self):
        """Runs the next instruction, unless it has to wait. No send is buffered."""
        if not self.todo:
            return False
        cluster, kind, j, slot = self.cluster, self.todo[0].kind, self.todo[0].micro_batch, self.todo[0].slot
        start, stop = cluster.plan.batches.bounds(j, cluster.batch.rows)
        bound = self.buffers.bound(slot, stop - start, first=j < self.replicas)
        if kind == "open":
            if any((link.number, self.holders.get(slot)) in cluster.sent for link in self.stage.outbound):
                return False
            self.holders[slot] = j
            _spoil(bound, self.stage.slot)
            cluster.posted |= {(link.number, j): bound.buffers[link.received] for link in self.stage.inbound}
        elif any((link.number, j) in cluster.posted for link in self.stage.inbound if link.needed_by == kind):
            return False
        else:
            self._compute(bound, kind, j, slice(start, stop))
        return bool(self.todo.popleft())

    def _compute(self, bound, kind, j, rows):
        cluster = self.cluster
        if kind != "finish":
            _spoil(bound, self.stage.scratch)
        for op in self.stage.ops if kind == "forward" else ():
            if op.kind == "input" and op.attrs["name"] == "position":
                bound.buffers[op.outputs[0]][:] = (1, 0, rows.start, 1)
            elif op.kind == "input" and op.attrs["name"] not in cluster.shared:
                feed_for(op, bound.buffers[op.outputs[0]], cluster.lookups)(cluster.piece, rows)
        with np.errstate(over="ignore"):
            bound.phases[kind]()
        leaving = (link for link in self.stage.outbound if link.sent_after == kind)
        cluster.sent |= {(link.number, j): bound.buffers[link.sent] for link in leaving}
        if kind == "finish":
            for copy in self.copies if j >= self.replicas else ():
                copy.sums += copy.later_sums
            if self.stage is cluster.which.stages[0]:
                for task, logit in enumerate(cluster.which.graph.logits.values()):
                    cluster.logits[task, rows] = bound.buffers[logit].ravel()


def _spoil(bound, arena):
    """Indexes are left alone, since the kernels do not check them."""
    for value in arena.offsets:
        if value.dtype == "float":
            bound.buffers[value].fill(np.nan)
