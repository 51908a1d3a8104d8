"""The exported parts of a federation's model, chained by examples/serve_parties.py, against `predict`."""

import contextlib
import io
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest

import mpips
from mpips import nn
from mpips.checkpoint import folders
from tests.support import clicks, shell
from tests.support.parties import THREE, TWO, columns_of, free_port, side_by_side, train_apart
from tests.support.serving import SERVE_PARTIES, Part, chained_scores, read_rows
from tests.support.shell import MPIPS

LIVELY = {"tables.init_std": 0.3, "optimizer.dense.lr": 0.02, "train.dtype": "float32"}
WIDE = {"model.hidden": [12, 8], "model.top": [8]}
DEFENSES = {
    "max_norm": {"federation.defense": "max_norm"},
    "private_labels": {"federation.defense": "private_labels", "federation.epsilon": 2.0},
    "private_sums": {"federation.defense": "private_sums", "federation.epsilon": 2.0},
}


def exported(runs, folder):
    """Each party's part, from its own run."""
    for party, run in runs.items():
        run.export(folder / party)
        onnx.checker.check_model(folder / party / "model.onnx", full_check=True)
    return {party: Part(folder / party) for party in runs}


def assert_match(scores, expected):
    assert 0 < np.isnan(expected).mean() < 0.5, "some rows must be unshared"
    assert np.nanstd(expected) > 1e-3
    np.testing.assert_allclose(scores.squeeze(), expected, rtol=0, atol=1e-5)


@pytest.fixture
def check(split, tmp_path):
    """Trains apart, and compares the chained parts with `predict`. Returns the parts."""

    def compare(overrides, names=TWO, model=None):
        job = split.apart(LIVELY | overrides, names, secrets=True)
        if model:
            job["model"] = {"name": model}
        runs = train_apart(job, tmp_path / "run", names)
        files = split.files("test", names)
        expected = side_by_side(lambda party: runs[party].predict(files[party]), names)["guest"]
        if isinstance(expected, BaseException):
            raise expected
        parts = exported(runs, tmp_path)
        assert_match(chained_scores(parts, files), expected)
        return parts

    return compare


@pytest.mark.parametrize("defense", ["private_labels", "private_sums"])
def test_a_frozen_host_fits_every_step_of_the_guest(check, tmp_path, defense):
    """The guest's step depends on the true labels, so nothing that a host sees may tell it."""
    parts = check(WIDE | DEFENSES[defense] | {"checkpoint": {"every_steps": 4, "keep": 9}})
    mpips.Run(folders.folder_of(tmp_path / "run/guest", 4)).export(tmp_path / "earlier")
    earlier = Part(tmp_path / "earlier")
    assert earlier.spec["step"] < parts["guest"].spec["step"]
    assert earlier.spec["joint_version"] == parts["host"].spec["joint_version"]


@pytest.mark.parametrize("defense", DEFENSES)
def test_three_parties_with_two_labels_and_nothing_of_each_other(check, tmp_path, defense):
    labels = {"parties.guest.data.label": ["click", "buy"]}
    layers = {"model.batch_norm": True, "model.dropout": 0.1}
    parts = check(WIDE | DEFENSES[defense] | labels | layers, THREE)
    assert parts["guest"].spec["receives"] == {"host": {"cut_0": [8]}, "shop": {"cut_1": [8]}}
    assert parts["shop"].spec["sends"] == {"cut_1": [8]}

    own_words = {party: [f'"{name}"' for name in columns_of(party)] + [f"{party}/"] for party in THREE}
    own_words["guest"] += ["click", "buy"]
    weights = {party: mpips.Run(tmp_path / "run", party).parameters()[f"{party}/bottom/0/weight"] for party in THREE}
    for party in THREE:
        stored = b"".join(file.read_bytes() for file in (tmp_path / party).rglob("*") if file.is_file())
        assert b"<column" not in stored and str(tmp_path.parent).encode() not in stored
        for owner in THREE:
            marks = [*map(str.encode, own_words[owner]), weights[owner].tobytes()]
            assert {mark in stored for mark in marks} == {owner == party}, (party, owner)
        assert {table.partition("/")[0] for table in parts[party].tables} == {party}


def cuts_of_many_shapes(x):
    guest, host, shop = (x.party(name) for name in THREE)
    history = nn.linear(nn.embedding(x["history"], 4, name="shop/emb", pool=None), 3, name="shop/steps")
    fields = nn.linear(nn.embedding(host.sparse, 4, name="host/emb"), 3, name="host/fields")
    number = nn.linear(host.dense, 1, name="host/number")[:, 0]
    nothing = nn.linear(nn.flatten(nn.embedding(shop.sparse, 2, name="shop/wide")), 2, name="shop/rest")[:, :0]
    h = nn.concat([nn.flatten(nn.tanh(history * fields)), nothing, guest.dense])
    return nn.linear(h, 1, name="guest/out")[:, 0] + number


def only_the_hosts_logit(x):
    return nn.linear(nn.flatten(nn.embedding(x.party("host").sparse, 4, name="host/emb")), 1, name="host/out")


def test_an_own_model_with_cuts_of_many_shapes(check):
    parts = check({"train.dtype": "float64"}, THREE, model=cuts_of_many_shapes)
    shapes = {party: sorted(cuts.values()) for party, cuts in parts["guest"].spec["receives"].items()}
    assert shapes == {"host": [[], [1, 3]], "shop": [[4, 3]]}


def test_a_guest_with_only_the_label_whose_score_is_a_cut(check):
    bare = {f"parties.guest.data.{role}": [] for role in ("dense", "sparse", "lists")}
    check(bare, model=only_the_hosts_logit)


def test_early_stopping_picks_the_same_step_in_all_parts(check, tmp_path):
    stopping = {"train.epochs": 30, "train.patience": 2, "parties.guest.data.valid": {"fraction": 0.2}}
    parts = check(WIDE | stopping)
    summary = mpips.Run(tmp_path / "run", "guest").summary
    assert parts["host"].spec["step"] == summary["best_step"] < summary["steps"]


@pytest.fixture(scope="module")
def launch(split, tmp_path_factory):
    """A folder with `run`, from one launch, and the exports `guest` and `host` of its last step."""
    folder = tmp_path_factory.mktemp("launch")
    changes = {"checkpoint": {"every_steps": 4, "keep": 9}, "parties.host.layout.pservers": 1}
    shell.write_job(folder / "job.toml", split.job(LIVELY | WIDE | changes))
    shell.succeed(*MPIPS, "train", "job.toml", "--out", "run", cwd=folder)
    printed = [shell.succeed(*MPIPS, "export", "run", "--party", party, "-o", party, cwd=folder) for party in TWO]
    assert all(Part(folder / "guest").spec["joint_version"] in text for text in printed)
    return folder


@contextlib.contextmanager
def hosting(export, file):
    """Yields the port of a host in another process."""
    command = shell.command(sys.executable, SERVE_PARTIES, "host", export, file, 0)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as host:
        try:
            yield int(host.stdout.readline().split()[-1])
        finally:
            host.kill()


def example(*words, cwd):
    return shell.run(sys.executable, SERVE_PARTIES, *words, cwd=cwd, timeout=60)


def test_the_example_scores_across_two_processes(split, launch, tmp_path):
    files = split.files("test")
    mpips.Run(folders.folder_of(launch / "run/guest", 4)).export(tmp_path / "earlier")
    with hosting(launch / "host", files["host"]) as port:
        done = example("guest", launch / "guest", files["guest"], port, cwd=tmp_path)
        mixed = example("guest", tmp_path / "earlier", files["guest"], port, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    served = pd.read_csv(io.StringIO(done.stdout), index_col="id")["score"].reindex(split.keys(files["guest"]))
    assert_match(served.to_numpy(), mpips.Run(launch / "run").predict(files))
    assert f"{served.isna().sum()} rows get no score" in done.stderr

    assert mixed.returncode == 1 and mixed.stdout == "id,score\n"
    assert "same step of the same run" in shell.only_error(mixed.stderr)


def test_the_examples_say_what_is_wrong(split, launch, tmp_path):
    files = split.files("test")
    pd.read_csv(files["host"]).iloc[[0, 1, 0]].to_csv(tmp_path / "twice.csv", index=False)
    for words, message in {
        ("guest", "guest", files["guest"], free_port()): "no host answers",
        ("guest", "host", files["guest"], 0): "not a guest's part",
        ("host", "host", tmp_path / "twice.csv", 0): "row 3 is missing or a duplicate",
    }.items():
        assert message in shell.only_error(example(*words, cwd=launch).stderr)
    alone = shell.run(sys.executable, SERVE_PARTIES.with_name("serve.py"), "guest", files["guest"], cwd=launch)
    assert "only the part of guest" in shell.only_error(alone.stderr)


def test_parts_of_another_run_or_too_few_parts_are_refused(split, launch, tmp_path):
    other = exported(train_apart(split.apart(LIVELY | WIDE), tmp_path / "run"), tmp_path)
    guest = Part(launch / "guest")
    assert guest.spec["step"] == other["host"].spec["step"]
    with pytest.raises(ValueError, match="same step of the same run"):
        chained_scores({"guest": guest, "host": other["host"]}, split.files("test"))
    with pytest.raises(ValueError, match=r"needs the cuts of \['host'\]"):
        guest.finish(read_rows(split.files("test")["guest"])[0], [])


def test_a_party_needs_only_its_own_folder(launch, tmp_path):
    shutil.copytree(launch / "run/host", tmp_path / "run/host")
    for number, path in enumerate([tmp_path / "run", tmp_path / "run/host"]):
        mpips.Run(path).export(tmp_path / str(number))
        for name in ("model.onnx", "transforms.json"):
            assert (tmp_path / str(number) / name).read_bytes() == (launch / "host" / name).read_bytes()


def test_a_run_with_several_parties_exports_only_a_chosen_one(launch, tmp_path):
    with pytest.raises(mpips.JobError, match=r"parts of guest and host.*--party NAME"):
        mpips.Run(launch / "run").export(tmp_path / "export")
    assert list(tmp_path.iterdir()) == []


def test_deltas_of_parts(split, launch, tmp_path):
    earlier = {party: mpips.Run(folders.folder_of(launch / "run" / party, 4)) for party in TWO}
    parts = exported(earlier, tmp_path)
    files = split.files("test")
    mpips.Run(launch / "run", "host").export(tmp_path / "host-delta", since=tmp_path / "host")
    parts["host"].apply(tmp_path / "host-delta")
    with pytest.raises(ValueError, match="same step of the same run"):
        chained_scores(parts, files)

    mpips.Run(launch / "run", "guest").export(tmp_path / "guest-delta", since=earlier["guest"].path)
    parts["guest"].apply(tmp_path / "guest-delta")
    whole = {party: Part(launch / party) for party in TWO}
    np.testing.assert_array_equal(chained_scores(parts, files), chained_scores(whole, files))


def test_a_delta_follows_only_the_same_party(launch, click_log, tmp_path):
    host = mpips.Run(launch / "run", "host")
    plain = mpips.train(clicks.job(click_log), tmp_path / "plain")
    for run, since, message in [
        (host, launch / "guest", 'is the part of the party "guest"'),
        (host, launch / "run/guest", 'does not hold the party "host"'),
        (host, plain.path, 'does not hold the party "host"'),
        (plain, launch / "run", "the model to export is no federation's"),
    ]:
        with pytest.raises(mpips.JobError, match=message):
            run.export(tmp_path / "delta", since=since)
    assert not (tmp_path / "delta").exists()
