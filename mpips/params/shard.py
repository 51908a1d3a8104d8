"""One rank's share of every table, in host memory."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mpips.job.settings import SparseOptimizer
from mpips.kernels.mix import derive_seed
from mpips.kernels.tables import columns, eviction, hash_table, optimizers, pages
from mpips.kernels.threads import Threads
from mpips.params.changes import Changes
from mpips.params.rates import Moment, sparse_rate_factor
from mpips.params.storage import Storage
from mpips.params.store import Chunk, FoundIds, TableUsage
from mpips.schema import Table, row_fields

_CHUNK_ROWS = 1 << 13


class Shard:
    """The `TableStore` in host memory. That protocol describes the methods.

    With n tables, the storage has 2n: table number t, and its admission counts as number n + t.
    Those are also the numbers of the parts.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        optimizer: SparseOptimizer | None,
        dtype: str,
        seed: int,
        threads: int = 1,
        *,
        records_changes: bool = False,
    ) -> None:
        """Without an optimizer the shard is for scoring: rows have only weights, and none is admitted or evicted."""
        self.tables = tuple(tables)
        self.dtype = np.dtype(dtype)
        self.widths = np.array([table.width for table in tables], np.int64)
        self._optimizer = optimizer
        self._threads = Threads(threads)
        self._clock = 0
        """The latest step that has been applied, by which rows age."""

        initial_state = optimizer.initial_accumulator if optimizer else 0
        self._storage = Storage(self._table_records(seed), np.array([initial_state], dtype))
        self._changes = Changes(self._storage) if records_changes else None
        self._admits_by_count = self._storage.tables["min_count"][: len(tables)] > 1
        self._evicts = bool(self._storage.evicting.any())
        self._is_frozen = np.array([table.frozen for table in tables], bool)
        self._freezes = bool(self._is_frozen.any())

    def _table_records(self, seed: int) -> np.ndarray:
        records = np.zeros(2 * len(self.tables), pages.TABLE)
        for number, table in enumerate(self.tables):
            rows = records[number]
            rows["seed"] = derive_seed(seed, "table", table.name)
            rows["width"] = table.width
            rows["row_bytes"] = sum(self._fields(table).values()) * self.dtype.itemsize
            rows["spread"] = 0 if table.frozen else table.init_std * math.sqrt(3)  # So unknown ids read as zeros.
            rows["frozen"] = table.frozen
            counts = records[len(self.tables) + number]
            counts["seed"] = derive_seed(seed, "counts", table.name)
            if self._optimizer is None:
                continue
            rows["lr"] = self._optimizer.lr if table.lr is None else table.lr
            rows["max_idle"] = table.max_idle_steps or 0
            rows["max_rows"] = table.max_rows or 0
            if table.min_count > 1:
                rows["min_count"] = table.min_count
                counts["min_count"] = table.min_count
                counts["max_idle"] = rows["max_idle"]
                counts["max_rows"] = table.max_counted_ids
        return records

    def _fields(self, table: Table) -> dict[str, int]:
        if self._optimizer is None or table.frozen:
            return row_fields(None, table.width)
        return row_fields(self._optimizer.name, table.width)

    # A step.

    @property
    def removals(self) -> int:
        if not self._evicts:
            return 0
        return int(self._storage.tables["evicted"][: len(self.tables)].sum())

    def find(self, found: FoundIds) -> int:
        storage = self._storage
        ids, table_numbers, slots = found

        def find_some(start: int, stop: int) -> int:
            some = slice(start, stop)
            return hash_table.find(
                storage.index, storage.pages, storage.tables, ids[some], table_numbers[some], slots[some]
            )

        return sum(self._threads.over(len(ids), find_some))

    def read(self, found: FoundIds, inverse: np.ndarray, out: np.ndarray, *, training: bool) -> None:
        storage = self._storage

        def read_some(start: int, stop: int) -> None:
            offset = self._length_of(found.table_numbers.take(inverse[:start])) if start else 0
            hash_table.read(storage.pages, storage.tables, *found, inverse[start:stop], training, out[offset:])

        self._threads.over(len(inverse), read_some)

    def apply(
        self,
        found: FoundIds,
        gradients: np.ndarray,
        moment: Moment,
        counts: np.ndarray | None = None,
        *,
        all_have_rows: bool = False,
    ) -> None:
        used = [found]
        if counts is not None:
            used.append(self._admit(found, counts))
        if self._freezes:
            found.slots[self._is_frozen[found.table_numbers]] = pages.REFUSED
        if not all_have_rows:
            self._storage.create(found)
        self._update(found, gradients, moment)
        for each in used:
            self._note_written(each.slots)
        if self._evicts:
            self._evict(used, moment)

    def _length_of(self, table_numbers: np.ndarray) -> int:
        """Return the length of one row for each of `table_numbers`, end to end."""
        return int(self.widths.take(table_numbers).sum())

    def _admit(self, found: FoundIds, counts: np.ndarray) -> FoundIds:
        """Mark the slots of ids that get no row yet as REFUSED, and return where their counts are."""
        storage = self._storage
        self.find(found)
        is_counted = (found.slots == pages.UNKNOWN) & self._admits_by_count[found.table_numbers]
        count_tables = found.table_numbers + np.int32(len(self.tables))
        count_slots = np.where(is_counted, pages.UNKNOWN, pages.REFUSED)
        counted = FoundIds(found.ids, count_tables, count_slots)
        storage.create(counted)
        arrays = (storage.index, storage.pages, storage.tables, storage.queues)
        with self._noting_removals():
            eviction.admit(*arrays, count_tables, count_slots, counts, found.slots)
        return counted

    def _update(self, found: FoundIds, gradients: np.ndarray, moment: Moment) -> None:
        settings = self._optimizer
        assert settings is not None
        storage = self._storage
        rate_factor = sparse_rate_factor(settings, moment)

        def update_some(start: int, stop: int) -> None:
            offset = self._length_of(found.table_numbers[:start]) if start else 0
            optimizers.update(
                storage.pages,
                storage.tables,
                found.table_numbers[start:stop],
                found.slots[start:stop],
                gradients[offset:],
                optimizers.CODES[settings.name],
                rate_factor,
                float(settings.l2),
                float(settings.clip_norm or 0),
            )

        self._threads.over(len(found.ids), update_some)

    def _evict(self, used: Sequence[FoundIds], moment: Moment) -> None:
        """`used` has the step's rows, and then their counts, for the same ids."""
        storage = self._storage
        self._clock = max(self._clock, moment.clock)  # In async mode, steps arrive out of order.
        order = np.argsort(used[0].ids)
        for found in used:
            eviction.touch(storage.pages, storage.tables, storage.queues, *found, order, self._clock)
        with self._noting_removals():
            eviction.evict(storage.index, storage.pages, storage.tables, storage.queues, self._clock)

    def _note_written(self, slots: np.ndarray) -> None:
        if self._changes:
            self._changes.note_written(slots)

    def _noting_removals(self) -> contextlib.AbstractContextManager[None]:
        return self._changes.noting_removals() if self._changes else contextlib.nullcontext()

    # Under a shard on a GPU. Each line of `rows` starts with a whole row: its weights, then its optimizer state.

    @property
    def table_records(self) -> np.ndarray:
        """Each table's `pages.TABLE`."""
        return self._storage.tables[: len(self.tables)]

    def get_rows(self, ids: np.ndarray, table_numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Copy out the rows of those ids that have one, and return which do."""
        storage = self._storage
        slots = np.full(len(ids), pages.UNKNOWN, np.int64)
        self.find(FoundIds(ids, table_numbers, slots))
        columns.copy_rows(storage.pages, storage.tables, table_numbers, slots, rows, False)
        return slots >= 0

    def put_rows(self, ids: np.ndarray, table_numbers: np.ndarray, rows: np.ndarray) -> None:
        """Create or overwrite the ids' rows. An id whose table number is negative is skipped."""
        storage = self._storage
        slots = np.where(table_numbers >= 0, pages.UNKNOWN, pages.REFUSED)
        storage.create(FoundIds(ids, table_numbers, slots))
        columns.copy_rows(storage.pages, storage.tables, table_numbers, slots, rows, True)
        self._note_written(slots)

    # Between steps.

    def usage(self) -> list[TableUsage]:
        rows = self._storage.tables["rows"].tolist()
        evicted = self._storage.tables["evicted"].tolist()
        sizes = self._storage.bytes_by_table().tolist()
        usage = []
        for table in range(len(self.tables)):
            counts = len(self.tables) + table
            usage.append(TableUsage(rows[table], sizes[table] + sizes[counts], evicted[table], rows[counts]))
        return usage

    def has_rows(self, table_number: int, ids: np.ndarray) -> np.ndarray:
        slots = np.full(len(ids), pages.UNKNOWN, np.int64)
        self.find(FoundIds(ids, np.full(len(ids), table_number, np.int32), slots))
        return slots >= 0

    def parts(self) -> dict[int, tuple[str, str]]:
        parts = {number: ("tables", table.name) for number, table in enumerate(self.tables)}
        for number, table in enumerate(self.tables):
            if self._admits_by_count[number]:
                parts[len(self.tables) + number] = ("counts", table.name)
        return parts

    def columns(self, part: int, rows: int) -> Chunk:
        chunk = {"ids": np.empty(rows, np.uint64)}
        if part < len(self.tables):
            for name, width in self._fields(self.tables[part]).items():
                chunk[name] = np.empty((rows, width), self.dtype)
        else:
            chunk["count"] = np.empty(rows, np.int64)
        if self._storage.evicting[part]:
            chunk["last_step"] = np.empty(rows, np.int64)
        return chunk

    def export(
        self, part: int, chunk_rows: int = _CHUNK_ROWS, *, only_changed: bool = False
    ) -> tuple[np.ndarray, Iterator[Chunk]]:
        listing = self._changes if only_changed else self._storage
        assert listing is not None, "the shard records no changes"
        bucket_starts, all_slots = listing.by_bucket(part)

        def chunks() -> Iterator[Chunk]:
            for start in range(0, len(all_slots), chunk_rows):
                slots = all_slots[start : start + chunk_rows].astype(np.int64)
                chunk = self.columns(part, len(slots))
                self._storage.fill(part, slots, chunk)
                yield chunk

        return bucket_starts, chunks()

    def removed_ids(self, part: int) -> np.ndarray:
        assert self._changes is not None, "the shard records no changes"
        return self._changes.removed_ids(part)

    def note_saved(self) -> None:
        if self._changes:
            self._changes.note_saved()

    def restore(self, rows: int, chunks: Iterator[tuple[int, Mapping[str, np.ndarray]]], clock: int) -> None:
        self._clock = clock
        self._storage.clear()
        if self._changes:
            self._changes = Changes(self._storage)
        self._storage.reserve(rows)
        with self._storage.appending() as append:
            for part, chunk in chunks:
                self._note_written(append(part, self._as_stored(part, chunk)))
        for part in np.flatnonzero(self._storage.evicting).tolist():
            self._storage.rebuild_queues(part)
        self.note_saved()

    def _as_stored(self, part: int, saved: Mapping[str, np.ndarray]) -> Chunk:
        chunk = {}
        for name, like in self.columns(part, 0).items():
            if name in saved:  # A table that was frozen brings no optimizer state.
                chunk[name] = np.ascontiguousarray(saved[name], like.dtype)
            elif name == "last_step":
                chunk[name] = np.full(len(saved["ids"]), self._clock)
        return chunk
