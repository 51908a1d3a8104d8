"""What a checkpoint holds besides weights."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """Where training stands. The step alone fixes the position in the data."""

    step: int = 0
    samples: int = 0
    train_s: float = 0.0
    earlier_steps: int = 0
    """Those of the runs that this one was warm-started from."""
    resumable: bool = True
    """False if `max_steps` cut a run of stale steps short, where an unbroken run would have had no drain."""
    best_step: int | None = None
    best_score: float | None = None
    """The monitored metric at `best_step`, signed so that more is better."""
    best_valid: dict[str, Any] | None = None
    misses: int = 0
    """Evaluations since the last gain."""
    lr_factor: float = 1.0
    model_step: int = 0
    """The step of the run's model: the best one under early stopping, or else the last."""
    valid: dict[str, Any] | None = None
    """That model's validation metrics."""
    unlogged: tuple[float, int] = (0.0, 0)
    """The sum of the rows' losses since the last line of metrics.jsonl, and their number."""
    evicted: dict[str, int] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Of the train, valid and test rows."""
    federation: int | None = None
    """A random number that the parts of one federated run have in common."""


@dataclass(frozen=True)
class ShardFile:
    file: str
    digest: str
    first_bucket: int
    end_bucket: int
    rows: dict[str, int]
    counts: dict[str, int]
    """Like `rows`, by table."""


@dataclass(frozen=True)
class Header:
    job: dict[str, Any]
    graph: str
    transforms: str
    progress: Progress
    shards: tuple[ShardFile, ...]

    @property
    def party(self) -> str | None:
        return self.job.get("party")
