"""Finds what a launch's ranks could leave behind, and removes it."""

import contextlib
import os
import signal
from pathlib import Path

from mpips.comm import library


class Leftovers:
    """An aborted MPI job keeps its files in /dev/shm, and a stopped rank can outlive its launcher."""

    def __init__(self) -> None:
        self.running: set[int] = set()
        """The process ids of ranks whose line to us is still open."""
        self._shared: set[str] = set()

    def look(self) -> None:
        """Notes the shared memory that the ranks have mapped, while they can still be asked."""
        for process in self.running:
            self._shared |= library.shared_files(process)

    def remove(self) -> None:
        self.look()
        for process in self.running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        for name in self._shared - self._in_use_by_others():
            with contextlib.suppress(OSError):
                Path(name).unlink()

    def _in_use_by_others(self) -> set[str]:
        """Some libraries share one file among all of a user's jobs."""
        existing, used = {name for name in self._shared if Path(name).exists()}, set()
        for maps in Path("/proc").glob("[0-9]*/maps") if existing else ():
            with contextlib.suppress(OSError):
                content = "" if int(maps.parent.name) in self.running else maps.read_text(errors="replace")
                used |= {name for name in existing if f"{name}\n" in content}
        return used
