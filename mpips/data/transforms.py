"""All that is needed to turn new data into batches, with no job file and no training data."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass

from mpips.data.columns import Columns, Parsing, Request, with_tuples
from mpips.errors import JobError
from mpips.schema import Schema

_VERSION = 1


@dataclass(frozen=True)
class Statistics:
    """What was fitted on the training rows. A dense value x, after its log, becomes (x - center) * scale."""

    centers: tuple[float, ...]
    scales: tuple[float, ...]
    means: tuple[float, ...]
    """What stands in for a missing x."""
    edges: tuple[tuple[float, ...], ...]
    """For each binned column, rising. A number's bin id is how many edges are at or below it."""

    @classmethod
    def from_dict(cls, saved: dict[str, list]) -> Statistics:
        return cls(**with_tuples({**saved, "edges": [tuple(edges) for edges in saved["edges"]]}))


@dataclass(frozen=True)
class Transforms:
    """How a run reads its data."""

    schema: Schema
    request: Request
    binary: bool
    """Whether labels are classes, so that -1 means 0."""
    classes: tuple[tuple[str, ...], ...]
    """With `positive`, each label's values in the training files."""
    statistics: Statistics

    @property
    def key(self) -> str | None:
        return self.request.columns.key

    def to_json(self) -> str:
        return json.dumps({"version": _VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> Transforms:
        try:
            saved = json.loads(text)
            if saved["version"] != _VERSION:
                raise JobError(f"The saved transforms have version {saved['version']}. Upgrade mpips to read them.")
            request = saved["request"]
            parsing, columns = Parsing(**with_tuples(request["parsing"])), Columns.from_dict(request["columns"])
            return cls(
                Schema.from_dict(saved["schema"]),
                Request(parsing, columns, request["trained_format"]),
                saved["binary"],
                tuple(tuple(values) for values in saved["classes"]),
                Statistics.from_dict(saved["statistics"]),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise JobError(f"The saved transforms are damaged ({error!r}). Use another checkpoint.") from None
