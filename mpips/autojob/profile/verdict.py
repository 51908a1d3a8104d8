"""What `mpips init` decides about one column."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """How a job should use a column."""

    roles: tuple[str, ...]
    """Keys of [data]: some of dense, binned, sparse and lists; or key; or ignore."""
    reason: str
    separator: str | None = None
    max_len: int | None = None
    weighted: bool = False
    bins: int | None = None
    """Given if the exact value matters, so that each value has a bin."""
    spiky: bool = False
    """Whether the exact value matters a lot."""
    smooth: bool = False
    """For a dense and binned column: whether it has many values, and none that is common."""
    ids_of: str | None = None
    """For a list: the sparse column that has the same ids."""
    last_time: str | float | None = None
    """The last value of a timestamp that never falls from one row to the next."""
    warning: str | None = None
    """Follows the column's name."""

    @property
    def is_ignored(self) -> bool:
        return "ignore" in self.roles

    @property
    def is_feature(self) -> bool:
        return not self.is_ignored and "key" not in self.roles

    @property
    def is_numeric(self) -> bool:
        return "dense" in self.roles or "binned" in self.roles
