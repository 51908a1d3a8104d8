"""What the table server and the checkpoints ask of a shard, wherever its rows are kept."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from mpips.kernels.device import DeviceArray
from mpips.params.rates import Moment

Chunk = dict[str, np.ndarray]
"""Some rows on the host, by column: "ids", "weights", the optimizer's state, "count" and "last_step"."""


class FoundIds(NamedTuple):
    """Ids, and where a store has their rows. They are distinct, but for those whose slot is `pages.REFUSED`."""

    ids: DeviceArray
    table_numbers: DeviceArray
    slots: DeviceArray
    """`pages.UNKNOWN` where the id has no row, or was not looked up yet. A store passes over a REFUSED id."""


class TableUsage(NamedTuple):
    rows: int
    bytes: int
    evicted: int
    """Rows evicted since the store was loaded."""
    counted: int
    """Ids that are counted for admission, and have no row yet."""


class StoredTables(Protocol):
    """One rank's rows of all tables, as checkpoints and summaries see them: `Shard`, or `GpuShard`.

    A checkpoint lists a store in parts. Each table is a part, and so are its admission counts, if it has any.
    Only a store that was made to record its changes can list them.
    """

    def usage(self) -> list[TableUsage]:
        """Return each table's usage, by table number."""

    def has_rows(self, table_number: int, ids: np.ndarray) -> np.ndarray:
        """Return whether each id has a row in this store. Both arrays are on the host."""

    def parts(self) -> dict[int, tuple[str, str]]:
        """By part number: "tables" or "counts", and the table's name."""

    def columns(self, part: int, rows: int) -> Chunk:
        """Allocate a chunk for so many of a part's rows."""

    def export(self, part: int, chunk_rows: int, *, only_changed: bool = False) -> tuple[np.ndarray, Iterator[Chunk]]:
        """List a part in bucket order. Return the row at which each bucket starts, and the chunks.

        With `only_changed`, list just the rows that were created or updated since the store was saved or restored.
        """

    def removed_ids(self, part: int) -> np.ndarray:
        """Return the ids whose rows were removed since the store was saved or restored. Some may have rows again."""

    def note_saved(self) -> None:
        """Note that a checkpoint has all rows as they are now."""

    def restore(self, rows: int, chunks: Iterator[tuple[int, Mapping[str, np.ndarray]]], clock: int) -> None:
        """Replace all rows with those in `chunks`, each with its part's number. `rows` estimates their number.

        A row without a "last_step" counts as last used at `clock`.
        """


class TableStore(StoredTables, Protocol):
    """What a `TableServer` asks of a shard in a step."""

    widths: np.ndarray
    """Each table's width, by table number."""
    dtype: np.dtype

    @property
    def removals(self) -> int:
        """The rows evicted so far. When this changes, all slots found earlier are stale."""

    def find(self, found: FoundIds) -> int:
        """Look up the ids whose slot is UNKNOWN, and fill in their slots. Return how many have no row."""

    def read(self, found: FoundIds, inverse: DeviceArray, out: DeviceArray, *, training: bool) -> None:
        """Copy the weights of `found.ids[inverse]` to `out`, end to end.

        An id without a row reads as zeros. In training, unless its table admits by count, it reads as the
        initial values of the row that it will get.
        """

    def apply(
        self,
        found: FoundIds,
        gradients: DeviceArray,
        moment: Moment,
        counts: DeviceArray | None = None,
        *,
        all_have_rows: bool = False,
    ) -> None:
        """Admit ids by their `counts` in this step, create the missing rows, update all rows, and evict.

        An id whose slot is UNKNOWN must be looked up again, since a step may have created its row meanwhile.
        `found.slots` and `gradients` are overwritten. `all_have_rows` promises that no slot is UNKNOWN.
        """
