"""The keys by which parties join their rows, and a party's rows in the joint order."""

import dataclasses
import hashlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mpips.data.cache.entry import LIST_ITEMS, RECORDS, Part
from mpips.data.cache.folder import Cache, digest_of
from mpips.data.cache.keys import ArrowArray
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.names import quoted
from mpips.data.columns.request import FIRST_ID_RULE, ParseRequest
from mpips.errors import JobError

_INTEGER = re.compile(rb"(?P<digits>0|-?[1-9][0-9]{0,99})(\.0)?")
_LEFT_OUT = -1


def keys_of(rows: RowSet, request: ParseRequest, where: str) -> list[bytes]:
    """Return each row's key as text, spelled alike in every format, as the request's id rule spells it.

    Every row must have a key of its own. `where` names the rows in messages.
    """
    column = rows.columns.key
    if not all(part.has_keys for part in rows.parts):
        raise JobError(f'{where} lacks the key column "{column}", which joins the parties\' rows.')
    keys = []
    for array in rows.keys():  # noqa: SIM118  (not a dict)
        keys += _spelled(_as_text(array, request.id_rule), request.id_rule)

    missing = {b"", *(marker.encode() for marker in request.parsing.markers)}
    if request.id_rule != FIRST_ID_RULE:
        missing = set(_spelled(missing, request.id_rule))
    for number, key in enumerate(keys, 1):
        if key in missing:
            raise JobError(
                f'{where}: row {number:,} has no value in the key column "{column}". Give it one, or remove it.'
            )
    counts = Counter(keys)
    if len(counts) < len(keys):
        commonest, count = counts.most_common(1)[0]
        raise JobError(
            f'{where}: the key column "{column}" has the duplicate {quoted(commonest.decode(errors="replace"))}, '
            f"in {count:,} rows. Keep one row for each key."
        )
    return keys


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


def by_key(keys: Sequence[bytes], chosen: np.ndarray) -> np.ndarray:
    """Return the rows that the mask `chosen` marks, sorted by key: as numbers if all are integers, or else as text."""
    rows = np.flatnonzero(chosen).tolist()
    if all(_INTEGER.fullmatch(keys[row]) for row in rows):
        rows.sort(key=lambda row: int(keys[row]))
    else:
        rows.sort(key=keys.__getitem__)
    return np.array(rows, np.int64)


def rearranged(source: RowSet, order: np.ndarray, cache: Cache) -> RowSet:
    """Return a cached copy of the rows that `order` lists, in that order, so that they are read in long runs."""
    fingerprint = digest_of(source.fingerprint, hashlib.sha256(order.data).hexdigest())

    def build(folder: Path) -> None:
        _copy_records(source, order, folder / RECORDS)
        _join_list_items(source.parts, folder / LIST_ITEMS)

    folder = cache.folder_for(f"joined-{fingerprint}", build)
    list_items = sum(part.list_items for part in source.parts)
    joined = Part(str(folder), len(order), list_items, has_keys=False)
    return dataclasses.replace(source, parts=(joined,), rows=len(order), fingerprint=fingerprint)


def _copy_records(source: RowSet, order: np.ndarray, path: Path) -> None:
    """Write the records in `order`, with list offsets that count through all parts' list items."""
    layout = source.columns.layout
    if layout.words == 0:  # A party that has only the label predicts on empty records, which cannot be mapped.
        path.touch()
        return
    part_stops = np.cumsum([part.rows for part in source.parts])
    item_starts = np.cumsum([0, *(part.list_items for part in source.parts)], dtype=np.uint64)
    target_of_row = np.full(part_stops[-1], _LEFT_OUT)
    target_of_row[order] = np.arange(len(order))
    with path.open("w+b") as file:
        # A full disk must fail here. In a write to the map, it would be a bus error.
        os.posix_fallocate(file.fileno(), 0, layout.record_bytes * len(order))
        copy = np.memmap(file, np.uint64, "r+", shape=(len(order), layout.words))
    for numbers, records in source.scan():
        part_number = np.searchsorted(part_stops, numbers[0], side="right")
        records[:, layout.lists] += item_starts[part_number]
        targets = target_of_row[numbers]
        wanted = targets != _LEFT_OUT
        copy[targets[wanted]] = records[wanted]
    copy.flush()


def _join_list_items(parts: Sequence[Part], path: Path) -> None:
    with path.open("wb") as joined:
        for part in parts:
            with Path(part.folder, LIST_ITEMS).open("rb") as items:
                shutil.copyfileobj(items, joined)
