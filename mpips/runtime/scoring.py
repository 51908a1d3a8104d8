"""Evaluation and prediction. All ranks call these together."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mpips.data import RowSet
from mpips.errors import RunError
from mpips.runtime.metrics import Tally
from mpips.runtime.pipeline import Sink
from mpips.runtime.rank import Rank
from mpips.runtime.steps import steps_between

Scores = list[tuple[int, np.ndarray]]
"""Runs of rows: the first one's number, and their scores as [labels, rows]."""

_ROWS_AT_A_TIME = 1 << 20


def evaluate(rank: Rank, rows: RowSet) -> dict[str, Any]:
    """The metrics, on every rank; by label, if there are several."""
    world = rank.world
    tallies = {label: Tally(rank.job.train.loss) for label in rank.plan.model.logits}

    def add(first: int, *columns: np.ndarray) -> None:
        for task, tally in enumerate(tallies.values()):
            tally.add(*(column[task] for column in columns))

    for _ in _score(rank, rows, add):
        pass
    for theirs in world.collect(tallies, "the metrics"):
        for label, tally in theirs.items() if theirs is not tallies else ():
            tallies[label].merge(tally)
            world.watch.poke()
    results = world.broadcast({} if world.rank else {label: t.result() for label, t in tallies.items()}, "the metrics")
    return results if len(results) > 1 else next(iter(results.values()))


def predict(rank: Rank, rows: RowSet, deliver: Callable[[Scores], object]) -> None:
    """Rank 0's `deliver` is given every row's score once: a probability, or with `mse` the number itself."""
    held: Scores = []

    def keep(first: int, logits: np.ndarray, *_: np.ndarray) -> None:
        held.append((first, np.exp(-np.logaddexp(0, -logits)) if rank.job.train.loss == "logloss" else logits))

    for _ in _score(rank, rows, keep):
        for scores in rank.world.collect(held, "the scores"):
            deliver(scores)
        held.clear()


def _score(rank: Rank, rows: RowSet, sink: Sink) -> Iterator[None]:
    """Passes each trainer's logits to its `sink`, and pauses now and then with nothing in flight."""

    def checked(first: int, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        if not (finite := np.isfinite(logits).all(axis=0)).all():
            raise RunError(
                f"The model's output for row {first + finite.argmin() + 1} is not finite. "
                "Either training diverged, or the row's numbers are far outside those seen in training."
            )
        sink(first, logits, labels, weights)

    source = rank.source(rows)
    if rank.scoring:
        rank.scoring.sink = checked
    stride = max(1, min(_ROWS_AT_A_TIME // rank.plan.batches.batch_size, 4096))
    for done in range(0, source.order.steps, stride):
        rank.scorer.run(steps_between(source, done, min(done + stride, source.order.steps)))
        yield
