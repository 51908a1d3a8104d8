"""Layers with parameters or randomness."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from mpips.errors import JobError
from mpips.graph.values import ROWS, show
from mpips.nn.functions import relu
from mpips.nn.scope import current
from mpips.nn.tensor import Tensor, apply, as_tensor


def size_of(size: Any, what: str, least: int = 1) -> int:
    if isinstance(size, bool) or not isinstance(size, numbers.Integral) or int(size) < least:
        raise JobError(f"{what} should be a whole number of at least {least}, not {size!r}")
    return int(size)


def parameter(
    shape: int | Sequence[int], name: str | None = None, *, init: float | None = None, std: float | None = None
) -> Tensor:
    """A dense parameter, uniform around `init` with standard deviation `std`. The same name is the same parameter.

    Given neither, a vector starts at zero and a matrix as in PyTorch's `Linear`.
    """
    scope = current()
    name = scope.name(name, "parameter")
    sizes = tuple(
        size_of(size, "a parameter's size", 0) for size in (shape if isinstance(shape, Sequence) else [shape])
    )
    if name in scope.parameters:
        if (known := scope.parameters[name].shape) != sizes:
            raise JobError(f'"{name}" is {show(known)}, and cannot also be {show(sizes)}; use another name')
        return Tensor(scope.parameters[name])
    for other in scope.parameters:
        if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
            raise JobError(f'"{name}" and "{other}" cannot both be parameters: a name is a path in the checkpoint')
    if std is None:
        std = 1 / math.sqrt(3 * max(sizes[-2], 1)) if init is None and len(sizes) > 1 else 0
    created = apply("parameter", name=name, shape=sizes, mean=float(init or 0), std=float(std))
    scope.parameters[name] = created.value
    return created


def linear(x: Tensor, units: int, name: str | None = None, *, bias: bool = True) -> Tensor:
    """x @ NAME/weight + NAME/bias, along the last axis."""
    x, units, name = as_tensor(x), size_of(units, "a layer's width"), current().name(name, "linear")
    if x.shape in ((), (ROWS,)):
        raise JobError(f"linear needs an axis of features, but got {show(x.shape)}; add one with x[:, None]")
    product = x @ parameter((x.shape[-1], units), f"{name}/weight")
    return apply("bias", product, parameter(units, f"{name}/bias"), relu=False) if bias else product


def dropout(x: Tensor, rate: float, name: str | None = None) -> Tensor:
    """In training, zeroes each entry with probability `rate` and scales up the rest."""
    x = as_tensor(x)
    if isinstance(rate, bool) or not isinstance(rate, numbers.Real) or not 0 <= float(rate) < 1:
        raise JobError(f"dropout should be at least 0 and below 1, not {rate!r}")
    if not x.value.has_rows:
        raise JobError(f"dropout needs a tensor with rows, not {show(x.shape)}")
    return apply("dropout", x, rate=float(rate), name=current().name(name, "dropout")) if rate else x


def batch_norm(x: Tensor, name: str | None = None) -> Tensor:
    """Normalizes [rows, features]: in training by each group of rows, and otherwise by running statistics."""
    x, scope = as_tensor(x), current()
    if x.ndim != 2 or not x.value.has_rows:
        raise JobError(f"batch_norm takes [rows, features], not {show(x.shape)}; flatten it first")
    name, source = scope.name(name, "batch_norm"), scope.graph.producer(x.value)
    if source.kind == "bias":
        # The mean cancels a bias, so its gradient would be rounding noise, which Adagrad and Adam amplify.
        x = Tensor(source.inputs[0])
    starts = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
    return apply("batch_norm", x, *(parameter(x.shape[1], f"{name}/{part}", init=at) for part, at in starts.items()))


_dropout, _batch_norm = dropout, batch_norm


def mlp(
    x: Tensor, hidden: Sequence[int], name: str | None = None, *, dropout: float = 0.0, batch_norm: bool = False
) -> Tensor:
    """For each width in `hidden`: the linear layer NAME/0, NAME/1, ..., then batch norm, ReLU and dropout."""
    name = current().name(name, "mlp")
    if isinstance(hidden, str) or not isinstance(hidden, Sequence):
        raise JobError(f"hidden should be a list of widths, such as [64, 32], not {hidden!r}")
    if not isinstance(batch_norm, bool):
        raise JobError(f"batch_norm should be true or false, not {batch_norm!r}")
    for depth, units in enumerate(hidden):
        x = linear(x, units, f"{name}/{depth}")
        if batch_norm:
            x = _batch_norm(x, f"{name}/{depth}/norm")
        x = _dropout(relu(x), dropout, f"{name}/{depth}/dropout")
    return x
