import hashlib

from nacl import bindings

from mpips.federation.shared_keys.points import points_of


def test_a_key_goes_to_the_point_that_libsodium_converts_it_to():
    keys = [b"", b"7", b"someone@example.org", b"7"]
    edwards = [bindings.crypto_core_ed25519_from_uniform(hashlib.sha256(b"mpips key\0" + key).digest()) for key in keys]
    assert points_of(keys) == [bindings.crypto_sign_ed25519_pk_to_curve25519(point) for point in edwards]
