"""Binds matrix products. A fixed rule picks who computes each, so that a rerun has the same bits."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_info

from mpips.kernels.binding import in_turn, matrix
from mpips.kernels.cpu import dense
from mpips.kernels.cpu.products import layers, mkl, skipping
from mpips.kernels.device import Call
from mpips.kernels.processor import has_large_registers
from mpips.kernels.threads import Threads

_MOST_SMALL_WEIGHTS = 32768
"""Up to so many weights, BLAS takes about as long to copy the other factor as to multiply it."""
_LEAST_WEIGHTS_TO_SKIP = 16384
_MOST_THREADS_FOR_TILES = 4
"""Each thread copies the right factor for itself, while the threads of NumPy's BLAS share that work."""
_MULTIPLY_ADDS_PER_ROW = 2048
"""As much work as one row is to `Threads`."""


def dot(threads: Threads, a: np.ndarray, b: np.ndarray, out: np.ndarray, *, transpose: str = "") -> Call:
    return bind(threads, matrix(a), matrix(b), matrix(out), transpose=transpose)


def linear(threads: Threads, x: np.ndarray, w: np.ndarray, b: np.ndarray, out: np.ndarray, *, relu: bool) -> Call:
    x = matrix(x)
    out = matrix(out)
    if _suits_tiles(w.size, threads):
        return by_tiles(threads, x, w, out, addend=b.reshape(1, len(b)), relu=relu)
    return in_turn(bind(threads, x, w, out), partial(dense.bias, out, b, relu, out))


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray, *, transpose: str = "") -> Call:
    return partial(np.matmul, *_transposed(a, b, transpose), out)


def bind(threads: Threads, a: np.ndarray, b: np.ndarray, out: np.ndarray, *, transpose: str = "") -> Call:
    """Bind the product of two contiguous matrices."""
    weights = out if transpose == "a" else b
    if _suits_tiles(weights.size, threads):
        return by_tiles(threads, a, b, out, transpose=transpose)

    a, b = _transposed(a, b, transpose)
    library = mkl.chosen()
    if library and a.size > 0:

        def multiply(start: int, stop: int) -> None:
            library.multiply(a[start:stop], b, out[start:stop])

        return partial(threads.over, len(out), multiply, b.size / _MULTIPLY_ADDS_PER_ROW)
    # For an outer product, matmul leaves BLAS for a slow loop. Otherwise matmul is faster, as dot first clears `out`.
    return partial(np.dot if len(b) == 1 else np.matmul, a, b, out)


def by_tiles(
    threads: Threads,
    a: np.ndarray,
    b: np.ndarray,
    out: np.ndarray,
    *,
    transpose: str = "",
    addend: np.ndarray | None = None,
    relu: bool = False,
) -> Call:
    """Bind `layers.multiply`. Threads share out the rows of `out`, which changes no bit."""
    addend = out[:0] if addend is None else addend
    arguments = (a, b, transpose == "a", transpose == "b", addend, relu)

    def multiply(start: int, stop: int) -> None:
        layers.multiply(*arguments, start, stop, threads.scratch(layers.SCRATCH_BYTES), out)

    plain = partial(threads.over, len(out), multiply, b.size / _MULTIPLY_ADDS_PER_ROW)
    is_large = len(out) * out.itemsize >= skipping.LEAST_BYTES and out.size >= _LEAST_WEIGHTS_TO_SKIP
    if transpose == "a" and is_large:
        return _weights_gradient(threads, a, b, out, plain)
    return plain


def _weights_gradient(threads: Threads, x: np.ndarray, g: np.ndarray, out: np.ndarray, plain: Call) -> Call:
    """Bind `x.T @ g`. It skips the zeros of `g` if there are enough, and otherwise calls `plain`."""
    units = g.shape[1]

    def multiply(start: int, stop: int) -> bool:
        scratch = threads.scratch(skipping.scratch_bytes(stop - start, g.itemsize))
        return bool(skipping.weights_gradient(x, g, start, stop, scratch, out))

    def run() -> None:
        if not all(threads.over(units, multiply, x.size / _MULTIPLY_ADDS_PER_ROW)):
            plain()

    return run


def describe(threads: int) -> str:
    """Say who computes the large products of a rank with so many threads."""
    if tiles_take_large_products(threads):
        return "mpips's own AVX-512 kernels"
    if library := mkl.chosen():
        return f"MKL {library.version}, from {library.path}"
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    names = dict.fromkeys(f"{pool['internal_api']} {pool['version']}" for pool in pools)
    return f"NumPy's BLAS ({', '.join(names) or 'unknown'})"


def tiles_take_large_products(threads: int) -> bool:
    """With AVX-512, tiles are about as fast as MKL, and faster where they can skip zeros."""
    return has_large_registers() and threads <= _MOST_THREADS_FOR_TILES


def _suits_tiles(weights: int, threads: Threads) -> bool:
    return weights <= _MOST_SMALL_WEIGHTS or tiles_take_large_products(threads.count)


def _transposed(a: np.ndarray, b: np.ndarray, transpose: str) -> tuple[np.ndarray, np.ndarray]:
    """Return both factors, with the factor that `transpose` names transposed."""
    if transpose == "a":
        return a.mT, b
    if transpose == "b":
        return a, b.mT
    return a, b
