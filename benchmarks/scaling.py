"""How `ctr-dnn` keeps its speed on two ranks, and with ten times the rows in its tables."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from benchmarks import measuring, workload

EPOCHS = {"small": 12, "large": 3}
COPIES = 10


def independent(job: dict) -> measuring.Figures:
    runs = measuring.side_by_side(partial(measuring.mpips_speed, job))
    return {"samples_per_s": sum(each["samples_per_s"] for each in runs)}


def two_ranks(tower: str, rounds: int) -> None:
    job = partial(workload.job, tower, epochs=EPOCHS[tower], log_every=50)
    contestants = {
        "together": partial(measuring.mpips_speed, job({"trainers": 2}), 2),
        "apart": partial(independent, job({}, batch_size=workload.BATCH // 2)),
    }
    together, apart = map(measuring.speeds, measuring.interleaved(contestants, rounds).values())
    print(
        f"{tower}: two trainers reach {measuring.spread(together / apart, '.0%')} of two independent runs", flush=True
    )


def repeated(distinct: bool) -> Path:
    """The data ten times over: as it is, or with ten sets of ids that the batches take in turn.

    A step has as many distinct ids in both.
    """
    path = workload.DATA / f"{'ten sets' if distinct else 'one set'}.parquet"
    if not path.exists():
        arrays = np.load(workload.DATA / "train.npz")
        turn, rows = np.divmod(np.arange(COPIES * workload.TRAIN_ROWS), workload.TRAIN_ROWS)
        copy = (turn + rows // workload.BATCH) % COPIES * distinct
        columns = {f"I{n}": np.expm1(column[rows]) for n, column in enumerate(arrays["dense"].T)}
        columns |= {f"C{n}": column[rows] + (copy << 32) for n, column in enumerate(arrays["ids"].T)}
        pyarrow.parquet.write_table(pyarrow.table(columns | {"label": arrays["labels"][rows]}), path)
    return path


def more_rows(rounds: int) -> None:
    def speed(distinct: bool) -> measuring.Figures:
        job = workload.job("small", {"threads": 1}, epochs=2, shuffle=False, log_every=200)
        job["data"]["train"] = str(repeated(distinct))
        return measuring.mpips_speed(job, 1)

    few, many = measuring.interleaved({"few": partial(speed, False), "many": partial(speed, True)}, rounds).values()
    slower = measuring.spread(measuring.speeds(few) / measuring.speeds(many))
    print(f"a step on {many[0]['table_rows']:,} rows takes {slower} times as long as on {few[0]['table_rows']:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=[*EPOCHS, "rows"])
    arguments = parser.parse_args()
    workload.ensure_data()
    for name in [arguments.only] if arguments.only else [*EPOCHS, "rows"]:
        (more_rows if name == "rows" else partial(two_ranks, name))(arguments.rounds)


if __name__ == "__main__":
    main()
