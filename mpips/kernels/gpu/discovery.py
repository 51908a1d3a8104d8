"""Finds CuPy and the GPUs, and says what to do when either is missing."""

import os
import socket
from typing import TYPE_CHECKING

from mpips.errors import Error, JobError

if TYPE_CHECKING:
    from mpips.kernels.gpu.device import Gpu

_INSTALL = "pip install cupy-cuda12x (or cupy-cuda13x, for CUDA 13)"


def _brief(error: Exception) -> str:
    """CuPy wraps the cause of a failed import in a page of advice."""
    cause = error.__cause__ or error
    return next(iter(str(cause).strip().splitlines()), type(cause).__name__).rstrip(".")


def gpu_names() -> list[str]:
    """Of the GPUs that this process may use. Raises JobError if there is none."""
    try:
        import cupy
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"does not load ({_brief(error)})"
        raise JobError(f"CuPy {problem} on {socket.gethostname()}. Install it with {_INSTALL}.") from None
    runtime = cupy.cuda.runtime
    try:
        names = [runtime.getDeviceProperties(number)["name"].decode() for number in range(runtime.getDeviceCount())]
        cause = "CUDA counts 0"
    except RuntimeError as error:
        names, cause = [], _brief(error)
    if not names:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f', with CUDA_VISIBLE_DEVICES="{visible}"'
        raise JobError(
            f"No GPU was found on {socket.gethostname()} ({cause}){hint}. "
            "Check nvidia-smi there, and under Slurm ask for one with --gpus-per-task=1."
        )
    return names


def open_gpu(index: int, dtype: str, seed: int, *, tf32: bool, owner: str) -> tuple["Gpu", str]:
    """The GPU of the rank that has this index among those that see the same GPUs, and its description."""
    try:
        names = gpu_names()
    except JobError as error:
        raise JobError(f'{owner} needs a GPU. {error} Or set device = "cpu" in [[layout.workers]].') from None
    number = index % len(names)
    description = f"GPU {number} ({names[number]}) on {socket.gethostname()}"
    try:
        from mpips.kernels.gpu.device import Gpu

        return Gpu(number, dtype, seed, tf32=tf32, owner=owner), description
    except Error:
        raise
    except Exception as error:  # The loader, the driver, NVRTC and cuBLAS each have error types of their own.
        raise JobError(
            f"{owner} cannot start on {description}: {_brief(error)}. If the GPU is full or taken, see nvidia-smi. "
            "If NVRTC, cuBLAS or CUDA's headers are missing, load your cluster's CUDA module, or "
            "pip install --upgrade 'cupy-cuda12x[ctk]' (or 'cupy-cuda13x[ctk]', if that is the CuPy you have)."
        ) from None
