"""What flows along a graph's edges."""

import math
from dataclasses import dataclass

ROWS = -1
"""As a shape's first entry: the rows of a micro-batch."""

RAGGED = (-2,)
"""The shape of a flat array whose length depends on the ids."""

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Type:
    shape: Shape
    dtype: str = "float"
    """"float" stands for the job's dtype; anything else is NumPy's name."""

    @property
    def has_rows(self) -> bool:
        return self.shape[:1] == (ROWS,)

    @property
    def is_ragged(self) -> bool:
        return self.shape == RAGGED

    def shape_for(self, rows: int) -> Shape:
        return (rows, *self.shape[1:]) if self.has_rows else self.shape

    def size(self, rows: int) -> int:
        return math.prod(self.shape_for(rows))

    def dtype_for(self, floats: str) -> str:
        return floats if self.dtype == "float" else self.dtype

    def item_bytes(self, floats: str) -> int:
        return int(self.dtype_for(floats)[-2:]) // 8


@dataclass(frozen=True, kw_only=True)
class Value(Type):
    """The output of one op."""

    id: int

    def __str__(self) -> str:
        return f"%{self.id}"


def show(shape: Shape) -> str:
    names = {ROWS: "rows", RAGGED[0]: "ragged"}
    return f"[{', '.join(names.get(size, str(size)) for size in shape)}]"
