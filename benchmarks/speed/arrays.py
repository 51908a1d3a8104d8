"""Rows as the peers take them: ids that are row numbers, and numbers that are ready for the model."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from benchmarks.workload import COUNTS, SLOTS

_COUNT_NAMES = [f"I{number}" for number in range(1, COUNTS + 1)]
_ID_NAMES = [f"C{number}" for number in range(1, len(SLOTS) + 1)]
_BLOCK_BYTES = 1 << 24

Vocabulary = Any
"""A slot's distinct ids, as an Arrow array."""


class Arrays(NamedTuple):
    ids: np.ndarray
    dense: np.ndarray
    """The counts' signed logarithms. An empty count is 0."""
    labels: np.ndarray


def load(file: Path) -> Arrays:
    return Arrays(**np.load(file))


def parse(source: Path | BinaryIO) -> tuple[Arrays, list[Vocabulary]]:
    """Parse Criteo's format on all cores. An id becomes its place in its slot's vocabulary."""
    import pyarrow as pa
    from pyarrow import csv

    types = {"label": pa.float32()}
    types |= dict.fromkeys(_COUNT_NAMES, pa.int64())
    types |= dict.fromkeys(_ID_NAMES, pa.dictionary(pa.int32(), pa.binary()))
    table = csv.read_csv(
        source,
        csv.ReadOptions(column_names=list(types), block_size=_BLOCK_BYTES),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=types),
    )
    dense = np.empty((COUNTS, len(table)), np.float32)
    ids = np.empty((len(SLOTS), len(table)), np.int32)

    def convert_counts(name: str, out: np.ndarray) -> None:
        out[:] = table[name].fill_null(0).to_numpy()
        np.copysign(np.log1p(np.abs(out)), out, out)

    def convert_ids(name: str, out: np.ndarray) -> Vocabulary:
        column = table[name].combine_chunks()
        out[:] = column.indices.to_numpy()
        return column.dictionary

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(convert_counts, _COUNT_NAMES, dense))
        vocabularies = list(pool.map(convert_ids, _ID_NAMES, ids))
    return Arrays(ids.T, dense.T, table["label"].to_numpy().copy()), vocabularies


def parse_new(file: Path, vocabularies: list[Vocabulary]) -> Arrays:
    """Parse rows for a trained model. An id that a vocabulary lacks gets the place after its end."""
    from pyarrow import compute

    rows, own_vocabularies = parse(file)
    for ids, own, known in zip(rows.ids.T, own_vocabularies, vocabularies, strict=True):
        ids[:] = compute.index_in(own, known).fill_null(len(known)).to_numpy()[ids]
    return rows


class Scaling:
    """Standardizes numbers by their mean and deviation in the training rows, since mpips standardizes too."""

    def __init__(self, train: Arrays) -> None:
        self._mean = train.dense.mean(axis=0)
        deviation = train.dense.std(axis=0)
        self._deviation = np.where(deviation > 0, deviation, 1)

    def apply(self, rows: Arrays) -> None:
        np.subtract(rows.dense, self._mean, out=rows.dense)
        np.divide(rows.dense, self._deviation, out=rows.dense)
