"""Only the matrix products of `ctr-dnn`'s steps, one for each row, on all cores. Prints one line of JSON.

python -m benchmarks.products TOWER
"""

import itertools
import json
import statistics
import sys
import time

import numpy as np

from benchmarks.workload import BATCH, COUNTS, DIM, TABLE_ROWS, TOWERS

SECONDS = 4


def main(tower: str) -> None:
    rng, products, times = np.random.default_rng(0), [], []
    for inputs, units in itertools.pairwise([len(TABLE_ROWS) * DIM + COUNTS, *TOWERS[tower], 1]):
        x, w, g = (rng.random(shape, np.float32) for shape in ((BATCH, inputs), (inputs, units), (BATCH, units)))
        products += [(a, b, a @ b) for a, b in ((x, w), (g, w.T), (x.T, g))]
    while sum(times) < SECONDS:
        start = time.perf_counter()
        for _ in range(10):
            for a, b, out in products:
                (np.dot if len(b) == 1 else np.matmul)(a, b, out)  # matmul is slow at an outer product.
        times.append(time.perf_counter() - start)
    print(json.dumps({"samples_per_s": 10 * BATCH / statistics.median(times)}))


if __name__ == "__main__":
    main(sys.argv[1])
