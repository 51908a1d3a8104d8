"""What a rank asks of a back end: memory, the phases of a stage, and the steps of a dense update."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpips.kernels.ragged import Ragged

DeviceArray = np.ndarray
"""An array in a device's own memory. On a GPU it is CuPy's, which has the same shapes, slices and views."""

Call = Callable[[], object]
"""Work whose buffers are already chosen. Its result means nothing."""

Binder = Callable[..., Call]
"""Takes an op's inputs and outputs in order, and its attributes by name. Returns a call that runs the op."""


class BoundOp(NamedTuple):
    """An op with its buffers."""

    kind: str
    operands: Sequence[DeviceArray | Ragged]
    """The inputs, then the outputs."""
    attrs: Mapping[str, object]


class UpdateNumbers(NamedTuple):
    """The numbers of one dense update."""

    lr: float
    """For Adam, it includes the bias correction of the first moment."""
    l2: float
    unbias: float
    """The inverse root of the bias correction of Adam's second moment. The other optimizers ignore it."""


class Stream(Protocol):
    """A queue of a device's work, which runs in order."""

    def synchronize(self) -> None:
        """Wait for all work that has been queued."""


class Reading(Protocol):
    """A few numbers on their way from a device to the host."""

    def Test(self) -> bool:
        """Return whether they have arrived. It has the name that an MPI request uses."""

    def take(self) -> np.ndarray:
        """Return them, once they have arrived."""


class Device(Protocol):
    """A back end. A method may return before its work is done, unless it hands a result to the host."""

    @property
    def stream(self) -> Stream:
        """The stream for computing. The methods that take no stream queue their work here."""

    def bind_phase(self, ops: Sequence[BoundOp], stream: Stream, between_ops: Call) -> Call:
        """Return a call that runs the ops in order on `stream`. It may call `between_ops` to keep messages moving.

        Ordering `stream` against other streams is up to the caller. Two phases must not run at the same time.
        """

    def zeros(self, count: int, dtype: DTypeLike) -> DeviceArray:
        """Allocate a flat array. It is cleared by the time this returns."""

    def optimize(
        self,
        name: str,
        weights: DeviceArray,
        gradient: DeviceArray,
        numbers: UpdateNumbers,
        scale: DeviceArray,
        *state: DeviceArray,
    ) -> None:
        """Update flat weights, and the state of the optimizer `name`, in place.

        `scale` has one float64, which multiplies the gradient before the L2 term is added.
        """

    def blend_statistics(self, values: DeviceArray, totals: DeviceArray, counts: DeviceArray) -> None:
        """Move running statistics a tenth of the way to `totals / counts`, where the count is not zero."""

    def add_squares(self, x: DeviceArray, total: DeviceArray) -> None:
        """Add the sum of a flat array's squares to the one float64 of `total`."""

    def clip_scale(self, squares: DeviceArray, clip_norm: float, out: DeviceArray) -> None:
        """Find the factor, at most 1, that brings a gradient with this sum of squares down to `clip_norm`."""

    def fill(self, array: DeviceArray, value: float) -> None: ...

    def add(self, total: DeviceArray, part: DeviceArray) -> None:
        """Add `part` to `total`."""

    def write(self, target: DeviceArray, values: ArrayLike) -> None:
        """Copy from the host. `values` may change as soon as this returns."""

    def read(self, source: DeviceArray) -> np.ndarray:
        """Copy to the host. The result may be `source` itself."""

    def read_later(self, source: DeviceArray) -> Reading:
        """Copy a few float64 to the host, as the work so far leaves them. They set out at the next `flush`."""

    def keep_awake(self) -> None:
        """Called between instructions, for a device that would be slow to get back to work after a pause."""

    def flush(self) -> None:
        """Start the work so far. A device may hold work back until then, to start much of it at once."""

    def drain(self) -> None:
        """Wait until all work has finished."""
