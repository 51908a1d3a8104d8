"""Sets a run's parameters: from its own newest whole checkpoint, from another run's, or afresh."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path

from mpips.checkpoint import folders
from mpips.checkpoint.files import Damaged
from mpips.checkpoint.header import Progress
from mpips.checkpoint.reading import Checkpoint
from mpips.comm.world import World
from mpips.data import Prepared
from mpips.data.cache.fingerprint import texts_of
from mpips.errors import JobError
from mpips.runtime.coordinator import Coordinator
from mpips.runtime.state import ModelState
from mpips.runtime.tasks import Start

log = logging.getLogger("mpips")
_WHAT = "the checkpoint"


def readable(run: Path, problems: list[Damaged]) -> Iterator[Checkpoint]:
    """Yield a run's checkpoints whose files all open, newest first. Add what is wrong with the others to `problems`."""
    for step in reversed(folders.steps_in(run)):
        try:
            checkpoint = Checkpoint(folders.folder_of(run, step))
            checkpoint.check_files(contents=False)
        except Damaged as problem:
            problems.append(problem)
        else:
            yield checkpoint


class Restorer:
    """All ranks call each method together, with rank 0 holding the lock of the run's folder."""

    def __init__(self, world: World, coordinator: Coordinator, state: ModelState, run: Path) -> None:
        self._world = world
        self._coordinator = coordinator
        self._state = state
        self._run = run

    def resume(self, total_steps: float) -> Progress | None:
        """Load the newest whole checkpoint, and return its progress. Return None if the run has yet to save one."""
        world = self._world
        problems: list[Damaged] = []
        usable = (
            checkpoint
            for checkpoint in readable(self._run, problems)
            if checkpoint.header.progress.resumable or checkpoint.header.progress.step >= total_steps
        )
        while checkpoint := world.from_first(lambda: self._coordinator.next_checkpoint(usable), _WHAT):
            if self._try_loading(checkpoint, problems):
                if world.rank == 0:
                    self._announce(checkpoint, problems)
                return checkpoint.header.progress
        world.from_first(lambda: self._refuse_to_overwrite(problems), _WHAT)
        return None

    def start(self, start: Start | None, data: Prepared) -> Progress:
        """Begin a new run."""
        world = self._world

        def load() -> Start:
            if start is None:
                raise JobError(f"No checkpoint in {self._run} can be resumed from. Train into another folder.")
            self._state.load(start.origin, world.watch)
            return start

        loaded = world.together(load, "the ranks to start")
        progress = dataclasses.replace(
            loaded.progress,
            fingerprints=texts_of(data.fingerprints),
            former_fingerprint=data.train.fingerprint.former_text,
        )
        return world.from_first(lambda: self._coordinator.begin_run(progress, loaded.source_progress), _WHAT)

    def load_best(self, step: int) -> None:
        """Go back to the model that early stopping has picked."""
        folder = folders.folder_of(self._run, step)
        self._world.together(lambda: self._state.load(Checkpoint(folder), self._world.watch), "the best model")

    def _try_loading(self, checkpoint: Checkpoint, problems: list[Damaged]) -> bool:
        """Checksums are verified as the files are read, so damage may show only now."""
        world = self._world
        loaded = True
        try:
            world.together(lambda: self._state.load(checkpoint, world.watch), _WHAT)
        except Damaged as problem:
            problems.append(problem)
            loaded = False
        return world.broadcast(self._coordinator.agree_on_resume(checkpoint, loaded=loaded), _WHAT)

    def _announce(self, checkpoint: Checkpoint, problems: list[Damaged]) -> None:
        for problem in dict.fromkeys(map(str, problems)):  # Each link after a damaged one reports the same.
            log.warning(f"{problem} Falling back to an earlier checkpoint.")
        for warning in self._coordinator.resume_warnings():
            log.warning(warning)
        log.info(f"Resuming from step {checkpoint.header.progress.step:,}")

    def _refuse_to_overwrite(self, problems: list[Damaged]) -> None:
        if problems:
            raise JobError(
                f"No checkpoint in {self._run} is whole: {problems[0]} Restore it, or train into another folder."
            )
        self._coordinator.check_fresh_start(self._run)
