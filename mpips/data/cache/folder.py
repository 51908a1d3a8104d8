"""A folder of results that appear whole or not at all, and that concurrent jobs may share."""

import contextlib
import hashlib
import json
import logging
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import filelock
import xxhash

from mpips.errors import JobError

_VERSION = 1
"""Part of every digest, and so of the fingerprints that checkpoints hold. It must never change."""
_DIGEST_CHARACTERS = 32
_STAMPED_BYTES = 4096
_CHECKSUMS = "checksums.txt"
_CHECKED_BYTES = 1 << 20
_VALUE = "value.json"
_ABANDONED_AFTER_S = 24 * 3600
_LOCK_POLL_S = 0.01

_checked_folders: list[set[Path]] = []
"""A set for each `checking_once` block that is open."""

log = logging.getLogger("mpips")


class UnwritableCache(JobError):
    """The cache's folder is full, or cannot be written at all. The OSError is its cause."""


def digest_of(*values: object) -> str:
    """Return a name for some JSON values or dataclasses. A dataclass's field names and their order count too."""
    text = json.dumps([_VERSION, *values], default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_CHARACTERS]


def stamp(path: Path) -> str:
    """Return a digest that changes when the file does.

    The file's first and last bytes count too, since some file systems keep times in whole seconds only.
    """
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            head = file.read(_STAMPED_BYTES)
            tail = os.pread(file.fileno(), _STAMPED_BYTES, max(status.st_size - _STAMPED_BYTES, 0))
    except OSError as error:
        raise JobError(f"Cannot read {path}: {error.strerror}.") from None
    times = (status.st_mtime_ns, status.st_ctime_ns)
    partitions = [part for part in path.absolute().parent.parts if "=" in part]  # They may be read as columns.
    return digest_of(str(path.resolve()), partitions, status.st_size, times, hashlib.sha256(head + tail).hexdigest())


@contextlib.contextmanager
def checking_once() -> Iterator[set[Path]]:
    """Within the block, read no folder twice for its checksums.

    Yields the folders that are known to be whole. The caller may add those that other processes have just checked.
    """
    checked: set[Path] = set()
    _checked_folders.append(checked)
    try:
        yield checked
    finally:
        _checked_folders[:] = [other for other in _checked_folders if other is not checked]


@contextlib.contextmanager
def summed_file(path: Path) -> Iterator[Callable[[memoryview], None]]:
    """Yield the function that appends to a new file at the top of a draft, and sums the file on the way.

    That spares a large file being read again for its checksum.
    """
    checksum = xxhash.xxh3_64()
    with path.open("wb") as file:

        def write(content: memoryview) -> None:
            checksum.update(content)
            file.write(content)

        yield write
    with path.with_name(_CHECKSUMS).open("a") as checksums:
        checksums.write(f"{checksum.hexdigest()}  {path.name}\n")


class Cache:
    """Each result is a folder under `root`. It is built as a draft, and renamed into place when it is whole."""

    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._drafts = self._root / "drafts"

    def folder_for(self, name: str, build: Callable[[Path], None]) -> Path:
        """Return the folder `name`. If it is absent or damaged, `build` fills it, while other jobs wait."""
        folder = self._root / name
        if _is_whole(folder):
            return folder
        with self._writing(), self._locked(name):
            if _is_whole(folder):  # Another job built it during the wait for the lock.
                return folder
            with self._draft() as draft:
                build(draft)
                _publish(draft, folder)
        return folder

    def find(self, name: str) -> Path | None:
        """Return the folder `name`, or None if it is absent or damaged."""
        folder = self._root / name
        return folder if _is_whole(folder) else None

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty folder on the cache's disk, which lasts as long as the block."""
        with self._writing(), self._draft() as draft:
            yield draft

    def folder_by_content(self, build: Callable[[Path], str]) -> Path:
        """Build a folder whose name depends on its content. `build` fills the folder and returns the name."""
        with self._writing(), self._draft() as draft:
            name = build(draft)
            folder = self._root / name
            _publish(draft, folder)
        return folder

    def value_for(self, name: str, compute: Callable[[], object]) -> dict[str, Any]:
        """Return the fields, as JSON values, of the dataclass that `compute` returns or returned to an earlier job."""

        def build(folder: Path) -> None:
            (folder / _VALUE).write_text(json.dumps(compute(), default=vars))

        folder = self.folder_for(name, build)
        return json.loads((folder / _VALUE).read_text())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Create the cache if need be, and report an OSError in the block as a cache that cannot be written."""
        try:
            self._drafts.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise UnwritableCache(
                f"Cannot write the data cache in {self._root}: {error.strerror or error}. "
                "Set data.cache to a writable folder with enough room."
            ) from error

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        """Keep other jobs from building `name` at the same time.

        The lock only saves work. Where a file system has no locks, jobs build side by side and the first to finish
        wins. filelock must not fall back to a marker file there, since a killed job's marker would block the others.
        """
        path = self._drafts / f"{name}.lock"
        lock = filelock.FileLock(path, fallback_to_soft=False)
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.enter_context(lock.acquire(poll_interval=_LOCK_POLL_S))
                stack.callback(path.unlink, missing_ok=True)
            yield

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        """Yield a new empty folder, and remove it afterwards unless it was published."""
        self._remove_abandoned_drafts()
        draft = self._drafts / f"{uuid.uuid4().hex}.tmp"
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _remove_abandoned_drafts(self) -> None:
        """Remove the drafts that killed jobs left behind."""
        for draft in self._drafts.glob("*.tmp"):
            with contextlib.suppress(OSError):
                last_change = max(path.stat().st_mtime for path in (draft, *draft.iterdir()))
                if time.time() - last_change > _ABANDONED_AFTER_S:
                    shutil.rmtree(draft)


def _is_whole(folder: Path) -> bool:
    """Return whether a folder's files are as they were written. This reads them all, unless `checking_once` has."""
    if any(folder in checked for checked in _checked_folders):
        return True
    try:
        if (folder / _CHECKSUMS).read_bytes() != _checksums_of(folder):
            return False
    except OSError:
        return False
    _note_checked(folder)
    return True


def _note_checked(folder: Path) -> None:
    for checked in _checked_folders:
        checked.add(folder)


def _checksums_of(folder: Path, known: Mapping[str, str] = MappingProxyType({})) -> bytes:
    """Return a line for each file, with its XXH3 and its name. Hidden files, such as NFS leaves, do not count.

    `known` has the checksums of the files that need no reading, by name.
    """
    lines = []
    for path in sorted(folder.rglob("[!.]*")):
        if path.name == _CHECKSUMS or path.is_dir():
            continue
        name = str(path.relative_to(folder))
        lines.append(f"{known.get(name) or _checksum_of(path)}  {name}\n")
    return "".join(lines).encode()


def _checksum_of(path: Path) -> str:
    checksum = xxhash.xxh3_64()
    with path.open("rb") as file:
        while piece := file.read(_CHECKED_BYTES):
            checksum.update(piece)
    return checksum.hexdigest()


def _summed_so_far(draft: Path) -> dict[str, str]:
    """Return the checksums that `summed_file` has left in a draft, by name."""
    if not (draft / _CHECKSUMS).exists():
        return {}
    lines = (draft / _CHECKSUMS).read_text().splitlines()
    return {name: checksum for checksum, name in (line.split(maxsplit=1) for line in lines)}


def _publish(draft: Path, folder: Path) -> None:
    """Rename a finished draft to `folder`. A damaged folder is replaced, and another job's whole folder is kept."""
    (draft / _CHECKSUMS).write_bytes(_checksums_of(draft, _summed_so_far(draft)))
    if folder.exists() and not _is_whole(folder):
        if (folder / _CHECKSUMS).exists():
            log.warning(f"The data cache at {folder} was damaged, and has been made anew. Its disk may need a look.")
        shutil.rmtree(folder, ignore_errors=True)
    try:
        draft.rename(folder)
    except OSError:
        if not _is_whole(folder):
            raise
    _note_checked(folder)
