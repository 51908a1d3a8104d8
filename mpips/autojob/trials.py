"""Chooses among a few models by training each, since no rule tells whether data has interactions worth learning."""

import contextlib
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpips import api
from mpips.autojob.profile.table import Profile
from mpips.autojob.settings import (
    Recipe,
    Section,
    data_section,
    deep_recipe,
    deep_recipes,
    linear_recipe,
    loss_for,
    valid_split,
)
from mpips.comm import cleanup
from mpips.driver.train_task import read_data
from mpips.errors import RunError, Stopped
from mpips.job.loading import load
from mpips.job.settings import TrainSettings
from mpips.metrics.monitor import Monitor

log = logging.getLogger("mpips")

_MIN_ROWS = 200
_MAX_VALUES = 8_000_000
"""With more values than this in the data, trials would take too long."""
_HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Choice:
    """The recipe to write into the job, and why."""

    recipe: Recipe
    reason: str


@dataclass(frozen=True)
class _Trial:
    recipe: Recipe
    score: float
    """More is better, so an error is negated. It is -inf if the model diverged or the metric is undefined."""

    def __str__(self) -> str:
        if self.score == -math.inf:
            return f"{self.recipe.model_name} none"
        return f"{self.recipe.model_name} {abs(self.score):.4f}"


def choose_model(profile: Profile, source: Section, trials: bool) -> Choice:
    """Choose a model and its settings. Without `trials`, nothing is trained.

    `source` has the keys of [data] that name the training files and say how they are parsed.
    """
    if profile.rows < _MIN_ROWS:
        return Choice(linear_recipe(profile, penalty=1), "So few rows support only a linear model.")
    if not trials or not profile.complete or profile.value_count > _MAX_VALUES:
        reason = "A linear model plus an MLP, which suits most data. No others were tried."
        return Choice(deep_recipe(profile, "wide_deep"), reason)

    monitor = Monitor(TrainSettings(loss=loss_for(profile)), profile.labels.names)
    with cleanup.temporary_folder() as scratch:
        results = _run_trials(profile, source, monitor, scratch)
    return _choose_winner(profile, results, monitor.name)


def _run_trials(profile: Profile, source: Section, monitor: Monitor, scratch: Path) -> list[_Trial]:
    """Train the linear model and then each deep model, all on the same rows."""
    common = source | {"valid": valid_split(profile, _HELD_OUT_SHARE), "cache": str(scratch / "cache")}

    def job_for(recipe: Recipe) -> dict[str, Section]:
        return {"data": data_section(recipe.profile) | common}

    log.info(f"Trying a few models on {1 - _HELD_OUT_SHARE:.0%} of the rows; --no-trials skips this")
    penalty = _tuned_penalty(profile, job_for(linear_recipe(profile, penalty=1)))
    recipes = [linear_recipe(profile, penalty), *deep_recipes(profile)]

    trials = []
    for number, recipe in enumerate(recipes):
        score = _train_and_score(job_for(recipe), recipe, scratch / str(number), monitor)
        trial = _Trial(recipe, -math.inf if score is None else score)
        trials.append(trial)
        log.info(f"Trial {number + 1} of {len(recipes)}, {monitor.name}: {trial}")
    return trials


def _tuned_penalty(profile: Profile, job: Mapping[str, Section]) -> float:
    from mpips.autojob.ridge import best_penalty  # It loads SciPy, which nothing else needs.

    loss = loss_for(profile)
    with _quietly():
        prepared = read_data(load(job, {"train.loss": loss}))
    return best_penalty(prepared, loss, in_time_order=profile.time_column is not None)


def _train_and_score(job: Mapping[str, Section], recipe: Recipe, run: Path, monitor: Monitor) -> float | None:
    overrides: dict[str, object] = {}
    for name, section in recipe.sections.items():
        for key, value in section.items():
            overrides[f"{name}.{key}"] = value
    overrides["layout.threads"] = 1
    try:
        with _quietly():
            summary = api.train(job, run, overrides).summary
    except Stopped:
        raise RunError("Stopped by a signal during a trial. No job was written.") from None
    except RunError:  # The model diverged, which rules out only this model.
        return None
    return monitor.score(summary["valid"])


def _choose_winner(profile: Profile, trials: Sequence[_Trial], metric: str) -> Choice:
    """Choose a deep model if the best one clearly beats the linear model, and otherwise the linear model."""
    results = ", ".join(str(trial) for trial in trials)
    reason = f"Chosen by trials, with this {metric} on {_HELD_OUT_SHARE:.0%} of the rows: {results}."
    linear = trials[0]
    best = max(trials, key=lambda trial: trial.score)
    if best is not linear:
        chance_gain = _chance_gain(profile, best.score)
        if best.score - linear.score > chance_gain:
            return _choose_deep_model(trials, best, chance_gain, reason)
        reason += f" A gain below {chance_gain:.2g} over lr may be chance."
    reason += " The settings below suit only lr; init --no-trials writes those for the deep models."
    return Choice(linear.recipe, reason)


def _choose_deep_model(trials: Sequence[_Trial], best: _Trial, chance_gain: float, reason: str) -> Choice:
    """Choose `tabular` unless the best model clearly beats it, since it wins on most tables that have numbers."""
    for trial in trials:
        is_close = trial is not best and best.score - trial.score <= chance_gain
        if is_close and trial.recipe.model_name == "tabular":
            return Choice(trial.recipe, f"{reason} A gain below {chance_gain:.2g} over tabular may be chance.")
    return Choice(best.recipe, reason)


def _chance_gain(profile: Profile, score: float) -> float:
    """Estimate the standard error of the difference between two similar models' scores on the same held-out rows."""
    held_out_rows = _HELD_OUT_SHARE * profile.rows
    if not profile.labels.binary:
        return 0.5 * abs(score) / math.sqrt(held_out_rows)
    positive_rates = np.nanmean(profile.labels.targets, axis=1)
    rarer_rows = held_out_rows * np.minimum(positive_rates, 1 - positive_rates).mean()
    return 0.5 * math.sqrt(score * (1 - score) / rarer_rows)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Log nothing but errors."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
