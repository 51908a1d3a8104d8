"""Eight decimal digits as the bytes of one word. The first digit is in the lowest byte, as when text is loaded."""

import numpy as np

from mpips.kernels.jit import inline

DIGITS = 8
EACH_BYTE = np.uint64(0x0101010101010101)


@inline
def decimal_digits(value: np.uint64) -> np.uint64:
    digits = np.uint64(0)
    rest = np.uint32(value)
    for _ in range(DIGITS):
        tens = np.uint32(rest // np.uint32(10))
        digits = (digits << np.uint64(8)) | np.uint64(rest - tens * np.uint32(10))
        rest = tens
    return digits


@inline
def decimal_value(digits: np.uint64) -> np.uint64:
    """Join neighboring digits into pairs, the pairs into fours, and those into the number."""
    pairs = (digits * np.uint64(10) + (digits >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
    fours = pairs * np.uint64(100) + (pairs >> np.uint64(16))
    return (fours & np.uint64(0xFFFF)) * np.uint64(10_000) + ((fours >> np.uint64(32)) & np.uint64(0xFFFF))
