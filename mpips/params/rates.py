"""Learning rates. They depend on the absolute step alone, so training for longer changes no earlier step."""

from dataclasses import dataclass

from mpips.job.settings import OptimizerSettings


@dataclass(frozen=True, slots=True)
class Moment:
    """When an update happens. All three counts start at 1."""

    step: int
    clock: int
    """The step, counted on from the run that this one was warm-started from."""
    updates: int
    """Like `clock`, but counting every trainer's push in async mode."""
    lr_factor: float = 1.0


def learning_rate(settings: OptimizerSettings, moment: Moment) -> float:
    lr = settings.lr * moment.lr_factor
    if settings.warmup_steps:
        lr *= min(1.0, moment.step / settings.warmup_steps)
    if settings.decay_rate and settings.decay_steps:
        lr *= settings.decay_rate ** ((moment.step - 1) / settings.decay_steps)
    return lr


def adam_corrections(moment: Moment) -> tuple[float, float]:
    """What Adam's first moment, and the root of its second, are divided by."""
    return 1 - 0.9**moment.updates, (1 - 0.999**moment.updates) ** 0.5
