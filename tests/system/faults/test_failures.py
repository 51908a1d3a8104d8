"""A rank that fails, dies or stalls ends the whole job, with one message, and no process is left."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import clicks, shell

ROLES = ["trainer", "pserver", "worker"]
TIMEOUT = 2
# Python imports this first in every process of the job.
SITECUSTOMIZE = """
import signal

def fail(*_):
    raise ZeroDivisionError("planted")

signal.signal(signal.SIGUSR2, fail)
"""


class Job:
    """A job with a rank in each role that trains until it is disturbed."""

    def __init__(self, folder, click_log):
        self._folder, self._mark = folder, f"MARKED_BY_TEST={folder}".encode()
        (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)
        layout = {"pservers": 1, "workers": [{"blocks": "tower"}]}
        shell.write_job(folder / "job.toml", clicks.job(click_log, {"layout": layout, "train.epochs": 10**6}))

    def start(self, *options, ranks=None):
        env = os.environ | {"PYTHONPATH": str(self._folder), "MARKED_BY_TEST": str(self._folder)}
        words = shell.command(*shell.MPIPS, "train", "job.toml", "--out", "run", *options, ranks=ranks)
        with (self._folder / "output").open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self.process = subprocess.Popen(words, cwd=self._folder, env=env, **streams)
        self.wait_for_log_lines(1)  # Before the first, the start's longer timeout may hold.

    def wait_for_log_lines(self, count):
        goal = self._log_lines() + count
        while self._log_lines() < goal:
            assert self.process.poll() is None, self.output
            time.sleep(0.05)

    def _log_lines(self):
        log = self._folder / "run/metrics.jsonl"
        return log.read_bytes().count(b"\n") if log.exists() else 0

    @property
    def output(self):
        return (self._folder / "output").read_text()

    def processes(self):
        """The environment of each live process that this job started, by pid."""
        found = {}
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self._mark in (variables := path.read_bytes().split(b"\0")):
                    found[int(path.parent.name)] = variables
        return found

    def pid(self, rank):
        names = {f"{name}={rank}".encode() for name in ("PMI_RANK", "OMPI_COMM_WORLD_RANK")}
        (pid,) = (pid for pid, variables in self.processes().items() if names & set(variables))
        return pid

    def end(self, pid, sent, seconds):
        """Signals one process, and waits for all to go."""
        deadline = time.monotonic() + seconds
        os.kill(pid, sent)
        while self.process.poll() is None or self.processes():
            assert time.monotonic() < deadline, f"still running: {list(self.processes())}\n{self.output}"
            time.sleep(0.05)
        assert self.process.returncode not in (0, 2)


@pytest.fixture
def job(tmp_path, click_log):
    yield (made := Job(tmp_path, click_log))
    for pid in made.processes():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(("rank", "ranks"), [(0, None), (1, None), (2, None), (2, 3)])
def test_an_exception(job, rank, ranks):
    job.start(ranks=ranks)
    job.end(job.pid(rank), signal.SIGUSR2, 10)
    assert f"rank {rank} ({ROLES[rank]}) failed: ZeroDivisionError: planted" in shell.only_error(job.output)


@pytest.mark.parametrize("rank", range(3), ids=ROLES)
def test_sigkill(job, rank):
    job.start()
    job.end(job.pid(rank), signal.SIGKILL, 10)
    assert f"rank {rank} ({ROLES[rank]}) died" in shell.only_error(job.output)


@pytest.mark.parametrize("rank", range(2), ids=ROLES[:2])
def test_sigkill_while_the_command_is_behind_with_the_log(job, rank):
    job.start()
    job.process.send_signal(signal.SIGSTOP)
    job.wait_for_log_lines(3)
    os.kill(job.pid(rank), signal.SIGKILL)
    deadline = time.monotonic() + 10
    while len(job.processes()) > 1:
        assert time.monotonic() < deadline, job.output
        time.sleep(0.05)
    job.end(job.process.pid, signal.SIGCONT, 10)
    assert shell.only_error(job.output).startswith(f"error: rank {rank} ({ROLES[rank]}) died")


@pytest.mark.parametrize(("rank", "ranks"), [(0, None), (1, None), (2, None), (0, 3)])
def test_sigstop(job, rank, ranks):
    job.start("--set", f"train.timeout={TIMEOUT}", ranks=ranks)
    job.end(job.pid(rank), signal.SIGSTOP, TIMEOUT + 10)
    assert shell.only_error(job.output).startswith(f"error: rank {rank} ({ROLES[rank]}) stalled")


def test_the_ranks_go_when_the_command_is_killed(job):
    job.start()
    assert len(job.processes()) > 3
    job.end(job.process.pid, signal.SIGKILL, 10)


def test_a_loss_that_diverges_on_a_worker(job, tmp_path):
    done = shell.run(*shell.MPIPS, "train", "job.toml", "--set", 'optimizer.dense={name="sgd",lr=1e200}', cwd=tmp_path)
    assert done.returncode == 1 and "not finite at step 2" in shell.only_error(done.stderr)
    assert not list(tmp_path.glob("runs/job/checkpoints/*"))
