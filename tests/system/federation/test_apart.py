"""Parties that are launched apart, over TLS on the loopback interface. Each is one rank, in a thread."""

import json
import shutil
import socket
import time
import tomllib
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import mpips
from mpips import api
from mpips.comm import signals
from mpips.comm.world import World
from mpips.driver import launching
from mpips.errors import RankError, Stopped
from mpips.federation import streams, timeouts
from mpips.federation.frames import HEADER, FrameKind, Peer
from mpips.federation.lifeline import Lifeline
from mpips.federation.shared_keys import points
from mpips.runtime.loop import save
from mpips.runtime.perform import perform
from tests.support import clicks
from tests.support.parties import THREE, TWO, columns_of, side_by_side, train_apart

NOISY = {"federation.defense": "max_norm"}


def errors(job, out, changes=None, **options):
    """`changes` has a party's overrides of its own."""
    results = side_by_side(lambda party: mpips.train(job, out, (changes or {}).get(party), party=party, **options))
    assert all(isinstance(each, mpips.JobError | mpips.RunError) for each in results.values()), results
    return results


def weights(run):
    with h5py.File(sorted(run.glob("checkpoints/step-*"))[-1] / "model.h5") as file:
        return file["dense"][run.name]["bottom/0/weight"][:]


def test_three_parties_that_know_only_their_own_sections_match_the_joined_table(split, tmp_path):
    job = split.apart({f"parties.{party}.data.test": file for party, file in split.files("test", THREE).items()}, THREE)

    def work(party):
        public = {
            name: {key: each.get(key) for key in ("certificate", "address")} for name, each in job["parties"].items()
        }
        time.sleep(0.3 * (party == "guest"))  # The others dial before it listens.
        own = job | {"parties": public | {party: job["parties"][party]}}
        run = mpips.train(own, tmp_path / party, party=party)
        data = split.files("test", THREE)[party]
        return run.summary, run.evaluate(data), run.predict(data)

    results = side_by_side(work, THREE)
    alone = mpips.train(split.central({"data.test": split.joined("test", THREE)}, THREE), tmp_path / "central")
    np.testing.assert_allclose(clicks.losses(tmp_path / "guest/guest"), clicks.losses(alone.path), rtol=0, atol=1e-9)
    summary, metrics, scores = results["guest"]
    assert metrics == summary["test"] == pytest.approx(alone.summary["test"], abs=1e-9)
    expected = dict(
        zip(split.keys(split.joined("test", THREE)), alone.predict(split.joined("test", THREE)), strict=True)
    )
    in_order = [expected.get(key, np.nan) for key in split.keys(split.files("test")["guest"])]
    np.testing.assert_allclose(scores, in_order, rtol=0, atol=1e-9)
    assert summary["overlap"]["test"] == {"shared": len(expected), "rows": dict.fromkeys(THREE, 81)}
    theirs, metrics, scores = results["shop"]
    assert (theirs["test"], theirs["leakage"], metrics, scores.size) == (None, None, {"rows": len(expected)}, 0)


def test_a_party_may_have_only_the_label(split, tmp_path):
    bare = {f"parties.guest.data.{role}": [] for role in ("dense", "sparse", "lists")}
    train_apart(split.apart(bare), tmp_path)
    alone = mpips.train(split.central({"model.names": ["host"]}), tmp_path / "central")
    np.testing.assert_allclose(clicks.losses(tmp_path / "guest"), clicks.losses(alone.path), rtol=0, atol=1e-9)
    with h5py.File(next(tmp_path.glob("host/checkpoints/step-*/model.h5"))) as file:
        assert list(file["dense"]) == ["host"]


def test_only_planned_tensors_blinded_keys_and_control_frames_cross(split, tmp_path, monkeypatch):
    sent = defaultdict(bytearray)
    send = streams.SocketStream.send

    def record(stream, content):
        sent[stream] += content
        send(stream, content)

    monkeypatch.setattr(streams.SocketStream, "send", record)
    job = split.apart(NOISY | {"parties.guest.data.valid": {"fraction": 0.2}, "train.epochs": 2}, secrets=True)
    summary = train_apart(job, tmp_path)["guest"].summary
    frames = defaultdict(list)
    for stream in sent.values():
        while stream:
            kind, number, length = HEADER.unpack_from(stream)
            frames[FrameKind(kind), number].append(bytes(stream[HEADER.size : HEADER.size + length]))
            del stream[: HEADER.size + length]
    assert set(frames) == {(kind, 0) for kind in FrameKind if kind not in (FrameKind.FAILED, FrameKind.SUMS)}

    forward, back = api.describe(job)["crossings"]
    rows = summary["samples"]
    planned = (forward["bytes"] * (rows + 2 * summary["valid"]["rows"]) + back["bytes"] * rows) // 48
    assert sum(map(len, frames[FrameKind.TENSOR, 0])) == planned
    assert not any(frames[FrameKind.READY, 0] + frames[FrameKind.BYE, 0])
    is_shared, parts = frames[FrameKind.MARKS, 0]
    assert (set(is_shared), len(is_shared)) == ({0, 1}, 378)
    assert (set(parts), len(parts)) == ({1, 2}, sum(is_shared))

    keys = {key for file in split.files("train").values() for key in split.keys(file)}
    blinded = b"".join(frames[FrameKind.KEYS, 0])
    crossed = {blinded[at : at + 32] for at in range(0, len(blinded), 32)}
    assert len(crossed) == 3 * 378 and crossed.isdisjoint(points.points_of([key.encode() for key in keys]))

    control = [json.loads(frame) for frame in frames[FrameKind.CONTROL, 0]]
    for frame in control:
        values = list(frame["values"].values())
        if frame["topic"] not in ("the job", "the schema", "the model", "the batches"):
            assert all(isinstance(n, int) for each in values for n in (each if isinstance(each, list) else [each]))
    everything = b"".join(content for each in frames.values() for content in each)
    secrets = [
        Path(own[key]).read_bytes().splitlines()[-2:][0] for own in split.contacts.values() for key in list(own)[1:]
    ]
    private = [*(f'"{name}"' for party in TWO for name in columns_of(party)), *keys, str(split.folder)]
    assert [each for each in (*map(str.encode, private), *secrets) if each in everything] == []

    for party, other in (TWO, TWO[::-1]):
        stored = b"".join(file.read_bytes() for file in (tmp_path / party).rglob("*") if file.is_file())
        foreign = [f'"{name}"' for name in columns_of(other)] + [f"{other}/", f"{other}-train", f"{other}.key", *keys]
        if party == "host":
            foreign += ['"click"', '"auc"', '"loss": 0']
        assert [each for each in (*map(str.encode, foreign), *secrets) if each in stored] == []
        assert weights(tmp_path / other).tobytes() not in stored and weights(tmp_path / party).tobytes() in stored


def test_a_secret_gives_a_party_its_first_weights(split, tmp_path):
    still = {"optimizer.dense.lr": 0, "optimizer.sparse.lr": 0, "train.max_steps": 1}
    other = {"parties.host.secret_file": split.contacts["shop"]["secret_file"]}
    for name, changes in (("first", {}), ("other", other)):
        train_apart(split.apart(still | changes, secrets=True), tmp_path / name)
    assert np.array_equal(*(weights(tmp_path / name / "guest") for name in ("first", "other")))
    assert not np.isclose(*(weights(tmp_path / name / "host") for name in ("first", "other"))).any()
    rows = [mpips.Run(tmp_path / name).embeddings("host/emb/user")[1] for name in ("first", "other")]
    assert rows[0].size and not np.isclose(*rows).any()


@pytest.mark.parametrize("mistaken", TWO)
def test_a_wrong_certificate(split, tmp_path, monkeypatch, mistaken):
    monkeypatch.setattr(timeouts, "SECONDS_AFTER_WRONG_CERTIFICATE", 0.2)
    other = TWO[mistaken == "guest"]
    found = errors(
        split.apart(), tmp_path, {mistaken: {f"parties.{other}.certificate": split.contacts["shop"]["certificate"]}}
    )
    assert "showed a certificate that this job does not name" in str(found[mistaken])
    assert "refused this party's certificate" in str(found[other])


def test_a_stranger_does_not_keep_the_parties_from_meeting(split, tmp_path, caplog):
    job = split.apart({"train.max_steps": 1})
    address = ("127.0.0.1", int(job["parties"]["guest"]["address"].split(":")[1]))

    def work(party):
        while party == "host" and "Turned away" not in caplog.text:
            with socket.socket() as stranger:
                if not stranger.connect_ex(address):
                    stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
            time.sleep(0.05)
        return mpips.train(job, tmp_path, party=party).summary["status"]

    assert side_by_side(work) == dict.fromkeys(TWO, "finished")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.batch_size": 32}, "plans differ: train.batch_size is 48 at guest and 32 at host"),
        ({"model.top": [5]}, "plans differ: their jobs build different models"),
        ({"train.group_rows": 8}, "plans differ: train.group_rows is 4 at guest and 8 at host"),
    ],
)
def test_a_different_plan_is_refused_before_any_key_moves(split, tmp_path, monkeypatch, change, message):
    monkeypatch.delattr(points, "points_of")
    found = errors(split.apart(), tmp_path, {"host": change})
    assert all(isinstance(each, mpips.JobError) and message in str(each) for each in found.values()), found


@pytest.mark.parametrize(
    ("kind", "nth", "spoil", "message"),
    [
        (
            FrameKind.TENSOR,
            7,
            lambda content: content + bytes(8),
            "oversized, with 1,928 bytes where 1,920 are allowed",
        ),
        (FrameKind.TENSOR, 7, lambda content: content[:-3], "1,917 bytes are not a micro-batch of cut 0"),
        (FrameKind.CONTROL, 1, lambda content: b"\x80\x04pickle", "not the JSON of a control frame"),
        (FrameKind.CONTROL, 1, lambda content: content.replace(b"false", b"[]", 1), "of the job has the wrong form"),
        (FrameKind.KEYS, 1, lambda content: content[32:], "the wrong number of blinded keys"),
        (FrameKind.KEYS, 1, lambda content: bytes(len(content)), "a point of small order"),
    ],
)
def test_after_a_malformed_frame_both_sides_resume(split, tmp_path, monkeypatch, kind, nth, spoil, message):
    job = split.apart(NOISY | {"checkpoint.every_steps": 2}, secrets=True)
    send = Peer.send
    count = defaultdict(int)

    def spoiled(peer, own_kind, content=b"", number=0):
        count[peer.name, own_kind] += 1
        hit = (peer.name, own_kind, count[peer.name, own_kind]) == ("guest", kind, nth)
        send(peer, own_kind, spoil(content) if hit else content, number)

    monkeypatch.setattr(Peer, "send", spoiled)
    found = errors(job, tmp_path / "broken")
    assert "The party host sent a malformed frame" in str(found["guest"]) and message in str(found["guest"])
    assert "malformed" in str(found["host"]) or "The party guest failed" in str(found["host"])
    if kind == FrameKind.TENSOR:
        assert mpips.Run(tmp_path / "broken").summary["steps"] == 4
        train_apart(job, tmp_path / "broken", resume=True)
        train_apart(job, tmp_path / "unbroken")
        assert np.array_equal(*(weights(tmp_path / name / "host") for name in ("broken", "unbroken")))


@pytest.mark.parametrize("party", TWO)
def test_a_stop_signal_ends_the_wait_for_another_party(split, tmp_path, monkeypatch, party):
    monkeypatch.setattr(timeouts, "SECONDS_TO_STOP", 0.1)
    monkeypatch.setattr(signals.stop_requested, "is_set", lambda: True)
    with pytest.raises(Stopped, match="while waiting for"):
        mpips.train(split.apart(), tmp_path, party=party, restarts=1)


@pytest.mark.parametrize("is_noticed", [True, False])
@pytest.mark.parametrize("unlucky", TWO)
def test_restarts_outlast_a_party_that_dies_while_the_ranks_start(
    split, tmp_path, monkeypatch, caplog, unlucky, is_noticed
):
    job = split.apart({"train.max_steps": 1})
    deaths = [RankError("rank 0 died.")]

    def launch(task):
        with task.lifeline:
            if task.job["party"] == unlucky and deaths:
                raise deaths.pop()
            perform(task, World(), lambda scores: None)

    monkeypatch.setattr(launching, "launch", launch)
    if not is_noticed:
        monkeypatch.setattr(Lifeline, "check", lambda lifeline: None)
    assert [run.summary["status"] for run in train_apart(job, tmp_path, restarts=2).values()] == ["finished"] * 2
    assert (f"The party {unlucky} failed" if is_noticed else "launched anew") in caplog.text
    assert "the other parties know this one's first weights" in caplog.text


def test_a_resume_does_not_intersect_again_until_a_party_has_other_keys(split, tmp_path, monkeypatch):
    rows = pd.read_csv(split.files("train")["host"])
    tests = {f"parties.{party}.data.test": file for party, file in split.files("test").items()}
    job = split.apart(tests | {"parties.guest.data.valid": {"fraction": 0.2}, "parties.host.data.train": rows})
    unbroken = train_apart(job, tmp_path / "unbroken")["guest"].summary
    train_apart(job, tmp_path / "run", overrides={"train.max_steps": 2})
    with monkeypatch.context() as patch:
        patch.delattr(points, "blinded")
        resumed = train_apart(job, tmp_path / "run", resume=True)["guest"].summary
    assert (resumed["overlap"], resumed["test"]) == (unbroken["overlap"], unbroken["test"])
    assert np.array_equal(*(weights(tmp_path / name / "host") for name in ("run", "unbroken")))

    shared_key = split.keys(split.joined("train"))[0]
    renamed = {"host": {"parties.host.data.train": rows.replace(shared_key, "a stranger")}}
    assert "data.train holds other rows" in str(errors(job, tmp_path / "run", renamed, resume=True)["guest"])


@pytest.mark.parametrize("party", TWO)
def test_a_resume_with_another_secret_is_refused(split, tmp_path, party):
    job = split.apart({"train.max_steps": 1}, secrets=True)
    run = tmp_path / "run"
    train_apart(job, run)
    key = f"parties.{party}.secret_file"
    with pytest.raises(mpips.JobError, match=f"Cannot resume: {key} .* holds another secret"):
        mpips.train(job, run, {key: split.contacts["shop"]["secret_file"]}, party=party, resume=True)

    moved = shutil.copy(split.contacts[party]["secret_file"], tmp_path / "moved.secret")
    assert train_apart(job, run, overrides={key: moved, "train.max_steps": 2}, resume=True)[party].summary["steps"] == 2
    (run / party / "secret_check.json").unlink()  # As an earlier release leaves a run.
    assert train_apart(job, run, overrides={"train.max_steps": 3}, resume=True)[party].summary["steps"] == 3


def test_a_party_that_never_comes_is_waited_for_once(split, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(timeouts, "LEAST_SECONDS_TO_CONNECT", 0)
    with pytest.raises(mpips.RunError, match="The party host did not connect"):
        mpips.train(split.apart({"train.timeout": 0.2}), tmp_path, party="guest", restarts=3)
    assert "Restart" not in caplog.text


def test_the_parties_resume_from_the_newest_step_that_all_have(split, tmp_path, caplog):
    job = split.apart({"checkpoint.every_steps": 2, "checkpoint.keep": 4})
    train_apart(job, tmp_path)
    expected = weights(tmp_path / "host")
    steps = sorted(tmp_path.glob("host/checkpoints/step-*"))
    assert [path.name[-1] for path in steps] == ["2", "4", "6", "8"]
    shutil.rmtree(steps[-1])
    (tmp_path / "guest/checkpoints" / steps[-2].name / "model.h5").write_bytes(b"damaged")
    with caplog.at_level("INFO", "mpips"):
        train_apart(job, tmp_path, resume=True)
        assert caplog.text.count("Resuming from step 4") == 2 and np.array_equal(weights(tmp_path / "host"), expected)
        assert "Not every party has step 8 whole" in caplog.text
        train_apart(job, tmp_path, resume=True)
        assert caplog.text.count("nothing to resume") == 2


def test_no_party_prunes_until_all_have_saved(split, tmp_path, monkeypatch):
    write = save.write_model

    def full_disk(folder, header, dense):
        if (header.party, header.progress.step) == ("host", 4):
            raise mpips.RunError("No space left on device.")
        write(folder, header, dense)

    monkeypatch.setattr(save, "write_model", full_disk)
    errors(split.apart({"checkpoint.every_steps": 2, "checkpoint.keep": 1}), tmp_path)
    kept = {party: [path.name[-1] for path in sorted(tmp_path.glob(f"{party}/checkpoints/step-*"))] for party in TWO}
    assert kept == {"guest": ["2", "4"], "host": ["2"]}


def test_parts_of_different_runs_are_never_combined(split, tmp_path):
    job = split.apart({"train.max_steps": 2})
    for name in TWO:
        train_apart(job, tmp_path / name)
    before = weights(tmp_path / "guest/guest")

    def resume(party, folder):
        return mpips.train(job, tmp_path / folder, {"train.max_steps": 4}, party=party, resume=True)

    for error in side_by_side(lambda party: resume(party, party)).values():
        assert "parts of different runs" in str(error)
    found = side_by_side(lambda party: resume(party, "guest" if party == "guest" else "empty"))
    assert "Another party lacks all the checkpoints" in str(found["guest"]) and "found a mistake" in str(found["host"])
    assert np.array_equal(weights(tmp_path / "guest/guest"), before)
    for error in side_by_side(
        lambda party: mpips.Run(tmp_path / party, party).evaluate(split.files("test")[party])
    ).values():
        assert "plans differ: the run's number" in str(error)


def test_a_warm_start_takes_each_partys_own_part(split, tmp_path):
    train_apart(split.apart(), tmp_path / "monday")
    still = {"optimizer.dense.lr": 0, "train.max_steps": 1, "checkpoint.warm_start": tmp_path / "monday"}
    train_apart(split.apart(still), tmp_path / "tuesday")
    for party in TWO:
        assert np.array_equal(weights(tmp_path / "monday" / party), weights(tmp_path / "tuesday" / party))
    for error in errors(split.apart(still), tmp_path / "lopsided", {"host": {"checkpoint.warm_start": None}}).values():
        assert "must give all parties their parts of one checkpoint" in str(error)


def test_parties_change_their_columns_in_a_warm_start(split, tmp_path):
    fewer = {"parties.host.data.sparse": [], "parties.guest.data.dense": [], "train.max_steps": 2}
    train_apart(split.apart(fewer), tmp_path / "monday")
    still = {"optimizer.dense.lr": 0, "optimizer.sparse.lr": 0, "checkpoint.warm_start": tmp_path / "monday"}
    train_apart(split.apart(still | {"train.max_steps": 1}), tmp_path / "tuesday")
    train_apart(split.apart(fewer | still | {"train.max_steps": 1}), tmp_path / "unchanged")
    losses = [clicks.losses(tmp_path / name / "guest") for name in ("tuesday", "unchanged")]
    np.testing.assert_allclose(*losses, rtol=0, atol=1e-9)

    skipping = still | {"train.max_steps": 1, "checkpoint.warm_start_skip": ["host/bottom/1/*"]}
    runs = train_apart(split.apart(skipping), tmp_path / "skipping")
    assert [len(runs[party].summary["warm_start"]["reset"]) for party in TWO] == [0, 2]


def test_early_stopping_ends_all_parties_with_the_best_model(split, tmp_path):
    rows = pd.concat(pd.read_csv(split.files(part)["host"]) for part in ("train", "test"))
    settings = {"train.epochs": 50, "train.patience": 1, "optimizer.dense.lr": 0.05, "parties.host.data.train": rows}
    job = split.apart(settings | {"parties.guest.data.valid": split.files("test")["guest"]})
    guest, host = (run.summary for run in train_apart(job, tmp_path).values())
    assert guest["status"] == host["status"] == "early_stopped"
    assert guest["model_step"] == host["model_step"] < guest["steps"] == host["steps"]
    scored = side_by_side(lambda party: mpips.Run(tmp_path / party).evaluate(split.files("test")[party]))
    assert scored["guest"] == guest["valid"]
    assert "data" not in tomllib.loads((tmp_path / "host/job.toml").read_text())["parties"]["guest"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parties.guest.address": None}, "give the party that listens an address"),
        ({"parties.guest.private_key": None}, "--party needs parties.guest.private_key"),
        ({"parties.host.certificate": "absent.crt"}, "parties.host.certificate: cannot use .*absent.crt: No such file"),
        ({"parties.host.certificate": __file__}, "it is not one certificate in PEM form"),
        ({"parties.guest.private_key": __file__}, "it is not the unencrypted key of"),
        (NOISY, "federation.defense needs parties.guest.secret_file"),
        ({"parties.guest.secret_file": __file__}, "should hold 16 to 4,096 random bytes"),
    ],
)
def test_what_a_party_lacks_is_named_before_it_listens(split, tmp_path, monkeypatch, change, message):
    job = split.apart(change)
    monkeypatch.delattr(socket, "create_server")
    with pytest.raises(mpips.JobError, match=message):
        mpips.train(job, tmp_path, party="guest")
