import numpy as np

from mpips.federation.privacy.cells import choose_cells
from tests.support.releases import Rows


def cells_of(rows):
    return choose_cells(rows.schema, rows.read, rows.count)


def test_many_numbers_are_cut_at_quantiles():
    numbers = np.random.default_rng(0).permutation(1280)
    rows = Rows(dense={"x": np.exp(numbers / 100)})
    assert cells_of(rows).of(rows.whole())[:, 0].tolist() == (numbers // 10).tolist()


def test_few_numbers_get_a_cell_each_however_rare():
    cells = cells_of(Rows(dense={"x": [0] * 1000 + [5, -1]}))
    assert cells.of(Rows(dense={"x": [-9, -1, 0, 2, 5, 9]}).whole())[:, 0].tolist() == [0, 0, 1, 1, 2, 2]


def test_rare_and_new_ids_share_a_cell():
    ids = np.repeat(np.arange(200), np.arange(200, 0, -1)).astype(np.uint64) + np.uint64(2**63)
    cells = cells_of(Rows(ids={"user": ids}))
    asked = Rows(ids={"user": [2**63, 2**63 + 126, 2**63 + 127, 5, 2**64 - 1]})
    assert cells.of(asked.whole())[:, 0].tolist() == [1, 127, 0, 0, 0]


def test_a_list_is_in_one_cell_that_of_its_rarest_frequent_id():
    cells = cells_of(Rows(lists={"tags": [[7, 7, 8], [7, 8, 9], [7]], "empty": [[], [], []]}))
    asked = Rows(lists={"tags": [[7], [8, 7], [9, 7, 9], [], [1], [1, 8]], "empty": [[9]] * 6})
    assert cells.of(asked.whole()).T.tolist() == [[1, 2, 3, 0, 0, 2], [4] * 6]


def test_a_number_that_is_also_binned_counts_once():
    rows = Rows(dense={"age": [1, 2]}, ids={"age_bin": [0, 1], "price_bin": [3, 3]})
    assert cells_of(rows).of(rows.whole()).tolist() == [[0, 3], [1, 3]]


def test_many_columns_get_fewer_cells_each():
    rows = Rows(dense={f"x{number}": np.arange(500) for number in range(64)})
    assert [column.count for column in cells_of(rows).columns] == [32] * 64
