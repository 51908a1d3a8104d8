"""Additive ElGamal on Ed25519, with libsodium's arithmetic.

With the base point G and the public key H, a number m is encrypted as the points (r G, r H + m G) for a random r.
Adding ciphertexts point by point adds their numbers.
"""

import functools
import math
import secrets
from collections.abc import Callable, Iterable, Sequence

POINT_BYTES = 32
CIPHERTEXT_BYTES = 2 * POINT_BYTES

Ciphertext = tuple[bytes, bytes]

_ORDER = 2**252 + 27742317777372353535851937790883648493
"""Of the base point."""
_NEUTRAL = (1).to_bytes(POINT_BYTES, "little")
ZERO: Ciphertext = (_NEUTRAL, _NEUTRAL)
"""The sum of no ciphertexts."""


class BadPoint(ValueError):
    """Bytes are not a point of the group, or a ciphertext does not hold a number in the expected range."""


class PrivateKey:
    """A fresh key. It serves one exchange, and is never saved."""

    def __init__(self) -> None:
        self._secret = _random_scalar()
        self.public_key = _times_base(self._secret)

    def encrypt(self, number: int) -> Ciphertext:
        """Knowing the secret, this needs only multiples of the base point, which are the fastest."""
        blinding = _random_scalar()
        return _times_base(blinding), _times_base(blinding * self._secret + number)

    def unmask(self, ciphertext: Ciphertext) -> bytes:
        """Return m G for the ciphertext's number m. `Logarithms` finds m."""
        mask, masked = ciphertext
        return _subtract(masked, _times(self._secret, mask))


class Logarithms:
    """Finds m from m G by baby steps and giant steps, for m from 0 to `largest`."""

    def __init__(self, largest: int, searches: int, idle: Callable[[], None]) -> None:
        """The table is sized so that building it costs as much as all `searches` do."""
        self._largest = largest
        self._stride = min(largest, math.isqrt(largest * searches)) + 1
        self._giant_step = _times_base(self._stride)
        self._small = {_NEUTRAL: 0}
        for number in range(1, self._stride):
            self._small[_times_base(number)] = number
            idle()

    def find(self, point: bytes) -> int:
        """Every search takes all its steps, so that its time does not tell the other party the number."""
        found = None
        for start in range(0, self._largest + 1, self._stride):
            if point in self._small:
                found = start + self._small[point]
            point = _subtract(point, self._giant_step)
        if found is None or found > self._largest:
            raise BadPoint
        return found


def add(ciphertexts: Iterable[Ciphertext]) -> Ciphertext:
    """There must be at least one ciphertext."""
    masks, masked = zip(*ciphertexts, strict=True)
    return _sum(masks), _sum(masked)


def subtract(first: Ciphertext, second: Ciphertext) -> Ciphertext:
    return _subtract(first[0], second[0]), _subtract(first[1], second[1])


def blind(ciphertext: Ciphertext, public_key: bytes) -> Ciphertext:
    """Add a fresh encryption of zero, so that the key's owner cannot tell which ciphertexts went into a sum."""
    blinding = _random_scalar()
    return add([ciphertext, (_times_base(blinding), _times(blinding, public_key))])


def to_bytes(ciphertexts: Iterable[Ciphertext]) -> bytes:
    return b"".join(mask + masked for mask, masked in ciphertexts)


def from_bytes(content: bytes) -> list[Ciphertext]:
    points = [content[start : start + POINT_BYTES] for start in range(0, len(content), POINT_BYTES)]
    return list(zip(points[::2], points[1::2], strict=True))


def _random_scalar() -> int:
    return 1 + secrets.randbelow(_ORDER - 1)


def _encoded(scalar: int) -> bytes:
    return (scalar % _ORDER).to_bytes(POINT_BYTES, "little")


def _times_base(scalar: int) -> bytes:
    from nacl.bindings import crypto_scalarmult_ed25519_base_noclamp

    return crypto_scalarmult_ed25519_base_noclamp(_encoded(scalar))


def _times(scalar: int, point: bytes) -> bytes:
    from nacl.bindings import crypto_scalarmult_ed25519_noclamp

    try:
        return crypto_scalarmult_ed25519_noclamp(_encoded(scalar), point)
    except RuntimeError:
        raise BadPoint from None


def _sum(points: Sequence[bytes]) -> bytes:
    from nacl.bindings import crypto_core_ed25519_add

    try:
        return functools.reduce(crypto_core_ed25519_add, points)
    except RuntimeError:
        raise BadPoint from None


def _subtract(first: bytes, second: bytes) -> bytes:
    from nacl.bindings import crypto_core_ed25519_sub

    try:
        return crypto_core_ed25519_sub(first, second)
    except RuntimeError:
        raise BadPoint from None
