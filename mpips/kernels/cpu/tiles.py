"""Matrix products and transposes on raw addresses, a register tile at a time."""

import enum
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from mpips.kernels.jit import Compiled, inline, kernel
from mpips.kernels.memory import Definition, Lanes, address_of, copy_row
from mpips.kernels.processor import has_large_registers

LINE = 64
"""In bytes: a cache line, and the width of a vector."""
PANEL_BYTES = 4 * LINE
"""The width of the widest tiles."""
WIDE_ROWS = 6
_LOW_ROWS = 4
_TALL_ROWS = 8
_LEAST_PAIRED_DEPTH = 16
_PARTS_OF_LINE = 4
"""Of 128 bits each. A shuffle that stays within those parts needs no vector of lane numbers."""
_IDLE_DEPTH = 128
_ROWS_IN_SMALL_REGISTERS = 6
"""Without AVX-512, the registers hold the sums of only six lines: one line each of so many rows."""


class Matrix(NamedTuple):
    """A matrix whose rows are contiguous. The stride is in bytes."""

    address: int
    row_stride: int


class Strided(NamedTuple):
    """A matrix that may be transposed. The strides are in bytes."""

    address: int
    row_stride: int
    column_stride: int


class Result(NamedTuple):
    """Where a product goes, and what is done to it on the way."""

    out: Matrix
    addend: Matrix
    """It may be `out` itself. With a stride of 0 it is a bias, and with an address of 0 there is none."""
    relu: bool | np.bool_


_MATRIX = types.NamedUniTuple(types.int64, len(Matrix._fields), Matrix)
_STRIDED = types.NamedUniTuple(types.int64, len(Strided._fields), Strided)
_RESULT = types.NamedTuple([_MATRIX, _MATRIX, types.boolean], Result)


@inline
def row_address(matrix: Matrix | Strided, row: int) -> int:
    return matrix.address + row * matrix.row_stride


@inline
def corner(matrix: Matrix, row: int, offset: int) -> Matrix:
    """Return the part of a matrix from this row on, and from `offset` bytes into each row. No matrix stays none."""
    address = row_address(matrix, row) + offset if matrix.address else 0
    return Matrix(address, matrix.row_stride)


@inline
def left_corner(matrix: Strided, row: int, column: int) -> Strided:
    """Return the part of a left factor from this row and this column on."""
    address = row_address(matrix, row) + column * matrix.column_stride
    return Strided(address, matrix.row_stride, matrix.column_stride)


@inline
def result_corner(result: Result, row: int, offset: int) -> Result:
    return Result(corner(result.out, row, offset), corner(result.addend, row, offset), result.relu)


@inline
def plainly(out: Matrix) -> Result:
    return Result(out, Matrix(0, 0), np.bool_(False))


@inline
def copy_rows(like: np.ndarray, out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    for row in range(rows):
        copy_row(like, columns, (row_address(out, row), row_address(source, row)), ())


@inline
def whole_lines(size: int) -> int:
    """Round a number of bytes up."""
    return (size + LINE - 1) & -LINE


class _Lines:
    """Emits loads and stores of a tile's lines. Rows past `last_row` repeat that row."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, dtype: types.Float, last_row: ir.Value) -> None:
        self._builder = builder
        self._last_row = last_row
        self._int64 = last_row.type
        self.item_bytes = dtype.bitwidth // 8
        self.count = LINE // self.item_bytes
        """The numbers in a line."""
        self.lanes = Lanes(builder, context.get_value_type(dtype), self.count)

    def mask(self, size: ir.Value) -> ir.Value:
        """Return the mask of a line's first `size` bytes."""
        return self.lanes.first(self._builder.sdiv(size, self._int64(self.item_bytes)))

    def clamp(self, row: int) -> ir.Value:
        is_past_the_end = self._builder.icmp_signed("<", self._last_row, self._int64(row))
        return self._builder.select(is_past_the_end, self._last_row, self._int64(row))

    def address(self, matrix: Matrix, row: ir.Value, line: int) -> ir.Value:
        row_start = self._advance(matrix.address, row, matrix.row_stride)
        return self._builder.add(row_start, self._int64(line * LINE))

    def entry_address(self, matrix: Strided, row: ir.Value, column: ir.Value) -> ir.Value:
        row_start = self._advance(matrix.address, row, matrix.row_stride)
        return self._advance(row_start, column, matrix.column_stride)

    def _advance(self, address: ir.Value, count: ir.Value, stride: ir.Value) -> ir.Value:
        return self._builder.add(address, self._builder.mul(count, stride))


class _Kind(enum.Enum):
    """What a tile's last argument, its `detail`, means."""

    WHOLE = enum.auto()
    """Nothing."""
    PAIRED = enum.auto()
    """Nothing. The tile has one line, its depth is even, and the rows of its left factor are contiguous."""
    PARTIAL = enum.auto()
    """The bytes of its one line that lie inside the rows."""
    SKIPPING = enum.auto()
    """The address of a list of int32: the tile's rows, and then the `depth` levels that it multiplies."""


_Sums = dict[tuple[int, int], ir.Value]
"""By row and line, the variables that hold a tile's sums."""


class _TileEmitter:
    """Emits the code for a tile of a product."""

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, dtype: types.Float, args: Sequence[ir.Value], kind: _Kind
    ) -> None:
        _, result, left, right, depth, last_row, detail = args
        out, addend, relu = cgutils.unpack_tuple(builder, result)
        self._builder = builder
        self._out = Matrix(*cgutils.unpack_tuple(builder, out))
        self._addend = Matrix(*cgutils.unpack_tuple(builder, addend))
        self._relu = relu
        self._left = Strided(*cgutils.unpack_tuple(builder, left))
        self._right = Matrix(*cgutils.unpack_tuple(builder, right))
        self._depth = depth
        self._last_row = last_row
        self._lines = _Lines(context, builder, dtype, last_row)
        self._mask = self._lines.mask(detail) if kind is _Kind.PARTIAL else None
        self._list = detail if kind is _Kind.SKIPPING else None
        self._is_paired = kind is _Kind.PAIRED and has_large_registers()

    def emit(self, rows: range, lines: range) -> None:
        """Emit one loop over the depth, which keeps the sums of these rows and lines in registers.

        The addend is read before any sum is written, so a repeated row only writes the same numbers again.
        """
        builder = self._builder
        lanes = self._lines.lanes
        address = self._lines.address
        clamped = {row: self._row(row) for row in rows}
        zero = lanes.constant(0)
        sums = {place: cgutils.alloca_once_value(builder, zero) for place in itertools.product(rows, lines)}

        with builder.if_then(cgutils.is_not_null(builder, self._addend.address)):
            for (row, line), total in sums.items():
                builder.store(lanes.load(address(self._addend, clamped[row], line), self._mask), total)

        if self._is_paired:
            self._add_levels_in_pairs(clamped, sums)
        else:
            self._add_levels(clamped, lines, sums)

        with builder.if_then(self._relu):
            for total in sums.values():
                builder.store(lanes.larger(builder.load(total), zero), total)

        for (row, line), total in sums.items():
            lanes.store(address(self._out, clamped[row], line), builder.load(total), self._mask)

    def _add_levels(self, rows: dict[int, ir.Value], lines: range, sums: _Sums) -> None:
        lanes = self._lines.lanes
        with cgutils.for_range(self._builder, self._depth) as loop:
            level = self._level(loop.index)
            vectors = {line: lanes.load(self._lines.address(self._right, level, line), self._mask) for line in lines}
            for row, clamped in rows.items():
                factor = lanes.load_spread(self._lines.entry_address(self._left, clamped, level))
                for line in lines:
                    self._add_product(sums[row, line], factor, vectors[line])
                lanes.keep_as_written()

    def _add_levels_in_pairs(self, rows: dict[int, ir.Value], sums: _Sums) -> None:
        """A tile of one line waits for its loads, since it needs one for each product. This takes half as many.

        The even lanes add up the even levels, and the odd lanes the odd ones, so a row's sums take two vectors.
        """
        builder = self._builder
        lanes = self._lines.lanes
        number = self._depth.type
        part = self._lines.count // _PARTS_OF_LINE
        left = self._left._replace(column_stride=number(self._lines.item_bytes))  # A constant frees two registers.
        halves = {row: [cgutils.alloca_once_value(builder, lanes.constant(0)) for _ in range(2)] for row in rows}
        with cgutils.for_range_slice(builder, number(0), self._depth, number(2)) as (level, _):
            even = lanes.load(self._lines.address(self._right, level, 0))
            odd = lanes.load(self._lines.address(self._right, builder.add(level, number(1)), 0))
            vectors = lanes.interleaved(even, odd, part)
            for row, clamped in rows.items():
                factors = lanes.load_spread_pair(self._lines.entry_address(left, clamped, level))
                for total, vector in zip(halves[row], vectors, strict=True):
                    self._add_product(total, factors, vector)
                lanes.keep_as_written()

        for row, (lower, upper) in halves.items():
            line = lanes.sums_of_pairs(builder.load(lower), builder.load(upper), part)
            builder.store(lanes.add(builder.load(sums[row, 0]), line), sums[row, 0])

    def _add_product(self, total: ir.Value, a: ir.Value, b: ir.Value) -> None:
        self._builder.store(self._lines.lanes.multiply_add(a, b, self._builder.load(total)), total)

    def _row(self, row: int) -> ir.Value:
        if self._list is None:
            return self._lines.clamp(row)
        return self._listed(self._depth.type(row))

    def _level(self, turn: ir.Value) -> ir.Value:
        if self._list is None:
            return turn
        return self._listed(self._builder.add(turn, turn.type(WIDE_ROWS)))

    def _listed(self, place: ir.Value) -> ir.Value:
        entries = self._builder.inttoptr(self._list, ir.IntType(32).as_pointer())
        return self._builder.zext(self._builder.load(self._builder.gep(entries, [place])), place.type)

    def emit_in_small_registers(self, rows: int, lines: int) -> None:
        part_rows = rows if rows <= _ROWS_IN_SMALL_REGISTERS else rows // 2
        for row in range(0, rows, part_rows):
            with self._builder.if_then(self._builder.icmp_signed(">=", self._last_row, self._last_row.type(row))):
                for line in range(lines):
                    self.emit(range(row, row + part_rows), range(line, line + 1))


def _tile(rows: int, lines: int, kind: _Kind = _Kind.WHOLE) -> Compiled:
    """Return an intrinsic that computes so many rows and lines of a product."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        like = signature.args[0]
        emitter = _TileEmitter(context, builder, like.dtype, args, kind)
        if has_large_registers():
            emitter.emit(range(rows), range(lines))
        else:
            emitter.emit_in_small_registers(rows, lines)

    def define(
        _: object,
        like: types.Array,
        result: types.BaseTuple,
        left: types.BaseTuple,
        right: types.BaseTuple,
        depth: types.Integer,
        last_row: types.Integer,
        detail: types.Integer,
    ) -> Definition:
        return types.void(like, _RESULT, _STRIDED, _MATRIX, types.int64, types.int64, types.int64), generate

    return intrinsic(define)


_wide_tile = _tile(WIDE_ROWS, PANEL_BYTES // LINE)
_low_tile = _tile(_LOW_ROWS, PANEL_BYTES // LINE)
_double_tile = _tile(_TALL_ROWS, 2)
_single_tile = _tile(_TALL_ROWS, 1)
_paired_tile = _tile(_TALL_ROWS, 1, _Kind.PAIRED)
_partial_tile = _tile(_TALL_ROWS, 1, _Kind.PARTIAL)
skipping_tile = _tile(WIDE_ROWS, PANEL_BYTES // LINE, _Kind.SKIPPING)


@kernel
def product(
    like: np.ndarray, result: Result, left: Strided, right: Matrix, rows: int, depth: int, row_bytes: int
) -> None:
    """Compute `left @ right`, where `left` is [rows, depth], and the rows of `right` are `row_bytes` long.

    The order in which an entry is summed does not depend on its row. This is no inline helper, so that its many tiles
    are compiled once.
    """
    has_pairs = left.column_stride == like.itemsize and depth % 2 == 0 and depth >= _LEAST_PAIRED_DEPTH
    offset = 0
    while offset < row_bytes:
        rest = row_bytes - offset
        panel = corner(right, 0, offset)
        height = WIDE_ROWS if rest >= PANEL_BYTES else _TALL_ROWS
        row = 0
        while row < rows:  # A range with this step would cost a division.
            part = result_corner(result, row, offset)
            band = left_corner(left, row, 0)
            last_row = rows - 1 - row
            if rest >= PANEL_BYTES and last_row >= _LOW_ROWS:
                _wide_tile(like, part, band, panel, depth, last_row, 0)
            elif rest >= PANEL_BYTES:
                _low_tile(like, part, band, panel, depth, last_row, 0)
            elif rest >= 2 * LINE:
                _double_tile(like, part, band, panel, depth, last_row, 0)
            elif rest >= LINE and has_pairs:
                _paired_tile(like, part, band, panel, depth, last_row, 0)
            elif rest >= LINE:
                _single_tile(like, part, band, panel, depth, last_row, 0)
            else:
                _partial_tile(like, part, band, panel, depth, last_row, rest)
            row += height
        offset += _tile_bytes(rest)


@kernel
def idle_product(zeros: np.ndarray) -> None:
    """Compute one wide tile of `zeros`, only to use the vector units at their full rate.

    The left rows need distinct addresses, or LLVM merges their products, and too few run to keep the units awake.
    """
    out = Matrix(address_of(zeros), PANEL_BYTES)
    left = Strided(out.address, PANEL_BYTES, 0)
    right = Matrix(out.address, 0)
    _wide_tile(zeros, plainly(out), left, right, _IDLE_DEPTH, WIDE_ROWS - 1, 0)


@inline
def _tile_bytes(rest: int) -> int:
    """Return the width of the tiles that take the start of rows with `rest` bytes left."""
    if rest >= PANEL_BYTES:
        return PANEL_BYTES
    return 2 * LINE if rest >= 2 * LINE else LINE


@intrinsic
def _transpose_square(
    _: object,
    like: types.Array,
    out: types.BaseTuple,
    source: types.BaseTuple,
    last_row: types.Integer,
    row_bytes: types.Integer,
) -> Definition:
    """Transpose a square whose side is a line. Interleaving its halves, once for each bit of the side, does that."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        _, out_tuple, source_tuple, last_row, row_bytes = args
        out = Matrix(*cgutils.unpack_tuple(builder, out_tuple))
        source = Matrix(*cgutils.unpack_tuple(builder, source_tuple))
        lines = _Lines(context, builder, like.dtype, last_row)
        mask = lines.mask(row_bytes)
        vectors = [lines.lanes.load(lines.address(source, lines.clamp(row), 0), mask) for row in range(lines.count)]
        half = lines.count // 2
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [vector for pair in pairs for vector in lines.lanes.interleaved(*pair, lines.count)]
        for row, vector in enumerate(vectors):
            lines.lanes.store(lines.address(out, last_row.type(row), 0), vector)

    return types.void(like, _MATRIX, _MATRIX, types.int64, types.int64), generate


@kernel
def transpose(like: np.ndarray, out: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Transpose `source`, which is [rows, columns]. Both sides of `out` need room up to a whole line's numbers."""
    size = like.itemsize
    side = LINE // size
    for row in range(0, rows, side):
        for column in range(0, columns, side):
            target = corner(out, column, row * size)
            square = corner(source, row, column * size)
            _transpose_square(like, target, square, rows - 1 - row, min(columns - column, side) * size)


@intrinsic
def _copy_line(
    _: object, like: types.Array, target: types.Integer, source: types.Integer, size: types.Integer
) -> Definition:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        _, target, source, size = args
        lines = _Lines(context, builder, like.dtype, last_row=size.type(0))
        mask = lines.mask(size)
        lines.lanes.store(target, lines.lanes.load(source, mask), mask)

    return types.void(like, types.int64, types.int64, types.int64), generate


@inline
def copy_bytes(like: np.ndarray, target: int, source: int, size: int) -> None:
    """Copy a row. Where lengths vary, this takes fewer branches than `copy_row`."""
    for offset in range(0, size, LINE):
        _copy_line(like, target + offset, source + offset, size - offset)
