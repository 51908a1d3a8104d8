"""Which rows each step of a launch learns: those of `data.train`, or one period after another."""

import math
from dataclasses import dataclass

from mpips.checkpoint.header import Progress
from mpips.data import RowSet
from mpips.data.periods.reading import Period
from mpips.errors import JobError
from mpips.job.settings import TrainSettings
from mpips.runtime.tasks import Periods, Train


@dataclass(frozen=True)
class Stretch:
    """Some epochs over one set of rows."""

    train: RowSet
    valid: RowSet | None
    steps_before: int
    samples_before: int
    last_step: int
    period: Period | None = None


def step_limit(task: Train, settings: TrainSettings) -> float:
    """Return the step at which the job ends, wherever it resumes. Periods may go on for ever."""
    if task.periods:
        return settings.max_steps or math.inf
    return Timetable(task, settings, Progress()).last_step


class Timetable:
    """The stretches that a run has yet to finish, when it goes on from `progress`."""

    def __init__(self, task: Train, settings: TrainSettings, progress: Progress) -> None:
        self._settings = settings
        self._valid = task.data.valid
        if task.periods is None:
            rows = task.data.train
            self._stretches = [Stretch(rows, self._valid, 0, 0, self._steps_for(rows))]
        else:
            self._stretches = self._of_periods(task.periods, progress)
        end = self._stretches[-1].last_step if self._stretches else progress.step
        self.last_step = min(end, settings.max_steps or end)

    @property
    def rows(self) -> int:
        return sum(stretch.train.rows for stretch in self._stretches)

    @property
    def periods(self) -> int:
        return sum(1 for stretch in self._stretches if stretch.period)

    def stretch_after(self, step: int) -> Stretch:
        """Return the stretch that holds the next step."""
        return next(stretch for stretch in self._stretches if stretch.last_step > step)

    def _steps_for(self, rows: RowSet) -> int:
        return self._settings.epochs * math.ceil(rows.rows / self._settings.batch_size)

    def _of_periods(self, periods: Periods, progress: Progress) -> list[Stretch]:
        by_name = {period.on_disk.name: period for period in periods.at_hand}
        begun = {record["name"] for record in progress.periods}
        lost = [name for name in periods.learned if name not in begun and name not in by_name]
        if lost:
            raise JobError(
                f"The checkpoints that have learned {', '.join(lost)} are damaged. Restore them, or remove those "
                f"after step {progress.step:,} and resume again: that learns the periods that are still on disk."
            )

        stretches = self._unfinished(by_name, progress)
        for name, period in by_name.items():
            if name in begun:
                continue
            steps_before = progress.step
            samples_before = progress.samples
            if stretches:
                previous = stretches[-1]
                steps_before = previous.last_step
                samples_before = previous.samples_before + self._samples_of(previous)
            last_step = steps_before + self._steps_for(period.train)
            stretches.append(self._of_period(period, steps_before, samples_before, last_step))
        return stretches

    def _unfinished(self, by_name: dict[str, Period], progress: Progress) -> list[Stretch]:
        """Return the stretch of the period that the run was stopped within, if there is one."""
        if not progress.periods or progress.periods[-1]["last_step"] <= progress.step:
            return []
        record = progress.periods[-1]
        period = by_name.get(record["name"])
        if period is None or not period.rows.fingerprint.matches(record["fingerprint"]):
            trouble = "is not there" if period is None else "holds other rows now"
            raise JobError(
                f"Cannot resume: the run stopped within the period {record['name']}, which {trouble}. "
                "Restore it, or go on from this run with checkpoint.warm_start."
            )
        return [self._of_period(period, record["steps_before"], record["samples_before"], record["last_step"])]

    def _of_period(self, period: Period, steps_before: int, samples_before: int, last_step: int) -> Stretch:
        return Stretch(period.train, period.valid or self._valid, steps_before, samples_before, last_step, period)

    def _samples_of(self, stretch: Stretch) -> int:
        steps_per_epoch = math.ceil(stretch.train.rows / self._settings.batch_size)
        epochs = (stretch.last_step - stretch.steps_before) // steps_per_epoch
        return epochs * stretch.train.rows
