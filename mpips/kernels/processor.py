"""What kind of processor the kernels run on."""

import functools
import hashlib
from pathlib import Path

import numba
from llvmlite import binding

_INTEL = "GenuineIntel"


def processor_digest() -> str:
    """Return a short name for what numba compiles for.

    Numba keeps one index for all processors, in which two nodes that save at once can give their code the same number.
    """
    name = numba.config.CPU_NAME or binding.get_host_cpu_name()
    return hashlib.sha256(f"{name} {_features()}".encode()).hexdigest()[:8]


@functools.cache
def has_large_registers() -> bool:
    """Return whether kernels are compiled for AVX-512."""
    return "+avx512f" in _features()


def _features() -> str:
    chosen = numba.config.CPU_FEATURES  # For a generic processor it is empty.
    return binding.get_host_cpu_features().flatten() if chosen is None else chosen


def is_intel() -> bool:
    try:
        with Path("/proc/cpuinfo").open() as lines:
            vendor = next((line for line in lines if line.startswith("vendor_id")), "")
    except OSError:
        return False
    return _INTEL in vendor
