"""Makes LLVM compile a loop in the way that was measured to be faster."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from mpips.kernels.memory import Definition


@intrinsic
def choose(_: object, condition: types.Boolean, if_true: types.Integer, if_false: types.Integer) -> Definition:
    """Return one of two numbers. LLVM would turn any other way to write this into a branch."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def prefer_wide_vectors(_: object) -> Definition:
    """Let the calling function's loops take whole AVX-512 vectors. On Intel's processors, LLVM takes half ones."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        # The attributes' own `add` refuses any that has a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.void(), generate
