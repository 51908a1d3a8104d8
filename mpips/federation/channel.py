"""A party's connection to the other parties. The parties form a star, whose hub passes on what all must hear."""

import copy
import json
import time
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Self, TypeVar

from pydantic import TypeAdapter, ValidationError

from mpips.errors import Error, JobError, RankError, RunError, Stopped
from mpips.federation import timeouts
from mpips.federation.frames import FrameKind, Peer, PeerLost
from mpips.federation.streams import ByteStream
from mpips.job.parties import PartyJob

T = TypeVar("T")

LAUNCH_GREETING = "the job"
"""The first topic on the channel of a party's launching process."""
RANK_GREETING = "the start"
"""The first topic on the channel of a party's rank 0, which connects while the launching process holds a lifeline."""

_POLL_SECONDS = 1e-3
_SLEEP_PER_SECOND_WAITED = 1 / 8
"""A wait polls quickly at first, and then ever more slowly, down to once in `_POLL_SECONDS`."""


class Channel:
    """One party's connections to its peers: the hub's to all other parties, and any other party's to the hub.

    Leaving it as a context says goodbye to the peers, or tells them of a failure.
    """

    def __init__(self, job: PartyJob, hub: str, streams: Mapping[str, ByteStream], *, apart: bool = True) -> None:
        """`apart` is False if all parties share one MPI world. MPI then ends them all when one fails."""
        self.party = job.party
        self.hub = hub
        self.peers = {name: Peer(name, streams[name]) for name in sorted(streams)}
        self.timeout = max(job.train.timeout, timeouts.LEAST_SECONDS_TO_PREPARE)
        self.idle: Callable[[], None] = lambda: None
        """Called again and again while the channel waits."""
        self._party_names = sorted(job.parties)
        self._apart = apart

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or isinstance(error, Stopped):
            self._close(FrameKind.BYE, 0, self.timeout, self.idle)
        elif self._apart:
            self.report_failure(error)

    def report_failure(self, error: BaseException) -> None:
        """Tell the peers that this party has failed, but not why, and close the streams."""
        exit_status = getattr(error, "exit_status", Error.exit_status)
        self._close(FrameKind.FAILED, exit_status, timeouts.SECONDS_TO_REPORT_FAILURE, lambda: None)

    def hang_up(self) -> None:
        """Say goodbye and close the streams, without waiting for the peers. They must have nothing left to say."""
        self._close(FrameKind.BYE, 0, 0, lambda: None)

    def detach(self) -> Self:
        """Return a channel with this one's connections, which leaving this one's context then leaves open."""
        detached = copy.copy(self)
        self.peers = {}
        return detached

    def _close(self, last_frame: FrameKind, number: int, seconds: float, idle: Callable[[], None]) -> None:
        """Send each peer a last frame, wait up to `seconds` for the peers to finish too, and close the streams."""
        peers = self.peers.values()
        for peer in peers:
            peer.send(last_frame, number=number)
        # Closing with bytes unread resets a connection, and the peer may then lose the last bytes that it was sent.
        deadline = time.monotonic() + seconds
        try:
            self.pump()
            while time.monotonic() < deadline and not all(peer.is_finished for peer in peers):
                idle()
                time.sleep(_POLL_SECONDS)
                self.pump()
        finally:
            for peer in peers:
                peer.close()

    def pump(self) -> None:
        """Send and receive as much as is possible without waiting."""
        for peer in self.peers.values():
            peer.pump()

    def check(self, awaited: Peer) -> None:
        """Raise if any peer has a problem, or if no more frames can come from `awaited`."""
        if awaited.problem:
            raise awaited.problem
        for peer in self.peers.values():
            if peer.problem:
                raise peer.problem
        if awaited.has_left:
            raise PeerLost(f"The party {awaited.name} ended while this one was still waiting for it.")

    def receive(self, peer: Peer, kind: FrameKind, what: str) -> bytes:
        """Wait for the peer's next frame of this kind, and return its content. `what` names it in a timeout's error."""
        start = time.monotonic()
        frames = peer.arrived[kind, 0]
        self.pump()
        while not frames:
            self.check(peer)
            waited = time.monotonic() - start
            if waited > self.timeout:
                raise RankError(f"The party {peer.name} did not send {what} within {self.timeout:g} s (train.timeout).")
            time.sleep(min(_POLL_SECONDS, waited * _SLEEP_PER_SECOND_WAITED))
            self.idle()
            self.pump()
        return frames.popleft()

    def share(self, topic: str, value: T, form: TypeAdapter[T]) -> dict[str, T]:
        """Return every party's value, in the order of the parties' names. All parties call this together."""
        values: dict[str, object] = {self.party: form.dump_python(value, mode="json")}
        if self.party == self.hub:
            for peer in self.peers.values():
                values |= self._receive_values(peer, topic, [peer.name])
            self._send_values(topic, values)
        else:
            self._send_values(topic, values)
            values = self._receive_values(self.peers[self.hub], topic, self._party_names)
        self.pump()

        validated = {}
        for name in self._party_names:
            try:
                validated[name] = form.validate_json(json.dumps(values[name]), strict=True)
            except ValidationError:
                raise self.malformed(name, f"what it says of {topic} has the wrong form") from None
        return validated

    def malformed(self, party: str, what: str) -> RunError:
        """Return the error for a party's bad frame. If the party is not a peer, blame the hub, which passed it on."""
        sender = party if party in self.peers else min(self.peers)
        return self.peers[sender].malformed(what)

    def _send_values(self, topic: str, values: Mapping[str, object]) -> None:
        content = json.dumps({"topic": topic, "values": values}).encode()
        for peer in self.peers.values():
            peer.send(FrameKind.CONTROL, content)

    def _receive_values(self, peer: Peer, topic: str, expected_parties: Sequence[str]) -> dict[str, object]:
        """Return the values by party in the peer's next control frame, which must be about `topic`."""
        try:
            message = json.loads(self.receive(peer, FrameKind.CONTROL, topic))
            their_topic = message["topic"]
            values = dict(message["values"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise peer.malformed("it is not the JSON of a control frame") from None
        if their_topic != topic:
            greetings = (LAUNCH_GREETING, RANK_GREETING)
            if topic in greetings and their_topic in greetings:
                raise out_of_step()
            raise peer.malformed(f"it is not about {topic}")
        if sorted(values) != sorted(expected_parties):
            names = ", ".join(self._party_names)
            raise JobError(f"The job of the party {peer.name} names other parties than {names}.")
        return values


def out_of_step() -> PeerLost:
    """Return the error for a peer that was launched anew after the parties had agreed on a plan."""
    return PeerLost("One party was launched anew while another was starting its ranks. Launch all of them again.")
