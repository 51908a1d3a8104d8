"""Reads a trainer's rows some steps ahead, and has their table rows fetched meanwhile."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from mpips.comm.messages import Pending
from mpips.comm.watch import Watch
from mpips.graph.graph import Op
from mpips.kernels.ragged import Ragged
from mpips.runtime.stage.buffers import BoundStage
from mpips.runtime.stage.inputs import Feed, Piece, feed_for
from mpips.runtime.stage.trainer_rows import TrainerRows
from mpips.runtime.stage.weighting import Weighting, by_loss
from mpips.runtime.steps import Step
from mpips.runtime.tables.client import TableClient
from mpips.runtime.update_order import UpdateOrder


class Batches(Protocol):
    """A trainer's data: `BatchQueue`, or on a GPU `GpuBatches`. The attributes are those of the current step."""

    table_rows: Ragged
    table_gradients: Ragged
    """Where the stage adds up the gradients of `table_rows`."""
    rows_in_update: int
    """The rows that the step's loss is a mean over."""

    def request(self, step: Step) -> None:
        """Read this trainer's rows of a step, and request their table rows."""

    def await_rows(self, step: Step) -> None:
        """Make a step the current one, once its table rows are here."""

    def feed(self, stage: BoundStage, inputs: Sequence[Op], micro_batch: int) -> None:
        """Fill the buffers of a stage's input ops from a micro-batch's rows."""

    def labels_and_weights(self, micro_batch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a micro-batch's labels and row weights on the host, each as [labels, rows]."""


@dataclass(slots=True)
class _Coming:
    """A step that has been requested."""

    piece: Piece
    total_weights: np.ndarray | None = None
    """For each loss, the weight of all rows in the update, unless each weighs 1. It is complete when `summing` is."""
    summing: list[Pending] = field(default_factory=list)


class BatchQueue:
    """The `Batches` of a trainer on a CPU."""

    _current: Piece

    def __init__(
        self,
        watch: Watch,
        own_rows: TrainerRows,
        client: TableClient,
        order: UpdateOrder,
        weighting: Weighting | None,
    ) -> None:
        """`weighting` is None for scoring."""
        self.table_rows = client.rows
        self.table_gradients = client.gradients
        self.rows_in_update = 0
        self._client = client
        self._watch = watch
        self._own_rows = own_rows
        self._order = order
        self._weighting = weighting
        self._coming: dict[int, _Coming] = {}
        self._feeds: dict[BoundStage, list[Feed]] = {}

    def request(self, step: Step) -> None:
        spans = self._own_rows.spans(step.rows)
        rows = step.source.order.take(step.epoch, step.index, spans)
        batch = step.source.reader.read(rows)
        if self._weighting and self._weighting.needs:
            batch = by_loss(batch, step.source.reader.row_weights(rows), self._weighting.needs)

        uses = self._client.request(step, batch)
        coming = _Coming(Piece(batch, self._own_rows.slices(step.rows), uses, step.source.item_counts))
        if self._weighting and not step.source.rows.uniform:
            coming.total_weights = batch.weights.sum(axis=1, dtype=np.float64)
            coming.summing = self._order.start_total_weights(step, coming.total_weights)
        self._coming[step.number] = coming

    def await_rows(self, step: Step) -> None:
        self._client.await_rows(step)
        coming = self._coming.pop(step.number)
        self._current = coming.piece
        self.rows_in_update = self._order.rows_in_update(step, coming.piece.batch.rows)
        if self._weighting:
            self._share_out_weights(coming, self._weighting.factors)

    def _share_out_weights(self, coming: _Coming, factors: Sequence[float]) -> None:
        """Make each row's weight its share of the update's mean, so that the losses of uneven pieces add up."""
        weights = coming.piece.batch.weights
        if coming.total_weights is None:
            for loss, factor in enumerate(factors):
                weights[loss].fill(factor / max(self.rows_in_update, 1))
            return
        self._watch.wait(coming.summing, "the other trainers' row weights")
        shares = factors / np.where(coming.total_weights > 0, coming.total_weights, 1)
        np.multiply(weights, shares[:, None], out=weights)

    def feed(self, stage: BoundStage, inputs: Sequence[Op], micro_batch: int) -> None:
        if stage not in self._feeds:
            self._feeds[stage] = [feed_for(op, stage.buffers[op.outputs[0]], self._client.lookups) for op in inputs]
        for feed in self._feeds[stage]:
            feed(self._current, self._current.micro_batches[micro_batch])

    def labels_and_weights(self, micro_batch: int) -> tuple[np.ndarray, np.ndarray]:
        rows = self._current.micro_batches[micro_batch]
        return self._current.batch.labels[:, rows], self._current.batch.weights[:, rows]
