"""Writes a checkpoint from all ranks."""

import logging
from collections.abc import Collection
from pathlib import Path

from mpips.checkpoint import chains, files, folders, lock
from mpips.checkpoint.header import Header, Parent, Progress, ShardFile
from mpips.checkpoint.writing import write_model, write_shard
from mpips.comm.world import World
from mpips.errors import Error, RunError
from mpips.graph.graph import Graph
from mpips.job.settings import Job
from mpips.plan.plan import Plan
from mpips.runtime.coordinator import Coordinator
from mpips.runtime.dense.saving import streamed_arrays
from mpips.runtime.state import ModelState
from mpips.runtime.tasks import Train

log = logging.getLogger("mpips")
_WHAT = "the checkpoint"


class Saver:
    def __init__(
        self,
        world: World,
        coordinator: Coordinator,
        state: ModelState,
        job: Job,
        plan: Plan,
        task: Train,
    ) -> None:
        self._world = world
        self._coordinator = coordinator
        self._state = state
        self._job = job
        self._plan = plan
        self._graph = Graph.from_json(task.graph).to_json(initial_values=False)
        self._transforms = task.transforms
        self._run = task.run
        self._last_step: int | None = None
        """The step of the checkpoint that the shards' records of changes start from."""

    def note_start(self, step: int | None) -> None:
        """All ranks call this once the model is loaded: from the run's checkpoint at `step`, or else with None."""
        self._last_step = step

    def save(self, progress: Progress, protected_steps: Collection[int | None]) -> None:
        """All ranks call this at a sync point, so that every file is from the same moment.

        The checkpoints at `protected_steps` are kept, however old they are.
        """
        world = self._world
        draft = folders.draft_of(self._run, progress.step)
        world.from_first(lambda: lock.confirm(self._run), _WHAT)
        parent = world.from_first(lambda: self._choose_parent(progress.step), _WHAT)
        try:
            world.from_first(lambda: self._begin_draft(draft), _WHAT)
            shard_files = self._write_shards(draft, link=parent is not None)
            world.together(lambda: self._write_model(draft, progress, shard_files, parent), _WHAT)
            world.from_first(lambda: self._finish(progress.step, protected_steps), _WHAT)
        except Error:
            if world.rank == 0:
                folders.remove_leftovers(self._run)
            raise
        self._last_step = progress.step
        if self._state.shard is not None:
            self._state.shard.store.note_saved()

    def _choose_parent(self, step: int) -> Parent | None:
        """Return the parent of the checkpoint at `step`, or None if that checkpoint is to be whole."""
        full_every = self._job.checkpoint.full_every
        if full_every == 1 or not self._plan.tables:
            return None
        if self._last_step is None or self._last_step >= step:  # A checkpoint replaces any of the same step.
            return None
        try:
            chain = chains.chain_of(chains.member_at(folders.folder_of(self._run, self._last_step)))
            for member in chain:
                member.check_present()
        except files.Damaged as problem:
            log.warning(f"{problem} The checkpoint at step {step:,} will be whole.")
            return None
        if len(chain) >= full_every:
            return None
        return Parent(self._last_step, chain[0].digest)

    def _begin_draft(self, draft: Path) -> None:
        try:
            draft.mkdir(parents=True)
            files.sync(self._run / "metrics.jsonl")  # A resumed run keeps its lines up to this step.
        except OSError as error:
            raise RunError(
                f"Cannot write {error.filename}: {error.strerror}. Earlier checkpoints are untouched."
            ) from None

    def _write_shards(self, draft: Path, *, link: bool) -> tuple[ShardFile, ...]:
        """Each shard writes its own file. Rank 0 gets the list of them."""
        world = self._world
        shard = self._state.shard

        def write_own() -> ShardFile | None:
            if shard is None:
                return None
            return write_shard(draft, shard.number, shard.store, shard.buckets, world.watch.poke, link=link)

        own_file = world.together(write_own, _WHAT)
        return tuple(file for file in world.gather(own_file, _WHAT) if file)

    def _write_model(
        self, draft: Path, progress: Progress, shard_files: tuple[ShardFile, ...], parent: Parent | None
    ) -> None:
        """Rank 0 writes model.h5, while the owners of the dense parameters send it their slices."""
        with streamed_arrays(self._world, self._plan, self._state.dense.saved, _WHAT) as dense:
            if self._world.rank == 0:
                transforms = self._transforms.to_json()
                header = Header(self._job.as_dict(), self._graph, transforms, progress, shard_files, parent)
                write_model(draft, header, dense)

    def _finish(self, step: int, protected_steps: Collection[int | None]) -> None:
        """Make the draft a checkpoint, and remove the old ones."""
        run = self._run
        folders.commit_draft(run, step)
        with files.saving(folders.folder_of(run, step)):
            self._coordinator.confirm_saved(run)
        folders.prune(run, step, self._job.checkpoint.keep, protected_steps)
