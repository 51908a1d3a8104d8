"""Sets a run's parameters: from its own newest whole checkpoint, from another run's, or afresh."""

import logging
from collections.abc import Iterator
from pathlib import Path

from mpips.checkpoint import folders
from mpips.checkpoint.files import Damaged
from mpips.checkpoint.header import Progress
from mpips.checkpoint.reading import Checkpoint
from mpips.data import Prepared
from mpips.errors import JobError
from mpips.runtime import records
from mpips.runtime.rank import Rank

log = logging.getLogger("mpips")


def fingerprints(data: Prepared) -> dict[str, str]:
    return {part: rows.fingerprint for part in ("train", "valid", "test") if (rows := getattr(data, part))}


def readable(run: Path, problems: list[Damaged]) -> Iterator[Checkpoint]:
    """A run's checkpoints whose files all open, newest first. What is wrong with the others is added to `problems`."""
    for step in reversed(folders.steps_in(run)):
        try:
            checkpoint = Checkpoint(folders.folder_of(run, step))
            checkpoint.check_files(contents=False)
        except Damaged as problem:
            problems.append(problem)
        else:
            yield checkpoint


def start(rank: Rank, data: Prepared, run: Path, total: int, *, resume: bool) -> Progress:
    """All ranks call this, with rank 0 holding the folder's lock."""
    world, warm_start = rank.world, rank.job.checkpoint.warm_start
    if not resume:
        world.from_first(lambda: records.check_unused(run), "the run's folder")
    elif progress := _resume(rank, run, total):
        return progress
    source = world.from_first(lambda: folders.model_of(Path(warm_start)) if warm_start else None, "the checkpoint")
    world.together(lambda: rank.load(source), "the ranks to start")
    earlier = source.header.progress if source else Progress()
    return Progress(earlier_steps=earlier.earlier_steps + earlier.step, fingerprints=fingerprints(data))


def _resume(rank: Rank, run: Path, total: int) -> Progress | None:
    world = rank.world
    problems: list[Damaged] = []
    usable = (
        each for each in readable(run, problems) if each.header.progress.resumable or each.header.progress.step >= total
    )
    while checkpoint := world.from_first(lambda: next(usable, None), "the checkpoint"):
        try:
            world.together(lambda: rank.load(checkpoint), "the checkpoint")
        except Damaged as problem:
            problems.append(problem)
            continue
        if not world.rank:
            for problem_before in problems:
                log.warning(f"{problem_before} Falling back to an earlier checkpoint.")
            log.info(f"Resuming from step {checkpoint.header.progress.step:,}")
        return checkpoint.header.progress

    def refuse_to_overwrite() -> None:
        if problems:
            raise JobError(f"No checkpoint in {run} is whole: {problems[0]} Restore it, or train into another folder.")

    world.from_first(refuse_to_overwrite, "the checkpoint")
    return None
