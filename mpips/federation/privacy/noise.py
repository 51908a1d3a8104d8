"""The noise of the releases. It comes from SHAKE-256, keyed with the party's secret and with all of a release's inputs.

Two releases that shared their noise but not their inputs would give the difference of the inputs away exactly. So the
noise is the same only if the whole release is, and a release that is made again tells nothing new.
"""

import hashlib
import math
from collections.abc import Iterator

import numpy as np

_WORD = np.dtype("<u8")
_WORDS_PER_BLOCK = 1 << 16
_UNIFORM_BITS = 52
"""A float64 holds the middle of each of this many bits' steps exactly."""
_LENGTH_BYTES = 8


def derive_key(key: bytes, *inputs: bytes | str) -> bytes:
    """Return a key that depends on `key` and on every input, and tells nothing about any of them."""
    digest = hashlib.sha3_256()
    for part in (key, *inputs):
        content = part.encode() if isinstance(part, str) else part
        digest.update(len(content).to_bytes(_LENGTH_BYTES))
        digest.update(content)
    return digest.digest()


def key_for_labels(key: bytes, positive: np.ndarray) -> bytes:
    return derive_key(key, str(positive.shape), np.packbits(positive).tobytes())


def flip_chance(epsilon: float, label_count: int) -> float:
    """Return the chance with which each label is flipped. A row's labels share `epsilon` evenly."""
    odds = math.exp(-epsilon / label_count)
    return odds / (1 + odds)


def flip(positive: np.ndarray, epsilon: float, key: bytes) -> np.ndarray:
    """Return the labels under randomized response. `positive` is [labels, rows] of bool."""
    chance = flip_chance(epsilon, len(positive))
    key = derive_key(key_for_labels(key, positive), "flips", float(epsilon).hex())
    is_flipped = np.concatenate([block < chance for block in _uniform_blocks(key, positive.size)])
    return positive ^ is_flipped.reshape(positive.shape)


def add_gaussian(sums: np.ndarray, deviation: float, key: bytes) -> np.ndarray:
    """Return the integers `sums` with Gaussian noise, rounded to integers.

    The low bits of a float can tell which number the noise was added to. Here the noise is rounded first and added
    exactly. That equals rounding a noisy sum, so the guarantee of the Gaussian mechanism holds.
    """
    from scipy.special import ndtri

    key = derive_key(key, "sums", float(deviation).hex(), str(sums.shape), sums.astype("<i8").tobytes())
    uniform = np.concatenate(list(_uniform_blocks(key, sums.size)))
    noise = np.rint(deviation * ndtri(uniform)).astype(np.int64)
    return sums + noise.reshape(sums.shape)


def _uniform_blocks(key: bytes, count: int) -> Iterator[np.ndarray]:
    """Yield `count` uniform numbers strictly between 0 and 1, in at least one block."""
    for start in range(0, max(count, 1), _WORDS_PER_BLOCK):
        word_count = min(count - start, _WORDS_PER_BLOCK)
        stream = hashlib.shake_256(key + start.to_bytes(_LENGTH_BYTES))
        words = np.frombuffer(stream.digest(word_count * _WORD.itemsize), _WORD)
        steps = words >> np.uint64(8 * _WORD.itemsize - _UNIFORM_BITS)
        yield (steps + 0.5) / 2**_UNIFORM_BITS
