"""What the contestants train. The peers import this in environments of their own, so it needs only NumPy."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from benchmarks import workload as ctr_dnn
from benchmarks.workload import BATCH, DIM, TEST_ROWS, TOWERS, TRAIN_ROWS, WORK, Slot


@dataclass(frozen=True)
class Rows:
    """A folder with train.tsv and test.tsv, and perhaps the same rows as arrays in train.npz and test.npz."""

    folder: Path
    train_rows: int
    lengths: list[int]
    """For each slot, the ids in a row."""
    table_rows: list[int] | None
    """For each slot, the rows of the table that the arrays' ids point into. None if there are no arrays."""


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    rows: Rows
    model: str
    hidden: list[int]
    bottom: list[int] | None = None
    """The widths of `dlrm`'s MLP on the numbers."""
    timed_passes: int = 1
    """In each round."""

    @property
    def from_text(self) -> bool:
        """Whether all is timed, from the command's start through parsing and one pass to the checkpoint."""
        return self.rows.table_rows is None

    def job(self, layout: dict, **train: object) -> dict:
        """Return the job for mpips."""
        settings: dict[str, object] = {"epochs": 1 + self.timed_passes, "log_every": self.rows.train_rows // BATCH}
        if self.from_text:
            settings |= {"epochs": 1, "shuffle": False}
        job = ctr_dnn.job("small", layout, **settings | train)

        job["model"] = {"name": self.model, "embedding_dim": DIM, "hidden": self.hidden}
        if self.bottom:
            job["model"]["bottom"] = self.bottom

        job["data"]["train"] = str(self.rows.folder / "train.tsv")
        lists = [f"C{number}" for number, length in enumerate(self.rows.lengths, 1) if length > 1]
        if lists:
            job["data"] |= {"format": "criteo", "lists": lists}
        return job

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> "Workload":
        fields = json.loads(text)
        rows = fields["rows"] | {"folder": Path(fields["rows"]["folder"])}
        return cls(**fields | {"rows": Rows(**rows)})


_MILLION = 1_000_000
_SLOTS = {
    "ctr-dnn": ctr_dnn.SLOTS,
    # The five largest slots hold lists, which makes 121 ids in a row.
    "lists": [Slot(_MILLION, length=20) if slot.size == _MILLION else slot for slot in ctr_dnn.SLOTS],
    # All ids are equally likely. An id comes about once in a pass, and 99.7% of a step's ids are distinct.
    "rare": [Slot(200_000, zipf_exponent=0) for _ in ctr_dnn.SLOTS],
}


def _drawn(name: str) -> Rows:
    slots = _SLOTS[name]
    return Rows(WORK / name, TRAIN_ROWS, [slot.length for slot in slots], [slot.size + 1 for slot in slots])


CLICKS = _drawn("ctr-dnn")
TEXT = Rows(WORK / "text", 2000 * BATCH, CLICKS.lengths, table_rows=None)

_ALL = [
    Workload("small", "ctr-dnn, small tower", CLICKS, "dnn", TOWERS["small"], timed_passes=3),
    Workload("large", "ctr-dnn, large tower", CLICKS, "dnn", TOWERS["large"]),
    # The widths of jobs/criteo.toml.
    Workload("deepfm", "DeepFM", CLICKS, "deepfm", [256, 128]),
    # The widths that DLRM's authors use for Criteo's Kaggle data.
    Workload("dlrm", "DLRM", CLICKS, "dlrm", [512, 256], bottom=[512, 256, 64]),
    Workload("lists", "lists of 20 ids", _drawn("lists"), "dnn", TOWERS["small"]),
    Workload("rare", "ids that seldom repeat", _drawn("rare"), "dnn", TOWERS["small"]),
    Workload("text", "one pass, from TSV to checkpoint", TEXT, "dnn", TOWERS["small"]),
]
WORKLOADS = {workload.name: workload for workload in _ALL}


def ensure_data(workload: Workload) -> None:
    """Write the workload's made-up rows, unless they are there."""
    folder = workload.rows.folder
    if (folder / "test.tsv").exists():
        return
    if not workload.from_text:
        ctr_dnn.ensure_data(folder, _SLOTS[folder.name])
        return

    from mpips.data import synth

    folder.mkdir(parents=True, exist_ok=True)
    synth.write(folder / "train.tsv", workload.rows.train_rows, seed=1)
    synth.write(folder / "test.tsv", TEST_ROWS, seed=2)
