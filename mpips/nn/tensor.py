"""The values that a model function handles, and their operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from mpips.errors import JobError
from mpips.graph.values import ROWS, Shape, Value, show
from mpips.nn.scope import current


def _operator(kind: str, *, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        a, b = (as_tensor(other), self) if reflected else (self, as_tensor(other))
        return _matmul(a, b) if kind == "matmul" else apply(kind, a, b)

    return method


class Tensor:
    """Stands for an array while a model is traced. Its shape starts with -1 if it has one entry per row."""

    __array_ufunc__ = None  # So that `array * tensor` comes here.

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)

    def __neg__(self) -> Tensor:
        return self * -1

    def __getitem__(self, index: Any) -> Tensor:
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(item is None or item is ... or isinstance(item, slice | int | np.integer) for item in items):
            raise JobError("a tensor is indexed by integers, slices, None and ...")
        rest = self.ndim - sum(item is not None and item is not ... for item in items)
        if rest < 0 or items.count(...) > 1:
            raise JobError(f"too many indices for {show(self.shape)}")
        at = items.index(...) if ... in items else len(items)
        items[at : at + 1] = [slice(None)] * rest
        if self.value.has_rows and items[0] != slice(None):
            raise JobError("no op may mix or pick rows: the first index must be ':'")
        result, axis, shape = self, 0, []
        for item in items:
            if item is None:
                shape.append(1)
                continue
            result = _take(result, axis, item)
            shape += [result.shape[axis]] if isinstance(item, slice) else []
            axis += 1
        return with_shape(result, tuple(shape))

    def __bool__(self) -> NoReturn:
        raise JobError("a tensor has no value while the model is traced, so it cannot steer an `if`")

    def __repr__(self) -> str:
        return f"Tensor({show(self.shape)})"


def as_tensor(x: Any) -> Tensor:
    """A tensor as it is, and a number or an array as a constant."""
    if isinstance(x, Tensor):
        return x
    array = np.asarray(x) if isinstance(x, int | float | list | tuple | np.ndarray | np.generic) else None
    if array is None or array.dtype.kind not in "biuf":
        raise JobError(f"expected a tensor or numbers, not {x!r}. Id columns go through nn.embedding")
    return apply("constant", shape=array.shape, values=tuple(array.astype(float).ravel().tolist()))


def apply(kind: str, /, *inputs: Any, **attrs: Any) -> Tensor:
    values = [as_tensor(x).value for x in inputs]
    return Tensor(current().graph.add(kind, *values, **attrs))


def with_shape(x: Tensor, shape: Shape) -> Tensor:
    return x if shape == x.shape else apply("reshape", x, shape=shape)


def axis_of(x: Tensor, axis: int, action: str) -> int:
    """`axis` counted from the front. It must not be the rows."""
    if not -x.ndim <= operator.index(axis) < x.ndim:
        raise JobError(f"{show(x.shape)} has no axis {axis}")
    if x.shape[axis] == ROWS:
        raise JobError(f"no op may mix rows, so {action} cannot run along the first axis of {show(x.shape)}")
    return int(axis) % x.ndim


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Rearranges each row. `shape` starts with -1 for the rows; one more -1 stands for whatever is left."""
    x, sizes = as_tensor(x), [operator.index(size) for size in shape]
    head = [ROWS] if x.value.has_rows else []
    if sizes[: len(head)] != head:
        raise JobError(f"no op may mix rows: the new shape of {show(x.shape)} must start with -1, as in (-1, 4, 8)")
    sizes = sizes[len(head) :]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = x.value.size(1) // -math.prod(sizes)
    if min(sizes, default=0) < 0:
        raise JobError(f"cannot reshape {show(x.shape)} to {tuple(shape)}")
    return with_shape(x, (*head, *sizes))


def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Swaps the last two axes, or puts all axes in the order given. The rows stay first."""
    x = as_tensor(x)
    order = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2] if axes is None else list(axes)
    order = [int(axis) + x.ndim if axis < 0 else int(axis) for axis in order]
    if sorted(order) != list(range(x.ndim)) or (x.value.has_rows and order[0] != 0):
        raise JobError(f"cannot put the axes of {show(x.shape)} in the order {tuple(order)}; rows must stay first")
    return apply("transpose", x, axes=tuple(order))


def _take(x: Tensor, axis: int, item: slice | int) -> Tensor:
    size = x.shape[axis]
    if item == slice(None):
        return x
    if isinstance(item, slice):
        picked = range(size)[item]
    elif -size <= item < size:
        picked = range(item % size, item % size + 1)
    else:
        raise JobError(f"index {item} is outside axis {axis} of {show(x.shape)}")
    return apply("slice", x, axis=axis, start=picked[0] if picked else 0, count=len(picked), step=picked.step)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if not (a.ndim and b.ndim) or (ROWS,) in (a.shape, b.shape):
        raise JobError(f"cannot multiply {show(a.shape)} by {show(b.shape)}")
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    if b.ndim == 2 and not b.value.has_rows:
        return apply("dot", a, b)
    return _matmul(a[None, :], b)[..., 0, :] if a.ndim == 1 else apply("matmul", a, b)
