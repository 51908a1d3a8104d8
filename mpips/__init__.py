"""Train huge sparse models on MPI clusters."""

import importlib
from typing import Any

__version__ = "0.1.0"
__all__ = ["JobError", "Run", "RunError", "block", "nn", "train"]

_HOMES = {"JobError": "errors", "RunError": "errors", "Run": "api", "train": "api", "block": "nn.scope"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `mpips --help` loads no numeric library."""
    if name == "nn":
        return importlib.import_module("mpips.nn")
    if name in _HOMES:
        return getattr(importlib.import_module(f"mpips.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'mpips' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
