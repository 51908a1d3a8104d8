"""Reads numbers from text, correctly rounded, and says which values are not numbers.

pyarrow's cast converts the numbers that are hard to round. It cannot read a column by itself: it fails as a whole on
one empty field, marker or word, without saying where, and knows no decimal comma. So a kernel checks each value's
syntax. The kernel converts short numbers on the way, which is faster than packing them for pyarrow: see
benchmarks/parsers.py.
"""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpips.data.columns.labels import TRUTH_WORDS
from mpips.data.columns.names import quoted
from mpips.data.formats.cells import Text, Typed, Values, to_numpy
from mpips.data.formats.ids import MISSING, IdRule
from mpips.kernels.digits import DIGITS, EACH_BYTE, decimal_value
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import address_of
from mpips.kernels.pointers import pointer
from mpips.schema import LARGEST_NUMBER

# What `_parse` says of a value.
_CONVERTED = 0
_HARD_TO_ROUND = 1
_NOT_A_NUMBER = 2

# float64 holds every mantissa below this limit exactly, and every power of ten up to this power.
_MANTISSA_LIMIT = 1 << 53
_LARGEST_EXACT_POWER = 22
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_LARGEST_EXACT_POWER + 1)])
_EXPONENT_LIMIT = 1 << 40
"""Keeps an exponent of any length from overflowing."""

_NAN_OR_ZERO = np.array([np.nan, 0.0])

_PLUS = ord("+")
_MINUS = ord("-")
_DIGIT_ZERO = ord("0")
_DIGIT_NINE = ord("9")
_LOWER_E = ord("e")
_UPPER_E = ord("E")

_WITH_POINT = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_WITH_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMERIC_MARKER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


@inline
def _short_integer(word: np.uint64, length: int) -> tuple[bool, np.uint64]:
    """Return whether the first `length` of eight bytes are all digits, and if so their value.

    It has no branch, since the processor cannot predict a number's length.
    """
    half_shift = np.uint64(4 * (DIGITS - length))  # A single shift by all 64 bits would be undefined.
    digits = (word ^ (np.uint64(_DIGIT_ZERO) * EACH_BYTE)) << half_shift << half_shift
    above_nine = (digits | (digits + np.uint64(6) * EACH_BYTE)) & (np.uint64(0xF0) * EACH_BYTE)
    return bool(above_nine == 0), decimal_value(digits)


@kernel
def _parse(text: np.ndarray, spans: np.ndarray, mark: int, out: np.ndarray, out_states: np.ndarray) -> None:
    """Check each span's syntax, and convert it if one product or quotient of exact numbers gives the result.

    An empty span, and a span that is not converted, gets NaN. The loops are written out, since a helper that is given
    `text` would cost each value a reference count.
    """
    for i in range(len(spans)):
        position = spans[i, 0]
        stop = spans[i, 1]
        out_states[i] = _CONVERTED
        if stop - position <= DIGITS and position + DIGITS <= len(text):
            is_integer, integer = _short_integer(pointer(np.uint64, address_of(text) + position)[0], stop - position)
            if is_integer:
                out[i] = np.int64(integer) + _NAN_OR_ZERO[np.uint64(position < stop)]
                continue

        out[i] = np.nan
        if position == stop:
            continue

        negative = text[position] == _MINUS
        if negative or text[position] == _PLUS:
            position += 1

        # The value is mantissa * 10**power.
        mantissa = 0
        power = 0
        digits = 0
        after_mark = False
        while position < stop:
            if _DIGIT_ZERO <= text[position] <= _DIGIT_NINE:
                mantissa = min(mantissa * 10 + (int(text[position]) - _DIGIT_ZERO), _MANTISSA_LIMIT)
                digits += 1
                if after_mark:
                    power -= 1
            elif text[position] == mark and not after_mark:
                after_mark = True
            else:
                break
            position += 1

        if position + 1 < stop and (text[position] == _UPPER_E or text[position] == _LOWER_E):
            position += 1
            exponent_sign = -1 if text[position] == _MINUS else 1
            # A sign that nothing follows stays unread, which makes the value not a number.
            if position + 1 < stop and (text[position] == _MINUS or text[position] == _PLUS):
                position += 1
            exponent = 0
            while position < stop and _DIGIT_ZERO <= text[position] <= _DIGIT_NINE:
                exponent = min(exponent * 10 + (int(text[position]) - _DIGIT_ZERO), _EXPONENT_LIMIT)
                position += 1
            power += exponent_sign * exponent

        if position < stop or digits == 0:
            out_states[i] = _NOT_A_NUMBER
        elif mantissa == _MANTISSA_LIMIT or abs(power) > _LARGEST_EXACT_POWER:
            out_states[i] = _HARD_TO_ROUND
        else:
            value = mantissa * _POWERS_OF_TEN[power] if power >= 0 else mantissa / _POWERS_OF_TEN[-power]
            # Unlike negation, subtraction reads "-0" as 0.0.
            out[i] = 0.0 - value if negative else value


def detect_decimal(samples: Iterable[str]) -> str:
    """Return the decimal mark: a comma if some number can be read in no other way and no number has a point.

    "1,234" alone proves nothing, since its comma may separate thousands.
    """
    mark = "."
    for text in samples:
        if _WITH_POINT.fullmatch(text):
            return "."
        if _WITH_COMMA.fullmatch(text) and not _WITH_THOUSANDS_COMMA.fullmatch(text):
            mark = ","
    return mark


def _truth_by_id() -> dict[np.uint64, float]:
    """Return the number that each truth word stands for, by the word's id in lower, upper and title case."""
    truths = {}
    for word, truth in TRUTH_WORDS.items():
        for spelling in (word, word.upper(), word.title()):
            truths[spelling] = truth
    ids = IdRule()(Text.of(list(truths)))
    return dict(zip(ids, truths.values(), strict=True))


class NumberRule:
    """Turns values into float64, with NaN for missing. True and yes are 1; false and no are 0."""

    def __init__(self, markers: tuple[str, ...], decimal: str) -> None:
        self.decimal = decimal
        self._id_rule = IdRule(markers)
        self._numeric_markers = [float(marker) for marker in markers if _NUMERIC_MARKER.fullmatch(marker)]
        self._truth_by_id = _truth_by_id()

    def __call__(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers, and the positions of the values that are not usable numbers. Such values read as NaN."""
        if isinstance(values, Typed):
            # Adding 0.0 makes floats of integers, and 0.0 of -0.0.
            numbers = np.where(values.missing, np.nan, values.values + 0.0)
            is_bad = np.zeros(len(values), bool)
        else:
            numbers, is_bad = self._of_text(values)
        if self._numeric_markers:
            numbers[np.isin(numbers, self._numeric_markers)] = np.nan
        huge = np.flatnonzero(np.abs(numbers) > LARGEST_NUMBER)
        if len(huge):
            numbers[huge] = np.nan
            is_bad[huge] = self._id_rule(values.take(huge)) != MISSING
        return numbers, np.flatnonzero(is_bad)

    def _of_text(self, text: Text) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers, and for each value whether it is none of a number, a marker and a truth word."""
        numbers = np.empty(len(text))
        states = np.empty(len(text), np.uint8)
        _parse(text.buffer, text.spans, ord(self.decimal), numbers, states)

        hard = np.flatnonzero(states == _HARD_TO_ROUND)
        if len(hard):
            numbers[hard] = self._cast_with_arrow(text.take(hard))

        is_bad = states == _NOT_A_NUMBER
        words = np.flatnonzero(is_bad)
        if len(words):
            ids = self._id_rule(text.take(words))
            is_bad[words[ids == MISSING]] = False
            for truth_id, truth in self._truth_by_id.items():
                matching = words[ids == truth_id]
                numbers[matching] = truth
                is_bad[matching] = False
        return numbers, is_bad

    def _cast_with_arrow(self, text: Text) -> np.ndarray:
        """Convert values whose syntax is known to be right."""
        strings = text.to_arrow()
        if self.decimal == ",":
            strings = pc.replace_substring(strings, ",", ".")
        # Adding 0.0 makes 0.0 of -0.0.
        return to_numpy(strings.cast(pa.float64()), np.float64) + 0.0

    def advice_on_mark(self, text: str) -> str:
        """Return the words to follow "is not a number" if another decimal mark would make `text` one, or else ""."""
        if not re.fullmatch(r"[-+]?\d*[.,]\d+", text):
            return ""
        mark = "," if "," in text else "."
        return (
            f' with the decimal mark "{self.decimal}". Set data.decimal = "{mark}" '
            "if that is the mark, or save the file without thousands separators."
        )

    def complaint(self, text: str) -> str:
        """Return why `text` is not a usable number, and what could make it usable."""
        too_large = rf"[-+]?(inf|infinity|[\d{self.decimal}]+e\+?\d+|\d{{39,}}.*)"
        if re.fullmatch(too_large, text, re.IGNORECASE):
            return f"{quoted(text)} is beyond ±{LARGEST_NUMBER}. List it in data.missing if it stands for no value."
        if advice := self.advice_on_mark(text):
            return f"{quoted(text)} is not a number{advice}"
        # A spreadsheet's errors, such as #DIV/0!, may have digits too.
        if re.search(r"\d", text) and not text.startswith("#"):
            return f"{quoted(text)} is not a number. Save numbers with no units or thousands separators."
        return f"{quoted(text)} is not a number. List it in data.missing if it stands for no value."
