"""Shares each node's cores among its ranks."""

import os
import socket
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

Cores = tuple[str, tuple[int, ...]]
"""A machine, and the cores of it that a rank may run on."""


def available() -> Cores:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    # Containers on one machine have host names of their own, yet share its cores.
    return _read("/proc/sys/kernel/random/boot_id") or socket.gethostname(), tuple(sorted(allowed))


def shares(ranks: Sequence[Cores]) -> list[float]:
    """The cores that each rank has to itself, if each core's time is divided evenly."""
    users = Counter((machine, core) for machine, cores in ranks for core in cores)
    return [sum(1 / users[machine, core] for core in cores) for machine, cores in ranks]


def default_threads(share: float) -> int:
    """A rank's share, within what Slurm, a container's quota and the usual variables allow."""
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    if quota.isdecimal():
        share *= min(1.0, int(quota) / int(period) / len(available()[1]))
    limits = (os.environ.get(name, "") for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"))
    return max(1, min([int(share + 1e-9), *(int(limit) for limit in limits if limit.isdecimal())]))


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
