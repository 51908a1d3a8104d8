"""mpips against its peers on the same two cores. `make bench` installs them and runs this."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import measuring, workload

CORES = 2
LAYOUTS = {"mpips, 1 rank": {}, "mpips, 2 trainers": {"trainers": 2}, "mpips, 1 trainer + 1 pserver": {"pservers": 1}}
TORCH = {"PyTorch": "pytorch", "FBGEMM": "fbgemm", "TorchRec": "torchrec"}
PADDLE, PRODUCTS = "Paddle, 1 trainer + 1 pserver", "matrix products alone"
_ALONE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def reported(*command: object) -> measuring.Figures:
    return json.loads(measuring.run(command, CORES).splitlines()[-1])


def auc_after_one_pass(tower: str, layout: dict) -> float:
    job = workload.job(tower, layout, epochs=1)
    job["data"]["test"] = str(workload.DATA / "test.tsv")
    with measuring.trained(job, CORES) as run:
        return measuring.summary_of(run)["test"]["auc"]


def compare(tower: str, arguments: argparse.Namespace) -> dict[str, list[measuring.Figures]]:
    # TorchRec and Paddle open listeners, so they get a network of their own. Paddle does not run without one.
    isolates = shutil.which("unshare") and not subprocess.run([*_ALONE, "true"], capture_output=True).returncode
    torch = [*(_ALONE if isolates else []), arguments.torch, "-m", "benchmarks.torch_peers"]
    contestants = {}
    for (ours, layout), (theirs, peer) in zip(LAYOUTS.items(), TORCH.items(), strict=True):
        contestants[theirs] = partial(reported, *torch, peer, tower)
        contestants[ours] = partial(measuring.mpips_speed, workload.job(tower, layout), CORES)
    contestants[PRODUCTS] = partial(reported, sys.executable, "-m", "benchmarks.products", tower)
    if arguments.paddle and isolates:
        contestants[PADDLE] = partial(
            reported, *_ALONE, Path(arguments.paddle).absolute(), "-m", "benchmarks.paddle_peer", tower
        )
    elif arguments.paddle:
        print("Paddle is left out, since this user cannot make a network namespace.", file=sys.stderr)
    aucs = {name: auc_after_one_pass(tower, layout) for name, layout in LAYOUTS.items()}
    results = measuring.interleaved(contestants, arguments.rounds)
    for name, auc in aucs.items():
        results[name][0]["auc"] = auc
    return {name: results[name] for name in (*LAYOUTS, *TORCH, PADDLE, PRODUCTS) if name in results}


def show(tower: str, results: dict[str, list[measuring.Figures]]) -> None:
    speeds = {name: measuring.speeds(figures) for name, figures in results.items()}
    fastest = np.max([speeds[name] for name in (*TORCH, PADDLE) if name in speeds], axis=0)
    print(f"\n| {tower} | thousand samples/s | against the fastest peer | peak MiB | test AUC |\n|---|---|---|---|---|")
    for name, figures in results.items():
        cells = [name, measuring.spread(speeds[name] / 1000, ".0f"), measuring.spread(speeds[name] / fastest), "", ""]
        if name != PRODUCTS:
            cells[3:] = f"{statistics.median(each['peak_mb'] for each in figures):,.0f}", f"{figures[0]['auc']:.4f}"
        print(f"| {' | '.join(cells)} |")
    print()
    for ours, theirs in (("mpips, 1 trainer + 1 pserver", PADDLE), ("mpips, 2 trainers", PRODUCTS)):
        if theirs in speeds:
            print(f"{ours}, against {theirs}: {measuring.spread(speeds[ours] / speeds[theirs])}", flush=True)


def draw(by_tower: dict[str, dict[str, list[measuring.Figures]]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((3 + 3.2 * len(by_tower), 3.2), layout="constrained")
    panels = figure.subplots(1, len(by_tower), sharey=True, squeeze=False)[0]
    for axes, (tower, results) in zip(panels, by_tower.items(), strict=True):
        names = [name for name in results if name != PRODUCTS][::-1]
        low, middle, high = np.quantile([measuring.speeds(results[name]) / 1000 for name in names], [0, 0.5, 1], axis=1)
        colors = ["#2166ac" if name in LAYOUTS else "#b0b0b0" for name in names]
        axes.bar_label(
            axes.barh(names, middle, color=colors, xerr=[middle - low, high - middle]), fmt="%.0f", padding=3
        )
        axes.set(title=f"{tower} tower", xlabel="thousand samples/s", xlim=(0, 1.15 * high.max()))
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", required=True, metavar="PYTHON", help="the Python that has PyTorch and TorchRec")
    parser.add_argument("--paddle", metavar="PYTHON", help="the Python that has PaddlePaddle")
    parser.add_argument("--towers", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    arguments, by_tower = parser.parse_args(), {}
    workload.ensure_data()
    for tower in arguments.towers:
        by_tower[tower] = compare(tower, arguments)
        show(tower, by_tower[tower])
    (workload.WORK / "ctr-dnn.json").write_text(json.dumps(by_tower))
    if arguments.plot:
        draw(by_tower, arguments.plot)


if __name__ == "__main__":
    main()
