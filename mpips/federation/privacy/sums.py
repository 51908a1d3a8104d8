"""The exchange that gives each other party the noisy sum of the labels in each of its cells.

The party with the label sends its labels encrypted. Each other party adds them up by cell and returns the blinded sums.
The party with the label decrypts these and adds noise. It stores this release before it sends it.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError

from mpips.federation.channel import Channel
from mpips.federation.frames import FrameKind, Peer
from mpips.federation.privacy import elgamal, noise
from mpips.federation.privacy.budget import Budget, noise_deviation
from mpips.federation.privacy.cells import Cells
from mpips.federation.privacy.elgamal import Ciphertext
from mpips.federation.privacy.rows import Read, batches
from mpips.federation.progress import show_progress
from mpips.federation.threads import ChannelThreads

ROWS_PER_FRAME = 2048
_WORK = "Adding up encrypted labels"
_COUNT = TypeAdapter(NonNegativeInt)


@dataclass(frozen=True)
class NoisySums:
    """All that one other party learns about the labels."""

    sums: list[list[int]]
    """By label, and then by cell."""
    deviation: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    """The standard deviation of each sum's noise."""


@dataclass(frozen=True)
class _Request:
    """What another party says of its cells, once it has added up the labels."""

    columns: NonNegativeInt
    cells: NonNegativeInt
    fingerprint: str
    """A keyed hash of each row's cells. Other cells get other noise, even if their sums happen to be equal."""


_NOISY_SUMS = TypeAdapter(NoisySums)
_REQUEST = TypeAdapter(_Request)


# At the party with the label.


def make_release(channel: Channel, positive: np.ndarray, budget: Budget, key: bytes) -> dict[str, NoisySums]:
    """Return each other party's noisy sums, while those parties call `add_labels`. Only ciphertexts are sent.

    `positive` is [labels, rows] of bool. The budget covers all parties' sums together, as they may pool them.
    """
    label_count, rows = positive.shape
    private_key = elgamal.PrivateKey()
    _send_labels(channel, positive, private_key)
    requests = {name: _receive_request(channel, peer) for name, peer in channel.peers.items()}

    column_count = sum(request.columns for request in requests.values())
    deviation = noise_deviation(budget, sums_per_row=max(column_count, 1) * label_count)
    searches = label_count * sum(request.cells for request in requests.values())
    logarithms = elgamal.Logarithms(rows, searches, channel.idle)
    key = noise.key_for_labels(key, positive)

    exact = {name: np.empty((label_count, request.cells), np.int64) for name, request in requests.items()}
    for label in range(label_count):
        for name, peer in channel.peers.items():
            ciphertexts = _receive_ciphertexts(channel, peer, requests[name].cells, "its sums")
            exact[name][label] = _decrypt(channel, peer, ciphertexts, private_key, logarithms)
        _wait_for_all_parties(channel)

    release = {}
    for name, request in requests.items():
        noisy = noise.add_gaussian(exact[name], deviation, noise.derive_key(key, name, request.fingerprint))
        release[name] = NoisySums(noisy.tolist(), deviation)
    return release


def send_release(channel: Channel, release: Mapping[str, NoisySums]) -> None:
    """Send each other party its own sums, while those parties call `receive_release`."""
    for name, peer in channel.peers.items():
        peer.send(FrameKind.SUMS, _NOISY_SUMS.dump_json(release[name]))
    _wait_for_all_parties(channel)


def _send_labels(channel: Channel, positive: np.ndarray, private_key: elgamal.PrivateKey) -> None:
    def encrypt(labels: Sequence[bool]) -> bytes:
        return elgamal.to_bytes(private_key.encrypt(label) for label in labels)

    rows = positive.shape[1]
    for peer in channel.peers.values():
        peer.send(FrameKind.SUMS, private_key.public_key)
    with ChannelThreads(channel) as threads:
        for start in range(0, rows, ROWS_PER_FRAME):
            show_progress(_WORK, start, rows)
            for labels in positive[:, start : start + ROWS_PER_FRAME]:
                content = b"".join(threads.results(threads.start(encrypt, labels.tolist())))
                for peer in channel.peers.values():
                    peer.send(FrameKind.SUMS, content)
                _wait_for_all_parties(channel)
    show_progress(_WORK, rows, rows)


def _receive_request(channel: Channel, peer: Peer) -> _Request:
    try:
        return _REQUEST.validate_json(channel.receive(peer, FrameKind.SUMS, "word of its cells"), strict=True)
    except ValidationError:
        raise peer.malformed("what it says of its cells has the wrong form") from None


def _decrypt(
    channel: Channel,
    peer: Peer,
    ciphertexts: Sequence[Ciphertext],
    private_key: elgamal.PrivateKey,
    logarithms: elgamal.Logarithms,
) -> list[int]:
    sums = []
    for ciphertext in ciphertexts:
        try:
            sums.append(logarithms.find(private_key.unmask(ciphertext)))
        except elgamal.BadPoint:
            raise peer.malformed("a ciphertext is no sum of labels") from None
        channel.idle()
    return sums


# At each other party.


def add_labels(channel: Channel, cells: Cells, read: Read, rows: int, label_count: int, key: bytes) -> None:
    """Add up the encrypted labels by cell, and return the sums to the party with the label."""
    (peer,) = channel.peers.values()
    public_key = channel.receive(peer, FrameKind.SUMS, "its public key")
    if len(public_key) != elgamal.POINT_BYTES:
        raise peer.malformed("its public key has the wrong length")

    def blind(sums: Sequence[Ciphertext]) -> bytes:
        return elgamal.to_bytes(elgamal.blind(ciphertext, public_key) for ciphertext in sums)

    totals = [_Totals(cells) for _ in range(label_count)]
    fingerprint = hashlib.sha3_256(noise.derive_key(key, "cells"))
    try:
        with ChannelThreads(channel) as threads:
            for frame, batch in enumerate(batches(read, rows, ROWS_PER_FRAME)):
                show_progress(_WORK, frame * ROWS_PER_FRAME, rows)
                numbers = cells.of(batch)
                fingerprint.update(numbers.astype("<i8").tobytes())
                for of_label in totals:
                    ciphertexts = _receive_ciphertexts(channel, peer, batch.rows, "its encrypted labels")
                    _wait_for_all_parties(channel)
                    of_label.add(numbers, ciphertexts, threads)
            show_progress(_WORK, rows, rows)

            request = _Request(len(cells.columns), cells.count, fingerprint.hexdigest())
            peer.send(FrameKind.SUMS, _REQUEST.dump_json(request))
            for of_label in totals:
                peer.send(FrameKind.SUMS, b"".join(threads.results(threads.start(blind, of_label.by_cell()))))
                _wait_for_all_parties(channel)
    except elgamal.BadPoint:
        raise peer.malformed("its public key or an encrypted label is no point of the group") from None


def receive_release(channel: Channel, cells: Cells, label_count: int) -> NoisySums:
    (peer,) = channel.peers.values()
    try:
        release = _NOISY_SUMS.validate_json(channel.receive(peer, FrameKind.SUMS, "the noisy sums"), strict=True)
    except ValidationError:
        raise peer.malformed("the noisy sums have the wrong form") from None
    if [len(sums) for sums in release.sums] != [cells.count] * label_count:
        raise peer.malformed(f"the noisy sums are not those of this party's {cells.count:,} cells")
    _wait_for_all_parties(channel)
    return release


class _Totals:
    """One label's encrypted sums so far.

    Each column's fullest cell is skipped. Its sum is that of all rows, less those of the column's other cells.
    """

    def __init__(self, cells: Cells) -> None:
        self._spans = cells.spans
        self._skipped: list[int] = []
        """For each column, the cell that was the fullest in the first frame."""
        self._of_cells = [elgamal.ZERO] * cells.count
        self._of_all_rows = elgamal.ZERO

    def add(self, numbers: np.ndarray, ciphertexts: Sequence[Ciphertext], threads: ChannelThreads) -> None:
        """Add rows, whose cells are `numbers`, [rows, columns]."""

        def add_to(column: np.ndarray, cells: Sequence[int]) -> None:
            for cell in cells:
                members = [ciphertexts[row] for row in np.flatnonzero(column == cell).tolist()]
                self._of_cells[cell] = elgamal.add([self._of_cells[cell], *members])

        if not self._skipped:
            self._skipped = [int(np.bincount(column).argmax()) for column in numbers.T]
        of_all_rows = threads.start(elgamal.add, [self._of_all_rows, *ciphertexts])
        of_cells = []
        for column, skipped in zip(numbers.T, self._skipped, strict=True):
            of_cells += threads.start(partial(add_to, column), np.unique(column[column != skipped]).tolist())
        self._of_all_rows = elgamal.add(threads.results(of_all_rows))
        threads.results(of_cells)

    def by_cell(self) -> list[Ciphertext]:
        sums = list(self._of_cells)
        for span, skipped in zip(self._spans, self._skipped, strict=True):
            sums[skipped] = elgamal.subtract(self._of_all_rows, elgamal.add(self._of_cells[span]))
        return sums


# At every party.


def _receive_ciphertexts(channel: Channel, peer: Peer, count: int, what: str) -> list[Ciphertext]:
    content = channel.receive(peer, FrameKind.SUMS, what)
    if len(content) != count * elgamal.CIPHERTEXT_BYTES:
        raise peer.malformed(f"{len(content):,} bytes are not {count:,} ciphertexts")
    return elgamal.from_bytes(content)


def _wait_for_all_parties(channel: Channel) -> None:
    """Act as a barrier after a frame, so that the frames do not pile up."""
    channel.share("the sums", 0, _COUNT)
    channel.idle()
