"""Messages to a rank itself and to other ranks, and the bytes that teams count."""

from unittest.mock import Mock

import numpy as np
import pytest

from mpips.comm.messages import Messages, PairSum, Pending, Team
from mpips.kernels.ragged import Ragged
from tests.comm import fakes

TAG = 5


@pytest.fixture
def pair(fake_mpi):
    return [Messages(communicator) for communicator in fakes.Network(2).ranks]


def test_a_send_to_self_keeps_its_buffer_until_the_receive_is_posted():
    messages = Messages(None)
    sent = messages.send(0, TAG, np.arange(3))
    assert not sent.test()
    received = messages.receive(0, TAG, np.zeros(3, int))
    assert sent.test() and received.test()
    assert received.buffer.tolist() == [0, 1, 2]


def test_messages_to_self_keep_their_order_within_a_tag_and_ignore_other_tags():
    messages = Messages(None)
    other = messages.receive(0, TAG + 1, np.zeros(1))
    receives = [messages.receive(0, TAG, np.zeros(1)) for _ in range(2)]
    messages.send(0, TAG, np.array([1.0]))
    messages.send(0, TAG, np.array([2.0]))
    assert [receive.buffer.item() for receive in receives] == [1, 2]
    assert not other.test()


@pytest.mark.parametrize("length", [0, 7])
def test_an_unsized_message_to_self_resizes_its_buffer(length):
    messages = Messages(None)
    received = messages.receive_unsized(0, TAG, Ragged(np.int64, np.zeros))
    messages.send(0, TAG, np.arange(length))
    assert received.test()
    assert received.buffer.array.tolist() == list(range(length))


def test_only_messages_to_other_ranks_are_counted(pair):
    sender, _ = pair
    sender.send(0, TAG, np.zeros(100, np.float32))
    sender.send(1, TAG, np.zeros(3, np.float32))
    sender.send(1, TAG, np.zeros(2, np.float32))
    sender.send(1, TAG + 1, np.zeros(1, np.float64))
    assert sender.bytes_sent == {TAG: 20, TAG + 1: 8}
    assert sender.count == 3


def test_a_receive_from_another_rank_finishes_once_and_stays_finished(pair):
    sender, receiver = pair
    received = receiver.receive(0, TAG, np.zeros(2))
    assert received.peer == 0 and not received.test()
    sender.send(1, TAG, np.array([1.0, 2.0]))
    sender.send(1, TAG, np.array([3.0, 4.0]))
    assert received.test() and received.test()
    assert received.buffer.tolist() == [1, 2]


def test_unsized_receives_start_at_a_match_and_in_order(pair):
    sender, receiver = pair
    receives = [receiver.receive_unsized(0, TAG, Ragged(np.int32, np.zeros)) for _ in range(3)]
    sender.send(1, TAG, np.array([1, 2, 3], np.int32))
    sender.send(1, TAG, np.array([], np.int32))
    assert not any(receive.test() for receive in receives)

    receiver.match()
    assert [receive.test() for receive in receives] == [True, True, False]

    sender.send(1, TAG, np.array([4], np.int32))
    receiver.match()
    assert receives[2].test()
    assert [receive.buffer.array.tolist() for receive in receives] == [[1, 2, 3], [], [4]]


def test_a_condition_is_not_asked_again_once_it_has_held():
    pending = Pending.until(Mock(side_effect=[False, True]))
    assert [pending.test() for _ in range(3)] == [False, True, True]


def test_a_team_of_one_sums_at_once_and_sends_nothing():
    team = Team(None)
    assert team.sum(np.ones(4)).test()
    assert team.bytes_sent == 0


@pytest.mark.usefixtures("fake_mpi")
def test_two_ranks_add_each_others_buffers_once():
    teams = [Team(communicator) for communicator in fakes.Network(2).ranks]
    buffers = [np.array([1.0, 2.0]), np.array([10.0, 20.0])]
    first, second = (PairSum(team, buffer) for team, buffer in zip(teams, buffers, strict=True))
    for expected in ([11, 22], [22, 44]):
        early = first.start()
        assert not early.test()
        late = second.start()
        assert early.test() and late.test() and early.test()
        assert [buffer.tolist() for buffer in buffers] == [expected, expected]
    assert [team.bytes_sent for team in teams] == [2 * 16, 2 * 16]


@pytest.mark.usefixtures("fake_mpi")
class TestRankOneOfFour:
    COUNTS = (4, 2, 1, 1)

    @pytest.fixture
    def team(self):
        return Team(Mock(rank=1, size=4))

    def test_a_sum_sends_the_other_ranks_share_twice(self, team):
        buffer = np.zeros(8, np.float32)
        team.sum(buffer)
        team.communicator.Iallreduce.assert_called_once_with(fakes.MPI.IN_PLACE, buffer)
        assert team.bytes_sent == 2 * 6 * 4

    def test_summing_slices_sends_all_but_the_own_slice(self, team):
        team.sum_slices(np.zeros(8, np.float32), np.zeros(2, np.float32), self.COUNTS)
        assert team.bytes_sent == 6 * 4

    def test_sharing_slices_sends_the_own_slice_to_each_other_rank(self, team):
        team.share_slices(np.zeros(8, np.float64), self.COUNTS)
        assert team.bytes_sent == 3 * 2 * 8
