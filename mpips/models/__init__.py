"""The built-in models, and finding the one that a job names."""

from mpips.models.loading import BUILT_IN, build, with_defaults

__all__ = ["BUILT_IN", "build", "with_defaults"]
