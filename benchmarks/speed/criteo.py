"""Puts rows from a file of Criteo's click logs in the place of the made-up clicks."""

import dataclasses
import gzip
import hashlib
import io
import itertools
import re
import sys
import zlib
from pathlib import Path

import numpy as np

from benchmarks.speed import arrays
from benchmarks.speed.workloads import CLICKS, TEXT, Rows, Workload
from benchmarks.workload import BATCH, COUNTS, SLOTS, WORK

_TRAIN_ROWS_PER_TEST_ROW = 4
_LEAST_ROWS = (_TRAIN_ROWS_PER_TEST_ROW + 1) * BATCH
_MOST_TEST_ROWS = 50 * BATCH
_LONGEST_LINE = 4096
_GZIP_START = b"\x1f\x8b"
_ROW = re.compile(rb"[01](\t(-?\d{1,18})?){%d}(\t([0-9a-f]{8})?){%d}" % (COUNTS, len(SLOTS)))
_FORMAT = f"a label of 0 or 1, {COUNTS} whole numbers and {len(SLOTS)} ids of 8 hexadecimal digits, between tabs"


def with_real_rows(workload: Workload, file: Path) -> Workload:
    """Return the workload on the file's first rows. One whose rows are its whole point keeps them."""
    if workload.rows not in (CLICKS, TEXT):
        return workload
    rows = _write(_first_lines(file, workload.rows.train_rows + _MOST_TEST_ROWS), workload)
    return dataclasses.replace(workload, title=f"{workload.title}, on {file.name}", rows=rows)


def _first_lines(file: Path, count: int) -> list[bytes]:
    lines = []
    try:
        with file.expanduser().open("rb") as raw:
            stream = gzip.open(raw) if raw.peek().startswith(_GZIP_START) else raw  # noqa: SIM115
            for line in itertools.islice(iter(lambda: stream.readline(_LONGEST_LINE), b""), count):
                row = line.rstrip(b"\r\n")
                if not _ROW.fullmatch(row):
                    sys.exit(
                        f"{file}, line {len(lines) + 1}, is not a row of Criteo's click logs: {row[:60]!r}.\n"
                        f"A row is {_FORMAT}. Give a file such as train.txt or day_0.gz, without a header."
                    )
                lines.append(row + b"\n")
    except (OSError, EOFError, zlib.error) as error:
        sys.exit(f"Cannot read Criteo's rows from {file}: {getattr(error, 'strerror', None) or error}.")
    if len(lines) < _LEAST_ROWS:
        sys.exit(f"{file} has {len(lines):,} rows, and the benchmark needs at least {_LEAST_ROWS:,}.")
    return lines


def _write(lines: list[bytes], workload: Workload) -> Rows:
    """Write whole batches of training rows, and the rows after them as test rows."""
    batches = len(lines) // BATCH
    test_rows = min(batches // (_TRAIN_ROWS_PER_TEST_ROW + 1) * BATCH, _MOST_TEST_ROWS)
    train_rows = batches * BATCH - test_rows
    parts = {"train": slice(train_rows), "test": slice(train_rows, train_rows + test_rows)}
    text = b"".join(lines)

    folder = WORK / f"criteo-{hashlib.sha256(text).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in parts.items():
        (folder / f"{name}.tsv").write_bytes(b"".join(lines[part]))
    if workload.from_text:
        return Rows(folder, train_rows, CLICKS.lengths, table_rows=None)

    parsed, vocabularies = arrays.parse(io.BytesIO(text))
    for name, part in parts.items():
        np.savez(folder / f"{name}.npz", **{key: array[part] for key, array in parsed._asdict().items()})
    return Rows(folder, train_rows, CLICKS.lengths, [len(vocabulary) for vocabulary in vocabularies])
