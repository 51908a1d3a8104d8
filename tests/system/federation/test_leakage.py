"""What a whole run reports of the labels that another party could read."""

import math

import numpy as np
import pandas as pd
import pytest

from mpips.cli.result_text import training_outcome
from tests.support.parties import train_apart

pytestmark = pytest.mark.timeout(240)


def test_a_resumed_run_reports_the_leakage_of_all_its_steps(split, tmp_path, caplog):
    settings = {"federation.defense": "gaussian", "train.epochs": 3, "parties.guest.data.valid": {"fraction": 0.3}}

    def leakage(name, more=None, **options):
        job = split.apart(settings | (more or {}), secrets=True)
        return train_apart(job, tmp_path / name, **options)["guest"].summary["leakage"]

    unbroken = leakage("unbroken")
    assert list(unbroken) == ["rows", "norm", "cosine", "summed", "trained", "untrained", "excess", "excess_error"]
    assert leakage("resumed", {"train.epochs": 2}) != unbroken
    assert leakage("resumed", resume=True) == unbroken

    (tmp_path / "resumed" / "guest" / "leakage.npz").write_bytes(b"PK")
    assert leakage("resumed", {"train.epochs": 4}, resume=True)["rows"] == unbroken["rows"]
    assert "leakage will cover only the steps from here on" in caplog.text


@pytest.mark.parametrize(
    ("federation", "expected"),
    [
        ({"defense": "none"}, 1.0),
        ({"defense": "private_labels", "epsilon": 1.5}, 1 / (1 + math.exp(-1.5))),
        ({"defense": "private_sums", "epsilon": 1.5}, 0.5),
    ],
)
def test_a_party_whose_columns_tell_nothing_reads_only_what_it_is_sent(split, tmp_path, federation, expected):
    """The AUC of a flipped label is the chance that it was kept."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(3000), "a": rng.random(3000), "b": rng.integers(0, 4, 3000)})
    rows["y"] = rng.integers(0, 2, 3000)
    settings = {"federation": federation, "train.epochs": 1, "train.batch_size": 256}
    # Layers of a few units can all be off for a row. Its gradient is then zero, and tells nothing.
    settings |= {"model.hidden": [16], "model.top": [32]}
    job = split.apart(settings, secrets=True)
    common = {"train": rows, "key": "id", "cache": str(tmp_path / "cache")}
    job["parties"]["guest"]["data"] = {"dense": ["a"], "label": "y", "valid": {"fraction": 0.4}, **common}
    job["parties"]["host"]["data"] = {"dense": ["b"], **common}

    summary = train_apart(job, tmp_path / "run")["guest"].summary
    leakage = summary["leakage"]
    assert leakage["rows"] == 1800
    assert leakage["trained"] == pytest.approx(expected, abs=0.06)
    assert leakage["untrained"] == pytest.approx(0.5, abs=0.07)
    assert f"an excess of {leakage['excess']:.3f} ± 0.0" in training_outcome(summary, "run")
