"""HDF5 files with checksums: how a checkpoint's files are written durably, opened and verified.

Each dataset has an attribute "xxh3", with one checksum for every "block_rows" rows. Each file has a "digest" of
all its checksums.
"""

import contextlib
import errno
import io
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np
import xxhash

from mpips.errors import JobError, RunError
from mpips.params.store import Chunk

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

FORMAT_VERSION = 2
_BLOCK_BYTES = 1 << 20
_WRITE_BEHIND_BYTES = 32 << 20


class Damaged(JobError):
    """A checkpoint's file is missing, cut short or corrupt."""


class _Output(io.FileIO):
    """A file that hides a failed write until `check`. HDF5 cannot close a file after one, and crashes at exit."""

    _error: OSError | None = None
    _bytes_since_write_behind = 0

    def write(self, content: "ReadableBuffer") -> int:
        unwritten = memoryview(content).cast("B")
        size = len(unwritten)
        try:
            while len(unwritten) > 0 and self._error is None:
                written = super().write(unwritten)
                unwritten = unwritten[written:]
        except OSError as error:
            self._error = error
        self._bytes_since_write_behind += size
        if self._bytes_since_write_behind >= _WRITE_BEHIND_BYTES:
            self._write_behind()
        return size

    def _write_behind(self) -> None:
        """Set the disk to work before the final sync, and free the page cache of what the disk has finished."""
        self._bytes_since_write_behind = 0
        with contextlib.suppress(AttributeError, OSError):  # This is only advice, which not every system takes.
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            if self._error is None:
                self._error = error
            return 0

    def check(self) -> None:
        """Raise the first error, if there was one."""
        if self._error is not None:
            raise self._error


class Writer:
    """Adds datasets, with their checksums, to a file that `writing` has opened."""

    def __init__(self, file: h5py.File, output: _Output) -> None:
        self.file = file
        self._output = output
        self._digest = xxhash.xxh3_64()

    @property
    def digest(self) -> str:
        """The digest of everything written so far."""
        return self._digest.hexdigest()

    def write_array(self, path: str, values: np.ndarray) -> None:
        """Write a dataset as a single block."""
        checksum = _checksum(values)
        dataset = self.file.create_dataset(path, data=values)
        rows = len(values) if values.ndim > 0 else 1
        self._attach_checksums(dataset, rows, [checksum])
        self._output.check()

    def write_pieces(self, path: str, shape: tuple[int, ...], dtype: str, pieces: Iterable[np.ndarray]) -> None:
        """Write what `write_array` would, from consecutive pieces of the flattened array."""
        if not shape:
            (value,) = pieces
            self.write_array(path, value.reshape(()))
            return
        dataset = self.file.create_dataset(path, shape, dtype)
        checksum = xxhash.xxh3_64()
        start = 0
        for rows in _whole_rows(pieces, shape[1:]):
            dataset[start : start + len(rows)] = rows
            checksum.update(rows.reshape(-1).data)
            self._output.check()
            start += len(rows)
        assert start == shape[0] or dataset.size == 0
        self._attach_checksums(dataset, shape[0], [checksum.intdigest()])

    def write_columns(self, group: str, rows: int, like: Chunk, chunks: Iterator[Chunk]) -> None:
        """Write a dataset of `rows` rows for each column of `like`, from chunks.

        Each chunk becomes a block, so all but the last must have `block_rows(like)` rows.
        """
        datasets = {}
        checksums: dict[str, list[int]] = {}
        for name, column in like.items():
            datasets[name] = self.file.create_dataset(f"{group}/{name}", (rows, *column.shape[1:]), column.dtype)
            checksums[name] = []
        start = 0
        for chunk in chunks:
            stop = start + len(chunk["ids"])
            for name, values in chunk.items():
                datasets[name][start:stop] = values
                checksums[name].append(_checksum(values))
            self._output.check()
            start = stop
        for name, dataset in datasets.items():
            self._attach_checksums(dataset, block_rows(like), checksums[name])

    def _attach_checksums(self, dataset: h5py.Dataset, rows_per_block: int, checksums: list[int]) -> None:
        stored = np.array(checksums, np.uint64)
        dataset.attrs["block_rows"] = rows_per_block
        dataset.attrs["xxh3"] = stored
        self._digest.update(stored.data)


def _whole_rows(pieces: Iterable[np.ndarray], row_shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Cut flat pieces anew, so that each ends with a row."""
    row_size = math.prod(row_shape)
    waiting = []
    waiting_size = 0
    for piece in pieces:
        waiting.append(piece)
        waiting_size += len(piece)
        if waiting_size < row_size:
            continue
        entries = np.concatenate(waiting)
        waiting_size %= row_size
        rows, rest = np.split(entries, [len(entries) - waiting_size])
        waiting = [rest]
        yield rows.reshape(-1, *row_shape)


def block_rows(like: Chunk) -> int:
    """Return the number of rows under one checksum: about a megabyte of all these columns together."""
    row_bytes = sum(column.itemsize * math.prod(column.shape[1:]) for column in like.values())
    return max(1, _BLOCK_BYTES // row_bytes)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Writer]:
    """Create a file, which is on disk once the block ends. This takes no lock, since many file systems have none."""
    with saving(path), _Output(path, "w+") as output:
        # From this version on, HDF5 has checksums on its own records.
        with h5py.File(output, "w", libver="v110") as file:
            file.attrs["format_version"] = FORMAT_VERSION
            writer = Writer(file, output)
            yield writer
            file.attrs["digest"] = np.bytes_(writer.digest)
        output.check()
        os.fsync(output.fileno())


@contextlib.contextmanager
def saving(path: Path) -> Iterator[None]:
    """Turn an OSError within the block into a RunError that names `path`."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}. Earlier checkpoints are untouched.") from None


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def check_present(path: Path) -> None:
    if not path.is_file():
        raise Damaged(f"{path} is missing.")


@contextlib.contextmanager
def reading(path: Path, digest: str | None = None) -> Iterator[h5py.File]:
    """Open a file, which must have this `digest` if one is given. HDF5's errors within the block become Damaged."""
    check_present(path)
    try:
        # With the default driver, HDF5 refuses a file that the user's own code has open with locking.
        with h5py.File(path, "r", driver="stdio", locking=False) as file:
            version = file.attrs["format_version"]
            if version > FORMAT_VERSION:
                raise JobError(f"{path} has format version {version}, which is newer than this mpips. Upgrade it.")
            if digest and file.attrs["digest"].decode() != digest:
                raise Damaged(f"{path} belongs to another checkpoint than the model.h5 beside it.")
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise Damaged(f"{path} is cut short, damaged or unreadable (HDF5 says: {error}).") from None


def datasets_in(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Return all datasets under a group, by path. Unlike `path in group`, this fails on a damaged record."""
    datasets = {}

    def visit(path: str, item: h5py.Group | h5py.Dataset) -> None:
        if isinstance(item, h5py.Dataset):
            datasets[path] = item

    group.visititems(visit)
    return datasets


def read_array(dataset: h5py.Dataset) -> np.ndarray:
    """Read and verify a dataset that is a single block."""
    values = np.asarray(dataset[...])
    _verify_block(dataset, values, dataset.attrs["xxh3"][0])
    return values


def read_text(dataset: h5py.Dataset) -> str:
    return read_array(dataset).tobytes().decode()


class Blocks:
    """A dataset that is read and verified in whole blocks. Threads may share it."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self._rows_per_block = int(dataset.attrs["block_rows"])
        self._checksums = dataset.attrs["xxh3"]
        self._path = Path(dataset.file.filename)
        self._offset = dataset.id.get_offset()
        self._rows, *self._row_shape = dataset.shape
        self._dtype = dataset.dtype

    def cut(self, start: int, stop: int, blocks: int = 1) -> Iterator[range]:
        """Cut the rows from `start` to `stop` at the end of every so many blocks."""
        while start < stop:
            end = start - start % self._rows_per_block + blocks * self._rows_per_block
            yield range(start, min(end, stop))
            start = end

    def read(self, rows: range) -> np.ndarray:
        size = self._rows_per_block
        numbers = range(rows.start // size, -(-rows.stop // size))
        start = numbers.start * size
        values = self._unverified(start, min(numbers.stop * size, self._rows))
        for place, number in enumerate(numbers):
            _verify_block(self._dataset, values[place * size : (place + 1) * size], self._checksums[number])
        return values[rows.start - start : rows.stop - start]

    def _unverified(self, start: int, stop: int) -> np.ndarray:
        """Read the bytes where they lie, since HDF5 is slower, and serves only one thread at a time."""
        if self._offset is None:  # The dataset is not contiguous, as after h5repack.
            return self._dataset[start:stop]
        block = np.empty((stop - start, *self._row_shape), self._dtype)
        with self._path.open("rb") as file:
            file.seek(self._offset + start * block[0].nbytes)
            file.readinto(block.data)
        return block


def check(path: Path, digest: str | None, *, contents: bool) -> None:
    """Raise Damaged unless a file opens. With `contents`, also verify every checksum."""
    with reading(path, digest) as file:
        if contents:
            for dataset in datasets_in(file).values():
                _verify(dataset)


def _verify(dataset: h5py.Dataset) -> None:
    if len(dataset.attrs["xxh3"]) == 1:
        read_array(dataset)
        return
    blocks = Blocks(dataset)
    for rows in blocks.cut(0, len(dataset)):
        blocks.read(rows)


def _verify_block(dataset: h5py.Dataset, values: np.ndarray, checksum: int) -> None:
    if _checksum(values) != checksum:
        raise Damaged(f"{dataset.file.filename} is corrupt: {dataset.name} fails its checksum.")


def _checksum(values: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(values.reshape(-1).data)
