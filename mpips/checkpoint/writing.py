"""Writes a checkpoint's files."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from mpips.checkpoint import files
from mpips.checkpoint.header import Header, ShardFile
from mpips.errors import RunError
from mpips.params.shard import Shard

Columns = dict[str, np.ndarray]


def write_shard(folder: Path, number: int, shard: Shard, buckets: range, poke: Callable[[], None]) -> ShardFile:
    """Streams one shard's rows, in bucket order. `poke` is called between chunks."""

    def checked(table: str, chunks: Iterator[Columns]) -> Iterator[Columns]:
        for chunk in chunks:
            if "weights" in chunk:
                _check_finite(f'the table "{table}"', chunk["weights"])
            poke()
            yield chunk

    path = folder / f"tables-{number:05}.h5"
    rows: dict[str, dict[str, int]] = {"tables": {}, "counts": {}}
    with files.writing(path) as writer:
        for part, (kind, table) in shard.parts().items():
            like, group = shard.columns(part, 0), files.part_path(kind, table)
            starts, chunks = shard.export(part, files.block_rows(like))
            rows[kind][table] = int(starts[-1])
            writer.array(f"{group}/bucket_starts", starts)
            writer.columns(group, rows[kind][table], like, checked(table, chunks))
    return ShardFile(path.name, writer.digest, buckets.start, buckets.stop, rows["tables"], rows["counts"])


def write_model(folder: Path, header: Header, dense: Mapping[tuple[str, str], np.ndarray]) -> None:
    """`dense` is by field, such as "weights", and parameter."""
    with files.writing(folder / "model.h5") as writer:
        writer.file.attrs["step"] = header.progress.step
        writer.file.create_group("dense")
        for (field, name), values in dense.items():
            if field == "weights":
                _check_finite(f'the parameter "{name}"', values)
            writer.array(files.dense_path(field, name), values)
        texts = {"graph": header.graph, "transforms": header.transforms, "job": json.dumps(header.job)}
        texts["progress"] = json.dumps(dataclasses.asdict(header.progress))
        texts["shards"] = json.dumps([dataclasses.asdict(shard) for shard in header.shards])
        for name, text in texts.items():
            writer.array(name, np.frombuffer(text.encode(), np.uint8))


def _check_finite(what: str, weights: np.ndarray) -> None:
    if not np.isfinite(weights).all():
        raise RunError(
            f"Training diverged: {what} is not finite, so no checkpoint was written. Lower the learning rate."
        )
