"""The model's lookups, and where their uses are in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpips.graph.graph import Graph, Op
from mpips.kernels.tables import listing
from mpips.kernels.tables.routing import PADDING
from mpips.schema import Batch, Schema, Table


@dataclass(slots=True)
class LookupUses:
    """Where one lookup's uses are among those of a batch."""

    start: int
    stop: int
    per_row: int
    """The uses in each row. For pooled lists, it is the fields, and `ends` says how long each list is."""
    ends: np.ndarray | None = None
    """For pooled lists, [rows, fields]: where each list stops, counted from `start`."""
    weights: np.ndarray | None = None
    """For pooled lists, the weight of each use."""

    def of_rows(self, rows: slice) -> slice:
        """Return the uses of some rows, counted from this lookup's first."""
        if self.ends is None:
            return slice(rows.start * self.per_row, rows.stop * self.per_row)
        start = int(self.ends[rows.start - 1, -1]) if rows.start else 0
        stop = int(self.ends[rows.stop - 1, -1]) if rows.stop else 0
        return slice(start, stop)

    def by_use(self, by_field: np.ndarray) -> np.ndarray:
        """Give each use the value of its field."""
        if self.ends is None:
            return np.tile(by_field, (self.stop - self.start) // len(by_field))
        lengths = np.diff(self.ends.ravel(), prepend=0)
        return np.tile(by_field, len(self.ends)).repeat(lengths)


class Uses(NamedTuple):
    """Every occurrence of an id in a batch, lookup by lookup."""

    total: int
    by_lookup: list[LookupUses]
    fields: np.ndarray
    """A `listing.FIELD` for each field of each lookup, sorted by table."""
    first_uses: np.ndarray
    """Each lookup's `start`."""
    list_ends: np.ndarray
    """The `ends` of all pooled lookups, end to end."""


@dataclass(frozen=True)
class Lookup:
    """One lookup op. It takes single ids, pooled lists, or one padded sequence. Each array is by field."""

    per_row: int
    is_pooled: bool
    is_sequence: bool
    columns: np.ndarray
    table_numbers: np.ndarray
    takes_mean: np.ndarray
    is_counted: np.ndarray
    """1, or 0 where an earlier field looks up the same column in the same table."""


class Lookups:
    """The model's lookups, with columns and tables as numbers."""

    def __init__(self, model: Graph, schema: Schema, tables: Sequence[Table]) -> None:
        self.list_columns = len(schema.lists)
        self.column_numbers = {column.name: number for number, column in enumerate(schema.singles)}
        self.column_numbers |= {column.name: number for number, column in enumerate(schema.lists)}
        table_numbers = {table.name: number for number, table in enumerate(tables)}
        earlier_fields: set[tuple[str, str]] = set()
        self.in_order = [self._describe(op, table_numbers, earlier_fields) for op in model.of_kind("lookup")]
        self._fields = _fields_by_table(self.in_order)
        self._pooled_fields = np.count_nonzero(self._fields["kind"] == listing.POOLED)
        self._uses_by_rows: dict[int, Uses] = {}
        """Without pooled lists, all batches of one size have their uses in the same places."""

    def _describe(self, op: Op, table_numbers: dict[str, int], earlier_fields: set[tuple[str, str]]) -> Lookup:
        """Adds the op's fields, as (column, table), to `earlier_fields`."""
        is_counted = []
        for field in zip(op.attrs["columns"], op.attrs["tables"], strict=True):
            is_counted.append(field not in earlier_fields)
            earlier_fields.add(field)
        return Lookup(
            per_row=op.outputs[0].shape[1],
            is_pooled="pools" in op.attrs,
            is_sequence="length" in op.attrs,
            columns=np.array([self.column_numbers[name] for name in op.attrs["columns"]], np.int32),
            table_numbers=np.array([table_numbers[name] for name in op.attrs["tables"]], np.int32),
            takes_mean=np.array([pool == "mean" for pool in op.attrs.get("pools", ())], bool),
            is_counted=np.array(is_counted, np.int32),
        )

    def place_uses(self, batch: Batch) -> Uses:
        """Number a batch's uses, lookup by lookup."""
        if self._pooled_fields:
            return self._place_uses(batch)
        if batch.rows not in self._uses_by_rows:
            self._uses_by_rows[batch.rows] = self._place_uses(batch)
        return self._uses_by_rows[batch.rows]

    def _place_uses(self, batch: Batch) -> Uses:
        list_ends = np.empty(batch.rows * self._pooled_fields, np.int32)
        unused_ends = list_ends
        by_lookup = []
        total = 0
        for lookup in self.in_order:
            cells = batch.rows * lookup.per_row
            if lookup.is_pooled:
                ends = unused_ends[:cells].reshape(batch.rows, lookup.per_row)
                unused_ends = unused_ends[cells:]
                by_lookup.append(self._place_lists(lookup, batch, total, ends))
            else:
                by_lookup.append(LookupUses(total, total + cells, lookup.per_row))
            total = by_lookup[-1].stop
        first_uses = np.array([uses.start for uses in by_lookup], np.int64)
        return Uses(total, by_lookup, self._fields, first_uses, list_ends)

    def count(self, uses: Uses, inverse: np.ndarray, distinct: int) -> np.ndarray:
        """Return how often each distinct id is in the batch. A column looked up twice in one table counts once."""
        counts = np.zeros(distinct, np.int64)
        for lookup, place in zip(self.in_order, uses.by_lookup, strict=True):
            numbers = inverse[place.start : place.stop]
            if not lookup.is_counted.all():
                numbers = numbers[place.by_use(lookup.is_counted) > 0]
            if lookup.is_sequence:
                numbers = numbers[numbers != PADDING]
            counts += np.bincount(numbers, minlength=distinct)
        return counts

    def _place_lists(self, lookup: Lookup, batch: Batch, start: int, out_ends: np.ndarray) -> LookupUses:
        count = listing.count_lists(batch.list_offsets, self.list_columns, lookup.columns, out_ends)
        weights = np.empty(count, batch.list_weights.dtype)
        listing.weigh_lists(
            batch.list_offsets, batch.list_weights, self.list_columns, lookup.columns, lookup.takes_mean, weights
        )
        return LookupUses(start, start + count, lookup.per_row, out_ends, weights)


def _fields_by_table(lookups: Sequence[Lookup]) -> np.ndarray:
    """Return a `listing.FIELD` for each field of each lookup, sorted by table."""
    by_lookup = [np.empty(0, listing.FIELD)]
    pooled_before = 0
    for number, lookup in enumerate(lookups):
        fields = np.empty(len(lookup.columns), listing.FIELD)
        fields["table"] = lookup.table_numbers
        fields["column"] = lookup.columns
        fields["kind"] = listing.SEQUENCE if lookup.is_sequence else listing.SINGLE
        fields["lookup"] = number
        fields["position"] = np.arange(len(fields))
        fields["per_row"] = lookup.per_row
        fields["pooled_before"] = pooled_before
        if lookup.is_pooled:
            fields["kind"] = listing.POOLED
            pooled_before += len(fields)
        by_lookup.append(fields)
    fields = np.concatenate(by_lookup)
    return fields[np.argsort(fields["table"], kind="stable")]
