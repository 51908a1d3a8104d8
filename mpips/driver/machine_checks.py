"""What a machine offers mpips, for `mpips doctor`. Each check returns a line of text, or raises an Error."""

import contextlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mpips.comm import library, staging
from mpips.comm.world import World
from mpips.errors import RunError
from mpips.kernels.cpu import products
from mpips.kernels.cpu.products import mkl
from mpips.kernels.gpu.discovery import gpu_names
from mpips.kernels.processor import is_intel
from mpips.launch import mpiexec
from mpips.runtime import cores

T = TypeVar("T")

_SECONDS_TO_START_MPI = 60
_SECONDS_TO_TERMINATE = 2
_MOST_QUOTED_CHARACTERS = 1000
_PACKAGE_PARENT = Path(__file__).parents[2]
"""Python finds this very mpips when it is started there."""


def mpi_library() -> str:
    name, version = library.load(initialize=False).get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def launcher() -> str:
    ranks = library.launched_ranks()
    if ranks:
        noun = "ranks" if ranks > 1 else "rank"
        return f"started by one, on {ranks} {noun}"
    *command, _count_option, _count = mpiexec.command(1)
    return " ".join(command)


def cuda_awareness(world: World) -> str:
    is_aware = ask_last_rank(world, staging.cuda_aware) if library.launched_ranks() else _new_rank_is_cuda_aware()
    if is_aware:
        return "yes: GPU buffers go to MPI directly"
    return "no: GPU buffers go through pinned host memory"


def gpus(world: World) -> str:
    names = ask_last_rank(world, gpu_names)
    return ", ".join(f"{number}: {name}" for number, name in enumerate(names))


def threads() -> str:
    own_cores = cores.available().allowed
    noun = "cores" if len(own_cores) > 1 else "core"
    return f"{_threads_of_lone_rank()} for a lone rank, on {len(own_cores)} {noun}"


def blas() -> str:
    thread_count = _threads_of_lone_rank()
    text = products.describe(thread_count)
    if not products.tiles_take_large_products(thread_count) and is_intel() and not mkl.chosen():
        text += "; MKL may be faster on this processor: pip install 'mpips[mkl]'"
    return text


def _threads_of_lone_rank() -> int:
    (share,) = cores.shares([cores.available()])
    return cores.default_threads(share)


def ask_last_rank(world: World, question: Callable[[], T]) -> T:
    """Return the last rank's answer on every rank. Workers come last, so that rank's GPUs are those that matter."""
    is_last = world.rank == world.size - 1
    own_answers = world.together(lambda: [question()] if is_last else [], "the report")
    answers_by_rank = world.broadcast(world.gather(own_answers, "the report"), "the report")
    (answer,) = answers_by_rank[-1]
    return answer


def _new_rank_is_cuda_aware() -> bool:
    """Ask in a new process. Asking initializes MPI, after which this process might be unable to launch ranks."""
    script = "from mpips.comm import staging; print('aware:', staging.cuda_aware())"
    with subprocess.Popen(
        [*mpiexec.command(1), sys.executable, "-c", script],
        cwd=_PACKAGE_PARENT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            printed, _ = process.communicate(timeout=_SECONDS_TO_START_MPI)
        except subprocess.TimeoutExpired:
            process.terminate()  # Killing Open MPI's launcher would leave its rank alive.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_TERMINATE)
            process.kill()
            raise RunError(f"MPI did not start within {_SECONDS_TO_START_MPI} s.") from None
    if process.returncode != 0:
        last_output = printed[-_MOST_QUOTED_CHARACTERS:]
        raise RunError(f"MPI did not start: mpiexec exited with status {process.returncode}.\n{last_output}")
    return "aware: True" in printed
