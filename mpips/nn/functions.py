"""Layers without parameters."""

import math
from collections.abc import Iterable, Sequence

from mpips.errors import JobError
from mpips.nn.tensor import Tensor, apply, as_tensor, axis_of, reshape, with_shape


def relu(x: Tensor) -> Tensor:
    return apply("relu", x)


def sigmoid(x: Tensor) -> Tensor:
    return apply("sigmoid", x)


def tanh(x: Tensor) -> Tensor:
    return apply("tanh", x)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply("softmax", x, axis=axis_of(as_tensor(x), axis, "softmax"))


def stop_gradient(x: Tensor) -> Tensor:
    """x, through which no gradient flows. A table or parameter that gets no gradient is frozen."""
    return apply("stop_gradient", x)


def flatten(x: Tensor) -> Tensor:
    """[rows, ...] as [rows, n]."""
    return reshape(x, (-1, as_tensor(x).value.size(1)))


def concat(parts: Iterable[Tensor], axis: int = -1) -> Tensor:
    tensors = [] if isinstance(parts, Tensor) else [as_tensor(part) for part in parts]
    if not tensors:
        raise JobError("concat takes a list of tensors")
    axis = axis_of(tensors[0], axis, "concat")
    filled = [part for part in tensors if part.shape[axis : axis + 1] != (0,)] or tensors[:1]
    return filled[0] if len(filled) == 1 else apply("concat", *filled, axis=axis)


def sum(x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """Over the given axes; by default, over all but the rows."""
    x = as_tensor(x)
    axes = _axes(x, axis)
    for start in (axis for axis in axes if axis - 1 not in axes):
        stop = next(stop for stop in range(start, x.ndim + 1) if stop not in axes)
        x = apply("sum", x, start=start, stop=stop)
    return x if keepdims else with_shape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


def mean(x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """Over the given axes; by default, over all but the rows. The mean of nothing is 0."""
    x = as_tensor(x)
    return sum(x, axis, keepdims) / max(1, math.prod(x.shape[each] for each in _axes(x, axis)))


def _axes(x: Tensor, axis: int | Sequence[int] | None) -> list[int]:
    if axis is None:
        return list(range(x.value.has_rows, x.ndim))
    return sorted({axis_of(x, each, "a sum") for each in (axis if isinstance(axis, Sequence) else [axis])})
