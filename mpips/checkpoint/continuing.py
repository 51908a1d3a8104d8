"""Whether a job may resume from a checkpoint, or warm-start from one."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from mpips.checkpoint.header import Header
from mpips.errors import JobError
from mpips.graph.graph import Graph
from mpips.graph.values import show
from mpips.job.loading import leaves
from mpips.job.parties import restored
from mpips.job.settings import Job
from mpips.plan.planner import Plan

_MAY_CHANGE = ("layout", "checkpoint", "parties", "train.epochs", "train.max_steps", "train.timeout")
_LOGGING = ("train.log_every", "train.trace", "train.tensorboard")
_JUDGED_BY_CONTENT = ("data.train", "data.valid", "data.test", "data.cache", "model.name")
_ADVICE = "A resumed run may change only its layout, checkpointing, logging, timeout, epochs and max_steps"


def check_resume(saved: Header, job: Job, graph: Graph, fingerprints: Mapping[str, str]) -> None:
    """Files may have moved, so the data and the model's source count by what they hold."""
    # Validating again gives an older checkpoint the defaults of keys that were added since.
    before, after = (dict(leaves(each.as_dict())) for each in (restored(saved.job), job))
    changes = [
        f"{key} was {_shown(before.get(key))}, and is now {_shown(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key)
        and not any(f"{key}.".startswith(f"{free}.") for free in (*_MAY_CHANGE, *_LOGGING, *_JUDGED_BY_CONTENT))
    ]
    parts = [
        part for part in ("train", "valid", "test") if saved.progress.fingerprints.get(part) != fingerprints.get(part)
    ]
    changes = changes or [f"data.{part} holds other rows than before" for part in parts]
    if _computation(Graph.from_json(saved.graph)) != _computation(graph):
        renamed = before["model.name"] != after["model.name"]
        change = f"model.name was {_shown(before['model.name'])}, and is now {_shown(after['model.name'])}"
        changes = [change] if renamed else changes or ["model.name now builds another graph"]
    if changes:
        raise JobError(f"Cannot resume: {'; '.join(changes)}. {_ADVICE}; for more, use checkpoint.warm_start.")


def check_warm_start(saved: Header, job: Job, plan: Plan) -> None:
    before, old_graph = restored(saved.job), Graph.from_json(saved.graph)
    old, new = _shapes(old_graph), _shapes(plan.model)
    changes = [
        f"{name} was {old[name]}, and is now {new[name]}" for name in new if old.get(name, new[name]) != new[name]
    ]
    for kind in ("dense", "sparse"):
        was, now = (getattr(each.optimizer, kind).name for each in (before, job))
        if was != now:
            changes.append(f'optimizer.{kind}.name was "{was}", whose state "{now}" cannot use')
    if new and not old.keys() & new.keys():
        changes.append("the two models have no table or parameter in common")
    if changes:
        more = f"; and {len(changes) - 3} more" if changes[3:] else ""
        raise JobError(f"Cannot warm-start from {job.checkpoint.warm_start}: {'; '.join(changes[:3])}{more}.")


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value)


def _computation(graph: Graph) -> list[str]:
    """Without the blocks, which only say where ops may run."""
    return [str(dataclasses.replace(op, place=type(op.place)())) for op in graph.ops] + [
        repr((graph.logits, graph.exports))
    ]


def _shapes(graph: Graph) -> dict[str, str]:
    shapes = {f'"{op.attrs["name"]}"': show(op.attrs["shape"]) for op in graph.of_kind("parameter")}
    return shapes | {f'the table "{name}"': f"{width} wide" for name, width in graph.table_widths.items()}
