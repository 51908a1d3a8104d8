"""A strict stand-in for the part of CuPy that mpips uses. Whatever is not here is an AttributeError.

STANDIN_GPUS (default 2) and STANDIN_BYTES (of each) describe the machine.
STANDIN_BUILDS is a folder for compiled kernels.
"""

from cupy import cuda
from cupy._arrays import ndarray, zeros
from cupy._modules import RawKernel, RawModule

__all__ = ["RawKernel", "RawModule", "cuda", "ndarray", "zeros"]
