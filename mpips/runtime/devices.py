"""Gives a rank its device, and the way that buffers on it travel."""

from collections.abc import Callable
from dataclasses import dataclass

from mpips.comm.messages import Messages, Team
from mpips.comm.world import World
from mpips.job.settings import Job
from mpips.kernels.cpu import Cpu
from mpips.kernels.device import Device
from mpips.plan.planner import Plan


@dataclass(frozen=True)
class Attachment:
    device: Device
    messages: Messages
    """Carries the device's buffers."""
    team: Callable[[Team], Team]
    """Makes a team's collectives take them."""


def attach(world: World, job: Job, plan: Plan) -> Attachment:
    """All ranks call this together."""
    return Attachment(Cpu(job.train.seed), world.messages, lambda team: team)
