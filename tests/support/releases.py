"""Rows in memory for the releases about the labels, without files or a cache."""

import numpy as np

from mpips.schema import Batch, DenseColumn, IdColumn, Schema


class Rows:
    """Each of `dense`, `ids` and `lists` maps a column's name to its values. `labels` is [labels, rows]."""

    def __init__(self, dense=None, ids=None, lists=None, labels=()):
        self.dense, self.ids, self.lists = dense or {}, ids or {}, lists or {}
        self.count = len([*self.dense.values(), *self.ids.values(), *self.lists.values(), *labels][0])
        self.labels = np.array(labels, np.float32).reshape(len(labels), self.count)
        self.schema = Schema(
            labels=tuple(f"y{number}" for number in range(len(labels))),
            dense=tuple(DenseColumn(name) for name in self.dense),
            singles=tuple(IdColumn(name, name) for name in self.ids),
            lists=tuple(IdColumn(name, name, is_list=True) for name in self.lists),
        )

    def read(self, rows):
        lists = [column[row] for row in rows for column in self.lists.values()]
        items = np.array([item for one in lists for item in one], np.uint64)
        return Batch(
            dense=self._matrix(self.dense, np.float32)[rows],
            ids=self._matrix(self.ids, np.uint64)[rows],
            list_offsets=np.cumsum([0, *map(len, lists)]),
            list_ids=items,
            list_weights=np.ones(len(items), np.float32),
            labels=self.labels[:, rows],
            weights=np.ones_like(self.labels[:, rows]),
        )

    def whole(self):
        return self.read(np.arange(self.count))

    def _matrix(self, columns, dtype):
        return np.array(list(columns.values()), dtype).reshape(len(columns), self.count).T
