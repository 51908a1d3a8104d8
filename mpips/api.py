"""The public functions, and what the commands call."""

import contextlib
import dataclasses
import itertools
import logging
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mpips import data
from mpips.checkpoint import folders
from mpips.comm import library, signals
from mpips.comm.world import World
from mpips.errors import JobError, RankError
from mpips.job import loading
from mpips.job.settings import Job
from mpips.launch import mpiexec
from mpips.plan.planner import Plan
from mpips.plan.roles import Roles
from mpips.runtime import preparing, records, tasks
from mpips.runtime.scoring import Scores

JobSource = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | None

log = logging.getLogger("mpips")


def train(
    job: JobSource,
    out: str | os.PathLike[str] | None = None,
    overrides: Overrides = None,
    *,
    resume: bool = False,
    restarts: int = 0,
) -> "Run":
    """Trains a job, given as a TOML file's path or as a dict, and writes the run to the folder `out`.

    `overrides` maps dotted keys to values, as `--set` does. With `resume`, goes on from the folder's newest
    whole checkpoint, if it has one; after a rank fails, that is done up to `restarts` times. Under mpirun or
    srun, every rank makes this call; otherwise it starts the ranks that the layout asks for.
    A mistake raises JobError. A failure, or a stop on a signal, raises RunError.
    """
    with signals.stopping_on(signal.SIGUSR1), World.launched() as world:
        return train_in(world, job, out, overrides, resume=resume, restarts=restarts)


def train_in(
    world: World,
    job: JobSource,
    out: str | os.PathLike[str] | None,
    overrides: Overrides,
    *,
    resume: bool = False,
    restarts: int = 0,
) -> "Run":
    loaded = world.together(lambda: _fitting(loading.load(job, overrides), world, restarts), "the job")
    run = world.from_first(lambda: _run_folder(job, out, resume=resume), "the run's folder")
    _share_parsing(world, loaded)
    task = world.from_first(lambda: preparing.training_task(loaded, run, resume=resume), "the data")
    if task and loaded.layout.ranks == world.size and not restarts:
        tasks.perform(task, world, lambda scores: None)
    elif task:
        _launch_training(task, Roles.of(loaded.layout), restarts)
    return world.together(lambda: Run(run), "the run")


def _launch_training(task: tasks.Train, roles: Roles, restarts: int) -> None:
    try:
        with signals.stopping_on(*signals.ALL):
            for restart in itertools.count(1):
                try:
                    return mpiexec.launch(
                        "mpips.runtime", task, roles.size, name=roles.name, on_scores=lambda scores: None
                    )
                except RankError as error:
                    if restart > restarts or signals.stop_requested.is_set():
                        raise
                    log.warning(f"{error} Restart {restart} of {restarts}.")
                    task = dataclasses.replace(task, resume=True)
    finally:
        signals.stop_requested.clear()


def prepare(job: JobSource, overrides: Overrides = None) -> data.Prepared:
    """Fills the data cache. Under a launcher, any number of ranks share the files."""
    with World.launched() as world:
        loaded = world.together(lambda: loading.load(job, overrides), "the job")
        _share_parsing(world, loaded)
        return world.from_first(lambda: preparing.read_data(loaded), "the data")


def plan(job: JobSource, overrides: Overrides = None) -> tuple[Job, data.Prepared, Plan]:
    """All that happens before a rank starts."""
    return preparing.plan(loading.load(job, overrides))


class Run:
    """A run's folder, or one checkpoint's. It needs neither the training data nor the model's source."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._checkpoint = folders.model_of(self.path)
        self._transforms = data.Transforms.from_json(self._checkpoint.header.transforms)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        """summary.json; for a checkpoint, or a run that has not ended, what the checkpoint knows."""
        if summary := records.read_summary(self.path):
            return summary
        progress = self._checkpoint.header.progress
        known = {key: getattr(progress, key) for key in ("best_step", "model_step", "samples", "valid")}
        return {"status": "checkpoint", "steps": progress.step} | known

    def evaluate(self, data: Any, overrides: Overrides = None) -> dict[str, Any]:
        """The metrics on files, a DataFrame or an Arrow table; by label, if there are several."""
        with self._world(overrides) as world, score_in(world, self, data, overrides, predict=False) as (metrics, _):
            return metrics

    def predict(self, data: Any, overrides: Overrides = None) -> np.ndarray:
        """Each row's score, in input order: [rows], or [rows, labels] with several labels."""
        with self._world(overrides) as world, score_in(world, self, data, overrides, predict=True) as (scores, _):
            by_label = world.broadcast(np.array(scores), "the scores")
        return by_label[0] if len(by_label) == 1 else np.ascontiguousarray(by_label.T)

    def embeddings(self, table: str, keys: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """A table's ids and rows, sorted by id; or those of `keys`, values as in the data, with zeros if unknown."""
        chunks = self._checkpoint.table(table)
        if keys is None:
            ids, weights = (np.concatenate(column) for column in zip(*chunks, strict=True))
            order = np.argsort(ids)
            return ids[order], weights[order]
        from mpips.data.parsing.ids import ids_of  # Imports pyarrow.

        wanted, found = ids_of(keys, self._transforms), None
        for ids, weights in chunks:
            found = np.zeros((len(wanted), weights.shape[1]), weights.dtype) if found is None else found
            if len(ids):
                order = np.argsort(ids)
                nearest = order[np.minimum(np.searchsorted(ids[order], wanted), len(ids) - 1)]
                hits = ids[nearest] == wanted
                found[hits] = weights[nearest[hits]]
        assert found is not None
        return wanted, found

    def _world(self, overrides: Overrides) -> World:
        """Without a layout each caller works alone, so under mpirun any one rank may call."""
        return World.launched() if _scoring_job(self, overrides)[0].layout.ranks > 1 else World()


@contextlib.contextmanager
def score_in(world: World, run: Run, source: Any, overrides: Overrides, *, predict: bool) -> Iterator[Any]:
    """Gives the metrics, or on rank 0 the scores as [labels, rows] in a temporary file; and the rows."""
    job, parsing = world.together(lambda: _scoring_job(run, overrides), "the job")
    world.together(lambda: _fitting(job, world), "the job")
    labels, header = run._transforms.schema.labels, run._checkpoint.header
    with contextlib.ExitStack() as stack:

        def read() -> tuple[data.RowSet, str]:
            # Ranks on other nodes are far likelier to see the working directory than this node's /tmp.
            scratch = tempfile.TemporaryDirectory(prefix=".mpips-", dir="." if world.size > 1 else None)
            folder = str(Path(stack.enter_context(scratch)).absolute())
            cache = Path(parsing.pop("cache", folder)).absolute()
            options = {"cache": cache, "labels": not predict, "notify": log.info, "overrides": parsing}
            return data.prepare_like(run._transforms, source, **options), folder  # type: ignore[arg-type]

        rows, folder = world.from_first(read, "the data")
        scores: np.ndarray = np.empty((len(labels), 0))
        if predict and rows.rows and not world.rank:
            scores = np.memmap(Path(folder, "scores"), np.float64, "w+", shape=(len(labels), rows.rows))

        def keep(runs: Scores) -> None:
            for first, values in runs:
                scores[:, first : first + values.shape[1]] = values

        task = tasks.Score(job.as_dict(), header.graph, run._transforms, run._checkpoint.folder, rows, predict)
        metrics = _perform(task, world, keep) if rows.rows else None
        yield scores if predict else metrics, rows


def measure(run: Run, source: Any, overrides: Overrides) -> dict[str, Any]:
    """Like `Run.evaluate`, but the ranks of a launcher must fit the layout."""
    with World.launched() as world, score_in(world, run, source, overrides, predict=False) as (metrics, _):
        return metrics


def write_predictions(run: Run, source: Any, overrides: Overrides, path: Path) -> int:
    """Returns the number of rows."""
    from mpips.data import scores as writer  # Imports pyarrow.

    labels = run._transforms.schema.labels
    names = ["score"] if len(labels) == 1 else [f"score_{label}" for label in labels]
    with World.launched() as world, score_in(world, run, source, overrides, predict=True) as (scores, rows):
        columns = dict(zip(names, scores, strict=True))
        world.watch.timeout = float("inf")
        world.from_first(lambda: writer.write(path, columns, rows, run._transforms), "the scores")
        return rows.rows


def _scoring_job(run: Run, overrides: Overrides) -> tuple[Job, dict[str, Any]]:
    """The saved job on one rank, with the overrides; and those of them that say how to read the data."""
    changes = loading.flatten(overrides or {})
    parsing = {".".join(path[1:]): changes.pop(path) for path in list(changes) if path[0] == "data"}
    for path in changes:
        if path[0] != "layout" and path not in (("train", "batch_size"), ("train", "timeout")):
            raise JobError(
                f"{'.'.join(path)} cannot be set for a trained model. Only the layout, train.batch_size, "
                "train.timeout and how the data is parsed can."
            )
    saved: dict[str, Any] = run._checkpoint.header.job | {"layout": {}}
    changes["train", "mode"] = "sync"  # Scoring changes nothing, so it has no use for pservers that take pushes.
    return loading.validate(Job, loading.override(saved, changes), "the job"), parsing


def _fitting(job: Job, world: World, restarts: int = 0) -> Job:
    if restarts and library.launched_ranks():
        raise JobError("--restarts needs mpips to start the ranks. Under mpirun or srun, launch again with --resume.")
    launched = world.size if world.size > 1 else library.launched_ranks() if job.layout.ranks > 1 else None
    if launched not in (None, job.layout.ranks):
        raise JobError(
            f"The launcher started {launched} rank{'s' * (launched != 1)}, but the layout ({Roles.of(job.layout)}) "
            f"needs {job.layout.ranks}. Launch with -n {job.layout.ranks}, or change [layout]."
        )
    return job


def _run_folder(job: JobSource, out: str | os.PathLike[str] | None, *, resume: bool) -> Path:
    if out is None and isinstance(job, Mapping):
        if resume:
            raise JobError("To resume a job that is given as a dict, say which run with `out`.")
        out = next(path for n in itertools.count(1) if not (path := Path("runs", f"run-{n}")).exists())
    run = Path("runs", Path(str(job)).stem) if out is None else Path(out).expanduser()
    if not (resume and ((run / "metrics.jsonl").exists() or folders.steps_in(run))):
        records.check_unused(run)
    return run.absolute()


def _share_parsing(world: World, job: Job) -> None:
    if world.size > 1:
        world.together(lambda: data.fill_cache(job.data, share=(world.rank, world.size), notify=log.info), "the data")


def _perform(task: tasks.Score, world: World, keep: Callable[[Scores], None]) -> Any:
    job = Job.model_validate(task.job)
    if job.layout.ranks == world.size:
        return tasks.perform(task, world, keep)
    roles = Roles.of(job.layout)
    return mpiexec.launch("mpips.runtime", task, roles.size, name=roles.name, on_scores=keep)
