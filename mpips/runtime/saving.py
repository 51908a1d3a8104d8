"""Writes one checkpoint from all ranks."""

from pathlib import Path

from mpips.checkpoint import folders
from mpips.checkpoint.header import Header, Progress, ShardFile
from mpips.checkpoint.writing import write_model, write_shard
from mpips.errors import RunError
from mpips.runtime.rank import Rank


def save(rank: Rank, run: Path, progress: Progress) -> None:
    """All ranks call this with nothing in flight, so that every file is from the same moment."""
    world, draft, what = rank.world, folders.draft_of(run, progress.step), "the checkpoint"

    def prepare() -> None:
        try:
            draft.mkdir(parents=True)
        except OSError as error:
            raise RunError(f"Cannot create {draft}: {error.strerror}.") from None

    def write_own() -> ShardFile | None:
        number = world.rank - rank.plan.roles.shards.start
        return write_shard(draft, number, rank.shard, rank.buckets, world.watch.poke) if rank.shard else None

    def finish() -> None:
        header = Header(rank.job.as_dict(), rank.plan.model.to_json(), rank.transforms.to_json(), progress, shards)
        write_model(draft, header, dense)
        folders.publish(run, progress.step, keep=[progress.model_step])

    world.from_first(prepare, what)
    shards = tuple(filter(None, world.gather(world.together(write_own, what), what)))
    led = [copy.parameters.export() for copy in rank.copies if copy.leads]
    dense = {name: fields for parts in world.collect(led, what) for part in parts for name, fields in part.items()}
    world.from_first(finish, what)
