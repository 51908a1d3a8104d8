"""The one release of a run with a private defense. It is stored before any of it is sent, and never made again."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from pydantic import TypeAdapter

from mpips import data
from mpips.checkpoint.privacy import Ledger, PrivacyFolder, ReleaseContent
from mpips.data.cache.folder import digest_of
from mpips.errors import JobError
from mpips.federation.channel import Channel
from mpips.federation.credentials import seed_for
from mpips.federation.privacy import additive, noise, sums
from mpips.federation.privacy.budget import Budget
from mpips.federation.privacy.cells import choose_cells
from mpips.federation.privacy.rows import Read, positives
from mpips.job.parties import PartyJob

_SUMMED_PARTS = ("train",)
_FLIPPED_PARTS = ("train", "valid")
"""Phase one has no test rows, so their labels are in no release."""

_NOTHING: TypeAdapter[None] = TypeAdapter(None)
_RUN_NUMBER: TypeAdapter[int | None] = TypeAdapter(int | None)
_LABEL_COUNT = TypeAdapter(int)


@dataclasses.dataclass(frozen=True)
class RowTerms:
    """The additive model's terms for each training row."""

    terms: additive.Terms
    read: Read
    digest: str

    def between(self, start: int, stop: int) -> np.ndarray:
        return self.terms.of(self.read(np.arange(start, stop)))


def budget_of(job: PartyJob) -> Budget:
    assert job.federation.epsilon is not None
    return Budget(job.federation.epsilon, job.federation.delta or 0.0)


def _key_for_rows(key: bytes, ledger: Ledger, parts: Sequence[str]) -> bytes:
    """Other shared rows get other noise, even if their labels are the same.

    Otherwise a party could swap one of its keys between two runs, and see whether the two rows have the same label.
    """
    digests = [digest for part, digest in ledger.fingerprints.items() if part in parts]
    return noise.derive_key(key, *digests)


def stored_run(channel: Channel, job: PartyJob, ledger: Ledger | None) -> int | None:
    """Return the run's number if the party with the label has stored a release. All parties call this together."""
    numbers = channel.share("its release", ledger.federation if ledger else None, _RUN_NUMBER)
    number = numbers[str(job.label_party)]
    if any(other not in (None, number) for other in numbers.values()):
        raise JobError(
            f"Another party's folder belongs to a release that {job.label_party} lacks, and a run never makes a "
            "second one. Check --out and --resume on every side."
        )
    return number


class Release:
    """One party's side of the release. All parties call each method together."""

    def __init__(self, channel: Channel, job: PartyJob, prepared: data.Prepared, folder: PrivacyFolder) -> None:
        self._channel = channel
        self._job = job
        self._prepared = prepared
        self._folder = folder
        self._is_sums = job.federation.defense == "private_sums"
        own_count = len(prepared.transforms.schema.labels)
        self._label_count = max(channel.share("its labels", own_count, _LABEL_COUNT).values())
        self._rows = prepared.train.rows
        self._read = self._reader_of(prepared.train)
        self._cells = None
        if self._is_sums and not job.has_loss:
            self._cells = choose_cells(prepared.transforms.schema, self._read, self._rows)

    def make(self, ledger: Ledger) -> None:
        """The party with the label stores the release and its ledger. The others learn nothing yet."""
        key = f"{seed_for(self._job, 'release')} {len(ledger.releases)}".encode()
        if self._cells is not None:
            sums.add_labels(self._channel, self._cells, self._read, self._rows, self._label_count, key)
        elif self._is_sums:
            self._folder.store_release(ledger, self._noisy_sums(_key_for_rows(key, ledger, _SUMMED_PARTS)))
        elif self._job.has_loss:
            self._folder.store_release(ledger, self._flipped_labels(_key_for_rows(key, ledger, _FLIPPED_PARTS)))
        self._channel.share("word of the release", None, _NOTHING)

    def send_sums(self) -> None:
        stored = self._folder.noisy_sums()
        sums.send_release(self._channel, {party: sums.NoisySums(**values) for party, values in stored.items()})

    def receive_terms(self) -> RowTerms:
        """At a party without the label, fit the additive model to the sums that `send_sums` sends."""
        assert self._cells is not None
        noisy_sums = sums.receive_release(self._channel, self._cells, self._label_count)
        terms = additive.fit_terms(self._cells, self._read, self._rows, noisy_sums)
        return RowTerms(terms, self._read, digest_of(noisy_sums, self._prepared.transforms.statistics))

    def _noisy_sums(self, key: bytes) -> ReleaseContent:
        release = sums.make_release(self._channel, positives(self._read, self._rows), budget_of(self._job), key)
        return ReleaseContent(sums={party: dataclasses.asdict(values) for party, values in release.items()})

    def _flipped_labels(self, key: bytes) -> ReleaseContent:
        parts = {part: rows for part, rows in self._prepared.parts.items() if part in _FLIPPED_PARTS}
        labels = [positives(self._reader_of(rows), rows.rows) for rows in parts.values()]
        flipped = noise.flip(np.concatenate(labels, axis=1), budget_of(self._job).epsilon, key)
        by_part = np.split(flipped, [self._rows], axis=1)
        return ReleaseContent(flipped=dict(zip(parts, by_part, strict=False)))

    def _reader_of(self, rows: data.RowSet) -> Read:
        return data.Reader(rows, self._prepared.transforms, "float64").read
