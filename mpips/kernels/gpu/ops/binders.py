"""The table of the GPU's ops, and their binders. A binder returns a call that queues an op's launches."""

from functools import partial

from mpips.entrywise import FORMULAS
from mpips.kernels.binding import around, by_row, in_turn, window, zeros_like
from mpips.kernels.device import Binder, Call, DeviceArray
from mpips.kernels.gpu.launches import Launches
from mpips.kernels.gpu.ops.attention import AttentionOps
from mpips.kernels.gpu.ops.entries import entrywise, write_entries
from mpips.kernels.gpu.ops.group_softmax import GroupSoftmaxOps
from mpips.kernels.gpu.ops.products import Products
from mpips.kernels.gpu.ops.rows import RowOps
from mpips.kernels.gpu.ops.sums import SumOps
from mpips.kernels.mix import derive_seed
from mpips.kernels.ragged import Allocator

# `Activation` in entries.cu.
_NO_ACTIVATION = 0
_RELU = 1
_SIGMOID = 2
_TANH = 3


def binders(launches: Launches, products: Products, zeros: Allocator, seed: int) -> dict[str, Binder]:
    """Return the binder of each kind of op.

    The ops that only CPUs run have none: `compact`, and the fused ops such as `field_dot`, with their gradients.
    """
    row_ops = RowOps(launches, zeros)
    sum_ops = SumOps(launches, zeros)
    attention_ops = AttentionOps(launches, zeros)
    group_softmax_ops = GroupSoftmaxOps(launches, products, zeros)
    entrywise_binders = {kind: partial(entrywise, launches, kind) for kind in FORMULAS}
    return {
        **entrywise_binders,
        "dot": products.dot,
        "matmul": products.matmul,
        "bias": partial(_bias, launches),
        "bias_grad": partial(sum_ops.bias_grad, _RELU),
        "bias_sigmoid": partial(_activated_bias, launches, _SIGMOID),
        "bias_sigmoid_grad": partial(sum_ops.bias_grad, _SIGMOID),
        "bias_tanh": partial(_activated_bias, launches, _TANH),
        "bias_tanh_grad": partial(sum_ops.bias_grad, _TANH),
        "softmax": partial(_along_axis, launches, "softmax"),
        "softmax_grad": partial(_along_axis, launches, "softmax_grad"),
        "dropout": partial(_dropout, launches, seed),
        "attention": attention_ops.attention,
        "attention_grad": attention_ops.attention_grad,
        "sum": sum_ops.sum,
        "max": partial(_max, launches),
        "copy": partial(_copy, launches),
        "spread": partial(_copy, launches),
        "narrow": partial(_convert, launches, "narrow"),
        "widen": partial(_convert, launches, "widen"),
        "zeros_like": zeros_like,
        "transpose": partial(_transpose, launches),
        "slice": partial(_slice, launches),
        "pad": partial(_pad, launches),
        "concat": partial(_concat, launches),
        "layer_norm": sum_ops.layer_norm,
        "layer_norm_grad": sum_ops.layer_norm_grad,
        "batch_norm": partial(_batch_norm, launches),
        "group_norm": partial(sum_ops.by_group, "group_norm"),
        "group_norm_grad": partial(sum_ops.by_group, "group_norm_grad"),
        "group_softmax": group_softmax_ops.forward,
        "group_softmax_grad": group_softmax_ops.backward,
        "loss": sum_ops.loss,
        "record_loss": partial(launches.threads, "record_loss", 1),
        "gather": row_ops.gather,
        "gather_grad": partial(row_ops.gradient, "gather_grad"),
        "pool": row_ops.pool,
        "pool_grad": partial(row_ops.gradient, "pool_grad"),
    }


def _bias(launches: Launches, x: DeviceArray, b: DeviceArray, out: DeviceArray, *, relu: bool) -> Call:
    return _activated_bias(launches, _RELU if relu else _NO_ACTIVATION, x, b, out)


def _activated_bias(launches: Launches, activation: int, x: DeviceArray, b: DeviceArray, out: DeviceArray) -> Call:
    return write_entries(launches, "bias", out.size, x, b, out, b.size, activation)


def _along_axis(launches: Launches, name: str, *operands: DeviceArray, axis: int) -> Call:
    """Bind a kernel whose threads each work along the middle of three axes."""
    outer, middle, inner = around(operands[0], axis, axis + 1).shape
    return launches.threads(name, outer * inner, *operands, outer, middle, inner)


def _max(launches: Launches, x: DeviceArray, out: DeviceArray, *, start: int, stop: int) -> Call:
    outer, middle, inner = around(x, start, stop).shape
    return launches.threads("max_middle", outer * inner, x, out, outer, middle, inner)


def _dropout(
    launches: Launches, seed: int, x: DeviceArray, position: DeviceArray, out: DeviceArray, *, rate: float, name: str
) -> Call:
    layer_seed = derive_seed(seed, "dropout", name)
    _, width = by_row(x).shape
    return write_entries(launches, "dropout", x.size, x, position, out, width, layer_seed, float(rate))


def _convert(launches: Launches, name: str, x: DeviceArray, out: DeviceArray) -> Call:
    return write_entries(launches, name, out.size, x, out)


def _copy(launches: Launches, x: DeviceArray, out: DeviceArray, **_: object) -> Call:
    """Bind a copy that broadcasts. The shapes say all that the attributes of `spread` do."""
    return entrywise(launches, "copy", x, out)


def _transpose(launches: Launches, x: DeviceArray, out: DeviceArray, *, axes: tuple[int, ...]) -> Call:
    return _copy(launches, x.transpose(axes), out)


def _slice(
    launches: Launches, x: DeviceArray, out: DeviceArray, *, axis: int, start: int, count: int, step: int = 1
) -> Call:
    return _copy(launches, window(x, axis, start, count, step), out)


def _pad(
    launches: Launches, x: DeviceArray, out: DeviceArray, *, axis: int, start: int, size: int, step: int = 1
) -> Call:
    inside = window(out, axis, start, x.shape[axis], step)
    return in_turn(partial(out.fill, 0), _copy(launches, x, inside))


def _concat(launches: Launches, *operands: DeviceArray, axis: int) -> Call:
    *parts, out = operands
    calls = []
    start = 0
    for part in parts:
        calls.append(_copy(launches, part, window(out, axis, start, part.shape[axis])))
        start += part.shape[axis]
    return in_turn(*calls)


def _batch_norm(launches: Launches, *operands: DeviceArray) -> Call:
    x = operands[0]
    return write_entries(launches, "batch_norm", x.size, *operands, x.shape[-1])
