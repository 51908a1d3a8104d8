"""Merging the trainers' ids and gradients, against a dict, at widths below, at and above a vector's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mpips.kernels.tables.merging import Merger, add_repeats
from mpips.kernels.tables.pages import REFUSED, UNKNOWN
from tests.support.ids import PAIRS, as_arrays, seeded

WIDTHS = np.array([1, 16, 27])


@seeded
@given(st.lists(PAIRS, min_size=1, max_size=4), st.sampled_from(["float32", "float64"]))
def test_an_ids_first_request_gets_the_sum_in_rank_order(by_trainer, dtype):
    rng = np.random.default_rng(0)
    merge = Merger()
    for _ in range(2):
        by_trainer = [sorted({pair for pair in pairs if pair[1] >= 0}, key=lambda p: p[::-1]) for pairs in by_trainer]
        sizes = np.array([np.bincount(as_arrays(pairs)[1], minlength=len(WIDTHS)) for pairs in by_trainer])
        requested = [pair for pairs in by_trainer for pair in pairs]
        ids, table_numbers = as_arrays(requested)
        merged = merge(ids, sizes, WIDTHS)

        firsts = [requested.index(pair) for pair in requested]
        assert merged.firsts.tolist() == firsts
        assert merged.slots.tolist() == [UNKNOWN if first == own else REFUSED for own, first in enumerate(firsts)]

        gradients = rng.normal(size=WIDTHS[table_numbers].sum()).astype(dtype)
        rows = np.split(gradients, WIDTHS[table_numbers].cumsum())[:-1]
        sums = {}
        for pair, row in zip(requested, rows, strict=True):
            sums[pair] = sums.get(pair, 0) + row
        if len(merged.repeats):
            add_repeats(gradients, merged.repeats)
        for pair, first in zip(requested, firsts, strict=True):
            assert rows[first].tolist() == sums[pair].tolist()
        by_trainer = [pairs[1:] for pairs in reversed(by_trainer)]
