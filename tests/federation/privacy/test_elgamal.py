import pytest

from mpips.federation.privacy import elgamal


@pytest.mark.parametrize("searches", [0, 1, 1000])
def test_sums_of_ciphertexts_decrypt_to_sums(searches):
    key = elgamal.PrivateKey()
    logarithms = elgamal.Logarithms(30, searches, idle=lambda: None)
    ones = [key.encrypt(1) for _ in range(31)]
    for count in range(31):
        ciphertext = elgamal.blind(elgamal.add([elgamal.ZERO, key.encrypt(0), *ones[:count]]), key.public_key)
        assert logarithms.find(key.unmask(ciphertext)) == count
    with pytest.raises(elgamal.BadPoint):
        logarithms.find(key.unmask(elgamal.add(ones)))


def test_no_two_ciphertexts_of_a_number_share_a_point():
    key = elgamal.PrivateKey()
    first = key.encrypt(1)
    ciphertexts = [first, key.encrypt(1), elgamal.blind(first, key.public_key), elgamal.blind(first, key.public_key)]
    assert len({point for ciphertext in ciphertexts for point in ciphertext}) == 8
