"""Marks are bytes about keys, one for each key, that the party with the label sends to the other parties."""

from collections.abc import Mapping

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter

from mpips.federation.channel import Channel
from mpips.federation.frames import MARKS_PER_FRAME, FrameKind

_POSITION = TypeAdapter(NonNegativeInt)


def send_marks(channel: Channel, marks_by_peer: Mapping[str, np.ndarray], most: int) -> None:
    """Send each peer its marks. All parties give the same `most`, and no peer gets more marks than that."""
    for start in range(0, most, MARKS_PER_FRAME):
        for name, peer in channel.peers.items():
            peer.send(FrameKind.MARKS, marks_by_peer[name][start : start + MARKS_PER_FRAME].tobytes())
        _wait_for_all_parties(channel, start)


def receive_marks(channel: Channel, count: int, most: int) -> np.ndarray:
    """Return this party's `count` marks."""
    (label_peer,) = channel.peers.values()
    content = bytearray()
    for start in range(0, most, MARKS_PER_FRAME):
        content += channel.receive(label_peer, FrameKind.MARKS, "the shared keys")
        _wait_for_all_parties(channel, start)
    if len(content) != count:
        raise label_peer.malformed(f"it marks {len(content):,} of {count:,} keys")
    return np.frombuffer(content, np.uint8)


def _wait_for_all_parties(channel: Channel, start: int) -> None:
    """Act as a barrier after a frame of marks, so that the frames do not pile up."""
    channel.share("the marks", start, _POSITION)
