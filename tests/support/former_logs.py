"""Parses as earlier releases did on a processor without AVX-512, where NumPy's log1p is the C library's."""

import contextlib
import math
import shutil
from unittest import mock

import numpy as np

from mpips.data.formats import convert


@contextlib.contextmanager
def former_logs(cache):
    """The cache is removed at the end, since no release finds the entries of an earlier one."""
    with mock.patch.object(convert, "SMALL_LOGS", np.array([math.log1p(count) for count in range(1024)])):
        yield
    shutil.rmtree(cache)
