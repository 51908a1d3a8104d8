"""The three values of `layout.dense_sync`: how gradients get to the owner of each slice, and weights come back."""

import itertools
from collections.abc import Callable, Sequence

from mpips.comm.messages import Pending
from mpips.comm.nodes import Nodes
from mpips.comm.watch import Watch
from mpips.kernels.device import DeviceArray
from mpips.params.dense import DenseOwner, Replica
from mpips.runtime.devices import Attachment

_GRADIENTS = "dense gradients"
_WEIGHTS = "dense weights"


class Exchange:
    """One rank's part in keeping one flat buffer equal everywhere. A step calls the methods in this order."""

    owner: DenseOwner | None = None
    sums: DeviceArray
    """On an owner, after `await_sums`: its slice of the sums over all replicas."""
    counts_in_norm = True
    """False where another rank owns the same slice."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self.arriving: list[Pending] = []

    def start_summing(self) -> None:
        raise NotImplementedError

    def await_sums(self) -> None:
        """May be called twice in a step: for clipping, and for the update."""
        self._watch.wait(self.arriving, _GRADIENTS)

    def send_weights(self) -> None:
        """Called on an owner, after its update."""

    def await_weights(self) -> None:
        """Called on a replica, which then has the new weights."""

    def drain(self) -> None:
        """Called at a sync point."""


class Allreduce(Exchange):
    """Every replica owns the whole buffer, and makes the same update."""

    def __init__(
        self, watch: Watch, replica: Replica, owner: DenseOwner, start_sum: Callable[[], Pending], *, is_first: bool
    ) -> None:
        """`start_sum` starts to replace the replica's sums by those of all replicas."""
        super().__init__(watch)
        self.owner = owner
        self.sums = replica.sums
        self.counts_in_norm = is_first
        self._start_sum = start_sum

    def start_summing(self) -> None:
        self.arriving.append(self._start_sum())


class Reduce(Exchange):
    """Each replica owns a slice. The replicas of a node write theirs into one copy of the weights that they share."""

    def __init__(self, watch: Watch, attached: Attachment, replica: Replica, owner: DenseOwner, nodes: Nodes) -> None:
        super().__init__(watch)
        self.owner = owner
        self._replica = replica
        self._nodes = nodes
        self._all_replicas = attached.team(nodes.ordered)
        self._node_leaders = attached.team(nodes.leaders)

        owners = sum(nodes.sizes)
        self._sum_sizes = [part.stop - part.start for part in replica.layout.sum_slices(owners)]
        self.sums = attached.device.zeros(self._sum_sizes[nodes.ordered_rank], replica.sums.dtype)

        slices = replica.layout.weight_slices(owners)
        node_ends = [slices[owners_so_far - 1].stop for owners_so_far in itertools.accumulate(nodes.sizes)]
        self._weights_by_node = [stop - start for start, stop in itertools.pairwise([0, *node_ends])]

    def start_summing(self) -> None:
        # An owner's sum is whole only once every replica has finished with the old weights, so it may then write.
        self.arriving.append(self._all_replicas.sum_slices(self._replica.sums, self.sums, self._sum_sizes))

    def await_weights(self) -> None:
        self._node_barrier()
        if len(self._weights_by_node) == 1:
            return
        if self._nodes.is_leader:
            changed = self._replica.weights[: sum(self._weights_by_node)]
            self._watch.wait([self._node_leaders.share_slices(changed, self._weights_by_node)], _WEIGHTS)
        self._node_barrier()

    def _node_barrier(self) -> None:
        self._watch.wait([self._nodes.fence()], _WEIGHTS)
        self._nodes.refresh()


class ToPservers(Exchange):
    """A replica whose slices the pservers own."""

    def __init__(
        self, watch: Watch, attached: Attachment, replica: Replica, pservers: range, tag: int, *, catch_up: bool
    ) -> None:
        """With `catch_up`, other trainers may push after this one's last step, so a drain brings the weights again."""
        super().__init__(watch)
        self._messages = attached.messages
        self._pservers = pservers
        self._tag = tag
        self._catch_up = catch_up
        self._sum_slices = [replica.sums[part] for part in replica.layout.sum_slices(len(pservers))]
        self._weight_slices = [replica.weights[part] for part in replica.layout.weight_slices(len(pservers))]
        self._in_flight: list[Pending] = []

    def start_summing(self) -> None:
        for pserver, sums in zip(self._pservers, self._sum_slices, strict=True):
            self._in_flight.append(self._messages.send(pserver, self._tag, sums))
        self._expect_weights()

    def await_weights(self) -> None:
        self._watch.wait(self._in_flight, _WEIGHTS)

    def drain(self) -> None:
        if self._catch_up:
            self._expect_weights()
            self.await_weights()

    def _expect_weights(self) -> None:
        for pserver, weights in zip(self._pservers, self._weight_slices, strict=True):
            self._in_flight.append(self._messages.receive(pserver, self._tag, weights))


class FromReplicas(Exchange):
    """A pserver's side of `ToPservers`. It adds the replicas' slices in rank order, and holds two at a time."""

    def __init__(
        self,
        watch: Watch,
        attached: Attachment,
        owner: DenseOwner,
        sums_size: int,
        replicas: Sequence[int],
        tag: int,
        *,
        catch_up: bool,
    ) -> None:
        super().__init__(watch)
        self.owner = owner
        self._messages = attached.messages
        self._replicas = replicas
        self._tag = tag
        self._catch_up = catch_up
        self._weights = owner.weights.array
        self.sums = attached.device.zeros(sums_size, self._weights.dtype)
        self._spare = attached.device.zeros(sums_size, self._weights.dtype)
        """Holds each later replica's sums, and then the weights while they are sent."""
        self._not_added: list[int] = []
        self._leaving: list[Pending] = []

    def start_summing(self) -> None:
        first, *others = self._replicas
        self.arriving.append(self._messages.receive(first, self._tag, self.sums))
        self._not_added = others

    def await_sums(self) -> None:
        super().await_sums()
        self._watch.wait(self._leaving, "a replica to take its dense weights")
        while self._not_added:
            replica = self._not_added.pop(0)
            self._watch.wait([self._messages.receive(replica, self._tag, self._spare)], _GRADIENTS)
            self.sums += self._spare

    def send_weights(self) -> None:
        # A copy is sent, since in async mode another trainer's push may change the weights before they have left.
        outgoing = self._spare[: len(self._weights)]
        outgoing[:] = self._weights
        for replica in self._replicas:
            self._leaving.append(self._messages.send(replica, self._tag, outgoing))

    def drain(self) -> None:
        self.await_sums()
        if self._catch_up:
            self.send_weights()
            self.await_sums()
