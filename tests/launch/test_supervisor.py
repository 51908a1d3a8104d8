"""The supervisor, with this test speaking for the ranks, and idle processes in place of them and of mpiexec."""

import logging
import os
import pickle
import signal
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Client

import pytest

from mpips.comm import signals
from mpips.comm.parent import Greeting, Report
from mpips.errors import JobError
from mpips.federation.lifeline import Lifeline
from mpips.launch import supervisor as supervisor_module
from mpips.launch.stalls import Stalls
from mpips.launch.supervisor import Supervisor


class Launch:
    """A supervisor at work in another thread."""

    def __init__(self, listener, pool, start_process):
        self.scores = []
        self.seconds_for_scores = 0
        stalls = Stalls(3, timeout=60)
        self.supervisor = Supervisor("the task", self._take_scores, 1, stalls, Lifeline())
        self.mpiexec = start_process()
        self.processes = {}
        self._start_process = start_process
        self._address = listener.getsockname()
        self._watching = pool.submit(self.supervisor.watch, listener, self.mpiexec)

    def _take_scores(self, scores):
        time.sleep(self.seconds_for_scores)
        self.scores.append(scores)

    def connect(self, rank):
        """Say hello as a rank, and return its line. Rank 0 also takes the task."""
        self.processes[rank] = self._start_process()
        line = Client(self._address, "AF_UNIX")
        line.send((Report.HELLO, Greeting(rank, self.processes[rank].pid)))
        if rank == 0:
            assert line.poll(30)
            assert pickle.loads(line.recv_bytes()) == "the task"
        return line

    def connect_second(self):
        """Return rank 0's second connection, for logs and scores."""
        return Client(self._address, "AF_UNIX")

    def ended_by_itself(self):
        return self._watching.result(30)


@pytest.fixture
def launch(monkeypatch, start_process):
    monkeypatch.setattr(supervisor_module, "_SECONDS_AFTER_FAILURE", 0.2)
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX) as listener,
        ThreadPoolExecutor(1) as pool,
    ):
        listener.bind(f"{folder}/socket")
        listener.listen()
        launch = Launch(listener, pool, start_process)
        yield launch
        launch.mpiexec.kill()


def test_all_that_the_ranks_sent_is_read_even_after_mpiexec_has_ended(launch):
    with launch.connect(0) as first, launch.connect_second() as second_connection, launch.connect(1) as second:
        second_connection.send((Report.SCORES, [0.5]))
        second_connection.send((Report.SCORES, [0.25]))
        second.send((Report.DONE, None))
        first.send((Report.DONE, "the summary"))
    launch.mpiexec.kill()
    assert launch.ended_by_itself()
    assert launch.scores == [[0.5], [0.25]]
    assert launch.supervisor.results == {0: "the summary", 1: None}
    assert launch.supervisor.error is None and launch.supervisor.vanished_rank is None


def test_scores_that_are_taken_slowly_are_not_cut_off_by_the_limit_on_exiting(launch):
    launch.seconds_for_scores = 0.6
    with launch.connect(0) as line, launch.connect_second() as second_connection:
        for number in range(4):
            second_connection.send((Report.SCORES, [number]))
        line.send((Report.DONE, "the summary"))
        launch.ended_by_itself()
    assert launch.scores == [[0], [1], [2], [3]]


def test_records_are_logged_at_this_processs_level(launch, caplog):
    caplog.set_level(logging.INFO, "mpips")
    caplog.handler.setLevel(logging.DEBUG)
    with launch.connect(0), launch.connect_second() as line:
        for level, text in [(logging.DEBUG, "a detail"), (logging.INFO, "a step")]:
            line.send((Report.LOG, logging.makeLogRecord({"name": "mpips", "levelno": level, "msg": text})))
    launch.ended_by_itself()
    assert caplog.messages == ["a step"]


def test_the_first_error_is_kept_over_what_follows_from_it(launch):
    with launch.connect(0) as line:
        line.send((Report.FAILED, JobError("the cause")))
        line.send((Report.FAILED, JobError("an effect")))
    assert not launch.ended_by_itself()
    assert str(launch.supervisor.error) == "the cause"
    assert launch.supervisor.vanished_rank is None


def test_a_rank_that_vanishes_is_named_and_the_others_are_killed(launch):
    with launch.connect(0):
        launch.connect(2).close()
        assert not launch.ended_by_itself()
    assert launch.supervisor.vanished_rank == 2
    assert launch.supervisor.ranks_heard == {0, 2}
    assert launch.processes[0].wait(30) == -signal.SIGKILL
    assert launch.processes[2].poll() is None  # Once a rank's line has closed, its process id may be another's.


def test_a_rank_0_that_stalls_in_the_middle_of_a_message_counts_as_gone(launch, monkeypatch):
    monkeypatch.setattr(supervisor_module, "_LONGEST_WAIT_SECONDS", 1)
    with launch.connect(0), launch.connect_second() as second_connection:
        os.write(second_connection.fileno(), b"\0")
        assert not launch.ended_by_itself()
    assert launch.supervisor.vanished_rank == 0
    assert launch.processes[0].wait(30) == -signal.SIGKILL


def test_a_launch_that_goes_on_after_rank_0_is_done_is_ended(launch):
    with launch.connect(0) as line:
        line.send((Report.DONE, "the summary"))
        assert not launch.ended_by_itself()
    assert launch.supervisor.results == {0: "the summary"}
    assert launch.processes[0].wait(30) == -signal.SIGKILL


def test_a_request_to_stop_goes_once_to_rank_0_alone(launch, monkeypatch):
    monkeypatch.setattr(signals.stop_requested, "is_set", lambda: True)
    with launch.connect(1) as second, launch.connect(0) as first:
        assert first.poll(30)
        assert os.read(first.fileno(), 10) == b"s"
        assert not first.poll(0.1) and not second.poll()
