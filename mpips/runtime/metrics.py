"""Metrics that are added up piece by piece and merged across ranks, in bounded memory."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from mpips.errors import JobError, suggest
from mpips.job.settings import TrainSettings

Array = np.ndarray

MOST_BINS = 1 << 19
METRICS = {"logloss": {"auc": 1, "logloss": -1}, "mse": {"rmse": -1}}
"""For each loss, the metrics that can be monitored, the default first, and whether more is better."""


class Ranking:
    """The weight of the positives and negatives at each distinct logit, which is all that AUC depends on.

    Past MOST_BINS distinct logits, the fewest low bits are dropped that bring them under it. That keeps
    the resolution wherever the scores crowd, and does not depend on how the rows were divided.
    """

    def __init__(self) -> None:
        self._parts: list[tuple[Array, Array]] = [(np.empty(0, np.int64), np.empty((0, 2)))]
        self._dropped, self._unsorted = 0, 0

    def add(self, logits: Array, labels: Array, weights: Array) -> None:
        bits = (logits + 0.0).view(np.int64)  # Adding zero makes -0.0 equal to 0.0.
        keys = bits ^ ((bits >> 63) & (2**63 - 1))  # Integers in the order of the floats.
        self._parts.append((keys, np.stack([weights * (1 - labels), weights * labels], axis=1)))
        self._unsorted += len(keys) + 64
        if self._unsorted > MOST_BINS:
            self.condense()

    def merge(self, other: Self) -> None:
        self._parts += other._parts
        self._dropped = max(self._dropped, other._dropped)
        self.condense()

    def condense(self) -> None:
        keys, weights = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        order = np.argsort(keys, kind="stable")
        keys, weights = keys[order], weights[order]
        while len(keys):
            keys &= -1 << self._dropped
            starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
            if len(starts) <= MOST_BINS:
                keys, weights = keys[starts], np.add.reduceat(weights, starts)
                break
            self._dropped += 1
        self._parts, self._unsorted = [(keys, weights)], 0

    def auc(self) -> float | None:
        """None when there is only one class. A tie counts half."""
        self.condense()
        negatives, positives = self._parts[0][1].T
        pairs = negatives.sum() * positives.sum()
        return float((positives * (np.cumsum(negatives) - negatives / 2)).sum() / pairs) if pairs else None


class Tally:
    """One label's metrics."""

    def __init__(self, loss: str) -> None:
        self._ranking = Ranking() if loss == "logloss" else None
        self._rows, self._weight, self._loss = 0, 0.0, 0.0

    def add(self, logits: Array, labels: Array, weights: Array) -> None:
        counted = weights > 0
        z, y, w = (np.asarray(values[counted], np.float64) for values in (logits, labels, weights))
        self._rows, self._weight = self._rows + len(z), self._weight + w.sum()
        self._loss += (w * (np.logaddexp(0, z) - z * y if self._ranking else (z - y) ** 2)).sum()
        if self._ranking:
            self._ranking.add(z, y, w)

    def merge(self, other: Self) -> None:
        self._rows, self._weight = self._rows + other._rows, self._weight + other._weight
        self._loss += other._loss
        if self._ranking and other._ranking:
            self._ranking.merge(other._ranking)

    def result(self) -> dict[str, Any]:
        mean = float(self._loss / self._weight) if self._weight else None
        if self._ranking:
            return {"rows": self._rows, "auc": self._ranking.auc(), "logloss": mean}
        return {"rows": self._rows, "rmse": mean and math.sqrt(mean)}


class Monitor:
    """Turns an evaluation into one number, of which more is better."""

    def __init__(self, settings: TrainSettings, labels: Sequence[str]) -> None:
        metrics = METRICS[settings.loss]
        choices = [*metrics, *(f"{label}.{metric}" for label in labels for metric in metrics)]
        self.name = settings.monitor or choices[0]
        if self.name not in choices:
            hint = suggest(self.name, choices) or f" Use {' or '.join(metrics)}."
            raise JobError(f'train.monitor: there is no metric "{self.name}".{hint}')
        label, _, self._metric = self.name.rpartition(".")
        self._labels, self._by_label, self._sign = [label] if label else labels, len(labels) > 1, metrics[self._metric]

    def score(self, metrics: Mapping[str, Any]) -> float | None:
        values = [(metrics[label] if self._by_label else metrics)[self._metric] for label in self._labels]
        defined = [value for value in values if value is not None]
        return self._sign * sum(defined) / len(defined) if defined else None


def describe(metrics: Mapping[str, Any]) -> str:
    """Such as "auc 0.9271, logloss 0.2802 (16,281 rows)"."""
    if all(isinstance(value, Mapping) for value in metrics.values()):
        return "; ".join(f"{label}: {describe(values)}" for label, values in metrics.items())
    shown = (
        f"{name} {'undefined' if value is None else f'{value:.4f}'}"
        for name, value in metrics.items()
        if name != "rows"
    )
    return f"{', '.join(shown)} ({metrics['rows']:,} rows)"
