"""The public functions, and what the commands call. `mpips.driver` does the work."""

import contextlib
import os
import signal
from pathlib import Path
from typing import Any

import numpy as np

from mpips.comm import signals
from mpips.comm.world import World
from mpips.driver import default_label, train_task, training
from mpips.driver.jobs import jobs_of
from mpips.driver.saved import breakdown, embeddings, scoring
from mpips.driver.saved.parameters import read_parameters
from mpips.driver.saved.saved_model import Overrides, SavedRun
from mpips.driver.saved.score_task import DataSource
from mpips.job import loading
from mpips.plan.description.types import Description
from mpips.results import export


def train(
    job: loading.JobSource,
    out: str | os.PathLike[str] | None = None,
    overrides: Overrides = None,
    *,
    resume: bool = False,
    restarts: int = 0,
    party: str | None = None,
) -> "Run":
    """Train a job, given as a TOML file's path or as a dict, and write the run to the folder `out`.

    `overrides` maps dotted keys to values, as `--set` does. With `resume`, training goes on from the folder's newest
    whole checkpoint, if it has one. After a rank fails, training is resumed up to `restarts` times.
    With `party`, only that party of a federation runs here, and it connects to the other parties over TLS.

    Under mpirun or srun, every rank makes this call. Otherwise the call starts the ranks that the layout asks for.
    A mistake raises JobError. A failure, or a stop on a signal, raises RunError.
    """
    with signals.stopping_on(signal.SIGUSR1), World.launched() as world:
        return train_in(world, job, out, overrides, resume=resume, restarts=restarts, party=party)


def train_in(
    world: World,
    job: loading.JobSource,
    out: str | os.PathLike[str] | None,
    overrides: Overrides,
    *,
    resume: bool = False,
    restarts: int = 0,
    party: str | None = None,
) -> "Run":
    """Like `train`, in a world that the caller has made. All its ranks call this together."""
    folder = training.train(world, job, out, overrides, resume=resume, restarts=restarts, party=party)
    return world.together(lambda: Run(folder, party), "the run")


def prepare(job: loading.JobSource, overrides: Overrides = None, party: str | None = None) -> dict[str, int]:
    """Fill the data cache, and count the rows of each part. Under a launcher, any number of ranks share the files."""
    with World.launched() as world:
        return training.prepare(world, job, overrides, party)


def plan(job: loading.JobSource, overrides: Overrides = None) -> train_task.PlannedJob:
    """Do all that happens before a rank starts, for a job without parties. Return the job, its data and its plan."""
    return train_task.plan(default_label.settled(loading.load(job, overrides)))


def describe(job: loading.JobSource, overrides: Overrides = None, party: str | None = None) -> Description:
    """Return what `mpips plan` shows. For a federation, that is each party's plan and what crosses between parties."""
    loaded = loading.load_all(job, overrides, party)
    return jobs_of([default_label.settled(each) for each in loaded]).describe()


class Run:
    """A run's folder, or one checkpoint's. It needs neither the training data nor the model's source.

    For a federation's run, it has the parties that the folder holds, or only `party`.
    """

    def __init__(self, path: str | os.PathLike[str], party: str | None = None) -> None:
        self.path = Path(path).absolute()
        self._saved = SavedRun(self.path, party)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json. For a checkpoint, or a run that has not ended, what the checkpoint knows."""
        return self._saved.summary()

    @property
    def labels(self) -> list[str]:
        """The labels that the model scores, in the order of `predict`'s columns. A party without the label has none."""
        return list(self._saved.labels)

    @property
    def vectors(self) -> list[str]:
        """The names of the model's vectors, which `predict` takes as `output`."""
        return list(self._saved.main.graph.vectors)

    @property
    def parties(self) -> list[str]:
        """The names of all parties of the federation, or none if the run is not a federation's."""
        return self._saved.party_names

    def evaluate(
        self, data: DataSource, overrides: Overrides = None, *, by: str | None = None, importance: bool = False
    ) -> dict[str, Any]:
        """Return the metrics, by label if there are several labels.

        `data` is files, a DataFrame or an Arrow table, or a dict of those by party.
        With `by`, the key "by" has the metrics for each value of that column, the worst calibrated first.
        With `importance`, that key says for each column how much worse `train.monitor` gets when it is shuffled.
        Both are also kept in the run's folder, for its report.
        """
        asked = breakdown.Breakdown(by, importance)
        with (
            scoring.world_for(self._saved, overrides) as world,
            scoring.evaluating(world, self._saved, data, overrides, asked) as evaluation,
        ):
            return evaluation.metrics

    def predict(self, data: DataSource, overrides: Overrides = None, *, output: str | None = None) -> np.ndarray:
        """Return each row's score, in input order: [rows], or [rows, labels] if there are several labels.

        In a federation, a row whose key another party lacks gets NaN.
        With `output`, return that vector as [rows, width]. Then `data` needs only the columns that it depends on.
        """
        if output is not None:
            narrowed = self._saved.for_vector(output, overrides)
            with scoring.world_for(narrowed, overrides) as world:
                return scoring.vectors_array(world, narrowed, data, overrides)
        with scoring.world_for(self._saved, overrides) as world:
            return scoring.predict_array(world, self._saved, data, overrides)

    def parameters(self) -> dict[str, np.ndarray]:
        """Return the dense parameters by name. Those of `nn.from_torch` have their module's shapes."""
        return read_parameters(self._saved)

    def embeddings(self, table: str, keys: object = None) -> tuple[np.ndarray, np.ndarray]:
        """Return a table's ids and their rows, sorted by id.

        With `keys`, which are values as they appear in the data, return their ids and rows. Unknown values get zeros.
        """
        if keys is None:
            return embeddings.read_table(self._saved, table)
        return embeddings.look_up(self._saved, table, keys)

    def export(self, out: str | os.PathLike[str], *, since: str | os.PathLike[str] | None = None) -> None:
        """Write the model into a new or empty folder, as files that can be served without mpips.

        Of a federation's model, it writes the part of this run's one party.
        With `since`, which is a run, a checkpoint or an earlier export, it writes a delta against that model.
        Under mpirun or srun, every rank makes this call, and the first rank writes.
        """
        export.refuse_several_parts([model.folder for model in self._saved.models])
        checkpoint = self._saved.main.checkpoint.folder
        old = None if since is None else Path(since)
        with World.launched() as world:
            world.from_first(lambda: export.export(checkpoint, Path(out), since=old), "the export")


def score_in(
    world: World, run: Run, source: DataSource, overrides: Overrides, *, predict: bool
) -> contextlib.AbstractContextManager[scoring.Prediction | scoring.Evaluation]:
    """Score in a world that the caller has made. The context gives the scores or the metrics, and the rows scored."""
    if predict:
        return scoring.predicting(world, run._saved, source, overrides)
    return scoring.evaluating(world, run._saved, source, overrides)


def measure(
    run: Run, source: DataSource, overrides: Overrides, *, by: str | None = None, importance: bool = False
) -> dict[str, Any]:
    """Like `Run.evaluate`, but the ranks of a launcher must fit the layout."""
    asked = breakdown.Breakdown(by, importance)
    with World.launched() as world, scoring.evaluating(world, run._saved, source, overrides, asked) as evaluation:
        return evaluation.metrics


def importance_metric(run: Run, overrides: Overrides) -> str:
    """Return the name of the metric that the run's importances are measured in."""
    return breakdown.importance_metric(run._saved, overrides)


def write_predictions(
    run: Run, source: DataSource, overrides: Overrides, path: Path | None, output: str | None = None
) -> int:
    """Write each row's score, or its vector `output`, to `path`, and return the number of rows.

    Only a party without the label needs no `path`, since it sees no score.
    """
    if output is not None:
        return scoring.vectors_to_file(run._saved.for_vector(output, overrides), source, overrides, path)
    return scoring.predict_to_file(run._saved, source, overrides, path)
