"""Logistic regression on id columns with SGD, in plain Python, with staleness, admission and eviction spelled out."""

import copy
import csv
import math
from pathlib import Path

import numpy as np

from mpips import nn

MASK = 2**64 - 1


def bucket(key):
    x = (key + 0x9E3779B97F4A7C15) & MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return (x ^ x >> 31) >> 54


def model(x):
    return nn.sum(nn.embedding(x.sparse, 1, name="w")) + nn.parameter(1, name="bias")


def write(path, rows=3000):
    """Integer ids, so that they are their own keys: many rare ones in column a, and a few in b."""
    rng = np.random.default_rng(5)
    a, b = rng.zipf(1.15, rows) % 5000, rng.integers(0, 40, rows)
    label = rng.random(rows) < 1 / (1 + np.exp(np.sin(a) - np.cos(b)))
    np.savetxt(path, np.stack([label, a, b], axis=1), "%d", ",", header="label,a,b", comments="")
    return path


def job(path, tables, staleness=0, drain_steps=1000):
    data = {"train": str(path), "sparse": ["a", "b"], "cache": str(path.parent / "cache")}
    train = {"batch_size": 100, "group_rows": 5, "epochs": 2, "shuffle": False, "dtype": "float64", "log_every": 1}
    return {
        "data": data,
        "model": {"name": model},
        "train": train | {"staleness": staleness, "drain_steps": drain_steps},
        "optimizer": {kind: {"name": "sgd", "lr": 2.0} for kind in ("dense", "sparse")},
        "tables": {"init_std": 0} | tables,
    }


def train(job):
    """The loss of each step, each table as {id: weight}, and its number of evictions."""
    settings, limits = job["train"], job["tables"]
    with Path(job["data"]["train"]).open() as file:
        rows = [list(map(int, row)) for row in list(csv.reader(file))[1:]]
    batches = [rows[at : at + settings["batch_size"]] for at in range(0, len(rows), settings["batch_size"])]
    tables, counts = [{}, {}], [{}, {}]  # By id: [weight or count, last step].
    bias, losses, evicted, history, step = 0.0, [], [0, 0], [], 0
    for _ in range(settings["epochs"]):
        for index, batch in enumerate(batches):
            if index == 0 or step % settings["drain_steps"] == 0:
                history = []
            step += 1
            history = [*history, copy.deepcopy(tables)][-1 - settings["staleness"] :]
            gradients, loss = [{}, {}], 0.0
            errors = []
            for label, *ids in batch:
                logit = bias + sum(history[0][n].get(key, [0.0])[0] for n, key in enumerate(ids))
                loss += math.log1p(math.exp(-logit if label else logit)) / len(batch)
                errors.append((1 / (1 + math.exp(-logit)) - label) / len(batch))
                for n, key in enumerate(ids):
                    gradients[n].setdefault(key, []).append(errors[-1])
            losses.append(loss)
            bias -= 2.0 * sum(errors)
            for n in range(2):
                for key, parts in gradients[n].items():
                    if key not in tables[n]:
                        seen = counts[n].pop(key, [0])[0] + len(parts)
                        if seen < limits.get("min_count", 1):
                            counts[n][key] = [seen, step]
                            continue
                    tables[n][key] = [tables[n].get(key, [0.0])[0] - 2.0 * sum(parts), step]
                evicted[n] += evict(tables[n], step, limits.get("max_idle_steps"), limits.get("max_rows"))
                evict(counts[n], step, limits.get("max_idle_steps"), limits.get("max_counted_ids"))
    return losses, [{key: row[0] for key, row in table.items()} for table in tables], evicted


def evict(table, step, max_idle, cap):
    before, by_bucket = len(table), {}
    for key in sorted(table, key=lambda key: (table[key][1], key), reverse=True):
        kept = by_bucket.setdefault(bucket(key), [])
        room = math.inf if cap is None else cap // 1024 + (bucket(key) < cap % 1024)
        if len(kept) < room and step - table[key][1] < (max_idle or math.inf):
            kept.append(key)
        else:
            del table[key]
    return before - len(table)
