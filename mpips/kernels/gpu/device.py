"""One GPU as a back end. It computes on one stream, in CUDA graphs, and copies on a second stream."""

import gc
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import cupy
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpips.errors import RunError
from mpips.kernels.binding import in_turn
from mpips.kernels.device import BoundOp, Call, Stream, UpdateNumbers
from mpips.kernels.gpu.launches import Launches
from mpips.kernels.gpu.marks import Mark
from mpips.kernels.gpu.ops.binders import binders
from mpips.kernels.gpu.ops.products import Products
from mpips.kernels.gpu.phases import Phase
from mpips.kernels.gpu.pinned import MIB, Pinned, Pool, allocate_pinned
from mpips.kernels.gpu.source import THREADS
from mpips.kernels.gpu.work_queue import MOST_BYTES_WRITTEN, Poll, WorkQueue
from mpips.kernels.ragged import Ragged

_NORM_BLOCKS = 256
"""The most blocks that share a sum of squares."""


def _spin(condition: Callable[[], bool]) -> None:
    while not condition():
        pass


class _Reading:
    """An array on its way to the host."""

    def __init__(self, pinned: Pinned) -> None:
        self._pinned = pinned
        self._copied = Mark()

    def start(self, source: cupy.ndarray) -> None:
        self._copied = self._pinned.download(source)

    def Test(self) -> bool:
        return self._copied.Test()

    def take(self) -> np.ndarray:
        values = self._pinned.array.copy()
        self._pinned.release()
        return values


class Gpu:
    """A `Device` whose arrays are CuPy's. `work_queue.py` says what a work is, and when it runs."""

    def __init__(self, number: int, dtype: str, seed: int, *, precision: str, rank_name: str) -> None:
        """`number` counts the visible GPUs, and `rank_name` names the rank in errors."""
        cupy.cuda.runtime.setDevice(number)
        release_unused_memory()  # A run that failed in this process may have left much.
        self.poll: Poll = _spin
        """How the host waits for the GPU, when it has to."""
        self.bus_id: str = cupy.cuda.runtime.deviceGetPCIBusId(number)
        self.name = f"{rank_name} on GPU {number}"
        self.launches = Launches(dtype)
        self._number = number
        self._rank_name = rank_name
        self._compute = cupy.cuda.Stream(non_blocking=True)
        self._copies = cupy.cuda.Stream(non_blocking=True)
        self._pools: dict[Hashable, Pool] = {}
        self._readings = Pool(np.float64, self._compute)
        self._snapshots: dict[int, cupy.ndarray] = {}
        """By the address of the array that is read."""
        self._works: dict[Hashable, Call] = {}
        """The works of the methods below, by their kind and the addresses of their arrays."""
        self._update_numbers = self.zeros(len(UpdateNumbers._fields), np.float64)
        self._norm_parts = self.zeros(_NORM_BLOCKS, np.float64)

        self.stream = WorkQueue(self._compute, self.launches, self.zeros, lambda condition: self.poll(condition))
        products = Products(self.launches, self.zeros, self._compute, dtype, precision)
        self.binders = binders(self.launches, products, self.zeros, seed)

    # Memory.

    def zeros(self, count: int, dtype: DTypeLike) -> cupy.ndarray:
        try:
            with self._compute:
                # An empty allocation is a null pointer, which CuPy would ask CUDA about when MPI is handed the array.
                array = cupy.zeros(max(count, 1), dtype)[:count]
        except cupy.cuda.memory.OutOfMemoryError:
            raise self._out_of_memory(count * np.dtype(dtype).itemsize) from None
        self._compute.synchronize()  # Or the clearing could overwrite a message that arrives there.
        return array

    def constant(self, values: np.ndarray) -> cupy.ndarray:
        """Return a flat copy of a host array. One of records becomes bytes, which a kernel takes as its struct."""
        flat = np.ascontiguousarray(values).reshape(-1)
        if flat.dtype.fields:
            flat = flat.view(np.uint8)
        array = self.zeros(len(flat), flat.dtype)
        self._set(array, flat)
        return array

    def pinned(self, count: int, dtype: DTypeLike) -> np.ndarray:
        """Allocate host memory that kernels can read and write, at the address `launches.address_of` gives."""
        return allocate_pinned(max(count, 1), dtype)

    def free_and_total_bytes(self) -> tuple[int, int]:
        return cupy.cuda.runtime.memGetInfo()

    @property
    def allocated_bytes(self) -> int:
        """What this process's arrays take."""
        return cupy.get_default_memory_pool().used_bytes()

    def release_memory(self) -> None:
        """Give back all memory that only old graphs still hold. The works in use are captured again."""
        self.stream.forget()
        self._copies.synchronize()
        release_unused_memory()

    def _out_of_memory(self, needed_bytes: int) -> RunError:
        free, total = self.free_and_total_bytes()
        return RunError(
            f"{self._rank_name} ran out of memory on GPU {self._number}: it needs "
            f"{needed_bytes / MIB:,.1f} MiB more, and {free / MIB:,.1f} of {total / MIB:,.1f} MiB are free. "
            'Raise layout.micro_batches, use layout.schedule = "1f1b", lower train.batch_size, '
            "or put fewer ranks on each GPU. "
            "On a trainer, also lower layout.gpu_table_gb, or give long lists a max_len in [data.column.NAME]."
        )

    # Computing.

    def bind_phase(self, ops: Sequence[BoundOp], stream: Stream, between_ops: Call) -> Call:
        """A phase is queued in one go, so `between_ops` is never called."""
        assert isinstance(stream, WorkQueue)
        return Phase(ops, self.binders, stream)

    def bind(self, kind: str, operands: Sequence[cupy.ndarray | Ragged], attrs: Mapping[str, object]) -> Call:
        """Return a call that queues one op."""
        return Phase([BoundOp(kind, operands, attrs)], self.binders, self.stream)

    def optimize(
        self,
        name: str,
        weights: cupy.ndarray,
        gradient: cupy.ndarray,
        numbers: UpdateNumbers,
        scale: cupy.ndarray,
        *state: cupy.ndarray,
    ) -> None:
        self.write(self._update_numbers, numbers)
        self._queue_kernel(name, weights, gradient, *state, self._update_numbers, scale)

    def blend_statistics(self, values: cupy.ndarray, totals: cupy.ndarray, counts: cupy.ndarray) -> None:
        self._queue_kernel("blend_statistics", values, totals, counts)

    def add(self, total: cupy.ndarray, part: cupy.ndarray) -> None:
        self._queue_kernel("accumulate", total, part)

    def add_squares(self, x: cupy.ndarray, total: cupy.ndarray) -> None:
        def bind() -> Call:
            blocks = min(_NORM_BLOCKS, math.ceil(x.size / THREADS))
            in_parts = self.launches.threads("sum_squares", blocks * THREADS, x, self._norm_parts, x.size)
            return in_turn(in_parts, self.launches.threads("add_parts", THREADS, self._norm_parts, total, blocks))

        self._queue_once("add_squares", (x, total), bind)

    def clip_scale(self, squares: cupy.ndarray, clip_norm: float, out: cupy.ndarray) -> None:
        bind = partial(self.launches.threads, "clip_scale", 1, squares, out, float(clip_norm))
        self._queue_once(("clip_scale", clip_norm), (squares, out), bind)

    def fill(self, array: cupy.ndarray, value: float) -> None:
        self._queue_once(("fill", value), (array,), partial(self.launches.fill, array, value))

    def _queue_kernel(self, name: str, *arrays: cupy.ndarray) -> None:
        """Queue a kernel with a thread for each entry of the first array. It takes the arrays, and then that size."""
        size = arrays[0].size
        self._queue_once(name, arrays, lambda: self.launches.threads(name, size, *arrays, size))

    def _queue_once(self, kind: Hashable, arrays: Sequence[cupy.ndarray], bind: Callable[[], Call]) -> None:
        """Queue a work, which is bound only the first time that these arrays come."""
        if not arrays[0].size:
            return
        key = (kind, arrays[0].size, *[array.data.ptr for array in arrays])
        if key not in self._works:
            self._works[key] = bind()
        self.stream.add(self._works[key])

    # Between host and device.

    def write(self, target: cupy.ndarray, values: ArrayLike) -> None:
        if 0 < target.nbytes <= MOST_BYTES_WRITTEN:
            self.stream.write(target, values)
        else:  # Such writes load parameters, and are no part of a step.
            self._set(target, np.ascontiguousarray(np.broadcast_to(values, target.shape), target.dtype))

    def _set(self, target: cupy.ndarray, values: np.ndarray) -> None:
        self.flush()
        if target.size:
            target.set(values, self._compute)
            self._compute.synchronize()

    def read(self, source: cupy.ndarray) -> np.ndarray:
        self.flush()
        return source.get(self._compute)

    def read_later(self, source: cupy.ndarray) -> _Reading:
        """A kernel takes a snapshot, so that the step's graph need not end here."""
        if source.data.ptr not in self._snapshots:
            self._snapshots[source.data.ptr] = self.zeros(source.size, np.float64)
        snapshot = self._snapshots[source.data.ptr]
        self._queue_once("snapshot", (source, snapshot), partial(self.launches.copy, source, snapshot))
        reading = _Reading(self._readings.lend())
        self.stream.after_launch(partial(reading.start, snapshot))
        return reading

    def lend(self, purpose: Hashable, dtype: DTypeLike, most_copies: int | None = None) -> Pinned:
        """Return a pinned buffer that nothing else uses. Its copies go to the second stream.

        With `most_copies`, first poll until fewer of this purpose's copies are under way.
        """
        key = (purpose, np.dtype(dtype))
        if key not in self._pools:
            self._pools[key] = Pool(dtype, self._copies)
        pool = self._pools[key]
        if most_copies is not None:
            self.poll(lambda: pool.has_room(most_copies))
        return pool.lend()

    # Order.

    def keep_awake(self) -> None:
        """A GPU needs no such help."""

    def flush(self) -> None:
        self.stream.flush()

    def launched(self) -> Mark:
        """Return a mark behind the work that has been launched. Queued work is not among it."""
        return Mark.now(self._compute)

    def launch_all(self) -> Mark:
        """Launch the queued work, and return a mark behind it."""
        self.flush()
        return self.launched()

    def follow(self, mark: Mark) -> None:
        """Make the work that is launched from now on wait for a mark, such as that of a copy."""
        mark.hold_back(self._compute)

    def wait_for(self, mark: Mark) -> None:
        if not mark.is_placed:
            self.flush()
        self.poll(mark.Test)

    def drain(self) -> None:
        self.wait_for(self.launch_all())
        self.wait_for(Mark.now(self._copies))


def release_unused_memory() -> None:
    """CuPy keeps freed memory for reuse, and CUDA counts that as taken."""
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
