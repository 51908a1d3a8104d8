"""What a world of ranks can be asked to do. A task is plain data, so that it can be sent to them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from mpips.checkpoint.reading import Checkpoint
from mpips.comm.world import World
from mpips.data import Prepared, RowSet, Transforms
from mpips.errors import RunError
from mpips.graph.graph import Graph
from mpips.job.settings import Job
from mpips.plan.planner import Plan, make_plan
from mpips.runtime import cores, scoring
from mpips.runtime.rank import Rank
from mpips.runtime.steps import rehearsal
from mpips.runtime.training import train

_SPIN_ON_OWN_CORE = 0.02
_LEAST_TIME_TO_START = 600
"""Compiling the kernels can outlast a short timeout."""


@dataclass(frozen=True)
class Task:
    job: dict[str, Any]
    graph: str
    transforms: Transforms


@dataclass(frozen=True)
class Train(Task):
    data: Prepared
    run: Path
    resume: bool


@dataclass(frozen=True)
class Score(Task):
    checkpoint: Path
    rows: RowSet
    predict: bool


def perform(task: Task, world: World, deliver: Callable[[scoring.Scores], object]) -> Any:
    """All ranks call this with the same task. Predictions go to rank 0's `deliver`; an evaluation is returned."""
    job = Job.model_validate(task.job)
    world.watch.timeout = max(job.train.timeout, _LEAST_TIME_TO_START)
    plan = world.together(lambda: make_plan(Graph.from_json(task.graph), job), "the plan")
    world.watch.name = plan.roles.name
    share = _meet(world, plan)
    if share >= 1:
        world.watch.spin_seconds = _SPIN_ON_OWN_CORE
    threads = job.layout.threads or cores.default_threads(share)
    with threadpool_limits(threads):
        rank = Rank(world, job, plan, task.transforms, threads=threads, training=isinstance(task, Train))
        if isinstance(task, Train):
            return train(rank, task.data, task.run, resume=task.resume)
        assert isinstance(task, Score)
        rank.scorer.run(rehearsal(rank.source(task.rows)))
        world.together(lambda: rank.load(Checkpoint(task.checkpoint)), "the checkpoint")
        world.watch.timeout = job.train.timeout
        if not task.predict:
            return scoring.evaluate(rank, task.rows)
        scoring.predict(rank, task.rows, deliver)
        return world.together(lambda: None, "the scores")


def _meet(world: World, plan: Plan) -> float:
    """Checks that all ranks made the same plan, and returns this rank's share of cores."""
    everyone = world.gather((plan.digest, cores.available()), "the ranks to start")

    def compare() -> list[float]:
        for rank, (digest, _) in enumerate(everyone):
            if digest != everyone[0][0]:
                raise RunError(
                    f"{plan.roles.name(rank)} planned differently from rank 0. Install one mpips on all nodes."
                )
        for warning in plan.warnings:
            logging.getLogger("mpips").warning(warning)
        return cores.shares([each for _, each in everyone])

    return world.from_first(compare, "the ranks to start")[world.rank]
