"""What a user asks of `mpips slurm`, and the checks that make it safe to put into a script."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mpips.errors import JobError

# A #SBATCH line is not shell and has quoting rules of its own, so only text that needs no quoting goes into one.
_NAME = re.compile(r"[\w.,+-]+", re.ASCII)
_TIME = re.compile(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})")
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", re.DOTALL)


@dataclass(frozen=True)
class Request:
    job: Path
    out: Path | None = None
    assignments: Sequence[str] = ()
    sweep: Sequence[str] = ()
    partition: str | None = None
    gpu_partition: str | None = None
    time: str | None = None
    nodes: int | None = None
    mpi: str | None = None
    preemptible: bool = False
    portable: bool = False
    party: str | None = None

    def __post_init__(self) -> None:
        for option, name in (("partition", self.partition), ("gpu-partition", self.gpu_partition), ("mpi", self.mpi)):
            if name is not None and not _NAME.fullmatch(name):
                raise JobError(f"--{option} {name!r}: a name has only letters, digits and . _ + -")
        if self.time is not None and not _TIME.fullmatch(self.time):
            raise JobError(f"--time {self.time!r}: give MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS.")

    @property
    def seconds(self) -> int | None:
        """The time limit. Slurm takes 0 for none."""
        if not (found := _TIME.fullmatch(self.time or "")):
            return None
        numbers = [int(number) for number in found[2].split(":")]
        units = (3600, 60, 1) if found[1] or len(numbers) == 3 else (60, 1)
        return 86400 * int(found[1] or 0) + sum(n * unit for n, unit in zip(numbers, units, strict=False)) or None

    def trials(self) -> list[tuple[str, ...]]:
        """Each combination of the swept values, as assignments. Without a sweep, one that is empty."""
        axes = {}
        for sweep in self.sweep:
            key, _, text = (part.strip() for part in sweep.partition("="))
            if not (key and all(values := _split(text))):
                raise JobError(f'--sweep {sweep}: expected KEY=VALUE,VALUE, such as "optimizer.dense.lr=0.001,0.01".')
            if key in axes:
                raise JobError(f"--sweep names {key} twice. Give all its values at once, with commas.")
            axes[key] = [f"{key}={value}" for value in values]
        return list(itertools.product(*axes.values()))


def _split(text: str) -> list[str]:
    """At the commas that are outside TOML's brackets and strings."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]
