"""Applies the defense to the gradients that leave the party with the label, and measures what they still tell."""

import numpy as np

from mpips.federation.credentials import seed_for
from mpips.federation.defense import add_noise
from mpips.job.parties import PartyJob
from mpips.runtime.parties.leakage import LeakageMeter
from mpips.runtime.steps import Step
from mpips.schema import BatchLayout


class Guard:
    def __init__(self, job: PartyJob, batches: BatchLayout) -> None:
        self.meter = LeakageMeter()
        self._defense = job.federation.defense
        self._secret = f"{seed_for(job, 'noise')} noise"
        self._batches = batches

    def note_cut(self, cut: int, step: Step, micro_batch: int, values: np.ndarray, *, training: bool) -> None:
        """Hear of a micro-batch of a cut that has arrived."""
        start, stop = self._batches.bounds(micro_batch, step.rows)
        if start == stop:
            return
        by_row = values.reshape(stop - start, -1)
        if training:
            self.meter.note_training_cuts(cut, step, start, by_row)
        else:
            self.meter.note_evaluated_cuts(cut, step, start, by_row)

    def defend(self, cut: int, step: Step, micro_batch: int, gradients: np.ndarray) -> np.ndarray:
        """Return a micro-batch's gradients as they may leave."""
        start, stop = self._batches.bounds(micro_batch, step.rows)
        if start == stop:
            return gradients
        group_rows = self._batches.group_rows
        key = f"{self._secret} {cut} {step.moment.clock} ".encode()
        by_row = gradients.reshape(stop - start, -1)
        leaving = add_noise(self._defense, by_row, key, start // group_rows, group_rows)
        self.meter.note_gradients(cut, step, start, leaving)
        return leaving
