"""Private set intersection, by Diffie-Hellman on Curve25519.

A key is hashed to a point. Each side blinds its own points, by multiplying them by a fresh secret number, and then
blinds the other side's points too. Equal keys end as equal points, and a point that was multiplied by an unknown number
tells nothing about its key. Only the party with the label compares points. It then marks, in each other party's
shuffled list, the keys that all parties have.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import numpy as np

from mpips.data.cache.folder import Cache
from mpips.data.cache.party_keys import Keys
from mpips.federation.channel import Channel
from mpips.federation.frames import KEY_BYTES, KEYS_PER_FRAME, FrameKind, Peer
from mpips.federation.progress import show_progress
from mpips.federation.shared_keys import points
from mpips.federation.shared_keys.marks import receive_marks, send_marks
from mpips.federation.shared_keys.matching import ABSENT, PointList, positions_in
from mpips.federation.threads import ChannelThreads

_SHUFFLE_SEED_BITS = 128
_WORK = "Finding the shared keys"


def intersect(channel: Channel, label_party: str, keys: Keys, counts: Mapping[str, int], cache: Cache) -> np.ndarray:
    """Return, for each of this party's keys, whether all parties have it. All parties call this together.

    `counts` has each party's number of keys. The party with the label puts temporary files in its `cache`.
    """
    shuffle = np.random.default_rng(secrets.randbits(_SHUFFLE_SEED_BITS)).permutation(len(keys))
    with ChannelThreads(channel) as threads:
        exchange = _Exchange(channel, threads, keys, shuffle, counts)
        if channel.party == label_party:
            with cache.scratch() as folder:
                positions_by_peer = exchange.compare_keys(folder)
            marks = _mark_shared(channel, positions_by_peer, counts)
        else:
            exchange.offer_keys()
            marks = receive_marks(channel, len(keys), max(counts.values())) > 0
    is_shared = np.empty(len(keys), bool)
    is_shared[shuffle] = marks
    return is_shared


def _mark_shared(
    channel: Channel, positions_by_peer: Mapping[str, np.ndarray], counts: Mapping[str, int]
) -> np.ndarray:
    """Tell each peer which keys of its shuffled list all parties have, and return the same for this party's list."""
    is_shared = np.logical_and.reduce([positions != ABSENT for positions in positions_by_peer.values()])
    marks_by_peer = {}
    for name, positions in positions_by_peer.items():
        marks_by_peer[name] = np.zeros(counts[name], np.uint8)
        marks_by_peer[name][positions[is_shared]] = 1
    send_marks(channel, marks_by_peer, max(counts.values()))
    return is_shared


class _Exchange:
    """One party's side of the exchange of blinded keys. In each round, every party sends one frame of its own keys.

    `shuffle` has the numbers of this party's keys, in the order in which they are sent.
    """

    def __init__(
        self, channel: Channel, threads: ChannelThreads, keys: Keys, shuffle: np.ndarray, counts: Mapping[str, int]
    ) -> None:
        self._channel = channel
        self._threads = threads
        self._keys = keys
        self._shuffle = shuffle
        self._counts = counts
        self._most_keys = max(counts.values())
        self._secret = secrets.token_bytes(KEY_BYTES)

    def compare_keys(self, folder: Path) -> dict[str, np.ndarray]:
        """Take part as the party with the label. Return where each key of its shuffled list is in each peer's list."""
        peers = self._channel.peers
        # Both hold points that were blinded twice: by this party, and by the peer with that name.
        ours = {name: PointList(folder / f"ours-{name}", self._most_keys) for name in peers}
        theirs = {name: PointList(folder / f"theirs-{name}", self._most_keys) for name in peers}

        def take_returned_points(start: int) -> None:
            for name, peer in peers.items():
                ours[name].extend(self._receive_points(peer, self._channel.party, start))

        previous_start = None
        for start in self._rounds():
            # Taking the returned points a round late leaves no core idle while they cross the network.
            if previous_start is not None:
                take_returned_points(previous_start)
            for name, peer in peers.items():
                theirs[name].extend(self._blind_points_of(peer, start))
            previous_start = start
        if previous_start is not None:
            take_returned_points(previous_start)
        return {name: positions_in(theirs[name], ours[name]) for name in peers}

    def offer_keys(self) -> None:
        """Take part as a party without the label, which sends its peer's points back once it has blinded them."""
        (label_peer,) = self._channel.peers.values()
        for start in self._rounds():
            label_peer.send(FrameKind.KEYS, self._blind_points_of(label_peer, start))

    def _rounds(self) -> Iterator[int]:
        """Send every peer each frame of this party's blinded keys, and then yield the position of its first key.

        The next frame is blinded meanwhile. A party that has run out of keys sends empty frames.
        """
        next_frame = self._start_own_frame(0)
        for start in range(0, self._most_keys, KEYS_PER_FRAME):
            show_progress(_WORK, start, self._most_keys)
            frame = b"".join(self._threads.results(next_frame))
            for peer in self._channel.peers.values():
                peer.send(FrameKind.KEYS, frame)
            next_frame = self._start_own_frame(start + KEYS_PER_FRAME)
            yield start
        show_progress(_WORK, self._most_keys, self._most_keys)

    def _start_own_frame(self, start: int) -> list[Future[bytes]]:
        def hash_and_blind(keys: Sequence[bytes]) -> bytes:
            return points.blinded(points.points_of(keys), self._secret)

        return self._threads.start(hash_and_blind, self._keys.take(self._shuffle[start : start + KEYS_PER_FRAME]))

    def _blind_points_of(self, peer: Peer, start: int) -> bytes:
        """Receive one frame of the peer's blinded keys, and return them blinded a second time."""
        content = self._receive_points(peer, peer.name, start)
        received = [content[first : first + KEY_BYTES] for first in range(0, len(content), KEY_BYTES)]
        pieces = self._threads.start(partial(points.blinded, secret=self._secret), received)
        try:
            return b"".join(self._threads.results(pieces))
        except RuntimeError:
            raise peer.malformed("a blinded key is a point of small order") from None

    def _receive_points(self, peer: Peer, owner: str, start: int) -> bytes:
        """Receive from the peer the frame of the party `owner`'s keys that begins at `start`."""
        keys_left = max(self._counts[owner] - start, 0)
        content = self._channel.receive(peer, FrameKind.KEYS, "its blinded keys")
        if len(content) != KEY_BYTES * min(keys_left, KEYS_PER_FRAME):
            raise peer.malformed("it has the wrong number of blinded keys")
        return content
