"""All parties in one launch, from the command line."""

import json
import os
import signal

import pandas as pd
import pytest
from typer.testing import CliRunner

import mpips
from mpips.cli.commands import app
from tests.support import clicks, shell
from tests.support.shell import CHECKOUT, MPIPS
from tests.system.faults.launches import Launch


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_the_example_job_from_training_to_scores(tmp_path):
    caches = [word for party in ("guest", "host") for word in ("--set", f"parties.{party}.data.cache={tmp_path}/cache")]
    job = CHECKOUT / "jobs/federated.toml"
    run = tmp_path / "runs/federated"
    data = CHECKOUT / "examples/adult/parties"
    assert "43,958 host train rows" in command("prepare", job, *caches)
    assert "host -> guest  cut 0" in command("plan", job, "--svg", tmp_path / "plan.svg", *caches)
    assert sorted(path.name for path in tmp_path.glob("*.svg")) == ["plan-guest.svg", "plan-host.svg"]
    assert "host → guest: cut 0" in (tmp_path / "plan-host.svg").read_text(encoding="utf-8")
    printed = shell.succeed(*MPIPS, "train", job, *caches, cwd=tmp_path)
    summary = mpips.Run(run).summary
    assert summary["test"]["auc"] > 0.91 and f"norm {summary['leakage']['norm']:.2f}" in printed
    assert summary["leakage"]["norm"] < 0.6 and summary["leakage"]["rows"] <= 2048

    guest = pd.read_csv(data / "guest-test.csv.gz")[:300][::-1]
    host = pd.read_csv(data / "host.csv.gz")
    guest.drop(columns="label").to_csv(tmp_path / "guest.csv", index=False)
    host[host["id"].between(32_000, 33_000)].to_parquet(tmp_path / "host.parquet")
    files = "--data", "guest=guest.csv", "--data", "host=host.parquet"
    shell.succeed(*MPIPS, "predict", run, *files, "-o", "scores.csv", cwd=tmp_path)
    scores = pd.read_csv(tmp_path / "scores.csv")
    shared = guest[guest["id"].isin(host["id"])]
    assert scores["id"].tolist() == shared["id"].tolist()
    assert ((scores["score"] > 0.5).to_numpy() == shared["label"]).mean() > 0.8

    assert list(json.loads(command("inspect", run, "--json", "--verify"))["parties"]) == ["guest", "host"]
    assert "split_dnn, the part of host" in command("inspect", run, "--party", "host")
    command("report", run)
    assert ["Label leakage" in (run / party / "report.html").read_text() for party in ("guest", "host")] == [
        True,
        False,
    ]
    for words, message in {
        ("export", run, "-o", tmp_path / "model"): "Export each with --party NAME",
        ("evaluate", run, "--data", "guest.csv"): "as --data guest=FILES --data host=FILES",
        ("train", job, "--out", run): "already holds a run",
        ("train", CHECKOUT / "jobs/adult.toml", "--out", run): "already holds a federation's run",
    }.items():
        with pytest.raises(mpips.JobError, match=message):
            command(*words)


def test_a_signal_stops_all_parties_and_a_death_ends_them(split, tmp_path):
    shell.write_job(tmp_path / "job.toml", split.job({"train.epochs": 10**6, "parties.host.layout.pservers": 1}))
    with Launch(tmp_path) as launch:
        launch.run /= "guest"
        launch.train(5)
        os.kill(launch.rank(2), signal.SIGUSR1)
        assert launch.end(30) == 75, launch.output
    steps = {mpips.Run(tmp_path / "run", party).summary["steps"] for party in ("guest", "host")}
    with Launch(tmp_path, "--resume") as launch:
        launch.run /= "guest"
        launch.train(5)
        os.kill(launch.rank(2), signal.SIGKILL)
        assert launch.end(10) == 1
    assert [f"Resuming from step {step:,}\n" in launch.output for step in steps] == [True]
    assert "rank 2 (pserver of host) died" in shell.only_error(launch.output)


@pytest.mark.parametrize(
    ("defense", "phase_one"), [("private_labels", "guest/privacy/phase-1"), ("private_sums", "host")]
)
def test_kills_in_both_phases_lead_to_the_same_model(split, tmp_path, defense, phase_one):
    settings = {"federation.defense": defense, "federation.epsilon": 2, "train.epochs": 40}
    job = split.job(settings | {"checkpoint.every_steps": 50})
    shell.write_job(tmp_path / "job.toml", job)
    run = tmp_path / "run"
    with Launch(tmp_path, "--restarts", "2") as launch:
        for folder, rank in ((phase_one, 1), ("guest", 0)):
            launch.until(lambda folder=folder: (run / folder / "checkpoints/.confirmed").exists())
            os.kill(launch.rank(rank), signal.SIGKILL)
        assert launch.end(100) == 0, launch.output
    assert "Restart 2 of 2" in launch.output and "Privacy budget spent: epsilon 2," in launch.output
    mpips.train(job, tmp_path / "unbroken")
    assert clicks.losses(run / "guest").tolist() == clicks.losses(tmp_path / "unbroken/guest").tolist()
