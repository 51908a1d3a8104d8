"""Noise on the gradients that leave the party with the label."""

import hashlib

import numpy as np

_GAUSSIAN_VARIANCE = 100
"""Of a whole row's noise, in units of the group's largest squared norm."""


def defended(name: str, gradients: np.ndarray, key: bytes, first_group: int, group_rows: int) -> np.ndarray:
    """For [rows, width] that start a group. The noise is a function of `key` and the group, so of no layout."""
    if name == "none" or not gradients.size:
        return gradients
    rows, width = gradients.shape
    squares = np.square(gradients, dtype=np.float64).sum(axis=1)
    starts = np.arange(0, rows, group_rows)
    largest = np.maximum.reduceat(squares, starts).repeat(group_rows)[:rows]
    per_row = 1 if name == "max_norm" else width
    noise = _normal(key, range(first_group, first_group + len(starts)), group_rows * per_row)
    noise = noise.reshape(-1, per_row)[:rows]
    if name == "gaussian":
        return (gradients + noise * np.sqrt(_GAUSSIAN_VARIANCE * largest / width)[:, None]).astype(gradients.dtype)
    # Along each row's own direction, so much that its expected squared norm is the group's largest.
    spread = np.sqrt(np.divide(largest - squares, squares, out=np.zeros(rows), where=squares > 0))
    return (gradients * (1 + noise * spread[:, None])).astype(gradients.dtype)


def _normal(key: bytes, groups: range, count: int) -> np.ndarray:
    """By Box and Muller, from SHAKE-256: the noise of some rows must not tell that of others."""
    stream = b"".join(hashlib.shake_256(key + group.to_bytes(8)).digest(8 * count) for group in groups)
    radius, angle = (np.frombuffer(stream, "<u4").reshape(-1, 2).T + 0.5) / 2**32
    return np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
