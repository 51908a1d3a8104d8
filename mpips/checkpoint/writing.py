"""Writes a checkpoint's files."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from mpips.checkpoint import files
from mpips.checkpoint.header import Header, ShardFile
from mpips.errors import RunError
from mpips.params.shard import Shard


def write_shard(folder: Path, number: int, shard: Shard, buckets: range, poke: Callable[[], None]) -> ShardFile:
    """Streams one shard's rows, in bucket order. `poke` is called between chunks."""
    path = folder / f"tables-{number:05}.h5"
    with files.writing(path) as file:
        for index, (table, rows) in enumerate(zip(shard.tables, shard.rows.tolist(), strict=True)):
            group = file.require_group(files.table_path(table.name))
            starts, chunks = shard.export(index)
            files.create(group, "bucket_starts", starts.shape, starts.dtype)[...] = starts
            datasets = {"ids": files.create(group, "ids", (rows,), np.uint64)}
            datasets |= {
                name: files.create(group, name, (rows, n), shard.dtype) for name, n in shard.fields(index).items()
            }
            at = 0
            for chunk in chunks:
                _check_finite(f'the table "{table.name}"', chunk["weights"])
                for name, dataset in datasets.items():
                    dataset[at : at + len(chunk["ids"])] = chunk[name]
                at += len(chunk["ids"])
                poke()
    rows_by_table = dict(zip((table.name for table in shard.tables), shard.rows.tolist(), strict=True))
    return ShardFile(path.name, buckets.start, buckets.stop, rows_by_table)


def write_model(folder: Path, header: Header, dense: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    """`dense` has each parameter's weights and optimizer state."""
    with files.writing(folder / "model.h5") as file:
        file.attrs["step"] = header.progress.step
        file.create_group("dense")
        for name, fields in dense.items():
            _check_finite(f'the parameter "{name}"', fields["weights"])
            for field, values in fields.items():
                path = f"dense/{name}" if field == "weights" else f"dense_state/{field}/{name}"
                files.create(file, path, values.shape, values.dtype)[...] = values
        texts = {"graph": header.graph, "transforms": header.transforms, "job": json.dumps(header.job)}
        texts["progress"] = json.dumps(dataclasses.asdict(header.progress))
        texts["shards"] = json.dumps([dataclasses.asdict(shard) for shard in header.shards])
        for name, text in texts.items():
            encoded = np.frombuffer(text.encode(), np.uint8)
            files.create(file, name, encoded.shape, np.uint8)[...] = encoded


def _check_finite(what: str, weights: np.ndarray) -> None:
    if not np.isfinite(weights).all():
        raise RunError(
            f"Training diverged: {what} is not finite, so no checkpoint was written. Lower the learning rate."
        )
