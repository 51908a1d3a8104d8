"""The compiled part of the id rule: reads integers, hashes other text, and finds what may need another spelling."""

import numpy as np

from mpips.data.formats.values.spellings import EXACT_FLOAT64, SHORT_FRACTION_BYTES
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import address_of, load
from mpips.kernels.xxh64 import hash_text
from mpips.schema import MISSING_ID

_MISSING = np.uint64(MISSING_ID)

_WORD_BYTES = 8

_SPACE = ord(" ")
_MINUS = ord("-")
_POINT = ord(".")
_DIGIT_ZERO = ord("0")
_DIGIT_NINE = ord("9")
_COMMA = ord(",")
_COLON = ord(":")
_SLASH = ord("/")
_LOWER_E = ord("e")
_UPPER_E = ord("E")
_LOWER_F = ord("f")
_LOWER_T = ord("t")
_LOWER_CASE_BIT = 0x20
_ISO_DATE_BYTES = len("2024-03-01")
_SHORTEST_DATE = len("1/2/24")
_LONGEST_DATE = len("30 September 2024")
_SHORTEST_WORDED_DATE = len("May 1, 2024")
_EXPONENT_BYTES = len("e+005")
_SHORTEST_JAVA_NUMBER = len("1.0E7")
_EXACT_DIGITS = len(str(EXACT_FLOAT64)) - 1

_ZERO = np.uint64(0)
_TEN = np.uint64(10)
_MOST_DIGITS = len(str(2**64 - 1))
_TENTH_OF_LARGEST = np.uint64((2**64 - 1) // 10)
_LAST_DIGIT_OF_LARGEST = np.uint64((2**64 - 1) % 10)
_LARGEST_NEGATED = np.uint64(2**63)


@inline
def _has_letter(word: np.uint64) -> bool:
    """Return whether any of eight bytes is above "?", as letters are and digits are not."""
    return bool(word & np.uint64(0xC0C0C0C0C0C0C0C0))


@inline
def _has_punctuation(word: np.uint64) -> bool:
    """Return whether any of eight bytes is a blank, sign, point, comma or slash, or the third is a colon."""
    low_marks = ~(word | (word >> np.uint64(2))) & np.uint64(0x1010101010101010)
    third_byte = (word >> np.uint64(16)) & np.uint64(0xFF)
    return bool((low_marks != _ZERO) | (third_byte == np.uint64(_COLON)))


@inline
def _may_have_month(text: np.ndarray, start: int, stop: int) -> bool:
    """Return whether a blank follows the first eight or nine bytes, as it does the longest names of months."""
    if stop - start < len("November 1, 2024"):
        return False
    base = address_of(text) + start
    return bool(load(text, base + len("November")) == _SPACE or load(text, base + len("September")) == _SPACE)


@inline
def _before_zero_fraction(text: np.ndarray, start: int, stop: int) -> int:
    """Return the position of a point that only zeros follow, or else `stop`."""
    base = address_of(text)
    position = stop - 1
    while position > start and load(text, base + position) == _DIGIT_ZERO:
        position -= 1
    if position > start and load(text, base + position) == _POINT:
        return position
    return stop


@inline
def _may_be_date(text: np.ndarray, start: int, stop: int) -> bool:
    """Return whether text that starts with a digit has the marks of a date. A plain ISO date needs no closer look."""
    base = address_of(text)
    length = stop - start
    if not _SHORTEST_DATE <= length <= _LONGEST_DATE:
        return False
    marks = 0
    first_mark = stop
    for position in range(stop - 1, start, -1):
        byte = load(text, base + position)
        if byte == _SPACE or _MINUS <= byte <= _SLASH:
            marks += 1
            first_mark = position
    if marks != 2:
        return False
    if first_mark - start == len("2024"):
        return bool(length < _ISO_DATE_BYTES or load(text, base + first_mark) == _SLASH)
    return first_mark - start <= len("31")


@inline
def _may_be_respelled(text: np.ndarray, start: int, stop: int, mark: int) -> bool:
    """Return True for all ASCII text that `respelled` changes, for ambiguous dates and short fractions, and for
    little else. The text is not empty.
    """
    base = address_of(text)
    length = stop - start
    first = load(text, base + start)
    if first != _MINUS and not _DIGIT_ZERO <= first <= _DIGIT_NINE:
        if length >= _SHORTEST_WORDED_DATE:
            for position in range(start + len("May 1"), min(stop - 2, start + len("September 30,"))):
                if load(text, base + position) == _COMMA:
                    return bool(_DIGIT_ZERO <= load(text, base + position - 1) <= _DIGIT_NINE)
        starts_as_boolean = (first | _LOWER_CASE_BIT) == _LOWER_T or (first | _LOWER_CASE_BIT) == _LOWER_F
        ends_as_boolean = (load(text, base + stop - 1) | _LOWER_CASE_BIT) == _LOWER_E
        return bool(length <= len("false") and starts_as_boolean and ends_as_boolean)
    has_exponent = False
    has_mark = False
    points = 0
    for position in range(start, stop):
        byte = load(text, base + position)
        if byte == _COLON or (byte == _COMMA and mark == _COMMA):
            return True
        has_mark |= byte < _DIGIT_ZERO
        has_exponent |= (byte | _LOWER_CASE_BIT) == _LOWER_E and stop - position <= _EXPONENT_BYTES
        points += byte == _POINT
    if not has_mark:
        return False
    return has_exponent or (points == 1 and length <= SHORT_FRACTION_BYTES) or _may_be_date(text, start, stop)


@inline
def _plain_integer(text: np.ndarray, start: int, stop: int) -> tuple[bool, np.uint64]:
    """Return whether the text is a plain integer, and if so its value modulo 2**64.

    A plain integer lies in [-2**63, 2**64). It has no plus sign or leading zero, is not "-0", and may end in ".0".
    """
    if stop - start > 2 and text[stop - 2] == _POINT and text[stop - 1] == _DIGIT_ZERO:
        stop -= 2
    negative = start < stop and text[start] == _MINUS
    if negative:
        start += 1
    if not 0 < stop - start <= _MOST_DIGITS:
        return False, _ZERO
    if text[start] == _DIGIT_ZERO and (negative or stop - start > 1):
        return False, _ZERO
    value = _ZERO
    for position in range(start, stop):
        digit = np.uint64(text[position]) - np.uint64(_DIGIT_ZERO)
        if digit >= _TEN:
            return False, _ZERO
        if value > _TENTH_OF_LARGEST or (value == _TENTH_OF_LARGEST and digit > _LAST_DIGIT_OF_LARGEST):
            return False, _ZERO
        value = value * _TEN + digit
    if negative:
        return bool(value <= _LARGEST_NEGATED), _ZERO - value
    return True, value


@kernel
def java_integers(text: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    """Write the value of each exact integer of the form 1.2345671E7, and 0 for any other span.

    Spark writes whole columns of ids like this, which `respelled` would take a hundred times as long to read.
    """
    for i in range(len(spans)):
        start = spans[i, 0]
        stop = spans[i, 1]
        out[i] = 0
        if stop - start < _SHORTEST_JAVA_NUMBER or text[start + 1] != _POINT:
            continue
        e = stop - 2 if text[stop - 2] == _UPPER_E else stop - 3
        has_power, power = _plain_integer(text, e + 1, stop)
        if text[e] != _UPPER_E or not has_power or power >= np.uint64(_EXACT_DIGITS):
            continue
        zeros = np.int64(power) - (e - start - 2)
        if zeros < 0:
            continue
        value = 0
        all_digits = True
        for position in range(start, e):
            if position != start + 1:
                all_digits &= _DIGIT_ZERO <= text[position] <= _DIGIT_NINE
                value = value * 10 + (int(text[position]) - _DIGIT_ZERO)
        if all_digits:
            out[i] = value * 10**zeros


@kernel
def text_ids(
    text: np.ndarray,
    spans: np.ndarray,
    marker_ids: np.ndarray,
    longest_marker: int,
    mark: int,
    out: np.ndarray,
    out_odd: np.ndarray,
    out_wide: np.ndarray,
) -> tuple[int, int]:
    """Write each span's id. A span of at most `longest_marker` bytes with one of `marker_ids` is missing.

    `mark` is the decimal mark under rule 2, and 0 under rule 1. Under rule 2, `out_odd` gets the positions of the spans
    that may need respelling, and `out_wide` those of the other spans that are not ASCII. Both counts are returned.
    """
    odd_count = 0
    wide_count = 0
    for i in range(len(spans)):
        start = spans[i, 0]
        stop = spans[i, 1]
        is_short = stop - start < _WORD_BYTES
        word = _ZERO if is_short else load(out, address_of(text) + start)
        is_integer = False
        is_odd = False
        value = _ZERO
        # One test for letters spares a hex id the loop over digits, whose end the processor cannot predict.
        if not _has_letter(word):
            is_integer, value = _plain_integer(text, start, stop)
            if mark and (not is_integer or stop - start > _EXACT_DIGITS):
                point = _before_zero_fraction(text, start, stop)
                if point < stop:
                    is_integer, value = _plain_integer(text, start, point)
                    is_integer &= _before_zero_fraction(text, start, point) == point  # Not the version 1.0.0.
                    is_odd = not is_integer or point - start > _EXACT_DIGITS
                    if not is_odd:
                        stop = point
                elif not is_integer and start < stop:
                    is_odd = _may_be_respelled(text, start, stop, mark)
        elif mark and (_has_punctuation(word) or _may_have_month(text, start, stop)):
            is_odd = _may_be_respelled(text, start, stop, mark)
        if is_odd:
            out_odd[odd_count] = i
            odd_count += 1
        if not is_integer:
            value, is_ascii = hash_text(text, start, stop, out)
            if not is_ascii and mark and not is_odd:
                out_wide[wide_count] = i
                wide_count += 1
        if 0 < stop - start <= longest_marker:
            for marker in range(len(marker_ids)):
                if value == marker_ids[marker]:
                    value = _MISSING
        out[i] = value
    return odd_count, wide_count
