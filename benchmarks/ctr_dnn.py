"""mpips against PyTorch, FBGEMM and TorchRec on the same two cores. `make bench` installs them and runs this."""

import argparse
import json
import shutil
import statistics
import subprocess
from functools import partial

import numpy as np

from benchmarks import measuring, workload

CORES = 2
PEERS = ("pytorch", "fbgemm", "torchrec")
LAYOUTS = {"mpips, 1 rank": {}, "mpips, 2 trainers": {"trainers": 2}, "mpips, 1 trainer + 1 pserver": {"pservers": 1}}


def peer_speed(python: str, peer: str, tower: str) -> measuring.Figures:
    # TorchRec opens a listener. Where the system allows, it gets a network of its own.
    alone = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    allowed = shutil.which("unshare") and not subprocess.run([*alone, "true"], capture_output=True).returncode
    command = [*(alone if allowed else []), python, "-m", "benchmarks.torch_peers", peer, tower]
    return json.loads(measuring.run(command, CORES).splitlines()[-1])


def auc_after_one_pass(tower: str, layout: dict) -> float:
    job = workload.job(tower, layout, epochs=1)
    job["data"]["test"] = str(workload.DATA / "test.tsv")
    with measuring.trained(job, CORES) as run:
        return measuring.summary_of(run)["test"]["auc"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, metavar="PYTHON", help="the Python that has the peers installed")
    parser.add_argument("--tower", choices=["small", "large"], default="small")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    workload.ensure_data()
    aucs = {name: auc_after_one_pass(arguments.tower, layout) for name, layout in LAYOUTS.items()}
    ours = {
        name: partial(measuring.mpips_speed, workload.job(arguments.tower, layout), CORES)
        for name, layout in LAYOUTS.items()
    }
    theirs = {peer: partial(peer_speed, arguments.peers, peer, arguments.tower) for peer in PEERS}
    alternating = dict(entry for pair in zip(theirs.items(), ours.items(), strict=True) for entry in pair)
    results = measuring.interleaved(alternating, arguments.rounds)

    fastest = np.max([measuring.speeds(results[peer]) for peer in PEERS], axis=0)
    print("| | thousand samples/s | against the round's fastest peer | peak MB | test AUC after one pass |")
    print("|---|---|---|---|---|")
    for name in (*LAYOUTS, *PEERS):
        speeds, memory = measuring.speeds(results[name]), statistics.median(each["peak_mb"] for each in results[name])
        cells = [name, measuring.spread(speeds / 1000, ".0f"), measuring.spread(speeds / fastest), f"{memory:,.0f}"]
        print(f"| {' | '.join(cells)} | {aucs.get(name) or results[name][0]['auc']:.4f} |")


if __name__ == "__main__":
    main()
