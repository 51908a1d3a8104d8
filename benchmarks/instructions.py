"""Where a trainer's step of `ctr-dnn` small goes, by the instructions in the run's trace."""

import json
import statistics
from collections import Counter
from functools import partial

from benchmarks import measuring, workload

ROUNDS, EPOCHS = 3, 8
PARTS = {
    "read rows, list and send their ids": ("request",),
    "forward": ("await", "open", "forward"),
    "backward": ("backward", "finish", "push"),
    "find, update and serve table rows": ("resolve", "apply", "serve"),
    "dense update": ("reduce", "update", "share", "log"),
    "wait": ("wait",),
}


def microseconds(layout: dict, cores: measuring.Cores = 2, **train: object) -> measuring.Figures:
    """The mean over the trainers and the steps, but for the first epoch's."""
    job = workload.job("small", layout | {"threads": 1}, trace=True, epochs=EPOCHS, **train)
    with measuring.trained(job, cores) as run:
        events, steps = json.loads((run / "trace.json").read_text())["traceEvents"], measuring.summary_of(run)["steps"]
    totals, seen = Counter(), set()
    for event in events:
        if event["ph"] == "X" and event["pid"] < layout.get("trainers", 1) and event["args"]["step"] > steps / EPOCHS:
            totals[event["name"]] += event["dur"]
            seen.add((event["pid"], event["args"]["step"]))
    figures = {part: sum(totals[kind] for kind in kinds) / len(seen) for part, kinds in PARTS.items()}
    return figures | {"all": sum(totals.values()) / len(seen)}


def apart() -> measuring.Figures:
    a, b = measuring.side_by_side(partial(microseconds, {}, batch_size=workload.BATCH // 2))
    return {part: (a[part] + b[part]) / 2 for part in a}


def main() -> None:
    workload.ensure_data()
    contestants = {
        "1 trainer + 1 pserver": partial(microseconds, {"pservers": 1}),
        "2 trainers": partial(microseconds, {"trainers": 2}),
        "2 runs at half the batch": apart,
    }
    results = measuring.interleaved(contestants, ROUNDS)
    print(f"| µs per step | {' | '.join(results)} |\n|---|---|---|---|")
    for part in [*PARTS, "all"]:
        medians = (statistics.median(each[part] for each in rounds) for rounds in results.values())
        print(f"| {part} | {' | '.join(f'{median:,.0f}' for median in medians)} |")


if __name__ == "__main__":
    main()
