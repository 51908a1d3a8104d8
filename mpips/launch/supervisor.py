"""The launching process's end of the lines to its ranks. comm/parent.py is a rank's end."""

import contextlib
import logging
import math
import os
import pickle
import selectors
import socket
import struct
import subprocess
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from mpips.comm import signals
from mpips.comm.parent import Greeting, Report
from mpips.errors import Error
from mpips.federation.lifeline import Lifeline
from mpips.launch.leftovers import Leftovers
from mpips.launch.stalls import Stall, Stalls

Unpickled = Any
"""What a rank sent. Its type depends on the kind of report and on the task, which launching knows nothing of."""

_SECONDS_AFTER_FAILURE = 4.0
"""How long mpiexec gets to end the ranks by itself, after the first failure."""
_POLL_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 30
"""For the rest of a message that has begun. Meanwhile, this process does not act on signals."""
_SCAN_SECONDS_AT_START = 0.1
_SCAN_SECONDS_LATER = 1.0
"""Between scans for shared memory, once the ranks log. They are set up by then, and map little more."""


class Supervisor:
    """Hands rank 0 its task, and receives what the ranks report until they end.

    `seconds_to_exit` is how long the launch may go on after rank 0 is done. The `lifeline` is watched until rank 0
    has connected to the other parties.
    """

    def __init__(
        self,
        task: object,
        on_scores: Callable[[Unpickled], None],
        seconds_to_exit: float,
        stalls: Stalls,
        lifeline: Lifeline,
    ) -> None:
        self.results: dict[int, Unpickled] = {}
        """By rank."""
        self.error: Error | None = None
        """The first failure, if that was an error that a rank reported, or the loss of another party."""
        self.vanished_rank: int | None = None
        """The first failure, if that was a rank whose line closed before it was done."""
        self.stall: Stall | None = None
        """The first failure, if that was a stall that no rank could report."""

        self._task = task
        self._on_scores = on_scores
        self._seconds_to_exit = seconds_to_exit
        self._stalls = stalls
        self._lifeline = lifeline
        self._hellos: dict[Connection, Greeting] = {}
        self._leftovers = Leftovers()
        self._deadline = math.inf
        self._next_scan = 0.0
        self._scan_seconds = _SCAN_SECONDS_AT_START
        self._stop_forwarded = False

    @property
    def ranks_heard(self) -> set[int]:
        """The ranks that have connected and said hello."""
        return {hello.rank for hello in self._hellos.values()}

    def watch(self, listener: socket.socket, process: subprocess.Popen[bytes]) -> bool:
        """Serve the ranks that connect to `listener`, and remove their leftovers at the end.

        Return True once `process` has ended by itself, or False if it outlasts a failure or `seconds_to_exit`.
        Unless a rank has failed, all that the ranks have sent is read first.
        """
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as cleanup:
            cleanup.callback(self._leftovers.remove)
            cleanup.callback(self._leftovers.note_suspended, process)
            selector.register(listener, selectors.EVENT_READ)
            while not (self._has_failed and self._is_overdue):
                self._scan_if_due()
                self._forward_stop_request()
                ended = process.poll() is not None
                is_over = ended or self._is_overdue
                ready = selector.select(0 if is_over else _POLL_SECONDS)
                if is_over and not ready:
                    return ended
                if not ready:  # Otherwise a report that rank 0 has connected may be waiting.
                    self._check_lifeline()
                for key, _events in ready:  # In the order that they became ready, which tells who died first.
                    if key.fileobj is listener:
                        accepted, _address = listener.accept()
                        _limit_waits(accepted)
                        connection = cleanup.enter_context(Connection(accepted.detach()))
                        selector.register(connection, selectors.EVENT_READ, data=connection)
                    elif not self._receive(key.data):
                        selector.unregister(key.fileobj)
        return False

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() >= self._deadline

    def _scan_if_due(self) -> None:
        if time.monotonic() > self._next_scan:
            self._next_scan = time.monotonic() + self._scan_seconds
            self._leftovers.note_shared_files()
            if not self._has_failed and 0 not in self.results:
                self.stall = self._stalls.find(stopping=signals.stop_requested.is_set())
            if self.stall is not None:
                self._deadline = time.monotonic()

    def _check_lifeline(self) -> None:
        if self._has_failed:
            return
        try:
            self._lifeline.check()
        except Error as error:
            self._fail(error=error)
            self._deadline = time.monotonic()  # The ranks know of no failure, so they will not end by themselves.

    @property
    def _has_failed(self) -> bool:
        return self.error is not None or self.vanished_rank is not None or self.stall is not None

    def _forward_stop_request(self) -> None:
        """Tell rank 0, once, that a signal has asked this process to stop."""
        if self._stop_forwarded or not signals.stop_requested.is_set():
            return
        for connection, hello in self._hellos.items():
            if hello.rank == 0:
                with contextlib.suppress(OSError):
                    os.write(connection.fileno(), b"s")
                    self._stop_forwarded = True
                return

    def _receive(self, connection: Connection) -> bool:
        """Receive and handle one report. Return whether the connection is still open."""
        try:
            kind, content = connection.recv()
        except BlockingIOError:
            self._handle_stalled(connection)
            return False
        except (EOFError, OSError):
            self._handle_closed(connection)
            return False
        if kind == Report.HELLO and content.rank == 0:
            try:
                connection.send_bytes(pickle.dumps(self._task))
            except OSError:
                return False  # Rank 0 stays unheard, and so counts as one that did not start.
        self._handle_report(connection, kind, content)
        return True

    def _handle_report(self, connection: Connection, kind: Report, content: Unpickled) -> None:
        match kind:
            case Report.HELLO:
                self._hellos[connection] = content
                self._leftovers.running.add(content.process_id)
                self._stalls.note_started(content)
            case Report.JOINING | Report.JOINED:
                self._stalls.note_report(self._hellos[connection].rank, kind)
            case Report.CONNECTED:
                self._lifeline.close()
            case Report.LOG:
                self._scan_seconds = _SCAN_SECONDS_LATER
                _log(content)
            case Report.SCORES:
                self._on_scores(content)
            case Report.FAILED:
                self._fail(error=content)
            case Report.DONE:
                self.results[self._hellos[connection].rank] = content
                if 0 in self.results:
                    self._deadline = min(self._deadline, time.monotonic() + self._seconds_to_exit)

    def _handle_stalled(self, connection: Connection) -> None:
        """Count as gone a rank that stalled in the middle of a message."""
        hello = self._hellos.get(connection)
        rank = 0 if hello is None else hello.rank  # Only rank 0's second connection has no hello.
        if rank not in self.results:
            self._fail(vanished_rank=rank)

    def _handle_closed(self, connection: Connection) -> None:
        hello = self._hellos.get(connection)
        if hello is None:
            return
        self._leftovers.running.discard(hello.process_id)
        if hello.rank not in self.results:
            self._fail(vanished_rank=hello.rank)

    def _fail(self, *, error: Error | None = None, vanished_rank: int | None = None) -> None:
        """Record the first failure. Later failures only follow from it."""
        if self._has_failed:
            return
        self._leftovers.note_shared_files()
        self.error = error
        self.vanished_rank = vanished_rank
        self._deadline = time.monotonic() + _SECONDS_AFTER_FAILURE


def _limit_waits(line: socket.socket) -> None:
    """Make a wait in the middle of a message raise BlockingIOError. `settimeout` would not reach a Connection."""
    timeval = struct.pack("ll", _LONGEST_WAIT_SECONDS, 0)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)


def _log(record: logging.LogRecord) -> None:
    """Log a rank's record as if it were this process's own."""
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        logger.handle(record)
