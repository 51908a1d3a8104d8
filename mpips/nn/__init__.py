"""Layers for writing a model. See docs/models.md."""

from mpips.nn.functions import concat, flatten, mean, relu, sigmoid, softmax, stop_gradient, sum, tanh
from mpips.nn.layers import batch_norm, dropout, linear, mlp, parameter
from mpips.nn.lookups import embedding, mask
from mpips.nn.tensor import reshape, transpose

__all__ = [
    "batch_norm",
    "concat",
    "dropout",
    "embedding",
    "flatten",
    "linear",
    "mask",
    "mean",
    "mlp",
    "parameter",
    "relu",
    "reshape",
    "sigmoid",
    "softmax",
    "stop_gradient",
    "sum",
    "tanh",
    "transpose",
]
