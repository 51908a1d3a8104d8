"""Keys as points of Curve25519, and their blinding."""

import hashlib
from collections.abc import Sequence

from mpips.federation.frames import KEY_BYTES

_PRIME = 2**255 - 19
_Y_MASK = 2**255 - 1
"""An encoded Edwards point is its y, with the sign of its x in the top bit."""


def points_of(keys: Sequence[bytes]) -> list[bytes]:
    """Hash keys to points, in the curve's Montgomery form.

    libsodium hashes to the Edwards form of the curve, but multiplies three times as fast in the Montgomery form, whose
    coordinate is (1 + y) / (1 - y).
    """
    from nacl.bindings import crypto_core_ed25519_from_uniform

    ys = []
    for key in keys:
        edwards = crypto_core_ed25519_from_uniform(hashlib.sha256(b"mpips key\0" + key).digest())
        ys.append(int.from_bytes(edwards, "little") & _Y_MASK)
    inverses = _inverses([1 - y for y in ys])
    return [((1 + y) * inverse % _PRIME).to_bytes(KEY_BYTES, "little") for y, inverse in zip(ys, inverses, strict=True)]


def _inverses(numbers: Sequence[int]) -> list[int]:
    """Invert many numbers with one inversion, of their product. An inversion costs as much as a hundred products."""
    products_before = []
    product = 1
    for number in numbers:
        products_before.append(product)
        product = product * number % _PRIME

    inverses = []
    inverse_of_product = pow(product, -1, _PRIME)
    for number, product_before in zip(reversed(numbers), reversed(products_before), strict=True):
        inverses.append(inverse_of_product * product_before % _PRIME)
        inverse_of_product = inverse_of_product * number % _PRIME
    return inverses[::-1]


def blinded(points: Sequence[bytes], secret: bytes) -> bytes:
    """Multiply each point by the secret, and join the results. Raise RuntimeError for a point of small order."""
    from nacl.bindings import crypto_scalarmult

    return b"".join([crypto_scalarmult(secret, point) for point in points])
