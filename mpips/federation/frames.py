"""The frames that cross between parties. A frame has a kind, and a length that is checked before the frame is read."""

import enum
import struct
from collections import defaultdict, deque
from typing import NamedTuple

from mpips.errors import Error, JobError, RankError, RunError
from mpips.federation.streams import ByteStream

HEADER = struct.Struct("!BHI")
"""The frame's kind, a number whose meaning depends on the kind, and the length of the content that follows."""

KEY_BYTES = 32
KEYS_PER_FRAME = 4096
MARKS_PER_FRAME = 1 << 17

_MOST_WAITING = 8
"""The parties take turns, so a peer that sends more frames of a kind than were asked for is broken."""


class FrameKind(enum.IntEnum):
    CONTROL = 1
    """JSON, with a topic."""
    KEYS = 2
    """Blinded keys."""
    MARKS = 3
    """A byte for each key: whether all parties have the key, or in which part of the rows a shared key is."""
    TENSOR = 4
    """One micro-batch of a cut, or of the cut's gradient. The frame's number is the cut's."""
    READY = 5
    """The party with the label has begun a step."""
    FAILED = 6
    """The frame's number is an exit status. The cause stays with the sender, as it may quote the sender's data."""
    BYE = 7
    """The sender has finished, and sends nothing more."""
    SUMS = 8
    """A part of the exchange of label sums: a public key, ciphertexts, or JSON."""


_MOST_CONTENT_BYTES = {
    FrameKind.CONTROL: 1 << 22,
    FrameKind.KEYS: KEY_BYTES * KEYS_PER_FRAME,
    FrameKind.SUMS: 1 << 22,
    FrameKind.MARKS: MARKS_PER_FRAME,
    FrameKind.READY: 0,
    FrameKind.FAILED: 0,
    FrameKind.BYE: 0,
}
"""For the kinds of frame that any peer may send. Tensors must be allowed one cut at a time."""


class PeerFailed(Error):
    """Another party has failed. The cause is in that party's own error."""


class PeerRefused(PeerFailed, JobError):
    """Another party has found a mistake in its job or data."""


class PeerLost(PeerFailed, RankError):
    """Another party has crashed, died or left too early."""


class _Limit(NamedTuple):
    """What a peer may send in frames of one kind and number."""

    content_bytes: int
    waiting_frames: int


class Peer:
    """Another party, as frames to and from it. Frames that arrived before a problem can still be taken."""

    def __init__(self, name: str, stream: ByteStream) -> None:
        self.name = name
        self.arrived: dict[tuple[FrameKind, int], deque[bytes]] = defaultdict(deque)
        """The contents of the frames that nobody has taken yet, by kind and number."""
        self.problem: Error | None = None
        """Set when the peer fails, is lost, or sends a malformed frame. Nothing is read after that."""
        self.has_left = False
        """Whether the peer has said goodbye."""
        self.flushed = True
        """Whether nothing is left to send."""
        self._stream = stream
        self._unparsed = bytearray()
        self._limits = {(kind, 0): _Limit(size, _MOST_WAITING) for kind, size in _MOST_CONTENT_BYTES.items()}

    @property
    def is_finished(self) -> bool:
        """Whether nothing is left to send to the peer, and nothing more can come from it."""
        return self.flushed and not self._may_send_more()

    def allow_tensor(self, cut: int, longest: int, most_waiting: int) -> None:
        """Accept frames for this cut: of up to `longest` bytes, and up to `most_waiting` that are not yet taken."""
        self._limits[FrameKind.TENSOR, cut] = _Limit(longest, most_waiting)

    def send(self, kind: FrameKind, content: bytes = b"", number: int = 0) -> None:
        """Queue a frame, which `pump` sends."""
        self._stream.send(HEADER.pack(kind, number, len(content)) + content)
        self.flushed = False

    def pump(self) -> None:
        """Send and receive as much as is possible without waiting. A failure goes into `problem`."""
        network_error = None
        if not self.flushed:
            try:
                self.flushed = self._stream.flush()
            except OSError as error:
                self.flushed = True
                network_error = error
        # Read on even if sending failed: the peer's last frames may say why it has gone.
        try:
            self._receive_frames()
        except OSError as error:
            network_error = error
        except Error as error:
            self.problem = error
        if network_error and self._may_send_more():
            cause = network_error.strerror or network_error
            self.problem = PeerLost(f"The party {self.name} died, or the network failed: {cause}.")

    def close(self) -> None:
        self._stream.close()

    def malformed(self, what: str) -> RunError:
        """Return the error for a bad frame from this peer."""
        return RunError(f"The party {self.name} sent a malformed frame: {what}. Check that it runs the same mpips.")

    def _may_send_more(self) -> bool:
        return self.problem is None and not self.has_left

    def _receive_frames(self) -> None:
        while self._may_send_more():
            received = self._stream.receive()
            if not received:
                return
            self._unparsed += received
            self._parse_frames()

    def _parse_frames(self) -> None:
        """Move every whole frame from the unparsed bytes into `arrived`."""
        while len(self._unparsed) >= HEADER.size:
            kind, number, length = HEADER.unpack_from(self._unparsed)
            if kind == FrameKind.FAILED:
                raise self._reported_failure(exit_status=number)
            limit = self._limits.get((kind, number))
            if limit is None:
                raise self.malformed(f"none of kind {kind} and number {number} was planned")
            if length > limit.content_bytes:
                raise self.malformed(
                    f"it is oversized, with {length:,} bytes where {limit.content_bytes:,} are allowed"
                )

            end = HEADER.size + length
            if len(self._unparsed) < end:
                return
            waiting = self.arrived[kind, number]
            if len(waiting) >= limit.waiting_frames:
                raise self.malformed(f"it is one more of kind {kind} than was asked for")
            waiting.append(bytes(self._unparsed[HEADER.size : end]))
            del self._unparsed[:end]
            if kind == FrameKind.BYE:
                self.has_left = True

    def _reported_failure(self, exit_status: int) -> PeerFailed:
        if exit_status == JobError.exit_status:
            return PeerRefused(f"The party {self.name} found a mistake in its job or data. Its own log says which.")
        return PeerLost(f"The party {self.name} failed. Its own log has the cause.")
