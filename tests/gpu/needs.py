"""Exits with 0 if this Python has the packages that `make test-gpu` needs."""

import sys
from importlib.util import find_spec

MODULES = "cupy h5py mpi4py numba numpy pyarrow pydantic pytest rich threadpoolctl tomli_w torch typer xxhash"

if missing := [name for name in MODULES.split() if not find_spec(name)]:
    sys.exit(f"{sys.executable} lacks {', '.join(missing)}.")
