"""Which model a job continues, and whether it may resume from a checkpoint."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

from mpips.checkpoint import folders
from mpips.checkpoint.header import Header
from mpips.checkpoint.parties import model_of
from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.columns.request import NEWEST_ID_RULE
from mpips.data.features.transforms import Transforms
from mpips.errors import JobError
from mpips.graph.graph import Graph, Place
from mpips.job.loading import leaves
from mpips.job.parties import party_of, restored
from mpips.job.settings import Job

_MAY_CHANGE = ("layout", "checkpoint", "parties", "train.epochs", "train.max_steps", "train.timeout")
_LOGGING = ("train.log_every", "train.trace", "train.tensorboard")
_JUDGED_BY_CONTENT = ("data.train", "data.periods", "data.valid", "data.test", "data.join", "data.cache", "model.name")
_ADVICE = "A resumed run may change only its layout, checkpointing, logging, timeout, epochs and max_steps"

Settings = Mapping[str, object]
"""A job's values, by dotted key."""


def continued_header(job: Job, resumed: Path | None) -> Header | None:
    """Return the header of the model that the job continues, if any. `resumed` is the run's folder, on a resume."""
    saved = None if resumed is None else folders.newest_in(resumed)
    if saved is None and job.checkpoint.warm_start:
        saved = model_of(Path(job.checkpoint.warm_start), party_of(job))
    return saved.header if saved else None


def id_rule_for(job: Job, resumed: Path | None) -> int:
    """Return the id rule of the model that the job continues, or else the newest."""
    saved = continued_header(job, resumed)
    if saved is None:
        return NEWEST_ID_RULE
    return Transforms.from_json(saved.transforms).request.id_rule


def check_resume(saved: Header, job: Job, graph: Graph, fingerprints: Mapping[str, Fingerprint]) -> None:
    """Raise JobError unless `job` continues the saved run exactly.

    Files may have moved, so the data and the model's source are compared by their content, and not by their paths.
    """
    # Validating the saved job again gives it the defaults of the keys that were added to mpips since.
    before = _settings_of(restored(saved.job))
    after = _settings_of(job)
    changes = _changed_settings(before, after)
    if not changes:
        changes = _changed_data(saved.progress.fingerprints, fingerprints)
    if _computation(Graph.from_json(saved.graph)) != _computation(graph):
        if before["model.name"] != after["model.name"]:
            changes = [_describe_change("model.name", before, after)]
        elif not changes:
            changes = ["model.name now builds another graph"]
    if changes:
        raise JobError(f"Cannot resume: {'; '.join(changes)}. {_ADVICE}; for more, use checkpoint.warm_start.")


def _settings_of(job: Job) -> Settings:
    settings = dict(leaves(job.as_dict()))
    for key, value in settings.items():
        if key.startswith("tables.") and key.endswith(".init_from"):
            settings[key] = Path(str(value)).name  # The file's folder may have moved, and the file is not read again.
    return settings


def _changed_settings(before: Settings, after: Settings) -> list[str]:
    changes = []
    for key in {**before, **after}:
        if before.get(key) != after.get(key) and not _may_differ(key):
            changes.append(_describe_change(key, before, after))
    return changes


def _may_differ(key: str) -> bool:
    """Return whether a resumed run may change this key, or the whole section that the key is in."""
    exempt_keys = (*_MAY_CHANGE, *_LOGGING, *_JUDGED_BY_CONTENT)
    return any(key == exempt or key.startswith(f"{exempt}.") for exempt in exempt_keys)


def _describe_change(key: str, before: Settings, after: Settings) -> str:
    return f"{key} was {_show_value(before.get(key))}, and is now {_show_value(after.get(key))}"


def _show_value(value: object) -> str:
    return "not set" if value is None else json.dumps(value)


def _changed_data(before: Mapping[str, str], after: Mapping[str, Fingerprint]) -> list[str]:
    changes = []
    for part in ("train", "valid", "test"):
        if not _are_the_same_rows(before.get(part), after.get(part)):
            changes.append(f"data.{part} holds other rows than before")
    return changes


def _are_the_same_rows(before: str | None, after: Fingerprint | None) -> bool:
    """None stands for a part that the job lacks."""
    if before is None or after is None:
        return before is None and after is None
    return after.matches(before)


def _computation(graph: Graph) -> list[str]:
    """Return the graph as comparable text, without its blocks, which only say where ops may run."""
    lines = []
    for op in graph.ops:
        nowhere = Place()
        lines.append(str(dataclasses.replace(op, place=nowhere)))
    lines.append(repr((graph.logits, graph.losses, graph.vectors, graph.exports)))
    return lines
