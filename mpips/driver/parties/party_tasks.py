"""Makes the tasks for a federation's ranks. First the parties agree on their terms, and align their rows.

Parties in one launch go through the same conversation as parties that were launched apart, each in a thread.
"""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpips import data
from mpips.checkpoint.privacy import PrivacyFolder
from mpips.data.cache.folder import Cache
from mpips.data.cache.party_keys import keys_of
from mpips.data.columns.request import FIRST_ID_RULE, ParseRequest
from mpips.driver import train_task
from mpips.driver.parties import party_plans, party_secrets, private_checks, private_tasks
from mpips.driver.saved.saved_model import SavedModel
from mpips.driver.saved.score_task import ScoreInput, ScoreTask
from mpips.errors import require
from mpips.federation import terms
from mpips.federation.alignment import Aligned, KeyedRows, Overlap, align
from mpips.federation.channel import Channel
from mpips.federation.connecting import confer
from mpips.federation.lifeline import lifeline_of
from mpips.graph.graph import Graph
from mpips.job.parties import PartyJob
from mpips.plan.batching import batch_layout
from mpips.plan.roles import Roles
from mpips.runtime import tasks
from mpips.runtime.tasks import Agreement, AnyTask

_SCORED_PART = "given"
"""The name of the rows to score, as messages show it."""

log = logging.getLogger("mpips")


@dataclass(frozen=True)
class _TrainingData:
    """A party's own data, before it is aligned."""

    parsed: data.Parsed
    keyed: dict[str, KeyedRows]
    """Each part that has files of its own."""
    logs_overlap: bool
    """True for one party of a launch, so that the overlap is shown once."""


class _AlignedScoring(NamedTuple):
    task: tasks.Score
    aligned: Aligned


def training_task(jobs: Sequence[PartyJob], run: Path, *, resume: bool) -> AnyTask | None:
    """Return the task that trains these parties, or None if the run is over for all parties."""
    require("nacl", "federated")
    for job in jobs:
        party_secrets.check_usable(job, launched_apart=len(jobs) == 1)
        if resume:
            party_secrets.check_unchanged(job, run / job.party)
    parsed_by_party = {job.party: party_plans.parse(job, run / job.party if resume else None) for job in jobs}
    for job in jobs:
        private_checks.check_defense(job, parsed_by_party[job.party], run / job.party)
    if PrivacyFolder(run / jobs[0].party).is_handed_over:
        remaining = private_tasks.after_handover(jobs, parsed_by_party, run)
        return _as_one_task(remaining) if remaining else None

    data_by_party = {}
    for party, parsed in parsed_by_party.items():
        data_by_party[party] = _TrainingData(parsed, _read_keys(party, parsed), logs_overlap=party == jobs[0].party)
    private_checks.check_rows_flipped_once(jobs[0], data_by_party[jobs[0].party].keyed)

    def talk(job: PartyJob, channel: Channel) -> tasks.Task | None:
        return _agree_on_training(channel, job, data_by_party[job.party], run / job.party, resume=resume)

    if len(jobs) > 1:
        log.info(f"One launch runs all parties: {Roles.describe_jobs(jobs)}")
    party_tasks = [task for task in confer(jobs, talk) if task is not None]
    if not party_tasks:
        return None
    return _as_one_task(party_tasks)


def _read_keys(party: str, parsed: data.Parsed) -> dict[str, KeyedRows]:
    keyed = {}
    for part, rows in parsed.parts.items():
        keys = keys_of(rows, parsed.request, parsed.cache, f"parties.{party}.data.{part}")
        keyed[part] = KeyedRows(rows, keys, parsed.cache)
    return keyed


def _agree_on_training(
    channel: Channel, job: PartyJob, own_data: _TrainingData, folder: Path, *, resume: bool
) -> tasks.Task | None:
    """Hold one party's side of the conversation. Return its task, or None if the run is over for all parties."""
    purpose = {"the command": "train", **_terms_on_keys(own_data.parsed.request)}
    job, label_hello = terms.introduce(channel, job, purpose)
    job, plan = party_plans.agree_on_plan(channel, job, own_data.parsed.roles.schema)

    parts: dict[str, data.RowSet] = {}
    overlaps = {}
    row_numbers = {}
    for file_part in ["train", *label_hello.parts_from_files]:
        aligned = _align_files(channel, job, own_data, file_part, label_hello, folder)
        if own_data.logs_overlap:
            log.info(f"Overlap of the {file_part} files: {_describe_overlap(aligned.overlap)}")
        parts.update(aligned.parts)
        overlaps[file_part] = aligned.overlap
        row_numbers[file_part] = aligned.row_numbers

    planned = train_task.PlannedJob(job, own_data.parsed.fitted(parts), plan)
    if job.federation.is_private:
        own_run = private_tasks.PrivateRun(job, planned, own_data.parsed, folder)
        agreement = Agreement(label_hello.nonce, overlaps)
        return private_tasks.agree_on_phases(channel, own_run, agreement, own_data.keyed, row_numbers)
    with party_plans.naming_party(job.party):
        training = train_task.task_for(planned, folder, resume=resume)
    if terms.unanimous(channel, "whether the run is over", training.is_over):
        return None
    party_secrets.record(job, folder, resume=resume)
    return dataclasses.replace(training.task, agreement=Agreement(label_hello.nonce, overlaps, lifeline_of(channel)))


def _terms_on_keys(request: ParseRequest) -> dict[str, str]:
    """Parties must spell their keys by one rule. The first rule goes unsaid, as older releases leave it."""
    if request.id_rule == FIRST_ID_RULE:
        return {}
    return {"the id rule": str(request.id_rule)}


def _align_files(
    channel: Channel, job: PartyJob, own_data: _TrainingData, part: str, label_hello: terms.Hello, folder: Path
) -> Aligned:
    """Align the rows of a part for which the party with the label has files."""
    label_party = str(job.label_party)
    if part != "train":
        # A party without files for this part looks for its rows among its training rows.
        keyed = own_data.keyed.get(part, own_data.keyed["train"])
        return align(channel, label_party, keyed, [part], kept_for=folder)

    def hold_out(shared_rows: data.RowSet) -> dict[str, data.RowSet]:
        return own_data.parsed.held_out(shared_rows, job.train.seed)

    part_names = ["train", *label_hello.held_out_parts]
    return align(channel, label_party, own_data.keyed["train"], part_names, hold_out, kept_for=folder)


def scoring_task(jobs: Sequence[PartyJob], inputs: Sequence[ScoreInput], scratch: Path, *, predict: bool) -> ScoreTask:
    """Return the task that scores the rows whose keys all parties have. Its `rows` are those of the first job."""
    require("nacl", "federated")
    models = {}
    keyed = {}
    for job, given in zip(jobs, inputs, strict=True):
        cache = Cache(given.cache)
        keys = keys_of(given.rows, given.model.transforms.request, cache, f"The data of {job.party}")
        models[job.party] = given.model
        keyed[job.party] = KeyedRows(given.rows, keys, cache)

    def talk(job: PartyJob, channel: Channel) -> _AlignedScoring:
        return _agree_on_scoring(channel, job, models[job.party], keyed[job.party], predict=predict)

    outcomes = confer(jobs, talk)
    all_rows = inputs[0].rows
    aligned = outcomes[0].aligned
    left_out = all_rows.rows - len(aligned.row_numbers)
    if left_out and jobs[0].data.label:
        overlap = _describe_overlap(aligned.overlap)
        log.warning(f"{left_out:,} rows get no score, since another party lacks their keys: {overlap}.")
    task = _as_one_task([outcome.task for outcome in outcomes])
    return _in_input_order(task, all_rows, aligned.row_numbers, scratch)


def _agree_on_scoring(
    channel: Channel, job: PartyJob, model: SavedModel, keyed: KeyedRows, *, predict: bool
) -> _AlignedScoring:
    """Hold one party's side of the conversation before scoring."""
    header = model.checkpoint.header
    purpose = {
        "the command": "predict" if predict else "evaluate",
        "the run's number": str(header.progress.federation),
        "the checkpoint's step": str(header.progress.shared_step),
    }
    job, label_hello = terms.introduce(channel, job, purpose, scoring=True)
    job = terms.settle_batches(channel, job, batch_layout(Graph.from_json(header.graph), job))
    aligned = align(channel, str(job.label_party), keyed, [_SCORED_PART])
    task = model.scoring_task(job, aligned.parts[_SCORED_PART], predict=predict)
    task = dataclasses.replace(task, agreement=Agreement(label_hello.nonce, {}, lifeline_of(channel)))
    return _AlignedScoring(task, aligned)


def _in_input_order(task: AnyTask, all_rows: data.RowSet, shared_numbers: np.ndarray, scratch: Path) -> ScoreTask:
    """Record how the scores go back into the input's order, since the ranks take the rows in the order of the keys."""
    selection_file = scratch / "shared.bin"
    np.sort(shared_numbers).tofile(selection_file)
    shared_rows = dataclasses.replace(all_rows, rows=len(shared_numbers), selection=str(selection_file))

    order_file = scratch / "order.npy"
    np.save(order_file, np.argsort(np.argsort(shared_numbers)))
    return ScoreTask(task, shared_rows, order_file)


def _as_one_task(party_tasks: Sequence[tasks.Task]) -> AnyTask:
    if len(party_tasks) == 1:
        return party_tasks[0]
    for task in party_tasks:
        task.lifeline.close()  # In one launch, MPI ends all parties when one dies.
    return tasks.Joint(tuple(party_tasks))


def _describe_overlap(overlap: Overlap) -> str:
    counts = " and ".join(f"{count:,} at {party}" for party, count in overlap["rows"].items())
    return f"{overlap['shared']:,} keys are shared, of {counts}"
