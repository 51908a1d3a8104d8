"""Reads a checkpoint, on any layout."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np

from mpips.checkpoint import files
from mpips.checkpoint.header import Header, Progress, ShardFile
from mpips.errors import JobError, suggest
from mpips.params.dense import DenseParameters
from mpips.params.shard import Shard

_CHUNK_ROWS = 1 << 16


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with files.reading(folder / "model.h5") as file:
            graph, transforms, job, progress, shards = (
                file[name][...].tobytes().decode() for name in ("graph", "transforms", "job", "progress", "shards")
            )
            listed = tuple(ShardFile(**shard) for shard in json.loads(shards))
            self.header = Header(json.loads(job), graph, transforms, Progress(**json.loads(progress)), listed)

    def load_dense(self, parameters: DenseParameters) -> None:
        with files.reading(self.folder / "model.h5") as file:
            for name in parameters.parameters:
                paths = {field: f"dense_state/{field}/{name}" for field in parameters.fields(name)}
                paths["weights"] = f"dense/{name}"
                parameters.restore(name, {field: np.asarray(file[path][...]) for field, path in paths.items()})

    def load_shard(self, shard: Shard, buckets: range, poke: Callable[[], None]) -> None:
        """Replaces the shard's rows by the saved ones in `buckets`. `poke` is called between chunks."""
        shard.clear()
        for listed in self.header.shards:
            first, end = max(listed.first_bucket, buckets.start), min(listed.end_bucket, buckets.stop)
            if first >= end:
                continue
            with files.reading(self.folder / listed.file) as file:
                for number, table in enumerate(shard.tables):
                    group = self._group(file, listed, table.name)
                    start, stop = group["bucket_starts"][...][[first, end]].tolist()
                    shard.reserve(stop - start)
                    for at in range(start, stop, shard.chunk_rows(number)):
                        rows = slice(at, min(at + shard.chunk_rows(number), stop))
                        shard.restore(number, {name: group[name][rows] for name in ("ids", *shard.fields(number))})
                        poke()

    def table(self, name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A table's ids and weights, in at least one chunk."""
        known = self.header.shards[0].rows
        if name not in known:
            hint = suggest(name, known) or f" Its tables are: {', '.join(known) or 'none'}."
            raise JobError(f'The model has no table "{name}".{hint}')
        for listed in self.header.shards:
            with files.reading(self.folder / listed.file) as file:
                group = self._group(file, listed, name)
                for at in range(0, listed.rows[name] or 1, _CHUNK_ROWS):
                    yield group["ids"][at : at + _CHUNK_ROWS], group["weights"][at : at + _CHUNK_ROWS]

    def _group(self, file: h5py.File, listed: ShardFile, table: str) -> h5py.Group:
        group = file[files.table_path(table)]
        if len(group["ids"]) != listed.rows[table]:
            raise JobError(f"{self.folder / listed.file} belongs to another checkpoint than the model.h5 beside it.")
        return group
