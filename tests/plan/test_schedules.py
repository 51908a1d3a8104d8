"""The schedules, and the simulator that checks them."""

import dataclasses

import pytest

from mpips import block, nn
from mpips.plan.simulator import Deadlock
from tests.support import paper


def chain(x):
    h = nn.linear(nn.flatten(nn.embedding(x.sparse, 2)), 500)
    for name in ("a", "b"):
        with block(name):
            h = nn.linear(nn.relu(h), 500)
    return nn.sum(h)


def planned(micro_batches, schedule="1f1b", ranks=(1, 1, 1), pservers=0):
    workers = [{"ranks": count, "blocks": name} for count, name in zip(ranks[1:], "ab", strict=True)]
    layout = {"trainers": ranks[0], "pservers": pservers, "workers": workers, "schedule": schedule}
    sizes = {"train.batch_size": 60 * micro_batches, "layout.micro_batches": micro_batches}
    return paper.plan_of(chain, {"layout": layout} | sizes)


def held(plan):
    """For each rank, the simulator's count of live micro-batches, and the slots that its program really takes."""
    slots = [len({each.slot for each in program if each.kind == "forward"}) for program in plan.train.programs]
    return list(plan.simulate(plan.train).live), slots


@pytest.mark.parametrize("ranks", [(1, 1, 1), (2, 3, 2)])
def test_1f1b_holds_no_more_for_more_micro_batches(ranks):
    assert held(planned(24, ranks=ranks)) == held(planned(48, ranks=ranks)) == held(planned(96, ranks=ranks))


def test_1f1b_holds_one_micro_batch_for_each_stage_to_come():
    assert held(planned(24))[0] == [3, 2, 1]


@pytest.mark.parametrize("count", [1, 6, 24])
def test_fthenb_holds_every_micro_batch(count):
    assert held(planned(count, "fthenb")) == ([count] * 3, [count] * 3)


@pytest.mark.parametrize("schedule", ["1f1b", "fthenb"])
def test_more_micro_batches_leave_less_idle_time(schedule):
    one, many = (plan.simulate(plan.train).idle for plan in (planned(1, schedule), planned(48, schedule)))
    assert one[1] > 0.3 and many[1] < 0.1


def without(kind, j=None):
    return lambda program: [each for each in program if (each.kind, each.micro_batch) != (kind, j)]


def backward_at_once(program):
    """Waits for the first gradient before it opens the second micro-batch."""
    return sorted(program, key=lambda each: (each.kind != "await", each.micro_batch is None, each.micro_batch or 0))


def one_slot(program):
    return [dataclasses.replace(each, slot=0) for each in program]


@pytest.mark.parametrize(
    ("rank", "damage", "message"),
    [
        (3, without("backward", 2), r"rank 2 \(worker\) is at backward\(2\) .* waits for backward\(2\) .* stage 2"),
        (2, without("forward", 0), r"rank 3 \(worker\) is at forward\(0\)"),
        (0, backward_at_once, r"rank 0 \(trainer\) is at backward\(0\)"),
        (2, one_slot, r"rank 2 \(worker\) is at open\(1\)"),
        (0, without("push"), r"rank 1 \(pserver\) is at apply"),
        (1, without("serve"), r"rank 0 \(trainer\) is at await"),
        (3, lambda program: program[::-1], r"rank 3 \(worker\)"),
    ],
)
def test_the_simulator_catches_a_broken_schedule(rank, damage, message):
    plan = planned(4, pservers=1)
    programs = [tuple(damage(program)) if n == rank else program for n, program in enumerate(plan.train.programs)]
    with pytest.raises(Deadlock, match=message):
        plan.simulate(dataclasses.replace(plan.train, programs=tuple(programs)))


def test_ranks_without_rows_are_warned_of():
    assert planned(2, ranks=(1, 3, 2)).warnings == [
        "A step has only 2 pieces, so 1 of the 3 workers of stage 1 get no rows. "
        "Raise layout.micro_batches, or use fewer ranks."
    ]
