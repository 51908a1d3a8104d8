"""What one rank holds of the dense parameters: replicas to compute with, and slices that it owns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mpips.checkpoint.origins import Origin
from mpips.comm.messages import PairSum, Pending, Team
from mpips.comm.nodes import Nodes
from mpips.comm.world import World
from mpips.job.settings import DenseOptimizer
from mpips.params.dense import DenseOwner, Flat, FlatLayout, Replica, initial_values
from mpips.plan.plan import Plan
from mpips.runtime import tags
from mpips.runtime.dense.strategies import Allreduce, Exchange, FromReplicas, Reduce, ToPservers
from mpips.runtime.dense.update import DenseUpdate
from mpips.runtime.devices import Attachment
from mpips.runtime.update_order import UpdateOrder


class Field(NamedTuple):
    """A slice of the weights, or of one field of the optimizer's state."""

    name: str
    flat: Flat


class DenseState:
    """All ranks build theirs together. There is one flat buffer for each set of stages that uses parameters."""

    def __init__(
        self,
        world: World,
        plan: Plan,
        attached: Attachment,
        optimizer: DenseOptimizer,
        order: UpdateOrder,
        *,
        training: bool,
    ) -> None:
        self.replicas: list[Replica] = []
        self.owners: list[DenseOwner] = []
        self.saved: list[Field] = []
        """This rank's part of a checkpoint."""
        self._loaded: list[Field] = []
        """What this rank sets when a run starts."""
        self._exchanges: dict[int, list[Exchange]] = defaultdict(list)
        """By lane."""
        self._world = world
        self._plan = plan
        self._attached = attached
        self._optimizer = optimizer
        self._order = order

        roles = plan.roles
        pservers_own = training and plan.dense_sync == "pserver"
        all_stages = tuple(range(len(roles.stages)))
        self._owner_team = world.team(roles.pservers if pservers_own else roles.ranks_of(all_stages))
        for number, (stages, parameters) in enumerate(plan.parameters.items()):
            layout = FlatLayout(parameters)
            ranks = roles.ranks_of(stages)
            team = world.team(ranks)  # Ranks outside a team take part in making it.
            changes = training and layout.sums_size > 0
            if world.rank in ranks and changes:
                self._add_trained_replica(layout, ranks, team, tags.of_dense(number))
            elif world.rank in ranks:
                self._add_replica(layout, ranks, training=False)
            elif world.rank in roles.pservers and pservers_own and changes:
                self._add_pserver_slice(layout, ranks, tags.of_dense(number))

    def update_for(self, lane: int, *, idle: bool) -> DenseUpdate:
        """Return the instructions of one lane. An `idle` rank has no micro-batch."""
        batches = self._plan.batches
        # Where there are several lanes, each serves one trainer, whose first micro-batch has the lane's number.
        first_row, _ = batches.bounds(lane, batches.batch_size)
        return DenseUpdate(
            self._world.watch,
            self._attached.device,
            self._exchanges[lane],
            self._attached.team(self._owner_team),
            self._optimizer.clip_norm,
            unwritten_sums=[replica.sums for replica in self.replicas] if idle else [],
            first_row=first_row,
        )

    def load(self, origin: Origin, seed: int) -> None:
        """What the origin lacks gets its initial values."""
        for owner in self.owners:
            owner.reset()
        for field in self._loaded:
            if field.name == "weights":
                field.flat.fill(partial(initial_values, seed=seed, dtype=self._plan.types.stored))
            origin.load_dense(field.name, field.flat)

    def _add_replica(
        self, layout: FlatLayout, ranks: Sequence[int], *, training: bool, nodes: Nodes | None = None
    ) -> Replica:
        """With `nodes`, the replicas of a node share one copy of the weights."""
        device = self._attached.device
        dtype = self._plan.types.stored
        shared = nodes.allocate(layout.size, dtype) if nodes else None
        replica = Replica(layout, dtype, device, training=training, weights=shared)
        self.replicas.append(replica)
        weights = Field("weights", Flat(layout, device, replica.weights))
        if nodes is None or nodes.is_leader:
            self._loaded.append(weights)
        if self._world.rank == ranks[0]:
            self.saved.append(weights)
        return replica

    def _add_trained_replica(self, layout: FlatLayout, ranks: Sequence[int], team: Team, tag: int) -> None:
        world = self._world
        plan = self._plan
        exchange: Exchange
        if plan.dense_sync == "pserver":
            replica = self._add_replica(layout, ranks, training=True)
            catch_up = not self._order.trainers_keep_step
            exchange = ToPservers(world.watch, self._attached, replica, plan.roles.pservers, tag, catch_up=catch_up)
        elif plan.dense_sync == "reduce" and len(ranks) > 1:
            nodes = world.nodes(team, sharing=plan.roles.device(world.rank) == "cpu")
            replica = self._add_replica(layout, ranks, training=True, nodes=nodes)
            own_slice = layout.weight_slices(len(ranks))[nodes.ordered_rank]
            owner = self._add_owner(self._slice_of(replica, own_slice), saves=True)
            exchange = Reduce(world.watch, self._attached, replica, owner, nodes)
        else:
            replica = self._add_replica(layout, ranks, training=True)
            is_first = world.rank == ranks[0]
            (whole,) = layout.weight_slices(1)
            owner = self._add_owner(self._slice_of(replica, whole), saves=is_first)
            exchange = Allreduce(world.watch, replica, owner, self._summing(replica, ranks, team), is_first=is_first)
        self._exchanges[0].append(exchange)

    def _summing(self, replica: Replica, ranks: Sequence[int], team: Team) -> Callable[[], Pending]:
        """Return the call that starts the allreduce of a replica's sums."""
        if [self._plan.roles.device(rank) for rank in ranks] == ["cpu", "cpu"]:
            return PairSum(team, replica.sums).start
        return partial(self._attached.team(team).sum, replica.sums)

    def _add_pserver_slice(self, layout: FlatLayout, ranks: Sequence[int], tag: int) -> None:
        device = self._attached.device
        pservers = self._plan.roles.pservers
        number = pservers.index(self._world.rank)
        weights = layout.weight_slices(len(pservers))[number]
        sums = layout.sum_slices(len(pservers))[number]

        array = device.zeros(weights.stop - weights.start, self._plan.types.stored)
        owner = self._add_owner(Flat(layout, device, array, weights.start), saves=True)
        self._loaded.append(Field("weights", owner.weights))
        catch_up = not self._order.trainers_keep_step
        for lane, replicas in enumerate(self._order.update_groups(ranks)):
            exchange = FromReplicas(
                self._world.watch, self._attached, owner, sums.stop - sums.start, replicas, tag, catch_up=catch_up
            )
            self._exchanges[lane].append(exchange)

    def _slice_of(self, replica: Replica, part: slice) -> Flat:
        return Flat(replica.layout, self._attached.device, replica.weights[part], part.start)

    def _add_owner(self, weights: Flat, *, saves: bool) -> DenseOwner:
        """`saves` is whether this rank puts the slice's optimizer state into checkpoints."""
        owner = DenseOwner(weights, self._optimizer)
        self.owners.append(owner)
        state = [Field(name, flat) for name, flat in owner.state.items()]
        self._loaded += state
        if saves:
            self.saved += state
        return owner
