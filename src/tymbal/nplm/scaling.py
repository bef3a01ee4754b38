"""The scaling of columns in which the kernel measures distance, and the default kernel widths."""

from dataclasses import dataclass

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.nplm.samples import EventSample
from tymbal.nplm.settings import Scaling

WIDTH_SAMPLE_SIZE = 400
_LINEAR_RANGE = 15.0
_MAX_SCALED_VALUE = 50.0
_MISSING_DISTANCE = 3.0
_MAX_QUANTILE_ROWS = 50_000
_DEFAULT_WIDTH_COUNT = 5


@dataclass(frozen=True)
class Scaler:
    """z = (x - centre) / scale for each column. The field names are those of the stored format."""

    centre: Array
    scale: Array
    gaps: Array
    """Which columns have missing values. A missing value has z = 0, and is 3 along an extra coordinate."""
    tamed: Array
    """Whether z grows logarithmically beyond 15, so that a heavy tail stays within the range of the kernel."""

    def __call__(self, values: Array) -> Array:
        """Scale `values` (N, column_count) to points of shape (N, column_count + gaps.sum())."""
        with np.errstate(over="ignore"):
            points: Array = values - self.centre
            points /= self.scale
        is_missing = np.isnan(points)
        if self.tamed:
            in_tail = (points > _LINEAR_RANGE) | (points < -_LINEAR_RANGE)
            magnitudes = _LINEAR_RANGE + np.log1p(np.abs(points[in_tail]) - _LINEAR_RANGE)
            points[in_tail] = np.copysign(np.minimum(magnitudes, _MAX_SCALED_VALUE), points[in_tail])
        else:
            np.clip(points, -1e12, 1e12, out=points)
        if is_missing.any():
            # A missing value in a column that had none in the fit is an outlier.
            np.copyto(points, np.where(self.gaps, 0.0, 2 * _MAX_SCALED_VALUE), where=is_missing)
        return np.hstack([points, _MISSING_DISTANCE * is_missing[:, self.gaps]]) if self.gaps.any() else points


def _estimate_location_and_scale(values: Array, scaling: Scaling, rng: np.random.Generator) -> tuple[float, float]:
    """Estimate the centre and scale of the finite `values` (N,) of one column."""
    if scaling == "none" or not len(values):
        return 0.0, 1.0
    if scaling == "standard":
        return values.mean(), values.std()
    if len(values) > _MAX_QUANTILE_ROWS:
        values = rng.choice(values, _MAX_QUANTILE_ROWS)
    median = float(np.median(values))
    # Without the zero deviations, a discrete column also has a positive scale.
    deviations = np.abs(values[values != median] - median)
    return median, float(np.quantile(deviations, 0.68)) if len(deviations) else 0.0


def fit_scaler(sample: EventSample, scaling: Scaling, rng: np.random.Generator) -> Scaler:
    """Fit a scaler of kind `scaling` to `sample`. Long columns are subsampled with `rng`."""
    centres, scales, has_missing = [], [], []
    for name, column in zip(sample.columns, sample.values.T, strict=True):
        require(
            scaling == "robust" or not (np.abs(column) > 1e100).any(),
            f"column '{name}' has infinite or huge values, which this scaling does not support. "
            "Use the scaling 'robust'.",
        )
        has_missing.append(np.isnan(column).any())
        centre, scale = _estimate_location_and_scale(column[np.isfinite(column)], scaling, rng)
        centres.append(centre)
        # In a constant column, any change beyond rounding error is large.
        scales.append(scale if scale > 1e-15 * abs(centre) else 1e-4 * (abs(centre) or 1))
    return Scaler(np.array(centres), np.array(scales), np.array(has_missing), np.array(scaling == "robust"))


def compute_pairwise_distances(points: Array) -> Array:
    """Compute the non-zero distances between all pairs of `points` (N, D). If all points are equal, return [1]."""
    squared_distances = np.concatenate([((points[:row] - points[row]) ** 2).sum(1) for row in range(len(points))])
    nonzero_distances = np.sqrt(squared_distances[squared_distances > 1e-12])
    return nonzero_distances if len(nonzero_distances) else np.ones(1)


def choose_default_widths(points: Array) -> tuple[float, ...]:
    """Choose five widths in geometric steps, from the 5th to the 90th percentile of distances in `points` (N, D)."""
    min_width, max_width = np.quantile(compute_pairwise_distances(points), [0.05, 0.9])
    return tuple(
        np.geomspace(np.clip(min_width, max_width / 300, max_width / 3), max_width, _DEFAULT_WIDTH_COUNT).tolist()
    )
