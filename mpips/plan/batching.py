"""Chooses the size of a group of rows, and the number of micro-batches in a step."""

import math

from mpips.errors import JobError
from mpips.graph.graph import Graph
from mpips.job.parties import PartyJob
from mpips.job.settings import Job
from mpips.plan.roles import Roles
from mpips.schema import BatchLayout

_SMALL_GROUP_ROWS = 16
_LARGE_GROUP_ROWS = 64
NEGATIVES_GROUP_ROWS = 256
"""The default where the other rows of a group are a row's negatives."""
_MOST_NEGATIVES_GROUP_ROWS = 1 << 14
"""The logits of one such group take a gigabyte."""

_CPU_PIECES_PER_BOUNDARY = 4
"""Micro-batches per rank and boundary between stages: enough that filling and draining take a small share of a step."""
_GPU_PIECES_PER_BOUNDARY = 2
"""Fewer than on CPUs, because on a GPU each micro-batch costs a round of kernel launches, whatever its size."""


def batch_layout(model: Graph, job: Job) -> BatchLayout:
    """Return how a step's rows are divided: as the job says, or else by default. Raises JobError."""
    roles = Roles.of(job.layout)
    batch_size = job.train.batch_size
    group_rows = _group_rows(model, job)
    groups = BatchLayout(batch_size, group_rows).groups
    micro_batches = job.layout.micro_batches or min(_wanted_micro_batches(roles, groups), groups)

    pieces = min(micro_batches, groups)
    trainers = len(roles.trainers)
    if job.train.mode == "async" and pieces < trainers:
        cause = "train.batch_size" if groups < trainers else "layout.micro_batches"
        raise JobError(
            f'train.mode = "async" needs rows for each of the {trainers} trainers, but a step has only '
            f"{pieces} pieces. Raise {cause}."
        )
    return BatchLayout(batch_size, group_rows, micro_batches)


def _group_rows(model: Graph, job: Job) -> int:
    if model.of_kind("in_batch_softmax"):
        return _negatives_group_rows(job)
    has_batch_norm = bool(model.of_kind("batch_norm"))
    # A defense hides a row among its group. In a small group, a row's own gradient too often sets the noise's scale.
    has_defense = isinstance(job, PartyJob) and job.federation.adds_gradient_noise
    default = _LARGE_GROUP_ROWS if has_batch_norm or has_defense else _SMALL_GROUP_ROWS
    group_rows = job.train.group_rows or default
    if has_batch_norm and min(job.train.batch_size, group_rows) < 2:
        raise JobError("Batch norm needs train.batch_size and train.group_rows of at least 2.")
    return group_rows


def _negatives_group_rows(job: Job) -> int:
    group_rows = min(job.train.group_rows or NEGATIVES_GROUP_ROWS, job.train.batch_size)
    reason = "An in-batch softmax compares each row with all others of its group"
    if group_rows < 2:
        raise JobError(f"{reason}, so it needs train.batch_size and train.group_rows of at least 2.")
    if group_rows > _MOST_NEGATIVES_GROUP_ROWS:
        raise JobError(
            f"{reason}, so train.group_rows can be at most {_MOST_NEGATIVES_GROUP_ROWS:,}, and not {group_rows:,}. "
            "Lower it; train.batch_size may stay."
        )
    return group_rows


def _wanted_micro_batches(roles: Roles, groups: int) -> int:
    """Return the number of micro-batches that keeps the ranks busy, in a step of so many groups."""
    replica_counts = [len(ranks) for ranks in roles.stages]
    boundaries = len(replica_counts) - 1
    if not boundaries:
        return len(roles.trainers)

    per_boundary = _GPU_PIECES_PER_BOUNDARY if "gpu" in roles.devices else _CPU_PIECES_PER_BOUNDARY
    enough = max(replica_counts) * per_boundary * boundaries

    # A common multiple gives all ranks of a stage the same number. If it is too large, only the widest stage is even.
    multiple = math.lcm(*replica_counts)
    if multiple > min(groups, 2 * enough):
        multiple = max(replica_counts)

    rounded_up = math.ceil(enough / multiple) * multiple
    if rounded_up <= groups:
        return rounded_up
    if multiple <= groups:
        return groups // multiple * multiple
    return groups
