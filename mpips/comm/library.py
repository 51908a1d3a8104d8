"""Finds the MPI library, and the world that a launcher has started."""

import os
import signal
import time
from pathlib import Path
from typing import Any

from mpips.errors import JobError

_SIZES = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "SLURM_STEP_NUM_TASKS",
)  # Plain Python in a batch script sees SLURM_NTASKS.
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
INSTALL = "Load your cluster's MPI module, or install one: pip install mpich"


def _first_set(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)


def launched_ranks() -> int | None:
    """How many ranks mpirun or srun started along with this process, or None if neither did."""
    size = _first_set(_SIZES)
    return None if size == 1 and "SLURM_PTY_PORT" in os.environ else size  # A shell from `srun --pty` is no rank.


def launched_rank() -> int:
    return (_first_set(_RANKS) or 0) if launched_ranks() else 0


def give_way() -> None:
    """Called before failing as every rank does. Lets rank 0 speak first, since one rank's exit ends them all."""
    if launched_rank():
        time.sleep(2)


def leave_together() -> None:
    """Called before all ranks exit with one status. At the first exit srun ends the rest, and would report that."""
    if (launched_ranks() or 1) > 1:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        load().COMM_WORLD.Barrier()


def load(*, initialize: bool = True) -> Any:
    """mpi4py's MPI module."""
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise JobError(f"More than one rank needs an MPI library, and none was found. {INSTALL}") from None
    finally:
        mpi4py.rc.initialize = True
    if initialize and not MPI.Is_initialized():
        if "SLURM_STEP_NUM_TASKS" in os.environ and "ch4:ucx ofi" in MPI.Get_library_version():
            # With UCX, the mpich wheel now and then sends Slurm a longer line than it can read, and fails to start.
            os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
            os.environ.setdefault("FI_PROVIDER", "^sockets")  # It would be picked before the faster "tcp".
        MPI.Init_thread(MPI.THREAD_FUNNELED)
    return MPI


def vendor() -> str:
    """Such as "MPICH" or "Open MPI"."""
    return str(load(initialize=False).get_vendor()[0])


def shared_files(process: int) -> set[str]:
    """The files in /dev/shm that a rank has mapped for writing. An MPI library removes them only at a clean end."""
    try:
        maps = Path(f"/proc/{process}/maps").read_text(errors="replace").splitlines()
    except OSError:
        return set()
    return {line[at:] for line in maps if (at := line.find(" /dev/shm/") + 1) and line.split()[1][1::2] == "ws"}


def srun_option() -> str:
    """The value of `srun --mpi` that goes with the library."""
    return "pmix" if vendor() == "Open MPI" else "pmi2"


def launched_world(expected: int) -> Any:
    """The communicator of the `expected` ranks that a launcher started."""
    communicator = load().COMM_WORLD
    if communicator.size != expected:
        raise JobError(
            f"The launcher started {expected} ranks, but {vendor()} sees a world of {communicator.size}: the "
            f"launcher does not match the MPI library. Use {vendor()}'s own mpiexec, or srun --mpi={srun_option()}."
        )
    return communicator
