"""Optional dependencies."""

import importlib

from mpips.errors import JobError


def require(module: str, extra: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError:
        raise JobError(f"mpips {extra} needs {module}. Install it with: pip install 'mpips[{extra}]'") from None
