"""What every section of a job file has in common."""

import os
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Section(BaseModel):
    """Strict about types and unknown keys. A field's docstring is its entry in the job reference."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


def as_list(value: Any) -> Any:
    """Lets one item stand for a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


Names = Annotated[list[str], BeforeValidator(as_list)]
FileName = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]
