"""What a world of ranks can be asked to do. A task is plain data, so that it can be sent to the ranks."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from mpips.checkpoint.header import Progress
from mpips.checkpoint.origins import Origin
from mpips.data import Prepared, RowSet, Transforms
from mpips.data.cache.folder import Cache
from mpips.data.periods.reading import Period
from mpips.federation.lifeline import Lifeline
from mpips.job.parties import restored
from mpips.metrics.monitor import Monitor
from mpips.plan.roles import Roles


@dataclass(frozen=True)
class Agreement:
    """What the parties of a federation settled before their ranks started."""

    nonce: int
    """A random number, by which each party's rank 0 knows that the others are from the same launches."""
    overlap: Mapping[str, object]
    """The counts of shared keys, for the summary."""
    lifeline: Lifeline = field(default_factory=Lifeline, compare=False)
    privacy: Mapping[str, float] | None = field(default=None, kw_only=True)
    """Under a private defense, the epsilon and delta that have been spent, for the summary."""


@dataclass(frozen=True)
class ItemFiles:
    """Where the items of a retrieval model are."""

    catalog: Path
    """Of the items that the run has trained on. The file may not exist."""
    scratch: Path
    """A folder that all trainers see, for the candidates of an evaluation."""
    longest_lists: Mapping[str, int]
    """Of the catalog as it is before the task, by list column."""


@dataclass(frozen=True)
class Task:
    job: dict[str, Any]
    """As `Job.as_dict` gives it."""
    graph: str
    """The traced model, as JSON. The ranks never import the model's source."""
    transforms: Transforms
    agreement: Agreement | None = field(default=None, kw_only=True)
    items: ItemFiles | None = field(default=None, kw_only=True)
    """If the task trains or evaluates a model that retrieves."""

    @cached_property
    def roles(self) -> Roles:
        return Roles.of(restored(self.job).layout)

    @property
    def size(self) -> int:
        return self.roles.size

    @property
    def timeout(self) -> float:
        return self.job["train"]["timeout"]

    @property
    def lifeline(self) -> Lifeline:
        """To the parties that were launched apart, if there are any."""
        return self.agreement.lifeline if self.agreement else Lifeline()

    def name(self, rank: int, first_rank: int = 0) -> str:
        """Name a rank for messages. The task's ranks begin at `first_rank` of the launch."""
        role = self.roles.role(rank)
        if self.agreement:
            role += f" of {self.job['party']}"
        return f"rank {first_rank + rank} ({role})"

    @property
    def row_sets(self) -> list[RowSet]:
        """All rows that the task reads."""
        raise NotImplementedError

    def resuming(self) -> Self:
        """Return the task to launch after a failure."""
        return self


@dataclass(frozen=True)
class Periods:
    """What a launch knows of `data.periods`. The checkpoint that the ranks load says which of them are left."""

    at_hand: tuple[Period, ...]
    """In the order in which they are to be learned."""
    learned: tuple[str, ...]
    """The names of those that the run's newest checkpoint has learned."""
    inherited: tuple[str, ...]
    """The paths of those that were learned before a warm start."""


@dataclass(frozen=True)
class Start:
    """What a run begins with, if it has no checkpoint to resume from."""

    origin: Origin
    progress: Progress
    source_progress: Progress
    """That of the warm start's checkpoint, or empty."""

    def noting(self, **fields: Any) -> Self:
        """Return the start with these fields of its progress changed."""
        return dataclasses.replace(self, progress=dataclasses.replace(self.progress, **fields))


@dataclass(frozen=True)
class Train(Task):
    data: Prepared
    run: Path
    resume: bool
    start: Start | None
    """None if the run is to be resumed, and cannot begin again."""
    periods: Periods | None = None
    stands_for: "Train | None" = field(default=None, kw_only=True)
    """For a phase that trains a variant of a party's graph, the task with that graph and with the party's own rows."""
    ends_launch: bool = field(default=True, kw_only=True)
    """If not, a request to stop that comes too late for this task is left for the next one."""

    @property
    def recorded(self) -> "Train":
        """The task whose graph, transforms and rows the checkpoints describe."""
        return self.stands_for or self

    def resuming(self) -> Self:
        return dataclasses.replace(self, resume=True)

    @property
    def training_sets(self) -> list[RowSet]:
        """There is at least one, though it may have no rows."""
        if self.periods and self.periods.at_hand:
            return [period.train for period in self.periods.at_hand]
        return [self.data.train]

    @property
    def row_sets(self) -> list[RowSet]:
        held_out = [rows for rows in (self.data.valid, self.data.test) if rows is not None]
        return [*self.training_sets, *held_out]


@dataclass(frozen=True)
class TimeSteps(Train):
    """Train for about so many `seconds`, only to measure the speed. Nothing is evaluated, logged or saved."""

    seconds: float = field(kw_only=True)


@dataclass(frozen=True)
class Shuffles:
    """How to measure the importance of each column."""

    rows: RowSet
    """The task's rows, in one part."""
    columns: Mapping[str, str | None]
    """The column to shuffle, by its name in the result. None stands for a column of another party."""
    seed: int
    monitor: Monitor
    scratch: Path
    """A folder that all trainers see, for the shuffled copies."""


@dataclass(frozen=True)
class Score(Task):
    origin: Origin
    rows: RowSet
    predict: bool
    """Whether to deliver each row's score, rather than return metrics."""
    vector: str | None = None
    """The vector to deliver in place of the scores. Then the transforms have only the columns that it needs."""
    slices: Mapping[str, RowSet] = field(default_factory=dict)
    """Selections of `rows` to evaluate as well, by name."""
    shuffles: Shuffles | None = None

    @property
    def row_sets(self) -> list[RowSet]:
        return [self.rows]


@dataclass(frozen=True)
class Phases(Task):
    """What a party has left to do of a run with a private defense. The graph and the transforms are its own."""

    run: Path
    cache: Cache
    first: Train | None = None
    """None at a party that has no part in phase one."""
    handover: Mapping[str, RowSet] | None = None
    """The shared rows by part, unless the party with the label has their cuts already."""
    second: Train | None = None
    """Only the party with the label has a phase two. Its rows still lack the cuts."""


@dataclass(frozen=True)
class Joint:
    """The tasks of all parties, in one launch. Each takes the next ranks, and the first has the label."""

    tasks: tuple[Task, ...]

    @property
    def groups(self) -> list[range]:
        """The ranks of each task."""
        groups = []
        start = 0
        for task in self.tasks:
            groups.append(range(start, start + task.size))
            start += task.size
        return groups

    @property
    def size(self) -> int:
        return sum(task.size for task in self.tasks)

    @property
    def timeout(self) -> float:
        return max(task.timeout for task in self.tasks)

    @property
    def lifeline(self) -> Lifeline:
        """No party was launched apart."""
        return Lifeline()

    def task_of(self, rank: int) -> tuple[Task, range]:
        return next((task, ranks) for task, ranks in zip(self.tasks, self.groups, strict=True) if rank in ranks)

    def name(self, rank: int) -> str:
        task, ranks = self.task_of(rank)
        return task.name(rank - ranks.start, ranks.start)

    def resuming(self) -> "Joint":
        return Joint(tuple(task.resuming() for task in self.tasks))


AnyTask = Task | Joint
