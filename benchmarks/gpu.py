"""`ctr-dnn` with host tables and a GPU tower: mpips against PyTorch. Run it as: python -m benchmarks.gpu

Both train on the same synthetic Criteo rows, in turns: embeddings of 16, log loss, Adagrad, float32 without TF32.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import mpips
from mpips.data import synth
from mpips.errors import Error
from mpips.kernels.gpu.discovery import gpu_names
from mpips.runtime import cores

TOWERS = {"large": "400-400-400", "wide": "2048-2048-1024"}
WIDTH, BATCH_SIZE, DENSE_LR, SPARSE_LR = 16, 1024, 0.01, 0.05
TARGET = 2.0


def layout_for(threads: int) -> dict[str, object]:
    """A core for each rank, and a micro-batch for each trainer."""
    trainers = max(1, min(4, threads // 2))
    pservers = max(0, min(4, threads - trainers - 1))
    workers = [{"device": "gpu", "blocks": ["tower"]}]
    return {"trainers": trainers, "pservers": pservers, "micro_batches": trainers, "threads": 1, "workers": workers}


def mpips_rate(rows: Path, tower: str, epochs: int, layout: dict[str, object]) -> float:
    """Includes reading batches and creating table rows, which the peer does before its clock starts."""
    job = {
        "data": {"train": str(rows), "cache": str(rows.with_name("cache")), "dense": ["I*"], "sparse": ["C*"]},
        "model": {"name": "dnn", "embedding_dim": WIDTH, "hidden": [int(units) for units in tower.split("-")]},
        "train": {"batch_size": BATCH_SIZE, "epochs": epochs, "log_every": 100, "timeout": 60},
        "optimizer": {"dense": {"name": "adagrad", "lr": DENSE_LR}, "sparse": {"name": "adagrad", "lr": SPARSE_LR}},
        "layout": layout,
    }
    with tempfile.TemporaryDirectory(dir=rows.parent) as run:
        return float(mpips.train(job, run).summary["samples_per_s"])


def torch_rate(rows: Path, tower: str, epochs: int, threads: int, device: str) -> float:
    """In a process of its own, which gives its GPU memory and threads back."""
    command = [sys.executable, "-m", "benchmarks.gpu_torch", *map(str, (rows, tower, epochs, threads, device))]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[1], timeout=120)
    if done.returncode:
        sys.exit(done.returncode)
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=200 * BATCH_SIZE)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tower", action="append", help=f"{', '.join(TOWERS)}, or widths such as 64-32; repeatable")
    parser.add_argument("--torch-device", default="cuda", help="cpu tries this script where PyTorch has no GPU")
    options = parser.parse_args()
    layout = layout_for(threads := cores.default_threads(len(cores.available()[1])))
    print(f"mpips: {layout['trainers']} trainers, {layout['pservers']} pservers, and a worker on {gpu_names()[0]}")
    print(f"PyTorch: {min(threads, 16)} threads, and the tower on {options.torch_device}")
    print(f"{'tower':<16}{'mpips':>12}{'PyTorch':>12}   median samples/s and ratio of {options.repeats}", flush=True)
    with tempfile.TemporaryDirectory(prefix="mpips-benchmark-") as folder:
        synth.write(rows := Path(folder, "train.tsv"), options.rows, seed=0)
        for tower in (TOWERS.get(name, name) for name in options.tower or TOWERS):
            ours, theirs = [], []
            for _ in range(options.repeats):
                ours.append(mpips_rate(rows, tower, options.epochs, layout))
                theirs.append(torch_rate(rows, tower, options.epochs, min(threads, 16), options.torch_device))
            ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
            rates = f"{statistics.median(ours):>12,.0f}{statistics.median(theirs):>12,.0f}"
            verdict = "meets" if ratio >= TARGET else "misses"
            print(f"{tower:<16}{rates}   {ratio:.2f}x, which {verdict} the target of {TARGET:g}x", flush=True)


if __name__ == "__main__":
    try:
        main()
    except Error as error:
        sys.exit(f"error: {error}")
