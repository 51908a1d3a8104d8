"""The `x` that a model function is given."""

import dataclasses
import fnmatch
from collections.abc import Iterable

from mpips.errors import JobError, suggest
from mpips.nn.tensor import Tensor, apply
from mpips.schema import IdColumn, Schema


class Features:
    """The data's columns, or a selection of them."""

    def __init__(self, schema: Schema, whole: Schema | None = None) -> None:
        self._schema, self._whole = schema, whole or schema

    @property
    def labels(self) -> tuple[str, ...]:
        return self._schema.labels

    @property
    def sparse(self) -> list[IdColumn]:
        """The sparse, binned and list columns, for `nn.embedding`."""
        return [*self._schema.singles, *self._schema.lists]

    @property
    def dense(self) -> Tensor:
        """The transformed numbers, as [rows, n]."""
        return self._numbers([column.name for column in self._schema.dense])

    def __getitem__(self, name: str) -> IdColumn | Tensor:
        """An id column, for `nn.embedding`, or a dense column as [rows, width]."""
        if name not in self._names():
            raise self._unknown(name)
        return next((column for column in self.sparse if column.name == name), None) or self._numbers([name])

    def __contains__(self, name: str) -> bool:
        return name in self._names()

    def select(self, *globs: str | Iterable[str]) -> "Features":
        """Only the columns that match one of the names or globs."""
        chosen: set[str] = set()
        for pattern in (each for glob in globs for each in ([glob] if isinstance(glob, str) else glob)):
            matches = [name for name in self._names() if name == pattern or fnmatch.fnmatchcase(name, pattern)]
            if not matches:
                raise self._unknown(pattern)
            chosen.update(matches)
        kept = {
            kind: tuple(column for column in getattr(self._schema, kind) if column.name in chosen)
            for kind in ("dense", "singles", "lists")
        }
        return Features(dataclasses.replace(self._schema, **kept), self._whole)

    def _names(self) -> list[str]:
        return [column.name for column in self._schema.dense] + [column.name for column in self.sparse]

    def _numbers(self, names: list[str]) -> Tensor:
        owners = [column.name for column in self._whole.dense for _ in range(column.width)]
        wanted = set(names)
        return apply("dense", places=tuple(place for place, owner in enumerate(owners) if owner in wanted))

    def _unknown(self, name: str) -> JobError:
        hint = suggest(str(name), self._names()) or " List it in [data] as dense, sparse, lists or binned."
        return JobError(f'the model has no column "{name}".{hint}')
