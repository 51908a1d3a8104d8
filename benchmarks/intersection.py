"""The time and the memory that two parties need to find their shared rows, in turns with another checkout.

The time is all that comes between parsing and starting the ranks: reading the keys, intersecting them, and copying the
shared rows in order. Each party has `--keys` keys, of which nine in ten are shared. The cases are:

- "one launch": both parties are one process, on the cores.
- "apart": each party is a process, and they share the cores.
- "own cores": the party with the label has the cores to itself, as on a machine of its own. In place of the other
  party's machine, a stand-in looks its points up and does not blind them. All else is real.
"""

import argparse
import multiprocessing
import os
import pickle
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks import workload
from benchmarks.measuring import Figures, interleaved, spread

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
PARTY_SCRIPT = Path(__file__).with_name("intersection_party.py")
CASES = {
    "one launch": [[]],
    "apart": [["--party", "guest"], ["--party", "host"]],
    "own cores": [["--party", "guest"], ["--party", "host", "--points", "../points.pickle"]],
}
"""The options of each process. The first process is measured."""


def write_inputs(folder: Path, count: int) -> None:
    """Write each party's rows and certificate, and the points of the host's keys for its stand-in."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from mpips.federation import credentials
    from mpips.federation.shared_keys.points import points_of

    rng = np.random.default_rng(0)
    ids = {"guest": rng.permutation(count), "host": rng.permutation(count) + count // 10}
    for party, own_ids in ids.items():
        columns = {"id": own_ids, "x": rng.normal(size=count), "label": rng.integers(0, 2, count)}
        pq.write_table(pa.table(columns), folder / f"{party}.parquet")
        credentials.create(party, folder)
    keys = [b"%d" % number for number in ids["host"]]
    (folder / "points.pickle").write_bytes(pickle.dumps(dict(zip(keys, points_of(keys), strict=True))))


def write_job(folder: Path) -> None:
    parties = {}
    for party in ("guest", "host"):
        parties[party] = {
            "data": {"train": f"../{party}.parquet", "key": "id", "dense": ["x"]},
            "certificate": f"../{party}.crt",
            "private_key": f"../{party}.key",
            "secret_file": f"../{party}.secret",
        }
    parties["guest"]["data"]["label"] = "label"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        parties["guest"]["address"] = f"127.0.0.1:{probe.getsockname()[1]}"
    (folder / "job.toml").write_text(tomli_w.dumps({"parties": parties, "federation": {"defense": "none"}}))


def measure(checkout: Path, inputs: Path, case: str, count: int) -> Figures:
    """Run the case with a fresh cache, in which only the parsed files are."""
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with tempfile.TemporaryDirectory(dir=inputs) as folder:
        write_job(Path(folder))
        options = {"cwd": folder, "env": environment, "text": True, "stdout": subprocess.PIPE}
        subprocess.run(
            [sys.executable, "-m", "mpips", "prepare", "job.toml"], stderr=subprocess.STDOUT, check=True, **options
        )
        processes = []
        for words in CASES[case]:
            processes.append(
                subprocess.Popen([sys.executable, "-P", PARTY_SCRIPT, *words], stdin=subprocess.PIPE, **options)
            )
        for process in processes:
            process.stdout.readline()  # It is ready.
        for process in processes:
            process.stdin.close()  # All start together.
        outputs = [process.stdout.read() for process in processes]
        statuses = [process.wait() for process in processes]
        if any(statuses):
            sys.exit(f'The case "{case}" failed in {checkout}.')
    seconds, peak_mb, shared = map(float, outputs[0].split())
    if shared != count - count // 10:
        sys.exit(f'The case "{case}" found {shared:,.0f} shared keys in {checkout}, which is wrong.')
    return {"seconds": seconds, "peak_mb": peak_mb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), help="the other checkout")
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: options.cores]
    os.sched_setaffinity(0, cores)

    checkouts = {"this": THIS_CHECKOUT}
    if options.against:
        checkouts["other"] = options.against
    workload.WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workload.WORK) as folder:
        inputs = Path(folder)
        # In another process, since a child's peak memory starts at its parent's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_inputs, (inputs, options.keys))
        for case in options.cases:
            contestants = {name: partial(measure, path, inputs, case, options.keys) for name, path in checkouts.items()}
            results = interleaved(contestants, options.rounds)
            print(f"{case}: {options.keys:,} keys at each party, on {len(cores)} cores")
            report(results)


def report(results: dict[str, list[Figures]]) -> None:
    seconds = {}
    for name, rounds in results.items():
        seconds[name] = np.array([each["seconds"] for each in rounds])
        peaks = [each["peak_mb"] for each in rounds]
        print(f"  {name} checkout: {spread(seconds[name].tolist())} s, {spread(peaks, ',.0f')} MB")
    if "other" in seconds:
        print(f"  {spread((seconds['other'] / seconds['this']).tolist())} times as fast as the other", flush=True)


if __name__ == "__main__":
    main()
