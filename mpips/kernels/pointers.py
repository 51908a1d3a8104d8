"""Typed pointers, for loops over raw memory that the compiler should vectorize. It cannot see through `memory.load`."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from mpips.kernels.memory import Definition

Pointer = Any
"""Is indexed like a flat array, but has no length, no negative indexes and no reference count."""


@intrinsic
def pointer(_: object, number_type: types.NumberClass, address: types.Integer) -> Definition:
    """Return a pointer to numbers of a type such as `np.uint32`."""
    pointer_type = types.CPointer(number_type.instance_type)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.inttoptr(args[1], context.get_value_type(pointer_type))

    return pointer_type(number_type, types.int64), generate
