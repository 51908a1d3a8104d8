"""What each instruction waits for.

No send is taken to be buffered: a buffer is free only once every receiver has asked for its content.

A GPU trainer sends its ids only once the GPU has made them distinct, during whichever wait comes next. It cannot be
stuck with unsent ids, so here they leave at the end of REQUEST, as a CPU trainer's do.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mpips.plan.instructions import Instruction, Kind, Program, steps_in_flight
from mpips.plan.plan import Pass, Plan
from mpips.plan.roles import BORDER, Roles
from mpips.plan.stages import Stage

_NO_STAGE = -1
"""The stage of an event that belongs to no one stage."""
_PSERVERS = -2
"""Stands for the pservers, as if they were a stage."""

_ANSWERS = {Kind.RESOLVE: Kind.REQUEST, Kind.AWAIT: Kind.SERVE, Kind.APPLY: Kind.PUSH}
"""For each instruction that receives a message about tables: the instruction that sends the message."""
_FOLLOWS = {Kind.FORWARD: Kind.OPEN, Kind.BACKWARD: Kind.FORWARD, Kind.FINISH: Kind.BACKWARD}
"""For each phase: what the micro-batch must have gone through before."""
_ONCE_PER_STAGE = (Kind.REDUCE, Kind.UPDATE)


class Event(NamedTuple):
    """Something that happens once in each step. It has happened once all ranks that take part have done their part."""

    kind: Kind
    stage: int = _NO_STAGE
    micro_batch: int | None = None

    def in_words(self, step: int) -> str:
        text = f"{Instruction(self.kind, micro_batch=self.micro_batch)} of step {step}"
        if self.stage in (_NO_STAGE, _PSERVERS):
            return text
        return f"{text} in stage {self.stage}"


class Need(NamedTuple):
    """An event that an instruction waits for, in the instruction's own step or an earlier one."""

    event: Event
    steps_back: int = 0


class Wait(NamedTuple):
    """For one instruction: the event that it is part of, and what it waits for."""

    event: Event
    needs: list[Need]


def table_senders(roles: Roles) -> dict[Event, int]:
    """Return how many ranks must send each message about tables, whether or not their programs do."""
    return {
        Event(Kind.REQUEST): len(roles.trainers),
        Event(Kind.PUSH): len(roles.trainers),
        Event(Kind.SERVE): len(roles.shards),
    }


def waits_by_rank(plan: Plan, pass_: Pass) -> list[list[Wait]]:
    """Return the wait of each instruction of each rank."""
    exports = _export_needs(plan.roles, pass_)
    waits = []
    for rank, program in enumerate(pass_.programs):
        stage = plan.roles.stage(rank)
        rules = _RankRules(plan, pass_.stages, _PSERVERS if stage is None else stage, program, exports)
        waits.append([rules.next_wait(instruction) for instruction in program])
    return waits


def _export_needs(roles: Roles, pass_: Pass) -> list[Need]:
    """Return the step's forward passes that send to another party."""
    needs = []
    for number, stage in enumerate(pass_.stages):
        if not any(link.target == BORDER and link.sent_after == Kind.FORWARD for link in stage.outbound):
            continue
        for rank in roles.stages[number]:
            for instruction in pass_.programs[rank]:
                if instruction.kind == Kind.FORWARD:
                    needs.append(Need(Event(Kind.FORWARD, number, instruction.micro_batch)))
    return needs


class _SlotHolder(NamedTuple):
    """The micro-batch that last took a buffer slot."""

    micro_batch: int | None
    steps_back: int


class _RankRules:
    """Works out what one rank's instructions wait for. It must be given them in the program's order."""

    def __init__(
        self, plan: Plan, stages: Sequence[Stage], stage_number: int, program: Program, exports: Sequence[Need]
    ) -> None:
        self._stages = stages
        self._stage_number = stage_number
        self._program = program
        self._exports = exports
        self._shards_on_gpus = plan.roles.shards_on_gpus

        # When a step begins, each buffer slot is held by the last micro-batch that took it in the step before.
        self._slot_holders = {
            instruction.slot: _SlotHolder(instruction.micro_batch, steps_back=1)
            for instruction in program
            if instruction.kind == Kind.OPEN
        }

        sharing: set[int] = set()
        for users in plan.parameters:
            if stage_number == _PSERVERS or stage_number in users:
                sharing.update(users)
        self._sharing_stages = sorted(sharing)
        """The stages that have a dense parameter in common with this rank."""

    def next_wait(self, instruction: Instruction) -> Wait:
        if instruction.micro_batch is not None or instruction.kind in _ONCE_PER_STAGE:
            event = Event(instruction.kind, self._stage_number, instruction.micro_batch)
        else:
            event = Event(instruction.kind)
        return Wait(event, self._needs(instruction))

    def _needs(self, instruction: Instruction) -> list[Need]:
        kind = instruction.kind
        if kind in _FOLLOWS:
            return self._phase_needs(kind, instruction.micro_batch)
        if kind in _ANSWERS:
            return [Need(Event(_ANSWERS[kind]))]
        if kind == Kind.OPEN:
            return self._take_slot(instruction)
        if kind == Kind.REQUEST:
            return self._request_needs()
        if kind == Kind.CLIP:
            return [Need(Event(Kind.REDUCE, stage)) for stage in range(len(self._stages))]
        if kind == Kind.UPDATE:
            return [Need(Event(Kind.REDUCE, stage)) for stage in self._sharing_stages]
        if kind == Kind.SHARE:
            return [Need(Event(Kind.UPDATE, stage)) for stage in self._owner_stages()]
        return []

    def _request_needs(self) -> list[Need]:
        """Return what frees the buffers that a request reuses: the shards have taken its ids and its gradients.

        A shard posts the receives of gradients in RESOLVE, or on a GPU in SERVE. A CPU trainer needs the gradients'
        buffer only in AWAIT, so for it this errs on the safe side.
        """
        steps_back = steps_in_flight(self._program, Kind.REQUEST)
        needs = [Need(Event(Kind.RESOLVE), steps_back)]
        if self._shards_on_gpus:
            needs.append(Need(Event(Kind.SERVE), steps_back))
        return needs

    def _phase_needs(self, phase: Kind, micro_batch: int | None) -> list[Need]:
        """Return what a phase waits for: the phase before it, and the senders of the links that it needs."""
        needs = [Need(Event(_FOLLOWS[phase], self._stage_number, micro_batch))]
        for link in self._stages[self._stage_number].inbound:
            if link.needed_by != phase:
                continue
            needs.append(Need(_far_end(link.sent_after, link.source, micro_batch)))
            if link.source == BORDER:
                # Another party is taken to answer as late as it may: once it has all that the step sends to it.
                needs += self._exports
        return list(dict.fromkeys(needs))

    def _take_slot(self, instruction: Instruction) -> list[Need]:
        """Hand a buffer slot to an OPEN, and return what frees the slot.

        The micro-batch that held the slot must have finished, and the targets of its links must have posted receives.
        """
        previous, steps_back = self._slot_holders[instruction.slot]
        self._slot_holders[instruction.slot] = _SlotHolder(instruction.micro_batch, steps_back=0)
        needs = [Need(Event(Kind.FINISH, self._stage_number, previous), steps_back)]
        for link in self._stages[self._stage_number].outbound:
            needs.append(Need(_far_end(Kind.OPEN, link.target, previous), steps_back))
        return list(dict.fromkeys(needs))

    def _owner_stages(self) -> list[int]:
        """Return the stages whose ranks update this rank's dense parameters."""
        if not self._sharing_stages:
            return []
        if any(instruction.kind == Kind.UPDATE for instruction in self._program):
            return self._sharing_stages
        return [_PSERVERS]


def _far_end(kind: Kind, stage: int, micro_batch: int | None) -> Event:
    """Return the event at the other end of a link. At the border, that is rank 0's starting to relay."""
    if stage == BORDER:
        return Event(Kind.CROSS)
    return Event(kind, stage, micro_batch)
