"""Guards the files in which numba keeps one kernel's compiled code. Numba itself runs whatever they hold."""

import contextlib
import functools
import hashlib
from pathlib import Path

import numba
from llvmlite import binding

_CHECKSUM = "checksum"
_NUMBAS_FILES = "*.nb[ic]"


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


def remove_if_damaged(folder: Path) -> None:
    """Remove the code unless it is as `seal` found it."""
    with contextlib.suppress(OSError):
        if (folder / _CHECKSUM).read_bytes() == _checksum_of(folder):
            return
    for file in folder.glob(_NUMBAS_FILES):
        with contextlib.suppress(OSError):
            file.unlink()


def seal(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / _CHECKSUM).write_bytes(_checksum_of(folder))


def _checksum_of(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for file in sorted(folder.glob(_NUMBAS_FILES)):
        digest.update(file.name.encode())
        digest.update(file.read_bytes())
    return digest.digest()
