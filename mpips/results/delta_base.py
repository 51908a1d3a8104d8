"""Finds the checkpoint that `mpips export --since` names, and checks that a delta can follow it."""

import json
import logging
from pathlib import Path

from mpips.checkpoint import folders, parties
from mpips.checkpoint.reading import Checkpoint
from mpips.data import Transforms
from mpips.errors import JobError

log = logging.getLogger("mpips")

_EXPORT_WHOLE = "Export the whole model, without --since"


def base_of(new: Checkpoint, since: Path) -> Checkpoint:
    """Return the checkpoint to compare `new` with. `since` is a run, a checkpoint or an earlier export."""
    if (since / "transforms.json").is_file():
        old = _checkpoint_of_export(since, new)
    elif since.parent.name == "checkpoints" and not since.exists():
        raise _pruned(f"{since} does not exist.")
    else:
        old = parties.model_of(since, new.header.party)
    _check_party(old.header.party, new, since)
    _check_order(old, new, since)
    if _id_rule(old) != _id_rule(new):
        raise JobError(
            f"--since: {since} has id rule {_id_rule(old)}, and the model to export has id rule {_id_rule(new)}, "
            f"so their ids do not match. {_EXPORT_WHOLE}."
        )
    return old


def _checkpoint_of_export(export: Path, new: Checkpoint) -> Checkpoint:
    """Look for an export's checkpoint in the run of `new`, and in the runs that it was warm-started from."""
    try:
        description = json.loads((export / "transforms.json").read_text())
        step = int(description["step"])
        version = description.get("version")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise JobError(f"--since: cannot read {export / 'transforms.json'} ({error!r}).") from None
    if version is None:
        raise JobError(f"--since: {export} has no version, since an earlier mpips wrote it. {_EXPORT_WHOLE}.")
    _check_party(description.get("party"), new, export)
    runs = _lineage(new)
    for run in runs:
        if step in folders.steps_in(run):
            checkpoint = Checkpoint(folders.folder_of(run, step))
            if checkpoint.version == version:
                return checkpoint
    raise _pruned(f"{export} was made from a checkpoint of step {step:,} that is not in {runs[0]}.")


def _check_party(old_party: str | None, new: Checkpoint, since: Path) -> None:
    if old_party != new.header.party:
        raise JobError(
            f"--since: {since} is {_whose(old_party)}, but the model to export is {_whose(new.header.party)}. "
            f"{_EXPORT_WHOLE}, or name an earlier export of that model."
        )


def _whose(party: str | None) -> str:
    return f'the part of the party "{party}"' if party else "no federation's"


def _pruned(problem: str) -> JobError:
    return JobError(
        f"--since: {problem} If that checkpoint has been pruned, export the whole model, without --since, "
        "and raise checkpoint.keep. If it is elsewhere, give its folder."
    )


def _check_order(old: Checkpoint, new: Checkpoint, since: Path) -> None:
    if old.version == new.version:
        raise JobError(
            f"--since: {since} stands for the very checkpoint to export, of step {new.header.progress.step:,}, so "
            "nothing has changed. Give the folder of the last export, or of an earlier checkpoint."
        )
    if old.clock <= new.clock:
        return
    ages = f"has been trained for {old.clock:,} steps, and the model to export for only {new.clock:,}"
    if _run_of(new.folder) in _lineage(old):
        raise JobError(f"--since: {since} is the newer of the two: it {ages}. Give the older one to --since.")
    log.warning(f"{since} {ages}. The delta takes a server from the first of these to the second.")


def _lineage(checkpoint: Checkpoint) -> list[Path]:
    """Return the checkpoint's run, then the run that it was warm-started from, and so on while they can be read."""
    runs = [_run_of(checkpoint.folder)]
    while source := _source_of(checkpoint):
        run = _run_of(Path(source))
        if run in runs:
            break
        runs.append(run)
        try:
            checkpoint = folders.model_in(run)
        except JobError:
            break
    return runs


def _source_of(checkpoint: Checkpoint) -> str | None:
    """A resumed job may have dropped its `warm_start`. Only that key names the source in a version 1 checkpoint."""
    header = checkpoint.header
    if header.progress.warm_start:
        return header.progress.warm_start["source"]
    return header.job["checkpoint"].get("warm_start")


def _run_of(path: Path) -> Path:
    """Return the run that a checkpoint's folder lies in, or else the path itself."""
    folder = path.resolve()
    return folder.parent.parent if folder.parent.name == "checkpoints" else folder


def _id_rule(checkpoint: Checkpoint) -> int:
    return Transforms.from_json(checkpoint.header.transforms).request.id_rule
