"""`mpips compare` on real runs, against scikit-learn and SciPy on the runs' own predictions."""

import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import mpips
from mpips.cli.comparison_text import as_text
from mpips.driver import inputs
from mpips.driver.saved.comparing import compare
from mpips.job.loading import load
from mpips.results.comparison.page import write_page
from mpips.results.comparison.runs import read_runs
from mpips.results.comparison.settings import is_same_job
from tests.support import clicks, days, retrieval, shell
from tests.support.former_logs import former_logs
from tests.support.pages import Page
from tests.support.shell import CHECKOUT, MPIPS


@pytest.fixture(scope="module")
def click_log(tmp_path_factory):
    """Enough rows for a trained model to be clearly better than an untrained one."""
    return clicks.write(tmp_path_factory.mktemp("clicks") / "train.csv", 1500)


@pytest.fixture(scope="module")
def new_clicks(click_log):
    return clicks.write(click_log.with_name("test.csv"), 800, seed=1)


@pytest.fixture(scope="module")
def train(click_log, new_clicks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")

    def train(name, changes=None):
        defaults = {"data.test": str(new_clicks), "data.weight": "w", "model.name": "lr"}
        defaults |= {"train.epochs": 2, "train.batch_size": 256}
        return mpips.train(clicks.job(click_log, defaults | (changes or {})), folder / name).path

    return train


@pytest.fixture(scope="module")
def first(train):
    return train("first", {"optimizer.sparse.lr": 0.2, "optimizer.dense.lr": 0.05})


@pytest.fixture(scope="module")
def untrained(train):
    return train("untrained", {"optimizer.sparse.lr": 0, "optimizer.dense.lr": 0, "checkpoint.every_steps": 4})


def compared(*paths):
    return compare(read_runs(paths)).as_json()


def difference_in(found, metric, label="click"):
    (difference,) = [each for each in found["differences"] if (each["label"], each["metric"]) == (label, metric)]
    return difference


def test_two_jobs(first, untrained, new_clicks):
    found = json.loads(shell.succeed(*MPIPS, "compare", untrained, first, "--json", cwd=first))
    assert found["settings"] == {
        "checkpoint.every_steps": {"untrained": 4, "first": None},
        "optimizer.dense.lr": {"untrained": 0, "first": 0.05},
        "optimizer.sparse.lr": {"untrained": 0, "first": 0.2},
    }
    assert found["runs"][1]["test"] == {"click": mpips.Run(first).summary["test"]}

    rows = pd.read_csv(new_clicks)
    before, after = (mpips.Run(run).predict(new_clicks) for run in (untrained, first))
    aucs = [metrics.roc_auc_score(rows.click, scores, sample_weight=rows.w) for scores in (before, after)]
    assert difference_in(found, "auc")["difference"] == pytest.approx(aucs[1] - aucs[0])

    gains = np.log(np.where(rows.click, before / after, (1 - before) / (1 - after)))
    expected = stats.bootstrap(
        (gains, rows.w), lambda gains, weights, axis: np.average(gains, axis, weights), paired=True, random_state=0
    )
    log_loss = difference_in(found, "logloss")
    tolerance = expected.standard_error / 3
    assert log_loss["rows_interval"] == pytest.approx(list(expected.confidence_interval), abs=tolerance)
    assert expected.confidence_interval.high < 0
    assert log_loss["verdict"] == "better with this seed"


@pytest.mark.parametrize("is_drawn", [False, True], ids=["a test file", "test rows that the seed draws"])
def test_two_seeds_are_no_clear_difference(train, is_drawn):
    changes = {"data.valid": {"fraction": 0.2}}
    if is_drawn:
        changes["data.test"] = {"fraction": 0.3}
    found = compared(*(train(f"{is_drawn}/{seed}", changes | {"train.seed": seed}) for seed in (0, 1)))
    assert [each["verdict"] for each in found["differences"]] == ["no clear difference"] * 2
    assert difference_in(found, "auc")["difference"] != 0
    assert (difference_in(found, "auc")["rows_interval"] is None) == is_drawn
    assert any("Each seed draws other rows" in note for note in found["notes"]) == is_drawn


@pytest.mark.parametrize("part", ["test", "valid"])
def test_a_split_is_shared_by_runs_with_other_columns_and_labels(train, part):
    changes = {"data.test": None, f"data.{part}": {"fraction": 0.4}, "data.gauc_by": "city"}
    lone = train(f"{part}/lone", changes | {"data.label": "buy"})
    several = train(f"{part}/several", changes | {"data.label": ["click", "buy"], "data.dense": ["age"]})
    found = compared(several, lone)
    assert found["part"] == part
    assert {each["label"] for each in found["differences"]} == {"buy"}
    for metric in ("auc", "gauc", "logloss"):
        difference = difference_in(found, metric, "buy")
        assert difference["value"] == pytest.approx(mpips.Run(lone).summary[part][metric])
        assert difference["against_value"] == pytest.approx(mpips.Run(several).summary[part]["buy"][metric])


def test_a_number_as_the_label(train):
    changes = {"data.label": "w", "data.weight": None, "train.loss": "mse"}
    runs = [train(f"mse/{epochs}", changes | {"train.epochs": epochs}) for epochs in (1, 3)]
    (difference,) = compared(*runs)["differences"]
    assert difference["value"] == pytest.approx(mpips.Run(runs[1]).summary["test"]["rmse"])
    assert difference["verdict"] == "better with this seed"


def test_the_same_rows_in_another_file_and_with_other_weights(train, first, new_clicks, tmp_path):
    rows = pd.read_csv(new_clicks).assign(more=1)
    rows.to_parquet(tmp_path / "copy.parquet")
    copy = train("copy", {"data.test": str(tmp_path / "copy.parquet"), "data.weight": None})
    found = compared(first, copy)
    expected = metrics.roc_auc_score(rows.click, mpips.Run(copy).predict(rows), sample_weight=rows.w)
    assert difference_in(found, "auc")["value"] == pytest.approx(expected)
    assert found["notes"] == ["The differences measure copy with the data.weight of first."]


def test_rows_that_cannot_be_paired(train, first, new_clicks, tmp_path):
    rows = pd.read_csv(new_clicks)
    changed_rows = {"ages": rows.assign(age=rows.age + 1), "labels": rows.assign(click=1 - rows.click)}
    changed_rows |= {"fewer": rows[1:], "edited": rows, "deleted": rows}
    runs = []
    for name, frame in changed_rows.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        runs.append(train(name, {"data.test": str(tmp_path / f"{name}.csv")}))
    rows[::-1].to_csv(tmp_path / "edited.csv", index=False)
    (tmp_path / "deleted.csv").unlink()
    runs += [train("frame", {"data.test": rows}), train("none", {"data.test": None})]

    found = compared(first, *runs)
    assert found["differences"] == []
    reasons = {
        "ages, fewer": "are not those of first",
        "labels": "has other values",
        "edited": "have changed since",
        "deleted": "deleted.csv does not exist",
        "frame": "a table in memory",
        "none": "has no data.test",
    }
    for note, (names, reason) in zip(found["notes"], reasons.items(), strict=True):
        assert note.startswith(f"No interval for {names}.") and reason in note
    assert "the first run, none, cannot be scored" in compared(runs[-1], first)["notes"][0]


def test_other_training_rows_under_one_name_make_another_job(train, tmp_path):
    path = tmp_path / "today.csv"
    runs = [train(f"day/{day}", {"data.train": str(clicks.write(path, 100, day)), "train.seed": day}) for day in (2, 3)]
    assert not difference_in(compared(*runs), "auc")["same_job"]


def test_checkpoints_and_runs_that_have_not_ended(first, untrained, new_clicks, tmp_path):
    killed = shutil.copytree(first, tmp_path / "killed", ignore=shutil.ignore_patterns("summary.json"))
    with (killed / "metrics.jsonl").open("a") as file:
        file.write('{"step": 13, "lo')
    unsaved = shutil.copytree(killed, tmp_path / "unsaved", ignore=shutil.ignore_patterns("checkpoints"))
    checkpoint = min((untrained / "checkpoints").iterdir())
    findings = compare(read_runs([first, killed, unsaved, checkpoint]))
    _, killed_run, unsaved_run, checkpoint_run = findings.as_json()["runs"]
    assert (killed_run["status"], unsaved_run["model_step"], checkpoint_run["model_step"]) == ("unfinished", None, 4)
    assert checkpoint_run["test"]["click"]["auc"] == pytest.approx(mpips.Run(checkpoint).evaluate(new_clicks)["auc"])
    assert "killed has not ended" in findings.notes[0] and "holds no checkpoint" in findings.notes[1]
    write_page(findings, tmp_path / "page.html")
    assert "unsaved" in Page(tmp_path / "page.html").texts


def test_periods(new_clicks, tmp_path):
    runs = []
    for name, numbers in {"shorter": [1, 2], "longer": [3]}.items():
        job = days.job(days.write(tmp_path / "days", numbers), {"data.test": str(new_clicks), "model.name": "lr"})
        runs.append(mpips.train(job, tmp_path / name))
    findings = compare(read_runs([run.path for run in runs]))
    found = findings.as_json()
    assert found["period"] == "day=2"
    assert found["runs"][1]["period"]["click"]["auc"] == runs[1].summary["periods"][1]["auc"]
    assert not difference_in(found, "auc")["same_job"]
    write_page(findings, tmp_path / "page.html")
    assert "By period, AUC: click" in Page(tmp_path / "page.html").texts


def test_two_seeds_of_a_retrieval_model(train):
    found = compared(*(train(f"retrieval/{seed}", retrieval.SETTINGS | {"train.seed": seed}) for seed in (0, 1)))
    assert difference_in(found, "recall@3", label="")["verdict"] == "no clear difference"
    assert "gives no score for each row" in found["notes"][0]


def test_a_run_of_the_first_release(tmp_path):
    old = shutil.copytree(CHECKOUT / "tests/checkpoint/version_1", tmp_path / "old")
    new = mpips.train(old / "job.toml", tmp_path / "new", {"layout.pservers": 0})
    without_job_file = compared(new.path, old / "run")
    assert without_job_file["settings"]["layout.pservers"] == {"new": 0, "run": 2}

    shell.write_job(old / "run/job.toml", load(old / "job.toml").as_file())  # It says where the rows are now.
    findings = compare(read_runs([old / "run", new.path]))
    assert list(findings.as_json()["settings"]) == ["layout.pservers"]
    rows = pd.read_csv(old / "train.csv")[-20:]
    scores = json.loads((old / "expected.json").read_text())["scores"][-20:]
    auc = difference_in(findings.as_json(), "auc")
    assert auc["against_value"] == pytest.approx(metrics.roc_auc_score(rows.click, scores))


def test_names_stay_text(train, click_log, tmp_path):
    label = "<script>$x$ [bold]"
    column = '<img src="x">&amp;'
    rows = tmp_path / "rows.csv"
    pd.read_csv(click_log).rename(columns={"click": label, "price": column}).to_csv(rows, index=False)
    changes = {"data": {"train": str(rows), "valid": str(rows), "test": str(rows), "label": label}}
    names = ["<script>", "_$x$ [bold]\x1b[2J"]
    runs = [train(name, changes | {"data.dense": dense}) for name, dense in zip(names, [column, "age"], strict=True)]
    findings = compare(read_runs(runs))
    write_page(findings, tmp_path / "page.html")

    page = Page(tmp_path / "page.html")
    assert not {"script", "img", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert {f"Validation AUC: {label}", f"ROC on test rows: {label}", json.dumps([column])} <= set(page.texts)
    shown_name = "_$x$ [bold]\\x1b[2J"
    charts = re.findall(r"<svg.*?</svg>", (tmp_path / "page.html").read_text(encoding="utf-8"), re.DOTALL)
    assert len(charts) == 7
    assert all(shown_name in ElementTree.fromstring(chart).itertext() for chart in charts)
    assert shown_name in as_text(findings) and label in as_text(findings)


def test_mistakes(first, untrained, new_clicks, tmp_path):
    (tmp_path / "link").symlink_to(first)
    no_model = shutil.copytree(first, tmp_path / "no_model")
    (no_model / "job.toml").write_text("")
    refused = {"at least two": [], "given 2 times": [tmp_path / "link"], "holds no metrics": [tmp_path / "absent"]}
    lone_checkpoint = shutil.copytree(max((first / "checkpoints").iterdir()), tmp_path / "kept" / "model")
    refused |= {"names no model": [no_model], "a checkpoint without its run": [lone_checkpoint]}
    for message, others in refused.items():
        with pytest.raises(mpips.JobError, match=message):
            read_runs([first, *others])

    runs = read_runs([first, untrained])
    for page in (new_clicks, untrained / "summary.json"):
        with pytest.raises(mpips.JobError, match="is an input"):
            inputs.check_comparison(runs, page)
    assert "Cannot write a page" in shell.refusal(*MPIPS, "compare", first, untrained, "-o", "a/b.html", cwd=tmp_path)


def test_a_run_that_was_trained_with_the_former_logs_has_the_same_rows(train, tmp_path):
    with former_logs(tmp_path / "cache"):
        earlier = train("former", {"data.cache": str(tmp_path / "cache"), "train.seed": 5})
    later = train("later")
    assert compared(later, earlier)["differences"] != []
    assert is_same_job(*read_runs([later, earlier]))
