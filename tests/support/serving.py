"""Scores with the exported parts of a federation's model, through examples/serve_parties.py."""

import json
import runpy
import sys
from unittest import mock

import numpy as np

from tests.support.shell import CHECKOUT

SERVE_PARTIES = CHECKOUT / "examples" / "serve_parties.py"
with mock.patch.object(sys, "path", [str(SERVE_PARTIES.parent), *sys.path]):
    example = runpy.run_path(str(SERVE_PARTIES))
Part = example["Part"]
read_rows = example["read_rows"]


def chained_scores(parts, files):
    """[rows, labels] for the rows of the guest's file, with NaN where a host lacks the row. Both are by party."""
    guest = parts["guest"]
    hosts = {party: part for party, part in parts.items() if party != "guest"}
    rows_of = {party: example["rows_by_key"](host, read_rows(str(files[party]))) for party, host in hosts.items()}
    no_scores = [np.nan] * len(guest.spec["outputs"])
    scores = []
    for row in read_rows(str(files["guest"])):
        key = str(guest.key_id(row))
        answers = [host.answer(rows_of[party].get(key)) for party, host in hosts.items()]
        scores.append(guest.finish(row, json.loads(json.dumps(answers))) or no_scores)
    return np.array(scores)
