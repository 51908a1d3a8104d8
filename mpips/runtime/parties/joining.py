"""Sets a rank up for its part in a federation. For a job without parties, each function does the plain thing."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from functools import partial

from mpips.comm import parent, signals
from mpips.comm.world import World
from mpips.errors import Stopped
from mpips.federation import connecting
from mpips.federation.channel import Channel
from mpips.federation.credentials import seed_for
from mpips.federation.lifeline import Lifeline
from mpips.federation.streams import RankStream
from mpips.job.parties import PartyJob, restored
from mpips.job.settings import Job
from mpips.metrics.tally import Metrics
from mpips.plan.plan import Plan
from mpips.runtime import timeouts
from mpips.runtime.coordinator import Coordinator
from mpips.runtime.parties.gateway import Gateway
from mpips.runtime.tasks import Joint, Phases, Task, Train

Connect = Callable[[PartyJob], Channel]
"""Opens a party's channel to the others in the same launch."""
CoordinatorFor = Callable[[Plan], Coordinator]
"""Makes rank 0's coordinator for a task, given the task's plan."""

_WHAT = "the other parties"

log = logging.getLogger("mpips")


def own_coordinator(world: World, plan: Plan, coordinator_for: CoordinatorFor) -> Coordinator:
    """All ranks call this. Only rank 0's coordinator counts, so the others get a plain one."""
    return world.together(lambda: coordinator_for(plan) if world.rank == 0 else Coordinator(), _WHAT)


def open_coordinator(
    world: World, task: Task, connect: Connect | None, stack: contextlib.ExitStack, plan: Plan
) -> Coordinator:
    """Return rank 0's coordinator. A party gets a gateway, whose channel `stack` closes."""
    job = restored(task.job)
    if not isinstance(job, PartyJob) or task.agreement is None:
        return Coordinator()
    channel = stack.enter_context(open_channel(world, task, job, connect))
    return Gateway(channel, world, job, plan, task.agreement, training=isinstance(task, Train))


def open_channel(world: World, task: Task, job: PartyJob, connect: Connect | None) -> Channel:
    """Open rank 0's channel. Without `connect`, the other parties were launched apart, and are reached over TLS."""
    return connect(job) if connect else _connect_apart(job, world, task.lifeline)


def _connect_apart(job: PartyJob, world: World, lifeline: Lifeline) -> Channel:
    """Open rank 0's channel, which takes over from the lifeline: in this process, or in the one that launched it."""

    def idle() -> None:
        world.watch.poke()
        lifeline.check()

    channel = connecting.connect(job, idle)
    lifeline.close()
    parent.tell_if_launched(parent.Report.CONNECTED)
    return channel


def initial_seed(world: World, job: Job) -> int:
    """All ranks call this. A party's initial weights come from its secret, so that the others cannot know them."""
    return world.together(lambda: seed_for(job, "weights"), "the secret")


def perform_jointly(
    joint: Joint, launch: World, perform: Callable[[Task, World, Connect], Metrics | None]
) -> Metrics | None:
    """Give each party a world of its own. The same frames cross between those as between launches."""
    task, ranks = joint.task_of(launch.rank)
    result = None
    stopped = None

    def stop_together() -> None:
        if stopped:
            raise stopped

    with launch.part(range(launch.size)) as all_parties:  # Its messages serve only the channels.
        has_label = ranks.start == 0
        quiet = contextlib.nullcontext() if has_label else _only_warnings_of(task.job["party"])
        with all_parties.part(ranks) as own_party, quiet:
            own_party.watch.name = lambda rank: joint.name(ranks.start + rank)
            try:
                result = perform(task, own_party, partial(_connect_within, joint, all_parties))
            except Stopped as error:
                stopped = error
        # A party that has ended may wait long for another's phase two. That phase's ranks act on a signal, and watch
        # each other. A roll call from here would take a rank that is busy, as with a checkpoint, for a stalled one.
        if isinstance(task, Phases) and not has_label:
            timeouts.lift(all_parties.watch)
        with signals.stopping_on(*signals.ALL):
            all_parties.together(stop_together, _WHAT)
        signals.stop_requested.clear()
        return all_parties.broadcast(result, _WHAT)


def _connect_within(joint: Joint, all_parties: World, job: PartyJob) -> Channel:
    hub = joint.tasks[0].job["party"]
    first_ranks = {task.job["party"]: ranks.start for task, ranks in zip(joint.tasks, joint.groups, strict=True)}
    peers = job.others if job.party == hub else [hub]
    streams = {party: RankStream(all_parties.messages, first_ranks[party]) for party in peers}
    return Channel(job, hub, streams, apart=False)


@contextlib.contextmanager
def _only_warnings_of(party: str) -> Iterator[None]:
    """The party with the label speaks for the run. The others log only warnings, with their name in front."""

    def name_and_filter(record: logging.LogRecord) -> bool:
        record.msg = f"{party}: {record.msg}"
        return record.levelno >= logging.WARNING

    log.addFilter(name_and_filter)
    try:
        yield
    finally:
        log.removeFilter(name_and_filter)
