"""The job settings that suit a profile: its [data] section, and a recipe for each model worth trying."""

import dataclasses
import glob
import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mpips.autojob.profile.header import is_range
from mpips.autojob.profile.table import Profile

Section = dict[str, object]
"""The keys and values of one section of a job."""

ROLES = ("dense", "binned", "sparse", "lists", "ignore")
"""The keys of [data] that list columns."""

_COLUMN_KEYS = ("separator", "max_len", "weighted", "bins", "ids_of")
"""The keys of [data.column.NAME] that a verdict has."""
_USER_COLUMN = r"(?i)(user.?(id)?|uid)(:token)?"
_LINEAR_STEPS = 200
_MAX_NARROW_COLUMNS = 20
_MAX_TABULAR_COLUMNS = 60
"""The cross layer of `tabular` grows with the square of the columns."""
_TABULAR_PENALTY = 3
"""Its l2, times the number of rows."""

# A deep model's batch size is the power of two that gives about _STEPS_PER_EPOCH, within these bounds.
_STEPS_PER_EPOCH = 100
_MIN_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 1024

# Early stopping ends a deep model's training, so its epochs only have to allow this much.
_ALLOWED_STEPS = 3000
_ALLOWED_EPOCHS = 50
MIN_STEPS_BETWEEN_EVALUATIONS = 30


@dataclass(frozen=True)
class Recipe:
    """A model, and how to train it."""

    profile: Profile
    """The columns as this model takes them."""
    model: Section
    train: Section
    dense_optimizer: Section
    sparse_optimizer: Section

    @property
    def model_name(self) -> str:
        return str(self.model["name"])

    @property
    def sections(self) -> dict[str, Section]:
        """The sections by their dotted names in a job."""
        return {
            "model": self.model,
            "train": self.train,
            "optimizer.dense": self.dense_optimizer,
            "optimizer.sparse": self.sparse_optimizer,
        }


def data_section(profile: Profile) -> Section:
    """Return all of [data] but the files, in the order in which it is written."""
    keys = profile.columns_with_role("key")
    data: Section = {
        "valid": valid_split(profile, _valid_fraction(profile)),
        "columns": profile.column_names,
        "missing": profile.missing_markers,
        "label": profile.labels.names,
        "positive": profile.labels.positive,
        "key": keys[0] if keys else None,
        "gauc_by": _gauc_column(profile),
    }
    for role in ROLES:
        data[role] = [pattern_for(name) for name in profile.columns_with_role(role)]
    if data["binned"]:
        data["bins"] = profile.bins
    data["column"] = column_sections(profile)
    return _without_empty(data)


def pattern_for(name: str) -> str:
    """Return what stands for just this column in one of the ROLES: its name, or a glob if that looks like a range."""
    if not is_range(name):
        return name
    return glob.escape(name).replace("{", "[{]")


def column_sections(profile: Profile) -> dict[str, Section]:
    """Return [data.column.NAME] for each column that has settings of its own."""
    sections = {}
    for name, verdict in profile.verdicts.items():
        section = _without_empty({key: getattr(verdict, key) for key in _COLUMN_KEYS})
        if section:
            sections[name] = section
    return sections


def valid_split(profile: Profile, fraction: float) -> Section:
    """Return a value for data.valid, which holds out the newest rows if the rows are in time order."""
    return {"fraction": fraction, "by": "last" if profile.time_column else "random"}


def loss_for(profile: Profile) -> Literal["logloss", "mse"]:
    return "logloss" if profile.labels.binary else "mse"


def linear_recipe(profile: Profile, penalty: float) -> Recipe:
    """Return a recipe that runs `lr` to the minimum of the rows' summed loss plus penalty / 2 * the squared weights.

    A step has all the rows, since l2 reaches only the ids of a step and would otherwise spare the rare ids.
    """
    optimizer: Section = {
        "name": "adam",
        "lr": two_digits(0.3 * _label_scale(profile)),
        "l2": two_digits(penalty / profile.rows),
        "decay_rate": 0.1,
        "decay_steps": _LINEAR_STEPS,
    }
    return Recipe(
        profile=_without_shared_ids(profile),
        model={"name": "lr"},
        train={"loss": loss_for(profile), "epochs": _LINEAR_STEPS, "batch_size": profile.rows, "eval_every_steps": 10},
        dense_optimizer=optimizer,
        sparse_optimizer=optimizer,
    )


def _without_shared_ids(profile: Profile) -> Profile:
    """In `lr`, a history that shared the items' table would have to share each item's one weight."""
    verdicts = {name: dataclasses.replace(verdict, ids_of=None) for name, verdict in profile.verdicts.items()}
    return dataclasses.replace(profile, verdicts=verdicts)


def deep_recipes(profile: Profile) -> list[Recipe]:
    """Return the deep recipes that are worth trying. DeepFM needs a pair of id columns, and `tabular` numbers."""
    recipes = [deep_recipe(profile, "wide_deep")]
    id_columns = profile.columns_with_role("sparse") + profile.columns_with_role("lists")
    if len(id_columns) > 1:
        recipes.append(deep_recipe(profile, "deepfm"))
    if profile.columns_with_role("dense") and _column_count(profile) <= _MAX_TABULAR_COLUMNS:
        recipes.append(_tabular_recipe(profile))
    return recipes


def deep_recipe(profile: Profile, model_name: str) -> Recipe:
    """Return a recipe that trains a deep model until its validation loss stops falling."""
    batch_size = _deep_batch_size(profile.rows)
    accumulator = two_digits(8 * (_label_scale(profile) / batch_size) ** 2)
    return Recipe(
        profile=profile,
        model={"name": model_name, "embedding_dim": 8, "hidden": [64, 32], "dropout": 0.2},
        train=_deep_train_section(profile, batch_size),
        dense_optimizer={"name": "adam", "lr": 0.001},
        sparse_optimizer={"name": "adagrad", "lr": 0.05, "initial_accumulator": accumulator},
    )


def _tabular_recipe(profile: Profile) -> Recipe:
    """The model's waves take the place of most bins, whose embeddings would overfit before the tower has learned.

    With many columns, each step moves the cross layer's output more, so the learning rate is lower.
    """
    usual = deep_recipe(profile.with_fewer_bins(), "tabular")
    is_narrow = _column_count(profile) <= _MAX_NARROW_COLUMNS
    return dataclasses.replace(
        usual,
        model={
            "name": "tabular",
            "embedding_dim": 16 if is_narrow else 8,
            "hidden": [128, 128],
            "dropout": 0.3,
            "embedding_dropout": 0.1,
        },
        train=usual.train | {"patience": 12, "plateau_factor": 0.9},
        dense_optimizer={
            "name": "adam",
            "lr": 0.003 if is_narrow else 0.001,
            "l2": two_digits(_TABULAR_PENALTY / profile.rows),
        },
    )


def _column_count(profile: Profile) -> int:
    return sum(1 for verdict in profile.verdicts.values() if verdict.is_feature)


def _deep_batch_size(rows: int) -> int:
    power_of_two = 2 ** round(math.log2(rows / _STEPS_PER_EPOCH))
    return min(max(power_of_two, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)


def _deep_train_section(profile: Profile, batch_size: int) -> Section:
    loss = loss_for(profile)
    monitor = "logloss" if profile.labels.binary else "rmse"
    if not profile.complete:  # The data is large, and the length of an epoch is not known.
        return {"loss": loss, "epochs": 5, "batch_size": batch_size, "monitor": monitor, "patience": 1}
    steps_per_epoch = math.ceil(profile.rows / batch_size)
    return {
        "loss": loss,
        "epochs": max(_ALLOWED_STEPS // steps_per_epoch, _ALLOWED_EPOCHS),
        "batch_size": batch_size,
        "eval_every_steps": max(steps_per_epoch // 2, MIN_STEPS_BETWEEN_EVALUATIONS),
        "monitor": monitor,
        "patience": 5,
    }


def _valid_fraction(profile: Profile) -> float:
    if profile.complete and profile.rows < 100_000:
        return 0.1
    if profile.rows < 1_000_000:
        return 0.05
    return 0.02


def _gauc_column(profile: Profile) -> str | None:
    """Return the id column that seems to name the user, if the labels have an AUC."""
    if not profile.labels.binary:
        return None
    for name in profile.columns_with_role("sparse"):
        if re.fullmatch(_USER_COLUMN, name):
            return name
    return None


def _label_scale(profile: Profile) -> float:
    """Return the labels' size, relative to classes.

    Labels are not rescaled, so the gradients, and the weights that a linear model needs, grow with this size.
    """
    if profile.labels.binary:
        return 1.0
    root_mean_square = float(np.sqrt(np.nanmean(profile.labels.targets**2)))
    return 2 * root_mean_square


def two_digits(number: float) -> float:
    """Round to two significant digits."""
    return float(f"{number:.2g}")


def _without_empty(section: Section) -> Section:
    return {key: value for key, value in section.items() if value}
