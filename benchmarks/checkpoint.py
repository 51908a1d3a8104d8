"""What checkpoints cost. Needs Linux.

- whole: saving and loading one shard, against a plain write and a plain read of as many bytes.
- links: a link against a whole checkpoint, and reading a chain.
- recording: the speed of training while shards record their changes.

At the default size it takes about 4 GB of memory and 3 GB of disk.
"""

import argparse
import functools
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import measuring, workload
from benchmarks.measuring import Figures, interleaved, spread
from benchmarks.table_memory import IDS_PER_STEP, RAW_BYTES, WIDTH, status_mb
from mpips.checkpoint import folders
from mpips.checkpoint.header import Header, Parent, Progress
from mpips.checkpoint.origins import load_shard
from mpips.checkpoint.reading import Checkpoint
from mpips.checkpoint.writing import write_model, write_shard
from mpips.job.settings import SparseOptimizer
from mpips.params.rates import Moment
from mpips.params.shard import Shard
from mpips.params.store import FoundIds
from mpips.schema import BUCKETS, Table

_ALL = range(BUCKETS)
_PLAIN_BLOCK_BYTES = 16 << 20
_CHANGED_SHARE = 0.01
_LINKS = 9
_WANTED_IDS = 26_000
_RECORDING_STEPS = 400

Measure = Callable[[Path, int], Figures]
"""Takes a folder, and the number of rows."""


def update(shard: Shard, ids: np.ndarray) -> None:
    for start in range(0, len(ids), IDS_PER_STEP):
        some = ids[start : start + IDS_PER_STEP].astype(np.uint64)
        found = FoundIds(some, np.zeros(len(some), np.int32), np.full(len(some), -1, np.int64))
        shard.find(found)
        shard.apply(found, np.ones(len(some) * WIDTH, np.float32), Moment(1, 1, 1))


def filled(rows: int, *, records_changes: bool = False) -> Shard:
    shard = Shard([Table("emb/id", WIDTH)], SparseOptimizer(), "float32", seed=0, records_changes=records_changes)
    for start in range(0, rows, IDS_PER_STEP):
        update(shard, np.arange(start, min(rows, start + IDS_PER_STEP)))
    return shard


def write_checkpoint(folder: Path, shard: Shard, parent: Parent | None = None) -> None:
    listed = write_shard(folder, 0, shard, _ALL, lambda: None, link=parent is not None)
    write_model(folder, Header({}, "", "", Progress(), (listed,), parent), [])
    shard.note_saved()


def warm_up(folder: Path) -> None:
    """Loads the kernels, which is no part of what is measured."""
    (small := folder / "small").mkdir(exist_ok=True)
    write_checkpoint(small, filled(1000))
    load_shard(Checkpoint(small), filled(0), _ALL, lambda: None)


def timed(work: Callable[[], object]) -> Figures:
    """Seconds, and the memory before, at the peak, and after."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = status_mb("VmRSS"), time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "before": before, "peak": status_mb("VmHWM"), "after": status_mb("VmRSS")}


def save(folder: Path, rows: int) -> Figures:
    warm_up(folder)
    (folder / "tables-00000.h5").unlink(missing_ok=True)
    idle, shard = status_mb("VmRSS"), filled(rows)
    os.sync()
    figures = timed(lambda: write_checkpoint(folder, shard))
    return figures | {"extra": (figures["peak"] - figures["before"]) / (figures["before"] - idle)}


def plain_write(folder: Path, rows: int) -> Figures:
    content = np.random.default_rng(0).integers(0, 2**63, rows * RAW_BYTES // 8).view(np.uint8)

    def write() -> None:
        with (folder / "plain").open("wb") as file:
            for start in range(0, len(content), _PLAIN_BLOCK_BYTES):
                file.write(content[start : start + _PLAIN_BLOCK_BYTES].data)
            file.flush()
            os.fsync(file.fileno())

    os.sync()
    figures = timed(write)
    (folder / "plain").unlink()
    return figures


def cached(folder: Path) -> Path:
    """The shard's file, once it is in the page cache."""
    with (path := folder / "tables-00000.h5").open("rb") as file:
        while file.read(1 << 20):
            pass
    return path


def claim_memory(rows: int) -> None:
    """Fill and free more memory than the shard takes.

    A virtual machine may give free memory back to its host within seconds, and such memory is several times as slow to
    touch. Without this, whichever reader starts sooner after the last process ended would have the advantage.
    """
    np.ones(rows * RAW_BYTES * 4 // 3, np.uint8)


def load(folder: Path, rows: int) -> Figures:
    warm_up(folder)
    cached(folder)
    shard = filled(0)
    claim_memory(rows)
    figures = timed(lambda: load_shard(Checkpoint(folder), shard, _ALL, lambda: None))
    assert shard.usage()[0].rows == rows
    return figures | {"extra": (figures["peak"] - figures["before"]) * 1e6 / shard.usage()[0].bytes - 1}


def plain_read(folder: Path, rows: int) -> Figures:
    path = cached(folder)
    kept = []
    claim_memory(rows)
    return timed(lambda: kept.append(np.fromfile(path, np.uint8)))


def chain(run: Path, rows: int) -> Figures:
    """Writes a whole checkpoint and then links, and reads them back. The figures of a link are medians."""
    shutil.rmtree(run / "checkpoints", ignore_errors=True)
    rng = np.random.default_rng(0)
    shard = filled(rows, records_changes=True)
    seconds = []
    sizes = []
    parent = None
    for step in range(1 + _LINKS):
        update(shard, rng.choice(rows, round(rows * _CHANGED_SHARE), replace=False))
        folder = folders.draft_of(run, step)
        folder.mkdir(parents=True)
        os.sync()
        start = time.perf_counter()
        write_checkpoint(folder, shard, parent)
        folders.commit_draft(run, step)
        seconds.append(time.perf_counter() - start)
        saved = Checkpoint(folders.folder_of(run, step))
        sizes.append(sum(file.stat().st_size for file in saved.folder.iterdir()))
        parent = Parent(step, saved.version)
    del shard

    figures = {"bytes": np.median(sizes[1:]) / sizes[0], "pause": np.median(seconds[1:]) / seconds[0]}
    wanted = rng.choice(rows, min(rows, _WANTED_IDS), replace=False).astype(np.uint64)
    for name, step in (("whole", 0), ("chain", _LINKS)):
        figures |= {f"{name} {key}": value for key, value in read_back(run, step, wanted).items()}
    return figures


def read_back(run: Path, step: int, wanted: np.ndarray) -> Figures:
    """Seconds to load all rows, and to read the wanted ones, from the page cache."""
    checkpoint = Checkpoint(folders.folder_of(run, step))
    for member in checkpoint.chain:
        cached(member.folder)

    def read_wanted() -> None:
        assert sum(len(ids) for ids, _ in checkpoint.table("emb/id", only=wanted)) == len(wanted)

    read_wanted()  # Loads the kernels.
    some = timed(read_wanted)
    everything = timed(lambda: load_shard(checkpoint, filled(0), _ALL, lambda: None))
    return {"load": everything["seconds"], "some": some["seconds"], "some mb": some["peak"] - some["before"]}


def recording_seconds(_folder: Path, rows: int) -> Figures:
    """What the record adds to a step's update of random rows. It is too little to see in a whole job's speed."""
    shards = {"with": filled(rows // 2, records_changes=True), "without": filled(rows // 2)}
    rng = np.random.default_rng(0)
    seconds: dict[str, list[float]] = {name: [] for name in shards}
    for step in range(_RECORDING_STEPS):
        ids = np.unique(rng.integers(0, rows // 2, IDS_PER_STEP))
        for name in sorted(shards, reverse=step % 2 == 0):
            start = time.perf_counter()
            update(shards[name], ids)
            seconds[name].append((time.perf_counter() - start) / len(ids))
    return {name: float(np.median(each)) for name, each in seconds.items()}


def in_a_new_process(measure: Measure, folder: Path, rows: int) -> Figures:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (folder, rows))


def report_whole(folder: Path, rows: int, rounds: int) -> None:
    megabytes = rows * RAW_BYTES / 1e6
    for pair in ((save, plain_write), (load, plain_read)):
        contestants = {each.__name__: functools.partial(in_a_new_process, each, folder, rows) for each in pair}
        results = interleaved(contestants, rounds)
        ours, plain = (megabytes / np.array([each["seconds"] for each in figures]) for figures in results.values())
        name, plain_name = (each.replace("_", " ") for each in results)
        print(f"{name}: {spread(ours.tolist(), ',.0f')} MB/s; {plain_name}: {spread(plain.tolist(), ',.0f')} MB/s")
        print(f"  {spread((ours / plain).tolist())} times the speed of a {plain_name}")
        print(f"  extra memory at the peak: {spread([each['extra'] for each in results[name]], '.1%')} of the shard's")


def report_links(folder: Path, rows: int, rounds: int) -> None:
    results = [in_a_new_process(chain, folder, rows) for _ in range(rounds)]

    def shown(key: str, form: str) -> str:
        return spread([figures[key] for figures in results], form)

    print(f"a link with {_CHANGED_SHARE:.0%} of the rows, against a whole checkpoint:")
    print(f"  bytes: {shown('bytes', '.1%')}; pause: {shown('pause', '.1%')}")
    for name, title in (("whole", "a whole checkpoint"), ("chain", f"a chain with {_LINKS} links")):
        print(f"{title}: loads in {shown(f'{name} load', '.2f')} s")
        print(f"  {_WANTED_IDS:,} ids are read in {shown(f'{name} some', '.2f')} s", end="")
        print(f" and {shown(f'{name} some mb', '.0f')} MB")


def report_recording(folder: Path, rows: int, rounds: int) -> None:
    workload.ensure_data()
    contestants = {}
    for name, full_every in (("with", 10), ("without", 1)):
        job = workload.job("small", {}) | {"checkpoint": {"full_every": full_every}}
        contestants[name] = functools.partial(measuring.mpips_speed, job, 1)
    results = interleaved(contestants, rounds)
    ratios = measuring.speeds(results["with"]) / measuring.speeds(results["without"])
    print(f"ctr-dnn's small tower, recording changes: {spread(ratios.tolist(), '.3f')} times the speed")
    seconds = in_a_new_process(recording_seconds, folder, rows)
    print(f"  finding and updating a row: {seconds['with'] * 1e9:.1f} ns, against {seconds['without'] * 1e9:.1f} ns")


_REPORTS = {"whole": report_whole, "links": report_links, "recording": report_recording}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=list(_REPORTS))
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, default=workload.WORK, help="on the file system to measure")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print(f"{options.rows:,} rows of width {WIDTH} with Adagrad: {options.rows * RAW_BYTES / 1e6:,.0f} MB")

    for name, report in _REPORTS.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                report(Path(folder), options.rows, options.rounds)


if __name__ == "__main__":
    main()
