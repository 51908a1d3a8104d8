"""Which rank does what."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mpips.job.parties import party_of
from mpips.job.settings import Job, Layout

BORDER = -100
"""Stands for the other parties of a federation, as if they were a stage. Rank 0 relays its messages."""


@dataclass(frozen=True)
class Roles:
    """Ranks go to the trainers, then the pservers, then each group of workers."""

    stages: tuple[range, ...]
    """The ranks of each stage. Stage 0 is the trainers."""
    pservers: range
    devices: tuple[str, ...]

    @classmethod
    def of(cls, layout: Layout) -> Self:
        counts = [layout.trainers, layout.pservers, *(group.ranks for group in layout.workers)]
        trainers, pservers, *workers = (range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(counts)]))
        return cls((trainers, *workers), pservers, ("cpu", *(group.device for group in layout.workers)))

    @classmethod
    def of_all(cls, jobs: Sequence[Job]) -> str:
        """In words, the ranks of the jobs that one launch runs."""
        return ", and ".join(" for ".join(filter(None, [str(cls.of(job.layout)), party_of(job)])) for job in jobs)

    @property
    def trainers(self) -> range:
        return self.stages[0]

    @property
    def shards(self) -> range:
        """The ranks that hold the tables, in bucket order."""
        return self.pservers or self.trainers

    @property
    def size(self) -> int:
        return len(self.pservers) + sum(map(len, self.stages))

    def stage(self, rank: int) -> int | None:
        return next((stage for stage, ranks in enumerate(self.stages) if rank in ranks), None)

    def role(self, rank: int) -> str:
        return "trainer" if rank in self.trainers else "pserver" if rank in self.pservers else "worker"

    def name(self, rank: int) -> str:
        return f"rank {rank} ({self.role(rank)})"

    def device(self, rank: int) -> str:
        return self.devices[self.stage(rank) or 0]

    def rank_of(self, stage: int, micro_batch: int) -> int:
        ranks = [0] if stage == BORDER else self.stages[stage]
        return ranks[micro_batch % len(ranks)]

    def ranks_of(self, stages: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(rank for stage in stages for rank in self.stages[stage])

    def title(self, stage: int | None) -> str:
        """A stage's ranks, or with None the pservers, as messages name them."""
        return "pservers" if stage is None else f"workers of stage {stage}" if stage else "trainers"

    def __str__(self) -> str:
        counts = [(len(self.trainers), "trainer"), (len(self.pservers), "pserver")]
        counts += [(len(ranks), f"{self.devices[s].upper()} worker") for s, ranks in enumerate(self.stages) if s]
        return " + ".join(f"{count} {role}{'s' * (count > 1)}" for count, role in counts if count)
