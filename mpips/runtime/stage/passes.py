"""Takes micro-batches through one stage: open, forward, backward and finish."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mpips.comm.messages import Pending
from mpips.comm.world import World
from mpips.kernels.device import DeviceArray
from mpips.kernels.ragged import Ragged
from mpips.params.dense import Replica
from mpips.plan.instructions import Instruction, Kind
from mpips.plan.plan import Pass, Plan
from mpips.plan.stages import PHASES
from mpips.runtime import tags
from mpips.runtime.devices import Attachment
from mpips.runtime.stage.batches import Batches
from mpips.runtime.stage.buffers import BoundStage, Buffer, StageBuffers
from mpips.runtime.steps import Step


class ScoredRows(NamedTuple):
    """A scored micro-batch."""

    first_row: int
    logits: np.ndarray
    """[scores, rows]."""
    labels: np.ndarray
    """[labels, rows], as `weights` is. A model with its own losses may have fewer scores than labels."""
    weights: np.ndarray
    vectors: dict[str, np.ndarray]
    """Each is [rows, width]."""


Sink = Callable[[ScoredRows], None]


class _BufferSlot:
    """One micro-batch in flight, from `open` until its messages have left."""

    stage: BoundStage
    micro_batch: int
    first_row: int
    """Counted over the epoch."""

    def __init__(self) -> None:
        self.arriving: dict[Kind, list[Pending]] = {phase: [] for phase in PHASES}
        self.leaving: list[Pending] = []


class StageRunner:
    def __init__(
        self,
        world: World,
        plan: Plan,
        pass_: Pass,
        attached: Attachment,
        replicas: Sequence[Replica],
        batches: Batches | None,
        loss_meter: DeviceArray,
        sink: Sink | None,
    ) -> None:
        """Only a trainer has `batches`. When scoring, it hands each micro-batch's predictions to `sink`."""
        number = plan.roles.stage(world.rank)
        assert number is not None
        self._stage = pass_.stages[number]
        self._stage_ranks = len(plan.roles.stages[number])
        self._plan = plan
        self._watch = world.watch
        self._messages = attached.messages
        self._device = attached.device
        self._batches = batches
        self._sink = sink
        self._summed_replicas = replicas if self._stage.sums else []
        self._logits = list(pass_.graph.logits.values()) if batches else []
        self._vectors = pass_.graph.vectors if batches else {}
        self._predicts = bool(self._logits or self._vectors)
        self._awaited = {phase: self._describe_wait(phase) for phase in PHASES}

        shared_inputs: dict[str, Buffer] = {"meter": loss_meter}
        if batches:
            shared_inputs["rows"] = batches.table_rows
            shared_inputs["rows_gradient"] = batches.table_gradients
        self._buffers = StageBuffers(
            self._stage, self._device, plan.types.computed, replicas, shared_inputs, world.watch.nudge
        )
        inputs = [op for op in self._stage.ops if op.kind == "input" and op.attrs["name"] not in shared_inputs]
        self._positions = [op.outputs[0] for op in inputs if op.attrs["name"] == "position"]
        self._data_inputs = [op for op in inputs if op.attrs["name"] != "position"]
        self._slots: dict[int, _BufferSlot] = defaultdict(_BufferSlot)

    def open(self, instruction: Instruction, step: Step) -> None:
        """Give a micro-batch its buffer slot, and post the receives of all its phases."""
        assert instruction.micro_batch is not None
        slot = self._slots[instruction.slot]
        self._wait_until_sent(slot)
        slot.micro_batch = instruction.micro_batch
        start, stop = self._plan.batches.bounds(slot.micro_batch, step.rows)
        slot.stage = self._buffers.bound(instruction.slot, stop - start, first=self._is_first(slot))
        slot.first_row = step.index * self._plan.batches.batch_size + start

        for link in self._stage.inbound:
            source = self._plan.roles.rank_of(link.source, slot.micro_batch)
            buffer = slot.stage.buffers[link.received]
            if isinstance(buffer, Ragged):
                pending = self._messages.receive_unsized(source, tags.of_link(link.number), buffer)
            else:
                pending = self._messages.receive(source, tags.of_link(link.number), buffer)
            slot.arriving[link.needed_by].append(pending)

    def forward(self, instruction: Instruction, step: Step) -> None:
        slot = self._slots[instruction.slot]
        self._write_position(slot, step)
        if self._batches:
            self._batches.feed(slot.stage, self._data_inputs, slot.micro_batch)
        self._run(Kind.FORWARD, slot)

    def backward(self, instruction: Instruction, step: Step) -> None:
        self._run(Kind.BACKWARD, self._slots[instruction.slot])

    def finish(self, instruction: Instruction, step: Step) -> None:
        slot = self._slots[instruction.slot]
        self._run(Kind.FINISH, slot)
        if not self._is_first(slot):
            for replica in self._summed_replicas:
                self._device.add(replica.sums, replica.later_sums)
        if self._stage.inbound or self._stage.outbound:  # The rank may have to wait for its next micro-batch.
            self._device.flush()
        if self._sink and self._batches and self._predicts:
            self._sink(self._scored_rows(slot, self._batches))

    def drain(self) -> None:
        for slot in self._slots.values():
            self._wait_until_sent(slot)

    def _is_first(self, slot: _BufferSlot) -> bool:
        """Whether this is the rank's first micro-batch of the step. The stage's ranks take them in turn."""
        return slot.micro_batch < self._stage_ranks

    def _write_position(self, slot: _BufferSlot, step: Step) -> None:
        """Tell dropout and the loss meter which rows these are."""
        rows_in_update = self._batches.rows_in_update if self._batches else step.rows
        for value in self._positions:
            self._device.write(slot.stage.array(value), (step.number, step.epoch, slot.first_row, rows_in_update))

    def _run(self, phase: Kind, slot: _BufferSlot) -> None:
        """Wait for what a phase needs, run it, and send what it has made."""
        self._watch.wait(slot.arriving[phase], self._awaited[phase])
        slot.stage.phases[phase]()
        for link in self._stage.outbound:
            if link.sent_after == phase:
                target = self._plan.roles.rank_of(link.target, slot.micro_batch)
                slot.leaving.append(self._messages.send(target, tags.of_link(link.number), slot.stage.array(link.sent)))
                self._watch.poke()  # A message to another party sets out only in a poke.

    def _scored_rows(self, slot: _BufferSlot, batches: Batches) -> ScoredRows:
        labels, weights = batches.labels_and_weights(slot.micro_batch)
        rows = labels.shape[1]
        logits = np.empty((len(self._logits), rows), np.float64)
        for number, value in enumerate(self._logits):
            logits[number] = self._device.read(slot.stage.array(value)).ravel()
        vectors = {}
        for name, value in self._vectors.items():
            vectors[name] = np.array(self._device.read(slot.stage.array(value))).reshape(rows, value.size(1))
        return ScoredRows(slot.first_row, logits, labels, weights, vectors)

    def _wait_until_sent(self, slot: _BufferSlot) -> None:
        self._watch.wait(slot.leaving, "another stage to take its messages")

    def _describe_wait(self, phase: Kind) -> str:
        """Say what a phase waits for, for the error of a stalled job."""
        returning = "logits" if self._predicts else "gradients"
        awaited = {Kind.FORWARD: "activations", Kind.BACKWARD: returning}.get(phase, "")
        cuts = [link.cut for link in self._stage.inbound if link.needed_by == phase and link.cut is not None]
        if cuts:
            parties = sorted({self._plan.partners[cut] for cut in cuts})
            awaited += f" from the party {' and '.join(parties)}"
        return awaited
