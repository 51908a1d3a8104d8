"""A rank's line to the mpips process that launched it: a Unix socket in a folder that only the user can open.

Each rank says ("hello", (rank, process id)), and ("done", result) before it exits. In between come
("log", record), ("scores", chunk) and ("failed", error). Rank 0 is sent the task, and later a byte to stop.
"""

import contextlib
import logging
import os
import threading
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any

from mpips.comm import library, signals

ADDRESS = "MPIPS_PARENT"
RANKS = "MPIPS_RANKS"
"""The environment variables that tell a rank where its parent listens, and how many ranks it asked for."""


class Parent(logging.Handler):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self._connection: Connection | None = None
        self.task: bytes | None = None
        try:
            self._connection = Client(os.environ[ADDRESS], "AF_UNIX")
        except OSError:
            if not rank:
                raise
            return  # A rank on another host. Rank 0 speaks for it.
        self.tell("hello", (rank, os.getpid()))
        self.task = None if rank else self._connection.recv_bytes()
        before = set(map(str, Path("/dev/shm").glob("*")))
        threading.Thread(target=self._obey, args=(self._connection.fileno(), before), daemon=True).start()

    def tell(self, kind: str, content: Any) -> bool:
        if self._connection:
            with self.lock:  # type: ignore[union-attr]
                self._connection.send((kind, content))
        return self._connection is not None

    def emit(self, record: logging.LogRecord) -> None:
        self.tell("log", record)

    @staticmethod
    def _obey(descriptor: int, not_ours: set[str]) -> None:
        """No rank outlives its parent, and one that was killed has tidied nothing up."""
        try:
            with contextlib.suppress(OSError):
                while os.read(descriptor, 1):
                    signals.stop_requested.set()
            address = Path(os.environ[ADDRESS])
            for file in (*(library.shared_files(os.getpid()) - not_ours), str(address)):
                with contextlib.suppress(OSError):
                    Path(file).unlink()
            address.parent.rmdir()
        finally:
            os._exit(1)
