"""Refuses what would take true labels past a private defense's release, or would spend its budget twice."""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from mpips import data
from mpips.checkpoint import continuing, folders
from mpips.checkpoint.header import Header, Progress
from mpips.checkpoint.parties import model_of
from mpips.checkpoint.privacy import Ledger, PrivacyFolder, phase_one_of
from mpips.checkpoint.reading import Checkpoint
from mpips.data.cache.fingerprint import Fingerprint
from mpips.data.cache.party_keys import Keys
from mpips.data.cache.shuffled import feature_names
from mpips.data.columns.names import quoted
from mpips.driver.train_task import PlannedJob
from mpips.errors import JobError
from mpips.federation.alignment import KeyedRows
from mpips.job.parties import FederationSettings, PartyJob

_KEYS_AT_ONCE = 1 << 16

log = logging.getLogger("mpips")


def check_defense(job: PartyJob, parsed: data.Parsed, run: Path) -> None:
    """Check a party's job before it connects, and warn of a defense that hides no label. `run` is its own folder."""
    _check_same_defense(job, run)
    if not job.has_loss:
        return
    if job.federation.is_private:
        _check_label_columns(job, parsed)
    elif not (run / "job.toml").exists():
        log.warning(
            f'With federation.defense = "{job.federation.defense}", the other parties can read the labels from the '
            'gradients. To hide them, use "private_sums" or "private_labels".'
        )


def _check_same_defense(job: PartyJob, run: Path) -> None:
    """A run with a release keeps its [federation], even before its first checkpoint."""
    ledger = PrivacyFolder(run).ledger()
    if ledger is None:
        if job.federation.is_private:
            _check_has_not_trained(run)
        return
    before = FederationSettings.model_validate(ledger.job["federation"])
    if before != job.federation:
        raise JobError(
            f"Cannot resume: {run} has made its release with {_describe(before)}, and the job now has "
            f"{_describe(job.federation)}. Change it back. For a further release, use checkpoint.warm_start."
        )


def _check_has_not_trained(run: Path) -> None:
    """A release precedes all training. What a run has sent without one, a new release's budget would not count."""
    if (run / "job.toml").exists():
        raise JobError(
            f"Cannot resume: {run} has begun to train, but {PrivacyFolder(run).release} is missing. If the run had "
            "another federation.defense, change it back. Otherwise restore that folder, or train into another one."
        )


def _describe(settings: FederationSettings) -> str:
    return ", ".join(f"{key} = {json.dumps(value)}" for key, value in settings.model_dump(exclude_none=True).items())


def _check_label_columns(job: PartyJob, parsed: data.Parsed) -> None:
    """The rows' keys, parts and features reach the other parties without noise, so no label may be one of them."""
    columns = parsed.roles.columns
    joined_on = [side.on for side in parsed.request.joins]
    for name in [*columns.key_names, *columns.groupings, *columns.times, *feature_names(columns), *joined_on]:
        if name in columns.labels:
            raise JobError(
                f'parties.{job.party}.data uses the label "{name}" as a key, a feature, or to split or group rows. '
                f'That would show it to the other parties in spite of "{job.federation.defense}". Use another column.'
            )


def check_rows_flipped_once(job: PartyJob, keyed: Mapping[str, KeyedRows]) -> None:
    """A row in both the train and the valid files would have its label flipped twice, at twice the budget."""
    if job.federation.defense != "private_labels" or not job.has_loss or "valid" not in keyed:
        return

    def batches() -> Iterator[list[bytes]]:
        for keys in (keyed["train"].keys, keyed["valid"].keys):
            for start in range(0, len(keys), _KEYS_AT_ONCE):
                yield keys.take(np.arange(start, min(start + _KEYS_AT_ONCE, len(keys))))

    duplicate = Keys(batches(), keyed["train"].cache).first_duplicate()
    if duplicate is not None:
        key, _ = duplicate
        raise JobError(
            f"parties.{job.party}.data: the key {quoted(key.decode(errors='replace'))} is in both train and valid, "
            'so "private_labels" would release its label twice. Keep each row in one of them.'
        )


def check_no_tables_from_files(planned: PlannedJob) -> None:
    """Under flipped labels, the gradients that leave depend on all weights of the party with the label."""
    for table in planned.plan.tables:
        if planned.job.tables.of(table.name).init_from:
            raise JobError(
                f'tables."{table.name}".init_from cannot be used with "private_labels" at the party with the label, '
                'since rows that were trained on true labels would show in the gradients. Use "private_sums", '
                "or checkpoint.warm_start."
            )


def private_source(job: PartyJob) -> Checkpoint | None:
    """Return the party's part of the warm start's model, which must have been trained under the same defense."""
    if not job.checkpoint.warm_start:
        return None
    source = model_of(Path(job.checkpoint.warm_start), job.party)
    before = source.header.job["federation"]["defense"]
    if before != job.federation.defense:
        raise JobError(
            f'Cannot warm-start from {job.checkpoint.warm_start}: it was trained with the defense "{before}". '
            f'A run with "{job.federation.defense}" can keep its guarantee only from a run with the same defense. '
            "Train from scratch."
        )
    return source


def check_has_phase_one(job: PartyJob) -> None:
    if not job.checkpoint.warm_start:
        return
    phase_one = phase_one_of(Path(job.checkpoint.warm_start), job.party)
    if not folders.steps_in(phase_one):
        raise JobError(
            f"Cannot warm-start from {job.checkpoint.warm_start}: {phase_one} holds no checkpoint. Phase one must "
            "start from there, since the run's own model has seen true labels. Restore it, or train from scratch."
        )


def check_fits_ledger(planned: PlannedJob, ledger: Ledger, run: Path, fingerprints: Mapping[str, Fingerprint]) -> None:
    """Raise JobError unless the job goes on with the run that the release was made for."""
    if not folders.steps_in(run):  # Otherwise the job is compared with a checkpoint's.
        saved = Header(ledger.job, ledger.graph, "", Progress(fingerprints=ledger.fingerprints), shards=())
        continuing.check_resume(saved, planned.job, planned.plan.model, fingerprints)
    for part, rows in planned.prepared.parts.items():
        if rows.rows != ledger.rows.get(part):
            raise JobError(
                f"Cannot resume: the release was made for {ledger.rows.get(part, 0):,} shared {part} rows, and there "
                f"are now {rows.rows:,}. Restore the data, or train into another folder."
            )
