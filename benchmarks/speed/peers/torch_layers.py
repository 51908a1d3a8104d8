"""A linear layer with its ReLU, on either of the two libraries that PyTorch can multiply with."""

import timeit
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.workload import BATCH

LayerType = Callable[[int, int], nn.Module]


class PlainLayer(nn.Linear):
    """On MKL, which is PyTorch's default."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).relu_()


class OneDnnLayer(nn.Linear):
    """On oneDNN, which uses AVX-512 on AMD processors too, as MKL does not."""

    def forward(self, x: Tensor) -> Tensor:
        return _OneDnnRelu.apply(x, self.weight, self.bias)


def fastest_layer(inputs: int, units: int) -> LayerType:
    """Time a layer of this shape on both libraries, in turns, and return the faster type."""
    x = torch.rand(BATCH, inputs, requires_grad=True)
    layers = [PlainLayer(inputs, units), OneDnnLayer(inputs, units)]

    def seconds(layer: nn.Module) -> float:
        return timeit.timeit(lambda: layer(x).sum().backward(), number=1)

    return type(min(layers * 20, key=seconds))


# As an operator of its own, it gets its operands as they are. The compiler would copy a transposed one.
@torch.library.custom_op("benchmark::onednn_linear", mutates_args=())
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], "")


@_linear.register_fake
def _linear_shape(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    return x.new_empty(len(x), len(weight))


class _OneDnnRelu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = _linear(x, weight, bias, "relu")
        context.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        x, weight, y = context.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradient, y, 0)
        x_gradient = _linear(gradient, weight.T) if context.needs_input_grad[0] else None
        return x_gradient, _linear(gradient.T.contiguous(), x.T), gradient.sum(0)
