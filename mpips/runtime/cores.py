"""Shares each node's cores among its ranks."""

import math
import os
import socket
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

Cores = tuple[str, tuple[int, ...], float]
"""A machine, the cores of it that a rank may run on, and how many cores' time the whole job has there."""


def available() -> Cores:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    # Containers on one machine have host names of their own, yet share its cores.
    return _read("/proc/sys/kernel/random/boot_id") or socket.gethostname(), tuple(sorted(allowed)), _budget()


def shares(ranks: Sequence[Cores]) -> list[float]:
    """The cores that each rank has to itself, if each core's time is divided evenly."""
    users = Counter((machine, core) for machine, cores, _ in ranks for core in cores)
    used = Counter(machine for machine, _ in users)
    return [
        min(1.0, budget / used[machine]) * sum(1 / users[machine, core] for core in cores)
        for machine, cores, budget in ranks
    ]


def default_threads(share: float) -> int:
    """A rank's share, within what Slurm and the usual variables allow each process."""
    limits = (os.environ.get(name, "") for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"))
    return max(1, min([int(share + 1e-9), *(int(limit) for limit in limits if limit.isdecimal())]))


def _budget() -> float:
    """By Slurm's allocation and a container's quota, neither of which need show in the affinity."""
    older = [_read(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")]
    quota, period = _read("/sys/fs/cgroup/cpu.max").split() or older
    allocated = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(
        int(quota) / int(period) if quota.isdecimal() else math.inf,
        int(allocated) if allocated.isdecimal() else math.inf,
    )


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
