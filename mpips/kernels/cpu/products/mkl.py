"""Intel's MKL, which takes the large matrix products on Intel's processors if it is installed.

It runs on one thread for each call, and a rank shares a product out among its own threads. So MKL starts no pool that
would compete with them, and needs no OpenMP library.
"""

import ctypes
import functools
import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import numpy as np

from mpips.kernels.processor import is_intel

_FILES = "libmkl_rt.so*"

# From mkl_service.h and mkl_cblas.h.
_SEQUENTIAL_LAYER = 1
_REPRODUCIBLE_ON_THIS_PROCESSOR = 2
_ROW_MAJOR = 101
_AS_STORED = 111
_TRANSPOSED = 112

_VERSION_BYTES = 256
_Size = ctypes.c_int64
"""It suits both of MKL's interfaces, since each argument has a whole register or stack slot."""


class Mkl:
    def __init__(self, path: Path) -> None:
        """Raises OSError if the library does not load."""
        self.path = path
        self._library = ctypes.CDLL(str(path))
        # These two do nothing in a process that has used MKL already.
        self._library.MKL_Set_Threading_Layer(_SEQUENTIAL_LAYER)
        if "MKL_CBWR" not in os.environ:
            self._library.MKL_CBWR_Set(_REPRODUCIBLE_ON_THIS_PROCESSOR)

        self._gemms = {
            "float32": self._declare_gemm("cblas_sgemm", ctypes.c_float),
            "float64": self._declare_gemm("cblas_dgemm", ctypes.c_double),
        }

    def _declare_gemm(self, name: str, number: type) -> Callable[..., None]:
        orders = (ctypes.c_int, ctypes.c_int, ctypes.c_int)
        sizes = (_Size, _Size, _Size)
        matrix = (ctypes.c_void_p, _Size)
        function = getattr(self._library, name)
        function.argtypes = (*orders, *sizes, number, *matrix, *matrix, number, *matrix)
        function.restype = None
        return cast(Callable[..., None], function)

    @property
    def version(self) -> str:
        text = ctypes.create_string_buffer(_VERSION_BYTES)
        self._library.MKL_Get_Version_String(text, _VERSION_BYTES - 1)
        _, _, from_number = text.value.decode().partition("Version ")
        return from_number.partition(" ")[0].removesuffix("-Product")

    def multiply(self, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
        """Compute `out = a @ b`. Each factor is some rows of a contiguous matrix or of its transpose."""
        a_order, a_stride = _layout(a)
        b_order, b_stride = _layout(b)
        rows, columns = out.shape
        factors = (a.ctypes.data, a_stride, b.ctypes.data, b_stride)
        sizes = (rows, columns, len(b))
        threads_before = self._library.MKL_Set_Num_Threads_Local(1)
        self._gemms[out.dtype.name](_ROW_MAJOR, a_order, b_order, *sizes, 1, *factors, 0, out.ctypes.data, columns)
        self._library.MKL_Set_Num_Threads_Local(threads_before)


def _layout(x: np.ndarray) -> tuple[int, int]:
    """Return whether a matrix is transposed, and the numbers from one stored row to the next."""
    row_stride, column_stride = (stride // x.itemsize for stride in x.strides)
    rows, columns = x.shape
    if column_stride == 1 and (row_stride >= columns or rows == 1):
        return _AS_STORED, max(row_stride, columns)
    return _TRANSPOSED, max(column_stride, rows)


@functools.cache
def chosen() -> Mkl | None:
    """Return MKL if the processor is Intel's and MKL is installed. Elsewhere it is no faster than OpenBLAS."""
    return installed() if is_intel() else None


def installed() -> Mkl | None:
    """Return the first MKL that loads."""
    for path in _candidates():
        try:
            return Mkl(path)
        except (OSError, AttributeError):  # It may be for another architecture, or too old to have a function.
            continue
    return None


def _candidates() -> Iterator[Path]:
    """Yield the site's library, which its module names in MKLROOT, and then the one that pip or conda installed."""
    if root := os.environ.get("MKLROOT"):
        for folder in ("lib", "lib/intel64"):
            yield from sorted(Path(root, folder).glob(_FILES))
    for package in importlib.metadata.distributions(name="mkl"):
        for file in package.files or ():
            if file.match(_FILES):
                yield Path(file.locate()).resolve()
    yield from sorted(Path(sys.prefix, "lib").glob(_FILES))
