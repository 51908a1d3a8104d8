"""One rank's share of every table."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mpips.errors import RunError
from mpips.job.settings import SparseOptimizer
from mpips.kernels import store
from mpips.kernels.mix import key_of
from mpips.kernels.ragged import aligned_zeros
from mpips.params.rates import adam_corrections, learning_rate
from mpips.schema import BUCKETS, Table, row_fields

Array = np.ndarray

_SEGMENT_BYTES = 32 << 20
_MOST_LOAD = 0.6
_MOST_PAGES = 2**32 // store.PAGE_ROWS - 1
_CHUNK_BYTES = 4 << 20


class Shard:
    """Rows by (table, id). Memory grows by segments and rows never move, so growth copies nothing.

    Ids come as distinct `keys` with `owners`, their tables' numbers. `slots` is where their rows
    are, -1 where that is not known or there is none.
    """

    def __init__(self, tables: Sequence[Table], optimizer: SparseOptimizer | None, dtype: str, seed: int) -> None:
        self.tables, self.dtype = tuple(tables), np.dtype(dtype)
        self.widths = np.array([table.width for table in tables], np.int64)
        self._optimizer = optimizer
        self._state = np.array([optimizer.initial_accumulator if optimizer else 0], dtype)
        self._records = np.zeros(len(tables), store.TABLE)
        for number, table in enumerate(tables):
            record = self._records[number]
            record["key"], record["spread"] = key_of(seed, "table", table.name), table.init_std * math.sqrt(3)
            record["width"], record["frozen"] = table.width, table.frozen
            record["stride"] = sum(self.fields(number).values()) * self.dtype.itemsize
        self.clear()

    def clear(self) -> None:
        self._records["rows"] = self._records["next_slot"] = 0
        self._segments: list[Array] = []
        self._index, self._pages = np.zeros(1024, np.uint64), np.zeros(64, store.PAGE)
        self._arena = np.zeros(1, store.ARENA)
        store.rebuild(*self._store)  # Loads this kernel now, rather than in the middle of a run.

    @property
    def _store(self) -> tuple[Array, Array, Array, Array]:
        return self._index, self._pages, self._records, self._arena

    @property
    def rows(self) -> Array:
        """The number of rows in each table."""
        return self._records["rows"].copy()

    def fields(self, table: int) -> dict[str, int]:
        rule = self._optimizer.name if self._optimizer and not self.tables[table].frozen else None
        return row_fields(rule, self.tables[table].width)

    def find(self, keys: Array, owners: Array, slots: Array) -> int:
        """Fills in the slots that it can, and returns how many ids have no row. Changes no table."""
        return store.find(*self._store, keys, owners, slots)

    def read(self, keys: Array, owners: Array, slots: Array, picks: Array, out: Array, *, training: bool) -> None:
        """The weights of the ids that `picks` numbers. Without a row: its initial values in training, else zeros."""
        store.read(self._pages, self._records, keys, owners, slots, picks, training, out)

    def apply(self, keys: Array, owners: Array, slots: Array, gradients: Array, step: int, lr_factor: float) -> None:
        """Creates the rows that are missing, and updates each from its gradient. Overwrites `gradients`."""
        settings = self._optimizer
        assert settings is not None
        self._create(keys, owners, slots)
        lr = learning_rate(settings, step) * lr_factor
        if settings.name == "adam":
            first, second = adam_corrections(step)
            lr *= second / first
        rule = store.OPTIMIZERS.index(settings.name)
        l2, clip = float(settings.l2), float(settings.clip_norm or 0)
        store.update(self._pages, self._records, owners, slots, gradients, rule, lr, l2, clip)

    def export(self, table: int) -> tuple[Array, Iterator[dict[str, Array]]]:
        """Where each bucket starts, and the table's ids and fields in bucket order, a few megabytes at a time."""
        pages = np.flatnonzero(self._pages["table"][: self._arena["pages"][0]] == table)
        starts, slots = np.zeros(BUCKETS + 1, np.int64), np.empty(self._records["rows"][table], np.uint32)
        store.sort_by_bucket(self._pages, pages, starts, slots)

        def chunks() -> Iterator[dict[str, Array]]:
            for start in range(0, len(slots), self.chunk_rows(table)):
                part = slots[start : start + self.chunk_rows(table)].astype(np.int64)
                ids = np.empty(len(part), np.uint64)
                store.read_ids(self._pages, part, ids)
                values = {name: np.empty((len(part), width), self.dtype) for name, width in self.fields(table).items()}
                self._move(table, part, values, into_table=False)
                yield {"ids": ids} | values

        return starts, chunks()

    def restore(self, table: int, chunk: Mapping[str, Array]) -> None:
        """Adds rows as `export` gave them."""
        ids = chunk["ids"]
        slots = np.full(len(ids), -1, np.int64)
        self._create(ids, np.full(len(ids), table, np.int32), slots)
        self._move(
            table, slots, {name: chunk[name].astype(self.dtype, copy=False) for name in self.fields(table)}, True
        )

    def chunk_rows(self, table: int) -> int:
        return max(1, _CHUNK_BYTES // int(self._records["stride"][table]))

    def reserve(self, more: int) -> None:
        """Makes room in the index for this many more rows."""
        needed = (int(self._records["rows"].sum()) + more) / _MOST_LOAD
        if needed > len(self._index):
            del self._index  # The new one is built from the pages, so the two never take memory together.
            self._index = np.zeros(1 << math.ceil(math.log2(needed)), np.uint64)
            store.rebuild(*self._store)

    def _move(self, table: int, slots: Array, values: Mapping[str, Array], into_table: bool) -> None:
        offset = 0
        for field in values.values():
            store.move_field(self._pages, slots, int(self._records["stride"][table]), offset, field, into_table)
            offset += field.shape[1] * self.dtype.itemsize

    def _create(self, keys: Array, owners: Array, slots: Array) -> None:
        self.reserve(int(np.count_nonzero(slots < 0)))
        while lacking := store.create(*self._store, keys, owners, slots, self._state):
            arena = self._arena[0]
            if arena["pages"] == _MOST_PAGES:
                raise RunError("A shard holds at most 4 billion rows. Raise layout.pservers.")
            if arena["pages"] == len(self._pages):
                more = min(len(self._pages), _MOST_PAGES - len(self._pages))
                self._pages = np.concatenate([self._pages, np.zeros(more, store.PAGE)])
            if arena["next"] + lacking > arena["end"]:
                segment = aligned_zeros(max(1, _SEGMENT_BYTES // lacking) * lacking, np.uint8)
                self._segments.append(segment)
                arena["next"], arena["end"] = segment.ctypes.data, segment.ctypes.data + len(segment)
