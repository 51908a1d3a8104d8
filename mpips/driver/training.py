"""Trains a job, or only fills its data cache. All ranks of a world call these."""

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpips import data
from mpips.checkpoint import continuing
from mpips.comm.world import World
from mpips.data.cache.folder import checking_once
from mpips.driver import default_label, inputs, launching, periods
from mpips.driver.jobs import Jobs, jobs_of
from mpips.driver.plain_job import PlainJob
from mpips.driver.run_folders import choose_run_folder, scratch_folder
from mpips.driver.saved.saved_model import Overrides
from mpips.job import loading
from mpips.job.parties import party_of
from mpips.job.settings import Job
from mpips.runtime.tasks import AnyTask, Train

log = logging.getLogger("mpips")


def train(
    world: World,
    source: loading.JobSource,
    out: str | os.PathLike[str] | None,
    overrides: Overrides,
    *,
    resume: bool = False,
    restarts: int = 0,
    party: str | None = None,
) -> Path:
    """Train on the ranks of `world`, or on new ranks, and return the run's folder. `mpips.train` has the arguments."""

    def load() -> list[Job]:
        loaded = loading.load_all(source, overrides, party)
        launching.check_launcher(loaded, world, restarts)
        return [default_label.settled(job, world.rank) for job in loaded]

    loaded = world.together(load, "the job")
    jobs = jobs_of(loaded)

    def choose_folder() -> Path:
        folder = choose_run_folder(source, out, resume=resume)
        jobs.check_run_folder(folder, resume=resume)
        inputs.check_training(source, loaded, folder)
        return folder.absolute()

    run = world.from_first(choose_folder, "the run's folder")
    if restarts and party_of(loaded[0]):
        # The other parties may have been launched anew, or be done. So every restart makes its task anew.
        launching.launch_with_restarts(lambda is_restart: _make_task(jobs, run, resume=resume or is_restart), restarts)
        return run

    with _parsed_on_all_ranks(world, loaded, run if resume else None):
        task = world.from_first(lambda: _make_task(jobs, run, resume=resume), "the data")
    if task is not None:
        launching.perform_training(task, world, restarts)
    return run


def prepare(world: World, source: loading.JobSource, overrides: Overrides, party: str | None) -> dict[str, int]:
    """Fill the data cache, and return the number of rows in each part of the data."""

    def load() -> list[Job]:
        return [default_label.settled(job, world.rank) for job in loading.load_all(source, overrides, party)]

    loaded = world.together(load, "the job")
    with _parsed_on_all_ranks(world, loaded):
        return world.from_first(jobs_of(loaded).count_rows, "the data")


@contextlib.contextmanager
def scratch_task(world: World, source: loading.JobSource, overrides: Overrides) -> Iterator[Train]:
    """Yield the task that would train a job without parties, into a folder that lasts as long as the block."""
    job = world.together(lambda: default_label.settled(loading.load(source, overrides), world.rank), "the job")
    with contextlib.ExitStack() as stack:
        run = world.from_first(lambda: stack.enter_context(scratch_folder(world)).absolute(), "the run's folder")
        with _parsed_on_all_ranks(world, [job]):
            task = world.from_first(lambda: PlainJob(job).training_task(run, resume=False), "the data")
        assert task is not None  # Only a resumed run can be over.
        yield task


def _make_task(jobs: Jobs, run: Path, *, resume: bool) -> AnyTask | None:
    task = jobs.training_task(run, resume=resume)
    if task is None:
        log.info("The run is over already, so there is nothing to resume")
    return task


@contextlib.contextmanager
def _parsed_on_all_ranks(world: World, jobs: Sequence[Job], resumed: Path | None = None) -> Iterator[None]:
    """Have each rank parse or check a share of the cache. Within the block, rank 0 does not check those again."""
    with checking_once() as checked:
        if world.size > 1:
            for job in jobs:
                _fill_cache_together(world, job, resumed)
            checked.update(*world.gather(checked, "the data"))
        yield


def _fill_cache_together(world: World, job: Job, resumed: Path | None) -> None:
    """`resumed` is the run's folder, on a resume."""
    own_folder = None if resumed is None else resumed / (party_of(job) or "")
    id_rule = world.from_first(lambda: continuing.id_rule_for(job, own_folder), "the data")
    share = (world.rank, world.size)
    if job.data.periods is None:
        world.together(
            lambda: data.fill_cache(job.data, share=share, notify=log.info, id_rule=id_rule, loss=job.train.loss),
            "the data",
        )
        return
    settings = world.from_first(lambda: periods.unlearned(job, resumed), "the data")
    world.together(lambda: periods.fill_cache(settings, share, id_rule, job.train.loss), "the data")
