"""Warnings on rows that can be used, but that are probably not what the user meant."""

from collections.abc import Mapping

import numpy as np

from mpips.data.cache.folder import Cache
from mpips.data.cache.rowset import RowSet
from mpips.data.columns.names import listing, quoted
from mpips.data.features.seen_ids import mostly_unseen
from mpips.data.features.transforms import Transforms
from mpips.job.data import Split


def on_parts(
    parts: Mapping[str, RowSet | None], transforms: Transforms, splits: Mapping[str, Split], cache: Cache
) -> list[str]:
    """Return the warnings on a job's train, valid and test rows. A column is named once for each kind of warning."""
    doubts = []
    named_labels: set[str] = set()
    named_ids: set[str] = set()
    for part, rows in parts.items():
        if rows is None:
            continue
        labels = [label for label in _cached_constant_labels(rows, cache) if label not in named_labels]
        named_labels.update(labels)
        doubts += [_one_class(label, f"{part} row", transforms.is_binary(label)) for label in labels]
        if part == "train":
            continue
        unseen = [name for name in mostly_unseen(rows, transforms) if name not in named_ids]
        if part in splits:
            unseen = [name for name in unseen if name != splits[part].by]  # Such a split is meant to hold out ids.
        if unseen:
            named_ids.update(unseen)
            doubts.append(_unseen(unseen, f"the {part} rows"))
    return doubts


def on_new_rows(rows: RowSet, transforms: Transforms) -> list[str]:
    """Return the warnings on rows that a trained model is to score."""
    doubts = [_one_class(label, "row", transforms.is_binary(label)) for label in _constant_labels(rows)]
    unseen = mostly_unseen(rows, transforms)
    if unseen:
        doubts.append(_unseen(unseen, "these rows"))
    return doubts


def _cached_constant_labels(rows: RowSet, cache: Cache) -> list[str]:
    """This spares a job on prepared data the kernel that a scan loads."""
    return cache.value_for(f"labels-{rows.fingerprint.text}", lambda: {"constant": _constant_labels(rows)})["constant"]


def _constant_labels(rows: RowSet) -> list[str]:
    """Return the labels that have one value in all the rows that count. The scan ends once all labels have two."""
    names = rows.columns.labels
    if not names:
        return []
    layout = rows.columns.layout
    lowest = np.full(len(names), np.inf)
    highest = np.full(len(names), -np.inf)
    for piece in rows.scan():
        values = piece.records.view(np.float64)
        has_weight = (values[:, layout.weight] > 0).all(axis=1)
        labels = values[has_weight, layout.labels]
        lowest = np.fmin(lowest, np.fmin.reduce(labels, initial=np.inf))
        highest = np.fmax(highest, np.fmax.reduce(labels, initial=-np.inf))
        if (lowest < highest).all():
            break
    return [name for name, is_constant in zip(names, lowest == highest, strict=True) if is_constant]


def _one_class(label: str, row: str, binary: bool) -> str:
    noun = "class" if binary else "value"
    return f"The label {quoted(label)} has the same {noun} in every {row}, so there is nothing to tell apart."


def _unseen(columns: list[str], where: str) -> str:
    return (
        f"Training never saw most of the ids that {where} have in {listing(columns)}, so the model knows nothing of "
        "them. Check that they are spelled as in the training data."
    )
