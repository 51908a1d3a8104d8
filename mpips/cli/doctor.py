"""The report of `mpips doctor`: what a machine offers mpips, and whether a small job trains on it."""

import contextlib
import logging
import platform
from collections.abc import Callable, Iterator

import numpy as np

import mpips
from mpips.comm.world import World
from mpips.driver import machine_checks
from mpips.driver.trial_job import trial_job
from mpips.errors import Error, RunError

_TITLE_WIDTH = 12


def examine(say: Callable[[str], None]) -> None:
    """Print the report with `say`, and then raise RunError if a check failed. Having no GPU is not a failure."""
    report = _Report(say)
    report.line("mpips", f"{mpips.__version__}, on Python {platform.python_version()} and NumPy {np.__version__}")
    has_mpi = report.check("MPI", machine_checks.mpi_library) and report.check("Launcher", machine_checks.launcher)
    with World.launched() as world:
        if has_mpi:
            report.check("CUDA-aware", lambda: machine_checks.cuda_awareness(world))
        has_gpu = report.check("GPUs", lambda: machine_checks.gpus(world), required=False)
        report.check("Threads", machine_checks.threads)
        report.check("BLAS", machine_checks.blas)
        with _only_warnings(), trial_job(world, has_mpi=has_mpi) as trial:
            trains_on_cpu = report.check("CPU job", lambda: trial.run("cpu"))
            if trains_on_cpu and has_gpu and trial.ranks > 1:
                report.check("GPU job", lambda: trial.run("gpu"))
            if trains_on_cpu and has_gpu:
                report.check("GPU trainer", trial.run_gpu_trainer)
    if report.failed:
        raise RunError(f"These checks failed: {', '.join(report.failed)}.")


class _Report:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self.failed: list[str] = []
        """The titles of the required checks that did not pass."""

    def line(self, title: str, text: str) -> None:
        self._say(title.ljust(_TITLE_WIDTH) + text)

    def check(self, title: str, run_check: Callable[[], str], *, required: bool = True) -> bool:
        """Print a check's result or its error, and return whether it passed."""
        try:
            result = run_check()
        except Error as error:
            if required:
                self.line(title, f"FAILED: {error}")
                self.failed.append(title)
            else:
                self.line(title, f"none: {error}")
            return False
        self.line(title, result)
        return True


@contextlib.contextmanager
def _only_warnings() -> Iterator[None]:
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
