"""What a party keeps of a run with a private defense, in the folder `privacy` beside its checkpoints.

The release and the cuts are each written once. Each is a folder that is whole or absent, with a checksum for each file.
"""

import contextlib
import dataclasses
import hashlib
import json
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpips.checkpoint import files, names
from mpips.checkpoint.header import JsonObject
from mpips.errors import JobError

FOLDER = "privacy"
_CHECKSUMS = "checksums.json"
_LEDGER = "ledger.json"
_FLIPPED = "flipped.npz"
_SUMS = "sums.json"
_FROZEN_STEP = "frozen-step.txt"


@dataclass(frozen=True)
class Ledger:
    """What a run's release was made for, and what it has cost. Every party keeps one."""

    federation: int
    """The number that all parts of the run have in common."""
    source: list[int] | None
    """The `Progress.identity` of the model that the run was warm-started from."""
    releases: list[JsonObject]
    """The budget of each release that the model depends on, oldest first. The last is this run's."""
    job: JsonObject
    """As the parties agreed on it."""
    graph: str
    """The party's own, as JSON."""
    rows: dict[str, int]
    """The number of shared rows in each part."""
    fingerprints: dict[str, str]
    """Of each part's rows. At the party with the label, only of the shared keys of each part that has files."""
    overlap: JsonObject


@dataclass(frozen=True)
class ReleaseContent:
    """A release has one of these."""

    flipped: Mapping[str, np.ndarray] | None = None
    """The labels of each part, as [labels, rows]."""
    sums: JsonObject | None = None
    """By the party that gets them."""


class PrivacyFolder:
    def __init__(self, run: Path) -> None:
        """`run` is the party's own folder of the run."""
        folder = run / FOLDER
        self.release = folder / "release"
        """Has the ledger, and at the party with the label the release itself."""
        self.phase_one = folder / "phase-1"
        """The run on flipped labels, at the party with the label."""
        self.cuts = folder / "cuts"
        """The other parties' frozen cuts, at the party with the label."""
        self.receipt = folder / "cuts-delivered"
        """At another party, exists once the party with the label has stored the cuts."""
        self._shared_rows = folder / "shared-rows.npz"

    @property
    def is_handed_over(self) -> bool:
        """Whether this party has nothing more to do with the others."""
        return self.cuts.exists() or self.receipt.exists()

    def ledger(self) -> Ledger | None:
        """Return None if the run has no release yet. Raises JobError if the release is damaged."""
        if not self.release.exists():
            return None
        _verify(self.release)
        return Ledger(**json.loads((self.release / _LEDGER).read_text()))

    def store_release(self, ledger: Ledger, content: ReleaseContent | None = None) -> None:
        """Return once the release is on disk. Only the party with the label has its `content`."""
        with files.saving(self.release):
            draft = _new_draft(self.release)
            if content and content.flipped is not None:
                _write_arrays(draft / _FLIPPED, content.flipped)
            if content and content.sums is not None:
                (draft / _SUMS).write_text(json.dumps(content.sums))
            (draft / _LEDGER).write_text(json.dumps(dataclasses.asdict(ledger)))
            _commit(draft, self.release)

    def flipped_labels(self) -> dict[str, np.ndarray]:
        return _read_arrays(self.release / _FLIPPED)

    def noisy_sums(self) -> JsonObject:
        return json.loads((self.release / _SUMS).read_text())

    def keep_shared_rows(self, row_numbers: Mapping[str, np.ndarray]) -> None:
        """Note which of its rows the party with the label shares, so that phase two needs no other party."""
        with files.saving(self._shared_rows):
            _write_arrays(self._shared_rows, row_numbers)
            files.sync(self._shared_rows)

    def kept_shared_rows(self) -> dict[str, np.ndarray]:
        try:
            return _read_arrays(self._shared_rows)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise _damaged(self._shared_rows) from None

    def begin_cuts(self) -> None:
        with files.saving(self.cuts):
            _new_draft(self.cuts)

    def append_cut(self, part: str, cut: int, content: bytes) -> None:
        """Add the next rows of a cut, between `begin_cuts` and `commit_cuts`."""
        path = _draft_of(self.cuts) / _cut_file(part, cut)
        with files.saving(path), path.open("ab") as file:
            file.write(content)

    def commit_cuts(self, frozen_step: int) -> None:
        draft = _draft_of(self.cuts)
        with files.saving(self.cuts):
            (draft / _FROZEN_STEP).write_text(str(frozen_step))
            _commit(draft, self.cuts)

    def read_cuts(self, part: str, widths: Mapping[int, int], dtype: str, rows: range) -> np.ndarray:
        """Return some rows of a part's cuts, side by side. `widths` is by cut, and `dtype` is the job's."""
        cuts = []
        for cut, width in widths.items():
            offset = rows.start * width * np.dtype(dtype).itemsize
            values = np.fromfile(self.cuts / _cut_file(part, cut), dtype, len(rows) * width, offset=offset)
            cuts.append(values.reshape(len(rows), width))
        return np.hstack(cuts)

    def check_cuts(self) -> str:
        """Return a digest of all cuts. Raises JobError if they are damaged."""
        return _verify(self.cuts)

    def frozen_step(self) -> int:
        """Return the step of the models that computed the cuts."""
        return int((self.cuts / _FROZEN_STEP).read_text())


def phase_one_of(source: Path, party: str) -> Path:
    """Return where the party with the label keeps phase one, given a run, its own folder or one of its checkpoints."""
    if (source / party).is_dir():
        source = source / party
    elif (source / names.MODEL_FILE).exists():
        source = source.resolve().parent.parent
    return PrivacyFolder(source).phase_one


def _cut_file(part: str, cut: int) -> str:
    return f"{part}-{cut}.bin"


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez_compressed(path, **arrays)  # type: ignore[arg-type]


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as stored:
        return dict(stored)


def _draft_of(folder: Path) -> Path:
    return folder.with_suffix(".partial")


def _new_draft(folder: Path) -> Path:
    draft = _draft_of(folder)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    return draft


def _commit(draft: Path, folder: Path) -> None:
    """Rename a draft into place, durably. This fails rather than replace a folder that is there."""
    (draft / _CHECKSUMS).write_text(_checksums_of(draft))
    for path in (*draft.iterdir(), draft):
        files.sync(path)
    draft.rename(folder)
    for parent in folder.parents[:3]:  # The folder `privacy`, the party's, and the run's may all be new.
        files.sync(parent)


def _verify(folder: Path) -> str:
    """Return a digest of the folder's files, if they are as they were written."""
    with contextlib.suppress(OSError):
        checksums = _checksums_of(folder).encode()
        if (folder / _CHECKSUMS).read_bytes() == checksums:
            return hashlib.sha256(checksums).hexdigest()
    raise _damaged(folder)


def _damaged(path: Path) -> JobError:
    return JobError(f"{path} is damaged, and a run never makes it again. Restore it, or train into another folder.")


def _checksums_of(folder: Path) -> str:
    checksums = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.name != _CHECKSUMS:
            with path.open("rb") as file:
                checksums[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return json.dumps(checksums)
