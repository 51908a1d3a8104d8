"""How a peer talks with the benchmark.

A peer gets its workload as an argument, and replies with lines of JSON. Its first reply has the test figures after one
pass. Then it waits, and answers each line of input with the speed of further passes. A workload that is timed from text
has only the first reply.
"""

import json
import os
import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks.speed.workloads import Workload
from benchmarks.workload import auc


class Replies:
    """Takes the standard output for itself. What libraries print there goes to the standard error."""

    def __init__(self) -> None:
        self._stream = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def send(self, **figures: float) -> None:
        print(json.dumps(figures), file=self._stream, flush=True)


def scored(labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    losses = np.logaddexp(0, logits, dtype=np.float64) - labels * logits
    return {"auc": auc(labels, logits), "logloss": float(losses.mean())}


def samples_per_s(workload: Workload, train_one_pass: Callable[[], object]) -> float:
    speeds = []
    for _ in range(workload.timed_passes):
        start = time.perf_counter()
        train_one_pass()
        speeds.append(workload.rows.train_rows / (time.perf_counter() - start))
    return statistics.median(speeds)
