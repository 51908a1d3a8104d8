"""The `ctr-dnn` workload: 26 Zipf id slots and 13 counts, embeddings of 16, an MLP, log loss and Adagrad.

Needs only NumPy, since the peers import it in environments of their own.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

WORK = Path(__file__).parent / ".work"
DATA = WORK / "ctr-dnn"

_CRITEO = "1460 583 10131227 2202608 305 24 12517 633 3 93145 5683 8351593 3194 27 14992 5461306 10 5652 2173 4"
_CRITEO += " 7046547 18 15 286181 105 142572"
CARDINALITIES = [min(int(size), 1_000_000) for size in _CRITEO.split()]
_OFTEN_EMPTY = (18, 19, 21, 24, 25)

TOWERS = {"small": [64, 32], "large": [400, 400, 400], "deep": [400, 400, 400, 400]}
COUNTS = 13
DIM = 16
BATCH = 1024
SPARSE_LR = 0.05
DENSE_LR = 0.01
TRAIN_ROWS = 200 * BATCH
TEST_ROWS = 50 * BATCH
PASSES = 4
"""The first makes the tables' rows, and the others are timed."""


class Slot(NamedTuple):
    """How one id column is drawn. Its ids are 1 to `size`, and 0 stands for an empty field."""

    size: int
    empty_share: float = 0.0
    zipf_exponent: float = 1.1
    length: int = 1
    """The ids in each row."""


SLOTS = [Slot(size, 0.25 if number in _OFTEN_EMPTY else 0.02) for number, size in enumerate(CARDINALITIES)]


def ensure_data(folder: Path = DATA, slots: Sequence[Slot] = SLOTS) -> None:
    """Write the same made-up rows as Criteo TSV, and as arrays for the peers."""
    if (folder / "test.tsv").exists():
        return
    rng = np.random.default_rng(1)
    rows = TRAIN_ROWS + TEST_ROWS
    logits = np.zeros(rows)
    ids_by_slot = []
    for slot in slots:
        ids = _draw_ids(rng, slot, rows)
        effects = rng.normal(0, 0.3, slot.size + 1)
        logits += effects[ids].sum(axis=1) / slot.length**0.5
        ids_by_slot.append(ids)

    counts = rng.lognormal(rng.uniform(0.5, 3, COUNTS), 1.2, (rows, COUNTS)).astype(np.int64)
    empty = rng.random(counts.shape) < rng.uniform(0, 0.3, COUNTS)
    dense = np.log1p(counts * ~empty).astype(np.float32)
    logits += dense @ rng.normal(0, 0.15, COUNTS)
    labels = rng.random(rows) < 1 / (1 + np.exp(1.4 + logits.mean() - logits))

    numbers = np.column_stack([labels, counts]).astype("S12")
    numbers[:, 1:][empty] = b""
    fields = [_with_separators(numbers, "\t")]
    for number, ids in enumerate(ids_by_slot):
        fields.append(_with_separators(_hexadecimal(ids, number), "|"))
    text = np.hstack(fields)
    text[:, -1] = ord("\n")

    ids = np.hstack(ids_by_slot)
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in (("train", slice(TRAIN_ROWS)), ("test", slice(TRAIN_ROWS, None))):
        np.savez(folder / f"{name}.npz", ids=ids[part], dense=dense[part], labels=labels[part].astype(np.float32))
        (folder / f"{name}.tsv").write_bytes(text[part].tobytes().replace(b"\0", b""))


def _draw_ids(rng: np.random.Generator, slot: Slot, rows: int) -> np.ndarray:
    shape = (rows, slot.length)
    popularity = np.cumsum(np.arange(1.0, slot.size + 1) ** -slot.zipf_exponent)
    drawn = 1 + np.searchsorted(popularity, rng.random(shape) * popularity[-1])
    return np.where(rng.random(shape) < slot.empty_share, 0, drawn)


def _hexadecimal(ids: np.ndarray, slot_number: int) -> np.ndarray:
    """Scatter the ids over 32 bits, and spell them as Criteo does."""
    scattered = (ids * 2654435761 + slot_number * 40503 + 12345) % 2**32
    digits = scattered.astype(">u4").tobytes().hex().encode()
    return np.where(ids > 0, np.frombuffer(digits, "S8").reshape(ids.shape), b"")


def _with_separators(words: np.ndarray, separator: str) -> np.ndarray:
    """Return each row's words as bytes, with `separator` between them and a tab at the end. Zeros pad short words."""
    letters = words[:, :, None].view(np.uint8)
    separators = np.full((*words.shape, 1), ord(separator), np.uint8)
    separators[:, -1] = ord("\t")
    return np.concatenate([letters, separators], axis=2).reshape(len(words), -1)


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    negatives = np.sort(scores[labels == 0])
    positives = scores[labels == 1]
    below = sum(np.searchsorted(negatives, positives, side).mean() for side in ("left", "right")) / 2
    return float(below / len(negatives))


def peak_mb(process: int | str) -> float:
    """Unlike getrusage, this leaves out the process that started it."""
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def job(tower: str, layout: dict, **train: object) -> dict:
    data = {"train": str(DATA / "train.tsv"), "dense": ["I*"], "sparse": ["C*"], "cache": str(WORK / "cache")}
    return {
        "data": data | {"dense_fill": 0},  # As the peers' arrays have it.
        "model": {"name": "dnn", "embedding_dim": DIM, "hidden": TOWERS[tower]},
        "train": {"batch_size": BATCH, "epochs": PASSES, "log_every": TRAIN_ROWS // BATCH} | train,
        "optimizer": {"dense": {"name": "adagrad", "lr": DENSE_LR}, "sparse": {"name": "adagrad", "lr": SPARSE_LR}},
        "layout": layout,
    }
