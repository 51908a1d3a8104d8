"""The two phases of a private defense, with parties launched apart. Each is one rank, in a thread."""

import csv
import itertools
import json
import logging
import math
import shutil
import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import mpips
from mpips import nn
from mpips.checkpoint.privacy import PrivacyFolder
from mpips.comm import signals
from mpips.driver.parties import releases
from mpips.errors import Stopped
from mpips.federation import frames, terms
from mpips.federation.frames import FrameKind
from mpips.results.report import write_report
from mpips.runtime.loop import save, sync_points
from mpips.runtime.parties import alone, phases
from tests.support import clicks
from tests.support.former_logs import former_logs
from tests.support.parties import SETTINGS, THREE, TWO, central_dnn, side_by_side, train_apart

DEFENSES = ["private_labels", "private_sums"]
RICH = {
    "federation.epsilon": 2.0,
    "parties.guest.data.label": ["click", "buy"],
    "parties.guest.data.weight": "w",
    "parties.guest.data.valid": {"fraction": 0.2},
    "optimizer.dense.lr": 0.03,
    "train.epochs": 2,
    "train.eval_every_steps": 3,
    "train.patience": 2,
    "train.plateau_factor": 0.7,
    "checkpoint.every_steps": 6,
}
each_defense = pytest.mark.parametrize("defense", DEFENSES)


@pytest.fixture
def job_for(split):
    def make(defense, overrides=None, names=TWO):
        changes = RICH | {"federation.defense": defense, "parties.guest.data.test": split.files("test")["guest"]}
        changes["parties.host.data.test"] = split.files("test")["host"]
        return split.apart(changes | (overrides or {}), names, secrets=True)

    return make


def rewritten(source, target, change):
    with Path(source).open() as file:
        rows = [row | change(number, row) for number, row in enumerate(csv.DictReader(file))]
    with target.open("w", newline="") as file:
        out = csv.DictWriter(file, list(rows[0]))
        out.writeheader()
        out.writerows(rows)
    return str(target)


def opposite(number, row):
    """Every label and weight changes, and so does which rows have a label. Some get none at all, or the weight 0."""
    if number % 11 == 0:
        return {"click": "", "buy": ""}
    weight = 0 if number % 13 == 0 else 3 - float(row["w"])
    return {"click": 1 - int(row["click"]), "buy": {"": 1, "0": "", "1": 0}[row["buy"]], "w": weight}


def evaluate(runs, files):
    return side_by_side(lambda party: runs[party].evaluate(files[party]), list(runs))["guest"]


def errors(job, out, names=TWO, **options):
    results = side_by_side(lambda party: mpips.train(job, out, party=party, **options), names)
    return {party: result for party, result in results.items() if isinstance(result, BaseException)}


# What the phases compute.


def test_phase_one_is_the_joined_model_on_flipped_labels(split, tmp_path):
    epsilon = 1.5
    chance = 1 / (1 + math.exp(epsilon))
    sgd = {"optimizer.dense": {"name": "sgd", "lr": 0.1}, "optimizer.sparse": {"name": "sgd", "lr": 0.1}}
    private = {"federation.defense": "private_labels", "federation.epsilon": epsilon, "parties.guest.data.weight": "w"}
    mpips.train(split.job(sgd | private), tmp_path / "run")
    folder = PrivacyFolder(tmp_path / "run/guest")
    (flipped,) = folder.flipped_labels()["train"]

    def allowing_for_flips(x):
        logit = central_dnn(x, TWO, **SETTINGS)["click"]
        yes = chance + (1 - 2 * chance) * nn.sigmoid(logit)
        loss = -x.label("click") * nn.log(yes) - (1 - x.label("click")) * nn.log(1 - yes)
        return mpips.Outputs(scores={"click": logit}, losses={"flips": loss})

    factor = (1 - 2 * chance) ** -2
    job = split.central(sgd | {"train.loss_weights": {"flips": factor}})
    job["model"] = {"name": allowing_for_flips}
    joined = rewritten(split.joined("train"), tmp_path / "flipped.csv", lambda row, _: {"click": int(flipped[row])})
    mpips.train(job, tmp_path / "central", {"data.train": joined})
    expected = clicks.losses(tmp_path / "central") / factor
    np.testing.assert_allclose(clicks.losses(folder.phase_one), expected, rtol=0, atol=1e-9)

    with split.joined("train").open() as file:
        true = np.array([row["click"] == "1" for row in csv.DictReader(file)])
    assert abs((flipped != true).mean() - chance) < 3 * math.sqrt(chance * (1 - chance) / len(true))


@each_defense
def test_three_parties_score_as_phase_two_did_with_its_stored_cuts(split, job_for, tmp_path, defense, caplog):
    files = split.files("test", THREE)
    job = job_for(defense, {"parties.shop.data.test": files["shop"], "model.batch_norm": True}, THREE)
    with caplog.at_level(logging.WARNING):
        runs = train_apart(job, tmp_path / "run", THREE)
    metrics = evaluate(runs, files)
    for label in ("click", "buy"):
        assert metrics[label] == pytest.approx(runs["guest"].summary["test"][label], abs=1e-9)
    spent = {"epsilon": 2.0, "delta": 1e-6 if defense == "private_sums" else 0.0}
    assert [run.summary["privacy"] for run in runs.values()] == [spent] * 3
    assert "can read the labels" not in caplog.text


def odd_cuts(x):
    """One cut has three axes, and one has only the rows'. The guest has no column."""
    user = nn.linear(nn.embedding(x["user"], 4, name="emb"), 6, name="user")
    age = nn.linear(x["age"], 1, name="age")[:, 0]
    grid = nn.reshape(user, (-1, 2, 3)) * nn.parameter((2, 3), "guest/grid", init=1.0)
    return nn.linear(nn.flatten(grid), 1, name="guest/out")[:, 0] + age * nn.parameter(1, "guest/age", init=0.1)


@each_defense
def test_cuts_of_any_shape_reach_a_party_with_only_the_label(split, job_for, tmp_path, defense):
    bare = {f"parties.guest.data.{role}": [] for role in ("dense", "sparse", "lists")}
    job = job_for(defense, bare | {"parties.guest.data.label": "click"}) | {"model": {"name": odd_cuts}}
    runs = train_apart(job, tmp_path / "run")
    assert evaluate(runs, split.files("test")) == pytest.approx(runs["guest"].summary["test"], abs=1e-9)


def test_another_defense_says_once_that_it_hides_no_labels(split, tmp_path, caplog):
    job = split.apart({"federation.defense": "gaussian", "train.max_steps": 2}, secrets=True)
    with caplog.at_level(logging.WARNING):
        train_apart(job, tmp_path)
        runs = train_apart(job, tmp_path, overrides={"train.max_steps": 3}, resume=True)
    assert caplog.text.count("can read the labels") == 1
    assert runs["guest"].summary["privacy"] is None


# What reaches the other party.


@pytest.fixture
def received(monkeypatch):
    """The frames that the host gets, by kind and number. Nonces and the clock, which see no label, are held fixed."""
    by_kind = defaultdict(list)
    send = frames.Peer.send

    def record(peer, kind, content=b"", number=0):
        if peer.name == "host":
            by_kind[kind, number].append(content)
        send(peer, kind, content, number)

    monkeypatch.setattr(frames.Peer, "send", record)
    monkeypatch.setattr(terms.secrets, "randbelow", lambda limit: 7)
    monkeypatch.setattr(sync_points.SyncPoints, "_next_stride", lambda *_: 5)
    return by_kind


@each_defense
def test_with_the_release_held_fixed_no_label_changes_a_byte(split, job_for, tmp_path, received, defense):
    """Of a run, of a warm start from it, and of an evaluation. Each run finds its release in its folder."""
    first, second = tmp_path / "first", tmp_path / "second"
    warm = {"checkpoint.warm_start": str(first)}
    test_files = split.files("test")

    def all_runs(guest_files, held=None):
        received.clear()
        changes = {f"parties.guest.data.{part}": file for part, file in guest_files.items()}
        summaries = []
        for out, overrides in ((first, {}), (second, warm)):
            shutil.rmtree(out, ignore_errors=True)
            if held:
                shutil.copytree(held[out], PrivacyFolder(out / "guest").release)
            runs = train_apart(job_for(defense, changes | overrides), out, resume=bool(held))
            summaries.append(runs["guest"].summary)
        in_training = {kind: list(contents) for kind, contents in received.items()}
        evaluate(runs, test_files | {"guest": guest_files["test"]})
        # An evaluation intersects the keys anew, and fresh blinding changes those frames.
        return in_training | {"with the evaluation": list(received[FrameKind.CONTROL, 0])}, summaries

    true_files = {part: split.files(part)["guest"] for part in ("train", "test")}
    other_files = {part: rewritten(file, tmp_path / f"{part}.csv", opposite) for part, file in true_files.items()}
    all_runs(true_files)
    held = {out: shutil.copytree(PrivacyFolder(out / "guest").release, f"{out}-release") for out in (first, second)}

    frames_before, summaries_before = all_runs(true_files, held)
    frames_after, summaries_after = all_runs(other_files, held)
    assert frames_after == frames_before
    assert ((FrameKind.TENSOR, 0) in frames_after) == (defense == "private_labels")
    for before, after in zip(summaries_before, summaries_after, strict=True):
        assert before["test"] != after["test"]
    assert summaries_before[0]["model_step"] != summaries_after[0]["model_step"], "a step that could leak must differ"


@each_defense
def test_the_host_has_ended_before_phase_two_begins(job_for, tmp_path, monkeypatch, defense):
    host_has_ended = threading.Event()

    def fail_after_the_host(*_):
        assert host_has_ended.wait(30)
        raise mpips.RunError("Phase two failed.")

    def work(party):
        run = mpips.train(job, tmp_path / "run", party=party)
        host_has_ended.set()
        return run

    job = job_for(defense)
    monkeypatch.setattr(phases, "_train_phase_two", fail_after_the_host)
    results = side_by_side(work)
    assert str(results["guest"]) == "Phase two failed."
    assert results["host"].summary["status"] in ("finished", "early_stopped")


# Failures, and the budget.


def fail_once(monkeypatch, owner, name, when=lambda *_: True):
    """Make a function fail right after the first call that `when` picks."""
    original = getattr(owner, name)

    def failing(*arguments, **options):
        result = original(*arguments, **options)
        if when(*arguments):
            monkeypatch.setattr(owner, name, original)
            raise mpips.RunError(f"A fault after {name}.")
        return result

    monkeypatch.setattr(owner, name, failing)


@each_defense
def test_a_run_that_fails_at_every_turn_makes_one_release_and_the_same_model(job_for, tmp_path, monkeypatch, defense):
    job = job_for(defense)
    unbroken = train_apart(job, tmp_path / "unbroken")["guest"].summary
    out = tmp_path / "run"

    def saves_in(folder):
        return lambda saver, progress, *_: saver._run == folder and progress.step >= 3

    fail_once(monkeypatch, PrivacyFolder, "store_release")
    assert len(errors(job, out)) == 2
    monkeypatch.setattr(releases.Release, "make", lambda *_: pytest.fail("A second release was made."))
    fail_once(monkeypatch, save.Saver, "save", saves_in(out / "host"))
    assert len(errors(job, out, resume=True)) == 2
    fail_once(monkeypatch, PrivacyFolder, "append_cut", lambda _, part, *rest: part == "valid")
    assert len(errors(job, out, resume=True)) == 2
    fail_once(monkeypatch, save.Saver, "save", saves_in(out / "guest"))
    assert list(errors(job, out, resume=True)) == ["guest"]

    # Now each party goes on by itself, and the guest even from the job that its folder records.
    mpips.train(job, out, party="host", resume=True)
    resumed = mpips.train(out / "guest/job.toml", out, party="guest", resume=True).summary
    for key in ("steps", "model_step", "valid", "test", "privacy"):
        assert resumed[key] == unbroken[key]
    np.testing.assert_array_equal(clicks.losses(out / "guest"), clicks.losses(tmp_path / "unbroken/guest"))


@each_defense
def test_a_run_that_began_with_the_former_logs_goes_on_from_every_turn(job_for, tmp_path, monkeypatch, defense):
    cache = tmp_path / "cache"
    settings = {f"parties.{party}.data.cache": str(cache) for party in TWO}
    settings |= {"parties.guest.data.dense": ["price", "count"], "train.patience": 1000, "train.epochs": 1}
    job = job_for(defense, settings)
    guest = job["parties"]["guest"]["data"]
    for part in ("train", "test"):
        guest[part] = rewritten(guest[part], tmp_path / f"{part}.csv", lambda number, _: {"count": number % 20})

    with former_logs(cache):
        fail_once(monkeypatch, PrivacyFolder, "store_release", lambda folder, *_: "host" in folder.release.parts)
        assert len(errors(job, tmp_path / "released")) == 2
        fail_once(monkeypatch, save.Saver, "save")
        assert len(errors(job, tmp_path / "phase-one")) == 2
        handed_over = train_apart(job, tmp_path / "handed-over")["guest"].summary

    for name in ("released", "phase-one"):
        assert train_apart(job, tmp_path / name, resume=True)["guest"].summary["steps"] == handed_over["steps"]
    longer = mpips.train(job, tmp_path / "handed-over", {"train.epochs": 2}, party="guest", resume=True)
    assert longer.summary["steps"] == 2 * handed_over["steps"]


def test_a_signal_stops_all_parties_while_the_host_fits(job_for, tmp_path, monkeypatch):
    job = job_for("private_sums")
    report = alone.Meeting.report_training
    with monkeypatch.context() as patch:
        patch.setattr(alone.Meeting, "report_training", lambda meeting, stop: report(meeting, stop=True))
        assert [type(error) for error in errors(job, tmp_path / "run").values()] == [Stopped, Stopped]
    assert not signals.stop_requested.is_set()
    assert train_apart(job, tmp_path / "run", resume=True)["guest"].summary["test"]


def test_more_epochs_lengthen_only_phase_two(split, job_for, tmp_path):
    job = job_for("private_labels", {"train.epochs": 1})
    del job["train"]["patience"]
    before = {party: run.summary["steps"] for party, run in train_apart(job, tmp_path / "run").items()}
    runs = train_apart(job, tmp_path / "run", overrides={"train.epochs": 2}, resume=True)
    assert {party: run.summary["steps"] for party, run in runs.items()} == before | {"guest": 2 * before["guest"]}
    assert evaluate(runs, split.files("test"))["click"] == pytest.approx(runs["guest"].summary["test"]["click"])


@pytest.mark.parametrize(("defense", "total"), [("private_labels", 4.0), ("private_sums", 2.91)])
def test_a_warm_start_adds_up_the_budget(job_for, tmp_path, defense, total):
    """Two Gaussian releases of μ = 0.448 are one of μ = 0.634, whose ε is 2.91. Both parties gain a column."""
    fewer = {"parties.guest.data.sparse": [], "parties.host.data.dense": []}
    train_apart(job_for(defense, fewer), tmp_path / "first")
    runs = train_apart(job_for(defense, {"checkpoint.warm_start": str(tmp_path / "first")}), tmp_path / "second")
    assert [run.summary["privacy"]["epsilon"] for run in runs.values()] == [pytest.approx(total, abs=0.02)] * 2
    page = write_report(tmp_path / "second/guest").read_text()
    epsilon = runs["guest"].summary["privacy"]["epsilon"]
    assert "Privacy budget" in page and f">{epsilon:.3g}<" in page


def test_what_would_spend_more_than_the_summary_says_is_refused(split, job_for, tmp_path, monkeypatch):
    def refusal(job, out, party="guest", **options):
        return str(errors(job, out, **options)[party])

    def warm(source):
        return job_for("private_labels", {"checkpoint.warm_start": str(source)})

    job = job_for("private_labels")
    out = tmp_path / "run"
    fail_once(monkeypatch, save.Saver, "save")
    errors(job, out)
    assert "already holds a run" in refusal(job, out)
    more = job_for("private_labels", {"federation.epsilon": 3.0})
    assert "has made its release with" in refusal(more, out, resume=True)
    (out / "guest").rename(out / "aside")
    assert "never makes a second one" in refusal(job, out, resume=True)
    assert not (out / "guest/privacy").exists()
    shutil.rmtree(out / "guest", ignore_errors=True)
    (out / "aside").rename(out / "guest")
    train_apart(job, out, resume=True)

    folder = PrivacyFolder(out / "guest")
    shutil.rmtree(folder.phase_one)
    assert "has seen true labels" in refusal(warm(out), tmp_path / "second")
    train_apart(split.apart({"train.max_steps": 1}), tmp_path / "open")
    assert 'trained with the defense "none"' in refusal(warm(tmp_path / "open"), tmp_path / "second")
    assert not (tmp_path / "second/guest/privacy").exists()

    ledger = json.loads((folder.release / "ledger.json").read_text())
    (folder.release / "ledger.json").write_text(json.dumps(ledger | {"releases": []}))
    assert "is damaged" in refusal(job, out, resume=True)


def test_a_run_that_has_trained_without_a_release_makes_none(split, job_for, tmp_path):
    """It has sent gradients of true labels, and was killed before its first checkpoint."""
    train_apart(split.apart({"train.max_steps": 1}), tmp_path / "run")
    shutil.rmtree(tmp_path / "run/guest/checkpoints")
    (tmp_path / "run/guest/secret_check.json").unlink()
    with pytest.raises(mpips.JobError, match=r"has begun to train, but .*release is missing"):
        mpips.train(job_for("private_labels"), tmp_path / "run", party="guest", resume=True)


@pytest.fixture
def swapped(split, tmp_path):
    """Gives one of the host's rows the next key, which has the same label. So the list of shared labels stays."""
    files = split.files("train")
    with Path(files["guest"]).open() as file:
        label_of = {row["id"]: row["click"] for row in csv.DictReader(file)}
    host_keys = split.keys(files["host"])
    old_key, new_key = next(
        (key, neighbor)
        for key, neighbor in itertools.pairwise(sorted(label_of))
        if key in host_keys and neighbor not in host_keys and label_of[key] == label_of[neighbor]
    )
    file = rewritten(
        files["host"], tmp_path / "host.csv", lambda _, row: {"id": new_key} if row["id"] == old_key else {}
    )
    return {"parties.host.data.train": file}


@each_defense
def test_another_model_repeats_the_release_and_another_key_or_secret_does_not(
    split, job_for, swapped, tmp_path, monkeypatch, defense
):
    """The same release after the swap would tell the host that both rows have one label."""

    def release(name, overrides):
        fail_once(monkeypatch, PrivacyFolder, "store_release")
        errors(job_for(defense, overrides | {"parties.guest.data.label": "click"}), tmp_path / name)
        folder = PrivacyFolder(tmp_path / name / "guest")
        return folder.noisy_sums() if defense == "private_sums" else folder.flipped_labels()["train"].tolist()

    first = release("first", {})
    assert release("again", {"model.top": [7], "optimizer.dense.lr": 0.1}) == first
    assert release("swapped", swapped) != first
    assert release("secret", {"parties.guest.secret_file": split.contacts["shop"]["secret_file"]}) != first


@each_defense
def test_a_folder_with_only_a_release_takes_no_new_run_and_no_other_rows(
    job_for, swapped, received, tmp_path, monkeypatch, defense
):
    """The guest fails right after it has stored the release, so the host has nothing of it."""
    out = tmp_path / "run"
    fail_once(monkeypatch, PrivacyFolder, "store_release")
    errors(job_for(defense), out)
    assert not (out / "guest/job.toml").exists() and not (out / "host/privacy").exists()
    assert not received[FrameKind.TENSOR, 0]
    assert not any(b"deviation" in frame for frame in received[FrameKind.SUMS, 0])

    with pytest.raises(mpips.JobError, match="already holds a run"):
        mpips.train(job_for(defense), out, party="guest")
    assert "data.train holds other rows" in str(errors(job_for(defense, swapped), out, resume=True)["guest"])


def test_phase_two_refuses_other_rows_and_damaged_cuts(split, job_for, tmp_path):
    job = job_for("private_sums", {"train.patience": 1000, "train.epochs": 1})
    out = tmp_path / "run"
    train_apart(job, out)
    other = rewritten(split.files("train")["guest"], tmp_path / "other.csv", opposite)
    for overrides, message in (
        ({"parties.guest.data.train": other}, "data.train holds other rows"),
        ({"model.top": [5]}, "model.top was"),
    ):
        with pytest.raises(mpips.JobError, match=message):
            mpips.train(job, out, overrides, party="guest", resume=True)

    cut = next(PrivacyFolder(out / "guest").cuts.glob("train-*"))
    cut.write_bytes(cut.read_bytes()[::-1])
    with pytest.raises(mpips.JobError, match="cuts is damaged"):
        mpips.train(job, out, {"train.epochs": 2}, party="guest", resume=True)
