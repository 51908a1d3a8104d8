"""Warnings on unseen ids and on labels with one class."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

from mpips.data import Transforms
from mpips.data.cache.folder import Cache
from mpips.data.features import doubts, seen_ids
from mpips.job.data import Split
from tests.data.loading import load

ROLES = {"sparse": ["site", "user", "request", "day"], "lists": ["tags"]}


def log_of(rows, first=0):
    """Sites, users and tags recur. Requests and days are new by nature, though each has many rows."""
    rng = np.random.default_rng(first)
    numbers = first + np.arange(rows)
    table = pd.DataFrame({"label": numbers % 2, "request": numbers // 10, "day": numbers // 5000})
    table["site"] = [f"site_{number}" for number in rng.integers(0, 7, rows)]
    table["user"] = [f"u{number}" for number in rng.integers(0, 10_000, rows)]
    table["tags"] = [f"t{number}|t{number + 1}" for number in rng.integers(0, 50, rows)]
    return table


def sampled(loaded):
    samples = seen_ids.sample_training_ids(loaded.prepared.train, Cache(loaded.folder / "samples"))
    transforms = dataclasses.replace(loaded.prepared.transforms, seen_ids=samples)
    return Transforms.from_json(transforms.to_json())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return load(tmp_path_factory.mktemp("trained"), log_of(50_000), **ROLES)


@pytest.mark.parametrize("rows", [1, 100, 5000])
def test_later_rows_raise_no_doubt(trained, rows):
    assert not doubts.on_new_rows(trained.like(log_of(rows, first=60_000)), sampled(trained))


@pytest.mark.parametrize("column", ["site", "user", "tags"])
@pytest.mark.parametrize(("changed_rows", "is_named"), [(1000, True), (750, True), (250, False)])
def test_a_column_in_another_spelling_is_named(trained, column, changed_rows, is_named):
    new = log_of(1000, first=60_000)
    new.loc[: changed_rows - 1, column] = new[column].str.upper()
    assert seen_ids.mostly_unseen(trained.like(new), sampled(trained)) == ([column] if is_named else [])


def test_ids_of_a_shared_table_or_of_an_earlier_run_count_as_seen(tmp_path):
    rows = np.arange(100)
    table = pd.DataFrame({"label": rows % 2, "a": rows % 5, "b": 10 + rows % 5})
    swapped = table.rename(columns={"a": "b", "b": "a"})
    apart = load(tmp_path, table, sparse=["a", "b"])
    assert seen_ids.mostly_unseen(apart.like(swapped), sampled(apart)) == ["a", "b"]
    shared = load(tmp_path, table, sparse=["a", "b"], column={"b": {"ids_of": "a"}})
    assert not seen_ids.mostly_unseen(shared.like(swapped), sampled(shared))

    earlier = sampled(load(tmp_path, swapped, sparse=["a", "b"]))
    for old in (earlier, dataclasses.replace(earlier, seen_ids={})):
        samples = seen_ids.carried_over(sampled(apart).seen_ids, old)
        assert not seen_ids.mostly_unseen(apart.like(swapped), dataclasses.replace(earlier, seen_ids=samples))


def doubts_of(loaded, splits=None):
    parts = {part: getattr(loaded.prepared, part) for part in ("train", "valid", "test")}
    return doubts.on_parts(parts, sampled(loaded), splits or {}, Cache(loaded.folder / "labels"))


def test_held_out_ids_are_named_once_unless_the_split_is_by_them(tmp_path):
    other = log_of(500, first=1000).assign(site="other")
    (doubt,) = doubts_of(load(tmp_path, log_of(500), valid=other, test=other, **ROLES))
    assert 'the valid rows have in "site",' in doubt
    split = Split(fraction=0.5, by="site")
    assert not doubts_of(load(tmp_path, log_of(500), valid=split, seed=1, sparse="site"), {"valid": split})


@pytest.mark.parametrize(
    ("labels", "data", "part"),
    [
        ([0, 0, None, 0], {}, "train"),
        (["a", "b", "a", "b"], {"positive": ["a", "b"]}, "train"),
        ([0, 1, 1, 1], {"valid": {"fraction": 0.5, "by": "last"}}, "valid"),
        ([0, 1, 1, 1], {"weight": "w"}, "train"),
        ([0, 0, 0, 1], {}, None),
    ],
)
def test_a_label_with_one_class_is_named(tmp_path, labels, data, part):
    table = pd.DataFrame({"y": labels, "a": 1, "w": [0, 1, 1, 1]})
    found = doubts_of(load(tmp_path, table, label="y", sparse="a", **data))
    expected = [f'The label "y" has the same class in every {part} row'] if part else []
    assert [doubt.partition(",")[0] for doubt in found] == expected
