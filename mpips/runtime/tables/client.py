"""A trainer's side of the distributed lookup table: request rows, await them, and push their gradients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpips.comm.messages import Pending
from mpips.comm.world import World
from mpips.kernels.ragged import Ragged, clear
from mpips.runtime import tags
from mpips.runtime.steps import Step
from mpips.runtime.tables.lookups import Lookups, LookupUses
from mpips.runtime.tables.router import IdRouter
from mpips.runtime.tables.send_buffers import SendBuffers
from mpips.runtime.tables.wire import Requests, RowLayout, Wire
from mpips.schema import Batch


class RowsOfUses(NamedTuple):
    """Where the stage finds the table row of each use in a batch."""

    by_lookup: list[LookupUses]
    row_offsets: np.ndarray
    """For each use, where its row starts in `TableClient.rows`."""


class _Fetch:
    """One step's buffers, in use from its request until its last backward pass."""

    layout: RowLayout

    def __init__(self, dtype: str) -> None:
        self.requests = Ragged(np.uint64)
        self.row_offsets = Ragged(np.int32)
        self.rows = Ragged(dtype)
        self.arriving: list[Pending] = []
        self.leaving: list[Pending] = []


class TableClient:
    def __init__(
        self,
        world: World,
        shards: Sequence[int],
        lookups: Lookups,
        router: IdRouter,
        wire: Wire,
        *,
        depth: int,
        training: bool,
    ) -> None:
        """`shards` are their ranks. `depth` steps can be in flight at once."""
        self.lookups = lookups
        self.rows = Ragged(wire.dtype)
        """The current step's table rows. Set by `await_rows`."""
        self.gradients = Ragged(wire.dtype)
        """Where the stage adds up the gradients of `rows`. Set by `await_rows`."""
        self._messages = world.messages
        self._watch = world.watch
        self._shards = shards
        self._router = router
        self._wire = wire
        self._training = training
        self._fetches = [_Fetch(wire.dtype) for _ in range(depth)]
        self._gradient_buffers = SendBuffers(world.watch, wire.dtype, depth, "a shard to take its gradients")

    def request(self, step: Step, batch: Batch) -> RowsOfUses:
        """Ask the shards for the rows of a batch's distinct ids."""
        fetch = self._fetch_of(step)
        self._wait_until_sent(fetch)

        uses = self.lookups.place_uses(batch)
        distinct = self._router.deduplicate(batch, uses)
        counts = None
        if self._wire.has_counts:
            counts = self.lookups.count(uses, distinct.inverse, len(distinct.ids))
        order = self._router.order_by_shard(distinct)
        requests = self._wire.write_requests(distinct, order, counts, fetch.requests)
        self._send(requests, fetch)

        row_offsets = fetch.row_offsets.resize(uses.total)
        self._router.expand(requests.row_offsets, distinct, row_offsets)
        return RowsOfUses(uses.by_lookup, row_offsets)

    def await_rows(self, step: Step) -> None:
        fetch = self._fetch_of(step)
        if self._training:
            self.gradients.array = self._gradient_buffers.take(fetch.layout.size)
            clear(self.gradients.array)
        self._watch.wait(fetch.arriving, "table rows")
        self.rows.array = fetch.rows.array

    def push(self, step: Step) -> None:
        fetch = self._fetch_of(step)
        for shard, part in zip(self._shards, fetch.layout.by_peer, strict=True):
            self._gradient_buffers.note_sent(self._messages.send(shard, tags.GRADIENTS, self.gradients.array[part]))

    def drain(self) -> None:
        for fetch in self._fetches:
            self._wait_until_sent(fetch)
        self._gradient_buffers.drain()

    def _fetch_of(self, step: Step) -> _Fetch:
        return self._fetches[step.number % len(self._fetches)]

    def _send(self, requests: Requests, fetch: _Fetch) -> None:
        """Send each shard its ids, and post the receive for its reply."""
        fetch.layout = requests.rows
        rows = fetch.rows.resize(fetch.layout.size)
        rows[self._wire.padding_row] = 0
        for shard, request, part in zip(self._shards, requests.by_shard, fetch.layout.by_peer, strict=True):
            fetch.arriving.append(self._messages.receive(shard, tags.ROWS, rows[part]))
            fetch.leaving.append(self._messages.send(shard, tags.IDS, request))

    def _wait_until_sent(self, fetch: _Fetch) -> None:
        self._watch.wait(fetch.leaving, "a shard to take its ids")
