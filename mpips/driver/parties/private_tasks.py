"""Makes the tasks of a run with a private defense. docs/privacy.md describes the phases."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomli_w
from pydantic import TypeAdapter

from mpips import data, models
from mpips.checkpoint import folders
from mpips.checkpoint.privacy import Ledger, PrivacyFolder, phase_one_of
from mpips.data.cache.fingerprint import Fingerprint, texts_of
from mpips.data.cache.party_rows import rearranged
from mpips.data.cache.rewritten import reading_numbers, with_labels, with_numbers
from mpips.driver import train_task
from mpips.driver.message_sizes import refuse_long_messages
from mpips.driver.parties import party_plans, party_secrets, private_checks, releases
from mpips.driver.train_task import PlannedJob
from mpips.errors import JobError
from mpips.federation.alignment import KeyedRows
from mpips.federation.channel import Channel
from mpips.federation.lifeline import lifeline_of
from mpips.federation.privacy import budget, noise
from mpips.graph.graph import Graph
from mpips.job.parties import PartyJob, restored
from mpips.plan import phases
from mpips.plan.planner import make_plan
from mpips.runtime.output import run_folder
from mpips.runtime.tasks import Agreement, Phases, Train

_SOURCE: TypeAdapter[list[int] | None] = TypeAdapter(list[int] | None)


@dataclass(frozen=True)
class PrivateRun:
    """One party's run, once its rows are aligned."""

    job: PartyJob
    planned: PlannedJob
    parsed: data.Parsed
    run: Path
    """The party's own folder."""

    @property
    def folder(self) -> PrivacyFolder:
        return PrivacyFolder(self.run)


def agree_on_phases(
    channel: Channel,
    joint: PrivateRun,
    agreement: Agreement,
    keyed: Mapping[str, KeyedRows],
    row_numbers: Mapping[str, np.ndarray],
) -> Phases:
    """Make the release unless it is stored, and return the party's task. All parties call this together.

    `joint` has the party's graph as all parties traced it. For each part that has files, `keyed` has all
    rows, and `row_numbers` has the shared ones.
    """
    own = _with_whitening(joint)
    job = own.job
    stored = own.folder.ledger()
    federation = releases.stored_run(channel, job, stored)
    fingerprints = _fingerprints_of(own, keyed, row_numbers)
    with party_plans.naming_party(job.party):
        # All that can be refused is refused before the budget is spent.
        ledger = stored or _new_ledger(own, federation or agreement.nonce, agreement.overlap, fingerprints)
        task = _own_task(own, ledger, fingerprints).task
        second = None
        if job.has_loss:
            _check_before_handover(own)
            second = _phase_two(task)
    _agree_on_source(channel, ledger)

    party_secrets.record(job, own.run, resume=stored is not None)
    release = releases.Release(channel, job, task.data, own.folder)
    if federation is None:
        release.make(ledger)
    if job.has_loss:
        _keep_for_phase_two(own, row_numbers)
    elif stored is None:
        own.folder.store_release(ledger)

    first = _phase_one(joint, task, release, ledger)
    if first is not None:
        first = dataclasses.replace(first, ends_launch=False)
    agreement = dataclasses.replace(_with_budget(agreement, ledger), lifeline=lifeline_of(channel))
    return _phases_of(own, task, agreement, first, task.data.parts, second)


def after_handover(jobs: Sequence[PartyJob], parsed: Mapping[str, data.Parsed], run: Path) -> list[Phases]:
    """Return the tasks of a launch whose first party needs no other any more, or nothing if its run is over."""
    first, *others = jobs
    if not first.has_loss:
        return []
    with party_plans.naming_party(first.party):
        task = _phase_two_alone(first, parsed[first.party], run / first.party)
    if task is None:
        return []
    return [task, *(_resting(job, parsed[job.party], run / job.party) for job in others)]


def _phase_two_alone(job: PartyJob, parsed: data.Parsed, run: Path) -> Phases | None:
    """Return the task of the party with the label once it has the cuts, or None if its run is over."""
    ledger = _ledger_of(run)
    job = _as_agreed(job, ledger)
    prepared = parsed.fitted(_kept_parts(job, parsed, PrivacyFolder(run)))
    planned = PlannedJob(job, prepared, make_plan(Graph.from_json(ledger.graph), job))
    own = PrivateRun(job, planned, parsed, run)
    # `_kept_parts` has checked the rows.
    unchanged = {part: Fingerprint(text) for part, text in ledger.fingerprints.items()}
    task, is_over = _own_task(own, ledger, unchanged)
    if is_over:
        return None
    agreement = _with_budget(Agreement(ledger.federation, ledger.overlap), ledger)
    return _phases_of(own, task, agreement, first=None, handover=None, second=_phase_two(task))


def _resting(job: PartyJob, parsed: data.Parsed, run: Path) -> Phases:
    """Return the task of another party's ranks, in a launch of all parties that has only phase two left."""
    ledger = _ledger_of(run)
    transforms = data.Transforms.from_json(folders.model_in(run).header.transforms)
    agreement = Agreement(ledger.federation, ledger.overlap)
    return Phases(job.as_dict(), ledger.graph, transforms, run, parsed.cache, agreement=agreement)


def _ledger_of(run: Path) -> Ledger:
    folder = PrivacyFolder(run)
    ledger = folder.ledger()
    if ledger is None:
        raise JobError(f"Cannot resume: {folder.release} is missing. Restore it, or use checkpoint.warm_start.")
    return ledger


def _phases_of(
    own: PrivateRun,
    task: Train,
    agreement: Agreement,
    first: Train | None,
    handover: Mapping[str, data.RowSet] | None,
    second: Train | None,
) -> Phases:
    return Phases(
        task.job, task.graph, task.transforms, own.run, own.parsed.cache, first, handover, second, agreement=agreement
    )


# The ledger.


def _fingerprints_of(
    own: PrivateRun, keyed: Mapping[str, KeyedRows], row_numbers: Mapping[str, np.ndarray]
) -> dict[str, Fingerprint]:
    """Return the ledger's fingerprints. None depends on a label, since the others see whether a launch goes on."""
    if not own.job.has_loss:
        return own.planned.prepared.fingerprints
    return {part: Fingerprint(keyed[part].keys.digest_of_rows(rows)) for part, rows in row_numbers.items()}


def _new_ledger(
    own: PrivateRun, federation: int, overlap: Mapping[str, object], fingerprints: Mapping[str, Fingerprint]
) -> Ledger:
    source = private_checks.private_source(own.job)
    earlier_releases = source.header.progress.releases if source else []
    return Ledger(
        federation=federation,
        source=source.header.progress.identity if source else None,
        releases=[*earlier_releases, dataclasses.asdict(releases.budget_of(own.job))],
        job=own.job.as_dict(),
        graph=own.planned.plan.model.to_json(),
        rows={part: rows.rows for part, rows in own.planned.prepared.parts.items()},
        fingerprints=texts_of(fingerprints),
        overlap=dict(overlap),
    )


def _agree_on_source(channel: Channel, ledger: Ledger) -> None:
    sources = channel.share("its warm start", ledger.source, _SOURCE)
    if any(source != ledger.source for source in sources.values()):
        raise JobError("checkpoint.warm_start must give all parties their parts of one model, or none of them.")


def _with_budget(agreement: Agreement, ledger: Ledger) -> Agreement:
    spent = budget.total([budget.Budget(**release) for release in ledger.releases])
    return dataclasses.replace(agreement, privacy=dataclasses.asdict(spent))


def _under(task: Train, ledger: Ledger) -> Train:
    """Return the task whose checkpoints record the ledger's run and releases."""
    if task.start is None:
        return task
    if task.start.source_progress.identity != ledger.source:
        raise JobError(
            "Cannot resume: checkpoint.warm_start is not the model that the run's release was made for, "
            "so the budget would not add up. Change it back."
        )
    return dataclasses.replace(task, start=task.start.noting(federation=ledger.federation, releases=ledger.releases))


# The phases.


def _with_whitening(joint: PrivateRun) -> PrivateRun:
    """Return the run with the graph that its checkpoints have. Only phase two whitens the cuts."""
    if not joint.job.has_loss:
        return joint
    plan = make_plan(phases.whitening_cuts(joint.planned.plan.model), joint.job)
    return dataclasses.replace(joint, planned=joint.planned._replace(plan=plan))


def _own_task(own: PrivateRun, ledger: Ledger, fingerprints: Mapping[str, Fingerprint]) -> train_task.Training:
    """Return the task that the party would have without a private defense. The phases are variants of it."""
    task, is_over = train_task.task_for(own.planned, own.run, resume=True)
    private_checks.check_fits_ledger(own.planned, ledger, own.run, fingerprints)
    return train_task.Training(_under(task, ledger), is_over)


def _check_before_handover(own: PrivateRun) -> None:
    if folders.steps_in(own.run):
        raise JobError(f"Cannot resume: {own.folder.cuts} is missing. Restore it, or use checkpoint.warm_start.")
    if own.job.federation.defense == "private_labels":
        private_checks.check_no_tables_from_files(own.planned)
        if not folders.steps_in(own.folder.phase_one):
            private_checks.check_has_phase_one(own.job)


def _phase_one(own: PrivateRun, task: Train, release: releases.Release, ledger: Ledger) -> Train | None:
    if own.job.federation.defense == "private_labels":
        if own.job.has_loss:
            return _on_flipped_labels(own, own.folder.flipped_labels(), ledger)
        return dataclasses.replace(task, data=dataclasses.replace(task.data, test=None), stands_for=task)
    if own.job.has_loss:
        release.send_sums()
        return None
    return _on_terms(own, task, release.receive_terms())


def _on_flipped_labels(own: PrivateRun, flipped: Mapping[str, np.ndarray], ledger: Ledger) -> Train:
    """Return a task in which no true label, no row weight and no model of a phase two has any part."""
    prepared = own.planned.prepared
    parts = {part: with_labels(prepared.parts[part], labels, own.parsed.cache) for part, labels in flipped.items()}
    planned = PlannedJob(_phase_one_job(own.job), prepared.with_parts(parts), own.planned.plan)
    task = _under(train_task.task_for(planned, own.folder.phase_one, resume=True).task, ledger)
    chance = noise.flip_chance(releases.budget_of(own.job).epsilon, len(prepared.transforms.schema.labels))
    return _variant(task, phases.allowing_for_flips(planned.plan.model, chance), task.data)


def _phase_one_job(job: PartyJob) -> PartyJob:
    """A warm start of phase one is from the source's phase one, since the source's model has seen true labels."""
    if not job.checkpoint.warm_start:
        return job
    phase_one = phase_one_of(Path(job.checkpoint.warm_start), job.party)
    return job.model_copy(update={"checkpoint": job.checkpoint.model_copy(update={"warm_start": str(phase_one)})})


def _on_terms(own: PrivateRun, task: Train, terms: releases.RowTerms) -> Train:
    width = terms.terms.width
    rows = with_numbers(task.data.train, width, terms.between, terms.digest, own.parsed.cache)
    first_place = task.transforms.schema.dense_width
    graph = phases.fitting_terms(own.planned.plan.model, range(first_place, first_place + width))
    return _variant(task, graph, data.Prepared(reading_numbers(task.transforms, width), rows, valid=None, test=None))


def _phase_two(task: Train) -> Train:
    """The ranks add the cuts to this task's rows, once they have them."""
    model = Graph.from_json(task.graph)
    graph = phases.reading_stored_cuts(model, task.transforms.schema.dense_width)
    transforms = reading_numbers(task.transforms, sum(phases.cut_widths(model).values()))
    return _variant(task, graph, dataclasses.replace(task.data, transforms=transforms))


def _variant(task: Train, graph: Graph, prepared: data.Prepared) -> Train:
    """Return a task that trains another graph on other rows, but writes the checkpoints of `task`."""
    graph_json = graph.to_json()
    refuse_long_messages(make_plan(Graph.from_json(graph_json), restored(task.job)))
    return dataclasses.replace(task, graph=graph_json, transforms=prepared.transforms, data=prepared, stands_for=task)


# What phase two needs in order to resume without the other parties.


def _keep_for_phase_two(own: PrivateRun, row_numbers: Mapping[str, np.ndarray]) -> None:
    by_fingerprint = {}
    for part, numbers in row_numbers.items():
        by_fingerprint[_kept_name(part, own.parsed.parts[part].fingerprint.text)] = numbers
    own.folder.keep_shared_rows(by_fingerprint)
    run_folder.replace(own.run / "job.toml", tomli_w.dumps(own.job.as_file()))  # It marks a party's folder.


def _kept_parts(job: PartyJob, parsed: data.Parsed, folder: PrivacyFolder) -> dict[str, data.RowSet]:
    kept = folder.kept_shared_rows()
    parts = {}
    for part, rows in parsed.parts.items():
        names = [_kept_name(part, text) for text in rows.fingerprint.texts]
        found = [kept[name] for name in names if name in kept]
        if not found:
            raise JobError(
                f"Cannot resume: data.{part} holds other rows than before. Restore them, or use checkpoint.warm_start."
            )
        parts[part] = rearranged(rows, found[0], parsed.cache)
    return parts | parsed.held_out(parts["train"], job.train.seed)


def _kept_name(part: str, fingerprint_text: str) -> str:
    return f"{part}-{fingerprint_text}"


def _as_agreed(job: PartyJob, ledger: Ledger) -> PartyJob:
    """Return the job with all that the parties had filled in together."""
    agreed = PartyJob.model_validate(ledger.job)
    skipped = agreed.checkpoint.warm_start_skip if job.checkpoint.warm_start else None
    changes = {
        "label_party": agreed.label_party,
        "model": models.with_defaults(job.model),
        "train": job.train.model_copy(update={"group_rows": job.train.group_rows or agreed.train.group_rows}),
        "tables": party_plans.table_settings_for(Graph.from_json(ledger.graph), job),
        "checkpoint": job.checkpoint.model_copy(update={"warm_start_skip": skipped}),
    }
    return job.model_copy(update=changes)
