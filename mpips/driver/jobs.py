"""The jobs that one launch runs: a plain job, or parties of a federation. This is where the driver chooses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from mpips.driver.plain_job import PlainJob
from mpips.driver.saved.score_task import DataSource, ScoreInput, ScoreTask
from mpips.job.parties import PartyJob
from mpips.job.settings import Job
from mpips.plan.description.types import Description
from mpips.runtime.tasks import AnyTask


class Jobs(Protocol):
    """What the driver does differently for a plain job and for parties. Only one process of a launch calls these."""

    def count_rows(self) -> dict[str, int]:
        """Fill the data cache, and return the number of rows in each part of the data."""

    def describe(self) -> Description:
        """Return what `mpips plan` shows."""

    def check_run_folder(self, run: Path, *, resume: bool) -> None:
        """Raise if training into `run` would overwrite something."""

    def training_task(self, run: Path, *, resume: bool) -> AnyTask | None:
        """Return what the ranks must do to train, or None if the run is over and the jobs ask for no more of it."""

    def sources_by_job(self, source: DataSource) -> list[DataSource]:
        """Return each job's data to score, from the data that the user gave."""

    def scoring_task(self, inputs: Sequence[ScoreInput], scratch: Path, *, predict: bool) -> ScoreTask:
        """Return what the ranks must do to score each job's input. The task may refer to new files in `scratch`."""


def jobs_of(loaded: Sequence[Job]) -> Jobs:
    """Wrap validated jobs, which are either one plain job or the jobs of one or more parties."""
    party_jobs = [job for job in loaded if isinstance(job, PartyJob)]
    if party_jobs:
        from mpips.driver.parties.party_jobs import PartyJobs  # A plain job starts sooner without this.

        return PartyJobs(party_jobs)
    return PlainJob(loaded[0])
