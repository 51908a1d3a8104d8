"""Sums of rows that a list of numbers picks, and their gradients. A sum stays in registers until it is whole."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from mpips.kernels.jit import inline
from mpips.kernels.memory import Lanes, rowwise

_LANE_COUNTS = (64, 16, 8, 1)
_PICK_BYTES = 4


class Picks(NamedTuple):
    """Some int32 numbers, each of which picks the row that starts `number * scale` bytes on."""

    address: int
    stride: int
    """The bytes from one number to the next."""
    length: int
    scale: int


@inline
def adjacent_picks(address: int, start: int, stop: int, scale: int) -> Picks:
    """Return a run of the numbers at `address`."""
    return Picks(address + start * _PICK_BYTES, _PICK_BYTES, stop - start, scale)


@contextlib.contextmanager
def _each(v: Lanes, picks: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Emit a loop over the picks. It gives each one's place among them, and its row's distance in bytes."""
    builder = v.builder
    address, stride, length, scale = cgutils.unpack_tuple(builder, picks)
    with cgutils.for_range(builder, length) as loop:
        at = builder.add(address, builder.mul(loop.index, stride))
        number = builder.load(builder.inttoptr(at, ir.IntType(8 * _PICK_BYTES).as_pointer()))
        yield loop.index, builder.mul(builder.sext(number, scale.type), scale)
        v.keep_as_written()


def _sum(
    v: Lanes, start: ir.Value, rows: ir.Value, picks: ir.Value, term: Callable[[ir.Value, ir.Value], ir.Value]
) -> ir.Value:
    """Emit `start` plus `term(place, row)` of each picked row."""
    total = cgutils.alloca_once_value(v.builder, start)
    with _each(v, picks) as (place, distance):
        row = v.load(v.builder.add(rows, distance))
        v.builder.store(v.add(v.builder.load(total), term(place, row)), total)
    return v.builder.load(total)


def _add_to_each(v: Lanes, totals: ir.Value, picks: ir.Value, term: Callable[[ir.Value, ir.Value], ir.Value]) -> None:
    """Emit the adding of `term(place, distance)` to each picked row."""
    with _each(v, picks) as (place, distance):
        target = v.builder.add(totals, distance)
        v.store(target, v.add(v.load(target), term(place, distance)))


def _stepped(v: Lanes, address: ir.Value, place: ir.Value, stride: ir.Value) -> ir.Value:
    return v.builder.add(address, v.builder.mul(place, stride))


def _weight(v: Lanes, weights: ir.Value, place: ir.Value) -> ir.Value:
    address, stride = cgutils.unpack_tuple(v.builder, weights)
    return v.load_spread(_stepped(v, address, place, stride))


@rowwise(addresses=3, lane_counts=_LANE_COUNTS)
def add_picks(v: Lanes, out: ir.Value, addend: ir.Value, rows: ir.Value, picks: ir.Value, floor: ir.Value) -> None:
    """Compute out = max(addend + the picked rows, floor). NaN stays NaN."""
    total = _sum(v, v.load(addend), rows, picks, lambda _, row: row)
    v.store(out, v.larger(total, floor))


@rowwise(addresses=2, lane_counts=_LANE_COUNTS)
def weigh_picks(v: Lanes, out: ir.Value, rows: ir.Value, picks: ir.Value, weights: ir.Value) -> None:
    """Compute the weighted sum of the picked rows. `weights` is their address and their stride."""
    v.store(out, _sum(v, v.constant(0), rows, picks, lambda place, row: v.mul(row, _weight(v, weights, place))))


@rowwise(addresses=2, lane_counts=_LANE_COUNTS)
def weigh_picks_grad(v: Lanes, totals: ir.Value, g: ir.Value, picks: ir.Value, weights: ir.Value) -> None:
    gradient = v.load(g)
    _add_to_each(v, totals, picks, lambda place, _: v.mul(gradient, _weight(v, weights, place)))


@rowwise(addresses=2, lane_counts=_LANE_COUNTS)
def sum_picks(v: Lanes, out: ir.Value, rows: ir.Value, picks: ir.Value) -> None:
    v.store(out, _sum(v, v.constant(0), rows, picks, lambda _, row: row))


@rowwise(addresses=2, lane_counts=_LANE_COUNTS)
def sum_picks_grad(v: Lanes, totals: ir.Value, g: ir.Value, picks: ir.Value) -> None:
    gradient = v.load(g)
    _add_to_each(v, totals, picks, lambda *_: gradient)


@rowwise(addresses=2, lane_counts=_LANE_COUNTS)
def sum_squared_picks(v: Lanes, out: ir.Value, rows: ir.Value, picks: ir.Value) -> None:
    v.store(out, _sum(v, v.constant(0), rows, picks, lambda _, row: v.mul(row, row)))


@rowwise(addresses=3, lane_counts=_LANE_COUNTS)
def sum_squared_picks_grad(v: Lanes, totals: ir.Value, g: ir.Value, rows: ir.Value, picks: ir.Value) -> None:
    doubled = v.mul(v.load(g), v.constant(2))
    _add_to_each(v, totals, picks, lambda _, distance: v.mul(doubled, v.load(v.builder.add(rows, distance))))


@rowwise(addresses=2, lane_counts=_LANE_COUNTS)
def sum_rows_by_pick(v: Lanes, totals: ir.Value, rows: ir.Value, picks: ir.Value, stride_and_first: ir.Value) -> None:
    """Write the sum of all `rows` that have the same pick to the row of `totals` that is picked.

    `stride_and_first` has the stride of `rows`, and the first pick. The picks must be numbered in order of first
    appearance. That tells when a sum begins, so `totals` need not be cleared.
    """
    builder = v.builder
    stride, first_pick = cgutils.unpack_tuple(builder, stride_and_first)
    *_, scale = cgutils.unpack_tuple(builder, picks)
    next_new = cgutils.alloca_once_value(builder, builder.mul(first_pick, scale))
    with _each(v, picks) as (place, distance):
        has_begun = builder.icmp_signed("<", distance, builder.load(next_new))
        builder.store(builder.select(has_begun, builder.load(next_new), builder.add(distance, scale)), next_new)
        target = builder.add(totals, distance)
        so_far = v.kept_if(has_begun, v.load(target))
        v.store(target, v.add(so_far, v.load(_stepped(v, rows, place, stride))))
