"""Runs that learn day after day, on one rank."""

import logging
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mpips
from mpips.data.periods import listing
from mpips.errors import JobError
from tests.support import clicks, days
from tests.support.former_logs import former_logs

EVICTING = {"train.epochs": 2, "tables.max_idle_steps": 9}


@pytest.fixture(autouse=True)
def without_settling(monkeypatch):
    monkeypatch.setattr(listing, "_SETTLING_SECONDS", 0)


@pytest.fixture
def logs(tmp_path):
    return days.write(tmp_path / "logs", [1, 2, 3])


def train(logs, overrides=None, name="run"):
    return mpips.train(days.job(logs, overrides), logs.parent / name, resume=True)


def names(run):
    return [period["name"] for period in run.summary["periods"]]


def assert_same(run, reference):
    assert run.summary["periods"] == reference.summary["periods"]
    np.testing.assert_array_equal(clicks.losses(run.path), clicks.losses(reference.path))
    np.testing.assert_array_equal(run.embeddings("emb/item")[1], reference.embeddings("emb/item")[1])


def test_periods_are_a_chain_of_warm_starts_that_are_each_scored_first(logs):
    run = train(logs, {"train.epochs": 2})
    first, *later = run.summary["periods"]
    assert (first["name"], first["rows"], first["auc"], first["unseen_ids"]) == ("day=1", 150, None, None)

    def one_day(number, start=None):
        overrides = {"train.epochs": 2, "checkpoint.warm_start": start and str(start.path)}
        return mpips.train(clicks.job(logs / f"day={number}/rows.csv", overrides), logs.parent / f"day-{number}")

    model = one_day(1)
    for number, period in enumerate(later, 2):
        file = logs / f"day={number}/rows.csv"
        assert period["auc"] == pytest.approx(roc_auc_score(pd.read_csv(file).click, model.predict(file)), abs=1e-3)
        assert period["logloss"] == pytest.approx(model.evaluate(file)["logloss"], abs=1e-12)
        model = one_day(number, model)
    np.testing.assert_allclose(run.predict(file), model.predict(file), rtol=0, atol=1e-12)

    last_line = clicks.lines(run.path)[-1]
    assert (last_line["period"], last_line["epoch"], last_line["samples"]) == ("day=3", 2, 2 * sum(days.ROWS[:3]))
    assert [path.name[-2:] for path in sorted(run.path.glob("checkpoints/step-*"))] == ["08", "14", "24"]


def test_the_unseen_share_counts_each_use_of_an_id(tmp_path):
    (tmp_path / "1.csv").write_text("label,user,tags\n1,a,x|y\n0,b,y\n")
    (tmp_path / "2.csv").write_text("label,user,tags\n1,a,x|z|z\n0,c,\n1,c,y\n")
    job = {"data": {"periods": f"{tmp_path}/*.csv", "sparse": "user", "lists": "tags", "cache": f"{tmp_path}/cache"}}
    assert mpips.train(job, tmp_path / "run").summary["periods"][1]["unseen_ids"] == pytest.approx(4 / 7)


@pytest.mark.parametrize("held_out", [{}, {"data.valid": {"fraction": 0.3, "by": "user"}}])
def test_a_launch_a_day_needs_no_old_period_and_keeps_none_in_the_cache(tmp_path, logs, held_out):
    reference = train(logs, EVICTING | held_out)
    nightly = tmp_path / "nightly/logs"
    for number in (1, 2, 3):
        shutil.rmtree(nightly, ignore_errors=True)
        run = train(days.write(nightly, [number]), EVICTING | held_out)
    assert_same(run, reference)
    assert run.summary["valid"] == reference.summary["valid"]
    assert len(list(nightly.parent.glob("cache/rows-*"))) == 1


def test_a_resume_with_nothing_new_changes_nothing_and_restores_a_lost_summary(logs, caplog):
    caplog.set_level(logging.INFO, "mpips")
    periods = train(logs).summary["periods"]
    shutil.rmtree(logs)
    assert train(logs).summary["periods"] == periods and "No period is new" in caplog.text
    (logs.parent / "run/summary.json").unlink()
    assert train(logs).summary["periods"] == periods


@pytest.mark.parametrize("staleness", [0, 1])
def test_a_run_goes_on_within_a_period(logs, staleness):
    overrides = EVICTING | {"train.staleness": staleness}
    train(logs, overrides | {"train.max_steps": 10})
    shutil.rmtree(logs / "day=1")
    assert_same(train(logs, overrides), train(days.write(logs, [1]), overrides, "unbroken"))


def test_a_run_goes_on_within_a_period_that_it_began_with_the_former_logs(logs):
    with former_logs(days.job(logs)["data"]["cache"]):
        train(logs, {"train.max_steps": 5})
    losses = clicks.losses(train(logs).path)
    np.testing.assert_allclose(losses, clicks.losses(train(logs, name="unbroken").path), rtol=0, atol=1e-9)


def test_the_period_that_a_run_stopped_within_must_be_the_same(logs):
    train(logs, {"train.max_steps": 5})
    clicks.write(logs / "day=2/rows.csv", 97, seed=7)
    with pytest.raises(JobError, match="within the period day=2, which holds other rows"):
        train(logs)
    shutil.rmtree(logs / "day=2")
    with pytest.raises(JobError, match="within the period day=2, which is not there"):
        train(logs)


def corrupt(run, age=0, dataset="tables/emb/item/weights"):
    file = sorted(run.path.glob("checkpoints/step-*"), reverse=True)[age] / "tables-00000.h5"
    with h5py.File(file) as opened:
        offset = opened[dataset].id.get_offset()
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(b"damaged!")


def test_a_period_of_a_corrupt_checkpoint_is_learned_again_or_missed_aloud(logs):
    corrupt(train(logs))
    run = train(days.write(logs, [4]))
    assert_same(run, train(logs, name="unbroken"))

    corrupt(run)
    shutil.rmtree(logs)
    with pytest.raises(JobError, match="have learned day=4 are damaged"):
        train(days.write(logs, [5]))


def test_the_periods_after_a_corrupt_link_are_learned_again(logs):
    links = {"checkpoint.full_every": 9}
    corrupt(train(logs, links), age=1, dataset="changed/tables/emb/item/weights")
    assert_same(train(days.write(logs, [4]), links), train(logs, name="unbroken"))


def test_a_deleted_period_is_missed_aloud_if_its_checkpoint_lacks_a_file(logs):
    (max(train(logs).path.glob("checkpoints/step-*")) / "tables-00000.h5").unlink()
    shutil.rmtree(logs)
    with pytest.raises(JobError, match="have learned day=3 are damaged"):
        train(days.write(logs, [4]))


@pytest.mark.parametrize(("first", "then"), [("day=*", "day=*/rows.csv"), ("day=*/rows.csv", "day=*")])
def test_another_glob_does_not_learn_the_same_files_twice(logs, first, then):
    train(logs, {"data.periods": f"{logs}/{first}"})
    with pytest.raises(JobError, match="would repeat the rows of the period day=1"):
        train(logs, {"data.periods": f"{logs}/{then}"})


def test_a_listed_period_that_never_was_there_is_named(logs, caplog):
    listed = {"data.periods": [f"{logs}/day=1", f"{logs}/dya=2"]}
    train(logs, listed)
    shutil.rmtree(logs)
    train(logs, listed)
    assert caplog.text.count("dya=2 matches nothing") == 2 and "day=1 matches nothing" not in caplog.text


def test_a_first_period_with_only_a_header_is_passed_over(logs):
    clicks.write(logs / "day=1/rows.csv", 0)
    assert names(train(logs)) == ["day=2", "day=3"]


def test_a_period_may_be_too_small_to_split_or_lack_one_label(logs, caplog):
    clicks.write(logs / "day=2/rows.csv", 1)
    last = logs / "day=3/rows.csv"
    rows = pd.read_csv(last, dtype=str).assign(buy=None)
    rows.to_csv(last, index=False)
    overrides = {"data.label": ["click", "buy"], "data.valid": {"fraction": 0.2}}
    run = train(logs, overrides)
    assert names(run) == ["day=1", "day=2", "day=3"] and "day=2 is too small to split" in caplog.text
    period = run.summary["periods"][2]
    assert period["buy"]["auc"] is None and period["click"]["auc"] > 0
    assert np.isfinite(clicks.losses(run.path)).all()

    rows.assign(click=None).to_csv(logs / "day=4.csv", index=False)
    with pytest.raises(JobError, match='no row has a value for the label "click"'):
        train(logs, overrides)


def test_late_empty_and_grown_periods_are_named(tmp_path, caplog):
    logs = days.write(tmp_path / "logs", [1, 3])
    train(logs)
    days.write(logs, [2, 5])
    (logs / "day=4").mkdir()
    clicks.write(logs / "day=1/more.csv", 5)
    assert names(train(logs)) == ["day=1", "day=3", "day=2", "day=5"]
    for warning in ("day=2 has come late", "day=4 has no rows", "It is not learned again"):
        assert warning in caplog.text


def test_an_unfinished_period_is_learned_next_time(logs):
    (logs / "day=3/_temporary").mkdir()
    assert names(train(logs)) == ["day=1", "day=2"]
    (logs / "day=3/_temporary").rmdir()
    assert names(train(logs)) == ["day=1", "day=2", "day=3"]


def test_a_warm_start_goes_on_after_the_periods_of_its_source(logs):
    warm = {"checkpoint.warm_start": str(train(logs).path), "data.periods": f"{logs}/../logs/day=*"}
    with pytest.raises(JobError, match="no whole period that is still to be learned"):
        train(logs, warm, "second")
    train(days.write(logs, [4]), warm, "second")
    run = train(days.write(logs, [5]), warm, "second")
    assert names(run) == ["day=4", "day=5"] and run.summary["periods"][0]["auc"] > 0.5


def test_the_report_plots_each_label_by_period(logs):
    from mpips.results.report import write_report

    run = train(logs, {"data.label": ["click", "buy"]})
    assert run.summary["periods"][0]["buy"]["auc"] is None and run.summary["periods"][1]["buy"]["auc"] > 0
    page = write_report(run.path).read_text()
    for words in ("AUC by period", "Calibration by period", "Unseen ids by period", "day=3 buy"):
        assert words in page


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.train": "rows.csv"}, "periods stands in place of train"),
        ({"data.test": {"fraction": 0.1}}, "split for test cannot be used with periods"),
        ({"data.valid": {"fraction": 0.1}, "train.patience": 2}, "train.patience cannot be used with data.periods"),
        ({"data.periods": "/nowhere/day=*"}, "data.periods matches nothing"),
    ],
)
def test_what_does_not_go_with_periods_is_refused(logs, overrides, message):
    with pytest.raises(JobError, match=message):
        train(logs, overrides)


def test_a_resume_cannot_change_the_columns_or_switch_to_periods(logs):
    train(logs)
    with pytest.raises(JobError, match=r"data\.dense was .* use checkpoint\.warm_start"):
        train(days.write(logs, [4]), {"data.dense": ["price"]})
    mpips.train(clicks.job(logs / "day=1"), logs.parent / "plain")
    with pytest.raises(JobError, match=r"trained on data\.train"):
        train(logs, name="plain")
