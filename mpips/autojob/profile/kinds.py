"""Tells numbers from ids, lists, timestamps and row keys, and says why. `judge` gives a column's verdict."""

import dataclasses
import re

import numpy as np

from mpips.autojob.profile import evidence, lists, lost_numbers
from mpips.autojob.profile.column import SampledColumn
from mpips.autojob.profile.header import declared_type
from mpips.autojob.profile.verdict import Verdict
from mpips.data.columns.names import listing, quoted

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "code", "zip", "zipcode", "postcode", "sku", "hash", "key", "index"}
_ENTITIES = {"user", "item", "movie", "product", "ad", "campaign", "customer", "session", "device", "ip", "app", "site"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created"}

_DATE = r"^(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d\d?:\d\d.*)?$"
_YEAR_FIRST = r"^\d{4}"
_LEADING_ZERO = r"^0\d"

# Shares of a column's present values.
_MIN_DATE_SHARE = 0.95
_MIN_LEADING_ZERO_SHARE = 0.01

# Unix times from 1989 to 2039, in seconds, milliseconds, microseconds or nanoseconds.
_EARLIEST_UNIX_TIME = 6e8
_LATEST_UNIX_TIME = 2.2e9
_TICKS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_MAX_TIME_RATIO = 1.1
"""Of the latest time to the earliest, in a column that is not named like a time."""

_MIN_ROWS_PER_DATE = 20
_LARGEST_AMOUNT = 1e11
_MAX_RANGE_PER_ROW = 1.5
"""Distinct whole numbers that lie closer together than this are taken for row numbers."""
_FEW_VALUES = 50
"""Whole numbers with no more distinct values than this can each have a bin, whether or not they are ids."""
_MAX_BINS = 65536
_LARGE_EFFECT = 4
"""Of a number's exact value, as a multiple of chance."""
_MIN_COMMON_SHARE = 0.5
"""A value that fills this share of a column is a case of its own, such as 0 for "nothing bought"."""


def judge(column: SampledColumn, labels: np.ndarray, bins: int, file_format: str) -> Verdict:
    """Return the verdict on a column. `labels` has a number or NaN for each sampled row."""
    verdict = _judge_values(column, labels, bins)
    verdict = _correct_for_format(verdict, column, file_format)
    if verdict.roles == ("dense", "binned"):
        verdict = dataclasses.replace(verdict, smooth=_is_smooth(column, bins))
    if verdict.is_numeric and column.scanned.errors:
        warning = f"has a spreadsheet's errors among its numbers: {listing(sorted(column.scanned.errors))}."
        return dataclasses.replace(verdict, warning=f"{warning} They are taken as missing.")
    return verdict


def _judge_values(column: SampledColumn, labels: np.ndarray, bins: int) -> Verdict:
    if column.scanned.has_weights:
        return Verdict(("lists",), "ids with weights")
    if max(column.scanned.lengths, default=0) > 1:
        return lists.judge_typed_lists(column)
    if column.distinct == 0:
        return Verdict(("ignore",), "always empty")
    if column.distinct == 1 and column.present.all():
        return Verdict(("ignore",), f"always {quoted(column.present_text[0].as_py())}")
    declared = declared_type(column.name)
    if declared == "token":
        return _as_ids(column, "ids, as the header says")
    if declared in ("token_seq", "float_seq"):
        return lists.judge_declared_lists(column, of_numbers=declared == "float_seq")
    if _is_text(column):
        return _judge_text(column)
    return _judge_numbers(column, labels, bins)


def _correct_for_format(verdict: Verdict, column: SampledColumn, file_format: str) -> Verdict:
    """Apply what some formats say about a column, where its values alone leave it open."""
    if file_format == "criteo":
        holds_ids = column.name.startswith("C")
        if not holds_ids and not verdict.is_ignored:
            return Verdict(("dense", "binned"), "counts, as is usual in the format criteo")
    elif file_format in ("slot", "slot_value_first", "multislot"):
        holds_ids = not column.scanned.has_fractions
    else:
        return verdict
    if holds_ids and verdict.is_numeric:
        return Verdict(("sparse",), f"ids, as is usual in the format {file_format}; {column.distinct:,} distinct")
    return verdict


def _is_smooth(column: SampledColumn, bins: int) -> bool:
    """Return whether a column has more values than bins, and none that is common. A missing value counts as one."""
    _, counts = np.unique(column.ids, return_counts=True)
    return column.distinct > bins and counts.max() < _MIN_COMMON_SHARE * len(column.ids)


def _is_text(column: SampledColumn) -> bool:
    """Return whether a column holds text, as opposed to many numbers and a few words for "no value"."""
    words = column.scanned.words
    if not words:
        return False
    if not column.scanned.missing_markers:
        return True
    if words == column.scanned.errors:
        return bool(np.isnan(column.numbers).all())
    enough_numbers = 5 * len(words) + 10
    return column.distinct < enough_numbers


def _as_ids(column: SampledColumn, reason: str, warning: str | None = None) -> Verdict:
    if column.could_be_key:
        return Verdict(("key",), "different in every row, so there is nothing to learn from it", warning=warning)
    return Verdict(("sparse",), f"{reason}; {column.distinct:,} distinct", warning=warning)


def _never_falls(values: np.ndarray) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def _last_time(times: np.ndarray) -> str | float | None:
    """Return the last time if the times are in order, and otherwise None."""
    return times[-1].item() if _never_falls(times) else None


def _judge_text(column: SampledColumn) -> Verdict:
    if column.share_matching(_DATE) > _MIN_DATE_SHARE:
        return _judge_dates(column)
    warning = lost_numbers.formatting_warning(column)
    if warning is None:
        verdict = lists.judge_text_lists(column)
        if verdict is not None:
            return verdict
        if not _is_named_like_id(column.name):
            warning = lost_numbers.stray_text_warning(column)
    return _as_ids(column, "text", warning=warning)


def _judge_dates(column: SampledColumn) -> Verdict:
    last_time = None
    if column.share_matching(_YEAR_FIRST) == 1:  # Only then is the order of the texts the order of the dates.
        last_time = _last_time(np.asarray(column.present_text.to_pylist()))
    dates_recur = len(column.present_text) >= _MIN_ROWS_PER_DATE * column.distinct
    if last_time is None and dates_recur:
        return _as_ids(column, "a timestamp with few values, each taken as an id")
    reason = "a timestamp, whose values will not come again. Add its hour or weekday to the data to use those"
    return Verdict(("ignore",), reason, last_time=last_time)


def _judge_numbers(column: SampledColumn, labels: np.ndarray, bins: int) -> Verdict:
    numbers = column.numbers[~np.isnan(column.numbers)]
    if _holds_unix_times(column.name, numbers):
        return Verdict(("binned",), "a timestamp; later times share the last bin", last_time=_last_time(numbers))
    if column.distinct <= 2:
        return _as_ids(column, "a flag")

    reason = f"numbers from {numbers.min():.6g} to {numbers.max():.6g}"
    if column.scanned.missing_markers:
        reason += f"; {listing(column.scanned.missing_markers)} taken as missing"
    if column.scanned.has_fractions or declared_type(column.name) == "float":
        return Verdict(("dense", "binned"), reason)

    if _is_named_like_id(column.name):
        return _as_ids(column, "whole numbers, named like an id")
    if column.share_matching(_LEADING_ZERO) > _MIN_LEADING_ZERO_SHARE:
        return _as_ids(column, "digits with leading zeros")
    if np.median(np.abs(numbers)) > _LARGEST_AMOUNT:
        return _as_ids(column, "whole numbers too large to be amounts")
    if column.could_be_key and _could_be_row_numbers(numbers):
        return Verdict(("key",), "numbers the rows")
    return _judge_by_labels(column, labels, bins, reason)


def _judge_by_labels(column: SampledColumn, labels: np.ndarray, bins: int, reason: str) -> Verdict:
    """Judge whole numbers that could be amounts or ids. `reason` describes them as amounts."""
    usable = ~np.isnan(column.numbers + labels)
    numbers = column.numbers[usable]
    labels = labels[usable]
    effect = evidence.exact_value_effect(numbers, labels, bins) if usable.any() else None
    if effect is None:
        return Verdict(("dense", "binned"), reason)

    could_be_ids = column.distinct > _FEW_VALUES and np.nanmedian(column.numbers) != 0
    if could_be_ids and not evidence.neighbors_agree(numbers, labels):
        return _as_ids(column, "whole numbers whose order says nothing about the label")
    own_bins = min(2 * column.distinct, _MAX_BINS)
    return Verdict(("dense", "binned"), reason, bins=own_bins, spiky=effect >= _LARGE_EFFECT)


def _could_be_row_numbers(numbers: np.ndarray) -> bool:
    return _never_falls(numbers) or numbers.max() - numbers.min() < _MAX_RANGE_PER_ROW * len(numbers)


def _holds_unix_times(name: str, numbers: np.ndarray) -> bool:
    low = numbers.min()
    high = numbers.max()
    in_range = any(_EARLIEST_UNIX_TIME * unit < low and high < _LATEST_UNIX_TIME * unit for unit in _TICKS_PER_SECOND)
    if not in_range or _is_named_like_id(name):
        return False
    named_like_time = any(word in _TIME_WORDS for word in words_in(name))
    return named_like_time or high < _MAX_TIME_RATIO * low


def _is_named_like_id(name: str) -> bool:
    """Return whether a name is like "shop_id", "zipCode", "user" or "userid"."""
    words = words_in(name)
    if not words:
        return False
    last_word = words[-1]
    if last_word in _ID_WORDS:
        return True
    if len(words) == 1 and last_word in _ENTITIES:
        return True
    return last_word in {f"{entity}id" for entity in (*_ENTITIES, "row")}


def words_in(name: str) -> list[str]:
    """Split a name in snake case or camel case into lowercase words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[a-z]+", spaced.lower())
