"""A shard's side of the distributed lookup table: resolve ids, serve their rows, and apply their gradients."""

from collections.abc import Sequence

import numpy as np

from mpips.comm.messages import Pending
from mpips.comm.world import World
from mpips.kernels.ragged import Ragged
from mpips.kernels.tables.merging import Merged, Merger, add_repeats
from mpips.params.store import FoundIds, TableStore
from mpips.runtime import tags
from mpips.runtime.steps import Step
from mpips.runtime.tables.send_buffers import SendBuffers
from mpips.runtime.tables.wire import RequestedIds, Wire


class _Round:
    """One step's buffers, in use from its requests until it is applied."""

    requested: RequestedIds
    merged: Merged
    found: FoundIds
    """The requested ids. Of those that several trainers asked for, only the first request gets a slot."""
    counts: np.ndarray | None
    """At each id's first request, how often it is in the step, if a table admits by count."""
    missing: int
    """How many of `found` had no row when they were last looked up."""
    removals: int
    """`store.removals` when the slots were found. If it has changed, the slots are stale."""

    def __init__(self, dtype: str) -> None:
        self.ids = Ragged(np.uint64)
        self.table_numbers = Ragged(np.int32)
        self.merge = Merger()
        self.slots = Ragged(np.int64)
        self.gradients = Ragged(dtype)
        self.arriving: list[Pending] = []


class TableServer:
    def __init__(
        self, world: World, trainers: Sequence[int], store: TableStore, wire: Wire, *, depth: int, training: bool
    ) -> None:
        """The gradients of `trainers` make one update. `depth` steps can be in flight at once."""
        self._messages = world.messages
        self._watch = world.watch
        self._trainers = trainers
        self._store = store
        self._wire = wire
        self._training = training
        self._rounds = [_Round(wire.dtype) for _ in range(depth)]
        self._reply_buffers = SendBuffers(world.watch, wire.dtype, depth, "a trainer to take its rows")
        self._requests = [Ragged(np.uint64) for _ in trainers]
        self._arriving_ids: list[Pending] | None = None
        # This rank serves itself last, so that the other trainers' rows are on their way meanwhile.
        self._serving_order = sorted(range(len(trainers)), key=lambda number: trainers[number] == world.rank)

    def arriving_ids(self) -> list[Pending]:
        """Return the receives for the next requests, and post them if that is not done yet."""
        if self._arriving_ids is None:
            self._arriving_ids = [
                self._messages.receive_unsized(trainer, tags.IDS, buffer)
                for trainer, buffer in zip(self._trainers, self._requests, strict=True)
            ]
        return self._arriving_ids

    def arriving_gradients(self, step: Step) -> list[Pending]:
        return self._round_of(step).arriving

    def resolve(self, step: Step) -> None:
        """Take each trainer's request, and find the rows."""
        round_ = self._round_of(step)
        self._read_requests(round_)
        if not step.last:
            self.arriving_ids()  # The next step's ids can now arrive while this rank is at other work.
        self._merge_requests(round_)
        if self._training:
            self._expect_gradients(round_)
        self._find_all(round_)

    def serve(self, step: Step) -> None:
        """Send each trainer its rows, as they are now."""
        round_ = self._round_of(step)
        requested = round_.requested
        rows = self._reply_buffers.take(requested.rows.size)
        if self._training:
            self._refresh_slots(round_)
        for number in self._serving_order:
            reply = rows[requested.rows.by_peer[number]]
            inverse = round_.merged.firsts[requested.by_trainer[number]]
            self._store.read(round_.found, inverse, reply, training=self._training)
            self._reply_buffers.note_sent(self._messages.send(self._trainers[number], tags.ROWS, reply))

    def apply(self, step: Step) -> None:
        """Update each row once, from the sum of the trainers' gradients."""
        round_ = self._round_of(step)
        self._watch.wait(round_.arriving, "sparse gradients")
        gradients = round_.gradients.array
        if len(self._trainers) > 1:
            add_repeats(gradients, round_.merged.repeats)
        if self._slots_are_stale(round_):
            self._find_all(round_)
        all_have_rows = round_.missing == 0 and step.rows > 0  # A warm-up step must load the kernel that creates rows.
        self._store.apply(round_.found, gradients, step.moment, round_.counts, all_have_rows=all_have_rows)

    def drain(self) -> None:
        self._reply_buffers.drain()

    def _round_of(self, step: Step) -> _Round:
        return self._rounds[step.number % len(self._rounds)]

    def _read_requests(self, round_: _Round) -> None:
        self._watch.wait(self.arriving_ids(), "ids")
        self._arriving_ids = None
        messages = [buffer.array for buffer in self._requests]
        round_.requested = self._wire.read_requests(messages, round_.ids, round_.table_numbers)

    def _merge_requests(self, round_: _Round) -> None:
        requested = round_.requested
        round_.merged = round_.merge(requested.ids, requested.sizes, self._store.widths)
        round_.found = FoundIds(requested.ids, requested.table_numbers, round_.slots.resize(len(requested.ids)))
        round_.counts = None
        if requested.counts is not None:
            round_.counts = np.bincount(round_.merged.firsts, requested.counts, len(requested.ids)).astype(np.int64)

    def _expect_gradients(self, round_: _Round) -> None:
        layout = round_.requested.rows
        gradients = round_.gradients.resize(layout.size)
        for trainer, part in zip(self._trainers, layout.by_peer, strict=True):
            round_.arriving.append(self._messages.receive(trainer, tags.GRADIENTS, gradients[part]))

    def _find_all(self, round_: _Round) -> None:
        round_.found.slots[:] = round_.merged.slots
        round_.removals = self._store.removals
        round_.missing = self._store.find(round_.found)

    def _slots_are_stale(self, round_: _Round) -> bool:
        """Whether a step has evicted rows since the slots were found, and may have given their slots to others."""
        return round_.removals != self._store.removals

    def _refresh_slots(self, round_: _Round) -> None:
        """Catch up with the steps that were applied since `resolve`, which may have created or evicted rows."""
        if self._slots_are_stale(round_):
            self._find_all(round_)
        elif round_.missing:
            round_.missing = self._store.find(round_.found)
