"""Keeps two jobs from writing one run's folder. A job that was killed holds nothing."""

import contextlib
import errno
import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from mpips.errors import JobError

HEARTBEAT_SECONDS = 1.0
PATIENCE_SECONDS = 4.0
"""For the ranks of a killed job to be gone, and for a living one's heartbeat to show."""


@contextlib.contextmanager
def locked(run: Path) -> Iterator[None]:
    """Holds a lock on RUN/.lock. The holder also keeps rewriting the file, for nodes that cannot see the lock.

    Some cluster file systems have no locks, or only ones that are local to a node.
    """
    path, own = run / ".lock", f"process {os.getpid()} on {socket.gethostname()}"
    with contextlib.ExitStack() as stack:
        try:
            run.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise JobError(f"Cannot write to {run}: {error.strerror}.") from None
        stack.callback(os.close, descriptor)
        if not _take(path, descriptor):
            holder = path.read_text(errors="replace").partition("\n")[0]
            raise JobError(
                f"Another job ({holder}) is writing to {run}. Wait for it, or choose another folder with --out."
            )

        def beat() -> None:
            with contextlib.suppress(OSError):  # A full disk is reported by the next checkpoint.
                os.pwrite(descriptor, f"{own}\n{time.time():.3f}\n".encode(), 0)
                os.fsync(descriptor)

        def keep_beating() -> None:
            while not over.wait(HEARTBEAT_SECONDS):
                beat()

        beat()
        over, heart = threading.Event(), threading.Thread(target=keep_beating, daemon=True)
        heart.start()
        try:
            yield
        finally:
            over.set()
            heart.join()
            os.ftruncate(descriptor, 0)


def _take(path: Path, descriptor: int) -> bool:
    until = time.monotonic() + PATIENCE_SECONDS
    while (taken := _try_lock(descriptor)) is False:
        if time.monotonic() > until:
            return False
        time.sleep(0.05)
    last_beat = path.read_text(errors="replace")
    if not last_beat or (taken and last_beat.partition("\n")[0].endswith(f" on {socket.gethostname()}")):
        return True
    time.sleep(PATIENCE_SECONDS)
    return path.read_text(errors="replace") in (last_beat, "")


def _try_lock(descriptor: int) -> bool | None:
    """None where the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if error.errno in (errno.EAGAIN, errno.EACCES) else None
    return True
