"""Reads a checkpoint, on any layout. Nothing is returned that has not passed its checksum."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np

from mpips.checkpoint import files
from mpips.checkpoint.header import Header, Progress, ShardFile
from mpips.errors import JobError, suggest
from mpips.params.dense import Flat
from mpips.params.shard import Shard

_TEXTS = ("graph", "transforms", "job", "progress", "shards")


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with files.reading(folder / "model.h5") as file:
            graph, transforms, job, progress, shards = (files.whole(file[name]).tobytes().decode() for name in _TEXTS)
        listed = tuple(ShardFile(**shard) for shard in json.loads(shards))
        self.header = Header(json.loads(job), graph, transforms, Progress(**json.loads(progress)), listed)

    def load_dense(self, field: str, flat: Flat) -> None:
        """A parameter that the checkpoint lacks, as in a warm start, is left as it is."""
        with files.reading(self.folder / "model.h5") as file:
            saved = _datasets(file)
            flat.fill(
                lambda each: files.whole(saved[path]) if (path := files.dense_path(field, each.name)) in saved else None
            )

    def dense_weights(self) -> dict[str, np.ndarray]:
        with files.reading(self.folder / "model.h5") as file:
            return {name: files.whole(dataset) for name, dataset in _datasets(file["dense"]).items()}

    def load_shard(self, shard: Shard, buckets: range, poke: Callable[[], None]) -> None:
        """Replaces the shard's rows by the saved ones in `buckets`. `poke` is called between chunks."""
        spans = {
            n: range(max(f.first_bucket, buckets.start), min(f.end_bucket, buckets.stop))
            for n, f in enumerate(self.header.shards)
        }
        sources = [(self.header.shards[n], span) for n, span in spans.items() if span]

        def chunks() -> Iterator[tuple[int, dict[str, np.ndarray]]]:
            for listed, span in sources:
                with files.reading(self.folder / listed.file, listed.digest) as file:
                    for part, (kind, table) in shard.parts().items():
                        if table not in (listed.rows if kind == "tables" else listed.counts):
                            continue
                        group = file[files.part_path(kind, table)]
                        start, stop = files.whole(group["bucket_starts"])[[span.start, span.stop]].tolist()
                        saved = _datasets(group)
                        names = [name for name in shard.columns(part, 0) if name in saved]
                        for columns in zip(*(files.blocks(group[name], start, stop) for name in names), strict=True):
                            yield part, dict(zip(names, columns, strict=True))
                            poke()

        rows = sum(sum(f.rows.values()) * len(span) // (f.end_bucket - f.first_bucket) for f, span in sources)
        shard.restore(rows, chunks(), self.header.progress.earlier_steps + self.header.progress.step)

    def table(self, name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A table's ids and weights, in at least one chunk."""
        known = self.header.shards[0].rows
        if name not in known:
            hint = suggest(name, known) or f" Its tables are: {', '.join(known) or 'none'}."
            raise JobError(f'The model has no table "{name}".{hint}')
        for listed in self.header.shards:
            with files.reading(self.folder / listed.file, listed.digest) as file:
                ids, weights = (file[files.part_path("tables", name)][column] for column in ("ids", "weights"))
                yield from (
                    zip(files.blocks(ids), files.blocks(weights), strict=True) if len(ids) else [(ids[:], weights[:])]
                )

    def check_files(self, *, contents: bool) -> None:
        """Raises Damaged unless every file is there and opens; with `contents`, also reads every checksum."""
        for name, digest in [("model.h5", None), *((listed.file, listed.digest) for listed in self.header.shards)]:
            with files.reading(self.folder / name, digest) as file:
                for dataset in _datasets(file).values() if contents else ():
                    for _ in files.blocks(dataset) if len(dataset.attrs["xxh3"]) != 1 else [files.whole(dataset)]:
                        pass

    def is_whole(self) -> bool:
        try:
            self.check_files(contents=True)
        except files.Damaged:
            return False
        return True


def _datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """By path. Unlike `path in group`, this fails on a damaged record rather than passing over it."""
    found: dict[str, h5py.Dataset] = {}
    group.visititems(lambda path, item: found.update({path: item}) if isinstance(item, h5py.Dataset) else None)
    return found
