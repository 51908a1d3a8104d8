"""A layer's matrix products: mpips's own in layers.py, MKL's in mkl.py, and the choice among those and NumPy's."""

from mpips.kernels.cpu.products.choice import bind, by_tiles, describe, dot, linear, matmul, tiles_take_large_products

__all__ = ["bind", "by_tiles", "describe", "dot", "linear", "matmul", "tiles_take_large_products"]
