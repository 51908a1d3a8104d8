"""Learning rates. They depend on the absolute step alone, so training for longer changes no earlier step."""

from mpips.job.settings import OptimizerSettings


def learning_rate(settings: OptimizerSettings, step: int) -> float:
    """At `step`, counted from 1."""
    lr = settings.lr
    if settings.warmup_steps:
        lr *= min(1.0, step / settings.warmup_steps)
    if settings.decay_rate and settings.decay_steps:
        lr *= settings.decay_rate ** ((step - 1) / settings.decay_steps)
    return lr


def adam_corrections(step: int) -> tuple[float, float]:
    """What Adam's first moment, and the root of its second, are divided by."""
    step = max(step, 1)
    return 1 - 0.9**step, (1 - 0.999**step) ** 0.5
