"""`mpips tune`, from the job file to the tuned one."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import mpips
from mpips.autojob import job_edits
from mpips.autojob.tune import tuned_text
from mpips.autojob.tune.bench import Bench
from mpips.autojob.tune.choices import Choices, default_choices, given_choices, parse_searches
from mpips.autojob.tune.crew import Crew, crew_of
from mpips.autojob.tune.finals import Finals, Verdict
from mpips.autojob.tune.progress import count_trials
from mpips.autojob.tune.record import BASELINE, Record
from mpips.autojob.tune.subject import Source, Subject
from mpips.comm.world import World
from mpips.data.cache.fingerprint import texts_of
from mpips.data.cache.folder import digest_of, stamp
from mpips.driver import inputs
from mpips.errors import RunError, require
from mpips.plan.roles import counted

log = logging.getLogger("mpips")


def tune(
    job: Path,
    overrides: Mapping[str, object],
    searches: Sequence[str],
    out: Path,
    *,
    minutes: float,
    force: bool,
    launched_at: float,
) -> str:
    """Write the best job to `out`, and return what to tell the user. Under mpirun or srun, all ranks call this.

    The minutes count from `launched_at`, which is by `time.monotonic`.
    """

    def check_request() -> Source:
        require("optuna", "tune")
        source = Source.read(job, overrides)
        parse_searches(searches, source)
        inputs.refuse_overwriting([out, _record_path(out)], inputs.job_files(job, [source.job({})]))
        job_edits.check_output(out, force=force)
        return source

    def lead(source: Source, crew: Crew) -> str:
        try:
            subject = Subject.of(source)
            choices = given_choices(subject, parse_searches(searches, source)) if searches else default_choices(subject)
            record = Record(_record_path(out), _identity(choices))
            verdict = _run_trials(choices, Bench(subject, crew, record, 60 * minutes, launched_at), crew)
        finally:
            crew.dismiss()
        heading = tuned_text.heading(verdict, choices, record, job)
        edits = tuned_text.edits(verdict, choices)
        job_edits.write_edited_job(source.file, overrides, edits, out, heading=heading, force=force)
        record.path.unlink(missing_ok=True)
        return tuned_text.closing_message(verdict, choices, record, out)

    with World.launched() as world:
        source = world.from_first(check_request, "the job")
        world.watch.timeout = source.job({}).train.timeout
        with crew_of(world, source.threads) as crew:
            if world.rank != 0:
                crew.serve()
            return world.from_first(lambda: lead(source, crew), "the tuned job")


def _run_trials(choices: Choices, bench: Bench, crew: Crew) -> Verdict:
    from mpips.autojob.tune.search import search  # It needs Optuna.

    subject = choices.subject
    record = bench.record
    if subject.source.job({}).layout.has_gpus:
        log.warning("Trials run on CPUs. The tuned job keeps its GPUs.")
    log.info(
        f"Searching {counted(len(choices.values), 'key')} for the best {subject.monitor.name} on "
        f"{subject.valid_rows:,} validation rows, {counted(bench.seats, 'trial')} at a time"
    )
    if record.trials:
        bench.progress.show(f"Going on after {count_trials(record)}", bench.now)

    finals = Finals(choices, bench)
    with crew.hearing_signals():
        search(choices, bench, finals.start_time)
        verdict = finals.decide()
    baseline = record.outcome(BASELINE)
    if baseline and baseline.reason and verdict.best is None:
        record.path.unlink()
        raise RunError(f"No trial has succeeded. The job as it is failed: {baseline.reason}")
    return verdict


def _record_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.trials")


def _identity(choices: Choices) -> str:
    """Return a digest of all that the trials' outcomes depend on."""
    job, prepared, _plan = choices.subject.planned
    model_file, _, _function = job.model.name.rpartition(":")
    model_stamp = stamp(Path(model_file)) if model_file else None
    settings = job.as_dict() | {"layout": None}
    fingerprints = texts_of(prepared.fingerprints)
    return digest_of(mpips.__version__, settings, fingerprints, model_stamp, choices.values, choices.common)
