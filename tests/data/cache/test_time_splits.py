"""Splits at a point in time."""

import datetime

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from mpips.data.cache.folder import digest_of
from mpips.errors import JobError
from mpips.job.data import DataSettings
from tests.data.loading import load, load_text

HOURS = np.random.default_rng(0).permutation(96)
TIMES = pd.Series(pd.Timestamp("2024-04-29") + pd.to_timedelta(HOURS, "h"))
MAY_FIRST = 1714521600
SPELLINGS = {
    "seconds": MAY_FIRST + (HOURS - 48) * 3600,
    "naive": TIMES,
    "milliseconds": TIMES.astype("datetime64[ms]"),
    "zoned": TIMES.dt.tz_localize("UTC").dt.tz_convert("+02:00"),
    "text": TIMES.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
    "slashes": TIMES.dt.strftime("%Y/%m/%d %H:%M"),
    "dates": TIMES.dt.date,
}


def hours_of(loaded, part):
    return loaded.batch(part).ids[:, 0].tolist()


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_valid_lies_between_the_two_points(tmp_path, spelling, suffix):
    table = pd.DataFrame({"label": HOURS % 2, "hour": HOURS, "time": SPELLINGS[spelling]})
    getattr(table, f"to_{suffix}")(tmp_path / f"rows.{suffix}", index=False)
    test = {"by": "time", "after": datetime.date(2024, 5, 2)}
    for after in (MAY_FIRST, "2024-05-01", datetime.datetime.fromisoformat("2024-05-01T02:00:00+02:00")):
        loaded = load(tmp_path, f"rows.{suffix}", sparse="hour", valid={"by": "time", "after": after}, test=test)
        assert hours_of(loaded, "train") == [hour for hour in HOURS if hour < 48]
        assert hours_of(loaded, "valid") == [hour for hour in HOURS if 48 <= hour < 72]
        assert hours_of(loaded, "test") == [hour for hour in HOURS if hour >= 72]


def test_a_row_without_a_time_is_a_bad_row(tmp_path):
    text = "label,a,t\n1,1,5\n0,2,\n1,3,05/01/2024\n0,4,9\n"
    data = {"sparse": "a", "valid": {"by": "t", "after": 9}}
    with pytest.raises(JobError, match='line 3, column "t": a split needs one number'):
        load_text(tmp_path, text, **data)
    loaded = load_text(tmp_path, text, on_bad_row="skip", **data)
    assert hours_of(loaded, "train") == [1]
    assert hours_of(loaded, "valid") == [4]


def test_a_point_outside_the_data_is_refused_with_the_range(tmp_path):
    with pytest.raises(JobError, match=r"would take 0 of 2 rows.*runs from 20240430 to 20240502"):
        load_text(tmp_path, "label,t\n1,20240430\n0,20240502\n", dense="t", valid={"by": "t", "after": "2024-05-01"})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"valid": {"by": "t"}}, "either fraction or after"),
        ({"valid": {"by": "t", "after": 1, "fraction": 0.1}}, "either fraction or after"),
        ({"valid": {"after": 1}}, "needs the column"),
        ({"valid": {"by": "t", "after": "May"}}, "a date such as"),
        ({"valid": {"by": "t", "after": True}}, "a date such as"),
        ({"valid": {"by": "t", "after": 2}, "test": {"by": "t", "after": 2}}, "must be earlier"),
    ],
)
def test_wrong_settings_are_refused(data, message):
    with pytest.raises(ValidationError, match=message):
        DataSettings(train="rows.csv", **data)


def test_a_split_by_fraction_keeps_the_fingerprint_that_checkpoints_hold(tmp_path):
    text = "label,a\n1,1\n0,2\n"
    whole = load_text(tmp_path, text, sparse="a").prepared.train
    valid = load_text(tmp_path, text, sparse="a", valid={"fraction": 0.5, "by": "last"}).prepared.valid
    of_split = digest_of(whole.fingerprint.text, {"fraction": 0.5, "by": "last"}, 2, 0)
    assert valid.fingerprint.text == digest_of(of_split, "held")
