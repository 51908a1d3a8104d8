"""Chooses the folders that a launch writes to: the run's folder, and scratch folders."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mpips.checkpoint import folders, privacy
from mpips.comm import cleanup
from mpips.comm.world import World
from mpips.data.cache.folder import UnwritableCache
from mpips.errors import JobError
from mpips.job.loading import JobSource
from mpips.runtime.output import run_folder

_DEFAULT_PARENT = Path("runs")


def choose_run_folder(job: JobSource, out: str | os.PathLike[str] | None, *, resume: bool) -> Path:
    """Return `out`, or by default runs/JOB for a job file, and the first free runs/run-N for a dict."""
    if out is not None:
        return Path(out).expanduser()
    if not isinstance(job, Mapping):
        return _DEFAULT_PARENT / Path(str(job)).stem
    if resume:
        raise JobError("To resume a job that is given as a dict, say which run with `out`.")
    number = 1
    while (_DEFAULT_PARENT / f"run-{number}").exists():
        number += 1
    return _DEFAULT_PARENT / f"run-{number}"


def check_free_or_resumed(folder: Path, *, resume: bool) -> None:
    """Raise if the folder holds a run's files, unless that run has begun to train and is being resumed."""
    has_begun = any((folder / name).exists() for name in ("metrics.jsonl", privacy.FOLDER)) or folders.steps_in(folder)
    if not (resume and has_begun):
        run_folder.check_unused(folder)


@contextlib.contextmanager
def scratch_folder(world: World, run: Path | None = None) -> Iterator[Path]:
    """Create a temporary folder that all ranks of `world` can read, if need be in `run`. Only one rank calls this."""
    # Ranks on other nodes are far likelier to see the working directory than this node's temporary folder.
    shared = [Path()] if run is None else [Path(), run]
    parents = [*shared, None] if world.size > 1 else [None, *shared]
    with contextlib.ExitStack() as stack:
        yield _first_temporary_folder(parents, stack)


def _first_temporary_folder(parents: Sequence[Path | None], stack: contextlib.ExitStack) -> Path:
    for parent in parents:
        with contextlib.suppress(OSError):
            return stack.enter_context(cleanup.temporary_folder(parent))
    raise JobError("Cannot create a temporary folder, in the working directory or in TMPDIR. Set TMPDIR to a folder.")


@contextlib.contextmanager
def writing_scratch(scratch: Path, world: World) -> Iterator[None]:
    """Report a failure to write into a scratch folder, which is most often a full disk."""
    try:
        yield
    except UnwritableCache as error:
        if not isinstance(error.__cause__, OSError) or str(scratch) not in str(error):
            raise
        raise _no_room(scratch, world, error.__cause__) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise _no_room(scratch, world, error) from None


def _no_room(scratch: Path, world: World, error: OSError) -> JobError:
    remedy = "Start the command in" if world.size > 1 else "Set TMPDIR to"
    return JobError(
        f"Cannot write temporary files in {scratch.parent}: {error.strerror or error}. "
        f"{remedy} a folder with more room, or score fewer files at a time."
    )
