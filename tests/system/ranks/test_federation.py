"""Parties on any layouts train the model that one rank trains on their joined table."""

import time

import numpy as np
import pytest

import mpips
from mpips import api, nn
from mpips.comm import watch
from mpips.job.loading import load_all
from mpips.runtime.parties import joining, phases
from tests.support import clicks
from tests.support.parties import THREE, TWO, Split
from tests.system.ranks.conftest import Result

pytestmark = pytest.mark.mpi(min_size=9)

RICH = {
    "parties.guest.data.label": ["click", "buy"],
    "parties.guest.data.weight": "w",
    "parties.guest.data.valid": {"fraction": 0.2},
    "model.dropout": 0.2,
    "model.batch_norm": True,
    "train.epochs": 2,
    "train.plateau_factor": 0.5,
    "train.eval_every_steps": 3,
    "tables.min_count": 2,
}


@pytest.fixture(scope="module")
def split(cluster):
    return cluster.on_first(lambda: Split(cluster.folder / "parties"))


def layouts(**by_party):
    return {f"parties.{party}.layout": layout for party, layout in by_party.items()}


def scores_of(world, run, data, overrides):
    with api.score_in(world, run, data, overrides, predict=True) as (scores, _):
        return np.array(scores)


def by_key(split, scores, names):
    """From the order of the guest's file to that of the joined one."""
    joined = split.keys(split.joined("test", names))
    shared = [key for key in split.keys(split.files("test")["guest"]) if key in joined]
    return scores[:, [shared.index(key) for key in joined]]


def federated(cluster, split, overrides=None, names=TWO, out=None, job=None, **options):
    job, out = job or split.job(overrides, names), out or cluster.new_folder()

    def work(world):
        run = api.train_in(world, job, out, None, **options)
        same = layouts(**{party: job["parties"][party]["layout"] for party in names})
        scores = scores_of(world, run, split.files("test", names), same)
        return (
            None if world.rank else Result(out, clicks.losses(out / "guest"), by_key(split, scores, names), run.summary)
        )

    return cluster.on(sum(each.layout.ranks for each in load_all(job)), work)


def central(cluster, split, overrides=None, names=TWO, job=None):
    out = cluster.new_folder()

    def work(world):
        run = api.train_in(world, job or split.central(overrides, names), out, None)
        return Result(out, clicks.losses(out), scores_of(world, run, split.joined("test", names), None), run.summary)

    return cluster.on(1, work)


@pytest.mark.parametrize(("guest", "host"), [(1, 1), (2, 2), (3, 2)])
def test_two_parties(cluster, split, guest, host):
    ranks = layouts(guest={"trainers": guest}, host={"trainers": host})
    federated(cluster, split, ranks).assert_matches(central(cluster, split))


def test_three_parties_with_pservers_and_everything_that_has_state(cluster, split):
    ranks = layouts(guest={"trainers": 2, "dense_sync": "reduce"}, host={"pservers": 2}, shop={"trainers": 3})
    result, expected = federated(cluster, split, RICH | ranks, THREE), central(cluster, split, RICH, THREE)
    result.assert_matches(expected)
    assert result.summary["valid"]["buy"] == pytest.approx(expected.summary["valid"]["buy"], abs=1e-9)


@pytest.mark.parametrize("schedule", ["1f1b", "fthenb"])
def test_workers_on_both_sides_with_stale_rows(cluster, split, schedule):
    stale = {"train.staleness": 2, "train.epochs": 2}
    guest = {"trainers": 2, "schedule": schedule, "workers": [{"ranks": 3, "blocks": ["top"]}]}
    host = {"pservers": 1, "schedule": schedule, "workers": [{"ranks": 2, "blocks": ["bottom"]}]}
    federated(cluster, split, stale | layouts(guest=guest, host=host)).assert_matches(central(cluster, split, stale))


def test_over_tls(cluster, split):
    ranks = layouts(guest={"trainers": 3}, host={"trainers": 2, "pservers": 1})
    job, out = cluster.on_first(lambda: split.apart(RICH | ranks, listener="host")), cluster.new_folder()

    def work(world):
        party, group = ("guest", range(3)) if world.rank < 3 else ("host", range(3, 6))
        with world.part(group) as own:
            run = api.train_in(own, job, out, None, party=party)
            scores = scores_of(own, run, split.files("test")[party], {"layout": job["parties"][party]["layout"]})
        return None if world.rank else Result(out, clicks.losses(out / party), by_key(split, scores, TWO), run.summary)

    cluster.on(6, work).assert_matches(central(cluster, split, RICH))


def several_cuts(x):
    """Picks the host's columns by name. One cut has three axes, one is used twice, and one is never learned from."""
    with mpips.block("first"):
        user = nn.linear(nn.embedding(x["user"], 4, name="emb"), 6, name="user")
    with mpips.block("second"):
        age = nn.tanh(nn.linear(x.select("a*").dense, 3, name="age"))
        both = nn.reshape(user, (-1, 2, 3)) * age[:, None, :]
    own = nn.linear(nn.concat([x["price"], nn.embedding(x["tags"], 2, name="emb")]), 3, name="own")
    with mpips.block("top"):
        mixed = nn.flatten(both + own[:, None, :])
        unlearned = nn.stop_gradient(own * nn.sigmoid(age))
        return nn.linear(nn.concat([mixed * user, own + age, unlearned, user]), 1, name="out")


def test_a_model_of_ones_own_with_cuts_from_several_stages(cluster, split):
    workers = [{"blocks": ["first"]}, {"ranks": 2, "blocks": ["second"]}]
    ranks = layouts(guest={"trainers": 2, "workers": [{"blocks": ["top"]}]}, host={"workers": workers})
    job, alone = split.job(ranks), split.central()
    job["model"] = alone["model"] = {"name": several_cuts}
    federated(cluster, split, job=job).assert_matches(central(cluster, split, job=alone))


@pytest.mark.parametrize("defense", ["max_norm", "gaussian"])
def test_the_noise_does_not_depend_on_the_layout(cluster, split, defense):
    noisy = {"federation.defense": defense, "optimizer.dense.clip_norm": 0.05}
    small = federated(cluster, split, noisy)
    ranks = layouts(guest={"trainers": 3, "micro_batches": 5}, host={"trainers": 2})
    large = federated(cluster, split, noisy | ranks)
    large.assert_matches(small)
    assert large.summary["leakage"] == pytest.approx(small.summary["leakage"], abs=1e-6)
    plain = federated(cluster, split, noisy | {"federation.defense": "none"})
    assert plain.losses[0] == small.losses[0] and abs(plain.losses[1:] - small.losses[1:]).min() > 1e-9


def test_a_run_resumes_on_other_layouts(cluster, split):
    noisy = RICH | {"federation.defense": "max_norm", "train.patience": 3}
    first = federated(cluster, split, noisy | {"train.max_steps": 5} | layouts(guest={"trainers": 2}))
    later = layouts(host={"trainers": 2, "pservers": 1})
    resumed, unbroken = (
        federated(cluster, split, noisy | later, out=first.path, resume=True),
        federated(cluster, split, noisy),
    )
    np.testing.assert_allclose(resumed.scores, unbroken.scores, rtol=0, atol=1e-9)
    assert len(unbroken.losses) > 5 and resumed.summary["model_step"] == unbroken.summary["model_step"]
    assert resumed.summary["leakage"] == pytest.approx(unbroken.summary["leakage"], abs=1e-6)
    assert "excess" in unbroken.summary["leakage"]


@pytest.mark.parametrize("defense", ["private_labels", "private_sums"])
def test_a_private_defense_does_not_depend_on_the_layouts(cluster, split, defense):
    private = RICH | {"federation.defense": defense, "federation.epsilon": 3.0, "train.patience": 3}
    small = federated(cluster, split, private, THREE)
    ranks = layouts(
        guest={"trainers": 2, "dense_sync": "reduce", "workers": [{"blocks": ["top"]}]},
        host={"pservers": 1, "workers": [{"blocks": ["bottom"]}]},
        shop={"trainers": 3},
    )
    federated(cluster, split, private | ranks, THREE).assert_matches(small)


def test_phase_two_goes_on_with_other_layouts_while_the_host_rests(cluster, split):
    private = RICH | {"federation.defense": "private_sums", "federation.epsilon": 3.0}
    longer = private | {"train.epochs": 4}
    results = []
    for later in ({}, layouts(guest={"trainers": 2, "pservers": 1}, host={"trainers": 2})):
        first = federated(cluster, split, private)
        results.append(federated(cluster, split, longer | later, out=first.path, resume=True))
    results[1].assert_matches(results[0])
    assert len(results[0].losses) == 2 * len(first.losses)


def test_a_host_that_has_ended_does_not_take_long_work_in_phase_two_for_a_stall(cluster, split, monkeypatch):
    connect_within = joining._connect_within
    train_phase_two = phases._train_phase_two

    def connect_impatiently(joint, all_parties, job):
        if job.party == "host":
            all_parties.watch.timeout = 0.1
        return connect_within(joint, all_parties, job)

    def train_after_silence(*arguments):
        time.sleep(watch.ROLL_CALL_SECONDS + 1)
        train_phase_two(*arguments)

    monkeypatch.setattr(joining, "_connect_within", connect_impatiently)
    monkeypatch.setattr(phases, "_train_phase_two", train_after_silence)
    job = split.job({"federation.defense": "private_labels", "federation.epsilon": 3.0, "train.max_steps": 2})
    out = cluster.new_folder()
    summary = cluster.on(2, lambda world: api.train_in(world, job, out, None).summary)
    assert summary["status"] == "finished"
