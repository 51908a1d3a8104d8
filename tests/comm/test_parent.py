"""A rank's lines to its parent, over socket pairs."""

import logging
import multiprocessing
import os
import queue
from pathlib import Path

import pytest

from mpips.comm import library, parent, signals
from mpips.comm.parent import Greeting, Parent, Report


class Line:
    """The parent's ends of two socket pairs. The rank's exit is recorded, and does not end this process."""

    def __init__(self, monkeypatch, address):
        self.address = address
        self.end, ranks_end = multiprocessing.Pipe()
        self.second_end, ranks_second_end = multiprocessing.Pipe()
        self._ranks_ends = [ranks_end, ranks_second_end]
        unused_ends = iter(self._ranks_ends)
        self._exits = queue.Queue()
        monkeypatch.setenv(parent.ADDRESS, str(address))
        monkeypatch.setattr(parent, "Client", lambda *_: next(unused_ends))
        monkeypatch.setattr(os, "_exit", self._exits.put)
        monkeypatch.setattr(library, "shared_files", lambda _process: set())

    def hang_up(self):
        """Close the line, and return the rank's exit status."""
        self.end.close()
        return self._exits.get(timeout=30)


@pytest.fixture
def line(monkeypatch, tmp_path):
    address = tmp_path / "line" / "socket"
    address.parent.mkdir()
    address.touch()
    line = Line(monkeypatch, address)
    yield line
    if not line.end.closed:
        line.hang_up()


def test_rank_0_says_hello_and_gets_the_task(line):
    line.end.send_bytes(b"the task")
    assert Parent(0).task == b"the task"
    assert line.end.recv() == (Report.HELLO, Greeting(0, os.getpid()))


def test_rank_0_keeps_its_first_connection_free_of_logs_and_scores(line):
    line.end.send_bytes(b"the task")
    rank = Parent(0)
    rank.handle(logging.makeLogRecord({"msg": "a step"}))
    rank.tell(Report.SCORES, [0.5])
    rank.tell(Report.DONE, "the summary")
    assert [line.end.recv()[0] for _ in range(2)] == [Report.HELLO, Report.DONE]
    assert [line.second_end.recv()[0] for _ in range(2)] == [Report.LOG, Report.SCORES]


def test_log_records_and_results_arrive_in_order(line):
    rank = Parent(3)
    assert rank.task is None
    rank.handle(logging.makeLogRecord({"msg": "step %d", "args": (7,)}))
    assert rank.tell(Report.DONE, {"steps": 7})
    assert line.end.recv() == (Report.HELLO, Greeting(3, os.getpid()))
    kind, record = line.end.recv()
    assert (kind, record.getMessage()) == (Report.LOG, "step 7")
    assert line.end.recv() == (Report.DONE, {"steps": 7})


def test_a_byte_from_the_parent_requests_a_stop(line):
    Parent(1)
    line.end.recv()
    assert not signals.stop_requested.is_set()
    os.write(line.end.fileno(), b"s")
    line.hang_up()
    assert signals.stop_requested.is_set()


def test_an_orphan_removes_the_socket_and_its_own_shared_memory_and_exits(line, monkeypatch, tmp_path):
    older = Path(f"/dev/shm/mpips-test-{os.getpid()}")
    newer = tmp_path / "mapped after the start"
    older.touch()
    try:
        Parent(1)
        newer.touch()
        monkeypatch.setattr(library, "shared_files", lambda _process: {str(older), str(newer)})
        assert line.hang_up() == 1
        assert older.exists()
    finally:
        older.unlink(missing_ok=True)
    assert not newer.exists()
    assert not line.address.parent.exists()


def test_only_rank_0_must_reach_the_parent(monkeypatch, tmp_path):
    monkeypatch.setenv(parent.ADDRESS, str(tmp_path / "absent"))
    assert not Parent(1).tell(Report.DONE, None)
    with pytest.raises(OSError):
        Parent(0)
