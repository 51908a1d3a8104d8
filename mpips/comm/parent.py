"""A rank's connection to its launcher: a Unix socket in a folder that only the user can open.

A rank sends pickled pairs of a `Report` and its content. The parent sends rank 0 the task, and later perhaps one
byte, which asks it to stop. launch/supervisor.py is the parent's end.

Rank 0 sends its logs and scores on a second connection, which has no hello. When one rank dies, mpiexec kills the
others, and the parent blames the rank whose first connection closed first. Unread reports would hide that order.
The other ranks send only a rare warning, and make do with one connection, since the parent has few descriptors.
"""

import contextlib
import enum
import logging
import os
import threading
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import NamedTuple

from mpips.comm import library, signals

ADDRESS = "MPIPS_PARENT"
"""The environment variable that tells a rank where its parent listens."""
RANKS = "MPIPS_RANKS"
"""The environment variable that tells a rank how many ranks its parent asked for."""


class Report(enum.StrEnum):
    """The kinds of message that a rank sends to its parent."""

    HELLO = "hello"
    """The first message, with a `Greeting`."""
    JOINING = "joining"
    """The rank has loaded its modules, and now waits in MPI for the others. No content."""
    JOINED = "joined"
    """The rank has its world and its task, so its watch takes over. No content."""
    CONNECTED = "connected"
    """Rank 0 has connected to the parties that were launched apart. No content."""
    LOG = "log"
    """With a log record."""
    SCORES = "scores"
    """With a chunk of predictions."""
    FAILED = "failed"
    """With the error that ends the job."""
    DONE = "done"
    """The last message that a rank sends, with its result. Logs and scores may be read after it."""


class Greeting(NamedTuple):
    rank: int
    process_id: int


class Parent(logging.Handler):
    """A rank's end of the connection. As a logging handler, it forwards records to the parent."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.task: bytes | None = None
        """The pickled task, on rank 0 only."""
        self._connection: Connection | None = None
        self._second_connection: Connection | None = None
        """For rank 0's logs and scores."""
        try:
            self._connection = Client(os.environ[ADDRESS], "AF_UNIX")
        except OSError:
            if rank == 0:
                raise
            return  # This rank is on another host, and rank 0 speaks for it.
        self.tell(Report.HELLO, Greeting(rank, os.getpid()))
        if rank == 0:
            self.task = self._connection.recv_bytes()
            self._second_connection = Client(os.environ[ADDRESS], "AF_UNIX")
        older_files = {str(path) for path in Path("/dev/shm").glob("*")}
        threading.Thread(target=_follow_parent, args=(self._connection.fileno(), older_files), daemon=True).start()

    def tell(self, kind: Report, content: object) -> bool:
        """Send a report, from any thread. Return False if this rank has no connection."""
        if self._connection is None:
            return False
        connection = self._connection
        if self._second_connection is not None and kind in (Report.LOG, Report.SCORES):
            connection = self._second_connection
        self.acquire()
        try:
            connection.send((kind, content))
        finally:
            self.release()
        return True

    def emit(self, record: logging.LogRecord) -> None:
        self.tell(Report.LOG, record)


def tell_if_launched(kind: Report) -> None:
    """Send a report without content, if mpips launched this rank, which then logs to its parent."""
    for handler in logging.getLogger("mpips").handlers:
        if isinstance(handler, Parent):
            handler.tell(kind, None)


def _follow_parent(descriptor: int, older_files: set[str]) -> None:
    """Pass on the parent's requests to stop, and end this process when the connection closes."""
    try:
        with contextlib.suppress(OSError):
            while os.read(descriptor, 1):
                signals.stop_requested.set()
        _remove_leftovers(older_files)
    finally:
        os._exit(1)


def _remove_leftovers(older_files: set[str]) -> None:
    """Remove what a killed parent could not: the socket, and this rank's shared memory except for `older_files`."""
    address = Path(os.environ[ADDRESS])
    job_files = library.shared_files(os.getpid()) - older_files
    for file in [*job_files, str(address)]:
        with contextlib.suppress(OSError):
            Path(file).unlink()
    address.parent.rmdir()
