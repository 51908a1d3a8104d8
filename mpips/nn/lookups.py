"""Layers that read tables."""

import itertools
from collections.abc import Iterable, Sequence

from mpips.errors import JobError
from mpips.graph.values import ROWS
from mpips.nn.features import Features
from mpips.nn.functions import concat
from mpips.nn.layers import size_of
from mpips.nn.scope import current
from mpips.nn.tensor import Tensor, apply, with_shape
from mpips.schema import IdColumn


class Padded(Tensor):
    """A list column's rows, in order and then zeros."""

    column: IdColumn


def embedding(
    columns: IdColumn | Iterable[IdColumn] | Features, dim: int, name: str | None = None, *, pool: str | None = "auto"
) -> Tensor:
    """Rows of the tables NAME/COLUMN: [rows, dim] for one column, and [rows, columns, dim] for several.

    A list is pooled by "sum", by "mean", or as its column's settings say. With `pool=None`, one
    list column gives [rows, max_len, dim].
    """
    dim, name = size_of(dim, "an embedding's width"), current().name(name, "embedding")
    given = columns.sparse if isinstance(columns, Features) else columns
    chosen = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(column, IdColumn) for column in chosen):
        raise JobError('embedding takes id columns, such as x.sparse or x["user"]; to embed a number, bin it')
    if pool not in ("auto", "sum", "mean", None):
        raise JobError(f'pool should be "sum", "mean" or None, not {pool!r}')
    if pool is None:
        return _padded(chosen, dim, name)
    parts = []
    for is_list, run in itertools.groupby(chosen, lambda column: column.is_list):
        group = list(run)
        pooling = {"pools": tuple(column.pool if pool == "auto" else pool for column in group)} if is_list else {}
        parts.append(_lookup(group, dim, name, **pooling))
    fields = concat(parts, axis=1) if parts else with_shape(apply("dense", places=()), (ROWS, 0, dim))
    return with_shape(fields, (ROWS, dim)) if isinstance(columns, IdColumn) else fields


def mask(sequence: IdColumn | Tensor) -> Tensor:
    """[rows, max_len]: 1 where a list column, or its unpooled embedding, has an id, and 0 in the padding."""
    column = sequence.column if isinstance(sequence, Padded) else sequence
    if not isinstance(column, IdColumn):
        raise JobError("mask takes a list column, or what nn.embedding(..., pool=None) returned")
    return apply("mask", column=column.name, length=_length(column), weighted=False)


def _lookup(columns: Sequence[IdColumn], dim: int, name: str, **attrs: object) -> Tensor:
    tables = tuple(f"{name}/{column.ids_of}" for column in columns)
    for table in tables:
        if (width := current().table_widths.setdefault(table, dim)) != dim:
            raise JobError(f'the table "{table}" is {width} wide, and cannot also be {dim} wide; use another name')
    return apply("lookup", columns=tuple(column.name for column in columns), tables=tables, width=dim, **attrs)


def _length(column: IdColumn) -> int:
    if not column.is_list:
        raise JobError(f'"{column.name}" is not a list column, so it has no padded form')
    if column.max_len is None:
        raise JobError(f"a padded list needs a length: set max_len in [data.column.{column.name}]")
    return column.max_len


def _padded(columns: Sequence[IdColumn], dim: int, name: str) -> Padded:
    if len(columns) != 1:
        raise JobError('pool=None takes one list column, such as x["history"]')
    column, length = columns[0], _length(columns[0])
    rows = _lookup(columns, dim, name, length=length)
    if column.weighted:
        rows = rows * apply("mask", column=column.name, length=length, weighted=True)[:, :, None]
    padded = Padded(rows.value)
    padded.column = column
    return padded
