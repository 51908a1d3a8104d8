"""Lists the distinct ids that a batch uses, table by table.

A field is one column of a lookup. Uses are numbered lookup by lookup, then row by row, and then field by field.
`offsets` is `Batch.list_offsets`, which has `list_columns` entries for each row.
"""

from typing import NamedTuple

import numpy as np

from mpips.kernels.hints import choose
from mpips.kernels.jit import inline, kernel
from mpips.kernels.tables.pages import Record
from mpips.kernels.tables.routing import PADDING, cell_bits, first_cell

SINGLE = 0
POOLED = 1
SEQUENCE = 2

FIELD = np.dtype(
    [
        ("table", "i8"),
        ("column", "i8"),  # Among the batch's single ids, or among its lists.
        ("kind", "i8"),  # SINGLE, POOLED or SEQUENCE.
        ("lookup", "i8"),
        ("position", "i8"),  # Among the lookup's fields.
        ("per_row", "i8"),  # The lookup's fields, or the length that a sequence is padded to.
        ("pooled_before", "i8"),  # The pooled fields of earlier lookups.
    ]
)


class _Seen(NamedTuple):
    """The distinct ids of one table so far."""

    cells: np.ndarray
    """A hash table of the ids' numbers. A number below `first` marks an empty cell, so no table has to clear it."""
    bits: int
    ids: np.ndarray
    first: int
    """The number of the table's first id."""


@kernel
def count_lists(offsets: np.ndarray, list_columns: int, columns: np.ndarray, out_ends: np.ndarray) -> int:
    """Fill `out_ends`, [rows, fields], with the use at which each list of a pooled lookup stops. Return the last."""
    total = 0
    for row in range(len(out_ends)):
        for field in range(len(columns)):
            number = row * list_columns + columns[field]
            total += offsets[number + 1] - offsets[number]
            out_ends[row, field] = total
    return total


@kernel
def weigh_lists(
    offsets: np.ndarray,
    list_weights: np.ndarray,
    list_columns: int,
    columns: np.ndarray,
    takes_mean: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the weight of each use of a pooled lookup. For a mean, it is divided by the list's length."""
    use = 0
    for row in range((len(offsets) - 1) // list_columns):
        for field in range(len(columns)):
            number = row * list_columns + columns[field]
            start = offsets[number]
            length = offsets[number + 1] - start
            divisor = out.dtype.type(length if takes_mean[field] else 1)
            for item in range(length):
                out[np.uint64(use + item)] = list_weights[np.uint64(start + item)] / divisor
            use += length


@kernel
def list_distinct(
    fields: np.ndarray,
    first_uses: np.ndarray,
    list_ends: np.ndarray,
    batch_ids: np.ndarray,
    offsets: np.ndarray,
    list_ids: np.ndarray,
    out_ids: np.ndarray,
    out_starts: np.ndarray,
    out_inverse: np.ndarray,
) -> int:
    """Write each table's distinct ids, from `out_starts[table]` on, and return how many there are in all.

    `out_inverse` gets the number of each use's id. `fields` are sorted by table. `first_uses` is by lookup, and
    `list_ends` has the `out_ends` of all pooled lookups, end to end.
    """
    rows = len(batch_ids)
    bits = cell_bits(_most_uses(fields, rows, offsets, len(out_starts) - 1))
    cells = np.full(1 << bits, -1, np.int32)
    distinct = 0
    next_field = 0
    for table in range(len(out_starts) - 1):
        out_starts[table] = distinct
        seen = _Seen(cells, bits, out_ids, distinct)
        while next_field < len(fields) and fields[next_field].table == table:
            field = fields[next_field]
            inverse = out_inverse[first_uses[field.lookup] :]
            if field.kind == SINGLE:
                distinct = _list_singles(field, batch_ids, seen, distinct, inverse)
            else:
                ends = list_ends[rows * field.pooled_before :]
                distinct = _list_items(field, rows, offsets, list_ids, ends, seen, distinct, inverse)
            next_field += 1
    out_starts[-1] = distinct
    return distinct


@inline
def _most_uses(fields: np.ndarray, rows: int, offsets: np.ndarray, tables: int) -> int:
    """Return the most uses that one table has."""
    list_columns = (len(offsets) - 1) // max(rows, 1)
    uses = np.zeros(tables, np.int64)
    for field in fields:
        if field.kind == SINGLE:
            uses[field.table] += rows
        else:
            for row in range(rows):
                number = row * list_columns + field.column
                uses[field.table] += offsets[number + 1] - offsets[number]
    most_uses = 0
    for count in uses:
        most_uses = max(most_uses, int(count))
    return most_uses


@inline
def _number(seen: _Seen, id_: np.uint64, distinct: int) -> int:
    """Return the id's number. If the id is new, that is `distinct`, which is how many there are so far.

    The processor cannot predict whether an id is new, so there is no branch on that. The id is written as if it were
    new, and an empty cell then matches it just as an earlier use would.
    """
    cells, bits, ids, first = seen
    ids[np.uint64(distinct)] = id_
    cell = first_cell(id_, bits)
    while True:
        number = choose(cells[cell] < first, distinct, np.int64(cells[cell]))
        if ids[np.uint64(number)] == id_:
            cells[cell] = number
            return number
        cell = (cell + np.uint64(1)) & np.uint64(len(cells) - 1)


@inline
def _list_singles(field: Record, batch_ids: np.ndarray, seen: _Seen, distinct: int, out_inverse: np.ndarray) -> int:
    """Number the ids of a field of single ids. Return how many distinct ids there are then."""
    column = np.uint64(field.column)  # An unsigned index spares numba's check for a negative one.
    use = np.uint64(field.position)
    per_row = np.uint64(field.per_row)
    for row in range(len(batch_ids)):
        number = _number(seen, batch_ids[row, column], distinct)
        distinct += number == distinct
        out_inverse[use] = number
        use += per_row
    return distinct


@inline
def _list_items(
    field: Record,
    rows: int,
    offsets: np.ndarray,
    list_ids: np.ndarray,
    ends: np.ndarray,
    seen: _Seen,
    distinct: int,
    out_inverse: np.ndarray,
) -> int:
    """The same for a field of lists."""
    list_columns = (len(offsets) - 1) // max(rows, 1)
    for row in range(rows):
        start = offsets[row * list_columns + field.column]
        length = offsets[row * list_columns + field.column + 1] - start
        if field.kind == POOLED:
            use = ends[row * field.per_row + field.position] - length
        else:
            use = row * field.per_row
            length = min(length, field.per_row)
            for position in range(length, field.per_row):
                out_inverse[np.uint64(use + position)] = PADDING
        for item in range(length):
            number = _number(seen, list_ids[np.uint64(start + item)], distinct)
            distinct += number == distinct
            out_inverse[np.uint64(use + item)] = number
    return distinct


@kernel
def pad_lists(
    offsets: np.ndarray, list_columns: int, column: int, values: np.ndarray, padding: np.ndarray, out: np.ndarray
) -> None:
    """Fill each row of `out` with the `values` of that row's list, and then with padding[0].

    If `values` has only one entry, it stands for every item.
    """
    for row in range(len(out)):
        start = offsets[row * list_columns + column]
        stop = offsets[row * list_columns + column + 1]
        for position in range(out.shape[1]):
            if start + position < stop:
                out[row, position] = values[min(start + position, len(values) - 1)]
            else:
                out[row, position] = padding[0]
