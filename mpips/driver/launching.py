"""Gets a task onto ranks: the ranks that are running already, or new ones. Training is restarted after a failure."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Mapping, Sequence

from mpips.comm import deadline, library, signals
from mpips.comm.world import World
from mpips.errors import JobError, RankError
from mpips.federation.frames import PeerLost
from mpips.job import loading
from mpips.job.settings import Job, TrainSettings
from mpips.launch import mpiexec
from mpips.metrics.tally import Metrics
from mpips.plan.roles import Roles
from mpips.runtime import timeouts
from mpips.runtime.loop.score import Deliver, Scores
from mpips.runtime.perform import perform
from mpips.runtime.tasks import AnyTask

MakeTask = Callable[[bool], AnyTask | None]
"""Takes whether this is a restart. Returns None if there is nothing left to train."""

log = logging.getLogger("mpips")


def count_ranks(jobs: Sequence[Job]) -> int:
    return sum(job.layout.ranks for job in jobs)


def join_launch(job: loading.JobSource | None, overrides: Mapping[str, object], party: str | None) -> None:
    """Under mpirun or srun, start MPI, and end this process if some rank does not within `train.timeout`.

    Only a command may call this. The ranks of a user's program may reach mpips at very different times.
    """
    ranks = library.launched_ranks() or 1
    if ranks == 1:
        return
    timeout = TrainSettings().timeout
    given = overrides.get("train.timeout")
    if isinstance(given, int | float):
        timeout = given
    elif job is not None:
        with contextlib.suppress(JobError):  # The ranks report it together, once they have joined.
            timeout = loading.load_all(job, overrides, party)[0].train.timeout
    seconds = max(timeout, timeouts.LEAST_SECONDS_TO_START)
    message = f"A rank stalled while the job started: not all {ranks} had joined after {seconds:g} s (train.timeout)."
    with deadline.ending_after(seconds, message, library.launched_rank()):
        library.load()


def check_launcher(jobs: Sequence[Job], world: World, restarts: int = 0) -> None:
    """Raise if mpirun or srun started this process, and its ranks cannot run these jobs."""
    if restarts and library.launched_ranks():
        raise JobError("--restarts needs mpips to start the ranks. Under mpirun or srun, launch again with --resume.")
    needed = count_ranks(jobs)
    if world.size == 1 and needed == 1:
        return  # Even one rank of a larger launch may work alone.
    launched = world.size if world.size > 1 else library.launched_ranks()
    if launched is None or launched == needed:
        return
    noun = "rank" if launched == 1 else "ranks"
    raise JobError(
        f"The launcher started {launched} {noun}, but the layout ({Roles.describe_jobs(jobs)}) "
        f"needs {needed}. Launch with -n {needed}, or change [layout]."
    )


def _ignore_scores(scores: Scores) -> None:
    """Stand in for `deliver` in a task that predicts nothing."""


def launch(task: AnyTask, deliver: Deliver = _ignore_scores) -> Metrics | None:
    """Start the task's ranks, and return what `perform` returns on their rank 0."""
    with task.lifeline as lifeline:
        return mpiexec.launch(
            "mpips.runtime", task, task.size, timeout=task.timeout, name=task.name, on_scores=deliver, lifeline=lifeline
        )


def _perform_here(task: AnyTask, world: World, deliver: Deliver) -> Metrics | None:
    with task.lifeline:
        return perform(task, world, deliver)


def perform_or_launch(task: AnyTask, world: World, deliver: Deliver = _ignore_scores) -> Metrics | None:
    """Perform a task on the ranks of `world` if they are as many as it needs, and otherwise on new ranks."""
    if task.size == world.size:
        return _perform_here(task, world, deliver)
    return launch(task, deliver)


def perform_training(task: AnyTask, world: World, restarts: int) -> None:
    """With restarts the ranks are always new, since this process must outlive them."""
    if task.size == world.size and not restarts:
        _perform_here(task, world, _ignore_scores)
    else:
        launch_with_restarts(lambda is_restart: task.resuming() if is_restart else task, restarts)


def launch_with_restarts(make_task: MakeTask, restarts: int) -> None:
    """Train on new ranks. After a rank fails, make the task and launch it again, up to `restarts` times."""
    try:
        for number in itertools.count(1):
            attempt = _Attempt()
            try:
                attempt.run(make_task, is_restart=number > 1)
                return
            except RankError as error:
                if number > restarts or not attempt.may_restart_after(error):
                    raise
                log.warning(f"{error} Restart {number} of {restarts}.")
    finally:
        signals.stop_requested.clear()


class _Attempt:
    """One launch of a training task, which remembers how far it got."""

    def __init__(self) -> None:
        self._has_task = False
        self._was_asked_to_stop = False

    def run(self, make_task: MakeTask, *, is_restart: bool) -> None:
        task = make_task(is_restart)
        if task is None:
            return
        self._has_task = True
        with signals.stopping_on(*signals.ALL):
            try:
                launch(task)
            finally:
                # Read it here, since `stopping_on` clears the request when an error passes through.
                self._was_asked_to_stop = signals.stop_requested.is_set()

    def may_restart_after(self, error: RankError) -> bool:
        if self._was_asked_to_stop:
            return False
        # A party that was lost while the task was being made may come back. One that never came is not awaited again.
        return self._has_task or isinstance(error, PeerLost)
