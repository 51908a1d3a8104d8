"""What a checkpoint holds, for `mpips inspect`."""

from pathlib import Path
from typing import Any

from mpips.checkpoint import files, folders
from mpips.checkpoint.reading import Checkpoint
from mpips.errors import JobError
from mpips.graph.graph import Graph


def describe(path: Path, party: str | None = None, *, verify: bool) -> dict[str, Any]:
    """The model of the run at `path`, and the state of each checkpoint. With `verify`, every checksum is read."""
    problems: dict[str, str | None] = {}
    for folder in [folders.folder_of(path, step) for step in folders.steps_in(path)] or [folders.model_of(path).folder]:
        try:
            Checkpoint(folder).check_files(contents=verify)
            problems[folder.name] = None
        except files.Damaged as problem:
            if folder.exists():  # Or a job that is still training has pruned it meanwhile.
                problems[folder.name] = str(problem)
    if damage := [problem for problem in problems.values() if problem]:
        whole = [name for name, problem in problems.items() if not problem]
        raise JobError("\n".join([*damage, f"Whole checkpoints: {', '.join(whole) or 'none'}."]))
    checkpoint = folders.model_of(path, party)
    header, graph = checkpoint.header, Graph.from_json(checkpoint.header.graph)
    return {
        "checkpoint": str(checkpoint.folder),
        "checkpoints": list(problems),
        "verified": verify,
        "step": header.progress.step,
        "samples": header.progress.samples,
        "valid": header.progress.valid,
        "party": header.party,
        "model": header.job["model"],
        "labels": list(graph.logits),
        "dtype": header.job["train"]["dtype"],
        "optimizers": {kind: settings["name"] for kind, settings in header.job["optimizer"].items()},
        "files": {file.name: file.stat().st_size for file in sorted(checkpoint.folder.glob("*.h5"))},
        "dense": {op.attrs["name"]: list(op.attrs["shape"]) for op in graph.of_kind("parameter")},
        "tables": {
            name: {"width": width, "rows": sum(shard.rows[name] for shard in header.shards)}
            | {"counted": sum(shard.counts.get(name, 0) for shard in header.shards)}
            | {"evicted": header.progress.evicted.get(name, 0)}
            for name, width in graph.table_widths.items()
        },
    }
