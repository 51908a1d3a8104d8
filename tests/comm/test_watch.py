"""Deadlines, roll calls and failures, among ranks that are objects in this process."""

from unittest.mock import Mock

import numpy as np
import pytest

from mpips.comm import watch as watch_module
from mpips.comm.control import Answer, Failed, Reported, RollCall
from mpips.comm.messages import Messages, Pending
from mpips.comm.watch import Watch
from mpips.errors import JobError, RankError
from tests.comm import fakes

pytestmark = pytest.mark.usefixtures("fake_mpi")


@pytest.fixture(autouse=True)
def short_roll_calls(monkeypatch):
    monkeypatch.setattr(watch_module, "ROLL_CALL_SECONDS", 0.2)


def watch_of(network, rank):
    communicator = network.ranks[rank]
    watch = Watch(communicator, Messages(communicator))
    watch.timeout = 0.01
    watch.report = Mock()
    return watch


def never(peer=None):
    return Pending(peer, np.zeros(1))


def test_a_wait_does_its_chores_empties_its_list_and_is_timed():
    watch = Watch(None, Messages(None))
    chore = Mock()
    watch.chores.append(chore)
    pending = [Pending.until(lambda: chore.call_count >= 5), Pending.until(lambda: chore.call_count >= 2)]
    watch.wait(pending, "the chores")
    assert pending == []
    assert chore.call_count == 5
    assert watch.waited > 0


def test_nudges_in_quick_succession_poke_once(monkeypatch):
    monkeypatch.setattr(watch_module, "_SECONDS_BETWEEN_NUDGES", 1000)
    watch = Watch(None, Messages(None))
    chore = Mock()
    watch.chores.append(chore)
    watch.nudge()
    watch.nudge()
    assert chore.call_count == 1


def test_every_nudge_tries_a_deferred_action(monkeypatch):
    monkeypatch.setattr(watch_module, "_SECONDS_BETWEEN_NUDGES", 1000)
    watch = Watch(None, Messages(None))
    action = Mock()
    watch.defer(Mock(side_effect=[False, True]), action)
    watch.nudge()
    assert not action.called
    watch.nudge()
    assert action.called


def test_a_single_rank_gives_up_at_the_deadline():
    watch = Watch(None, Messages(None))
    watch.timeout = 0.01
    with pytest.raises(RankError) as raised:
        watch.wait([never()], "its rows")
    assert str(raised.value) == "No rank made progress for 0.01 s (train.timeout): rank 0 was waiting for its rows."


def test_a_roll_call_names_the_silent_rank_and_the_unfinished_peers():
    network = fakes.Network(4)
    watch = watch_of(network, 0)
    watch.chores += [watch_of(network, 1).poke, watch_of(network, 3).poke]
    arrived = Pending(3, np.zeros(1), done=True)
    with pytest.raises(RankError) as raised:
        watch.wait([arrived, never(peer=1)], "rows")
    assert str(raised.value) == (
        "rank 2 stalled, and did not answer after 0.01 s (train.timeout): rank 0 was waiting for rows (rank 1)."
    )


def test_only_four_silent_ranks_are_named():
    with pytest.raises(RankError, match=r"^rank 1, rank 2, rank 3, rank 4 and 2 more stalled"):
        watch_of(fakes.Network(7), 0).wait([never()], "rows")


def test_a_wait_outlasts_its_timeout_while_another_rank_is_at_work():
    network = fakes.Network(2)
    watch = watch_of(network, 0)
    roll_calls = []

    def answer_as_busy():
        for message in network.take_objects(1):
            roll_calls.append(message)
            network.ranks[1].isend(Answer(1, stuck_on=None), 0)

    watch.chores.append(answer_as_busy)
    watch.wait([Pending.until(lambda: len(roll_calls) == 3)], "a slow rank")
    assert roll_calls == [RollCall(0)] * 3


def test_a_deadlock_lists_what_each_rank_waits_for():
    network = fakes.Network(2)
    watch = watch_of(network, 0)

    def answer_as_stuck():
        if network.take_objects(1):
            network.ranks[1].isend(Answer(1, "rank 1 was waiting for ids"), 0)

    watch.chores.append(answer_as_stuck)
    with pytest.raises(RankError, match=r"progress .*: rank 0 was waiting for rows; rank 1 was waiting for ids\.$"):
        watch.wait([never()], "rows")


@pytest.mark.parametrize(("timeout", "stuck_on"), [(1000, None), (0, "rank 1 was waiting for ids")])
def test_a_waiting_rank_counts_as_stuck_only_after_half_its_timeout(timeout, stuck_on):
    network = fakes.Network(2)
    watch = watch_of(network, 1)
    watch.timeout = timeout
    network.ranks[0].isend(RollCall(0), 1)
    watch.wait([Pending.until(network.ranks[0].Iprobe)], "ids")
    assert network.take_objects(0) == [Answer(1, stuck_on)]


def test_a_failure_is_relayed_to_rank_0_which_raises_it():
    network = fakes.Network(2)
    with pytest.raises(fakes.Aborted):
        watch_of(network, 1).fail(JobError("a bad row"))
    with pytest.raises(JobError, match="a bad row"):
        watch_of(network, 0).wait([never()], "rows")


def test_rank_0_reports_its_failure_and_aborts_with_its_status():
    watch = watch_of(fakes.Network(2), 0)
    error = JobError("a bad row")
    with pytest.raises(fakes.Aborted) as aborted:
        watch.fail(error)
    watch.report.assert_called_once_with(error)
    assert aborted.value.args == (2,)


def test_if_rank_0_is_deaf_only_the_first_rank_to_give_up_reports():
    network = fakes.Network(3)
    watches = [watch_of(network, rank) for rank in (1, 2, 0)]
    for watch in watches:
        with pytest.raises(fakes.Aborted):
            watch.fail(RankError("a crash"))
    assert [watch.report.call_count for watch in watches] == [1, 0, 0]


def test_a_failing_rank_still_answers_the_roll():
    network = fakes.Network(2)
    network.ranks[0].isend(RollCall(0), 1)
    with pytest.raises(fakes.Aborted):
        watch_of(network, 1).fail(RankError("a crash"))
    failure, *others = network.take_objects(0)
    assert isinstance(failure, Failed)
    assert others == [Answer(1, None), Reported(1)]
