"""A team arranged by node, whose ranks on one node share memory."""

import itertools
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from mpips.comm import library
from mpips.comm.messages import Pending, Team
from mpips.errors import RunError


class Nodes:
    """All ranks of `team` make this together. One that is not `sharing`, as on a GPU, is a node by itself."""

    def __init__(self, team: Team, *, sharing: bool) -> None:
        self._mpi = mpi = library.load()
        whole = team.communicator
        self._node = whole.Split_type(mpi.COMM_TYPE_SHARED if sharing else mpi.UNDEFINED) or mpi.COMM_SELF.Dup()
        first = self._node.bcast(whole.rank)
        self.ordered = Team(whole.Split(0, first))
        """The team again, with each node's ranks next to each other."""
        self.place: int = self.ordered.communicator.rank
        self.sizes = [len(list(ranks)) for _, ranks in itertools.groupby(self.ordered.communicator.allgather(first))]
        self.first_here: bool = self._node.rank == 0
        self.firsts = Team(whole.Split(0 if self.first_here else mpi.UNDEFINED, first) or None)
        """The first rank of each node."""
        self._window: Any = None

    def allocate(self, count: int, dtype: str) -> np.ndarray | None:
        """One array for all ranks of this node, or None if this rank is the only one."""
        if self._node.size == 1:
            return None
        size = count * np.dtype(dtype).itemsize
        # Memory that /dev/shm cannot back would end the rank with a bus error on its first use.
        free = self._node.bcast(shutil.disk_usage("/dev/shm").free if Path("/dev/shm").is_dir() else size)
        if free < size:
            raise RunError(
                f'layout.dense_sync = "reduce" needs {size / 1e6:,.0f} MB of /dev/shm, which has {free / 1e6:,.0f} MB '
                'free. Enlarge it (in Docker, with --shm-size), or use "allreduce".'
            )
        self._window = self._mpi.Win.Allocate_shared(size * self.first_here, comm=self._node)
        self._window.Lock_all(self._mpi.MODE_NOCHECK)
        array = np.frombuffer(self._window.Shared_query(0)[0], dtype, count)
        if self.first_here:
            array.fill(0)
        self._node.Barrier()
        return array

    def fence(self) -> Pending:
        """Once this is done and `refresh` was called, this rank sees what the node's ranks wrote before theirs."""
        self.refresh()
        return Pending(None, None, self._node.Ibarrier())

    def refresh(self) -> None:
        if self._window:
            self._window.Sync()

    def free(self) -> None:
        """Blocks until the node's other ranks call it too. The shared array must not be used again."""
        if self._window:
            self._window.Unlock_all()
            self._window.Free()
        self._node.Free()
