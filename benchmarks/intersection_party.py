"""One process of benchmarks/intersection.py. It must work with the mpips of older checkouts too.

It prints a line when it is ready, starts when its input ends, and prints its seconds, its peak MB and the shared keys.
"""

import argparse
import pickle
import resource
import sys
import time
from pathlib import Path

import nacl.bindings

from mpips.driver.parties import party_plans, party_tasks
from mpips.job.loading import load_all


def skip_the_curve(points_file: Path) -> None:
    """Blind with the number 1, and look up the points of keys, so that this party takes next to no processor time."""
    point_by_key = pickle.loads(points_file.read_bytes())
    nacl.bindings.crypto_scalarmult = lambda secret, point: point
    if points := sys.modules.get("mpips.federation.shared_keys.points"):
        points.points_of = lambda keys: [point_by_key[key] for key in keys]
    else:
        sys.modules["mpips.federation.intersection"].point_of = point_by_key.get


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--party")
    parser.add_argument("--points", type=Path)
    options = parser.parse_args()
    if options.points:
        skip_the_curve(options.points)
    jobs = load_all("job.toml", {}, options.party)
    for job in jobs:
        party_plans.parse(job)
    print("ready", flush=True)
    sys.stdin.read()

    start = time.perf_counter()
    task = party_tasks.training_task(jobs, Path("run").absolute(), resume=False)
    seconds = time.perf_counter() - start
    first_task = task if options.party else task.tasks[0]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(seconds, peak_mb, first_task.data.train.rows)


if __name__ == "__main__":
    main()
