"""Each rank's instructions for one step."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mpips.plan import schedules
from mpips.plan.roles import Roles
from mpips.plan.stages import Stage, crossings


@dataclass(frozen=True)
class Instruction:
    """One thing that a rank does.

    A trainer:  request (read a step's rows, send their ids), await (the table rows), push (their gradients).
    A shard:    resolve (find the requested ids), serve (send the rows), apply (update them).
    A stage:    open (take a slot, post its receives), forward, backward, finish; then
                reduce (start summing dense gradients), share (get the new weights), log (the loss).
    An owner of dense parameters, be it a replica or a pserver: reduce, clip, update.
    A party's rank 0: cross (from now on, relay the step's messages to and from other parties).
    """

    kind: str
    ahead: int = 0
    """The instruction works on the step this far ahead of the current one."""
    micro_batch: int | None = None
    slot: int = 0

    def __str__(self) -> str:
        if self.micro_batch is not None:
            return f"{self.kind}({self.micro_batch})"
        return f"{self.kind}+{self.ahead}" if self.ahead else self.kind


Program = tuple[Instruction, ...]


def turns(program: Program, steps: int) -> Iterator[tuple[int, int]]:
    """(instruction's index, step) in the order that they run over `steps` steps.

    The first turns only look ahead, and the last ones no longer do, so nothing is left in flight.
    """
    return itertools.chain.from_iterable(
        [(index, turn + each.ahead) for index, each in enumerate(program) if 0 <= turn + each.ahead < steps]
        for turn in range(-max((each.ahead for each in program), default=0), steps)
    )


def steps_in_flight(program: Program, kind: str) -> int:
    """How many steps' buffers the instruction that starts a step's work must rotate through."""
    return 1 + max(each.ahead for each in program if each.kind == kind)


def build(
    roles: Roles,
    stages: Sequence[Stage],
    *,
    micro_batches: int,
    schedule: str,
    training: bool,
    staleness: int = 0,
    clip: bool = False,
    pservers_own: bool = False,
) -> tuple[Program, ...]:
    """The program of each rank."""
    # Rows for step k + 1 + staleness are served right after step k is applied, and that is all staleness is.
    request = Instruction("request", 2 + staleness)
    resolve, serve = (Instruction(kind, 1 + staleness) for kind in ("resolve", "serve"))
    shard_work = [Instruction("apply")] * training + [serve]
    reduce = [Instruction("reduce")] * training
    owning = ([Instruction("clip")] * clip + [Instruction("update")]) * training
    update = owning * (not pservers_own) + [Instruction("share"), Instruction("log")] * training

    programs = dict.fromkeys(roles.pservers, (*reduce * pservers_own, resolve, *shard_work, *owning * pservers_own))
    lags = schedules.lags(schedule, stages, [len(ranks) for ranks in roles.stages], micro_batches)
    for stage, ranks, lag in zip(stages, roles.stages, lags, strict=True):
        for replica, rank in enumerate(ranks):
            passes = _passes(stage, schedules.order(range(replica, micro_batches, len(ranks)), lag))
            if rank not in roles.trainers:
                programs[rank] = (*passes, *reduce, *update)
                continue
            # The shards start on the gradients while the last weight gradients are still being computed.
            passes[-1:-1] = [Instruction("push")] * training
            passes += reduce
            # Looking ahead fills the time that a trainer would wait: for the pipeline, or else for its peers,
            # of which it needs first the gradients and then the rows.
            is_shard = rank in roles.shards
            if schedules.waits_for_return(stage):
                idle = next((at for at, each in enumerate(passes) if each.kind == "backward"), len(passes))
                passes[idle:idle] = [request, *[resolve] * is_shard]
                passes += shard_work * is_shard
            else:
                passes += [*[resolve, *shard_work] * is_shard, request]
            programs[rank] = (Instruction("await"), *passes, *update)
    if crossings(stages):
        programs[0] = (Instruction("cross"), *programs[0])
    return tuple(programs[rank] for rank in range(roles.size))


def _passes(stage: Stage, order: schedules.Order) -> list[Instruction]:
    """Gives micro-batches their slots, and opens each one a turn early so that it arrives during the one before."""
    mine = [j for kind, j in order if kind == "forward"]
    live = max(itertools.accumulate(1 if kind == "forward" else -1 for kind, _ in order), default=0)
    early = int(bool(stage.inbound or stage.outbound))
    slots = live + 2 * early  # One more is arriving, and one more is still being sent.
    turn_of = {j: turn for turn, j in enumerate(mine)}

    def instruction(kind: str, j: int) -> Instruction:
        return Instruction(kind, micro_batch=j, slot=turn_of[j] % slots)

    passes = [instruction("open", j) for j in mine[:early]]
    for kind, j in order:
        if kind == "forward":
            passes += [instruction("open", coming) for coming in mine[turn_of[j] + early :][:1]]
            passes.append(instruction("forward", j))
        else:
            passes += [instruction("backward", j), instruction("finish", j)]
    return passes
