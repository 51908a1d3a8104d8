"""The steps that the executor is handed, and the tags of the messages that they cause."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from mpips.comm.world import FIRST_TAG
from mpips.data import Reader, RowOrder, RowSet

IDS, ROWS, GRADIENTS, LOSSES, FIRST_LINK = range(FIRST_TAG, FIRST_TAG + 5)


@dataclass(frozen=True)
class Source:
    rows: RowSet
    order: RowOrder
    open_reader: Callable[[], Reader]

    @functools.cached_property
    def reader(self) -> Reader:
        """Opened on first use, so only trainers need to see the cache."""
        return self.open_reader()


@dataclass(frozen=True, slots=True)
class Step:
    source: Source
    number: int
    """Counted from 1 over all epochs."""
    epoch: int
    index: int
    """In the epoch; like it, counted from 0."""
    rows: int
    lr_factor: float = 1.0
    last: bool = False
    """Nothing is in flight after it."""


def steps_between(source: Source, done: int, until: int, lr_factor: float = 1.0) -> list[Step]:
    places = ((number, *divmod(number - 1, source.order.steps)) for number in range(done + 1, until + 1))
    return [
        Step(source, number, epoch, index, source.order.step_rows(index), lr_factor, last=number == until)
        for number, epoch, index in places
    ]
