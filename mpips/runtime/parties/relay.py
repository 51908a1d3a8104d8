"""Carries a step's cuts and their gradients between a party's ranks and the other parties. It runs on rank 0."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mpips.comm.messages import Pending
from mpips.comm.world import World
from mpips.federation.channel import Channel
from mpips.federation.frames import FrameKind, Peer
from mpips.plan import stages
from mpips.plan.plan import Pass, Plan
from mpips.plan.roles import BORDER
from mpips.runtime import tags
from mpips.runtime.parties.guard import Guard
from mpips.runtime.steps import Step

OnCut = Callable[[int, bytes], None]
"""Is given a cut's number, and the next rows of it that have arrived."""

_STEPS_UNDER_WAY = 3
"""A sender is at most one step ahead of the receiver's rank 0, which is at most one ahead of its other ranks."""


class _Due(NamedTuple):
    """A micro-batch that has yet to cross."""

    step: Step
    micro_batch: int
    values: np.ndarray | None = None
    arriving: Pending | None = None
    """On the way out, the message from the party's own rank that fills `values`."""


@dataclass
class _Route:
    """One direction of one cut. Its micro-batches cross in order, so a frame need not say which one it holds."""

    link: stages.Link
    cut: int
    peer: Peer
    due: deque[_Due] = field(default_factory=deque)


def _routes(channel: Channel, plan: Plan, pass_: Pass) -> list[_Route]:
    routes = []
    for link in stages.crossings(pass_.stages):
        assert link.cut is not None
        routes.append(_Route(link, link.cut, channel.peers[plan.partners[link.cut]]))
    return routes


def allow_cuts(channel: Channel, plan: Plan) -> None:
    """Tell the channel how many tensors may come, and how long they may be. It refuses any others."""
    for route in _routes(channel, plan, plan.train):
        if route.link.source == BORDER:
            value = route.link.sent
            most_bytes = value.size(plan.batches.most_rows) * value.item_bytes(plan.types.computed)
            route.peer.allow_tensor(route.cut, most_bytes, _STEPS_UNDER_WAY * plan.batches.micro_batches)


class Relay:
    """Between `cross` and `drain`, it works as a chore of the rank's watch: between ops, and during waits.

    The party with the label sets the pace. It sends READY as it begins each step, and the others stay within one.
    """

    def __init__(
        self,
        channel: Channel,
        world: World,
        plan: Plan,
        pass_: Pass,
        guard: Guard | None,
        on_cut: OnCut | None,
        *,
        has_label: bool,
    ) -> None:
        self._channel = channel
        self._messages = world.messages
        self._watch = world.watch
        self._plan = plan
        self._guard = guard
        self._is_training = pass_ is plan.train
        self._on_cut = on_cut
        self._has_label = has_label
        routes = _routes(channel, plan, pass_)
        self._outgoing = [route for route in routes if route.link.target == BORDER]
        self._incoming = [route for route in routes if route.link.source == BORDER]
        self._delivering: deque[Pending] = deque()
        """Messages to the party's own ranks."""
        self._lead = 0
        """The steps that this party has begun, and the party with the label is not known to have begun."""

    def cross(self, step: Step) -> None:
        """Begin to relay a step's messages."""
        if self._carry not in self._watch.chores:
            self._watch.chores.append(self._carry)
        self._keep_pace()
        for micro_batch in range(self._plan.batches.micro_batches):
            for route in self._outgoing:
                self._expect_own(route, step, micro_batch)
            for route in self._incoming:
                route.due.append(_Due(step, micro_batch))

    def drain(self) -> None:
        self._wait_until(self._is_idle)
        self._wait_until(lambda: all(peer.flushed for peer in self._channel.peers.values()))
        if self._carry in self._watch.chores:
            self._watch.chores.remove(self._carry)

    def _is_idle(self) -> bool:
        if self._lead or self._delivering:
            return False
        return not any(route.due for route in (*self._outgoing, *self._incoming))

    def _keep_pace(self) -> None:
        for peer in self._channel.peers.values():
            if self._has_label:
                peer.send(FrameKind.READY)
            else:
                self._lead += 1
                self._wait_until(lambda: self._lead <= 1)

    def _expect_own(self, route: _Route, step: Step, micro_batch: int) -> None:
        values = np.empty(self._shape(route, step, micro_batch), self._plan.types.computed)
        source = self._plan.roles.rank_of(route.link.source, micro_batch)
        arriving = self._messages.receive(source, tags.of_link(route.link.number), values)
        route.due.append(_Due(step, micro_batch, values, arriving))

    def _shape(self, route: _Route, step: Step, micro_batch: int) -> tuple[int, ...]:
        start, stop = self._plan.batches.bounds(micro_batch, step.rows)
        return route.link.sent.shape_for(stop - start)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        self._watch.wait([Pending.until(condition)], f"the party {' and '.join(self._channel.peers)}")

    def _carry(self) -> None:
        """Move whatever can move now, without waiting."""
        for route in self._outgoing:
            self._send_out(route)
        self._channel.pump()
        for route in self._incoming:
            self._deliver(route)
        while self._delivering and self._delivering[0].test():
            self._delivering.popleft()
        for peer in self._channel.peers.values():
            self._count_ready_frames(peer)

    def _send_out(self, route: _Route) -> None:
        while route.due:
            step, micro_batch, values, arriving = route.due[0]
            assert values is not None and arriving is not None
            if not arriving.test():
                return
            route.due.popleft()
            if self._guard:
                values = self._guard.defend(route.cut, step, micro_batch, values)
            route.peer.send(FrameKind.TENSOR, values.tobytes(), route.cut)

    def _deliver(self, route: _Route) -> None:
        """Pass the tensors that have come from another party on to this party's ranks."""
        frames = route.peer.arrived[FrameKind.TENSOR, route.cut]
        while route.due and frames:
            due = route.due.popleft()
            content = frames.popleft()
            shape = self._shape(route, due.step, due.micro_batch)
            try:
                values = np.frombuffer(content, self._plan.types.computed).reshape(shape)
            except ValueError:
                raise route.peer.malformed(f"{len(content):,} bytes are not a micro-batch of cut {route.cut}") from None
            if self._guard:
                self._guard.note_cut(route.cut, due.step, due.micro_batch, values, training=self._is_training)
            if self._on_cut:
                self._on_cut(route.cut, content)
            target = self._plan.roles.rank_of(route.link.target, due.micro_batch)
            self._delivering.append(self._messages.send(target, tags.of_link(route.link.number), values))
        if route.due:
            self._channel.check(route.peer)

    def _count_ready_frames(self, peer: Peer) -> None:
        ready = peer.arrived[FrameKind.READY, 0]
        while ready and self._lead:
            ready.pop()
            self._lead -= 1
        if self._lead:
            self._channel.check(peer)
