"""What a checkpoint's files have in common."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpips.errors import JobError, RunError

FORMAT_VERSION = 1
_CHUNK_BYTES = 1 << 20
_DATASETS = ("ids", "weights", "bucket_starts", "sum_squares", "sum_mean_squares", "mean", "mean_squares")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[h5py.File]:
    """The file is on disk once this ends. Nothing takes a lock, which many shared file systems lack."""
    try:
        with h5py.File(path, "w", locking=False) as file:
            file.attrs["format_version"] = FORMAT_VERSION
            yield file
        sync(path)
    except (OSError, RuntimeError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise RunError(f"Cannot write {path}: {cause}.") from None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    if not path.is_file():
        raise JobError(f"The checkpoint is not whole: {path} is missing.")
    try:
        with h5py.File(path, "r", locking=False) as file:
            if (version := file.attrs["format_version"]) > FORMAT_VERSION:
                raise JobError(f"{path} has format version {version}, which is newer than this mpips. Upgrade it.")
            yield file
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise JobError(f"{path} is damaged or cannot be read: {error}") from None


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create(group: h5py.Group, name: str, shape: tuple[int, ...], dtype: Any) -> h5py.Dataset:
    """With checksums, since HDF5 would otherwise read a flipped bit without a word."""
    if not (shape and all(shape)):
        return group.create_dataset(name, shape, dtype)
    rows = max(1, _CHUNK_BYTES // (np.dtype(dtype).itemsize * int(np.prod(shape[1:]))))
    return group.create_dataset(name, shape, dtype, chunks=(min(rows, shape[0]), *shape[1:]), fletcher32=True)


def table_path(name: str) -> str:
    """A table's group. A column's name may hold what HDF5 would read as part of a path."""
    first, second, *rest = name.split("/")
    parts = [f"%{second}" if second in ("", ".") else second]
    parts += [f"%{part}" if part in ("", ".", *_DATASETS) else part for part in rest]
    return "/".join(["tables", first, *parts])
