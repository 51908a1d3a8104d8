"""GPU jobs as users start them, and what they are told when something is missing."""

import json
import re

import numpy as np
import pytest
import tomli_w

from mpips.errors import JobError
from mpips.job.loading import load
from tests.gpu.processes import python
from tests.gpu.target import ROOT
from tests.support import clicks
from tests.support.parties import Split

WORKER = {"device": "gpu", "blocks": ["tower"]}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return clicks.write(tmp_path_factory.mktemp("rows") / "train.csv", 400)


@pytest.fixture
def train(rows, tmp_path, environment):
    def run(overrides, variables=None, program=("mpips",), resume=False, **options):
        job = tmp_path / "job.toml"
        job.write_text(tomli_w.dumps(clicks.job(rows, {"layout.workers": [WORKER]} | overrides)))
        arguments = ["-m", *program, "train", job, "--out", tmp_path / "run"]
        if resume:
            arguments.append("--resume")
        return python(*arguments, environment=environment | (variables or {}), **options)

    return run


@pytest.fixture
def without_cupy(tmp_path):
    """Variables that hide it, even where the real one is installed."""
    (tmp_path / "cupy.py").write_text("raise ModuleNotFoundError('no cupy', name='cupy')")
    return {"PYTHONPATH": f"{tmp_path}:{ROOT}"}


def only_error(status, printed):
    (error,) = re.findall(r"^error: (.*)", printed, re.MULTILINE)
    assert "Traceback" not in printed
    return status, error


def test_the_job_in_the_repository_trains(environment, tmp_path):
    settings = ["train.max_steps=30", "train.log_every=10", f'data.cache="{tmp_path / "cache"}"']
    arguments = ["train", "jobs/adult-gpu.toml", "--out", tmp_path / "run", *(f"--set={each}" for each in settings)]
    status, printed = python("-m", "mpips", *arguments, environment=environment)
    assert status == 0, printed
    assert "rank 3 uses GPU 0 (stand-in)" in printed
    assert re.search(r"through pinned host memory \(.* is not CUDA-aware\)", printed)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert [rank["device"] for rank in summary["ranks"]] == ["cpu", "cpu", "cpu", "gpu"]
    assert summary["test"]["auc"] > 0.85


def test_parties_with_gpu_trainers_match_parties_on_cpus(environment, tmp_path):
    split = Split(tmp_path / "parties", rows=200)
    on_gpus = {"parties.guest.layout.device": "gpu", "parties.host.layout": {"device": "gpu", "trainers": 2}}
    losses = []
    for name, overrides in (("cpu", {}), ("gpu", on_gpus)):
        (tmp_path / "job.toml").write_text(tomli_w.dumps(split.job(overrides)))
        arguments = ("train", tmp_path / "job.toml", "--out", tmp_path / name)
        status, printed = python("-m", "mpips", *arguments, environment=environment, seconds=240)
        assert status == 0, printed
        losses.append(clicks.losses(tmp_path / name / "guest"))
    assert len(losses[0]) == 4
    np.testing.assert_allclose(*losses, rtol=0, atol=1e-9)


def test_a_gpu_that_is_too_small_for_a_resumed_run_loses_nothing(train, tmp_path):
    on_gpu = {"layout": {"workers": [], "device": "gpu"}, "model.hidden": [8]}
    assert train(on_gpu)[0] == 0
    files = {file: file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()}
    status, error = only_error(*train(on_gpu | {"train.epochs": 2}, {"STANDIN_BYTES": str(2**25 + 2**17)}, resume=True))
    assert status == 1 and "rank 0 (trainer) ran out of memory on GPU 0" in error and "layout.gpu_table_gb" in error
    status, error = only_error(*train(on_gpu | {"train.epochs": 2}, {"CUDA_VISIBLE_DEVICES": ""}, resume=True))
    assert status == 2 and "rank 0 (trainer) needs a GPU" in error
    assert files == {file: file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file()}


def test_a_missing_cupy_says_what_to_install(train, without_cupy, tmp_path):
    status, error = only_error(*train({}, without_cupy))
    assert status == 2 and re.match(r"rank 1 \(worker\) needs a GPU. CuPy is not installed.*pip install cupy-", error)
    assert not (tmp_path / "run").exists()


def test_a_missing_gpu_is_one_error_under_a_launcher_too(train):
    status, error = only_error(
        *train({"layout.workers": [WORKER | {"ranks": 2}]}, {"CUDA_VISIBLE_DEVICES": ""}, ranks=3)
    )
    assert status == 2 and re.search(r'No GPU was found .*CUDA_VISIBLE_DEVICES="".*device = "cpu"', error)


def test_running_out_of_gpu_memory_says_what_to_change(train):
    """cuBLAS's workspace leaves 4 MiB."""
    status, error = only_error(*train({"model.hidden": [512, 512]}, {"STANDIN_BYTES": str(2**25 + 2**22)}))
    assert status == 1 and re.match(r"rank 1 \(worker\) ran out of memory on GPU 0: it needs 2.2 MiB more", error)
    assert "layout.micro_batches" in error


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_rank_that_stalls_at_a_blocking_collective_ends_the_job(train, when):
    overrides = {"layout": {"workers": [WORKER | {"ranks": 2}], "cuda_aware": True}, "train.timeout": 1}
    status, printed = train(overrides, program=("tests.gpu.stall", when), ranks=3, seconds=60)
    assert "directly (layout.cuda_aware = true)" in printed and "does not say that it is CUDA-aware" in printed
    assert status != 0 and "rank 2 (worker) stalled" in only_error(status, printed)[1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"layout.cuda_aware": False}, "cuda_aware has no effect"),
        ({"layout": {"cuda_aware": "yes", "workers": [WORKER]}}, "cuda_aware"),
        ({"layout.workers": [{"tf32": True}], "train.dtype": "float32"}, "tf32 needs"),
        ({"layout.workers": [WORKER | {"tf32": True}]}, "tf32 needs"),
    ],
)
def test_settings_without_effect_are_refused(rows, overrides, message):
    with pytest.raises(JobError, match=message):
        load(clicks.job(rows, overrides))


def report(printed):
    return {line[:12].strip(): line[12:] for line in printed.splitlines()}


def test_doctor_tries_a_cpu_job_and_a_gpu_job(environment, tmp_path):
    status, printed = python("-m", "mpips", "doctor", environment=environment, cwd=tmp_path)
    found = report(printed)
    assert status == 0, printed
    checks = ["mpips", "MPI", "Launcher", "CUDA-aware", "GPUs", "Threads", "BLAS", "CPU job", "GPU job", "GPU trainer"]
    assert list(found) == checks
    assert found["GPU trainer"] == "ok: 1 GPU trainer trained 8 steps to the losses of a CPU"
    assert found["GPUs"] == "0: stand-in, 1: stand-in" and found["CUDA-aware"].startswith("no")
    assert found["GPU job"] == "ok: 1 trainer + 1 pserver + 1 GPU worker trained 8 steps to the losses of one rank"
    assert not list(tmp_path.iterdir())


def test_doctor_joins_a_launchers_ranks_and_needs_no_gpu(environment, without_cupy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("working")
    status, printed = python("-m", "mpips", "doctor", environment=environment | without_cupy, ranks=2, cwd=folder)
    found = report(printed)
    assert status == 0 and printed.count("Launcher") == 1, printed
    assert found["GPUs"].startswith("none: CuPy is not installed") and "GPU job" not in found
    assert found["CPU job"].startswith("ok: 1 trainer + 1 CPU worker") and not list(folder.iterdir())


def test_doctor_fails_without_an_mpi_library(environment):
    status, printed = python("-m", "mpips", "doctor", environment=environment | {"MPI4PY_LIBMPI": "/missing.so"})
    assert only_error(status, printed) == (1, "These checks failed: MPI.")
    assert "pip install mpich" in report(printed)["MPI"] and report(printed)["CPU job"].startswith("ok: 1 trainer")
