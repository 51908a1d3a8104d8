import pandas as pd
import pytest

import mpips


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", "7", "b", "7.0"], 'parties.host.data.train: the key column "id" has the duplicate "7", in 2 rows'),
        (["a", None], "row 2 has no value in the key column"),
        (["a", "b", "NA"], "row 3 has no value in the key column"),
        (["a", "b"], r"no key in common among their train rows \(guest has 378, host has 2\)"),
    ],
)
def test_keys_that_cannot_be_joined(split, tmp_path, ids, message):
    rows = pd.DataFrame({"id": ids, "age": 1, "user": "u"})
    with pytest.raises(mpips.JobError, match=message):
        mpips.train(split.job({"parties.host.data.train": rows}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
