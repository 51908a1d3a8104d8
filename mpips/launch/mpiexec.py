"""Runs a task on ranks of its own, and leaves none of them behind."""

import contextlib
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from mpips.comm import library, parent
from mpips.errors import JobError, RankError
from mpips.federation.lifeline import Lifeline
from mpips.launch.stalls import Stalls
from mpips.launch.supervisor import Supervisor, Unpickled

_SECONDS_TO_EXIT = 30.0
"""How long a launch may go on after rank 0 is done. The ranks then have only to shut down, and free their tables."""
_SECONDS_TO_OBEY_SIGNAL = 2
_LONGEST_SOCKET_FOLDER = 60
"""In characters. The whole path of a Unix socket may have only about a hundred."""
_MOST_SUSPECTS_NAMED = 4
_MOST_OUTPUT_SHOWN = 2000
"""In characters."""


def command(ranks: int) -> list[str]:
    """Return the mpiexec that goes with the MPI library, with the options that let it start any ranks anywhere."""
    vendor = library.vendor()
    program = _find_mpiexec()
    if program is None:
        raise JobError(f"Found {vendor}, but no mpiexec on the PATH. Start the job with srun or mpirun, or add it.")
    options = []
    if vendor == "Open MPI":
        options += ["--oversubscribe", "--bind-to", "none"]
        if os.geteuid() == 0:
            options.append("--allow-run-as-root")
    return [program, *options, "-n", str(ranks)]


def _find_mpiexec() -> str | None:
    # mpi4py loads the library that MPI4PY_LIBMPI names, or else a wheel's, or else the system's.
    named_library = os.environ.get("MPI4PY_LIBMPI")
    prefix = Path(named_library).parent.parent if named_library else Path(sys.prefix)
    return shutil.which("mpiexec", path=prefix / "bin") or shutil.which("mpiexec")


def launch(
    module: str,
    task: object,
    ranks: int,
    *,
    timeout: float,
    name: Callable[[int], str],
    on_scores: Callable[[Unpickled], None],
    lifeline: Lifeline,
) -> Unpickled:
    """Run `module` on each rank, hand rank 0 the task, and return rank 0's result or raise the job's error.

    `timeout` is the job's. `name` names a rank in an error. `on_scores` gets each chunk of predictions as it arrives.
    """
    supervisor = Supervisor(task, on_scores, _SECONDS_TO_EXIT, Stalls(ranks, timeout), lifeline)
    with _listening(ranks) as listener, tempfile.TemporaryFile() as output:
        launcher = command(ranks) if ranks > 1 else []
        arguments = [*launcher, sys.executable, "-P", "-m", module]
        with _running(arguments, _environment(listener.getsockname(), ranks), output) as process:
            ended_by_itself = supervisor.watch(listener, process)
        output.seek(0)
        printed = output.read().decode(errors="replace").strip()

    if supervisor.error is not None:
        raise supervisor.error
    if supervisor.stall is not None:
        raise RankError(f"{_name_suspects(supervisor.stall.ranks, name)} stalled{supervisor.stall.circumstances}.")
    if supervisor.vanished_rank is not None:
        # mpiexec ends all ranks when one dies, which may have had no line here: on another host, or early on.
        unheard = [rank for rank in range(ranks) if rank not in supervisor.ranks_heard]
        suspects = _name_suspects([supervisor.vanished_rank, *unheard], name)
        raise RankError(f"{suspects} died: it crashed, or was killed, perhaps for lack of memory.")
    if 0 not in supervisor.results:
        last_output = printed[-_MOST_OUTPUT_SHOWN:]
        raise RankError(f"The ranks did not start: mpiexec exited with status {process.returncode}.\n{last_output}")

    log = logging.getLogger("mpips")
    if not ended_by_itself:
        log.warning(f"The ranks were done, but mpiexec did not end within {_SECONDS_TO_EXIT:g} s, and was stopped.")
    elif printed:
        log.warning(printed)
    return supervisor.results[0]


@contextlib.contextmanager
def _listening(ranks: int) -> Iterator[socket.socket]:
    """Listen for the ranks on a Unix socket, in a temporary folder that only the user can open."""
    root = None if len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="mpips-", dir=root) as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen(ranks)
        yield listener


def _environment(address: str, ranks: int) -> dict[str, str]:
    """Return the ranks' environment, in which they find their parent and import this very copy of mpips."""
    environment = os.environ | {parent.ADDRESS: address, parent.RANKS: str(ranks)}
    import_root = Path(__file__).parents[2]
    if import_root.name not in ("site-packages", "dist-packages"):
        search_path = [str(import_root)]
        if os.environ.get("PYTHONPATH"):
            search_path.append(os.environ["PYTHONPATH"])
        environment["PYTHONPATH"] = os.pathsep.join(search_path)
    return environment


@contextlib.contextmanager
def _running(arguments: list[str], environment: dict[str, str], output: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    """Run a process in a session of its own, and terminate it, or else kill it, when the block ends."""
    process = subprocess.Popen(
        arguments, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )
    try:
        yield process
    finally:
        for stop in (process.terminate, process.kill):
            stop()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_OBEY_SIGNAL)


def _name_suspects(suspects: list[int], name: Callable[[int], str]) -> str:
    names = " or ".join(name(rank) for rank in suspects[:_MOST_SUSPECTS_NAMED])
    if len(suspects) > _MOST_SUSPECTS_NAMED:
        names += f" or one of {len(suspects) - _MOST_SUSPECTS_NAMED} more"
    return names
