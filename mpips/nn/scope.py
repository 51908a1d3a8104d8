"""The graph that a model function is being traced into."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from mpips.errors import JobError
from mpips.graph.graph import Graph
from mpips.graph.values import Value


@dataclass
class Scope:
    graph: Graph = field(default_factory=Graph)
    parameters: dict[str, Value] = field(default_factory=dict)
    table_widths: dict[str, int] = field(default_factory=dict)
    _unnamed: Counter[str] = field(default_factory=Counter)

    def name(self, given: str | None, kind: str) -> str:
        """`given`, or else the next of kind_1, kind_2, ..."""
        if given is None:
            self._unnamed[kind] += 1
            return f"{kind}_{self._unnamed[kind]}"
        if not isinstance(given, str) or {"", "."} & set(given.split("/")):
            raise JobError(f'{given!r} cannot name a {kind}; use text such as "tower/first"')
        return given


_CURRENT: ContextVar[Scope] = ContextVar("scope")


@contextlib.contextmanager
def fresh_scope() -> Iterator[Scope]:
    token = _CURRENT.set(Scope())
    try:
        yield _CURRENT.get()
    finally:
        _CURRENT.reset(token)


def current() -> Scope:
    try:
        return _CURRENT.get()
    except LookupError:
        raise JobError("Layers work only inside a model function, which mpips calls: pass it as model.name.") from None


@contextlib.contextmanager
def block(name: str) -> Iterator[None]:
    """Labels the ops made inside, so that a layout can give them to a group of workers."""
    if not (isinstance(name, str) and name):
        raise JobError(f"a block's name is text, not {name!r}")
    graph = current().graph
    outer = graph.place
    graph.move(blocks=(*outer.blocks, name))
    try:
        yield
    finally:
        graph.place = outer
