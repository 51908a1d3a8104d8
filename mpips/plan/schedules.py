"""The order in which a rank takes its micro-batches forward and backward.

Every pass gets a time on one clock that all ranks share: forward j at j, and backward j at j plus
its stage's lag. A pass only ever waits for passes that are not later, and a stage's lag exceeds
that of every stage that it feeds, so each rank can sort its own passes and no two wait for each other.
"""

import functools
from collections.abc import Sequence

from mpips.plan.roles import BORDER
from mpips.plan.stages import Stage

Order = list[tuple[str, int]]
"""("forward" or "backward", micro-batch), in turn."""


def lags(schedule: str, stages: Sequence[Stage], ranks: Sequence[int], micro_batches: int) -> list[int]:
    """By how many micro-batches each stage's backward passes trail its forward passes."""

    @functools.cache
    def downstream(stage: int) -> int:
        """The micro-batches that keep all later stages busy, in whole turns of this one's ranks."""
        targets = [link.target for link in stages[stage].outbound if link.needed_by == "forward"]
        # Another party's layout is not known. It may need a whole step's values before it returns a gradient.
        needs = (micro_batches if target == BORDER else downstream(target) + ranks[target] for target in targets)
        in_flight = max(needs, default=0)
        return -(-in_flight // ranks[stage]) * ranks[stage]

    if schedule == "fthenb":
        return [micro_batches + downstream(stage) for stage in range(len(stages))]
    return [downstream(number) if waits_for_return(stage) else 0 for number, stage in enumerate(stages)]


def waits_for_return(stage: Stage) -> bool:
    return any(link.needed_by == "backward" for link in stage.inbound)


def order(micro_batches: Sequence[int], lag: int) -> Order:
    timed = [(j, 0, "forward", j) for j in micro_batches] + [(j + lag, 1, "backward", j) for j in micro_batches]
    return [(kind, j) for _, _, kind, j in sorted(timed)]
