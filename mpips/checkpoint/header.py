"""What a checkpoint holds besides weights."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Progress:
    """Where training stands. The step alone fixes the position in the data."""

    step: int = 0
    samples: int = 0
    best_step: int | None = None
    best_score: float | None = None
    """The monitored metric at `best_step`, signed so that more is better."""
    misses: int = 0
    """Evaluations since the last gain."""
    lr_factor: float = 1.0
    model_step: int = 0
    """The step of the run's model: the best one under early stopping, or else the last."""
    valid: dict[str, Any] | None = None
    """That model's validation metrics."""


@dataclass(frozen=True)
class ShardFile:
    file: str
    first_bucket: int
    end_bucket: int
    rows: dict[str, int]
    """By table."""


@dataclass(frozen=True)
class Header:
    job: dict[str, Any]
    graph: str
    transforms: str
    progress: Progress
    shards: tuple[ShardFile, ...]
