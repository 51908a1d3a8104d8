"""XXH64 with seed 0, for use inside kernels."""

import numpy as np

from mpips.kernels.jit import inline
from mpips.kernels.memory import address_of, load

# These constants, and the rotations and shifts below, are XXH64's.
_PRIME_1 = np.uint64(0x9E3779B185EBCA87)
_PRIME_2 = np.uint64(0xC2B2AE3D27D4EB4F)
_PRIME_3 = np.uint64(0x165667B19E3779F9)
_PRIME_4 = np.uint64(0x85EBCA77C2B2AE63)
_PRIME_5 = np.uint64(0x27D4EB2F165667C5)
_STRIPE_BYTES = 32
_WORD_BYTES = 8
_HALF_WORD_BYTES = 4

# Multiplying by one of these undoes a multiplication by that prime.
_INVERSE_1 = np.uint64(pow(int(_PRIME_1), -1, 2**64))
_INVERSE_2 = np.uint64(pow(int(_PRIME_2), -1, 2**64))
_INVERSE_3 = np.uint64(pow(int(_PRIME_3), -1, 2**64))

_ZERO = np.uint64(0)
_BEYOND_ASCII = np.uint64(0x8080808080808080)
_START_FOR_WORD = _PRIME_5 + np.uint64(_WORD_BYTES)


@inline
def _rotate_left(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))


@inline
def _round(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate_left(state + word * _PRIME_2, 31) * _PRIME_1


@inline
def _hash_stripes(address: int, stripes: int, like_word: np.ndarray) -> tuple[np.uint64, np.uint64]:
    """Return XXH64's state after so many stripes of four words, and the union of the words' bits."""
    bits = _ZERO
    lane_1 = _PRIME_1 + _PRIME_2
    lane_2 = _PRIME_2
    lane_3 = _ZERO
    lane_4 = _ZERO - _PRIME_1
    for _ in range(stripes):
        word_1 = load(like_word, address)
        word_2 = load(like_word, address + _WORD_BYTES)
        word_3 = load(like_word, address + 2 * _WORD_BYTES)
        word_4 = load(like_word, address + 3 * _WORD_BYTES)
        lane_1 = _round(lane_1, word_1)
        lane_2 = _round(lane_2, word_2)
        lane_3 = _round(lane_3, word_3)
        lane_4 = _round(lane_4, word_4)
        bits |= word_1 | word_2 | word_3 | word_4
        address += _STRIPE_BYTES
    state = _rotate_left(lane_1, 1) + _rotate_left(lane_2, 7) + _rotate_left(lane_3, 12) + _rotate_left(lane_4, 18)
    for lane in (lane_1, lane_2, lane_3, lane_4):
        state = (state ^ _round(_ZERO, lane)) * _PRIME_1 + _PRIME_4
    return state, bits


@inline
def _with_word(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate_left(state ^ _round(_ZERO, word), 27) * _PRIME_1 + _PRIME_4


@inline
def _avalanche(state: np.uint64) -> np.uint64:
    state = (state ^ (state >> np.uint64(33))) * _PRIME_2
    state = (state ^ (state >> np.uint64(29))) * _PRIME_3
    return state ^ (state >> np.uint64(32))


@inline
def hash_text(text: np.ndarray, start: int, stop: int, like_word: np.ndarray) -> tuple[np.uint64, bool]:
    """Return the XXH64 of `text[start:stop]`, with seed 0, on a little-endian machine, and whether it is ASCII.

    `like_word` is any array of uint64, and only tells `load` the type.
    """
    base = address_of(text)
    length = stop - start
    position = start
    state = _PRIME_5
    bits = _ZERO
    if length >= _STRIPE_BYTES:
        stripes = length // _STRIPE_BYTES
        state, bits = _hash_stripes(base + start, stripes, like_word)
        position += stripes * _STRIPE_BYTES
    state += np.uint64(length)
    while stop - position >= _WORD_BYTES:
        word = load(like_word, base + position)
        bits |= word
        state = _with_word(state, word)
        position += _WORD_BYTES
    if stop - position >= _HALF_WORD_BYTES:
        half_word = _ZERO
        for i in range(_HALF_WORD_BYTES):
            half_word |= np.uint64(load(text, base + position + i)) << np.uint64(8 * i)
        bits |= half_word
        state = _rotate_left(state ^ (half_word * _PRIME_1), 23) * _PRIME_2 + _PRIME_3
        position += _HALF_WORD_BYTES
    for i in range(position, stop):
        byte = np.uint64(load(text, base + i))
        bits |= byte
        state = _rotate_left(state ^ (byte * _PRIME_5), 11) * _PRIME_1
    return _avalanche(state), bool((bits & _BEYOND_ASCII) == _ZERO)


@inline
def hash_word(word: np.uint64) -> np.uint64:
    """Return the XXH64 of eight bytes, of which the first is the word's lowest."""
    return _avalanche(_with_word(_START_FOR_WORD, word))


@inline
def word_with_hash(hashed: np.uint64) -> np.uint64:
    """Undo `hash_word`, step by step. Each of its steps is one-to-one."""
    state = (hashed ^ (hashed >> np.uint64(32))) * _INVERSE_3
    state = (state ^ (state >> np.uint64(29)) ^ (state >> np.uint64(58))) * _INVERSE_2
    state ^= state >> np.uint64(33)
    state = _rotate_left((state - _PRIME_4) * _INVERSE_1, 64 - 27) ^ _START_FOR_WORD
    return _rotate_left(state * _INVERSE_1, 64 - 31) * _INVERSE_2
