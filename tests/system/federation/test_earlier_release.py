"""A federation's run that an earlier mpips wrote, with no record of its secrets and no kept intersection."""

import shutil

import numpy as np

import mpips
from tests.support.parties import TWO
from tests.support.shell import CHECKOUT


def test_it_resumes_as_if_this_release_had_begun_it(tmp_path):
    folder = shutil.copytree(CHECKOUT / "tests/checkpoint/federated_1", tmp_path / "earlier")
    longer = {"train.max_steps": 8}
    resumed = mpips.train(folder / "job.toml", folder / "run", longer, resume=True)
    unbroken = mpips.train(folder / "job.toml", tmp_path / "unbroken", longer)
    assert resumed.summary["steps"] == 8
    files = {party: folder / f"{party}.csv" for party in TWO}
    np.testing.assert_allclose(resumed.predict(files), unbroken.predict(files), rtol=0, atol=1e-9)
