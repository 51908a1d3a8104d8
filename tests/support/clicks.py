"""A small click log with every kind of column, and a job for it."""

import csv
import json
from pathlib import Path

import numpy as np

from mpips.job.loading import flatten, override


def write(path, rows, seed=0):
    """Columns: id, click, buy (often missing), w, price, age, user, item, city, tags and history (lists of items)."""
    rng, planted = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(2, 60))
    with Path(path).open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(["id", "click", "buy", "w", "price", "age", "user", "item", "city", "tags", "history"])
        for number in range(rows):
            user, item = np.minimum(rng.zipf(1.3, 2), 59)
            price, age = rng.lognormal(2, 1), rng.integers(18, 80)
            logit = planted[0, user] + planted[1, item] + 0.5 * (np.log(price) - 2)
            click, buy = (int(rng.random() < 1 / (1 + np.exp(-z))) for z in (logit, logit - 1))
            tags = "|".join(f"t{tag}" for tag in rng.integers(0, 12, rng.integers(0, 4)))
            history = "|".join(map(str, rng.integers(1, 60, rng.integers(0, 7))))
            gaps = [value if rng.random() > 0.15 else "" for value in (buy, f"{price:.3f}", f"c{rng.integers(5)}")]
            weight = f"{rng.uniform(0.5, 2):.2f}"
            out.writerow([f"r{number}", click, gaps[0], weight, gaps[1], age, f"u{user}", item, gaps[2], tags, history])
    return Path(path)


def job(train, overrides=None):
    """A float64 job that logs every step. `overrides` maps dotted keys to values."""
    values = {
        "data": {
            "train": str(train),
            "cache": str(Path(train).parent / "cache"),
            "label": "click",
            "dense": ["price", "age"],
            "sparse": ["user", "item", "city"],
            "lists": ["tags", "history"],
            "column": {"history": {"max_len": 4, "pool": "mean", "ids_of": "item"}},
        },
        "train": {"batch_size": 48, "group_rows": 4, "dtype": "float64", "log_every": 1, "timeout": 60},
        "layout": {"threads": 1},
    }
    return override(values, flatten(overrides or {}))


def lines(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def losses(run):
    return np.array([line["loss"] for line in lines(run)])
