"""`ctr-dnn` with four layers of 400: a two-stage pipeline with one core each, against one rank on one core."""

import argparse
from functools import partial

from benchmarks import measuring, workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    workload.ensure_data()
    job = partial(workload.job, "deep", max_steps=150, log_every=25)
    contestants = {
        "one rank": partial(measuring.mpips_speed, job({"threads": 1}), 1),
        "pipeline": partial(measuring.mpips_speed, job({"threads": 1, "workers": [{"ranks": 1}]}), 2),
    }
    alone, pipeline = map(measuring.speeds, measuring.interleaved(contestants, rounds).values())
    print(f"one rank: {measuring.spread(alone, ',.0f')} samples/s")
    print(f"pipeline: {measuring.spread(pipeline, ',.0f')} samples/s")
    print(f"ratio: {measuring.spread(pipeline / alone)}")


if __name__ == "__main__":
    main()
