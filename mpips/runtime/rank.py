"""One rank's parameters and executors, built once from the plan."""

from collections.abc import Callable
from typing import Any

from mpips.checkpoint.reading import Checkpoint
from mpips.comm.world import World
from mpips.data import Reader, RowOrder, RowSet, Transforms
from mpips.job.settings import Job
from mpips.params.dense import DenseParameters
from mpips.params.shard import Shard
from mpips.plan.planner import Pass, Plan
from mpips.plan.programs import steps_in_flight
from mpips.runtime.devices import attach
from mpips.runtime.executor import Executor
from mpips.runtime.fetcher import Fetcher
from mpips.runtime.losses import Losses
from mpips.runtime.pipeline import Pipeline
from mpips.runtime.replicas import Copy, Replicas
from mpips.runtime.server import Server
from mpips.runtime.steps import Source, Step
from mpips.schema import shard_buckets


class Rank:
    """All ranks build theirs together. Without `training` there is no optimizer state, and no backward half."""

    def __init__(self, world: World, job: Job, plan: Plan, transforms: Transforms, *, training: bool) -> None:
        self.world, self.job, self.plan, self.transforms = world, job, plan, transforms
        roles, seed = plan.roles, job.train.seed
        self._trainers = world.team(roles.trainers)
        self._everyone = world.team(roles.ranks_of(tuple(range(len(roles.stages)))))
        teams = {stages: world.team(roles.ranks_of(stages)) for stages in plan.parameters}

        self.attached = attach(world, job, plan)
        self.stage, self.device = roles.stage(world.rank), self.attached.device
        self.copies = [
            Copy(
                DenseParameters(parameters, job.optimizer.dense if training else None, plan.dtype, seed, self.device),
                self.attached.team(teams[stages]),
                leads=world.rank == roles.ranks_of(stages)[0],
            )
            for stages, parameters in plan.parameters.items()
            if self.stage in stages
        ]
        self.shard: Shard | None = None
        if world.rank in roles.shards:
            self.shard = Shard(plan.tables, job.optimizer.sparse if training else None, plan.dtype, seed)
            self.buckets = shard_buckets(roles.shards.index(world.rank), len(roles.shards))
        with_loss = sorted({op.place.stage for op in plan.train.graph.of_kind("loss")})
        self.losses = Losses(world, self.device, roles.ranks_of(tuple(with_loss)), job.train.log_every)
        self.scorer, self.scoring = self._executor(plan.score)
        if training:
            self.trainer, _ = self._executor(plan.train)

    def source(self, rows: RowSet, *, shuffle: bool = False) -> Source:
        batches = self.plan.batches
        order = RowOrder(rows.rows, batches.batch_size, batches.group_rows, seed=self.job.train.seed, shuffle=shuffle)
        return Source(rows, order, lambda: Reader(rows, self.transforms, self.plan.dtype))

    def rehearse(self, executor: Executor, source: Source) -> None:
        """A step without rows loads the kernels and opens the connections, which could outlast a short timeout."""
        executor.run([Step(source, number=0, epoch=0, index=0, rows=0, last=True)])

    def initialize(self) -> None:
        for copy in self.copies:
            copy.parameters.initialize()

    def load(self, checkpoint: Checkpoint) -> None:
        for copy in self.copies:
            checkpoint.load_dense(copy.parameters)
        if self.shard:
            checkpoint.load_shard(self.shard, self.buckets, self.world.watch.poke)

    def _executor(self, which: Pass) -> tuple[Executor, Pipeline | None]:
        world, plan, training = self.world, self.plan, which is self.plan.train
        program = which.programs[world.rank]
        actions: dict[str, Callable[..., None]] = {}
        drains: list[Callable[[], Any]] = []
        fetcher, pipeline = None, None
        if self.stage == 0:
            weights = [self.job.train.loss_weights.get(label, 1.0) for label in plan.model.logits if training]
            fetcher = Fetcher(
                world, plan, self.transforms, self._trainers, steps_in_flight(program, "request"), weights
            )
            actions |= {"request": fetcher.request, "await": fetcher.await_rows, "push": fetcher.push}
            drains.append(fetcher.drain)
        if self.shard:
            server = Server(
                world, self.shard, plan.roles.trainers, steps_in_flight(program, "resolve"), training=training
            )
            actions |= {"resolve": server.resolve, "serve": server.serve, "apply": server.apply}
            drains.append(server.drain)
        if self.stage is not None:
            dense = [copy.parameters for copy in self.copies]
            pipeline = Pipeline(world, plan, which, self.attached, dense, fetcher, self.losses.meter)
            idle = not any(each.kind == "forward" for each in program)
            replicas = Replicas(world.watch, self.copies, self._everyone, self.job.optimizer.dense.clip_norm, idle)
            actions |= {kind: getattr(pipeline, kind) for kind in ("open", "forward", "backward", "finish")}
            actions |= {"reduce": replicas.reduce, "clip": replicas.clip, "update": replicas.update}
            actions["log"] = self.losses.log
            drains += [pipeline.drain, self.losses.drain]
        return Executor(program, actions, drains, world.watch), pipeline
