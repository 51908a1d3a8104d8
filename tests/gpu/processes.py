"""Runs Python in other processes, within a time limit."""

import subprocess
import sys

from mpips.launch import mpiexec
from tests.gpu.target import ROOT


def python(*arguments, environment, ranks=None, seconds=120, cwd=ROOT):
    """The exit status, and all that was printed."""
    command = [*(mpiexec.command(ranks) if ranks else []), sys.executable, *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=environment, cwd=cwd, text=True, **streams) as process:
        try:
            printed, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired as late:
            process.terminate()  # Unlike SIGKILL, this lets a launcher end its ranks.
            late.add_note((late.output or b"").decode(errors="replace"))
            raise
    return process.returncode, printed
