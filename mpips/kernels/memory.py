"""Raw addresses, prefetch and explicit vectors for the row kernels.

Numba does not vectorize a loop over a short row by itself, so rows move through these intrinsics.
An address is an int64, and nothing here checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpips.kernels.jit import inline

LANES = 8
_INT32 = ir.IntType(32)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Starts loading the cache line at `address`, which need not be valid."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(types.int64), generate


@intrinsic
def load(_: Any, like: Any, address: Any) -> Any:
    """The number at `address`, which has the type of the items of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[1], context.get_value_type(like.dtype).as_pointer()))

    return like.dtype(like, types.int64), generate


@intrinsic
def store(_: Any, like: Any, address: Any, value: Any) -> Any:
    """Writes `value` at `address`, with the type of the items of the array `like`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], builder.inttoptr(args[1], args[2].type.as_pointer()))

    return types.void(like, types.int64, like.dtype), generate


@inline
def address_of(array: Any) -> int:
    return types.int64(array.ctypes.data)


class Lanes:
    """Emits arithmetic on some lanes of one floating type."""

    def __init__(self, builder: Any, item: Any, lanes: int) -> None:
        self._builder, self._type = builder, ir.VectorType(item, lanes)
        self._suffix = f"v{lanes}f{32 if isinstance(item, ir.FloatType) else 64}"
        self.add, self.sub, self.mul, self.div = builder.fadd, builder.fsub, builder.fmul, builder.fdiv

    def spread(self, scalar: Any) -> Any:
        first = self._builder.insert_element(self._type(ir.Undefined), scalar, _INT32(0))
        return self._builder.shuffle_vector(first, first, ir.VectorType(_INT32, self._type.count)(None))

    def get(self, address: Any) -> Any:
        return self._builder.load(self._builder.inttoptr(address, self._type.as_pointer()), align=4)

    def set(self, address: Any, vector: Any) -> None:
        self._builder.store(vector, self._builder.inttoptr(address, self._type.as_pointer()), align=4)

    def sqrt(self, vector: Any) -> Any:
        return self._call("sqrt", vector)

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        """In one instruction, where the processor has it."""
        return self._call("fmuladd", a, b, c)

    def _call(self, name: str, *vectors: Any) -> Any:
        kind = ir.FunctionType(self._type, [self._type] * len(vectors))
        function = cgutils.get_or_insert_function(self._builder.module, kind, f"llvm.{name}.{self._suffix}")
        return self._builder.call(function, vectors)


def _rowwise(addresses: int, strides: tuple[int, ...] = (LANES, 1)) -> Callable[[Callable[..., None]], Any]:
    """Turns a formula on vectors into `f(like, width, (addresses...), (scalars...))`, which applies it along rows."""

    def decorate(formula: Callable[..., None]) -> Any:
        def typed(_: Any, like: Any, width: Any, rows: Any, scalars: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
                item, count = context.get_value_type(like.dtype), args[1]
                starts = cgutils.unpack_tuple(builder, args[2], addresses)
                given = cgutils.unpack_tuple(builder, args[3], len(scalars))
                numbers = [context.cast(builder, v, kind, like.dtype) for v, kind in zip(given, scalars, strict=True)]
                ends = [count.type(0), *(builder.and_(count, count.type(-lanes)) for lanes in strides)]
                for lanes, first, last in zip(strides, ends, ends[1:], strict=False):
                    emit = Lanes(builder, item, lanes)
                    vectors = [emit.spread(number) for number in numbers]
                    with cgutils.for_range_slice(builder, first, last, count.type(lanes)) as (index, _):
                        offset = builder.mul(index, count.type(like.dtype.bitwidth // 8))
                        formula(emit, *(builder.add(start, offset) for start in starts), *vectors)
                        # LLVM would otherwise unroll these few turns and guard them with overlap checks.
                        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)

            return types.void(like, types.int64, types.UniTuple(types.int64, addresses), scalars), generate

        return intrinsic(typed)

    return decorate


@_rowwise(addresses=1)
def fill_row(v: Lanes, row: Any, value: Any) -> None:
    v.set(row, value)


@_rowwise(addresses=2)
def copy_row(v: Lanes, to: Any, source: Any) -> None:
    v.set(to, v.get(source))


def _add(v: Lanes, to: Any, source: Any) -> None:
    v.set(to, v.add(v.get(to), v.get(source)))


add_row, add_long_row = _rowwise(2)(_add), _rowwise(2, (8 * LANES, LANES, 1))(_add)


@_rowwise(addresses=5, strides=(8 * LANES, LANES, 1))
def add_four_rows(v: Lanes, to: Any, a: Any, b: Any, c: Any, d: Any) -> None:
    v.set(to, v.add(v.get(to), v.add(v.add(v.get(a), v.get(b)), v.add(v.get(c), v.get(d)))))


@_rowwise(addresses=2)
def add_scaled_row(v: Lanes, to: Any, source: Any, scale: Any) -> None:
    v.set(to, v.add(v.get(to), v.mul(v.get(source), scale)))


@_rowwise(addresses=2)
def blend_row(v: Lanes, to: Any, source: Any, keep: Any, scale: Any) -> None:
    v.set(to, v.add(v.mul(v.get(to), keep), v.mul(v.get(source), scale)))


@_rowwise(addresses=3)
def adagrad_row(v: Lanes, weights: Any, squares: Any, gradient: Any, lr: Any, eps: Any) -> None:
    g = v.get(gradient)
    total = v.add(v.get(squares), v.mul(g, g))
    v.set(squares, total)
    v.set(weights, v.sub(v.get(weights), v.div(v.mul(lr, g), v.add(v.sqrt(total), eps))))


@_rowwise(addresses=4)
def adam_row(v: Lanes, weights: Any, means: Any, squares: Any, gradient: Any, *scalars: Any) -> None:
    lr, eps, rate1, rate2 = scalars
    g, mean, square = v.get(gradient), v.get(means), v.get(squares)
    mean = v.add(mean, v.mul(v.sub(g, mean), rate1))
    square = v.add(square, v.mul(v.sub(v.mul(g, g), square), rate2))
    v.set(means, mean)
    v.set(squares, square)
    v.set(weights, v.sub(v.get(weights), v.div(v.mul(lr, mean), v.add(v.sqrt(square), eps))))
