"""Runs a task on ranks of its own, and leaves none of them behind."""

import contextlib
import logging
import os
import pickle
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from mpips.comm import library, parent, signals
from mpips.errors import Error, JobError, RankError, RunError
from mpips.launch.leftovers import Leftovers

_GRACE_SECONDS = 4.0
_SECONDS_TO_EXIT = 30.0
"""After rank 0 is done. The others then have only to shut down, which frees their tables."""
_LONGEST_SOCKET_FOLDER = 60


def command(ranks: int) -> list[str]:
    """The mpiexec that goes with the library, and the options that let it start any ranks anywhere."""
    vendor = library.vendor()
    # mpi4py loads the library that MPI4PY_LIBMPI names, or else a wheel's, or else the system's.
    named = os.environ.get("MPI4PY_LIBMPI")
    beside = Path(named).parent.parent if named else Path(sys.prefix)
    program = shutil.which("mpiexec", path=beside / "bin") or shutil.which("mpiexec")
    if program is None:
        raise JobError(f"Found {vendor}, but no mpiexec on the PATH. Start the job with srun or mpirun, or add it.")
    options = ["--oversubscribe", "--bind-to", "none"] + ["--allow-run-as-root"] * (os.geteuid() == 0)
    return [program, *options * (vendor == "Open MPI"), "-n", str(ranks)]


def launch(
    module: str, task: object, ranks: int, *, name: Callable[[int], str], on_scores: Callable[[Any], None]
) -> Any:
    """Runs `module` on each rank, hands rank 0 the task, and returns its result or raises its error."""
    short = None if len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="mpips-", dir=short) as folder,
        tempfile.TemporaryFile() as output,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(address := f"{folder}/socket")
        listener.listen(ranks)
        home = str(Path(__file__).parents[2])
        environment = os.environ | {parent.ADDRESS: address, parent.RANKS: str(ranks)}
        if Path(home).name not in ("site-packages", "dist-packages"):  # The ranks must run this very copy.
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
        supervisor = _Supervisor(task, on_scores)
        with _running(
            [*(command(ranks) if ranks > 1 else []), sys.executable, "-P", "-m", module], environment, output
        ) as process:
            ended = supervisor.watch(listener, process)
        output.seek(0)
        printed = output.read().decode(errors="replace").strip()
    if isinstance(supervisor.cause, Error):
        raise supervisor.cause
    if supervisor.cause is not None:
        # mpiexec ends every rank when one dies. That one may have had no line to us, as on another host or early on.
        suspects = [supervisor.cause, *(rank for rank in range(ranks) if rank not in supervisor.ranks.values())]
        who = " or ".join(map(name, suspects[:4])) + (f" or one of {len(suspects) - 4} more" if suspects[4:] else "")
        raise RankError(f"{who} died: it crashed, or was killed, perhaps for lack of memory.")
    if 0 not in supervisor.results:
        raise RunError(f"The ranks did not start: mpiexec exited with status {process.returncode}.\n{printed[-2000:]}")
    if not ended:
        printed = f"The ranks were done, but mpiexec did not end within {_SECONDS_TO_EXIT:g} s, and was stopped."
    if printed:
        logging.getLogger("mpips").warning(printed)
    return supervisor.results[0]


@contextlib.contextmanager
def _running(arguments: list[str], environment: dict[str, str], output: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(
        arguments, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )
    try:
        yield process
    finally:
        for stop in (process.terminate, process.kill):
            stop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)


class _Supervisor:
    """Hears the ranks out."""

    def __init__(self, task: object, on_scores: Callable[[Any], None]) -> None:
        self._task, self._on_scores = task, on_scores
        self.ranks: dict[Connection, int] = {}
        self._processes: dict[Connection, int] = {}
        self.leftovers, self._deadline, self._heard_log = Leftovers(), float("inf"), False
        self.results: dict[int, Any] = {}
        self.cause: Error | int | None = None
        """The first failure, or the first rank to vanish."""

    def watch(self, listener: socket.socket, process: subprocess.Popen[bytes]) -> bool:
        """Returns whether the process ended by itself."""
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as connections:
            connections.callback(self.leftovers.remove)
            selector.register(listener, selectors.EVENT_READ)
            next_look, told_to_stop = 0.0, False
            while time.monotonic() < self._deadline:
                if time.monotonic() > next_look:
                    next_look = time.monotonic() + (1.0 if self._heard_log else 0.1)
                    self.leftovers.look()
                first = next((connection for connection, rank in self.ranks.items() if rank == 0), None)
                if first and signals.stop_requested.is_set() and not told_to_stop:
                    with contextlib.suppress(OSError):
                        told_to_stop = bool(os.write(first.fileno(), b"s"))
                ended = process.poll() is not None
                ready: list[Any] = [key.fileobj for key, _ in selector.select(0 if ended else 0.02)]
                if ended and not ready:
                    return True
                for source in ready:
                    if source is listener:
                        connection = connections.enter_context(Connection(listener.accept()[0].detach()))
                        selector.register(connection, selectors.EVENT_READ)
                    elif not self._hear(source):
                        selector.unregister(source)
        return False

    def _hear(self, connection: Connection) -> bool:
        """Returns whether the connection is still open."""
        try:
            kind, content = connection.recv()
            if kind == "hello" and content[0] == 0:
                connection.send_bytes(pickle.dumps(self._task))
        except (EOFError, OSError):
            self.leftovers.running.discard(self._processes.get(connection, 0))
            if (rank := self.ranks.get(connection)) is not None and rank not in self.results:
                self._fail(rank)
            return False
        if kind == "hello":
            self.ranks[connection], self._processes[connection] = content
            self.leftovers.running.add(content[1])
        elif kind == "log":
            self._heard_log = True  # The ranks are set up, and have mapped most of what they will.
            if (logger := logging.getLogger(content.name)).isEnabledFor(content.levelno):
                logger.handle(content)
        elif kind == "scores":
            self._on_scores(content)
        elif kind == "failed":
            self._fail(content)
        else:
            self.results[self.ranks[connection]] = content
            if 0 in self.results:
                self._deadline = min(self._deadline, time.monotonic() + _SECONDS_TO_EXIT)
        return True

    def _fail(self, cause: Error | int) -> None:
        if self.cause is None:
            self.leftovers.look()
            self.cause, self._deadline = cause, time.monotonic() + _GRACE_SECONDS
