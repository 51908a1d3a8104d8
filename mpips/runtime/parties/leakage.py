"""How well another party could read labels from the gradients that it is sent, measured on a sample of the rows."""

import dataclasses
import json
import logging
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from mpips.checkpoint import files
from mpips.runtime.parties.excess import KnownRows, Leakage, auc_of, excess, highest_excess, labels_of, threshold_of
from mpips.runtime.steps import RowSource, Step

MOST_ROWS = 2048
_MOST_NUMBERS = 1 << 21
_KNOWN_POSITIVES = 16
"""The cosine method knows one positive row. Its AUC is the mean over this many."""
_FILE = "leakage.npz"

log = logging.getLogger("mpips")


@dataclass
class _Sample:
    """What crossed the border on one cut, for evenly spaced rows."""

    labels: np.ndarray
    """[labels, rows], with NaN where a label is missing."""
    seen: np.ndarray
    """Whether each row has had a gradient."""
    cuts: np.ndarray
    """[rows, width]: the latest."""
    gradients: np.ndarray
    """The latest, as they left. They stay 0 for rows that are not trained on."""
    sums: np.ndarray
    """Of the gradients, over the epochs."""

    @classmethod
    def of(cls, source: RowSource, width: int) -> Self:
        rows = np.arange(0, source.rows.rows, _stride(source, width))
        cuts, gradients, sums = np.zeros((3, len(rows), width))
        return cls(labels_of(source.reader.read(rows)), np.zeros(len(rows), bool), cuts, gradients, sums)

    def add_cuts(self, step: Step, start: int, cuts: np.ndarray) -> None:
        places, values = _sampled(step, start, cuts)
        self.cuts[places] = values

    def add_gradients(self, step: Step, start: int, gradients: np.ndarray) -> None:
        places, values = _sampled(step, start, gradients)
        scaled = values * step.rows  # Undoes the mean, since an epoch's last step may be short.
        self.gradients[places] = scaled
        self.sums[places] += scaled
        self.seen[places] = True

    def known_rows(self) -> KnownRows:
        norms = np.linalg.norm(self.gradients, axis=1)
        return KnownRows(self.cuts, np.column_stack([self.sums, norms]), np.where(self.seen, self.labels, np.nan))

    def classes(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each label with both classes, the rows seen that have it, and which of them are positive."""
        for labels in self.labels:
            rows = np.flatnonzero(self.seen & ~np.isnan(labels))
            positive = labels[rows] > threshold_of(labels[rows])
            if 1 < positive.sum() < len(rows):
                yield rows, positive


class LeakageMeter:
    """Watches the cuts and their gradients at the party with the label. It sends nothing.

    Each method is given [rows, width] for the rows of a step from `start` on.
    """

    def __init__(self) -> None:
        self._trained: dict[int, _Sample] = {}
        """By cut."""
        self._untrained: dict[int, _Sample] = {}
        """By cut, for the rows that were evaluated last."""
        self._epochs: dict[int, int] = {}
        """By cut, the epoch of the latest gradients."""
        self._earlier: Leakage = {}
        """The worst figures of the earlier epochs. Another party can keep the gradients of them all."""
        self._last_step = 0
        self._loaded_step = 0
        """A resumed run that repeats steps up to this one sends the same gradients, which tell nothing new."""

    def note_training_cuts(self, cut: int, step: Step, start: int, values: np.ndarray) -> None:
        if step.number > self._loaded_step:
            self._trained_sample(cut, step, values).add_cuts(step, start, values)

    def note_gradients(self, cut: int, step: Step, start: int, gradients: np.ndarray) -> None:
        if step.number <= self._loaded_step:
            return
        sample = self._trained_sample(cut, step, gradients)
        if step.epoch != self._epochs.get(cut, 0) and sample.seen.all():
            ended = [by_one_epoch(sample.gradients[rows], positive) for rows, positive in sample.classes()]
            self._earlier = worst([self._earlier, *ended])
        self._epochs[cut] = step.epoch
        self._last_step = max(self._last_step, step.number)
        sample.add_gradients(step, start, gradients)

    def note_evaluated_cuts(self, cut: int, step: Step, start: int, values: np.ndarray) -> None:
        if step.index == 0 and start == 0:
            self._untrained[cut] = _Sample.of(step.source, width=values.shape[1])
        self._untrained[cut].add_cuts(step, start, values)

    def leakage(self) -> Leakage:
        """Return the worst figures over all cuts and labels. They are empty unless a label has both classes."""
        by_method = []
        excesses = []
        for cut, sample in self._trained.items():
            for rows, positive in sample.classes():
                figures = {"rows": len(rows), **by_one_epoch(sample.gradients[rows], positive)}
                figures["summed"] = by_sums(sample.sums[rows], positive)
                by_method.append(figures)
            excesses.append(excess(sample.known_rows(), self._untrained_rows(cut)))
        return worst([*by_method, self._earlier]) | highest_excess(excesses)

    def save(self, run: Path) -> None:
        notes = {"epochs": list(self._epochs.items()), "earlier": self._earlier, "step": self._last_step}
        arrays = {"notes": np.array(json.dumps(notes))}
        for kind, samples in self._samples_by_kind().items():
            for cut, sample in samples.items():
                arrays |= {f"{kind}-{cut}-{name}": array for name, array in vars(sample).items()}

        path = run / _FILE
        draft = path.with_name(f"{_FILE}.partial")
        with files.saving(path):
            with draft.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
            files.sync(draft)
            draft.rename(path)

    def load(self, run: Path) -> None:
        """Go on from what `save` wrote. A run can do without it, so a file that cannot be read is only a warning."""
        try:
            with np.load(run / _FILE) as stored:
                arrays = dict(stored)
            notes = json.loads(arrays.pop("notes").item())
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            log.warning(f"{run / _FILE} is missing or damaged, so leakage will cover only the steps from here on.")
            return
        self._epochs = dict(notes["epochs"])
        self._earlier = notes["earlier"]
        self._last_step = notes["step"]
        self._loaded_step = notes["step"]
        for name in arrays:
            kind, cut, _ = name.split("-")
            fields = [arrays[f"{kind}-{cut}-{field.name}"] for field in dataclasses.fields(_Sample)]
            self._samples_by_kind()[kind][int(cut)] = _Sample(*fields)

    def _samples_by_kind(self) -> Mapping[str, dict[int, _Sample]]:
        return {"trained": self._trained, "untrained": self._untrained}

    def _trained_sample(self, cut: int, step: Step, values: np.ndarray) -> _Sample:
        if cut not in self._trained:
            self._trained[cut] = _Sample.of(step.source, width=values.shape[1])
        return self._trained[cut]

    def _untrained_rows(self, cut: int) -> KnownRows | None:
        if cut not in self._untrained:
            return None
        sample = self._untrained[cut]
        return KnownRows(sample.cuts, sample.cuts[:, :0], sample.labels)


def by_one_epoch(gradients: np.ndarray, positive: np.ndarray) -> Leakage:
    """Rank the rows by the norm of their gradient, and by its cosine with that of a known positive row."""
    norms = np.linalg.norm(gradients, axis=1)
    directions = gradients / np.where(norms > 0, norms, 1)[:, None]
    cosine_aucs = []
    for known in np.flatnonzero(positive)[:_KNOWN_POSITIVES]:
        # Many rows have the very same direction, and rounding errors must not rank them.
        cosines = (directions @ directions[known]).round(9)
        cosine_aucs.append(_auc(np.delete(cosines, known), np.delete(positive, known)))
    return {"norm": _auc(norms, positive), "cosine": float(np.mean(cosine_aucs))}


def by_sums(sums: np.ndarray, positive: np.ndarray) -> float:
    """Rank the rows along the first principal direction of their summed gradients."""
    direction = np.linalg.svd(sums, full_matrices=False).Vh[0]
    return _auc(sums @ direction, positive)


def worst(results: Sequence[Leakage]) -> Leakage:
    """Return the highest value of each figure."""
    highest: Leakage = {}
    for result in results:
        for name, value in result.items():
            highest[name] = max(highest.get(name, value), value)
    return highest


def _auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """Another party can try both signs, so this is at least 0.5."""
    auc = auc_of(scores, positive)
    return max(auc, 1 - auc)


def _stride(source: RowSource, width: int) -> int:
    most_rows = max(1, min(MOST_ROWS, _MOST_NUMBERS // max(width, 1)))
    return math.ceil(source.rows.rows / most_rows)


def _sampled(step: Step, start: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the places in the sample of those rows that are in it, and their values."""
    rows = step.source.order.take(step.epoch, step.index, [(start, start + len(values))])
    places, remainders = np.divmod(rows, _stride(step.source, values.shape[1]))
    is_sampled = remainders == 0
    return places[is_sampled], values[is_sampled]
