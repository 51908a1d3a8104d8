"""Writes the sbatch script that fits a job's layout."""

import itertools
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from mpips.comm import library
from mpips.errors import JobError, Stopped
from mpips.job import loading
from mpips.job.settings import Job
from mpips.launch.slurm_request import Request
from mpips.plan.roles import Roles

_CORES_PER_NODE = 32
"""A guess, for when --nodes is not given."""
_SECONDS_TO_SAVE = 120
_MINUTES_BETWEEN_CHECKPOINTS = 10


def script(request: Request) -> str:
    trials = request.trials()
    overrides = (loading.parse_assignments([*request.assignments, *each]) for each in trials)
    launches = [loading.load_all(request.job, each, request.party) for each in overrides]
    jobs = launches[0]
    if len({(Roles.of_all(each), _threads(each)) for each in launches}) > 1:
        raise JobError("The tasks of a job array all get the same ranks and cores, so --sweep cannot change those.")
    components = _components(request, jobs)
    if request.sweep and components[1:]:
        raise JobError("Slurm has no arrays of heterogeneous jobs. Write one script for each value, with --set.")

    name = re.sub(r"[^\w.-]", "_", request.job.stem, flags=re.ASCII)
    first = [f"--job-name={name}", *[f"--array=0-{len(trials) - 1}"] * bool(request.sweep)]
    first += ["--requeue"] * request.preemptible + ["--open-mode=append"]
    first.append(f"--signal=USR1@{min(_SECONDS_TO_SAVE, max(1, (request.seconds or 2**31) // 4))}")
    components[0][:0] = first
    lines = ["#!/bin/bash", f"# Trains with {Roles.of_all(jobs)}. Written by:", f"#   {_origin(request)}"]
    lines.append("\n#SBATCH hetjob\n".join("\n".join(f"#SBATCH {each}" for each in part) for part in components))
    lines += ["", "# Load your site's modules here."]
    if not request.portable:
        lines.append(f"cd {_quoted(Path.cwd())} || exit")
    lines += [*_run_folder(request, trials), ""]
    if any(option.startswith("--ntasks-per-node") for option in components[0]):
        lines += [
            "# Only the allocation needs this limit, which srun may warn of.",
            'unset "${!SLURM_NTASKS_PER_NODE@}"',
        ]
    lines += _launch(request, jobs, len(components))
    if request.preemptible:
        lines += [
            "status=$?",
            "",
            f"# {Stopped.exit_status} says that a signal has stopped the run, and that it has a checkpoint.",
            f'if [ "$status" -eq {Stopped.exit_status} ]; then',
            '    scontrol requeue "$SLURM_JOB_ID"',
            "fi",
            'exit "$status"',
        ]
    return "\n".join(lines)


def _threads(jobs: Sequence[Job]) -> int:
    return max(job.layout.threads or 1 for job in jobs)


def _components(request: Request, jobs: Sequence[Job]) -> list[list[str]]:
    """The options of each part of the allocation. Slurm numbers the ranks in this order, as the layout does."""
    workers = [group for job in jobs for group in job.layout.workers]
    if request.gpu_partition and not workers:
        raise JobError("--gpu-partition is for the workers, and the layout has none. Add [[layout.workers]].")
    has_gpus = any(group.device == "gpu" for group in workers)
    places: list[bool] = []
    for layout in (job.layout for job in jobs):
        places += [False] * (layout.trainers + layout.pservers)
        # CPU workers stand in for GPU workers where there are none, so that an allocation can be tried without GPUs.
        for group in layout.workers:
            places += [group.device == "gpu" or bool(request.gpu_partition and not has_gpus)] * group.ranks
    components: list[list[str]] = []
    for is_apart, ranks in itertools.groupby(places):
        count, partition = len(list(ranks)), (is_apart and request.gpu_partition) or request.partition
        options = [f"--partition={partition}"] * bool(partition) + [f"--time={request.time}"] * bool(request.time)
        options += [f"--ntasks={count}", f"--cpus-per-task={_threads(jobs)}"]
        options += ["--gpus-per-task=1"] * (is_apart and has_gpus)
        components.append(options if components else options + _spread(request, jobs, count))
    return components


def _spread(request: Request, jobs: Sequence[Job], ranks: int) -> list[str]:
    """The pservers' ranks follow each other, so dealing ranks out like cards gives each node its share of them."""
    needed = -(-ranks * _threads(jobs) // _CORES_PER_NODE)
    nodes = request.nodes or min(ranks, max(needed, min(sum(job.layout.pservers for job in jobs), 2)))
    if nodes > ranks:
        raise JobError(f"--nodes {nodes} is more than the {ranks} that the layout's CPU ranks can use.")
    # Without a limit for each node, Slurm fills the first one and leaves a single rank to each of the others.
    return [f"--nodes={nodes}", *[f"--ntasks-per-node={-(-ranks // nodes)}", "--distribution=cyclic"] * (nodes > 1)]


def _run_folder(request: Request, trials: Sequence[Sequence[str]]) -> list[str]:
    folder = _quoted((request.out or Path("runs", request.job.stem)).expanduser())
    if not request.sweep:
        return [f"run={folder}"]
    cases = [f"    {number}) trial=({_sets(trial)}) ;;" for number, trial in enumerate(trials)]
    other = '    *) echo "error: the sweep has no task $SLURM_ARRAY_TASK_ID" >&2; exit 2 ;;'
    return [f'run={folder}/"$SLURM_ARRAY_TASK_ID"', 'case "$SLURM_ARRAY_TASK_ID" in', *cases, other, "esac"]


def _launch(request: Request, jobs: Sequence[Job], components: int) -> list[str]:
    job = jobs[0]
    mpi = request.mpi or (library.srun_option() if jobs[1:] or job.layout.ranks > 1 else "none")
    srun = f"srun --mpi={mpi} --kill-on-bad-exit=1 --cpus-per-task={_threads(jobs)}"
    if components > 1:
        srun += f" --het-group={','.join(map(str, range(components)))}"
    assignments = list(request.assignments)
    if request.preemptible and not (job.checkpoint.every_steps or job.checkpoint.every_minutes):
        assignments.append(f"checkpoint.every_minutes={_MINUTES_BETWEEN_CHECKPOINTS}")  # A node may go unannounced.
    program = "mpips" if request.portable else f"{_quoted(sys.executable)} -P -m mpips"
    words = [program, "train", _quoted(request.job), '--out "$run" --resume', _sets(assignments)]
    words += [f"--party={request.party}"] * bool(request.party)
    words += ['"${trial[@]}"'] * bool(request.sweep) + ['"$@"']
    return [
        "# --mpi=pmi2 goes with MPICH, and --mpi=pmix with Open MPI. The script's own arguments go to mpips train.",
        f"{srun} \\",
        "    " + " ".join(filter(None, words)),
    ]


def _origin(request: Request) -> str:
    """The command, on one line whatever its words hold."""
    words = ["mpips", "slurm", str(request.job)]
    for key in ("out", "partition", "gpu_partition", "time", "nodes", "mpi", "preemptible", "portable", "party"):
        if value := getattr(request, key):
            words += [f"--{key.replace('_', '-')}", *[str(value)] * (value is not True)]
    for option, values in (("--set", request.assignments), ("--sweep", request.sweep)):
        words += [word for value in values for word in (option, value)]
    return "".join(character if character.isprintable() else "?" for character in shlex.join(words))


def _sets(assignments: Sequence[str]) -> str:
    return " ".join(f"--set {shlex.quote(assignment)}" for assignment in assignments)


def _quoted(path: Path | str) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
