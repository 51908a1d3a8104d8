"""Chooses the form of each word of a file's records, while the file is written."""

import numpy as np

from mpips.data.cache import forms
from mpips.data.cache.entry import Extent
from mpips.data.columns.request import Columns

_MOST_EXTENTS = 64
"""Every rank gets all extents of all files, so their number is bounded. The last one has only whole words."""

_NEXT_FORM = {
    forms.FLOAT32: forms.WHOLE,
    forms.COUNT: forms.WHOLE,
    forms.INTEGER: forms.HEX,
    forms.HEX: forms.WHOLE,
}
"""What a word tries next, once it has had a value that does not fit."""


class Packer:
    """A word starts with a narrow form, and keeps it until a value does not fit. Then a new extent begins."""

    def __init__(self, columns: Columns) -> None:
        self.extents: list[Extent] = []
        """Those of the rows so far."""
        layout = columns.layout
        self._forms = bytearray([forms.FLOAT32] * layout.sparse.start)
        self._forms[layout.dense] = [
            forms.COUNT if column.log else forms.FLOAT32 for column in columns.dense for _ in range(column.width)
        ]
        self._forms += bytes([forms.INTEGER] * (layout.words - layout.sparse.start))

    def pack(self, records: np.ndarray) -> np.ndarray:
        """Return the bytes of the file's next records, which are [rows, words]."""
        while True:
            letters = self._forms.decode()
            packed = np.empty((len(records), forms.packed_bytes(letters)), np.uint8)
            lost = np.zeros(len(letters), np.uint64)
            forms.pack(np.ascontiguousarray(records), forms.runs_of(letters), packed, lost)
            if not lost.any():
                self._count(len(records), letters)
                return packed.ravel()
            self._move_on(np.flatnonzero(lost).tolist())

    def _move_on(self, words: list[int]) -> None:
        for word in words:
            self._forms[word] = _NEXT_FORM[self._forms[word]]
        if len(self.extents) == _MOST_EXTENTS - 1:
            self._forms = bytearray([forms.WHOLE] * len(self._forms))

    def _count(self, rows: int, letters: str) -> None:
        if self.extents and self.extents[-1].forms == letters:
            rows += self.extents.pop().rows
        if rows:
            self.extents.append(Extent(rows, letters))
