"""Reads a table's rows, or its admission counts, from a chain: each live row once, in bucket order.

All files list their rows in bucket order. So a chain is merged a few buckets at a time, and an id's newest entry
decides: it is either the id's row, or a note that the row was removed.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import h5py
import numpy as np

from mpips.checkpoint import files, names
from mpips.checkpoint.chains import Member
from mpips.checkpoint.names import Section
from mpips.kernels.tables.buckets import buckets_of, in_bucket_order
from mpips.kernels.tables.membership import positions_of
from mpips.kernels.tables.routing import Distinct
from mpips.params.store import Chunk
from mpips.schema import BUCKETS

_BLOCKS_PER_MERGE = 4
_BLOCKS_PER_LINK_READ = 2
_BLOCKS_PER_CHUNK = 16
_MOST_CHUNKS_AHEAD = 2
_READING_THREADS = 2
_MOST_BLOCKS_AHEAD = 16


class _Wanted:
    """The only ids that a reader asks for."""

    def __init__(self, ids: np.ndarray) -> None:
        self._starts, self._ids = in_bucket_order(ids)

    def in_buckets(self, buckets: range) -> np.ndarray:
        return self._ids[self._starts[buckets.start] : self._starts[buckets.stop]]

    def positions_in(self, ids: np.ndarray, buckets: range) -> np.ndarray:
        """Return the positions of the wanted ids among `ids`, which are all in `buckets`."""
        return positions_of(self.in_buckets(buckets), ids)


class _Cursor:
    """Hands out a stream of chunks by bucket."""

    _chunk: Chunk | None
    """What is left of the current chunk, or None at the stream's end."""
    _buckets: np.ndarray
    """The bucket of each of those rows."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self._advance()

    def take_until(self, end_bucket: int) -> Iterator[Chunk]:
        """Yield the rows that are left in the buckets before `end_bucket`."""
        while self._chunk is not None and self._buckets[0] < end_bucket:
            chunk = self._chunk
            count = int(np.searchsorted(self._buckets, end_bucket))
            yield _select(chunk, slice(count))
            if count == len(self._buckets):
                self._advance()
            else:
                self._chunk = _select(chunk, slice(count, None))
                self._buckets = self._buckets[count:]

    def _advance(self) -> None:
        self._chunk = next(self._chunks, None)
        if self._chunk is not None:
            self._buckets = buckets_of(self._chunk["ids"])


class PartReader:
    """Reads one part of a chain: a table's rows (`kind` is "tables"), or its admission counts ("counts")."""

    def __init__(
        self, chain: Sequence[Member], kind: str, table: str, columns: Sequence[str], only: np.ndarray | None = None
    ) -> None:
        """`chain` is newest first. A chunk has "ids", and as many of `columns` as were saved."""
        *self._links, self._whole = chain
        self._kind = kind
        self._table = table
        self._columns = list(dict.fromkeys(["ids", *columns]))
        self._wanted = None if only is None else _Wanted(only)

    def live_rows(self, buckets: range) -> Iterator[Chunk]:
        """Yield the part's rows in `buckets`. No chunk is empty."""
        if self._entries(self._whole, Section.WHOLE) is None:
            return
        whole_rows = self._read(self._whole, Section.WHOLE, buckets)
        if not self._links:
            yield from whole_rows
            return

        rows_per_block = files.block_rows(self.empty_chunk())
        cursors = []
        entries = self._entries(self._whole, Section.WHOLE) or 0
        for link, section in self._link_sections():
            cursors.append((section, _Cursor(self._read_link(link, section, buckets, rows_per_block))))
            entries += self._entries(link, section) or 0
        cursors.append((Section.WHOLE, _Cursor(whole_rows)))

        distinct = Distinct()
        for span in _spans(buckets, entries, _BLOCKS_PER_MERGE * rows_per_block):
            pieces = []
            for section, cursor in cursors:
                pieces += [(section, chunk) for chunk in cursor.take_until(span.stop)]
            if merged := _merge(pieces, distinct):
                yield merged

    def touched_ids(self, links: int, buckets: range) -> np.ndarray:
        """Return the sorted ids in `buckets` that the newest so many links have changed or removed."""
        ids = [np.empty(0, np.uint64)]
        for link, section in self._link_sections(links):
            ids += [chunk["ids"] for chunk in self._read(link, section, buckets)]
        return np.unique(np.concatenate(ids))

    def empty_chunk(self) -> Chunk:
        shard_file = self._whole.shards[0]
        with files.reading(self._whole.folder / shard_file.file, shard_file.digest) as file:
            datasets = self._datasets(file[names.part_path(self._kind, self._table)])
            return {column: dataset[:0] for column, dataset in datasets.items()}

    def _link_sections(self, links: int | None = None) -> Iterator[tuple[Member, Section]]:
        """Go back in time. An id that a link has both removed and changed was removed first, and admitted again."""
        for link in self._links[:links]:
            for section in (Section.CHANGED, Section.REMOVED):
                if self._entries(link, section):
                    yield link, section

    def _entries(self, member: Member, section: Section) -> int | None:
        """Return how many entries a checkpoint has in a section, or None if none of its files has the section."""
        counts = [shard_file.entries(section, self._kind, self._table) for shard_file in member.shards]
        saved = [count for count in counts if count is not None]
        return sum(saved) if saved else None

    def _read_link(self, link: Member, section: Section, buckets: range, rows_per_block: int) -> Iterator[Chunk]:
        """Keep no file open between chunks, since a chain may have more links than a process may have open files."""
        for span in _spans(buckets, self._entries(link, section) or 0, _BLOCKS_PER_LINK_READ * rows_per_block):
            yield from list(self._read(link, section, span))

    def _read(self, member: Member, section: Section, buckets: range) -> Iterator[Chunk]:
        for shard_file, common in member.overlaps(buckets):
            if shard_file.entries(section, self._kind, self._table) is None:
                continue
            if self._wanted and len(self._wanted.in_buckets(common)) == 0:
                continue
            with files.reading(member.folder / shard_file.file, shard_file.digest) as file:
                yield from self._read_group(file[names.part_path(self._kind, self._table, section)], common)

    def _read_group(self, group: h5py.Group, buckets: range) -> Iterable[Chunk]:
        bucket_starts = files.read_array(group["bucket_starts"])
        columns = {name: files.Blocks(dataset) for name, dataset in self._datasets(group).items()}
        ids_column = columns.pop("ids")
        start = int(bucket_starts[buckets.start])
        stop = int(bucket_starts[buckets.stop])

        def read(rows: range, ids: np.ndarray, chosen: slice | np.ndarray) -> Chunk:
            others = {name: column.read(rows) for name, column in columns.items()}
            return _select({"ids": ids, **others}, chosen)

        def read_all(rows: range) -> Chunk:
            return read(rows, ids_column.read(rows), slice(None))

        def reads_of(wanted: _Wanted) -> Iterator[Callable[[], Chunk]]:
            for rows in ids_column.cut(start, stop):
                block_buckets = _buckets_of_rows(bucket_starts, rows)
                if len(wanted.in_buckets(block_buckets)) == 0:
                    continue
                ids = ids_column.read(rows)
                chosen = wanted.positions_in(ids, block_buckets)
                if len(chosen) > 0:
                    yield partial(read, rows, ids, chosen)

        if self._wanted is not None:
            # Only a few rows of each block are kept, so most of the work is reading, which threads can share.
            return _done_ahead(reads_of(self._wanted), _READING_THREADS, _MOST_BLOCKS_AHEAD)
        reads = [partial(read_all, rows) for rows in ids_column.cut(start, stop, _BLOCKS_PER_CHUNK)]
        if len(reads) == 1:
            return [reads[0]()]
        return _done_ahead(reads, threads=1, most_ahead=_MOST_CHUNKS_AHEAD)

    def _datasets(self, group: h5py.Group) -> dict[str, h5py.Dataset]:
        saved = files.datasets_in(group)
        return {column: group[column] for column in self._columns if column in saved or column == "ids"}


def _done_ahead(reads: Iterable[Callable[[], Chunk]], threads: int, most_ahead: int) -> Iterator[Chunk]:
    """Yield the chunks in order, while other threads read the next ones."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Chunk]] = deque()
        for read in reads:
            pending.append(pool.submit(read))
            if len(pending) > most_ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _merge(pieces: Sequence[tuple[Section, Chunk]], distinct: Distinct) -> Chunk | None:
    """Return the live rows among pieces of the same buckets, or None if there are none. `pieces` is newest first."""
    row_chunks = [chunk for section, chunk in pieces if section is not Section.REMOVED]
    if not row_chunks:
        return None
    ids = np.concatenate([chunk["ids"] for _, chunk in pieces])
    is_row = np.concatenate([np.full(len(chunk["ids"]), section is not Section.REMOVED) for section, chunk in pieces])
    numbers = distinct(ids, np.zeros(len(ids), np.int32)).inverse  # In order of first appearance.
    highest_so_far = np.maximum.accumulate(numbers)
    is_newest = np.diff(highest_so_far, prepend=-1) > 0

    live = np.flatnonzero(is_newest[is_row])
    if len(live) == 0:
        return None
    order = live[np.argsort(buckets_of(ids[is_row][live]), kind="stable")]
    return {name: np.concatenate([chunk[name] for chunk in row_chunks]).take(order, axis=0) for name in row_chunks[0]}


def _spans(buckets: range, entries: int, entries_per_span: int) -> Iterator[range]:
    """Cut buckets into spans of about so many entries, or of one bucket. All buckets together have `entries`."""
    width = max(1, BUCKETS * entries_per_span // max(entries, 1))
    for start in buckets[::width]:
        yield range(start, min(start + width, buckets.stop))


def _buckets_of_rows(bucket_starts: np.ndarray, rows: range) -> range:
    first, last = np.searchsorted(bucket_starts, [rows[0], rows[-1]], side="right") - 1
    return range(first, last + 1)


def _select(chunk: Chunk, rows: slice | np.ndarray) -> Chunk:
    return {name: values[rows] for name, values in chunk.items()}
