"""Keeps an intersection in each party's data cache, so that a resume need not repeat it.

The parties must find out whether any of them has other keys than before, but a digest of its keys would let the others
test guesses at them. So each party draws a random alias for its keys, and keeps it for as long as they stay the same.
An intersection is kept under all parties' aliases.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter

from mpips.data.cache.folder import Cache, digest_of
from mpips.data.cache.party_keys import Keys
from mpips.federation import terms
from mpips.federation.channel import Channel

_ALIAS_BITS = 128
_ALIAS = TypeAdapter(NonNegativeInt)
_SHARED = "shared.npy"


@dataclass(frozen=True)
class _Alias:
    number: int


def kept_or_new(
    channel: Channel, keys: Keys, cache: Cache, purpose: str, intersect: Callable[[], np.ndarray]
) -> np.ndarray:
    """Return what `intersect` returns, or what it returned before, if all parties have kept that and have its keys.

    An alias serves one `purpose`, such as one part of one run, so it tells nothing about the keys of other runs.
    """
    own_name = digest_of(channel.party, purpose, keys.digest)
    alias = cache.value_for(f"alias-{own_name}", lambda: _Alias(secrets.randbits(_ALIAS_BITS)))["number"]
    aliases = channel.share("the alias of its keys", alias, _ALIAS)
    name = f"shared-{digest_of(own_name, aliases)}"

    kept = cache.find(name)
    if terms.unanimous(channel, "whether it has kept the shared keys", kept is not None):
        assert kept is not None
        return np.unpackbits(np.load(kept / _SHARED), count=len(keys)).view(bool)

    is_shared = intersect()

    def keep(folder: Path) -> None:
        np.save(folder / _SHARED, np.packbits(is_shared))

    cache.folder_for(name, keep)
    return is_shared
