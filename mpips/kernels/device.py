"""What the executor asks of a back end. An array here is one of the device's own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

Call = Callable[[], Any]


class Device(Protocol):
    def zeros(self, count: int, dtype: Any) -> Any: ...

    def bind(self, kind: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Call:
        """A call that runs one op on its inputs and outputs. A ragged operand is a `Ragged`."""

    def optimize(self, name: str, weights: Any, gradient: Any, numbers: Sequence[float], *state: Any) -> None:
        """One update of a flat buffer. `numbers` are those of the optimizers in `kernels.dense`."""

    def blend_statistics(self, values: Any, totals: Any, counts: Any) -> None: ...

    def sum_squares(self, x: Any) -> float: ...

    def add(self, total: Any, part: Any) -> None: ...

    def write(self, target: Any, values: Any) -> None:
        """From the host. `values` may change as soon as this returns."""

    def read(self, source: Any) -> np.ndarray:
        """To the host. The result may be `source` itself."""
