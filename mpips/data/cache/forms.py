"""The forms in which a file holds the words of a record. All but WHOLE take 4 bytes for a word of 8.

No form loses a bit: `pack` unpacks each code again, and reports the words that do not come back. A code means the same
in every file and refers to nothing else, so reading needs no dictionary, and a damaged code leads nowhere.
"""

import itertools

import numpy as np

from mpips.data.cache.logs import SMALL_LOGS
from mpips.data.columns.layout import WORD_BYTES
from mpips.kernels.digits import DIGITS, EACH_BYTE, decimal_digits, decimal_value
from mpips.kernels.hints import prefer_wide_vectors
from mpips.kernels.jit import inline, kernel
from mpips.kernels.memory import address_of
from mpips.kernels.pointers import pointer
from mpips.kernels.xxh64 import hash_word, word_with_hash
from mpips.schema import MISSING_ID

WHOLE = ord("w")
FLOAT32 = ord("f")
COUNT = ord("c")
"""The signed log1p of an integer, as that integer."""
INTEGER = ord("i")
"""An id or a list offset that fits an int32."""
HEX = ord("h")
"""The id of eight digits from 0 to f, as those digits. Click logs such as Criteo's and Avazu's spell ids so."""

_CODE_BYTES = 4

_MISSING_COUNT = 1
"""A count's code is twice its size, plus 1 if it is negative. That leaves this code over."""
_LOGS_BY_CODE = np.column_stack([SMALL_LOGS, -SMALL_LOGS]).ravel()
_LOGS_BY_CODE[_MISSING_COUNT] = np.nan
_LARGEST_LOG = 21.0
"""That of a count that fits an int32."""
_SQUARINGS = 12

_MISSING_ID = np.uint64(MISSING_ID)
_MISSING_INTEGER = -(2**31)
_MISSING_HEX = np.uint64(0xDB7ACE5F)
"""Any code would do that is no favorite with people. The digits that it would stand for must be kept whole."""

# Eight hex digits are worked on as the bytes of one word, the first digit in the lowest.
_LOW_HALVES = np.uint64(0x0F0F0F0F0F0F0F0F)
_FOLD_BITS = np.uint64(28)
"""Shifts the last four digits into the upper halves of the first four bytes."""
_LETTER_GAP = np.uint64(ord("a") - ord("9") - 1)

# The columns of a table of runs. A run is some consecutive words that have one form.
_FORM = 0
_WORDS = 1
_RUN_COLUMNS = 2


def packed_bytes(forms: str) -> int:
    """Return the size of a record whose words have these forms."""
    whole_words = forms.count(chr(WHOLE))
    return WORD_BYTES * whole_words + _CODE_BYTES * (len(forms) - whole_words)


def runs_of(forms: str) -> np.ndarray:
    """Return the table of runs for the kernels. It ends with a run of no words."""
    runs = [(ord(form), len(list(words))) for form, words in itertools.groupby(forms)]
    return np.array([*runs, (WHOLE, 0)], np.int64)


@inline
def _exp(x: float) -> float:
    """Return exp(x) to ten digits, up to _LARGEST_LOG. Unlike a call of the C library, this vectorizes."""
    small = x / 2**_SQUARINGS
    power = 1 + small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24))))
    for _ in range(_SQUARINGS):
        power *= power
    return power


@inline
def _code_of_log(log: float) -> int:
    size = int(_exp(min(_LARGEST_LOG, abs(log))) - 0.5)  # That is expm1, rounded.
    code = 2 * size + (1 if log < 0 else 0)
    return _MISSING_COUNT if np.isnan(log) else code


@inline
def _log_of_code(code: np.uint32) -> float:
    if code < len(_LOGS_BY_CODE):
        return _LOGS_BY_CODE[code]
    log = np.log1p(float(code >> 1))
    return -log if code & 1 else log


@inline
def _folded(digits: np.uint64) -> np.uint64:
    return digits | (digits >> _FOLD_BITS)


@inline
def _code_of_hash(id_: np.uint64) -> np.uint64:
    text = word_with_hash(id_)
    letters = (text >> np.uint64(6)) & EACH_BYTE
    digits = (text + np.uint64(9) * letters) & _LOW_HALVES
    return _MISSING_HEX if id_ == _MISSING_ID else _folded(digits)


@inline
def _hex_id_of_code(code: np.uint64) -> np.uint64:
    """Apply the id rule to a code's digits: without a letter or a leading zero, they are a plain integer."""
    digits = (code | (code << _FOLD_BITS)) & _LOW_HALVES
    letters = ((digits + np.uint64(6) * EACH_BYTE) >> np.uint64(4)) & EACH_BYTE
    hashed = hash_word(digits + np.uint64(ord("0")) * EACH_BYTE + _LETTER_GAP * letters)
    is_integer = (letters == 0) & ((digits & np.uint64(0xFF)) != 0)
    id_ = decimal_value(digits) if is_integer else hashed
    return _MISSING_ID if code == _MISSING_HEX else id_


@inline
def _pack_run(form: int, words: int, source: int, target: int) -> None:
    """A word that does not fit the form gets some code or other."""
    ids = pointer(np.uint64, source)
    numbers = pointer(np.float64, source)
    if form == HEX:
        for i in range(words):
            pointer(np.uint32, target)[i] = _code_of_hash(ids[i])
        for i in range(words):
            if ids[i] < np.uint64(10**DIGITS):
                pointer(np.uint32, target)[i] = _folded(decimal_digits(ids[i]))
    elif form == COUNT:
        for i in range(words):
            pointer(np.uint32, target)[i] = _code_of_log(numbers[i])
    elif form == FLOAT32:
        for i in range(words):
            pointer(np.float32, target)[i] = numbers[i]
    elif form == INTEGER:
        for i in range(words):
            pointer(np.int32, target)[i] = _MISSING_INTEGER if ids[i] == _MISSING_ID else np.int64(ids[i])
    else:
        for i in range(words):
            pointer(np.uint64, target)[i] = ids[i]


@inline
def _unpack_run(form: int, words: int, source: int, target: int) -> None:
    prefer_wide_vectors()
    ids = pointer(np.uint64, target)
    numbers = pointer(np.float64, target)
    if form == HEX:
        for i in range(words):
            ids[i] = _hex_id_of_code(np.uint64(pointer(np.uint32, source)[i]))
    elif form == COUNT:
        for i in range(words):
            numbers[i] = _log_of_code(pointer(np.uint32, source)[i])
    elif form == FLOAT32:
        for i in range(words):
            numbers[i] = pointer(np.float32, source)[i]
    elif form == INTEGER:
        for i in range(words):
            code = np.int64(pointer(np.int32, source)[i])
            ids[i] = _MISSING_ID if code == _MISSING_INTEGER else np.uint64(code)
    else:
        for i in range(words):
            ids[i] = pointer(np.uint64, source)[i]


@inline
def unpack_record(runs_address: int, source: int, target: int) -> None:
    """Write all words of the packed record at the address `source` to the address `target`."""
    while True:
        run = pointer(np.int64, runs_address)
        form = run[_FORM]
        words = run[_WORDS]
        if words == 0:
            return
        _unpack_run(form, words, source, target)
        source += words * (WORD_BYTES if form == WHOLE else _CODE_BYTES)
        target += words * WORD_BYTES
        runs_address += _RUN_COLUMNS * WORD_BYTES


@kernel
def pack(records: np.ndarray, runs: np.ndarray, out: np.ndarray, out_lost: np.ndarray) -> None:
    """Fill `out`, [rows, packed bytes]. In `out_lost`, set each word's bits that some row would not get back."""
    unpacked = np.empty(records.shape[1], np.uint64)
    for row in range(len(records)):
        packed = address_of(out) + row * out.shape[1]
        source = address_of(records) + row * records.shape[1] * WORD_BYTES
        target = packed
        for run in range(len(runs)):
            form = runs[run, _FORM]
            words = runs[run, _WORDS]
            _pack_run(form, words, source, target)
            source += words * WORD_BYTES
            target += words * (WORD_BYTES if form == WHOLE else _CODE_BYTES)
        unpack_record(address_of(runs), packed, address_of(unpacked))
        for word in range(len(unpacked)):
            out_lost[word] |= unpacked[word] ^ records[row, word]
