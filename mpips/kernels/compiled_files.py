"""Guards the files in which numba keeps one kernel's compiled code. Numba itself runs whatever they hold."""

import contextlib
import hashlib
from pathlib import Path

_CHECKSUM = "checksum"
_NUMBAS_FILES = "*.nb[ic]"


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
