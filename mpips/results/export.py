"""Writes a model as files that can be served without mpips. docs/export.md describes the files."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from mpips.checkpoint import parties
from mpips.checkpoint.header import Header, JsonObject
from mpips.checkpoint.reading import Checkpoint
from mpips.comm import cleanup
from mpips.data import Transforms
from mpips.data.columns.request import FIRST_ID_RULE
from mpips.errors import JobError, require
from mpips.graph.graph import Graph
from mpips.results import delta_base, export_tables
from mpips.schema import MISSING_ID

_DELTA_FORMAT_VERSION = 3
_ID_RULE = (
    "Strip the blanks around the value. If it is empty or one of `missing`, its id is `missing_id`. If it matches "
    "`integer` and lies within -2^63..2^64-1, its id is that integer modulo 2^64. Otherwise its id is the XXH64 of its "
    "UTF-8 with seed 0. An id that a table lacks reads as zeros."
)
_RESPELLING = (
    "First put text in Unicode's NFC, and give a number, a boolean or a time its one spelling, as docs/data.md of "
    "mpips says under Ids. "
)
_INTEGER_PATTERN = r"(0|-?[1-9][0-9]*)(\.0)?"


def export(run: Path, out: Path, party: str | None = None, since: Path | None = None) -> JsonObject:
    """Export a run's model into the folder `out`, which appears whole or not at all. Return its transforms.json.

    Of a federation's model, the export is one party's part. With `since`, it is a delta against the model there.
    """
    require("onnx", "export")
    refuse_several_parts(parties.parts_of(run, party))
    checkpoint = parties.model_of(run, party)
    old = None if since is None else delta_base.base_of(checkpoint, since)
    try:
        _check_target(out, [each.folder for each in (checkpoint, old) if each])
        target = out.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with cleanup.temporary_folder(target.parent) as scratch:
            draft = scratch / "export"
            draft.mkdir()
            description = _write_files(checkpoint, old, draft)
            draft.rename(target)
    except OSError as error:
        raise JobError(f"Cannot write {out}: {error.strerror or error}.") from None
    return description


def refuse_several_parts(part_folders: Sequence[Path]) -> None:
    if len(part_folders) > 1:
        names = " and ".join(folder.name for folder in part_folders)
        raise JobError(
            f"{part_folders[0].parent} holds the parts of {names}, and an export holds one part. "
            "Export each with --party NAME, or in Python from mpips.Run(path, party=NAME)."
        )


def _check_target(out: Path, checkpoint_folders: Iterable[Path]) -> None:
    if out.exists() and not _is_empty_folder(out):
        raise JobError(f"{out} is not an empty folder. Choose another with -o, or remove it.")
    for folder in map(Path.resolve, checkpoint_folders):
        # Training deletes what is there, and would take a folder named like a checkpoint for one.
        reserved = folder.parent if folder.parent.name == "checkpoints" else folder
        if out.resolve().is_relative_to(reserved):
            raise JobError(f"{out} is inside {reserved}, which is an input of this command. Write elsewhere.")


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def _write_files(checkpoint: Checkpoint, old: Checkpoint | None, folder: Path) -> JsonObject:
    """Write the ONNX models, the tables and transforms.json, and return what transforms.json says."""
    # onnx is an extra, so it is imported only after `export` has checked for it.
    from mpips.results.onnx_files import write_models

    header = checkpoint.header
    whole_graph = Graph.from_json(header.graph)
    graph = whole_graph.part(scores=True, vectors=whole_graph.vectors)
    if not graph.results:
        raise JobError("The model returns no score and no vector, so there is nothing to export.")
    transforms = Transforms.from_json(header.transforms)
    dtype = header.job["train"]["dtype"]

    description = {
        # A server that knows only rule 1 must not take a later model for one that it can read.
        "format_version": transforms.request.id_rule,
        "version": checkpoint.version,
        "step": header.progress.step,
        "dtype": dtype,
        **_describe_party(header),
        **_describe_columns(transforms),
        **write_models(graph, checkpoint.dense_weights(), transforms, dtype, folder),
    }
    if old is None:
        description["tables"] = export_tables.write_whole(checkpoint, graph, folder)
    else:
        description["format_version"] = _DELTA_FORMAT_VERSION
        description["parent"] = old.version
        description["tables"] = export_tables.write_changes(checkpoint, old, graph, folder)
        description["sha256"] = _checksums_of(folder)
        # The id rule is the parent's. Without it, even a server that checks no version fails on a delta.
        del description["ids"]
    (folder / "transforms.json").write_text(json.dumps(description, indent=1) + "\n")
    return description


def _checksums_of(folder: Path) -> dict[str, str]:
    checksums = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            with path.open("rb") as file:
                checksums[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


def _describe_party(header: Header) -> JsonObject:
    """Return the entries of transforms.json that say whose part this is, and which other parts it fits."""
    if header.party is None:
        return {}
    return {"party": header.party, "joint_version": f"{header.progress.federation}-{header.progress.shared_step}"}


def _describe_columns(transforms: Transforms) -> JsonObject:
    """Return the entries of transforms.json that say how a row's values become numbers and ids."""
    columns = transforms.request.columns
    binned = {}
    for name, edges in zip(columns.binned, transforms.statistics.edges, strict=True):
        binned[f"{name}_bin"] = {"column": name, "edges": edges}
    lists = {}
    for column in columns.lists:
        lists[column.name] = {"separator": column.separator, "max_len": column.max_len, "weighted": column.weighted}
    id_rule = transforms.request.id_rule
    return {
        "key": columns.key,
        "missing": transforms.request.parsing.markers,
        "ids": {
            "version": id_rule,
            "rule": _ID_RULE if id_rule == FIRST_ID_RULE else _RESPELLING + _ID_RULE,
            "integer": _INTEGER_PATTERN,
            "missing_id": str(MISSING_ID),  # As text, since many JSON readers would round it.
        },
        "dense": _describe_dense_columns(transforms),
        "sparse": columns.sparse,
        "binned": binned,
        "lists": lists,
    }


def _describe_dense_columns(transforms: Transforms) -> list[JsonObject]:
    statistics = transforms.statistics
    positions_by_column = transforms.dense_places
    entries = []
    for column in transforms.request.columns.dense:
        positions = positions_by_column[column.name]
        entry: JsonObject = {
            "column": column.name,
            "width": column.width,
            "max_len": column.max_len,
            "separator": column.separator,
            "log": column.log,
            "means": statistics.means[positions],
            "centers": statistics.centers[positions],
            "scales": statistics.scales[positions],
        }
        entries.append(entry)
    return entries
