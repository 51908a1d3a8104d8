"""Raw addresses, prefetch and explicit vectors for the row kernels.

Numba does not vectorize a loop over a short row by itself, so rows move through these intrinsics.
An address is an int64, and nothing here checks bounds. `like` is any array that has the type of the numbers.

Numba calls an intrinsic with the types of its arguments. The intrinsic returns its signature, and a function
that emits its LLVM code.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from mpips.kernels.jit import Compiled, inline

Definition = tuple[Signature, Callable[..., ir.Value]]
"""What an intrinsic returns."""

_SHORT_ROW_LANES = (16, 8, 1)
_ALIGNMENT_BYTES = 4
_CACHE_LINE_BYTES = 64

_LEAST_EXPONENT = -80
"""Below this, a float32 exponential is taken to be 0. It would soon be a denormal number, which is slow."""
_EXP_DEGREE = 7
_FLOAT32_FRACTION_BITS = 23
_FLOAT32_EXPONENT_BIAS = 127
_LN2_HIGH = 355 / 512
"""It has so few bits that its product with a float32's exponent is exact."""

_INT32 = ir.IntType(32)
# The options of llvm.prefetch.
_FOR_READING = _INT32(0)
_INTO_ALL_CACHES = _INT32(3)
_AS_DATA = _INT32(1)


@intrinsic
def prefetch(_: object, address: types.Integer) -> Definition:
    """Start loading the cache line at `address`, which need not be valid."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, _FOR_READING, _INTO_ALL_CACHES, _AS_DATA])

    return types.void(types.int64), generate


@intrinsic
def load(_: object, like: types.Array, address: types.Integer) -> Definition:
    """Return the number at `address`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        _, source = args
        pointer_type = context.get_value_type(like.dtype).as_pointer()
        return builder.load(builder.inttoptr(source, pointer_type))

    return like.dtype(like, types.int64), generate


@intrinsic
def store(_: object, like: types.Array, address: types.Integer, value: types.Number) -> Definition:
    """Write `value` at `address`."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        _, target, number = args
        builder.store(number, builder.inttoptr(target, number.type.as_pointer()))

    return types.void(like, types.int64, like.dtype), generate


@inline
def prefetch_bytes(address: int, size: int) -> None:
    """Start loading all cache lines of a span."""
    for line in range(address & -_CACHE_LINE_BYTES, address + size, _CACHE_LINE_BYTES):
        prefetch(line)


@inline
def address_of(array: np.ndarray) -> int:
    return types.int64(array.ctypes.data)


class Lanes:
    """Emits arithmetic on vectors of `lanes` floating-point numbers."""

    def __init__(self, builder: ir.IRBuilder, number_type: ir.Type, lanes: int) -> None:
        self.builder = builder
        self._type = ir.VectorType(number_type, lanes)
        self._bits = 32 if isinstance(number_type, ir.FloatType) else 64
        self._suffix = f"v{lanes}f{self._bits}"
        self.add = builder.fadd
        self.sub = builder.fsub
        self.mul = builder.fmul
        self.div = builder.fdiv

    def spread(self, scalar: ir.Value) -> ir.Value:
        """Return a vector that has `scalar`, of any type, in every lane."""
        vector_type = ir.VectorType(scalar.type, self._type.count)
        in_first_lane = self.builder.insert_element(vector_type(ir.Undefined), scalar, _INT32(0))
        return self._shuffled(in_first_lane, in_first_lane, [0] * vector_type.count)

    def load_spread(self, address: ir.Value) -> ir.Value:
        """Return a vector that has the number at `address` in every lane."""
        return self.spread(self.builder.load(self.builder.inttoptr(address, self._type.element.as_pointer())))

    def load_spread_pair(self, address: ir.Value) -> ir.Value:
        """Return a vector that repeats the two numbers at `address`."""
        pair_type = ir.VectorType(self._type.element, 2)
        pair = self.builder.load(self.builder.inttoptr(address, pair_type.as_pointer()), align=_ALIGNMENT_BYTES)
        return self._shuffled(pair, pair, [0, 1] * (self._type.count // 2))

    def first(self, count: ir.Value) -> ir.Value:
        """Return the mask of the first `count` lanes."""
        numbers = ir.VectorType(_INT32, self._type.count)
        counts = self.spread(self.builder.trunc(count, _INT32))
        return self.builder.icmp_signed("<", numbers(list(range(numbers.count))), counts)

    def load(self, address: ir.Value, mask: ir.Value | None = None) -> ir.Value:
        """The lanes outside a mask are not read, and are 0."""
        if mask is None:
            return self.builder.load(self._pointer(address), align=_ALIGNMENT_BYTES)
        arguments = [self._pointer(address), _INT32(_ALIGNMENT_BYTES), mask, self.constant(0)]
        return self._call_named(f"llvm.masked.load.{self._suffix}.p0", self._type, arguments)

    def store(self, address: ir.Value, vector: ir.Value, mask: ir.Value | None = None) -> None:
        """The lanes outside a mask are not written."""
        if mask is None:
            self.builder.store(vector, self._pointer(address), align=_ALIGNMENT_BYTES)
            return
        arguments = [vector, self._pointer(address), _INT32(_ALIGNMENT_BYTES), mask]
        self._call_named(f"llvm.masked.store.{self._suffix}.p0", ir.VoidType(), arguments)

    def interleaved(self, a: ir.Value, b: ir.Value, part: int) -> tuple[ir.Value, ir.Value]:
        """Return both halves of a[0], b[0], a[1], b[1] and so on. Each `part` lanes count as a vector of their own."""
        lanes = self._type.count
        lower = []
        for start in range(0, lanes, part):
            for lane in range(start, start + part // 2):
                lower += [lane, lanes + lane]
        upper = [lane + part // 2 for lane in lower]
        return self._shuffled(a, b, lower), self._shuffled(a, b, upper)

    def sums_of_pairs(self, lower: ir.Value, upper: ir.Value, part: int) -> ir.Value:
        """Return a + b, given `interleaved(a, b, part)`."""
        lanes = self._type.count
        of_a: list[int] = []
        for start in range(0, lanes, part):
            evens = range(start, start + part, 2)
            of_a += evens
            of_a += [lanes + lane for lane in evens]
        of_b = [lane + 1 for lane in of_a]
        return self.add(self._shuffled(lower, upper, of_a), self._shuffled(lower, upper, of_b))

    def _shuffled(self, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
        """Return these lanes of both vectors, where those of `b` are counted on from those of `a`."""
        return self.builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(lanes))(lanes))

    def constant(self, number: float) -> ir.Value:
        return self._type([self._type.element(float(number))] * self._type.count)

    def total(self, vector: ir.Value) -> ir.Value:
        """Return the sum of the lanes, added in a fixed tree."""
        lanes = self._type.count
        while lanes > 1:
            lanes //= 2
            lower = self._shuffled(vector, vector, list(range(lanes)))
            upper = self._shuffled(vector, vector, list(range(lanes, 2 * lanes)))
            vector = self.add(lower, upper)
        return self.builder.extract_element(vector, _INT32(0))

    def larger(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Return the larger in each lane, or `a` where either is NaN."""
        return self.builder.select(self.builder.fcmp_ordered(">", b, a), b, a)

    def kept_if(self, condition: ir.Value, vector: ir.Value) -> ir.Value:
        """Return `vector`, or else zeros. Empty assembly hides the condition, or LLVM would branch on it."""
        builder = self.builder
        word = ir.IntType(self._bits)
        mask = builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [builder.sext(condition, word)], False)
        masks = self.spread(mask)
        return builder.bitcast(builder.and_(builder.bitcast(vector, masks.type), masks), self._type)

    def with_sign_of(self, vector: ir.Value, signs: ir.Value) -> ir.Value:
        return self._call("copysign", vector, signs)

    def polynomial(self, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
        """The coefficients start with the constant term."""
        total = self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.multiply_add(total, x, self.constant(coefficient))
        return total

    def exp_of_negative(self, x: ir.Value) -> ir.Value:
        """Return exp(x), where no lane is above 0. Only float64 calls the C library, which goes lane by lane."""
        if not isinstance(self._type.element, ir.FloatType):
            return self._call("exp", x)
        # exp(x) = 2**n * exp(rest). Adding `shift` rounds n, and leaves the exponent of 2**n in the low bits.
        shift = self.constant(1.5 * 2**_FLOAT32_FRACTION_BITS + _FLOAT32_EXPONENT_BIAS)
        shifted = self.multiply_add(x, self.constant(1 / math.log(2)), shift)
        n = self.sub(shifted, shift)
        rest = self.multiply_add(n, self.constant(-_LN2_HIGH), x)
        rest = self.multiply_add(n, self.constant(_LN2_HIGH - math.log(2)), rest)
        series = self.polynomial(rest, [1 / math.factorial(degree) for degree in range(_EXP_DEGREE + 1)])

        builder = self.builder
        integers = ir.VectorType(_INT32, self._type.count)
        bits = builder.shl(builder.bitcast(shifted, integers), integers([_FLOAT32_FRACTION_BITS] * integers.count))
        power = self.mul(series, builder.bitcast(bits, self._type))
        is_tiny = builder.fcmp_ordered("<", x, self.constant(_LEAST_EXPONENT))
        return builder.select(is_tiny, self.constant(0), power)

    def keep_as_written(self) -> None:
        """Emit empty assembly. LLVM then neither unrolls the loop around it, nor moves loads across it.

        Unrolling would guard a row's few turns with overlap checks, and early loads would spill a tile's registers.
        """
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    def sqrt(self, vector: ir.Value) -> ir.Value:
        return self._call("sqrt", vector)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """Return a * b + c, in one instruction where the processor has it."""
        return self._call("fmuladd", a, b, c)

    def _pointer(self, address: ir.Value) -> ir.Value:
        return self.builder.inttoptr(address, self._type.as_pointer())

    def _call(self, name: str, *vectors: ir.Value) -> ir.Value:
        return self._call_named(f"llvm.{name}.{self._suffix}", self._type, vectors)

    def _call_named(self, name: str, result_type: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, function_type, name), arguments)


Formula = Callable[..., ir.Value | None]
"""Emits the work on one vector of each row. Takes a `Lanes`, then the vectors' addresses, then the scalars.

A scalar comes in every lane of a vector. A tuple among the scalars must hold int64, and comes as it is.
"""


def rowwise(
    addresses: int, lane_counts: tuple[int, ...] = _SHORT_ROW_LANES, *, summed: bool = False
) -> Callable[[Formula], Compiled]:
    """Turn a formula into `f(like, width, (addresses...), (scalars...))`, which applies it along rows.

    Vectors of each of `lane_counts`, which are falling powers of two, take as much of the rest of a row as they can.
    If `summed`, the formula returns a vector, and `f` returns the sum of those vectors' lanes.
    """

    def decorate(formula: Formula) -> Compiled:
        def define(
            _: object, like: types.Array, width: types.Integer, rows: types.BaseTuple, scalars: types.BaseTuple
        ) -> Definition:
            def generate(
                context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
            ) -> ir.Value | None:
                total = _emit_row_loops(context, builder, signature, args, formula, lane_counts)
                return total if summed else None

            result = like.dtype if summed else types.void
            return result(like, types.int64, types.UniTuple(types.int64, addresses), scalars), generate

        return intrinsic(define)

    return decorate


def _emit_row_loops(
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    args: Sequence[ir.Value],
    formula: Formula,
    lane_counts: tuple[int, ...],
) -> ir.Value:
    """Emit the body of a `rowwise` function: one loop for each size of vector. Return the sum of its results."""
    like, _, row_types, scalar_types = signature.args
    _, width, row_tuple, scalar_tuple = args
    rows = cgutils.unpack_tuple(builder, row_tuple, len(row_types))
    scalars = []
    for number, scalar_type in enumerate(scalar_types):
        scalar = builder.extract_value(scalar_tuple, number)
        is_tuple = isinstance(scalar_type, types.BaseTuple)
        scalars.append(scalar if is_tuple else context.cast(builder, scalar, scalar_type, like.dtype))

    int64 = width.type
    item_bytes = int64(like.dtype.bitwidth // 8)
    start = int64(0)
    total = context.get_constant(like.dtype, 0)
    for lanes in lane_counts:
        stop = builder.and_(width, int64(-lanes))  # The width, rounded down to whole vectors.
        emit = Lanes(builder, context.get_value_type(like.dtype), lanes)
        vectors = [scalar if isinstance(scalar.type, ir.Aggregate) else emit.spread(scalar) for scalar in scalars]
        sums = cgutils.alloca_once_value(builder, emit.constant(0))
        with cgutils.for_range_slice(builder, start, stop, int64(lanes)) as (column, _):
            offset = builder.mul(column, item_bytes)
            addresses = [builder.add(row, offset) for row in rows]
            result = formula(emit, *addresses, *vectors)
            if result is not None:
                builder.store(emit.add(builder.load(sums), result), sums)
            emit.keep_as_written()
        total = builder.fadd(total, emit.total(builder.load(sums)))
        start = stop
    return total


@rowwise(addresses=1)
def fill_row(v: Lanes, row: ir.Value, value: ir.Value) -> None:
    v.store(row, value)


@rowwise(addresses=2)
def copy_row(v: Lanes, target: ir.Value, source: ir.Value) -> None:
    v.store(target, v.load(source))


@rowwise(addresses=2)
def add_row(v: Lanes, target: ir.Value, source: ir.Value) -> None:
    v.store(target, v.add(v.load(target), v.load(source)))


@rowwise(addresses=2)
def add_scaled_row(v: Lanes, target: ir.Value, source: ir.Value, scale: ir.Value) -> None:
    """Compute target += source * scale."""
    v.store(target, v.add(v.load(target), v.mul(v.load(source), scale)))


@rowwise(addresses=2)
def blend_row(v: Lanes, target: ir.Value, source: ir.Value, keep: ir.Value, scale: ir.Value) -> None:
    """Compute target = target * keep + source * scale."""
    kept = v.mul(v.load(target), keep)
    added = v.mul(v.load(source), scale)
    v.store(target, v.add(kept, added))


@rowwise(addresses=3)
def adagrad_row(
    v: Lanes, weights: ir.Value, squares: ir.Value, gradient: ir.Value, lr: ir.Value, eps: ir.Value
) -> None:
    """Take one Adagrad step."""
    g = v.load(gradient)
    square = v.add(v.load(squares), v.mul(g, g))
    v.store(squares, square)
    descend(v, weights, g, square, lr, eps)


@rowwise(addresses=4)
def adam_row(
    v: Lanes,
    weights: ir.Value,
    means: ir.Value,
    squares: ir.Value,
    gradient: ir.Value,
    lr: ir.Value,
    eps: ir.Value,
    mean_rate: ir.Value,
    square_rate: ir.Value,
) -> None:
    """Take one Adam step. The rates are 1 - beta1 and 1 - beta2, and bias correction is up to the caller."""
    g = v.load(gradient)
    mean = v.load(means)
    square = v.load(squares)
    mean = v.add(mean, v.mul(v.sub(g, mean), mean_rate))
    square = v.add(square, v.mul(v.sub(v.mul(g, g), square), square_rate))
    v.store(means, mean)
    v.store(squares, square)
    descend(v, weights, mean, square, lr, eps)


def descend(v: Lanes, weights: ir.Value, slope: ir.Value, square: ir.Value, lr: ir.Value, eps: ir.Value) -> None:
    """Compute weights -= lr * slope / (sqrt(square) + eps)."""
    before = v.load(weights)
    step = v.div(v.mul(lr, slope), v.add(v.sqrt(square), eps))
    v.store(weights, v.sub(before, step))
