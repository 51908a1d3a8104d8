"""Checks that a change leaves training the same to the bit: python -m tests.system.same_results REVISION [JOB...]

Each job in jobs/ that runs on CPUs in sync mode is trained by that revision and by the working tree, in float32
and in float64. Every step's loss is compared, the metrics, and every array of the last checkpoint.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import h5py

from tests.support import shell
from tests.support.shell import CHECKOUT, MPIPS

DTYPES = ("float32", "float64")
SYNTHETIC_ROWS = 100_000
_NOT_COMPARED = ("job", "progress", "shards", "parent", "transforms")
"""The texts of model.h5 that hold times or paths, or depend on the format. The transforms show in the losses."""


def runs_on_cpus_in_sync_mode(job):
    settings = tomllib.loads(job.read_text())
    if "periods" in settings.get("data", {}):  # Its days have yet to be written.
        return False
    layout = settings.get("layout", {})
    stages = [layout, *layout.get("workers", [])]
    return settings.get("train", {}).get("mode") != "async" and all(stage.get("device") != "gpu" for stage in stages)


def jobs_also_in(revision):
    command = ["git", "ls-tree", "--name-only", f"{revision}:jobs"]
    names = subprocess.run(command, cwd=CHECKOUT, check=True, capture_output=True, text=True).stdout.split()
    return [job for job in sorted(CHECKOUT.glob("jobs/*.toml")) if job.name in names]


def check_out(revision, folder):
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", revision, "mpips"], cwd=CHECKOUT, check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def train(code, job, dtype, run, synthetic):
    """Train with the mpips that is in the folder `code`."""
    settings = [f"train.dtype={dtype}", "train.log_every=1"]
    if "criteo.tsv" in tomllib.loads(job.read_text()).get("data", {}).get("train", ""):
        settings.append(f"data.train={synthetic}")
    options = [word for setting in settings for word in ("--set", setting)]
    run.parent.mkdir(exist_ok=True)
    environment = {"PYTHONPATH": str(code)}
    shell.succeed(*MPIPS, "train", job, "--out", run, *options, cwd=run.parent, env=environment, timeout=1800)


def results(run):
    """Return all that must be the same, by name. In a federation's run, each party has a folder."""
    found = {}
    for log in sorted(run.rglob("metrics.jsonl")):
        party = log.parent.relative_to(run)
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        found[f"{party}/losses"] = [(line["step"], line.get("loss"), line.get("valid")) for line in lines]
        summary = json.loads(log.with_name("summary.json").read_text())
        for key in ("status", "steps", "model_step", "valid", "test", "tables", "boundaries"):
            found[f"{party}/summary/{key}"] = summary.get(key)
        for key in ("rows", "norm", "cosine", "summed"):
            found[f"{party}/summary/leakage/{key}"] = (summary.get("leakage") or {}).get(key)
        for file in sorted(max(log.parent.glob("checkpoints/step-*")).glob("*.h5")):
            found |= {f"{party}/{file.name}/{name}": content for name, content in arrays(file).items()}
    return found


def arrays(path):
    found = {}

    def add(name, item):
        if isinstance(item, h5py.Dataset) and name not in _NOT_COMPARED:
            found[name] = (item.dtype, item.shape, item[()].tobytes())

    with h5py.File(path) as file:
        file.visititems(add)
    return found


def compare(revision, jobs, folder):
    """Return whether all jobs gave the same results."""
    old_code = folder / revision
    if not old_code.exists():
        check_out(revision, old_code)
    synthetic = folder / "criteo.tsv"
    if not synthetic.exists():
        shell.succeed(*MPIPS, "synth", "--rows", SYNTHETIC_ROWS, "-o", synthetic, cwd=CHECKOUT)

    all_same = True
    for job in jobs:
        for dtype in DTYPES:
            old_run = folder / f"runs-of-{revision}" / f"{job.stem}-{dtype}"
            if not old_run.exists():
                train(old_code, job, dtype, old_run, synthetic)
            with tempfile.TemporaryDirectory() as scratch:
                train(CHECKOUT, job, dtype, Path(scratch, "run"), synthetic)
                new = results(Path(scratch, "run"))
            old = results(old_run)
            different = [name for name in old | new if old.get(name) != new.get(name)]
            steps = max(len(value) for name, value in new.items() if name.endswith("/losses"))
            verdict = f"DIFFERENT in {', '.join(different[:5])}" if different else "the same"
            print(f"{job.name}, {dtype}: {steps} steps and {len(new)} results are {verdict}", flush=True)
            all_same = all_same and not different
    return all_same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("jobs", nargs="*", type=Path, help="job files, in place of those in jobs/")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the revision's runs there, and reuse them")
    arguments = parser.parse_args()
    jobs = [job.absolute() for job in arguments.jobs]
    jobs = jobs or [job for job in jobs_also_in(arguments.revision) if runs_on_cpus_in_sync_mode(job)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute()
        sys.exit(0 if compare(arguments.revision, jobs, folder) else 1)


if __name__ == "__main__":
    main()
