"""The recipes that `mpips init` tries."""

import numpy as np
import pandas as pd
import pytest

from mpips.autojob.profile.table import profile_data
from mpips.autojob.settings import data_section, deep_recipes
from mpips.job.loading import load


@pytest.fixture(scope="module")
def sections(tmp_path_factory):
    """Each deep model's [data], for a table with every kind of number."""
    rng = np.random.default_rng(0)
    rows = 30_000
    frame = pd.DataFrame(
        {
            "height": rng.normal(size=rows),
            "rooms": rng.integers(1, 6, rows),
            "spent": rng.lognormal(size=rows) * (rng.random(rows) < 0.3),
            "tariff": rng.integers(0, 200, rows),
            "balance": rng.integers(0, 1000, rows),
        }
    )
    logits = frame.tariff / 100 + rng.normal(0, 1, 200)[frame.tariff]
    logits += frame.balance / 500 + rng.normal(0, 0.4, 1000)[frame.balance]
    frame["y"] = (rng.logistic(size=rows) < logits - 2).astype(int)
    file = tmp_path_factory.mktemp("recipes") / "train.csv"
    frame.to_csv(file, index=False)
    profile = profile_data(load({"data": {"train": str(file), "label": "y"}}).data)
    return {recipe.model_name: data_section(recipe.profile) for recipe in deep_recipes(profile)}


def test_wide_deep_bins_every_number_and_each_value_that_matters(sections):
    data = sections["wide_deep"]
    assert data["binned"] == ["height", "rooms", "spent", "tariff", "balance"]
    assert list(data["column"]) == ["tariff", "balance"]


def test_tabular_bins_only_few_values_a_common_value_and_values_that_matter_a_lot(sections):
    data = sections["tabular"]
    assert data["dense"] == sections["wide_deep"]["dense"]
    assert data["binned"] == ["rooms", "spent", "tariff"]
    assert list(data["column"]) == ["tariff"]
