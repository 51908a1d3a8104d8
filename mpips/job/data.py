"""The [data] section."""

from pathlib import Path
from typing import Any, Self

from mpips.job.section import Names, Section


class DataSettings(Section):
    """Where the rows are, and what their columns mean."""

    train: Any
    """A file, a glob, a folder, or a list of them."""
    label: Names = ["label"]
    """The label column."""

    def anchored(self, folder: Path) -> Self:
        """These settings with every relative path, the default cache included, made absolute from `folder`."""
        raise NotImplementedError
