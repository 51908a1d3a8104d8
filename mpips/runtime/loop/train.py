"""The training loop. Every rank runs it, whatever its role."""

import contextlib
import dataclasses
import logging
from dataclasses import dataclass

from mpips.checkpoint.header import Progress
from mpips.checkpoint.lock import locked
from mpips.comm import signals
from mpips.comm.world import World
from mpips.data import RowSet
from mpips.errors import Stopped
from mpips.job.settings import Job
from mpips.metrics.tally import Metrics
from mpips.metrics.text import describe
from mpips.plan.plan import Plan
from mpips.plan.roles import counted
from mpips.runtime import timeouts
from mpips.runtime.coordinator import Coordinator
from mpips.runtime.executor import Executor
from mpips.runtime.loop.items import Items
from mpips.runtime.loop.periods import PeriodScorer, period_figures
from mpips.runtime.loop.restore import Restorer
from mpips.runtime.loop.save import Saver
from mpips.runtime.loop.score import Scorer
from mpips.runtime.loop.sync_points import SyncPoints
from mpips.runtime.loop.timetable import Stretch, Timetable, step_limit
from mpips.runtime.loop.validate import Validator
from mpips.runtime.output import run_folder
from mpips.runtime.output.journal import Journal, open_journal
from mpips.runtime.output.summary import (
    Meter,
    TableFigures,
    gpu_table_figures,
    rank_figures,
    run_figures,
    table_figures,
)
from mpips.runtime.output.trace import Trace
from mpips.runtime.stage.loss_log import LossLog, LossSum
from mpips.runtime.state import ModelState
from mpips.runtime.steps import RowSource, Step, steps_between, warm_up_steps
from mpips.runtime.tasks import Train
from mpips.runtime.update_order import UpdateOrder

log = logging.getLogger("mpips")


@dataclass(frozen=True)
class TrainingParts:
    """The parts of a rank that the loop drives."""

    state: ModelState
    executor: Executor
    scorer: Scorer
    items: Items
    loss_log: LossLog
    update_order: UpdateOrder


def train(task: Train, world: World, job: Job, plan: Plan, parts: TrainingParts, coordinator: Coordinator) -> None:
    """Raises Stopped, on every rank, after a checkpoint that a signal asked for."""
    with contextlib.ExitStack() as stack:
        world.from_first(lambda: stack.enter_context(locked(task.run)), "the run's folder")
        loop = _Loop(task, world, job, plan, parts, coordinator)
        loop.start()
        with signals.stopping_on(*signals.ALL):
            while not loop.finished and not loop.stopped:
                loop.advance()
        loop.conclude()


class _Loop:
    _progress: Progress
    _timetable: Timetable
    _stretch: Stretch
    """The rows that are being learned."""
    _source: RowSource
    """The same rows, with their order."""
    _journal: Journal | None
    """Only rank 0 has one."""
    _trace: Trace | None
    _evicted_before: dict[str, int]
    """By table, the rows that were evicted before this launch."""
    _last_resumable_step: int

    def __init__(
        self, task: Train, world: World, job: Job, plan: Plan, parts: TrainingParts, coordinator: Coordinator
    ) -> None:
        self.stopped = False
        self._task = task
        self._world = world
        self._job = job
        self._plan = plan
        self._parts = parts
        self._coordinator = coordinator

        settings = job.train
        self._sync_points = SyncPoints(world, coordinator, job, parts.update_order)
        self._restorer = Restorer(world, coordinator, parts.state, task.run)
        self._validator = Validator(world, coordinator, parts.scorer, settings, plan.model, task.run)
        self._period_scorer = PeriodScorer(world, plan, task.transforms, parts.scorer, parts.state.shard)
        self._saver = Saver(world, coordinator, parts.state, job, plan, task.recorded)
        self._meter = Meter(world)

    @property
    def finished(self) -> bool:
        return self._progress.step >= self._timetable.last_step or self._stopped_early

    @property
    def _stopped_early(self) -> bool:
        return self._progress.misses == self._job.train.patience

    @property
    def _is_at_an_end(self) -> bool:
        """Whether the launch or a period ends here."""
        return self.finished or self._progress.step == self._stretch.last_step

    def start(self) -> None:
        """Warm up, load the parameters, and open the log."""
        first_rows = self._task.training_sets[0]
        self._parts.executor.run(warm_up_steps(self._source_of(first_rows)))
        self._parts.scorer.warm_up(first_rows)
        self._parts.items.warm_up(self._parts.scorer, first_rows)

        resumed = self._resume()
        self._progress = resumed or self._begin_run()
        self._saver.note_start(resumed.step if resumed else None)
        self._timetable = self._world.together(self._new_timetable, "the periods")
        self._evicted_before = self._progress.evicted
        self._last_resumable_step = self._progress.step

        self._journal = self._world.together(self._open_journal, "the log")
        self._parts.loss_log.restart(LossSum(*self._progress.unlogged))
        timeouts.set_for_steps(self._world.watch, self._job.train.timeout)
        self._trace = Trace() if self._job.train.trace else None
        if not self.finished:
            self._enter_next_stretch()
            self._warn_of_postponed_settings()
        if not resumed and self._job.checkpoint.warm_start and self._job.train.patience:
            self._try_starting_model()

    def advance(self) -> None:
        """Step to the next sync point. There, validate, log and save, as each is due."""
        start = self._progress.step
        if start == self._stretch.last_step:
            self._enter_next_stretch()
        stop = self._sync_points.next_after(start)
        steps = self._steps(start, stop)
        seconds = self._train(steps)
        metrics = self._validate(scheduled=self._sync_points.evaluation_is_due(start, stop))
        self._count_table_rows()
        self._log(steps[-1], metrics)

        decision = self._sync_points.decide(start, stop, seconds)
        self.stopped = decision.stop
        if decision.save or self._is_at_an_end or self._best_step_to_keep == stop:
            self._save()

    def conclude(self) -> None:
        """Evaluate the test rows, and write the trace and the summary."""
        tables = self._table_figures()  # Of the last step, so before the best model is loaded.
        gpu_tables = gpu_table_figures(self._world, self._plan, self._parts.state.shard)
        test_metrics = self._test() if self.finished else None
        if self._trace:
            self._trace.write(self._world, self._task.run / "trace.json")
        ranks = rank_figures(self._world, self._plan, self._meter)

        def report() -> None:
            summary = {
                "status": self._status(),
                **run_figures(self._progress, self._job.train, self._meter),
                "test": test_metrics,
                **self._history(),
                "tables": tables,
                **gpu_tables,
                **self._coordinator.summary(),
                **ranks,
            }
            run_folder.write_summary(self._task.run, summary)
            if not self.finished:
                raise Stopped(
                    f"Stopped at step {self._progress.step:,}, with a checkpoint in {self._task.run}. "
                    "Add --resume to go on."
                )

        if self._task.ends_launch:
            signals.stop_requested.clear()
        self._world.from_first(report, "the summary")

    def _resume(self) -> Progress | None:
        if not self._task.resume:
            self._world.from_first(lambda: run_folder.check_unused(self._task.run), "the run's folder")
        return self._restorer.resume(step_limit(self._task, self._job.train))

    def _begin_run(self) -> Progress:
        self._parts.items.forget()
        progress = self._restorer.start(self._task.start, self._task.recorded.data)
        if self._task.periods:
            progress.inherited_periods = list(self._task.periods.inherited)
        return progress

    def _new_timetable(self) -> Timetable:
        return Timetable(self._task, self._job.train, self._progress)

    def _try_starting_model(self) -> None:
        """Make a warm start's model the first candidate of early stopping."""
        rows = self._task.data.valid
        if rows is None:
            return
        metrics = self._validator.validate(rows, self._progress, scheduled=True)
        if metrics and self._world.rank == 0:
            log.info(f"The starting model: valid {describe(metrics, brief=True)}")
        if self._best_step_to_keep is not None:
            self._save()

    def _enter_next_stretch(self) -> None:
        progress = self._progress
        stretch = self._timetable.stretch_after(progress.step)
        if stretch.period and progress.step == stretch.steps_before:
            progress.periods.append(self._period_scorer.begin(stretch, progress))
        self._stretch = stretch
        self._source = dataclasses.replace(
            self._source_of(stretch.train),
            steps_before=stretch.steps_before,
            samples_before=stretch.samples_before,
            period=stretch.period.on_disk.name if stretch.period else None,
            item_counts=self._parts.items.learn(stretch.train),
        )
        self._sync_points.enter(stretch.steps_before, self._source.order.steps, self._timetable.last_step)

    def _source_of(self, rows: RowSet) -> RowSource:
        settings = self._job.train
        return RowSource.of(rows, self._task.transforms, self._plan, seed=settings.seed, shuffle=settings.shuffle)

    def _open_journal(self) -> Journal | None:
        if self._world.rank != 0:
            return None
        timetable = self._timetable
        journal = open_journal(self._task.run, self._job, self._progress.step, timetable.last_step)
        self._parts.loss_log.on_line = journal.write
        extent = f"for {timetable.last_step:,} steps"
        if self._task.periods:
            extent = f"of {counted(timetable.periods, 'period')}, up to step {timetable.last_step:,}"
        log.info(f"Training on {timetable.rows:,} rows {extent}, with {self._plan.roles}")
        return journal

    def _warn_of_postponed_settings(self) -> None:
        if self._world.rank != 0:
            return
        for key in self._sync_points.postponed_settings():
            log.warning(f"With staleness, {key} waits for the next multiple of train.drain_steps, or the epoch's end.")

    def _steps(self, start: int, stop: int) -> list[Step]:
        updates_per_step = len(self._parts.update_order.update_groups(self._plan.roles.trainers))
        return steps_between(self._source, start, stop, self._progress, updates_per_step)

    def _train(self, steps: list[Step]) -> float:
        """Run the steps, and return how many seconds they took."""
        seconds_before = self._meter.seconds
        with self._meter.measuring():
            self._parts.executor.run(steps, self._trace)
        seconds = self._meter.seconds - seconds_before

        progress = self._progress
        progress.step = steps[-1].number
        progress.samples += sum(step.rows for step in steps)
        progress.train_s += seconds
        progress.resumable = self._sync_points.is_resumable(progress.step)
        progress.unlogged = self._parts.loss_log.unlogged
        return seconds

    def _validate(self, *, scheduled: bool) -> Metrics | None:
        rows = self._stretch.valid
        if rows and (scheduled or self._is_at_an_end):
            return self._validator.validate(rows, self._progress, scheduled=scheduled)
        self._validator.pick_model(self._progress)
        return None

    def _count_table_rows(self) -> None:
        tables = self._table_figures()
        self._progress.evicted = {name: figures["evicted"] for name, figures in tables.items()}
        if self._journal:
            self._journal.table_rows = {name: figures["rows"] for name, figures in tables.items()}

    def _table_figures(self) -> dict[str, TableFigures]:
        shard = self._parts.state.shard
        return table_figures(self._world, self._plan.tables, shard.store if shard else None, self._evicted_before)

    def _log(self, step: Step, metrics: Metrics | None) -> None:
        is_due = metrics or self._is_at_an_end or step.number % self._job.train.log_every == 0
        if not is_due:
            return
        if self._journal:
            self._journal.write(step, self._parts.loss_log.unlogged.mean, metrics)
        self._progress.unlogged = LossSum()
        self._parts.loss_log.restart(LossSum())

    @property
    def _best_step_to_keep(self) -> int | None:
        """Under early stopping, the best step has a checkpoint, which is never pruned."""
        return self._progress.best_step if self._job.train.patience else None

    def _save(self) -> None:
        if not self._coordinator.keeps_model:
            return
        if self._progress.resumable:
            self._last_resumable_step = self._progress.step
        self._saver.save(self._progress, protected_steps=[self._last_resumable_step, self._best_step_to_keep])
        self._sync_points.note_checkpoint()

    def _test(self) -> Metrics | None:
        rows = self._task.data.test
        if not rows:
            return None
        progress = self._progress
        if progress.model_step != progress.step:
            self._restorer.load_best(progress.model_step)
        return self._validator.evaluate("test", rows, progress.model_step)

    def _history(self) -> dict[str, object]:
        """Return the summary's entries on what the model started from, and on the periods that it has learned."""
        history: dict[str, object] = {}
        if self._progress.warm_start:
            history["warm_start"] = self._progress.warm_start
        if self._task.periods:
            losses = {label: self._job.train.loss_of(label) for label in self._plan.model.logits}
            more = self._parts.items.metric_names
            history["periods"] = [period_figures(record, losses, more) for record in self._progress.periods]
        return history

    def _status(self) -> str:
        if self._stopped_early:
            return "early_stopped"
        return "finished" if self.finished else "stopped"
