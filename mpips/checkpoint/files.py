"""What a checkpoint's files have in common: how they are opened, and their checksums."""

import contextlib
import errno
import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash

from mpips.errors import JobError, RunError

FORMAT_VERSION = 1
_BLOCK_BYTES, _WRITE_BEHIND_BYTES = 1 << 20, 32 << 20
_DATASETS = "ids weights bucket_starts sum_squares sum_mean_squares mean mean_squares last_step count"


class Damaged(JobError):
    """A checkpoint's file is missing, cut short or corrupt."""


class _Output(io.FileIO):
    """Keeps a failed write to itself until `check`: HDF5 cannot close a file after one, and crashes at exit."""

    error: OSError | None = None
    _unsent = 0

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        try:
            while len(rest) and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        self._unsent += (size := memoryview(content).nbytes)
        if self._unsent >= _WRITE_BEHIND_BYTES:
            self._write_behind()
        return size

    def _write_behind(self) -> None:
        """Sets the disk to work before the final sync, and frees the page cache of what it has finished."""
        self._unsent = 0
        with contextlib.suppress(AttributeError, OSError):  # It is only advice, which not every system takes.
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def check(self) -> None:
        if self.error:
            raise self.error


class Writer:
    def __init__(self, file: h5py.File, output: _Output) -> None:
        self.file, self._output, self._digest = file, output, xxhash.xxh3_64()

    @property
    def digest(self) -> str:
        """Of everything written so far."""
        return self._digest.hexdigest()

    def columns(
        self, group: str, rows: int, like: dict[str, np.ndarray], chunks: Iterator[dict[str, np.ndarray]]
    ) -> None:
        """Datasets of `rows` rows, from chunks that all but the last have `block_rows(like)` rows."""
        datasets = {
            name: self.file.create_dataset(f"{group}/{name}", (rows, *a.shape[1:]), a.dtype) for name, a in like.items()
        }
        checksums: dict[str, list[int]] = {name: [] for name in like}
        at = 0
        for chunk in chunks:
            count = len(next(iter(chunk.values())))
            for name, values in chunk.items():
                datasets[name][at : at + count] = values
                checksums[name].append(xxhash.xxh3_64_intdigest(values.reshape(-1).data))
            self._output.check()
            at += count
        for name, dataset in datasets.items():
            self._seal(dataset, block_rows(like), checksums[name])

    def array(self, path: str, values: np.ndarray) -> None:
        checksum = xxhash.xxh3_64_intdigest(values.reshape(-1).data)
        self._seal(self.file.create_dataset(path, data=values), len(values) if values.ndim else 1, [checksum])
        self._output.check()

    def _seal(self, dataset: h5py.Dataset, rows: int, checksums: list[int]) -> None:
        dataset.attrs["block_rows"], dataset.attrs["xxh3"] = rows, np.array(checksums, np.uint64)
        self._digest.update(np.array(checksums, np.uint64).data)


def block_rows(like: dict[str, np.ndarray]) -> int:
    """The rows under one checksum: about a megabyte of all these columns together."""
    return max(1, _BLOCK_BYTES // sum(values.itemsize * math.prod(values.shape[1:]) for values in like.values()))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Writer]:
    """The file is on disk once this ends. Nothing takes a lock, which many shared file systems lack."""
    with saving(path), _Output(path, "w+") as output:
        # From this version on, HDF5 has checksums on its own records.
        with h5py.File(output, "w", libver="v110") as file:
            file.attrs["format_version"] = FORMAT_VERSION
            yield (writer := Writer(file, output))
            file.attrs["digest"] = np.bytes_(writer.digest)
        output.check()
        os.fsync(output.fileno())


@contextlib.contextmanager
def saving(path: Path) -> Iterator[None]:
    """Words what the system says while `path` is written."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}. Earlier checkpoints are untouched.") from None


@contextlib.contextmanager
def reading(path: Path, digest: str | None = None) -> Iterator[h5py.File]:
    if not path.is_file():
        raise Damaged(f"{path} is missing.")
    try:
        # With the default driver, HDF5 refuses a file that the user's own code has open with locking.
        with h5py.File(path, "r", driver="stdio", locking=False) as file:
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise JobError(f"{path} has format version {version}, which is newer than this mpips. Upgrade it.")
            if digest and file.attrs["digest"].decode() != digest:
                raise Damaged(f"{path} belongs to another checkpoint than the model.h5 beside it.")
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise Damaged(f"{path} is cut short, damaged or unreadable (HDF5 says: {error}).") from None


def blocks(dataset: h5py.Dataset, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
    """Those rows, a checked block at a time. Nothing, if there are none."""
    size, checksums = int(dataset.attrs["block_rows"]), dataset.attrs["xxh3"]
    stop = len(dataset) if stop is None else stop
    for first in range(start // size * size, stop if stop > start else 0, size):
        block = _checked(dataset, dataset[first : first + size], checksums[first // size])
        yield block[max(start - first, 0) : stop - first]


def whole(dataset: h5py.Dataset) -> np.ndarray:
    """What `Writer.array` wrote."""
    return _checked(dataset, np.asarray(dataset[...]), dataset.attrs["xxh3"][0])


def _checked(dataset: h5py.Dataset, values: np.ndarray, checksum: int) -> np.ndarray:
    if xxhash.xxh3_64_intdigest(values.reshape(-1).data) != checksum:
        raise Damaged(f"{dataset.file.filename} is corrupt: {dataset.name} fails its checksum.")
    return values


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def part_path(kind: str, table: str) -> str:
    """The group of a table's rows or counts. A column's name may hold what HDF5 would read as part of a path."""
    first, second, *rest = table.split("/")
    parts = [_escaped(second), *(_escaped(part, *_DATASETS.split()) for part in rest)]
    return "/".join([kind, first, *parts])


def _escaped(part: str, *reserved: str) -> str:
    return f"%{part}" if part in ("", ".", *reserved) or part.startswith("%") else part


def dense_path(field: str, parameter: str) -> str:
    return f"dense/{parameter}" if field == "weights" else f"dense_state/{field}/{parameter}"
