"""Raw values, as every format hands them to the converter, and the `Input` protocol that a format implements.

Arrays cross between NumPy and Arrow as buffers, because `pyarrow.array`, `scalar` and `to_numpy` import pandas.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import address_of
from mpips.kernels.pointers import Pointer, pointer

SHOWN_ROWS = 3
"""How many bad rows of a file are described."""

_SPACE = ord(" ")
_TAB = ord("\t")
_RETURN = ord("\r")
# The two bytes of a no-break space in UTF-8.
_NO_BREAK_FIRST = 0xC2
_NO_BREAK_SECOND = 0xA0
_MAY_BE_BLANK = np.array(
    [byte <= _SPACE or byte in (_NO_BREAK_FIRST, _NO_BREAK_SECOND) for byte in range(256)], np.uint8
)


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Return where each of several runs of these lengths starts, followed by where the last run stops."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each range(start, start + count), one after another."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def to_arrow(values: np.ndarray) -> pa.Array:
    """Return a NumPy array of numbers as an Arrow array. Contiguous values are not copied."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(array: pa.Array, dtype: npt.DTypeLike) -> np.ndarray:
    """Return a view of an Arrow array of `dtype`. What the view holds in place of a null is undefined."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


@kernel
def _pack(text: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    """Copy the bytes of all spans into `out`, one span after another."""
    written = 0
    for i in range(len(spans)):
        for position in range(spans[i, 0], spans[i, 1]):
            out[written] = text[position]
            written += 1


@inline
def _without_blanks(text: Pointer, start: int, stop: int) -> tuple[int, int]:
    while start < stop:
        head = text[start]
        tail = text[stop - 1]
        if head == _SPACE or _TAB <= head <= _RETURN:
            start += 1
        elif tail == _SPACE or _TAB <= tail <= _RETURN:
            stop -= 1
        elif stop - start > 1 and head == _NO_BREAK_FIRST and text[start + 1] == _NO_BREAK_SECOND:
            start += 2
        elif stop - start > 1 and tail == _NO_BREAK_SECOND and text[stop - 2] == _NO_BREAK_FIRST:
            stop -= 2
        else:
            break
    return start, stop


@kernel
def _trim(text: np.ndarray, spans: np.ndarray, firsts: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Write the span `first + column` for each first and column, without the white space at its ends.

    Most text needs no trimming, and the first loop finds that out without a branch on any value.
    """
    if len(text) == 0:
        out[:] = 0
        return
    characters = pointer(np.uint8, address_of(text))
    last = len(text) - 1
    written = np.uint64(0)
    any_blanks = 0
    for row in range(len(firsts)):
        first = firsts[row]
        for column in range(len(columns)):
            span = np.uint64(first + columns[column])
            start = spans[span, 0]
            stop = spans[span, 1]
            out[written, 0] = start
            out[written, 1] = stop
            written += np.uint64(1)
            ends = _MAY_BE_BLANK[characters[min(start, last)]] | _MAY_BE_BLANK[characters[max(stop - 1, 0)]]
            any_blanks |= ends & np.uint8(start < stop)
    if any_blanks:
        for i in range(len(out)):
            out[i, 0], out[i, 1] = _without_blanks(characters, out[i, 0], out[i, 1])


@dataclass(frozen=True)
class Text:
    """Values that came as text: pieces of one buffer of UTF-8."""

    buffer: np.ndarray
    spans: np.ndarray
    """[values, 2], int64: where each value starts and stops in the buffer."""
    by_type: Text | None = None
    """The values as their Arrow type has them, if the text does not say it all. Id rule 1 does not read them."""

    @classmethod
    def of(cls, texts: Sequence[str]) -> Text:
        encoded = [text.encode(errors="surrogateescape") for text in texts]
        buffer = np.frombuffer(bytearray().join(encoded), np.uint8)
        offsets = offsets_of(np.array([len(text) for text in encoded], np.int64))
        return cls(buffer, np.column_stack([offsets[:-1], offsets[1:]]))

    def __len__(self) -> int:
        return len(self.spans)

    @property
    def starts(self) -> np.ndarray:
        return self.spans[:, 0]

    @property
    def stops(self) -> np.ndarray:
        return self.spans[:, 1]

    @property
    def lengths(self) -> np.ndarray:
        """Each value's length in bytes."""
        return self.stops - self.starts

    def take(self, positions: np.ndarray) -> Text:
        by_type = None if self.by_type is None else self.by_type.take(positions)
        return Text(self.buffer, self.spans.take(positions, axis=0), by_type)

    def trimmed(self) -> Text:
        """Return the values without the white space and no-break spaces around them."""
        return self.trimmed_grid(np.arange(len(self)), [0])

    def trimmed_grid(self, firsts: np.ndarray, columns: Sequence[int]) -> Text:
        """Return some columns of a table, trimmed, row after row. `firsts` holds the position of each row's start."""
        spans = np.empty((len(firsts) * len(columns), 2), np.int64)
        _trim(self.buffer, self.spans, firsts, np.array(columns, np.int64), spans)
        return Text(self.buffer, spans)

    def show(self, position: int) -> str:
        """Return one value as a string."""
        start, stop = self.spans[position]
        return self.buffer[start:stop].tobytes().decode(errors="replace")

    def to_strings(self) -> list[str]:
        """Return all values as strings, from which `of` makes the same bytes again."""
        content = self.buffer.data
        return [str(content[start:stop], errors="surrogateescape") for start, stop in self.spans.tolist()]

    def to_arrow(self) -> pa.Array:
        """Return a copy of the values as Arrow strings."""
        offsets = offsets_of(self.lengths)
        packed = np.empty(offsets[-1], np.uint8)
        _pack(self.buffer, self.spans, packed)
        return pa.Array.from_buffers(pa.large_string(), len(self), [None, pa.py_buffer(offsets), pa.py_buffer(packed)])


@dataclass(frozen=True)
class Typed:
    """Values that came as numbers."""

    values: np.ndarray
    """int64, uint64 or float64."""
    missing: np.ndarray
    """For each value, whether it is missing."""
    float_bits: int = 64
    """The size that floats had in their source."""

    def __len__(self) -> int:
        return len(self.values)

    def take(self, positions: np.ndarray) -> Typed:
        return Typed(self.values[positions], self.missing[positions], self.float_bits)

    def show(self, position: int) -> str:
        """Return one value as a string, which is empty if the value is missing."""
        if self.missing[position]:
            return ""
        return repr(self.values[position].item())

    def to_strings(self) -> list[str]:
        """Return all values in their shortest digits. What stands for a missing value is undefined."""
        is_float = self.values.dtype.kind == "f"
        values = self.values.astype(f"float{self.float_bits}") if is_float else self.values
        return [str(value) for value in values]


Values = Text | Typed


@dataclass(frozen=True)
class Column:
    """One column of a chunk."""

    values: Values
    """The values of all rows, row after row. An empty text is a missing value."""
    offsets: np.ndarray | None = None
    """[rows + 1]: where each row's values start. None if each row has exactly one value."""
    weights: Values | None = None
    """A weight for each value, in formats that have weights."""


class BadRow(NamedTuple):
    """A row that cannot be read."""

    line: int
    reason: str
    """Follows "line 12" in a message, so it begins with its own punctuation, as in ": there are 3 fields"."""


@dataclass(frozen=True)
class Chunk:
    """Some rows of a source. Another thread may convert a chunk while the next is read, so chunks share no buffer."""

    lines: np.ndarray
    """Each row's line (or row number) in its source, from 1."""
    column: Callable[[str], Column]
    """Returns a column, given the name that `Input.chunks` was asked for."""
    keys: Callable[[str], pa.Array]
    """Returns a column as it was written, with one value for each row. It is called for `data.key`."""
    grid: Callable[[Sequence[str]], Text] | None = None
    """Returns several columns at once, row after row. Only for formats where that is faster than `column`."""
    rejected: int = 0
    """How many lines were left out of the rows because their shape is wrong."""
    reasons: list[BadRow] = field(default_factory=list)
    """The first SHOWN_ROWS of the rejected lines."""


class Input(Protocol):
    """The reader of one file or frame. `sources.py` says where to register a new reader.

    A reader finds rows and cells. It leaves it to the converter to turn cells into ids and numbers, and to judge them.
    It matches names with `ColumnNames`, and raises a JobError that names the source for whatever it cannot read.
    Its methods may be called in any order and more than once, and each reads from the top.
    """

    format: str
    """The format's name, as in `data.format`."""
    unit: str
    """What messages count: "line" or "row"."""
    notes: list[str]
    """Remarks for the user. Each follows the source's name, as in ": skipped the title above line 3"."""

    def survey(self) -> dict[str, int]:
        """Return each column's name, and how many values the column holds in the first row where it has any."""

    def has(self, name: str) -> bool:
        """Return whether there is such a column."""

    def sample(self, names: Sequence[str]) -> list[str]:
        """Return some values of these columns from the top, or none if the numbers cannot have decimal commas."""

    def chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Yield all rows in order, in chunks of bounded size. Raise a JobError if a named column cannot be there."""
