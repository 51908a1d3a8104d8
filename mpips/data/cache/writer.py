"""Parses one file or frame into a cache entry, a chunk at a time."""

import dataclasses
import hashlib
import json
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from mpips.data import limits
from mpips.data.cache.entry import ABOUT, KEYS, LIST_ITEMS, RECORDS, Extent
from mpips.data.cache.folder import summed_file
from mpips.data.cache.joiner import Joiner
from mpips.data.cache.keys import combine_keys, key_columns, take, write_keys
from mpips.data.cache.logs import former_records
from mpips.data.cache.packer import Packer
from mpips.data.columns.names import listing
from mpips.data.columns.request import FIRST_ID_RULE, Columns, ParseRequest
from mpips.data.formats.cells import SHOWN_ROWS, Chunk, Input
from mpips.data.formats.convert import Converted, Converter
from mpips.data.formats.ids import IdRule
from mpips.data.formats.numbers import NumberRule, detect_decimal
from mpips.data.formats.sources import open_source
from mpips.data.formats.times import read_times
from mpips.data.formats.values.arrays import values_of
from mpips.data.formats.values.examples import IdExamples
from mpips.data.inputs import FileOrFrame
from mpips.errors import JobError
from mpips.kernels.jit import kernel
from mpips.kernels.mix import draw

_MOST_CONVERTERS = 4
"""A single thread cuts a file into fields, and it cannot feed more converter threads than this."""
_CHUNK_ARRAYS_BYTES = 12 << 20
"""About what the arrays for one block of text take together."""

# Factors in an entry's digest, so that the same words count differently as records, list items and keys.
_ITEMS_FACTOR = 3
_KEYS_FACTOR = 5


def write_entry(
    source: FileOrFrame,
    name: str,
    request: ParseRequest,
    joiner: Joiner,
    folder: Path,
    threads: int,
    stop: threading.Event,
) -> str:
    """Parse `source` into `folder`, and return a text that differs whenever the folder's content does.

    `name` is what messages call the source. Setting `stop` ends the work with a CancelledError.
    """
    _let_chunks_reuse_memory()
    columns = request.columns
    own = joiner.own_columns
    opened = open_source(
        source, name, request.parsing, own.required, own.optional, request.trained_format, request.id_rule
    )
    chunks = _converted_chunks(opened, request, own, threads)
    tally = _Tally(request, opened.unit)
    packer = Packer(columns)
    with (
        summed_file(folder / RECORDS) as write_records,
        summed_file(folder / LIST_ITEMS) as write_items,
        (folder / KEYS).open("wb") as keys_file,
    ):
        for own_chunk in chunks:
            if stop.is_set():
                raise CancelledError
            chunk, unmatched = joiner.join(own_chunk)
            tally.unmatched += unmatched
            tally.add_bad_rows(chunk)
            if tally.bad_row_notes and request.parsing.on_bad_row == "error":
                advice = "" if columns.optional else ' To leave out such rows, set data.on_bad_row = "skip".'
                raise JobError(f"{name}{tally.bad_row_notes[0]}{advice}")
            # A chunk's list offsets count from its own first item, and an entry's from the start of the file.
            chunk.records[:, columns.layout.lists] += np.uint64(tally.list_items)
            tally.add_rows(chunk)
            write_records(packer.pack(chunk.records).data)
            write_items(chunk.items.ravel().data)
            if chunk.keys is not None:
                write_keys(keys_file, chunk.keys)

    has_keys = bool(_present_keys(opened, columns))
    about = tally.to_json(
        opened.format, packer.extents, has_keys, opened.notes + _notes_on_absent_keys(opened, columns)
    )
    (folder / ABOUT).write_text(about)
    with (folder / KEYS).open("rb") as written_keys:
        return about + hashlib.file_digest(written_keys, "sha256").hexdigest()


def _let_chunks_reuse_memory() -> None:
    """Keep glibc from giving each chunk's arrays back to the system, and faulting their pages in again for the next.

    It keeps up to twice the size of the largest block that was ever freed: see M_MMAP_THRESHOLD in mallopt(3).
    The block is never touched, and so takes no memory itself.
    """
    np.empty(_CHUNK_ARRAYS_BYTES, np.uint8)


def _converted_chunks(opened: Input, request: ParseRequest, columns: Columns, threads: int) -> Iterator[Converted]:
    """Return the source's chunks as records of `columns`, in order."""
    decimal = request.parsing.decimal or detect_decimal(opened.sample(columns.numeric))
    id_rule = IdRule(request.parsing.markers, request.id_rule)
    number_rule = NumberRule(request.parsing.markers, decimal)
    present_keys = _present_keys(opened, columns)

    def convert(chunk: Chunk) -> Converted:
        converter = Converter(chunk, columns, id_rule, number_rule)
        bad_rows = converter.reader.bad_rows
        times = [read_times(chunk, name, number_rule, bad_rows) for name in columns.times]
        keys = {name: pa.nulls(len(chunk.lines)) for name in columns.key_names}
        for name in present_keys:
            keys[name] = converter.reader.read_keys(name)
        converted = converter.run()

        good_rows = np.flatnonzero(~bad_rows.is_bad)
        for word, values in enumerate(times, columns.layout.times.start):
            converted.records.view(np.float64)[:, word] = values[good_rows]
        if not present_keys:
            return converted
        return dataclasses.replace(converted, keys=take(combine_keys(keys), good_rows))

    return _map_in_threads(convert, opened.chunks([*columns.required, *present_keys]), threads)


def _present_keys(opened: Input, columns: Columns) -> list[str]:
    """Return the key columns that the source has. Only the training files must have them."""
    return [name for name in columns.key_names if opened.has(name)]


def _notes_on_absent_keys(opened: Input, columns: Columns) -> list[str]:
    present = _present_keys(opened, columns)
    absent = [name for name in columns.key_names if name not in present]
    if present and absent:
        return [f": there is no column {listing(absent)} (data.key), so that key is left empty"]
    return []


def _map_in_threads(
    convert: Callable[[Chunk], Converted], chunks: Iterator[Chunk], threads: int
) -> Iterator[Converted]:
    """Convert the chunks in order, with a bounded number under way."""
    if threads == 1:
        yield from map(convert, chunks)
        return
    pending: deque[Future[Converted]] = deque()
    converters = min(threads, _MOST_CONVERTERS)
    with ThreadPoolExecutor(converters) as pool:
        for chunk in chunks:
            pending.append(pool.submit(convert, chunk))
            if len(pending) > converters:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Tally:
    """Gathers the fields of an `Entry` while its rows are written. `unit` is "line" or "row", for messages."""

    def __init__(self, request: ParseRequest, unit: str) -> None:
        columns = request.columns
        self.list_items = 0
        self.unmatched = np.zeros(len(request.joins), np.int64)
        self._id_examples = IdExamples()
        self.bad_row_notes: list[str] = []
        self._labels = columns.labels
        self._layout = columns.layout
        self._logged_words = columns.logged_words
        self._unit = unit
        self._rows = 0
        self._skipped = 0
        self._checksum = 0
        self._former_checksum = 0
        self._all_weights_one = True
        self._label_values: dict[str, dict[str, str]] = {label: {} for label in columns.labels}
        self._missing_labels = dict.fromkeys(columns.labels, 0)
        self._longest_lists = np.zeros(len(columns.lists), np.int64)

    def add_bad_rows(self, chunk: Converted) -> None:
        """Count a chunk's bad rows, and keep a note on the file's first few."""
        self._skipped += chunk.bad
        for line, reason in chunk.reasons:
            if len(self.bad_row_notes) < SHOWN_ROWS:
                self.bad_row_notes.append(f", {self._unit} {line}{reason}")

    def add_rows(self, chunk: Converted) -> None:
        self._add_checksums(chunk)
        self._add_labels(chunk)
        self._id_examples.add(chunk.id_examples)
        weights = chunk.records.view(np.float64)[:, self._layout.weight]
        self._all_weights_one &= bool((weights == 1).all())
        list_lengths = np.diff(chunk.records[:, self._layout.lists].view(np.int64), axis=1)
        np.maximum(self._longest_lists, list_lengths.max(axis=0, initial=0), out=self._longest_lists)
        self._rows += len(chunk.records)
        self.list_items += len(chunk.items)

    def _add_checksums(self, chunk: Converted) -> None:
        others = _ITEMS_FACTOR * int(_checksum(chunk.items.ravel(), self.list_items * self._layout.item_words))
        if chunk.keys is not None:
            # Fingerprints are saved in checkpoints, so the rule here never changes.
            id_rule = IdRule(version=FIRST_ID_RULE)
            key_ids = np.column_stack([id_rule(values_of(keys)) for keys in key_columns(chunk.keys)])
            others += _KEYS_FACTOR * int(_checksum(key_ids.ravel(), self._rows * key_ids.shape[1]))

        first_word = self._rows * self._layout.words
        former = former_records(chunk.records, self._logged_words)
        self._checksum += others + int(_checksum(chunk.records.ravel(), first_word))
        self._former_checksum += others + int(_checksum(former.ravel(), first_word))

    def _add_labels(self, chunk: Converted) -> None:
        floats = chunk.records.view(np.float64)
        for word, label in enumerate(self._labels):
            self._missing_labels[label] += int(np.isnan(floats[:, word]).sum())
            first_lines = self._label_values[label]
            for value, line in chunk.label_values[label].items():
                # One value more than the limit is kept, to show that the limit was passed.
                if len(first_lines) <= limits.LABEL_VALUES:
                    first_lines.setdefault(value, f"{self._unit} {line}")

    def to_json(self, format: str, extents: list[Extent], has_keys: bool, parser_notes: list[str]) -> str:
        """Return the text of the file ABOUT. A frame's cache name is a digest of it, so the keys' order counts."""
        about = {
            "rows": self._rows,
            "extents": extents,
            "list_items": self.list_items,
            "skipped": self._skipped,
            "uniform": self._all_weights_one and not any(self._missing_labels.values()),
            "label_values": self._label_values,
            "missing_labels": self._missing_labels,
            "longest_lists": self._longest_lists.tolist(),
            "digest": self._digest(self._checksum),
            "former_digest": self._digest(self._former_checksum),
            "format": format,
            "has_keys": has_keys,
            "notes": self.bad_row_notes + parser_notes,
            **dataclasses.asdict(self._id_examples),
            "unmatched": self.unmatched.tolist(),
        }
        return json.dumps(about)

    def _digest(self, checksum: int) -> str:
        return f"{self._rows}-{checksum % 2**64:x}"


@kernel
def _checksum(words: np.ndarray, first_position: int) -> np.uint64:
    """Sum a hash of each word and its position in the file, so that a total does not depend on where chunks end."""
    total = np.uint64(0)
    for i in range(len(words)):
        total += draw(words[i], first_position + i)
    return total
