"""The `ctr-dnn` workload: 26 Zipf id slots and 13 counts, embeddings of 16, an MLP, log loss and Adagrad.

Needs only NumPy, since the peers import it in environments of their own.
"""

from pathlib import Path

import numpy as np

WORK = Path(__file__).parent / ".work"
DATA = WORK / "ctr-dnn"

_CRITEO = "1460 583 10131227 2202608 305 24 12517 633 3 93145 5683 8351593 3194 27 14992 5461306 10 5652 2173 4"
_CRITEO += " 7046547 18 15 286181 105 142572"
CARDINALITIES = [min(int(size), 1_000_000) for size in _CRITEO.split()]
TABLE_ROWS = [size + 1 for size in CARDINALITIES]
"""Row 0 stands for an empty field."""

TOWERS = {"small": [64, 32], "large": [400, 400, 400], "deep": [400, 400, 400, 400]}
COUNTS, DIM, BATCH, SPARSE_LR, DENSE_LR = 13, 16, 1024, 0.05, 0.01
TRAIN_ROWS, TEST_ROWS = 200 * BATCH, 50 * BATCH
PASSES = 4
"""The first gives the AUC, and the median of the others the speed."""


def ensure_data() -> None:
    """Writes the same rows as Criteo TSV, and as arrays for the peers."""
    if (DATA / "test.tsv").exists():
        return
    rng, rows = np.random.default_rng(1), TRAIN_ROWS + TEST_ROWS
    ranks, logits = np.empty((rows, len(CARDINALITIES)), np.int64), np.zeros(rows)
    for slot, size in enumerate(CARDINALITIES):
        popularity = np.cumsum(np.arange(1, size + 1) ** -1.1)
        drawn = 1 + np.searchsorted(popularity, rng.random(rows) * popularity[-1])
        ranks[:, slot] = np.where(rng.random(rows) < (0.25 if slot in (18, 19, 21, 24, 25) else 0.02), 0, drawn)
        logits += rng.normal(0, 0.3, size + 1)[ranks[:, slot]]
    counts = rng.lognormal(rng.uniform(0.5, 3, COUNTS), 1.2, (rows, COUNTS)).astype(np.int64)
    empty = rng.random(counts.shape) < rng.uniform(0, 0.3, COUNTS)
    dense = np.log1p(counts * ~empty).astype(np.float32)
    logits += dense @ rng.normal(0, 0.15, COUNTS)
    labels = (rng.random(rows) < 1 / (1 + np.exp(1.4 + logits.mean() - logits))).astype(np.int64)

    tokens = (ranks * 2654435761 + np.arange(ranks.shape[1]) * 40503 + 12345) % 2**32
    fields = [labels.astype(str)[:, None], np.where(empty, "", counts.astype(str))]
    text = np.hstack([*fields, np.where(ranks > 0, np.char.mod("%08x", tokens), "")])
    DATA.mkdir(parents=True, exist_ok=True)
    for name, part in (("train", slice(TRAIN_ROWS)), ("test", slice(TRAIN_ROWS, None))):
        np.savez(DATA / f"{name}.npz", ids=ranks[part], dense=dense[part], labels=labels[part].astype(np.float32))
        (DATA / f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in text[part].tolist()))


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    negatives, positives = np.sort(scores[labels == 0]), scores[labels == 1]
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
