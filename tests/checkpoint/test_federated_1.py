"""A federation's run, written by an earlier mpips, still works."""

from pathlib import Path

import numpy as np
import pandas as pd

import mpips
from tests.support.parties import TWO
from tests.support.serving import Part, chained_scores

FIXTURE = Path(__file__).with_name("federated_1")


def test_its_exported_parts_give_the_scores_of_its_release(tmp_path):
    for party in TWO:
        mpips.Run(FIXTURE / "run", party).export(tmp_path / party)
    parts = {party: Part(tmp_path / party) for party in TWO}
    files = {party: FIXTURE / f"{party}.csv" for party in TWO}
    keys = pd.read_csv(files["guest"])["id"]
    expected = pd.read_csv(FIXTURE / "scores.csv", index_col="id")["score"].reindex(keys)
    np.testing.assert_allclose(chained_scores(parts, files)[:, 0], expected, rtol=0, atol=1e-9)
