"""Makes the task for a job's ranks: reads the job's data, traces its model, and checks its plan and its checkpoints."""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

from mpips import data, models
from mpips.checkpoint import continuing
from mpips.checkpoint.parties import confirmation_of, model_of
from mpips.checkpoint.reading import Checkpoint
from mpips.checkpoint.warm.columns import Model
from mpips.data.cache.folder import Cache
from mpips.data.columns.layout import WORD_BYTES
from mpips.data.features import doubts, seen_ids
from mpips.driver import periods, retrieval, warm_start
from mpips.driver.message_sizes import refuse_long_messages
from mpips.errors import JobError, suggest
from mpips.graph.graph import Graph
from mpips.job.data import DEFAULT_CACHE
from mpips.job.parties import party_of
from mpips.job.settings import Job
from mpips.metrics.monitor import Monitor
from mpips.plan import description
from mpips.plan.checks import has_metrics
from mpips.plan.description.types import PlanDescription
from mpips.plan.plan import Plan
from mpips.plan.planner import make_plan
from mpips.plan.towers import towers_of
from mpips.runtime import tasks
from mpips.runtime.loop import restore
from mpips.runtime.loop.timetable import Timetable
from mpips.runtime.output import run_folder

log = logging.getLogger("mpips")


class PlannedJob(NamedTuple):
    job: Job
    """With the defaults that depend on the model."""
    prepared: data.Prepared
    plan: Plan


class Training(NamedTuple):
    task: tasks.Train
    is_over: bool
    """Whether the run to be resumed has ended already, and the job asks for no more of it."""


def read_data(job: Job, resumed: Path | None = None, agenda: periods.Agenda | None = None) -> data.Prepared:
    """Read a job's data by the id rule of the run that it continues. `resumed` is the run's folder, if it resumes."""
    id_rule = continuing.id_rule_for(job, resumed)
    if agenda:
        return periods.read_first(job, agenda, id_rule)
    return data.prepare(
        job.data, loss=job.train.loss, seed=job.train.seed, notify=log.info, warn=log.warning, id_rule=id_rule
    )


def check_names(job: Job, model: Graph) -> None:
    """Check the settings that name the model's scores or losses."""
    if has_metrics(model):  # This raises if the model lacks the metric to monitor.
        Monitor(job.train, list(model.logits), retrieves=towers_of(model) is not None)
    for name in job.train.loss_weights:
        if name not in model.objectives:
            known = f"among the model's losses, {', '.join(model.losses)}" if model.losses else "in data.label"
            raise JobError(f'train.loss_weights: "{name}" is not {known}.{suggest(name, model.objectives)}')


def plan(job: Job) -> PlannedJob:
    """Read the data of a job without parties, trace its model, and plan it, as for a new run."""
    return plan_launch(job, resumed=None, agenda=periods.agenda_for(job, resumed=None))


def plan_launch(job: Job, resumed: Path | None, agenda: periods.Agenda | None) -> PlannedJob:
    """Like `plan`, for a launch that may resume a run, and that has an `agenda` if the job has periods."""
    return plan_on(read_data(job, resumed, agenda), job, resumed)


def plan_on(prepared: data.Prepared, job: Job, resumed: Path | None = None) -> PlannedJob:
    """Trace a job's model and plan it, for data that has been read."""
    schema = prepared.transforms.schema
    graph, model_settings = models.build(warm_start.model_settings(job, schema, resumed), schema)
    check_names(job, graph)
    job_plan = make_plan(graph, job)
    retrieval.check(job, job_plan, prepared.train)
    train_settings = job.train.model_copy(update={"group_rows": job_plan.batches.group_rows})
    job = job.model_copy(update={"model": model_settings, "train": train_settings})
    return PlannedJob(job, prepared, job_plan)


def describe(job_plan: Plan, job: Job, train_rows: data.RowSet) -> PlanDescription:
    """Return what `mpips plan` shows for a job that trains on these rows."""
    layout = train_rows.columns.layout
    list_bytes = sum(train_rows.longest_lists.values()) * layout.item_words * WORD_BYTES
    records = description.Records(train_rows.rows, layout.record_bytes + list_bytes)
    return description.describe(job_plan, job, train_rows.longest_lists, records)


def task_for(planned: PlannedJob, run: Path, *, resume: bool, agenda: periods.Agenda | None = None) -> Training:
    """Return the task that trains into `run`, once the job is known to fit the checkpoint that it starts from."""
    job, prepared, job_plan = planned
    refuse_long_messages(job_plan)
    transforms = prepared.transforms

    newest = next(restore.readable(run, []), None) if resume else None
    if newest is not None:
        job = warm_start.as_begun(job, newest.header)
        continuing.check_resume(newest.header, job, job_plan.model, prepared.fingerprints)
        transforms = _with_current_side_tables(data.Transforms.from_json(newest.header.transforms), transforms)
        start = _spare_start(job, job_plan, transforms, run)
    else:
        source = _source_of(job)
        samples = _sample_ids(planned)
        if source is not None:
            old = data.Transforms.from_json(source.header.transforms)
            transforms = transforms.carried_over(old)
            samples = seen_ids.carried_over(samples, old)
        transforms = dataclasses.replace(transforms, seen_ids=samples)
        job, start = warm_start.begin(job, job_plan, transforms, source)

    parsed_periods = None
    if agenda:
        parsed_periods = periods.read_all(job, agenda, transforms)
        transforms = periods.with_ids_of(parsed_periods.at_hand, transforms, job, agenda)

    prepared = dataclasses.replace(prepared, transforms=_without_samples_of_files(transforms, job, job_plan))
    transforms = prepared.transforms
    graph = job_plan.model.to_json()
    items = retrieval.item_files(job_plan.model, run, run, prepared.train, continued=newest is not None)
    task = tasks.Train(job.as_dict(), graph, transforms, prepared, run, resume, start, parsed_periods, items=items)
    is_over = newest is not None and _is_over(task, job, newest)
    if not is_over:
        _warn_of_doubts(job, prepared)
    return Training(task, is_over)


def _source_of(job: Job) -> Checkpoint | None:
    if not job.checkpoint.warm_start:
        return None
    return model_of(Path(job.checkpoint.warm_start), party_of(job))


def _spare_start(job: Job, job_plan: Plan, transforms: data.Transforms, run: Path) -> tasks.Start | None:
    """Return what a resumed run begins with again, if its ranks may find that they can use none of its checkpoints."""
    is_resumable = any(checkpoint.header.progress.resumable for checkpoint in restore.readable(run, []))
    all_parties_saved = party_of(job) is None or confirmation_of(run).exists()
    if is_resumable and all_parties_saved:
        return None
    try:
        _, start = warm_start.begin(job, job_plan, transforms, _source_of(job))
    except JobError as error:
        log.warning(f"The run could not begin again, should it have to. {error}")
        return None
    return start


def _with_current_side_tables(saved: data.Transforms, current: data.Transforms) -> data.Transforms:
    """Return a resumed run's transforms with the side tables where they are now, since files may have moved."""
    request = dataclasses.replace(saved.request, joins=current.request.joins)
    return dataclasses.replace(saved, request=request)


def _without_samples_of_files(transforms: data.Transforms, job: Job, job_plan: Plan) -> data.Transforms:
    """A table that starts from a file knows ids that training never saw, so none of its ids can be called unseen."""
    known = set()
    for lookup in Model(job_plan.model, transforms.schema).lookups:
        if job.tables.of(lookup.table).init_from:
            known.add(lookup.column.name)
    samples = {name: sample for name, sample in transforms.seen_ids.items() if name not in known}
    return dataclasses.replace(transforms, seen_ids=samples)


def _sample_ids(planned: PlannedJob) -> seen_ids.SavedSamples:
    return seen_ids.sample_training_ids(planned.prepared.train, _cache_of(planned.job))


def _cache_of(job: Job) -> Cache:
    return Cache(Path(job.data.cache or DEFAULT_CACHE))


def _warn_of_doubts(job: Job, prepared: data.Prepared) -> None:
    """Say what looks wrong in the parts as they will be used: after the splits, and after parties have aligned them."""
    party = party_of(job)
    prefix = f"{party}: " if party else ""
    parts = {"train": prepared.train, "valid": prepared.valid, "test": prepared.test}
    for doubt in doubts.on_parts(parts, prepared.transforms, job.data.splits, _cache_of(job)):
        log.warning(prefix + doubt)


def _is_over(task: tasks.Train, job: Job, newest: Checkpoint) -> bool:
    """Return whether the run has ended at its newest checkpoint, which is whole, and the job has no steps to add."""
    saved_step = newest.header.progress.step
    has_all_steps = saved_step >= Timetable(task, job.train, newest.header.progress).last_step
    summary = run_folder.read_summary(task.run)
    if not summary:
        return False
    status = summary.get("status")
    has_ended = status == "early_stopped" or (status == "finished" and has_all_steps)
    return has_ended and summary["steps"] == saved_step and newest.is_whole()
