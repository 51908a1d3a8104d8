"""Scores each period before it is learned."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mpips.checkpoint.header import Progress
from mpips.comm.world import World
from mpips.data import Reader, RowSet, Transforms
from mpips.data.features.table_ids import ids_by_column
from mpips.data.periods.records import PeriodRecord
from mpips.metrics.tally import Tally
from mpips.metrics.text import describe
from mpips.plan.plan import Plan
from mpips.runtime.loop.score import Scorer
from mpips.runtime.loop.timetable import Stretch
from mpips.runtime.state import OwnShard

_MOST_SAMPLED_ROWS = 10_000
"""The share of unseen ids is that of so many rows, evenly spaced."""
_WHAT = "the unseen ids"

log = logging.getLogger("mpips")


class _SampledIds(NamedTuple):
    """One column's distinct ids in the sampled rows."""

    table_number: int
    ids: np.ndarray
    uses: np.ndarray


class PeriodScorer:
    """All ranks call `begin` together."""

    def __init__(
        self, world: World, plan: Plan, transforms: Transforms, scorer: Scorer, shard: OwnShard | None
    ) -> None:
        self._world = world
        self._plan = plan
        self._transforms = transforms
        self._scorer = scorer
        self._shard = shard

    def begin(self, stretch: Stretch, progress: Progress) -> PeriodRecord:
        """Return the record of a period that is about to be learned. It is scored, unless the model is untrained."""
        period = stretch.period
        assert period is not None
        record = PeriodRecord(
            name=period.on_disk.name,
            path=str(period.on_disk.path),
            bytes=period.on_disk.bytes,
            end_marks=list(period.on_disk.end_marks),
            fingerprint=period.rows.fingerprint.text,
            rows=period.rows.rows,
            steps_before=stretch.steps_before,
            samples_before=stretch.samples_before,
            last_step=stretch.last_step,
            metrics=None,
            unseen_ids=None,
        )
        if progress.step or progress.earlier_steps:
            record["metrics"] = self._scorer.evaluate(period.rows).metrics
            record["unseen_ids"] = self._unseen_share(period.rows)
        if self._world.rank == 0:
            log.info(_announcement(record))
        return record

    def _unseen_share(self, rows: RowSet) -> float | None:
        world = self._world
        sample = world.from_first(lambda: self._sample(rows), _WHAT)
        all_uses = sum(int(column.uses.sum()) for column in sample)
        own_seen_uses = 0
        if self._shard:
            for table_number, ids, uses in sample:
                own_seen_uses += int(uses[self._shard.store.has_rows(table_number, ids)].sum())
        seen_uses = world.broadcast(sum(world.gather(own_seen_uses, _WHAT)), _WHAT)
        return 1 - seen_uses / all_uses if all_uses else None

    def _sample(self, rows: RowSet) -> list[_SampledIds]:
        count = min(rows.rows, _MOST_SAMPLED_ROWS)
        row_numbers = np.arange(count) * rows.rows // count
        batch = Reader(rows, self._transforms, self._plan.types.computed).read(row_numbers)
        table_numbers = {table.name: number for number, table in enumerate(self._plan.tables)}
        sample = []
        for column in ids_by_column(batch, self._transforms.schema, self._plan.model):
            ids, uses = np.unique(column.ids, return_counts=True)
            sample.append(_SampledIds(table_numbers[column.tables[0]], ids, uses))
        return sample


def _announcement(record: PeriodRecord) -> str:
    line = f"Period {record['name']}: {record['rows']:,} rows"
    if record["metrics"]:
        line += f", {describe(record['metrics'], brief=True)}"
    if record["unseen_ids"] is not None:
        line += f", {record['unseen_ids']:.1%} unseen ids"
    return line


def period_figures(record: PeriodRecord, losses: Mapping[str, str], more: list[str]) -> Mapping[str, object]:
    """Return a period's entry in summary.json. The metrics of a period that was not scored are None.

    `more` are the names of the metrics that belong to no label.
    """
    undefined = {label: dict.fromkeys(Tally(loss).result()) for label, loss in losses.items()}
    unscored = next(iter(undefined.values())) if len(losses) == 1 else undefined
    unscored = unscored | dict.fromkeys(more)
    own = {"name": record["name"], "rows": record["rows"], "last_step": record["last_step"]}
    return {**own, **(record["metrics"] or unscored), **own, "unseen_ids": record["unseen_ids"]}
