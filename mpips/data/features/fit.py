"""Fits dense statistics and bin edges in one pass over the training rows."""

import numpy as np

from mpips.data.cache.rowset import RowSet
from mpips.data.columns.request import Columns
from mpips.data.columns.roles import ColumnRoles
from mpips.data.features.transforms import Statistics
from mpips.kernels.jit import kernel

_MOST_SAMPLE_ROWS = 200_000
_MOST_SAMPLE_VALUES = 1 << 23
_GOLDEN_FRACTION = 0.6180339887498949

# A standard deviation below either bound is only rounding. Dividing by it would blow up new values.
_LEAST_RELATIVE_DEVIATION = 1e-14
_LEAST_DEVIATION = 1e-30

# The rows of `moments`, which has a column for each dense number.
_COUNT = 0
_ORIGIN = 1
_SUM = 2
_SUM_SQUARES = 3
_MOMENTS = 4


def fit(train: RowSet, roles: ColumnRoles) -> Statistics:
    """Return the dense columns' statistics over all training rows, and bin edges from a sample of the rows."""
    moments, binned_sample = _scan(train, len(roles.bins))
    counts = np.maximum(moments[_COUNT], 1)
    mean_distances = moments[_SUM] / counts
    means = moments[_ORIGIN] + mean_distances
    variances = moments[_SUM_SQUARES] / counts - mean_distances**2
    is_sequence = _pool_sequences(train.columns, moments[_COUNT], out_means=means, out_variances=variances)
    deviations = np.sqrt(np.maximum(variances, 0))
    varies = deviations > np.maximum(_LEAST_RELATIVE_DEVIATION * np.abs(means), _LEAST_DEVIATION)

    widths = [column.width for column in train.columns.dense]
    standardized = np.repeat(np.array(roles.standardized, bool), widths)
    centers = np.where(standardized, means, 0)
    scales = 1 / np.where(standardized & varies, deviations, 1)
    means = np.where(is_sequence, centers, means)  # So a sequence's padding enters the model as 0.

    edges = []
    for values, bins in zip(binned_sample.T, roles.bins, strict=True):
        edges.append(tuple(bin_edges(values, bins).tolist()))
    return Statistics(tuple(centers.tolist()), tuple(scales.tolist()), tuple(means.tolist()), tuple(edges))


def _pool_sequences(
    columns: Columns, counts: np.ndarray, out_means: np.ndarray, out_variances: np.ndarray
) -> np.ndarray:
    """Give all positions of a sequence the mean and variance of all its numbers. Return a mask of those positions."""
    is_sequence = np.zeros(len(counts), bool)
    start = 0
    for column in columns.dense:
        positions = slice(start, start + column.width)
        start += column.width
        if column.max_len is None:
            continue
        is_sequence[positions] = True
        shares = counts[positions] / max(counts[positions].sum(), 1)
        mean = shares @ out_means[positions]
        out_variances[positions] = shares @ (out_variances[positions] + (out_means[positions] - mean) ** 2)
        out_means[positions] = mean
    return is_sequence


def bin_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Return the lowest value of each bin but the first, for at most `bins` bins.

    Plain quantiles would spend most bins on a value that fills half the column. Such a value gets a bin of its own,
    and the other edges are quantiles of the distinct values.
    """
    ordered = np.sort(values[~np.isnan(values)])
    distinct, counts = np.unique(ordered, return_counts=True)
    if len(distinct) <= bins:
        return distinct[1:]
    commonest = int(counts.argmax())
    if 2 * counts[commonest] > len(ordered):
        other_bins = bins - 2  # Two edges enclose the commonest value.
        cuts = np.arange(1, other_bins) * len(distinct) // max(other_bins, 1)
        edges = np.concatenate([distinct[cuts], distinct[commonest : commonest + 2]])
    else:
        cuts = np.arange(1, bins) * len(ordered) // bins
        edges = ordered[cuts]
    return np.unique(edges[edges > distinct[0]])[: bins - 1]


def _scan(train: RowSet, binned_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the moments of the dense numbers, and a sample of the binned columns' rows."""
    layout = train.columns.layout
    dense_width = layout.dense.stop - layout.dense.start
    moments = np.zeros((_MOMENTS, dense_width))
    sample_size = min(train.rows, _MOST_SAMPLE_ROWS, _MOST_SAMPLE_VALUES // max(binned_columns, 1))
    sample = np.empty((sample_size, binned_columns))
    if not dense_width and not binned_columns:
        return moments, sample

    sampled_rows = _sample_rows(train.rows, sample_size)
    scanned = 0
    for piece in train.scan():
        values = piece.records.view(np.float64)
        _add_moments(values, layout.dense.start, moments)
        start, stop = np.searchsorted(sampled_rows, [scanned, scanned + len(values)])
        sample[start:stop] = values[sampled_rows[start:stop] - scanned, layout.binned]
        scanned += len(values)
    return moments, sample


def _sample_rows(rows: int, size: int) -> np.ndarray:
    """Pick one row from each of `size` equal stretches. Its position varies, so as to follow no period in the data."""
    bounds = np.arange(size + 1) * rows // size
    fractions = np.arange(size) * _GOLDEN_FRACTION % 1
    return bounds[:-1] + (fractions * np.diff(bounds)).astype(np.int64)


@kernel
def _add_moments(records: np.ndarray, first_word: int, moments: np.ndarray) -> None:
    """Add the records' dense numbers, which start at `first_word`, to `moments`.

    The sums are of distances from an origin, the column's first value, so a constant column has no variance at all.
    They are taken row by row, so the result does not depend on how the rows fall into files.
    """
    for row in range(len(records)):
        for column in range(moments.shape[1]):
            value = records[row, np.uint64(first_word + column)]
            # A missing value adds zeros, since the processor cannot predict where one comes.
            is_known = not np.isnan(value)
            is_first = is_known & (moments[_COUNT, column] == 0)
            origin = value if is_first else moments[_ORIGIN, column]
            distance = value - origin if is_known else 0.0
            moments[_ORIGIN, column] = origin
            moments[_COUNT, column] += 1.0 if is_known else 0.0
            moments[_SUM, column] += distance
            moments[_SUM_SQUARES, column] += distance * distance
