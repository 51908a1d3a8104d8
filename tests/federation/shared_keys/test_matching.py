import tracemalloc

import numpy as np

from mpips.federation.shared_keys import matching
from mpips.federation.shared_keys.matching import ABSENT, PointList, positions_in


def test_points_that_end_in_zero_bytes_are_told_apart(tmp_path):
    points = [b"a".ljust(32, b"\0"), b"a".ljust(31, b"\0") + b"b", bytes(32)]
    ours = PointList(tmp_path / "ours", 3)
    theirs = PointList(tmp_path / "theirs", 3)
    ours.extend(b"".join(points))
    theirs.extend(points[2] + points[0])
    assert positions_in(theirs, ours).tolist() == [1, ABSENT, 0]


def test_matching_takes_less_memory_than_one_list_would(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "_POINTS_PER_BUCKET", 2000)
    count = 100_000
    rng = np.random.default_rng(0)
    points = rng.integers(0, 256, (count, 32), np.uint8)
    chosen = rng.permutation(count)[: count // 2]
    ours = PointList(tmp_path / "ours", count)
    theirs = PointList(tmp_path / "theirs", count)
    for piece in np.array_split(points, 7):
        ours.extend(piece.tobytes())
    theirs.extend(points[chosen].tobytes())

    tracemalloc.start()
    positions = positions_in(theirs, ours)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert positions[chosen].tolist() == list(range(len(chosen)))
    assert np.count_nonzero(positions == ABSENT) == count - len(chosen)
    assert peak_bytes < points.nbytes / 2
