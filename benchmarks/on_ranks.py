"""For benchmarks that look inside the ranks, and so start themselves under mpiexec."""

import subprocess
import sys
from collections.abc import Callable

from benchmarks import workload
from mpips.comm import library
from mpips.launch import mpiexec


def start(module: str, ranks: int, main: Callable[[str], None], variants: list[str]) -> None:
    """Calls main(variant) on so many ranks, in a new launch for each variant."""
    if library.launched_ranks():
        main(sys.argv[1])
        return
    workload.ensure_data()
    for variant in variants:
        subprocess.run([*mpiexec.command(ranks), sys.executable, "-m", module, variant], check=True)
