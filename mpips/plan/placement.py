"""Gives each op of a model its stage: by the layout's blocks, or else by cost."""

import functools
import graphlib
import itertools
from collections.abc import Sequence

from mpips.errors import JobError, suggest
from mpips.graph.graph import Graph, Op
from mpips.graph.values import Value
from mpips.job.settings import Layout
from mpips.plan import costs
from mpips.plan.fusion import field_dots

DATA = ("dense", "mask", "input")
CUT = "cut"
"""The name of the only inputs that a model's graph has: values that other parties send."""


def base(graph: Graph, value: Value) -> Value:
    """The value whose memory `value` is."""
    op = graph.producer(value)
    return base(graph, op.inputs[0]) if op.kind in costs.VIEWS else value


def origin(graph: Graph, value: Value) -> Op:
    """The op that computes `value`, seen through views."""
    return graph.producer(base(graph, value))


def place(model: Graph, layout: Layout, *, item_bytes: int, hold_tables: bool) -> dict[Op, int]:
    """The stage of each op that computes rows.

    Views and ops on parameters alone have none: they are repeated in each stage that uses them.
    """
    ops = [op for op in model.ops if op.outputs[0].has_rows and op.kind not in costs.VIEWS]
    feeds = {op: [origin(model, value) for value in op.inputs if value.has_rows] for op in ops}
    named = [group.blocks is not None for group in layout.workers]
    if any(named) and not all(named):
        raise JobError(f"layout.workers.{named.index(False)} names no blocks. Give blocks to every group, or to none.")
    if any(named):
        stages = _by_blocks(model, feeds, [group.blocks or [] for group in layout.workers])
    else:
        stages = _by_cost(model, feeds, layout, item_bytes, hold_tables)
    for stage in range(1, len(layout.workers) + 1):
        if stage not in stages.values():
            raise JobError(
                f"layout.workers.{stage - 1} would have nothing to compute. Drop it, or give it other blocks."
            )
    return stages


def _by_blocks(model: Graph, feeds: dict[Op, list[Op]], groups: Sequence[Sequence[str]]) -> dict[Op, int]:
    known = list(dict.fromkeys(name for op in model.ops for name in op.place.blocks))
    stage_of_block: dict[str, int] = {}
    for stage, blocks in enumerate(groups, 1):
        for name in blocks:
            if name not in known:
                hint = suggest(name, known) or f" Its blocks are: {', '.join(known) or 'none'}."
                raise JobError(f'layout.workers.{stage - 1}.blocks: the model has no block "{name}".{hint}')
            if stage_of_block.setdefault(name, stage) != stage:
                raise JobError(f'layout.workers: the block "{name}" is given to two groups.')

    block_of: dict[Op, str] = {}
    nearest: dict[Op, dict[str, None]] = {}  # The assigned blocks that reach an op without passing another.
    before: dict[int, dict[int, tuple[str, str]]] = {stage: {} for stage in range(1, len(groups) + 1)}
    for op, sources in feeds.items():
        nearest[op] = {name: None for source in sources for name in nearest[source]}
        assigned = [name for name in op.place.blocks if name in stage_of_block and op.kind not in DATA]
        if assigned:
            block = block_of[op] = assigned[-1]
            for name in nearest[op]:
                if stage_of_block[name] != stage_of_block[block]:
                    before[stage_of_block[block]].setdefault(stage_of_block[name], (name, block))
            nearest[op] = {block: None}
    try:
        order = [0, *graphlib.TopologicalSorter(before).static_order()]
    except graphlib.CycleError as error:
        cycle = error.args[1]
        edges = ['"{}" feeds "{}"'.format(*before[b][a]) for a, b in itertools.pairwise(cycle)]
        raise JobError(
            f"layout.workers: the stages form a cycle: {', and '.join(edges)}. Regroup the blocks."
        ) from None

    stages: dict[Op, int] = {}
    for op, sources in feeds.items():
        latest = max((stages[source] for source in sources), key=order.index, default=0)
        stages[op] = stage_of_block[block_of[op]] if op in block_of else latest
    return stages


def _by_cost(
    model: Graph, feeds: dict[Op, list[Op]], layout: Layout, item_bytes: int, hold_tables: bool
) -> dict[Op, int]:
    """Cuts the ops, in order, into one run for each stage, so that the slowest stage is as fast as can be."""
    if not layout.workers:
        return dict.fromkeys(feeds, 0)
    ops = sorted((op for op in feeds if op.kind not in DATA), key=lambda op: op.kind != "lookup")
    made = dict.fromkeys(feeds, -1) | {op: at for at, op in enumerate(ops)}
    last_use = {source: at for at, op in enumerate(ops) for source in feeds[op]}
    lookups = [op for op in ops if op.kind == "lookup"]

    @functools.cache
    def crossing(cut: int) -> float:
        """The seconds a row costs at each end of a cut before ops[cut]: its values, and their gradients."""
        numbers = sum(op.outputs[0].size(1) for op, used in last_use.items() if made[op] < cut <= used)
        rows = sum(costs.ids_per_row(op) * (1 + costs.DISTINCT_SHARE * op.attrs["width"]) for op in lookups[cut:])
        return 2 * costs.BYTE * item_bytes * (numbers + rows)

    compute = [0.0]
    for op in ops:
        compute.append(compute[-1] + 3 * costs.seconds_per_row(op))  # Backward takes twice as long as forward.
    per_id = field_dots(model)
    savings = (3 * costs.seconds_per_row(op) * (1 - costs.PER_ID_SHARE) * (op in per_id) for op in ops)
    saved = [0.0, *itertools.accumulate(savings)]  # Only by the trainers.
    fetch = sum(map(costs.ids_per_row, lookups)) * (costs.ID + hold_tables * costs.DISTINCT_SHARE * costs.ROW)

    # For each count of ops placed so far: the slowest stage's time, the time of all, and the cuts.
    ends = [at for at, op in enumerate(ops) if not _ends_a_layer(op, feeds[op])] + [len(ops)]
    first = {end: (fetch + compute[end] - saved[end] + crossing(end)) / layout.trainers for end in ends}
    best: dict[int, tuple[float, float, tuple[int, ...]]] = {end: (first[end], first[end], (end,)) for end in ends}
    for group in layout.workers:
        previous, best = best, {}
        for start, (slowest, total, cuts) in previous.items():
            for end in ends[ends.index(start) + 1 :]:
                work = (compute[end] - compute[start]) / costs.SPEED[group.device]
                time = (work + crossing(start) + crossing(end)) / group.ranks
                option = (max(slowest, time), total + time, (*cuts, end))
                best[end] = min(best.get(end, option), option)
    if not best:
        raise JobError(f"The model has too few ops for {len(layout.workers)} groups of workers. Use fewer groups.")
    cuts = best[len(ops)][2]
    return {op: sum(made[op] >= cut for cut in cuts) for op in feeds}


def _ends_a_layer(op: Op, sources: Sequence[Op]) -> bool:
    """A cut before such an op would save no bytes, and would part a bias from its weights or from its fused ReLU."""
    return op.kind == "bias" or (op.kind == "relu" and sources[0].kind == "bias")
