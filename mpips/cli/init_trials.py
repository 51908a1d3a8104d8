"""Chooses among a few models by training each, since no rule tells whether data has interactions worth learning."""

import logging
import tempfile
from pathlib import Path
from typing import Any

from mpips import api
from mpips.cli.init_settings import Sections, candidates
from mpips.data.profile.table import Profile
from mpips.errors import RunError, Stopped
from mpips.job.settings import TrainSettings
from mpips.runtime.metrics import Monitor

_FEWEST_ROWS, _MOST_CELLS = 200, 8_000_000
_HELD_OUT = 0.2
_CLEAR_GAIN = 0.001
"""The share by which a model must beat a simpler one."""

log = logging.getLogger("mpips")


def choose(found: Profile, data: dict[str, Any], trials: bool) -> tuple[Sections, str]:
    """The settings, and why."""
    options = candidates(found)
    if found.rows < _FEWEST_ROWS:
        return options[0], "So few rows support only a linear model."
    if not trials or not found.complete or found.values > _MOST_CELLS:
        return options[1], "A linear model plus an MLP, which suits most data. No others were tried."
    metric = Monitor(TrainSettings(loss=options[0]["train"]["loss"]), found.labels)
    best, to_beat, results = options[0], -float("inf"), []
    with tempfile.TemporaryDirectory(prefix="mpips-") as scratch:
        data = data | {"valid": data["valid"] | {"fraction": _HELD_OUT}, "cache": str(Path(scratch, "cache"))}
        for number, option in enumerate(options):
            score = _try({"data": data}, option, Path(scratch, str(number)), metric)
            results.append(f"{option['model']['name']} {'none' if score is None else f'{abs(score):.4f}'}")
            log.info(f"Trial {number + 1} of {len(options)}, {metric.name}: {results[-1]}")
            if score is not None and score > to_beat:
                best, to_beat = option, score + _CLEAR_GAIN * abs(score)
    return best, f"Chosen by trials, with this {metric.name} on {_HELD_OUT:.0%} of the rows: {', '.join(results)}."


def _try(job: dict[str, Any], option: Sections, run: Path, metric: Monitor) -> float | None:
    keys = {f"{section}.{key}": value for section, own in option.items() for key, value in own.items()}
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return metric.score(api.train(job, run, keys | {"layout.threads": 1}).summary["valid"])
    except Stopped:
        raise RunError("Stopped by a signal during a trial. No job was written.") from None
    except RunError:  # It diverged, which only rules this model out.
        return None
    finally:
        log.setLevel(level)
