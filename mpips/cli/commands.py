"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import mpips
from mpips.cli import terminal
from mpips.comm import library, signals
from mpips.errors import Error, JobError, Stopped

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A job file (TOML).")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or one checkpoint's.")]
Files = Annotated[list[str], typer.Option("--data", metavar="FILES", help="Files, globs or folders.")]
MoreFiles = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")]  # A shell expands `--data *.csv`.
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Overrides a job key, as in layout.trainers=3. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def run() -> None:
    try:
        with terminal.showing_progress():
            app(prog_name="mpips")
    except Error as error:
        if library.launched_rank() == 0:
            print(error if isinstance(error, Stopped) else f"error: {error}", file=sys.stderr, flush=True)
        library.give_way()
        sys.exit(error.exit_status)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mpips {mpips.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train huge sparse models on MPI clusters."""


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    from mpips.job.loading import parse_assignments

    return parse_assignments(assignments or [])


@app.command()
def init(
    data: Annotated[list[str], typer.Argument(metavar="DATA", help="Training files, globs or folders.")],
    label: Annotated[list[str], typer.Option(metavar="COL", help="The column to predict. Repeatable.")],
    test: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Labeled rows to score at the end.")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column or glob to leave out.")] = None,
    positive: Annotated[list[str] | None, typer.Option(metavar="VALUE", help="A label that counts as 1.")] = None,
    columns: Annotated[str | None, typer.Option(metavar="A,B,...", help="Names, if there is no header.")] = None,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="JOB", help="The job file.")] = Path("job.toml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the job file if it exists.")] = False,
    trials: Annotated[bool, typer.Option(help="Choose the model by short trainings, if the data is small.")] = True,
    assignments: Assignments = None,
) -> None:
    """Look at data, and write a commented job that trains as it is."""
    from mpips.cli.init import write_job

    names = columns and [name.strip() for name in columns.split(",")]
    given = {"train": data, "test": test, "label": label, "ignore": ignore, "positive": positive, "columns": names}
    terminal.say(write_job(given, _overrides(assignments), out, force=force, trials=trials))


@app.command()
def train(
    job: JobFile,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run's folder; by default runs/JOB.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the newest whole checkpoint, if there is one.")
    ] = False,
    restarts: Annotated[int, typer.Option(min=0, metavar="N", help="Resume up to N times after a rank fails.")] = 0,
    assignments: Assignments = None,
) -> None:
    """Train, evaluate and checkpoint a model."""
    signals.hold(signal.SIGUSR1)  # Already now: importing the rest takes a while.
    finished = mpips.train(job, out, _overrides(assignments), resume=resume, restarts=restarts)
    terminal.say(terminal.outcome(finished.summary, os.path.relpath(finished.path)))


@app.command()
def prepare(job: JobFile, assignments: Assignments = None) -> None:
    """Parse a job's data into the cache, ahead of training."""
    from mpips import api

    prepared = api.prepare(job, _overrides(assignments))
    parts = {name: getattr(prepared, name) for name in ("train", "valid", "test")}
    terminal.say("Prepared " + ", ".join(f"{part.rows:,} {name} rows" for name, part in parts.items() if part))


@app.command()
def plan(
    job: JobFile,
    as_json: AsJson = False,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the stages and the timeline.")] = None,
    assignments: Assignments = None,
) -> None:
    """Show roles, boundaries, memory and the schedule. Starts no rank."""
    from mpips import api
    from mpips.cli.plan_text import as_text
    from mpips.plan.description import describe
    from mpips.results.plan_picture import draw

    loaded, prepared, made = api.plan(job, _overrides(assignments))
    description = describe(made, loaded, prepared.train.longest_lists)
    if svg:
        try:
            svg.write_text(draw(description), encoding="utf-8")
        except OSError as error:
            raise JobError(f"Cannot write {svg}: {error.strerror}.") from None
    terminal.say(json.dumps(description, indent=2) if as_json else as_text(description))


@app.command()
def evaluate(
    run: RunFolder, files: Files, more: MoreFiles = None, as_json: AsJson = False, assignments: Assignments = None
) -> None:
    """Measure a saved model on labeled data."""
    from mpips import api
    from mpips.runtime.metrics import describe

    metrics = api.measure(api.Run(run), [*files, *(more or [])], _overrides(assignments))
    terminal.say(json.dumps(metrics, indent=2) if as_json else describe(metrics))


@app.command()
def predict(
    run: RunFolder,
    files: Files,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="FILE", help="A .csv or .parquet file.")],
    more: MoreFiles = None,
    assignments: Assignments = None,
) -> None:
    """Write a saved model's score for each row, in input order."""
    from mpips import api

    rows = api.write_predictions(api.Run(run), [*files, *(more or [])], _overrides(assignments), out)
    terminal.say(f"Wrote {rows:,} scores to {out}")


@app.command()
def slurm(
    job: JobFile,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run's folder; by default runs/JOB.")] = None,
    partition: Annotated[str | None, typer.Option(metavar="NAME", help="For the CPU ranks.")] = None,
    gpu_partition: Annotated[str | None, typer.Option(metavar="NAME", help="For the GPU workers.")] = None,
    time: Annotated[str | None, typer.Option(metavar="LIMIT", help="As sbatch takes it, such as 4:00:00.")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many nodes the CPU ranks share.")] = None,
    mpi: Annotated[str | None, typer.Option(metavar="TYPE", help="For srun; by default, the library's.")] = None,
    preemptible: Annotated[bool, typer.Option("--preemptible", help="Requeue after a stop on a signal.")] = False,
    portable: Annotated[
        bool, typer.Option("--portable", help="Use the mpips on the PATH, and the folder that sbatch is run in.")
    ] = False,
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="A job array, with a run for each value. Repeatable.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Print an sbatch script that fits a job's layout."""
    from mpips.launch.slurm import script
    from mpips.launch.slurm_request import Request

    where = partition, gpu_partition, time, nodes, mpi
    terminal.say(script(Request(job, out, assignments or [], sweep or [], *where, preemptible, portable)))


@app.command()
def doctor() -> None:
    """Check MPI, the launcher, GPUs and threads, and try a small job."""
    from mpips.cli.doctor import examine

    examine(terminal.say)


@app.command()
def export(
    run: RunFolder, out: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="A new or empty folder.")]
) -> None:
    """Write a saved model as ONNX, Parquet tables and transforms, to serve without mpips."""
    from mpips.results import export

    export.export(run, out)
    terminal.say(f"Wrote model.onnx, transforms.json and the tables to {out}")


@app.command()
def report(run: RunFolder) -> None:
    """Write RUN/report.html, a page of curves and metrics."""
    from mpips.results.extras import require

    require("matplotlib", "report")
    from mpips.results.report import write_report

    terminal.say(f"Wrote {write_report(run)}")


@app.command()
def inspect(
    run: RunFolder,
    verify: Annotated[bool, typer.Option("--verify", help="Read every checksum of every checkpoint.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a checkpoint holds."""
    from mpips.checkpoint.contents import describe
    from mpips.cli.inspect_text import as_text

    contents = describe(run, verify=verify)
    terminal.say(json.dumps(contents, indent=2) if as_json else as_text(contents))


@app.command()
def synth(
    rows: Annotated[int, typer.Option(min=1, metavar="N", help="How many rows.")],
    out: Annotated[Path, typer.Option("-o", "--out", metavar="FILE", help="A .gz or .zst name compresses it.")],
    seed: Annotated[int, typer.Option(min=0, help="Other seeds give other rows with the same signal.")] = 0,
) -> None:
    """Write Criteo-format rows with Zipf ids and a planted signal."""
    from mpips.data import synth

    synth.write(out, rows, seed=seed)
    terminal.say(f"Wrote {rows:,} rows to {out}")
