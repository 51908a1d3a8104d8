"""What a trainer does with a step's ids before it can ask the shards for them."""

from typing import NamedTuple, Protocol

import numpy as np

from mpips.kernels.device import DeviceArray
from mpips.kernels.ragged import Ragged
from mpips.kernels.tables import listing, routing
from mpips.runtime.tables.lookups import Uses
from mpips.schema import Batch, shard_buckets


class BatchIds(NamedTuple):
    """The distinct ids of a batch, table by table."""

    ids: DeviceArray
    starts: DeviceArray
    """Where each table's ids start, and then their end."""
    inverse: DeviceArray
    """For each use, the number of its id, or `routing.PADDING`."""


class ShardOrder(NamedTuple):
    """Where each distinct id is, once they are sorted by shard and then by table."""

    shards: DeviceArray
    positions: DeviceArray
    """Among its shard's ids of its table."""
    sizes: DeviceArray
    """[tables, shards]: how many ids of each table each shard has."""


class IdRouter(Protocol):
    """A result lasts until the next call of the same method."""

    def deduplicate(self, batch: Batch, uses: Uses) -> BatchIds: ...

    def order_by_shard(self, distinct: BatchIds) -> ShardOrder: ...

    def expand(self, row_offsets: DeviceArray, distinct: BatchIds, out: DeviceArray) -> None:
        """Give each use the row offset of its distinct id. The last of `row_offsets` is the padding's."""


def shard_of_each_bucket(shards: int) -> np.ndarray:
    bucket_counts = [len(shard_buckets(shard, shards)) for shard in range(shards)]
    return np.repeat(np.arange(shards, dtype=np.int32), bucket_counts)


class HostRouter:
    """The `IdRouter` of a trainer on a CPU."""

    def __init__(self, shards: int, tables: int) -> None:
        self._shard_of_bucket = shard_of_each_bucket(shards)
        self._ids = Ragged(np.uint64)
        self._starts = np.empty(tables + 1, np.int64)
        self._inverse = Ragged(np.int32)
        self._shards = Ragged(np.uint32)
        self._positions = Ragged(np.uint32)
        self._sizes = np.empty((tables, shards), np.int64)

    def deduplicate(self, batch: Batch, uses: Uses) -> BatchIds:
        ids = self._ids.resize(uses.total)
        inverse = self._inverse.resize(uses.total)
        batch_ids = (batch.ids, batch.list_offsets, batch.list_ids)
        count = listing.list_distinct(
            uses.fields, uses.first_uses, uses.list_ends, *batch_ids, ids, self._starts, inverse
        )
        return BatchIds(ids[:count], self._starts, inverse)

    def order_by_shard(self, distinct: BatchIds) -> ShardOrder:
        shards = self._shards.resize(len(distinct.ids))
        positions = self._positions.resize(len(distinct.ids))
        routing.order_by_shard(distinct.ids, distinct.starts, self._shard_of_bucket, shards, positions, self._sizes)
        return ShardOrder(shards, positions, self._sizes)

    def expand(self, row_offsets: np.ndarray, distinct: BatchIds, out: np.ndarray) -> None:
        routing.take(row_offsets, distinct.inverse, out)
