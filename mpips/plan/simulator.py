"""Runs the ranks' programs on paper: proves that they finish, and predicts idle time and live activations.

No send is taken to be buffered: a buffer is free only once every receiver has asked for its content.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mpips.plan.programs import Instruction, Program, steps_in_flight, turns
from mpips.plan.roles import BORDER, Roles
from mpips.plan.stages import Stage

Event = tuple[str, int, int, int | None]
"""An instruction's kind, its step, and the stage and micro-batch of those that have them."""
_ALL, _PSERVERS = -1, -2


class Deadlock(Exception):
    """Some ranks wait for what no rank will do."""


@dataclass(frozen=True)
class Span:
    rank: int
    instruction: Instruction
    step: int
    start: float
    end: float


@dataclass(frozen=True)
class Simulation:
    step_seconds: float
    timeline: tuple[Span, ...]
    """One step in the steady state, from time 0."""
    idle: tuple[float, ...]
    """The share of a step that each rank waits."""
    live: tuple[int, ...]
    """The most micro-batches that each rank holds between their forward and their backward pass."""


def simulate(
    roles: Roles,
    stages: Sequence[Stage],
    programs: Sequence[Program],
    replicated: Sequence[tuple[int, ...]],
    seconds: Callable[[int, Instruction], float],
) -> Simulation:
    """`replicated` has the sets of stages that share dense parameters. Raises Deadlock."""
    ahead = max(each.ahead for program in programs for each in program)
    steps, shown = 2 * ahead + 2, ahead
    exporting = [
        (link.source, each.micro_batch)
        for stage, ranks in zip(stages, roles.stages, strict=True)
        for link in stage.outbound
        if link.target == BORDER and link.sent_after == "forward"
        for rank in ranks
        for each in programs[rank]
        if each.kind == "forward"
    ]
    walks = [_walk(rank, roles, stages, each, replicated, exporting, steps) for rank, each in enumerate(programs)]
    missing = Counter(event for walk in walks for _, _, _, event in walk)
    for kind, ranks in (("request", roles.trainers), ("push", roles.trainers), ("serve", roles.shards)):
        missing.update(
            {(kind, step, _ALL, None): len(ranks) - missing[kind, step, _ALL, None] for step in range(steps)}
        )

    happened: dict[Event, float] = {}
    latest: dict[Event, float] = defaultdict(float)
    waiting: dict[Event, list[int]] = defaultdict(list)
    at, clock, spans = [0] * len(walks), [0.0] * len(walks), []
    ready = list(range(len(walks)))
    while ready:
        rank = ready.pop()
        while at[rank] < len(walks[rank]):
            instruction, step, needs, event = walks[rank][at[rank]]
            if (blocker := next((need for need in needs if need not in happened), None)) is not None:
                waiting[blocker].append(rank)
                break
            start = max([clock[rank], *(happened[need] for need in needs)])
            clock[rank] = start + seconds(rank, instruction)
            spans.append(Span(rank, instruction, step, start, clock[rank]))
            at[rank] += 1
            latest[event] = max(latest[event], clock[rank])
            missing[event] -= 1
            if not missing[event]:
                happened[event] = latest[event]
                ready += waiting.pop(event, [])
    if waiting:
        stuck = sorted((rank, event) for event, ranks in waiting.items() for rank in ranks)
        raise Deadlock("\n".join(_explain(rank, roles, walks[rank][at[rank]], event) for rank, event in stuck))
    return _measure(spans, shown, programs)


_Turn = tuple[Instruction, int, list[Event], Event]


def _walk(
    rank: int,
    roles: Roles,
    stages: Sequence[Stage],
    program: Program,
    replicated: Sequence[tuple[int, ...]],
    exporting: Sequence[tuple[int, int | None]],
    steps: int,
) -> list[_Turn]:
    """Each instruction that the rank runs, with its step, what it waits for, and the event that it is part of.

    Another party is taken to answer as late as it may: after all the forward passes that are `exporting` to it.
    """
    number = _PSERVERS if rank in roles.pservers else roles.stage(rank) or 0
    stage = stages[max(number, 0)]
    holder: dict[int, tuple[int, int | None]] = {}
    partners = sorted({other for group in replicated if number in (*group, _PSERVERS) for other in group})
    owners = partners if any(each.kind == "update" for each in program) else [_PSERVERS] * bool(partners)

    def far_end(kind: str, step: int, other: int, j: int | None) -> Event:
        return ("cross", step, _ALL, None) if other == BORDER else (kind, step, other, j)

    def needs(instruction: Instruction, step: int) -> Iterator[Event]:
        kind, j = instruction.kind, instruction.micro_batch
        if kind == "request" and step >= (ring := steps_in_flight(program, "request")):
            yield "resolve", step - ring, _ALL, None
        for waiter, awaited in (("resolve", "request"), ("await", "serve"), ("apply", "push")):
            if kind == waiter:
                yield awaited, step, _ALL, None
        if kind == "open":
            if instruction.slot in holder:
                old_step, old = holder[instruction.slot]
                yield "finish", old_step, number, old
                yield from (far_end("open", old_step, link.target, old) for link in stage.outbound)
            holder[instruction.slot] = step, j
        for phase, previous in (("forward", "open"), ("backward", "forward"), ("finish", "backward")):
            if kind == phase:
                yield previous, step, number, j
                for link in (link for link in stage.inbound if link.needed_by == kind):
                    yield far_end(link.sent_after, step, link.source, j)
                    if link.source == BORDER:
                        yield from (("forward", step, *each) for each in exporting)
        if kind in ("clip", "update"):
            everyone = kind == "clip"
            yield from (("reduce", step, other, None) for other in (range(len(stages)) if everyone else partners))
        if kind == "share":
            yield from (("update", step, other, None) for other in owners)

    def event(instruction: Instruction, step: int) -> Event:
        by_stage = instruction.micro_batch is not None or instruction.kind in ("reduce", "update")
        return instruction.kind, step, number if by_stage else _ALL, instruction.micro_batch

    return [
        (program[index], step, list(dict.fromkeys(needs(program[index], step))), event(program[index], step))
        for index, step in turns(program, steps)
    ]


def _explain(rank: int, roles: Roles, turn: _Turn, event: Event) -> str:
    kind, step, stage, j = event
    what = f"{kind}{'' if j is None else f'({j})'} of step {step}{'' if stage < 0 else f' in stage {stage}'}"
    return f"{roles.name(rank)} is at {turn[0]} of step {turn[1]}, and waits for {what}"


def _measure(spans: Sequence[Span], shown: int, programs: Sequence[Program]) -> Simulation:
    start, end = (
        min(s.start for s in spans if s.instruction.kind == "await" and s.step == k) for k in (shown, shown + 1)
    )
    timeline = [
        Span(span.rank, span.instruction, span.step - shown, span.start - start, span.end - start)
        for span in spans
        if span.step - span.instruction.ahead == shown
    ]
    busy = [0.0] * len(programs)
    for span in timeline:
        busy[span.rank] += span.end - span.start
    period = max(end - start, *busy)
    live = []
    for program in programs:
        held = most = 0
        for instruction in program:
            held += {"forward": 1, "finish": -1}.get(instruction.kind, 0)
            most = max(most, held)
        live.append(most)
    return Simulation(period, tuple(timeline), tuple(1 - time / period if period else 0 for time in busy), tuple(live))
