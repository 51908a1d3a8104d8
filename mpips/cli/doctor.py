"""Says what a machine offers mpips, and tries a small job on it."""

import contextlib
import json
import logging
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

import mpips
from mpips import api
from mpips.comm import library, staging
from mpips.comm.world import World
from mpips.errors import Error, JobError, RunError
from mpips.job.settings import Layout
from mpips.kernels.gpu.discovery import gpu_names
from mpips.launch import mpiexec
from mpips.plan.roles import Roles
from mpips.runtime import cores

_SECONDS = 60
_STEPS, _BATCH_SIZE = 8, 64


def examine(say: Callable[[str], None]) -> None:
    """Raises RunError after the report if something is broken. Having no GPU is not."""
    broken = []

    def check(title: str, look: Callable[[], str], *, needed: bool = True) -> bool:
        try:
            say(f"{title:<12}{look()}")
        except Error as error:
            say(f"{title:<12}{'FAILED' if needed else 'none'}: {error}")
            broken.extend([title] * needed)
            return False
        return True

    say(f"{'mpips':<12}{mpips.__version__}, on Python {platform.python_version()} and NumPy {np.__version__}")
    has_mpi = check("MPI", _library) and check("Launcher", _launcher)
    with World.launched() as world:
        if has_mpi:
            check("CUDA-aware", lambda: _awareness(world))
        # GPU ranks come last, so under a launcher the last rank's GPUs are the ones that matter.
        has_gpu = check("GPUs", lambda: _gpus(world), needed=False)
        check("Threads", _threads)
        with _quiet(), _shared_folder(world) as folder:
            trial = _Trial(world, folder)
            ranks = library.launched_ranks() or (3 if has_mpi else 1)
            if check("CPU job", lambda: trial.run(ranks, "cpu")) and has_gpu and ranks > 1:
                check("GPU job", lambda: trial.run(ranks, "gpu"))
    if broken:
        raise RunError(f"These checks failed: {', '.join(broken)}.")


def _library() -> str:
    name, version = library.load(initialize=False).get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def _launcher() -> str:
    if ranks := library.launched_ranks():
        return f"started by one, on {ranks} rank{'s' * (ranks > 1)}"
    return " ".join(mpiexec.command(1)[:-2])


def _awareness(world: World) -> str:
    aware = _from_last(world, staging.cuda_aware) if library.launched_ranks() else _ask_one_rank()
    return "yes: GPU buffers go to MPI directly" if aware else "no: GPU buffers go through pinned host memory"


def _ask_one_rank() -> bool:
    """Asking initializes MPI, after which this process might be unable to launch ranks."""
    question = "from mpips.comm import staging; print('aware:', staging.cuda_aware())"
    command, home = [*mpiexec.command(1), sys.executable, "-c", question], Path(mpips.__file__).parents[1]
    with subprocess.Popen(
        command, cwd=home, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            printed, _ = process.communicate(timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()  # Killing Open MPI's launcher would leave its rank alive.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(2)
            process.kill()
            raise RunError(f"MPI did not start within {_SECONDS} s.") from None
    if process.returncode:
        raise RunError(f"MPI did not start: mpiexec exited with status {process.returncode}.\n{printed[-1000:]}")
    return "aware: True" in printed


def _from_last(world: World, look: Callable[[], Any]) -> Any:
    found = world.together(lambda: look() if world.rank == world.size - 1 else None, "the report")
    return world.broadcast(world.gather(found, "the report"), "the report")[-1]


def _gpus(world: World) -> str:
    return ", ".join(f"{number}: {name}" for number, name in enumerate(_from_last(world, gpu_names)))


def _threads() -> str:
    count = len(cores.available()[1])
    pools = [f"{each['internal_api']} {each['version']}" for each in threadpool_info() if each["user_api"] == "blas"]
    blas = ", ".join(pools) or "unknown"
    threads = cores.default_threads(cores.shares([cores.available()])[0])
    return f"{threads} for a lone rank, on {count} core{'s' * (count > 1)}; BLAS: {blas}"


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


@contextlib.contextmanager
def _shared_folder(world: World) -> Iterator[Path]:
    """With the trial's rows in it. Ranks on other nodes are likelier to see the working directory than /tmp."""
    with contextlib.ExitStack() as stack:

        def create() -> Path:
            try:
                made = tempfile.TemporaryDirectory(prefix=".mpips-", dir="." if world.size > 1 else None)
            except OSError as error:
                raise JobError(f"Cannot create a folder for the trial job: {error.strerror}.") from None
            folder = Path(stack.enter_context(made)).absolute()
            rows = (f"{n % 7 < 3:d},{n % 11 / 2},i{n % 7}\n" for n in range(_STEPS * _BATCH_SIZE))
            (folder / "rows.csv").write_text("label,price,item\n" + "".join(rows))
            return folder

        yield world.from_first(create, "the trial's rows")
        world.together(lambda: None, "the trial's end")


class _Trial:
    """A small job, whose losses on any layout must be those of one rank."""

    def __init__(self, world: World, folder: Path) -> None:
        self._world, self._folder = world, folder
        self._expected: list[float] = []

    def run(self, ranks: int, device: str) -> str:
        world = self._world
        self._expected = self._expected or world.from_first(lambda: self._train(World(), "alone", {})[0], "one rank")
        layout: dict[str, Any] = {}
        if ranks > 1:
            pservers = int(ranks > 2)
            workers = [{"device": device, "blocks": ["tower"]}]
            layout = {"trainers": ranks - pservers - 1, "pservers": pservers, "workers": workers}
        losses, roles = self._train(world, device, layout)
        if not (error := np.abs(np.subtract(losses, self._expected)).max()) <= 1e-9:
            raise RunError(f"With {roles}, the losses differ from one rank's by up to {error:.2g}.")
        return f"ok: {roles} trained {len(losses)} steps" + " to the losses of one rank" * (ranks > 1)

    def _train(self, world: World, name: str, layout: dict[str, Any]) -> tuple[list[float], Roles]:
        data = {"train": str(self._folder / "rows.csv"), "cache": str(self._folder / "cache"), "label": "label"}
        job = {
            "data": data | {"dense": ["price"], "sparse": ["item"]},
            "train": {"batch_size": _BATCH_SIZE, "group_rows": 1, "dtype": "float64", "log_every": 1},
            "layout": layout,
        }
        run = api.train_in(world, job, self._folder / name, {"train.timeout": _SECONDS})
        lines = (run.path / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line)["loss"] for line in lines], Roles.of(Layout.model_validate(layout))
