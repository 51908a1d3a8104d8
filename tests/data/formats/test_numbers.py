"""The float parser, against Python's own."""

import math
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mpips.data.formats.cells import Text
from mpips.data.formats.numbers import NumberRule, detect_decimal
from tests.data.loading import quick


@quick(300)
@given(st.lists(st.floats().map(repr) | st.text("+-.0123456789eE", min_size=1, max_size=25) | st.integers().map(str)))
@example(["9007199254740993", "1e23", "1e-400", "1e999", "0e99999999999999999999", "1.", ".5", "1e", "1e+", "+1e-30"])
def test_numbers_are_correctly_rounded_or_refused(texts):
    numbers, bad = NumberRule((), ".")(Text.of(texts))
    for place, text in enumerate(texts):
        usable = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) and abs(float(text)) <= 3.4e38
        assert (place not in bad) == bool(usable), text
        assert numbers[place] == float(text) if usable else math.isnan(numbers[place])


def test_short_integers_are_told_from_their_neighbors_in_ascii():
    texts = ["", *("9081726354"[:length] for length in range(1, 11)), "007", "0"]
    others = ["12345678"[:place] + mark + "12345678"[place + 1 :] for place in range(8) for mark in "/:?@ \x00"]
    others += ["1\u00b9", "\u0130"]
    numbers, bad = NumberRule((), ".")(Text.of([*texts, *others, "", "7"]))
    assert bad.tolist() == list(range(len(texts), len(texts) + len(others)))
    assert numbers[1 : len(texts)].tolist() == [float(text) for text in texts[1:]]
    assert math.isnan(numbers[0])
    assert math.isnan(numbers[-2])
    assert numbers[-1] == 7


@pytest.mark.parametrize(
    ("samples", "mark"),
    [(["1", "12,5"], ","), (["1,234"], "."), (["0,234"], ","), (["1,234", "3,5"], ","), (["3,5", "2.5"], ".")],
)
def test_a_decimal_comma_needs_proof(samples, mark):
    assert detect_decimal(samples) == mark
