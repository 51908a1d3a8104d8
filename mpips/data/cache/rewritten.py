"""Copies of a party's aligned rows, with other labels or with further numbers."""

import dataclasses
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import xxhash

from mpips.data.cache.entry import LIST_ITEMS, RECORDS, Part
from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.cache.folder import Cache, digest_of
from mpips.data.cache.logs import former_records
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.request import Columns, DenseField
from mpips.data.features.transforms import Statistics, Transforms
from mpips.schema import DenseColumn

Numbers = Callable[[int, int], np.ndarray]
"""Returns [rows, width] for the rows from a start up to a stop."""

_FURTHER_COLUMN = "<further numbers>"
_READ_BYTES = 1 << 20


def with_labels(rows: RowSet, labels: np.ndarray, cache: Cache) -> RowSet:
    """Return a copy with these [labels, rows], in which every row weighs 1.

    Nothing of the copy, not even its fingerprint, depends on the labels and the weights that the rows had.
    """
    layout = rows.columns.layout
    digest = xxhash.xxh3_128()
    former_digest = xxhash.xxh3_128()

    def build(folder: Path) -> str:
        with (folder / RECORDS).open("wb") as file:
            for start, records in _pieces(rows):
                values = records.view(np.float64)
                values[:, layout.labels] = labels[:, start : start + len(records)].T
                values[:, layout.weight] = 1
                digest.update(records.data)
                former_digest.update(former_records(records, rows.columns.logged_words).data)
                file.write(records.data)
        _copy_list_items(rows, folder)
        with (folder / LIST_ITEMS).open("rb") as items:
            while piece := items.read(_READ_BYTES):
                digest.update(piece)
                former_digest.update(piece)
        return f"relabeled-{digest.hexdigest()}"

    folder = cache.folder_by_content(build)
    fingerprint = Fingerprint(folder.name, f"relabeled-{former_digest.hexdigest()}")
    return dataclasses.replace(_rows_in(folder, rows), uniform=True, fingerprint=fingerprint)


def with_numbers(rows: RowSet, width: int, numbers: Numbers, digest: str, cache: Cache) -> RowSet:
    """Return a copy in which `width` further numbers follow each row's dense numbers. `digest` identifies them."""
    position = rows.columns.layout.dense.stop

    def build(folder: Path) -> None:
        with (folder / RECORDS).open("wb") as file:
            for start, records in _pieces(rows):
                further = np.array(numbers(start, start + len(records)), np.float64).view(np.uint64)
                file.write(np.hstack([records[:, :position], further, records[:, position:]]).tobytes())
        _copy_list_items(rows, folder)

    folder = cache.folder_for(f"widened-{digest_of(rows.fingerprint.text, digest)}", build)
    return dataclasses.replace(_rows_in(folder, rows), columns=_widened_columns(rows.columns, width))


def reading_numbers(transforms: Transforms, width: int) -> Transforms:
    """Return the transforms for rows that `with_numbers` has made. They leave the further numbers as they are."""
    old = transforms.statistics
    zeros = (0.0,) * width
    statistics = Statistics(old.centers + zeros, old.scales + (1.0,) * width, old.means + zeros, old.edges)
    dense = (*transforms.schema.dense, DenseColumn(_FURTHER_COLUMN, width))
    return dataclasses.replace(
        transforms,
        schema=dataclasses.replace(transforms.schema, dense=dense),
        request=dataclasses.replace(transforms.request, columns=_widened_columns(transforms.request.columns, width)),
        statistics=statistics,
        standardized=(*transforms.standardized, False),
    )


def _widened_columns(columns: Columns, width: int) -> Columns:
    return dataclasses.replace(columns, dense=(*columns.dense, DenseField(_FURTHER_COLUMN, width, log=False)))


def _pieces(rows: RowSet) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the records in pieces, each with the number of its first row."""
    start = 0
    for piece in rows.scan():
        yield start, piece.records
        start += len(piece.records)


def _copy_list_items(rows: RowSet, folder: Path) -> None:
    (part,) = rows.parts
    shutil.copyfile(Path(part.folder, LIST_ITEMS), folder / LIST_ITEMS)


def _rows_in(folder: Path, original: RowSet) -> RowSet:
    (part,) = original.parts
    copy = Part(str(folder), original.rows, part.list_items, has_keys=False)
    return dataclasses.replace(original, parts=(copy,), fingerprint=Fingerprint(folder.name), selection=None)
