"""Only the matrix products of a `dnn`'s steps, one for each row, with NumPy on all cores. Prints one line of JSON."""

import itertools
import json
import statistics
import sys
import time

import numpy as np

from benchmarks.speed.workloads import Workload
from benchmarks.workload import BATCH, COUNTS, DIM

_SECONDS = 1
_STEPS = 10


def main(workload: Workload) -> None:
    rng = np.random.default_rng(0)
    products = []
    for inputs, units in itertools.pairwise([len(workload.rows.lengths) * DIM + COUNTS, *workload.hidden, 1]):
        x, w, g = (rng.random(shape, np.float32) for shape in ((BATCH, inputs), (inputs, units), (BATCH, units)))
        products += [(a, b, a @ b) for a, b in ((x, w), (g, w.T), (x.T, g))]

    times: list[float] = []
    while sum(times) < _SECONDS:
        start = time.perf_counter()
        for _ in range(_STEPS):
            for a, b, out in products:
                multiply = np.dot if len(b) == 1 else np.matmul  # matmul is slow at an outer product.
                multiply(a, b, out)
        times.append(time.perf_counter() - start)
    print(json.dumps({"samples_per_s": _STEPS * BATCH / statistics.median(times)}))


if __name__ == "__main__":
    main(Workload.from_json(sys.argv[1]))
