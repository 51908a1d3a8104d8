"""The commands that read a run and start no rank."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from mpips.cli import result_text, terminal
from mpips.cli.arguments import (
    AsJson,
    Party,
    RunFolder,
)
from mpips.errors import require

app = typer.Typer()
log = logging.getLogger("mpips")


@app.command()
def export(
    run: RunFolder,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="A new or empty folder.")],
    since: Annotated[
        Path | None, typer.Option(metavar="OLD", help="Write a delta against this run, checkpoint or earlier export.")
    ] = None,
    party: Party = None,
) -> None:
    """Write a saved model, or a party's part, as ONNX, Parquet tables and transforms, to serve without mpips."""
    from mpips.results import export

    description = export.export(run, out, party, since)
    terminal.say(result_text.export_outcome(description, out))


@app.command()
def report(run: RunFolder, party: Party = None) -> None:
    """Write RUN/report.html, a page of curves and metrics."""
    require("matplotlib", "report")
    from mpips.checkpoint.parties import parts_of
    from mpips.driver import inputs
    from mpips.results.report import write_report

    for folder in parts_of(run, party):
        inputs.check_report(folder)
        terminal.say(f"Wrote {write_report(folder)}")


@app.command()
def compare(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Runs or checkpoints. The others are compared with the first."),
    ],
    as_json: AsJson = False,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="PAGE", help="Also write an HTML page, with curves.")
    ] = None,
) -> None:
    """Show the settings in which runs differ, and whether their metrics differ by more than noise."""
    from mpips.cli.comparison_text import as_text
    from mpips.driver import inputs
    from mpips.driver.saved import comparing
    from mpips.results.comparison.runs import read_runs

    compared = read_runs(runs)
    if out:
        require("matplotlib", "report")
        inputs.check_comparison(compared, out)
    findings = comparing.compare(compared)
    terminal.say(json.dumps(findings.as_json(), indent=2) if as_json else as_text(findings))
    if out:
        from mpips.results.comparison.page import write_page

        write_page(findings, out)
        log.info(f"Wrote {out}")


@app.command()
def inspect(
    run: RunFolder,
    verify: Annotated[bool, typer.Option("--verify", help="Read every checksum of every checkpoint.")] = False,
    as_json: AsJson = False,
    party: Party = None,
) -> None:
    """Show what a checkpoint holds."""
    from mpips.checkpoint.contents import describe
    from mpips.checkpoint.parties import parts_of
    from mpips.cli.inspect_text import as_text

    parts = [describe(folder, party, verify=verify) for folder in parts_of(run, party)]
    if not as_json:
        terminal.say("\n\n".join(as_text(part) for part in parts))
    elif len(parts) == 1:
        terminal.say(json.dumps(parts[0], indent=2))
    else:
        by_party = {part["party"]: part for part in parts}
        terminal.say(json.dumps({"parties": by_party}, indent=2))
