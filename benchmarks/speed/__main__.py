"""mpips against its peers on the same two cores. `make bench` installs them and runs this."""

import argparse
import contextlib
import functools
import json
import os
import platform
import re
import sys
import time
from pathlib import Path

from benchmarks import measuring
from benchmarks.measuring import Figures
from benchmarks.speed import contestants, criteo, processes, report, workloads
from benchmarks.speed.contestants import LAYOUTS, PEERS, PRODUCTS, Measure, Program
from benchmarks.speed.workloads import WORKLOADS, Workload
from benchmarks.workload import WORK
from mpips.kernels.cpu import products

_CTR_DNN = ("small", "large")
"""The workloads that also have Paddle, and the matrix products alone."""


def main() -> None:
    options = _options()
    sys.stdout.reconfigure(line_buffering=True)
    WORK.mkdir(exist_ok=True)
    chosen = [WORKLOADS[name] for name in options.workloads]
    if options.criteo:
        chosen = [criteo.with_real_rows(workload, options.criteo) for workload in chosen]
    programs = _programs(options)
    machine = _machine()
    print(machine)

    by_title = {}
    for workload in chosen:
        workloads.ensure_data(workload)
        by_title[workload.title] = _compare(workload, programs, options)
        report.print_workload(workload.title, by_title[workload.title])
        options.figures.write_text(json.dumps({"machine": machine, "workloads": by_title}, indent=1))
        if options.plot:
            report.draw(by_title, machine, options.plot)
    report.print_summary(by_title)
    print(machine)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--torch", type=Path, metavar="PYTHON", help="the Python that has PyTorch and TorchRec")
    parser.add_argument("--paddle", type=Path, metavar="PYTHON", help="the Python that has PaddlePaddle")
    parser.add_argument("--criteo", type=Path, metavar="FILE", help="real rows, in place of the made-up clicks")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--figures", type=Path, metavar="FILE", default=WORK / "speed.json", help="each round's figures"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds should be at least 1")
    if len(os.sched_getaffinity(0)) < processes.CORES:
        parser.error(f"this needs {processes.CORES} cores")
    return options


def _programs(options: argparse.Namespace) -> list[Program]:
    """Return the chosen peers that can run here."""
    programs = []
    for program in (PEERS[name] for name in options.peers):
        if not getattr(options, program.library):
            print(f"Left out, for lack of --{program.library}: {program.title}")
        elif program.listens and not processes.can_isolate():
            print(f"Left out, since this user cannot make a network namespace: {program.title}")
        else:
            programs.append(program)
    return programs


def _machine() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    processor = fields.get("model name", platform.machine())
    if "cpu family" in fields:  # A virtual machine's name for it may say little.
        processor += f" (family {fields['cpu family']}, model {fields['model']})"
    blas, _, _path = products.describe(processes.CORES).partition(", from ")
    description = f"{processes.CORES} cores of {processor}. mpips multiplies with {blas}."
    if core_type := os.environ.get("OPENBLAS_CORETYPE"):
        description += f" OPENBLAS_CORETYPE={core_type} is set, which may slow NumPy."
    return description


def _compare(workload: Workload, programs: list[Program], options: argparse.Namespace) -> report.Results:
    print(f"{workload.title}: {workload.rows.train_rows:,} rows in a pass", file=sys.stderr)
    start = time.monotonic()
    with contextlib.ExitStack() as stack:
        ours = [(LAYOUTS[name].title, contestants.mpips(workload, LAYOUTS[name].layout)) for name in options.layouts]
        theirs = []
        for program in programs:
            if program.library == "paddle" and workload.name not in _CTR_DNN:
                continue
            python = getattr(options, program.library).absolute()
            theirs.append((program.title, stack.enter_context(contestants.peer(workload, program, python))))
        if workload.name in _CTR_DNN:
            theirs.append((PRODUCTS, functools.partial(contestants.products, workload)))

        # mpips runs in the middle of each round, so that no peer is far from it in time.
        middle = len(theirs) // 2
        in_turn = [*theirs[:middle], *ours, *theirs[middle:]]
        announced = {name: functools.partial(_announced, name, measure) for name, measure in in_turn}
        ready = time.monotonic()
        results = measuring.interleaved(announced, options.rounds)
    round_s = (time.monotonic() - ready) / options.rounds
    print(f"{ready - start:.0f} s to start, and {round_s:.0f} s for each round", file=sys.stderr)
    return results


def _announced(name: str, measure: Measure) -> Figures:
    figures = measure()
    print(f"  {name:30}{figures['samples_per_s']:12,.0f} samples/s", file=sys.stderr)
    return figures


if __name__ == "__main__":
    main()
