"""The memory of a shard's rows."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from mpips.errors import RunError
from mpips.kernels.allocation import HUGE_PAGE_BYTES, zero_bytes
from mpips.kernels.tables import columns, eviction, hash_table, loading, pages
from mpips.params.store import FoundIds
from mpips.schema import BUCKETS

_SEGMENT_BYTES = 32 << 20
_FIRST_CELLS = 1024
_FIRST_PAGES = 64
_MOST_LOAD = 0.6
"""The share of the index's cells that may be in use."""
_MOST_PAGES = 2**32 // pages.PAGE_ROWS - 1
_METADATA_OFFSETS = {"last_step": pages.LAST_STEP, "count": pages.COUNT}
_MOST_CHUNKS_TO_ENTER = 8

Append = Callable[[int, Mapping[str, np.ndarray]], np.ndarray]
"""Takes a table's number and a chunk of its rows, and returns their slots."""


class Storage:
    """Owns the arrays that `kernels.tables.pages` describes.

    Pages are cut from large segments. Growing adds a segment, so rows never move.
    """

    def __init__(self, tables: np.ndarray, initial_state: np.ndarray) -> None:
        """`tables` are records of `pages.TABLE`. A new row's optimizer state is initial_state[0]."""
        self.tables = tables
        self.evicting = (tables["max_idle"] > 0) | (tables["max_rows"] > 0)
        self._initial_state = initial_state
        self._entering: deque[Future[None]] = deque()
        """The appended chunks that may not be in the index yet."""
        self.clear()

    def clear(self) -> None:
        self.tables["rows"] = 0
        self.tables["evicted"] = 0
        self.tables["next_slot"] = 0
        self.tables["free_slot"] = pages.NO_SLOT
        self.index = np.zeros(_FIRST_CELLS, np.uint64)
        self.pages = np.zeros(_FIRST_PAGES, pages.PAGE)
        self.queues = np.zeros((len(self.tables), BUCKETS), eviction.QUEUE)
        self._segments: list[np.ndarray] = []
        self._arena = np.zeros(1, pages.ARENA)
        self._rebuild_index()  # Loads the kernel now, rather than in the middle of a run.

    def bytes_by_table(self) -> np.ndarray:
        """Return the bytes of each table's pages, plus its rows' share of the index."""
        page_counts = np.bincount(self._table_of_page(), minlength=len(self.tables))
        metadata_bytes = np.where(self.evicting, pages.METADATA_BYTES, 0)
        page_bytes = pages.PAGE_ROWS * (pages.ID_BYTES + self.tables["row_bytes"] + metadata_bytes)
        rows = self.tables["rows"]
        index_bytes = self.index.nbytes * (rows / max(1, rows.sum()))
        return page_counts * page_bytes + index_bytes.astype(np.int64)

    def reserve(self, more_rows: int) -> None:
        """Make room in the index for this many more rows."""
        cells = (int(self.tables["rows"].sum()) + more_rows) / _MOST_LOAD
        if cells > len(self.index):
            self._wait_until_entered(most_left=0)  # Until then, the second thread keeps the old index alive.
            del self.index  # The new index is built from the pages, so the two never take memory together.
            self.index = np.zeros(1 << math.ceil(math.log2(cells)), np.uint64)
            self._rebuild_index()

    def create(self, found: FoundIds) -> None:
        """Find or create the row of each id whose slot is UNKNOWN."""
        self.reserve(int(np.count_nonzero(found.slots == pages.UNKNOWN)))
        while True:
            lacking = hash_table.create(self.index, self.pages, self.tables, self._arena, *found, self._initial_state)
            if not lacking:
                return
            self._make_room_for_page(lacking)

    @contextlib.contextmanager
    def appending(self) -> Iterator[Append]:
        """Yield the function that adds saved rows. A second thread enters them into the index, by the block's end."""
        with ThreadPoolExecutor(1, "mpips-index") as pool:
            try:
                yield partial(self._append, pool)
            finally:
                self._wait_until_entered(most_left=0)  # Raises the thread's error, if it had one.

    def _append(self, pool: ThreadPoolExecutor, table_number: int, chunk: Mapping[str, np.ndarray]) -> np.ndarray:
        """Add rows whose ids are new and distinct, and return their slots. No row may have been evicted yet.

        The chunk's columns must be contiguous, and have the types and the order that a row has them in.
        """
        ids = chunk["ids"]
        fields = [(values.ctypes.data, values.shape[1]) for values in chunk.values() if values.ndim == 2]
        rows = (table_number, ids, np.array(fields, np.int64).reshape(-1, 2))
        self.reserve(len(ids))
        slots = np.empty(len(ids), np.int64)
        codes = np.empty(len(ids), np.uint64)
        done = 0
        while True:
            arrays = (self.pages, self.tables, self._arena)
            done, lacking = loading.append(*arrays, *rows, done, self._initial_state, slots, codes)
            if not lacking:
                break
            self._make_room_for_page(lacking)
        self._start_entering(pool, codes, slots)

        row_bytes = int(self.tables["row_bytes"][table_number])
        for name in chunk.keys() & _METADATA_OFFSETS.keys():
            columns.copy_metadata(self.pages, slots, row_bytes, _METADATA_OFFSETS[name], chunk[name], True)
        return slots

    def _start_entering(self, pool: ThreadPoolExecutor, codes: np.ndarray, slots: np.ndarray) -> None:
        # Load the kernel in the main thread, which answers roll calls while it compiles.
        loading.enter(self.index, codes[:0], slots[:0])
        self._wait_until_entered(most_left=_MOST_CHUNKS_TO_ENTER - 1)
        self._entering.append(pool.submit(loading.enter, self.index, codes, slots))

    def _wait_until_entered(self, most_left: int) -> None:
        while len(self._entering) > most_left:
            self._entering.popleft().result()

    def pages_of(self, table_number: int) -> np.ndarray:
        return np.flatnonzero(self._table_of_page() == table_number)

    def by_bucket(self, table_number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return where each bucket starts, and the table's slots in bucket order."""
        starts = np.zeros(BUCKETS + 1, np.int64)
        slots = np.empty(self.tables["rows"][table_number], np.uint32)
        columns.sort_by_bucket(self.pages, self.tables, self.pages_of(table_number), starts, slots)
        return starts, slots

    def fill(self, table_number: int, slots: np.ndarray, chunk: Mapping[str, np.ndarray]) -> None:
        """Copy rows into the columns of a chunk, whose fields must be in the order that a row has them."""
        row_bytes = int(self.tables["row_bytes"][table_number])
        offset = 0
        for name, values in chunk.items():
            if name == "ids":
                columns.read_ids(self.pages, slots, values)
            elif name in _METADATA_OFFSETS:
                columns.copy_metadata(self.pages, slots, row_bytes, _METADATA_OFFSETS[name], values, False)
            else:
                columns.read_field(self.pages, slots, row_bytes, offset, values)
                offset += values.shape[1] * values.itemsize

    def rebuild_queues(self, table_number: int) -> None:
        """Fill a table's eviction queues, after `appending` has given its rows their last steps."""
        row_bytes = int(self.tables["row_bytes"][table_number])
        starts, all_slots = self.by_bucket(table_number)
        for bucket, (start, stop) in enumerate(itertools.pairwise(starts.tolist())):
            if start == stop:
                continue
            slots = all_slots[start:stop].astype(np.int64)
            ids = np.empty(len(slots), np.uint64)
            last_steps = np.empty(len(slots), np.int64)
            self.fill(table_number, slots, {"ids": ids, "last_step": last_steps})
            oldest_first = slots[np.lexsort((ids, last_steps))]
            eviction.enqueue(self.pages, self.queues[table_number], bucket, oldest_first, row_bytes)

    def _table_of_page(self) -> np.ndarray:
        return self.pages["table"][: self._arena["pages"][0]]

    def _rebuild_index(self) -> None:
        hash_table.rebuild(self.index, self.pages, self.tables, self._arena)

    def _make_room_for_page(self, page_bytes: int) -> None:
        arena = self._arena[0]
        if arena["pages"] == _MOST_PAGES:
            raise RunError("A shard holds at most 4 billion rows. Raise layout.pservers.")
        if arena["pages"] == len(self.pages):
            more = min(len(self.pages), _MOST_PAGES - len(self.pages))
            self.pages = np.concatenate([self.pages, np.zeros(more, pages.PAGE)])
        if arena["next"] + page_bytes > arena["end"]:
            size = max(1, _SEGMENT_BYTES // page_bytes) * page_bytes
            # A segment that lies within whole huge pages takes 16 page faults, and any other over 500.
            segment = zero_bytes(size + HUGE_PAGE_BYTES, HUGE_PAGE_BYTES)
            self._segments.append(segment)
            arena["next"] = segment.ctypes.data
            arena["end"] = arena["next"] + size
