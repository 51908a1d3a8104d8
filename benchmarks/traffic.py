"""What each rank sends as a job grows from 2 to 16 ranks, with 1,024 rows of `ctr-dnn` for each trainer."""

from benchmarks import measuring, workload
from mpips import api

STEPS = 20


def main() -> None:
    workload.ensure_data()
    print("| trainers + pservers | role | kB per step | the plan's bound | messages per step |\n|---|---|---|---|---|")
    for each in (1, 2, 4, 8):
        job = workload.job(
            "small", {"trainers": each, "pservers": each}, batch_size=each * workload.BATCH, max_steps=STEPS
        )
        with measuring.trained(job) as run:
            measured, planned = measuring.summary_of(run)["ranks"], api.describe(job)["ranks"]
        for role in ("trainer", "pserver"):
            busiest = max((rank for rank in measured if rank["role"] == role), key=lambda rank: rank["bytes_sent"])
            sizes = (
                f"{size / 1000:,.0f}"
                for size in (busiest["bytes_sent"] / STEPS, planned[busiest["rank"]]["bytes_sent"])
            )
            print(f"| {each} + {each} | {role} | {' | '.join(sizes)} | {busiest['messages_sent'] // STEPS} |")


if __name__ == "__main__":
    main()
