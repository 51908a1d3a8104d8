"""Starts the peers' processes, and measures everyone's memory."""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import measuring, workload
from benchmarks.measuring import Figures

CORES = 2
_ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_POLL_S = 0.1


@functools.cache
def can_isolate() -> bool:
    """Return whether this user can give a process a network of its own. TorchRec and Paddle open listeners."""
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode == 0


class Peer:
    """A running peer, which talks as peers/replies.py says. It is suspended whenever no reply is awaited."""

    def __init__(self, name: str, process: subprocess.Popen, log: Path) -> None:
        self._name = name
        self._process = process
        self._log = log

    def reply(self) -> Figures:
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"{self._name} failed:\n{self._log.read_text(errors='replace')[-3000:]}")
        os.killpg(self._process.pid, signal.SIGSTOP)
        return json.loads(line)

    def time_passes(self) -> Figures:
        os.killpg(self._process.pid, signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # `reply` tells why it has ended.
            os.write(self._process.stdin.fileno(), b"\n")
        figures = self.reply()
        return figures | {"peak_mb": _peak_mb({self._process.pid, *_descendants(self._process.pid)})}


@contextlib.contextmanager
def started(name: str, command: Sequence[object], environment: dict[str, str]) -> Iterator[Peer]:
    """Start a peer in a folder and a process group of its own, and remove both at the end."""
    if can_isolate():
        command = [*_ISOLATED, *command]
    with tempfile.TemporaryDirectory(dir=workload.WORK) as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen(
            measuring.on_cores(command, CORES),
            cwd=folder,
            env=os.environ | environment | {"PYTHONPATH": str(workload.WORK.parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            process_group=0,
        )
        try:
            yield Peer(name, process, Path(log.name))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextlib.contextmanager
def memory_watched() -> Iterator[Figures]:
    """Keep `peak_mb` at the most memory that the processes which this one starts have had together."""
    figures = {"peak_mb": 0.0}
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_POLL_S):
            figures["peak_mb"] = max(figures["peak_mb"], _peak_mb(_descendants(os.getpid())))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield figures
    finally:
        done.set()
        watcher.join()


def _descendants(process: int) -> set[int]:
    found = set()
    with contextlib.suppress(OSError):  # It may end at any time.
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            for child in map(int, children.read_text().split()):
                found |= {child, *_descendants(child)}
    return found


def _peak_mb(processes: set[int]) -> float:
    total = 0.0
    for process in processes:
        with contextlib.suppress(OSError, IndexError):  # One that has ended has no figure.
            total += workload.peak_mb(process)
    return total
