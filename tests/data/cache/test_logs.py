"""Fingerprints are the same on every processor, and those that earlier releases saved still match."""

from decimal import Context

import numpy as np
import pytest

import mpips
from mpips.data.cache.logs import SMALL_LOGS
from tests.data.loading import load_text, write
from tests.support import clicks
from tests.support.former_logs import former_logs


def test_the_logs_of_small_counts_are_correctly_rounded():
    exact = Context(prec=40)
    assert SMALL_LOGS.tolist() == [float(exact.ln(count + 1)) for count in range(1024)]


def test_the_former_text_is_that_of_the_former_logs(tmp_path):
    """The file has several chunks, and a bad row. One of the logged columns comes from a side table."""
    values = [*range(-1100, 1100), "", -0.0, 2.5, 1e-300, 2**31, 1e300] * 100
    rows = "".join(f"{number % 2},{value},{value},{number % 50}\n" for number, value in enumerate(values))
    text = f"label,logged,plain,user\n1,bad,0,0\n{rows}"
    users = write(tmp_path, "users.csv", "user,visits\n" + "".join(f"{user},{user}\n" for user in range(50)))
    settings = {
        "dense": ["plain", "logged", "visits"],
        "sparse": ["user"],
        "column": {"plain": {"transform": "none"}},
        "join": [{"file": str(users), "on": "user"}],
        "valid": {"fraction": 0.1},
        "on_bad_row": "skip",
        "cache": str(tmp_path / "cache"),
    }
    with former_logs(tmp_path / "cache"):
        earlier = load_text(tmp_path, text, **settings).prepared
    now = load_text(tmp_path, text, **settings).prepared
    assert now.train.fingerprint.former_text == earlier.train.fingerprint.text
    assert now.valid.fingerprint.former_text == earlier.valid.fingerprint.text


def test_a_run_that_began_with_the_former_logs_goes_on(tmp_path):
    log = clicks.write(tmp_path / "train.csv", 245)
    job = clicks.job(log, {"data.valid": {"fraction": 0.2}, "train.epochs": 2})
    with former_logs(tmp_path / "cache"):
        mpips.train(job, tmp_path / "run", {"train.max_steps": 3})
    resumed = mpips.train(job, tmp_path / "run", resume=True)
    unbroken = mpips.train(job, tmp_path / "unbroken")
    np.testing.assert_allclose(resumed.predict(log), unbroken.predict(log), rtol=0, atol=1e-9)

    clicks.write(log, 245, seed=1)
    with pytest.raises(mpips.JobError, match="train holds other rows"):
        mpips.train(job, tmp_path / "run", {"train.epochs": 3}, resume=True)
