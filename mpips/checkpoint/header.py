"""What a checkpoint holds besides weights. The fields' names are the keys of the saved JSON."""

from dataclasses import dataclass, field
from typing import Any

from mpips.checkpoint.names import Section
from mpips.data.periods.records import PeriodRecord

JsonObject = dict[str, Any]
"""As the json module reads it. The checkpoints store such an object without knowing its keys."""


@dataclass
class Progress:
    """Where training stands. The step alone fixes the position in the data."""

    step: int = 0
    samples: int = 0
    train_s: float = 0.0
    """The seconds spent training."""
    earlier_steps: int = 0
    """The steps of the runs that this run was warm-started from."""
    dense_state_since: int = 0
    """How many of `earlier_steps` came before the dense optimizer's state began. Adam counts from there."""
    sparse_state_since: int = 0
    resumable: bool = True
    """False if `max_steps` drained stale steps at a point where an unbroken run would not have."""
    best_step: int | None = None
    best_score: float | None = None
    """The monitored metric at `best_step`, signed so that more is better."""
    best_valid: JsonObject | None = None
    """The validation metrics at `best_step`."""
    misses: int = 0
    """Evaluations since the last gain."""
    lr_factor: float = 1.0
    model_step: int = 0
    """The step of the run's model: the best step under early stopping, or else the last."""
    valid: JsonObject | None = None
    """The validation metrics at `model_step`."""
    unlogged: tuple[float, int] = (0.0, 0)
    """The sum of the rows' losses since the last line of metrics.jsonl, and the number of those rows."""
    evicted: dict[str, int] = field(default_factory=dict)
    """The number of rows evicted, by table name."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """The fingerprints of the "train", "valid" and "test" rows."""
    former_fingerprint: str | None = None
    """That of the "train" rows in earlier releases' runs on a processor without AVX-512."""
    federation: int | None = None
    """A random number that the parts of one federated run have in common."""
    periods: list[PeriodRecord] = field(default_factory=list)
    """With `data.periods`, the periods that have been begun."""
    inherited_periods: list[str] = field(default_factory=list)
    """The paths of the periods that were learned before a warm start."""
    warm_start: JsonObject | None = None
    """What a warm start kept, made new, dropped and reset."""
    releases: list[JsonObject] = field(default_factory=list)
    """Under a private defense, the budget of each release of this run and of the runs that it was started from."""
    frozen_step: int | None = None
    """In phase two of a private defense, the step of the other parties' models."""

    @property
    def shared_step(self) -> int:
        """The step that all parts of a federated model have in common. A step of phase two must never be sent."""
        return self.step if self.frozen_step is None else self.frozen_step

    @property
    def identity(self) -> list[int] | None:
        """What the parts of one federated model have in common. None for any other model."""
        return None if self.federation is None else [self.federation, self.shared_step]


@dataclass(frozen=True)
class ShardFile:
    """What model.h5 records about one shard's file."""

    file: str
    digest: str
    first_bucket: int
    end_bucket: int
    rows: dict[str, int]
    """The number of rows, by table name. In a link, it includes the rows that its ancestors hold."""
    counts: dict[str, int]
    """The number of ids that are counted for admission, by table name."""
    changed: dict[str, dict[str, int]] = field(default_factory=dict)
    """In a link, the number of changed rows: under "tables" or "counts", by table name, where there are any."""
    removed: dict[str, dict[str, int]] = field(default_factory=dict)
    """Likewise, the number of removed ids."""

    def entries(self, section: Section, kind: str, table: str) -> int | None:
        """Return how many entries a group of the file has, or None if there is no such group."""
        by_section = {
            Section.WHOLE: {"tables": self.rows, "counts": self.counts},
            Section.CHANGED: self.changed,
            Section.REMOVED: self.removed,
        }
        return by_section[section].get(kind, {}).get(table)


@dataclass(frozen=True)
class Parent:
    """The checkpoint that a link's changes apply to. Its folder lies beside the link's."""

    step: int
    digest: str
    """That of its model.h5."""


@dataclass(frozen=True)
class Header:
    job: JsonObject
    graph: str
    """As JSON."""
    transforms: str
    """As JSON."""
    progress: Progress
    shards: tuple[ShardFile, ...]
    parent: Parent | None = None
    """None in a whole checkpoint."""

    @property
    def party(self) -> str | None:
        """The party whose part of a federated model this is, or None for a whole model."""
        return self.job.get("party")
