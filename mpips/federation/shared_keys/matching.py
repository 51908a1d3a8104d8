"""Finds the equal points of two long lists, on disk, so that only a small bucket of them is ever in memory."""

import math
from pathlib import Path

import numpy as np

from mpips.federation.frames import KEY_BYTES

ABSENT = -1

_POINTS_PER_BUCKET = 1 << 16
_POINT = np.dtype(f"S{KEY_BYTES}")
_RECORD = np.dtype([("point", _POINT), ("position", np.int64)])


class PointList:
    """Points in files, each with its position in the list. A point's first bytes, which are random, pick its file."""

    def __init__(self, folder: Path, longest: int) -> None:
        """Create `folder`. Lists that will be matched need the same `longest`: the length of the longest of them."""
        folder.mkdir()
        self.length = 0
        self.files = [folder / str(bucket) for bucket in range(math.ceil(longest / _POINTS_PER_BUCKET))]
        for file in self.files:
            file.touch()

    def extend(self, points: bytes) -> None:
        records = np.empty(len(points) // KEY_BYTES, _RECORD)
        records["point"] = np.frombuffer(points, _POINT)
        records["position"] = self.length + np.arange(len(records))
        self.length += len(records)

        first_words = np.frombuffer(points, np.uint64)[:: KEY_BYTES // 8]
        buckets = first_words % len(self.files)
        for bucket in np.unique(buckets):
            with self.files[bucket].open("ab") as file:
                file.write(records[buckets == bucket].tobytes())


def positions_in(theirs: PointList, ours: PointList) -> np.ndarray:
    """Return the position in `theirs` of each point of `ours`, or `ABSENT`."""
    positions = np.full(ours.length, ABSENT, np.int64)
    for our_file, their_file in zip(ours.files, theirs.files, strict=True):
        our_records = np.fromfile(our_file, _RECORD)
        their_records = np.fromfile(their_file, _RECORD)
        _, our_matches, their_matches = np.intersect1d(
            our_records["point"], their_records["point"], return_indices=True
        )
        positions[our_records["position"][our_matches]] = their_records["position"][their_matches]
    return positions
