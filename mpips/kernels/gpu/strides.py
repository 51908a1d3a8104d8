"""Describes a loop over strided arrays in as few axes as their layouts allow."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """Of each array, in bytes; 0 where it is broadcast."""


def merged_axes(arrays: Sequence[Any], skip: int = 0) -> list[Axis]:
    """The axes of the last array, innermost first, with the others broadcast to it. Leaves out the last `skip`."""
    axes: list[Axis] = []
    for back in range(skip + 1, arrays[-1].ndim + 1):
        size = arrays[-1].shape[-back]
        if size == 1:
            continue
        strides = tuple(x.strides[-back] if x.ndim >= back and x.shape[-back] > 1 else 0 for x in arrays)
        if axes and strides == tuple(axes[-1].size * stride for stride in axes[-1].strides):
            axes[-1] = Axis(axes[-1].size * size, axes[-1].strides)
        else:
            axes.append(Axis(size, strides))
    return axes
