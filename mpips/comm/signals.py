"""Turns signals into a request to stop, which the ranks act on together."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from mpips.comm import library


class _Flag:
    """Unlike an Event, it takes no lock, which a signal handler could wait for forever."""

    _raised = False

    def set(self) -> None:
        self._raised = True

    def clear(self) -> None:
        self._raised = False

    def is_set(self) -> bool:
        return self._raised


stop_requested = _Flag()
ALL = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


@contextlib.contextmanager
def stopping_on(*signals: int) -> Iterator[None]:
    """Python lets only the main thread handle signals; in another, this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, _request) for number in signals}
    try:
        yield
    except BaseException:
        stop_requested.clear()  # Or it would stop the next run of a notebook.
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def hold(number: int) -> None:
    """From now on, the signal is noted for training to act on, where it would have ended the process."""
    signal.signal(number, _request)


def _request(number: int, _: Any) -> None:
    if number == signal.SIGINT and stop_requested.is_set():
        raise KeyboardInterrupt
    if number == signal.SIGINT and not library.launched_rank():
        os.write(2, b"\nStopping with a checkpoint. Press Ctrl-C again to stop without one.\n")
    stop_requested.set()
