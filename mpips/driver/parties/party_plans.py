"""Each party parses its own data, and the parties agree on a model, from which each party makes its plan."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mpips import data, models
from mpips.checkpoint.continuing import id_rule_for
from mpips.driver.train_task import check_names
from mpips.errors import JobError
from mpips.federation import terms
from mpips.federation.channel import Channel
from mpips.federation.connecting import confer
from mpips.federation.schemas import might_match, pool_schemas
from mpips.graph.graph import Graph
from mpips.job.parties import PartyJob
from mpips.job.settings import CheckpointSettings, Layout, Tables
from mpips.plan.batching import batch_layout
from mpips.plan.checks import refuse_idle_table_settings
from mpips.plan.parties import Division
from mpips.plan.plan import Plan
from mpips.plan.planner import make_plan
from mpips.schema import DenseColumn, IdColumn, Schema

log = logging.getLogger("mpips")


class AgreedPlan(NamedTuple):
    job: PartyJob
    """With the defaults that depend on the model, and without the other parties' sections of [tables]."""
    plan: Plan


class PlanPreview(NamedTuple):
    job: PartyJob
    plan: Plan
    train_rows: data.RowSet
    """All the party's training rows, shared or not."""


@contextlib.contextmanager
def naming_party(party: str) -> Iterator[None]:
    """Put the party's name in front of the message of a JobError."""
    try:
        yield
    except JobError as error:
        raise JobError(f"Party {party}: {error}") from None


def parse(job: PartyJob, resumed: Path | None = None) -> data.Parsed:
    """Parse a party's files into its cache. `resumed` is the party's own folder of the run, if it resumes."""

    def notify(text: str) -> None:
        log.info(f"{job.party}: {text}")

    def warn(text: str) -> None:
        log.warning(f"{job.party}: {text}")

    with naming_party(job.party):
        return data.parse(job.data, loss=job.train.loss, notify=notify, warn=warn, id_rule=id_rule_for(job, resumed))


def agree_on_plan(channel: Channel, job: PartyJob, own_schema: Schema) -> AgreedPlan:
    """Trace the whole model, check that all parties traced the same model, and plan this party's part of it."""
    schema, party_columns = pool_schemas(channel, own_schema, str(job.label_party))
    whole_graph, model_settings = models.build(job.model, schema, party_columns)
    if job.has_loss:
        check_names(job, whole_graph)
    division = Division(whole_graph, schema, party_columns)
    terms.compare_models(channel, division.outline())
    refuse_idle_table_settings(whole_graph, job, might_match)

    own_graph = division.part_of(job.party)
    tables = table_settings_for(own_graph, job)
    checkpoint = _checkpoint_settings_for(own_graph, whole_graph, job)
    job = job.model_copy(update={"model": model_settings, "tables": tables, "checkpoint": checkpoint})
    job = terms.settle_batches(channel, job, batch_layout(whole_graph, job))
    with naming_party(job.party):
        if own_graph.table_widths:
            job.refuse_admission_and_eviction_on_gpus()
        plan = make_plan(own_graph, job)
    # A barrier: a layout that cannot work at one party stops all parties before any keys are compared.
    terms.unanimous(channel, "its plan", True)
    return AgreedPlan(job, plan)


def table_settings_for(graph: Graph, job: PartyJob) -> Tables:
    """Return the job's [tables] without the sections that match no table of `graph`."""
    sections = job.as_dict()["tables"]
    for pattern in job.tables.patterns:
        if not any(job.tables.matches(name, pattern) for name in graph.table_widths):
            del sections[pattern]
    return Tables.model_validate(sections)


def _checkpoint_settings_for(graph: Graph, whole_graph: Graph, job: PartyJob) -> CheckpointSettings:
    """Return the job's [checkpoint] without the names in `warm_start_skip` that are only for other parties."""
    own_parts = _part_names(graph)
    other_parts = _part_names(whole_graph) - own_parts
    patterns = []
    for pattern in job.checkpoint.warm_start_skip or ():
        is_for_others = any(might_match(name, pattern) for name in other_parts)
        if not is_for_others or any(Tables.matches(name, pattern) for name in own_parts):
            patterns.append(pattern)
    return job.checkpoint.model_copy(update={"warm_start_skip": patterns or None})


def _part_names(graph: Graph) -> set[str]:
    return {*graph.table_widths, *(op.attrs["name"] for op in graph.of_kind("parameter"))}


def preview(jobs: Sequence[PartyJob]) -> list[PlanPreview]:
    """Plan each job without connecting to any other launch.

    A single job is planned as if each other party had one rank, and one number and one id in each row.
    """
    parsed = {job.party: parse(job) for job in jobs}
    is_single = len(jobs) == 1
    all_jobs = list(jobs)
    if is_single:
        all_jobs += _stand_in_jobs(jobs[0])
    all_jobs.sort(key=lambda job: not job.data.label)  # The first is the hub, and must have the label.

    def talk(job: PartyJob, channel: Channel) -> AgreedPlan:
        schema = parsed[job.party].roles.schema if job.party in parsed else _stand_in_schema(job)
        introduction = terms.introduce(channel, job, purpose={})
        return agree_on_plan(channel, introduction.job, schema)

    try:
        agreed_plans = confer(all_jobs, talk)
    except JobError as error:
        hint = " With --party, the plan does not know the others' columns." if is_single else ""
        raise JobError(f"{error}{hint}") from None

    previews = []
    for job, plan in agreed_plans:
        if job.party in parsed:
            previews.append(PlanPreview(job, plan, parsed[job.party].parts["train"]))
    return previews


def _stand_in_jobs(job: PartyJob) -> list[PartyJob]:
    """Return a made-up job for each other party."""
    label_party = _guess_label_party(job)
    label_names = list(job.train.loss_weights) or ["label"]
    stand_ins = []
    for party in job.others:
        settings = job.data.model_copy(update={"label": label_names if party == label_party else []})
        stand_ins.append(job.model_copy(update={"party": party, "layout": Layout(), "data": settings}))
    return stand_ins


def _guess_label_party(job: PartyJob) -> str:
    """Return this party if it has the label, or else the other party that listens, or else the first other party."""
    if job.data.label:
        return job.party
    for party in job.others:
        if job.parties[party].address:
            return party
    return job.others[0]


def _stand_in_schema(job: PartyJob) -> Schema:
    return Schema(
        labels=tuple(job.data.label),
        dense=(DenseColumn("<a number>"),),
        singles=(IdColumn("<an id>", ids_of="<an id>"),),
    )
