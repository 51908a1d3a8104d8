"""Checks a party's secret before training: that it can be used, and that a resumed run began with it."""

import logging
from pathlib import Path

from mpips.checkpoint import folders
from mpips.errors import JobError
from mpips.federation import secret_check
from mpips.federation.credentials import secret_of
from mpips.job.parties import PartyJob
from mpips.runtime.output import run_folder

_CHECK_FILE = "secret_check.json"

log = logging.getLogger("mpips")


def check_usable(job: PartyJob, *, launched_apart: bool) -> None:
    """Check that the party's secret file can be used, and that a party which needs a secret has one."""
    if secret_of(job) is not None or not launched_apart:
        return
    if job.data.label and job.federation.defense != "none":
        raise JobError(
            f"federation.defense needs parties.{job.party}.secret_file, since the other parties know the seed "
            "and could take its noise off again. mpips certs writes one."
        )
    log.warning(f"Without parties.{job.party}.secret_file, the other parties know this one's first weights.")


def check_unchanged(job: PartyJob, folder: Path) -> None:
    """Raise if the run in the party's folder began with another secret. Runs of earlier releases have no record."""
    path = folder / _CHECK_FILE
    if not path.exists():
        return
    try:
        change = secret_check.change_since(path.read_text(encoding="utf-8"), job)
    except (OSError, ValueError):
        raise JobError(
            f"Cannot resume: {path} is damaged or unreadable. Restore it, or remove it if you are sure that "
            f"parties.{job.party}.secret_file is as it was when the run began."
        ) from None
    if change:
        raise JobError(
            f"Cannot resume: {change}. Put it back as it was, "
            "or train into another folder, if you like with checkpoint.warm_start."
        )


def record(job: PartyJob, folder: Path, *, resume: bool) -> None:
    """Record the secret of a run that begins now, for `check_unchanged`."""
    path = folder / _CHECK_FILE
    if resume and (path.exists() or folders.steps_in(folder)):
        return
    with run_folder.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    run_folder.replace(path, secret_check.new_check(job))
