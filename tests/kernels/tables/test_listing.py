"""The kernels that lay out a batch's lists, against NumPy. tests/runtime/tables/test_router.py has `list_distinct`."""

import numpy as np

from mpips.kernels.tables import listing


def test_pooled_and_padded_lists():
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 4, (9, 3))
    offsets = np.concatenate([[0], lengths.cumsum()])
    values, given_weights = rng.integers(0, 2**64, offsets[-1], np.uint64), rng.random(offsets[-1])
    lists = np.split(np.arange(offsets[-1]), offsets[1:-1])
    columns, means = np.array([2, 0], np.int32), np.array([True, False])

    ends = np.empty((9, 2), np.int32)
    count = listing.count_lists(offsets, 3, columns, ends)
    assert ends.ravel().tolist() == lengths[:, columns].cumsum().tolist() and count == ends[-1, -1]

    weights = np.empty(count)
    listing.weigh_lists(offsets, given_weights, 3, columns, means, weights)
    entries = np.concatenate([lists[3 * row + column] for row in range(9) for column in columns])
    runs = lengths[:, columns].ravel()
    assert weights.tolist() == (given_weights[entries] / np.where(np.tile(means, 9), runs, 1).repeat(runs)).tolist()

    padded = np.empty((9, 3), np.uint64)
    listing.pad_lists(offsets, 3, 1, values, np.array([7], np.uint64), padded)
    assert padded.tolist() == [[*values[each].tolist(), 7, 7, 7][:3] for each in lists[1::3]]
