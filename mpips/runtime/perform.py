"""Where a rank's work begins: it plans the task, builds its parts, and trains or scores."""

import contextlib
import logging
from functools import partial

from threadpoolctl import threadpool_limits

from mpips.comm.world import World
from mpips.errors import RunError
from mpips.graph.graph import Graph
from mpips.job.parties import restored
from mpips.job.settings import Job
from mpips.kernels import jit
from mpips.metrics.tally import Metrics
from mpips.plan.plan import Plan
from mpips.plan.planner import make_plan
from mpips.runtime import cores, devices, timeouts
from mpips.runtime.coordinator import Coordinator
from mpips.runtime.loop import breakdown
from mpips.runtime.loop.score import Deliver
from mpips.runtime.loop.time_steps import time_steps
from mpips.runtime.loop.train import TrainingParts, train
from mpips.runtime.parties import joining
from mpips.runtime.parties.phases import perform_phases
from mpips.runtime.rank import Rank
from mpips.runtime.tasks import AnyTask, Joint, Phases, Score, Task, TimeSteps, Train

_SPIN_SECONDS_ON_OWN_CORE = 0.02
"""A rank that shares its core with no other can poll for longer before it sleeps."""
_STARTING = "the ranks to start"

log = logging.getLogger("mpips")


def perform(task: AnyTask, world: World, deliver: Deliver) -> Metrics | None:
    """All ranks call this with the same task. Predictions go to rank 0's `deliver`, and an evaluation is returned."""
    timeouts.set_for_start(world.watch, task.timeout)
    world.watch.name = task.name
    available = world.gather(cores.available(), _STARTING)
    core_share = world.broadcast(cores.shares(available), _STARTING)[world.rank]

    def perform_one(own_task: Task, own_world: World, connect: joining.Connect | None) -> Metrics | None:
        def perform_with(part: Task, coordinator_for: joining.CoordinatorFor) -> Metrics | None:
            metrics = _perform(part, own_world, deliver, core_share, coordinator_for)
            if part.roles.device(own_world.rank) == "gpu":
                devices.release_gpu_memory()
            return metrics

        if isinstance(own_task, Phases):
            perform_phases(own_task, own_world, connect, perform_with)
            return None
        with contextlib.ExitStack() as stack:
            return perform_with(own_task, partial(joining.open_coordinator, own_world, own_task, connect, stack))

    if isinstance(task, Joint):
        return joining.perform_jointly(task, world, perform_one)
    return perform_one(task, world, None)


def train_alone(task: Train, coordinator: Coordinator) -> None:
    """Train a task of one rank in this process, under the caller's coordinator."""
    _perform(task, World(), lambda scores: None, core_share=1, coordinator_for=lambda plan: coordinator)


def _perform(
    task: Task,
    world: World,
    deliver: Deliver,
    core_share: float,
    coordinator_for: joining.CoordinatorFor,
) -> Metrics | None:
    job = restored(task.job)
    training = isinstance(task, Train)
    timeouts.set_for_start(world.watch, job.train.timeout, has_gpus=job.layout.has_gpus)
    plan = _common_plan(world, task, job)
    if core_share >= 1:
        world.watch.spin_seconds = _SPIN_SECONDS_ON_OWN_CORE
    threads = job.layout.threads or cores.default_threads(core_share)

    with threadpool_limits(threads), contextlib.ExitStack() as stack:
        if world.size > 1:
            stack.enter_context(jit.showing_life(world.watch.poke))  # No chore of a poke calls a kernel.
        coordinator = joining.own_coordinator(world, plan, coordinator_for)
        seed = joining.initial_seed(world, job) if training else 0
        rank = Rank(world, job, plan, task, coordinator, seed=seed, threads=threads)
        if isinstance(task, Score):
            return _score(task, world, job, rank, coordinator, deliver)
        assert isinstance(task, Train)
        executor = rank.training_executor()
        parts = TrainingParts(rank.state, executor, rank.scorer(), rank.items, rank.loss_log, rank.update_order)
        if isinstance(task, TimeSteps):
            return {"samples_per_s": time_steps(task, world, job, plan, parts, coordinator)}
        train(task, world, job, plan, parts, coordinator)
        return None


def _common_plan(world: World, task: Task, job: Job) -> Plan:
    """Each rank plans for itself, and rank 0 checks that all got the same plan."""
    # The launching process has simulated a training plan. A scoring plan is new, and rank 0 simulates it.
    simulated = isinstance(task, Train) or world.rank > 0
    plan = world.together(lambda: make_plan(Graph.from_json(task.graph), job, simulated=simulated), "the plan")
    digests = world.gather(plan.digest, _STARTING)

    def compare() -> None:
        for rank, digest in enumerate(digests):
            if digest != digests[0]:
                name = world.watch.name(rank)
                raise RunError(f"{name} planned differently from rank 0. Install one mpips on all nodes.")
        for warning in plan.warnings:
            log.warning(warning)

    world.from_first(compare, _STARTING)
    return plan


def _score(
    task: Score, world: World, job: Job, rank: Rank, coordinator: Coordinator, deliver: Deliver
) -> Metrics | None:
    scorer = rank.scorer()
    scorer.warm_up(task.rows, [task.vector] if task.vector else [])
    rank.items.warm_up(scorer, task.rows)
    world.together(lambda: rank.state.load(task.origin, world.watch), "the checkpoint")
    world.from_first(coordinator.confirm_loaded, "the checkpoint")
    timeouts.set_for_steps(world.watch, job.train.timeout)
    if task.predict:
        scorer.predict(task.rows, deliver, task.vector)
        world.together(lambda: None, "the scores")  # No rank leaves before rank 0 has them all.
        return None
    return breakdown.evaluate(world, scorer, task)
