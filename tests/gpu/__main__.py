"""`make test-gpu`: the parity tests on the real CuPy, and then the benchmark, which is given the arguments."""

import os
import subprocess
import sys

from mpips.errors import JobError
from mpips.kernels.gpu.discovery import gpu_names
from tests.gpu.target import REAL, ROOT

try:
    print("GPUs:", ", ".join(gpu_names()), flush=True)
except JobError as error:
    sys.exit(f"error: {error}")
parity = ["pytest", "-q", "-rfEs", "-p", "no:cacheprovider", "tests/gpu/test_ops.py", "tests/gpu/test_layouts.py"]
for arguments in (parity, ["benchmarks.gpu", *sys.argv[1:]]):
    if status := subprocess.call([sys.executable, "-m", *arguments], cwd=ROOT, env=os.environ | {REAL: "1"}):
        sys.exit(status)
