"""The keys by which parties join their rows. They are kept as text in the cache, and mapped into memory from there."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mpips.data.cache.folder import Cache, digest_of
from mpips.data.cache.keys import ArrowArray, take
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.names import quoted
from mpips.data.columns.request import FIRST_ID_RULE, ParseRequest
from mpips.errors import JobError

_INTEGER = re.compile(rb"(?P<digits>0|-?[1-9][0-9]{0,99})(\.0)?")
_COMPARED_AT_ONCE = 1 << 16

_TEXT = "text.bin"
"""All keys, one after the other."""
_OFFSETS = "offsets.bin"
"""int64: where each key starts in the text, and where the last one ends."""
_IS_INTEGER = "is_integer.bin"


class Keys:
    """A key for each row of a party."""

    def __init__(self, batches: Iterable[Sequence[bytes]], cache: Cache) -> None:
        import pyarrow as pa
        import pyarrow.compute as pc

        folder = cache.folder_by_content(lambda draft: _write(batches, draft))
        self.digest = folder.name
        """Changes with the keys and their order. It must never be sent, since guesses can be tested against it."""
        self._text = _mapped(folder / _TEXT)
        self._offsets = _mapped(folder / _OFFSETS).view(np.int64)
        self._is_integer = _mapped(folder / _IS_INTEGER).view(bool)
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._text)]
        self._array = pa.Array.from_buffers(pa.large_binary(), len(self), buffers)
        self._rows_by_text = np.frombuffer(pc.sort_indices(self._array).buffers()[1], np.int64, len(self))

    def __len__(self) -> int:
        return len(self._is_integer)

    def take(self, rows: np.ndarray) -> list[bytes]:
        return take(self._array, rows).to_pylist()

    def digest_of_rows(self, rows: np.ndarray) -> str:
        """Return a digest of these rows' keys, in this order. Like `digest`, it must never be sent."""
        digest = hashlib.sha256(np.diff(self._offsets)[rows].astype("<i8").tobytes())
        for start in range(0, len(rows), _COMPARED_AT_ONCE):
            digest.update(b"".join(self.take(rows[start : start + _COMPARED_AT_ONCE])))
        return digest.hexdigest()

    def sorted_rows(self, chosen: np.ndarray) -> np.ndarray:
        """Return the rows that the mask marks, sorted by key: as numbers if all are integers, or else as text."""
        rows = self._rows_by_text[chosen[self._rows_by_text]]
        if not self._is_integer[rows].all():
            return rows
        # Of two integers with one sign, the longer is further from zero. If both are as long, their text decides.
        rows = rows[np.argsort(np.diff(self._offsets)[rows], stable=True)]
        is_negative = self._text[self._offsets[rows]] == ord("-")
        return np.concatenate([rows[is_negative][::-1], rows[~is_negative]])

    def first_duplicate(self) -> tuple[bytes, int] | None:
        """Return a key that several rows have, and the number of those rows."""
        import pyarrow.compute as pc

        for start in range(0, len(self), _COMPARED_AT_ONCE):
            keys = take(self._array, self._rows_by_text[start : start + _COMPARED_AT_ONCE + 1])
            duplicates = keys[1:].filter(pc.equal(keys[1:], keys[:-1]))
            if len(duplicates) > 0:
                return duplicates[0].as_py(), pc.equal(self._array, duplicates[0]).true_count
        return None


def _mapped(path: Path) -> np.ndarray:
    """Return a file's bytes. An empty file cannot be mapped."""
    if path.stat().st_size == 0:
        return np.empty(0, np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r"))


def _write(batches: Iterable[Sequence[bytes]], folder: Path) -> str:
    """Write the keys' files, and return a name for the folder that depends on all keys."""
    with (
        (folder / _TEXT).open("w+b") as text,
        (folder / _OFFSETS).open("w+b") as offsets,
        (folder / _IS_INTEGER).open("wb") as is_integer,
    ):
        offsets.write(np.int64(0).tobytes())
        for keys in batches:
            ends = text.tell() + np.cumsum([len(key) for key in keys], dtype=np.int64)
            text.write(b"".join(keys))
            offsets.write(ends.tobytes())
            is_integer.write(bytes(_INTEGER.fullmatch(key) is not None for key in keys))
        text.seek(0)
        offsets.seek(0)
        digests = [hashlib.file_digest(file, "sha256").hexdigest() for file in (text, offsets)]
    return f"keys-{digest_of(digests)}"


def keys_of(rows: RowSet, request: ParseRequest, cache: Cache, where: str) -> Keys:
    """Return each row's key as text, spelled alike in every format, as the request's id rule spells it.

    Every row must have a key of its own. `where` names the rows in messages.
    """
    column = rows.columns.key
    if not all(part.has_keys for part in rows.parts):
        raise JobError(f'{where} lacks the key column "{column}", which joins the parties\' rows.')
    keys = Keys(_spelled_batches(rows, request, where), cache)
    duplicate = keys.first_duplicate()
    if duplicate is not None:
        key, count = duplicate
        raise JobError(
            f'{where}: the key column "{column}" has the duplicate {quoted(key.decode(errors="replace"))}, '
            f"in {count:,} rows. Keep one row for each key."
        )
    return keys


def _spelled_batches(rows: RowSet, request: ParseRequest, where: str) -> Iterator[list[bytes]]:
    """Yield the rows' keys in batches, and raise at the first row that has none."""
    missing = {b"", *(marker.encode() for marker in request.parsing.markers)}
    if request.id_rule != FIRST_ID_RULE:
        missing = set(_spelled(missing, request.id_rule))
    rows_before = 0
    for array in rows.keys():  # noqa: SIM118  (not a dict)
        keys = _spelled(_as_text(array, request.id_rule), request.id_rule)
        for number, key in enumerate(keys, rows_before + 1):
            if key in missing:
                raise JobError(
                    f'{where}: row {number:,} has no value in the key column "{rows.columns.key}". '
                    "Give it one, or remove it."
                )
        rows_before += len(keys)
        yield keys


def _as_text(array: ArrowArray, id_rule: int) -> list[bytes]:
    """Return an array's values as text. A null is the empty text."""
    from mpips.data.formats.cells import Text  # Imports pyarrow.
    from mpips.data.formats.ids import IdRule
    from mpips.data.formats.values.arrays import values_of

    values = IdRule(version=id_rule).seen(values_of(array))
    if isinstance(values, Text):
        content = values.buffer.tobytes()
        return [content[start:stop] for start, stop in values.spans.tolist()]
    texts = []
    for number, missing in zip(values.values.tolist(), values.missing.tolist(), strict=True):
        if missing:
            texts.append(b"")
        elif number % 1 == 0:
            texts.append(str(int(number)).encode())
        elif id_rule == FIRST_ID_RULE:
            texts.append(str(number).encode())
        else:
            texts.append(str(np.dtype(f"float{values.float_bits}").type(number)).encode())
    return texts


def _spelled(texts: Iterable[bytes], id_rule: int) -> list[bytes]:
    from mpips.data.formats.values.spellings import respelled

    if id_rule == FIRST_ID_RULE:
        return [_without_zero_fraction(text) for text in texts]
    spelled = []
    for text in texts:
        if not text.isdigit():
            text = respelled(text.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        spelled.append(text)
    return spelled


def _without_zero_fraction(text: bytes) -> bytes:
    integer = _INTEGER.fullmatch(text)
    return integer["digits"] if integer else text
