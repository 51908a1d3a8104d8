"""Keeps two jobs from writing one run's folder. A job that was killed holds nothing.

Some cluster file systems have no locks, or only ones that are local to a node. So besides locking RUN/.lock,
the holder keeps rewriting RUN/.holder, with its name and the time.
"""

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
    with contextlib.ExitStack() as stack:
        try:
            run.mkdir(parents=True, exist_ok=True)
            has_lock = _lock(stack.enter_context((run / ".lock").open("a")).fileno())
            if has_lock is False or not _claim(run, has_lock=bool(has_lock)):
                raise JobError(
                    f"Another job ({_holder(run) or 'just starting'}) is writing to {run}. "
                    "Wait for it, or choose another folder with --out."
                )
        except OSError as error:
            raise JobError(f"Cannot write to {run}: {error.strerror}.") from None

        def keep_beating() -> None:
            while not over.wait(HEARTBEAT_SECONDS):
                with contextlib.suppress(OSError):  # A full disk is reported by the next checkpoint.
                    if _holder(run) == _own_name():
                        _beat(run)

        over, heart = threading.Event(), threading.Thread(target=keep_beating, daemon=True)
        heart.start()
        try:
            yield
        finally:
            over.set()
            heart.join()
            with contextlib.suppress(OSError):
                if _holder(run) == _own_name():
                    (run / ".holder").unlink()


def confirm(run: Path) -> None:
    """Where locks do not work, a job that was suspended looks dead, and may wake to find a successor."""
    if (holder := _holder(run)) != _own_name():
        raise JobError(f"{run} was removed, or taken over by another job{f' ({holder})' * bool(holder)}.")


def _lock(descriptor: int) -> bool | None:
    """None where the file system has no locks."""
    until = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < until:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                return None
            time.sleep(0.05)
        else:
            return True
    return False


def _claim(run: Path, *, has_lock: bool) -> bool:
    try:
        (run / ".holder").touch(exist_ok=False)  # Of jobs that start at once, only one can do this, even over NFS.
        contested = False
    except FileExistsError:
        contested = not (has_lock and _holder(run).endswith(f" on {socket.gethostname()}"))
    if contested:
        last_beat = _read(run)
        time.sleep(PATIENCE_SECONDS)
        if _read(run) not in (last_beat, ""):
            return False
    _beat(run)
    if contested:
        time.sleep(HEARTBEAT_SECONDS)  # Of two successors, the one that wrote last stays.
    return _holder(run) == _own_name()


def _beat(run: Path) -> None:
    """In place, so that a reader never finds the file empty, and a full disk does not matter."""
    with os.fdopen(os.open(run / ".holder", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(f"{_own_name()}\n{time.time():.3f}\n".encode())


def _read(run: Path) -> str:
    """Opens the file anew each time, which is when NFS shows what other nodes have written and closed."""
    try:
        return (run / ".holder").read_text(errors="replace")
    except FileNotFoundError:
        return ""


def _holder(run: Path) -> str:
    return _read(run).partition("\n")[0]


def _own_name() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
