"""How the mean of each column varies in good data: in a group, in all groups together, and between groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.overdispersion import MIN_SEGMENT_COUNT, compute_student_factor, is_significant
from tymbal.nplm.samples import subsample_rows

MIN_COMPARED_GROUP_COUNT = 3
"""With fewer groups, a difference between them does not show which one changed."""
MAX_TREND_HORIZON = 10
"""A trend is extrapolated over at most this many lengths of the reference."""
UNRESOLVED_TREND_SIGMAS = 4
"""A trend that the reference cannot exclude lies this many standard deviations from 0."""
SHORT_VARIANCE, VARIANCE_TIMES_COUNT, SLOW_VARIANCE = range(3)
"""The rows of a drift model, which has a column per feature. See `compute_drift_variance`."""
TREND_Z, CERTAIN_TREND_Z = 3.3, 4.5
"""A slope of the first significance is extrapolated. One of the second also limits the stated false-alarm rate."""

_CLIP_QUANTILES = (0.005, 0.995)
_MIN_SEGMENT_LENGTH, _MAX_SEGMENT_COUNT, _TREND_SEGMENT_COUNT = 20, 1024, 32
# An extrapolated trend lies this many standard deviations from 0, which is well within any alarm threshold.
_EXTRAPOLATION_SIGMAS = 3


@dataclass(frozen=True)
class ColumnScaler:
    """Maps each column to scores that are clipped, and have mean 0 and variance 1 in a reference. NaN maps to 0."""

    low: Array
    high: Array
    mean: Array
    std: Array
    """Each has shape (column_count,). `std` is 0 for a constant column, whose scores are 0."""

    @classmethod
    def fit(cls, reference: Array) -> Self:
        """Fit the scaler to `reference`, of shape (event_count, column_count)."""
        parameters = np.zeros((4, reference.shape[1]))
        for index, column in enumerate(reference.T):
            if len(finite_values := column[np.isfinite(column)].astype(np.float64)):
                low, high = np.quantile(subsample_rows(finite_values, 50_000), _CLIP_QUANTILES, method="nearest")
                clipped = finite_values.clip(low, high)
                parameters[:, index] = (low, high, clipped.mean(), clipped.std()) if high > low else (low, low, low, 0)
        return cls(*parameters)

    def __call__(self, values: Array) -> Array:
        """Return the float64 scores of `values`, of shape (event_count, column_count)."""
        scores: Array = (values.clip(self.low, self.high) - self.mean) / np.where(self.std > 0, self.std, 1)
        scores[np.isnan(scores)] = 0
        return scores


def has_only_integers(values: Array) -> bool:
    """Return whether all finite `values` are integers."""
    return bool(((values == values.round()) | np.isnan(values)).all())


def compute_drift_variance(model: Array, event_count: float) -> Array:
    """Compute the variance that the drift `model` adds to the mean score of `event_count` consecutive events.

    It is constant up to the correlation length, then decreases as 1 / `event_count` to `model[SLOW_VARIANCE]`.
    """
    fast_variance = np.minimum(model[SHORT_VARIANCE], model[VARIANCE_TIMES_COUNT] / event_count)
    return np.asarray(np.maximum(fast_variance, model[SLOW_VARIANCE]))


def _merge_segments(means: Array, counts: Array) -> tuple[Array, Array]:
    """Merge adjacent pairs of segments, given their `means` (segment_count, column_count) and event `counts`."""
    sums = means * counts[:, None]
    merged_counts = counts[::2] + counts[1::2]
    return (sums[::2] + sums[1::2]) / merged_counts[:, None], merged_counts


def _fit_drift_model(means: Array, counts: Array) -> Array:
    """Fit a drift model to the `means` of 2**k segments, whose variance without drift is 1 / `counts`."""
    model = np.zeros((3, means.shape[1]))
    while True:
        segment_count = len(counts)
        ratio = counts @ (means - np.average(means, 0, counts)) ** 2 / (segment_count - 1)
        student_factor = compute_student_factor(segment_count)
        excess = student_factor * (ratio - 1) * is_significant(ratio, segment_count - 1)
        model[SHORT_VARIANCE] = np.maximum(model[SHORT_VARIANCE], excess / counts.mean())
        model[VARIANCE_TIMES_COUNT] = np.maximum(model[VARIANCE_TIMES_COUNT], excess)
        if segment_count <= MIN_SEGMENT_COUNT:
            # Significant drift at any time scale implies a nonzero variance at the scale of the whole reference.
            slow_variance = student_factor * np.maximum(ratio - 1, 1) / counts.mean()
            model[SLOW_VARIANCE] = slow_variance * (model[SHORT_VARIANCE] > 0)
            return model
        means, counts = _merge_segments(means, counts)


def fit_trend(means: Array, counts: Array) -> tuple[Array, Array]:
    """Return the absolute linear change of each column of `means` over all segments, and its standard error.

    The variance of a row of `means` is 1 / `counts`, scaled by the reduced chi-square of the fit if that exceeds 1.
    """
    positions = (counts.cumsum() - counts / 2) / counts.sum()
    positions -= np.average(positions, weights=counts)
    information = counts @ positions**2
    slopes = (counts * positions) @ means / information
    residuals = means - np.average(means, 0, counts) - np.outer(positions, slopes)
    dispersion = np.maximum(counts @ residuals**2 / (len(counts) - 2), 1)
    return np.abs(slopes), np.sqrt(dispersion / information)


def extrapolate_trend(change: Array, error: Array, horizon: float) -> Array:
    """Return the upper limit on the offset from the reference mean, `horizon` reference durations after its end.

    The result is 0 unless the linear `change` over the reference exceeds `TREND_Z` times its standard `error`.
    """
    return np.asarray((change + 2 * error) * (horizon + 0.5) * (change > TREND_Z * error))


def _fit_model_with_trend(means: Array, counts: Array, horizon: float) -> tuple[Array, Array, Array]:
    """Fit a drift model to segment `means` and `counts`, with the trend extrapolated over `horizon`.

    Return the model, and the change and standard error from `fit_trend`.
    """
    model = _fit_drift_model(means, counts)
    while len(counts) > _TREND_SEGMENT_COUNT:
        means, counts = _merge_segments(means, counts)
    change, error = fit_trend(means, counts)
    if horizon:
        trend_variance = (extrapolate_trend(change, error, horizon) / _EXTRAPOLATION_SIGMAS) ** 2
        model[SLOW_VARIANCE] = np.maximum(model[SLOW_VARIANCE], trend_variance)
    return model, change, error


@dataclass(frozen=True)
class ColumnDrift:
    """The drift of the columns' mean scores in a reference. The dictionaries are by group index."""

    models: dict[int, Array]
    """The drift model of each group, which includes the drift that all groups share."""
    relative_models: dict[int, Array]
    """The drift model of each group's difference from the others. Empty if there are too few groups."""
    max_trend: Array
    """Shape (column_count,): the largest common change per length of the reference that it cannot exclude."""
    has_certain_trend: Array
    """Shape (column_count,)."""


def estimate_column_drift(references: dict[int, Array], horizon: float) -> ColumnDrift:
    """Estimate the drift in `references`, the time-ordered events of each group, which cover the same period.

    Trends are extrapolated over `horizon` reference durations. A `horizon` of 0 disables the extrapolation.
    """
    lengths = np.array([len(reference) for reference in references.values()])
    power_of_two = 1 << (int(np.median(lengths)) // _MIN_SEGMENT_LENGTH).bit_length() >> 1
    segment_count = min(max(power_of_two, MIN_SEGMENT_COUNT), _MAX_SEGMENT_COUNT)
    sums = np.array([_sum_segment_scores(reference, segment_count) for reference in references.values()])
    counts = np.repeat(lengths[:, None] / segment_count, segment_count, axis=1)
    total_sums, total_counts = sums.sum(0), counts.sum(0)
    common_model, change, error = _fit_model_with_trend(total_sums / total_counts[:, None], total_counts, horizon)

    models, relative_models = {}, {}
    for group_index, group_sums, group_counts in zip(references, sums, counts, strict=True):
        means = group_sums / group_counts[:, None]
        model = _fit_model_with_trend(means, group_counts, horizon)[0]
        model[SLOW_VARIANCE] = np.maximum(model[SLOW_VARIANCE], common_model[SLOW_VARIANCE])
        models[group_index] = model
        if len(references) >= MIN_COMPARED_GROUP_COUNT:
            other_counts = total_counts - group_counts
            differences = means - (total_sums - group_sums) / other_counts[:, None]
            effective_counts = 1 / (1 / group_counts + 1 / other_counts)
            relative_models[group_index] = _fit_model_with_trend(differences, effective_counts, horizon)[0]
    return ColumnDrift(models, relative_models, change + 3 * error, (change > CERTAIN_TREND_Z * error) & (horizon > 0))


def _sum_segment_scores(reference: Array, segment_count: int) -> Array:
    """Sum the scores of `reference` over `segment_count` equal segments, interpolating at their boundaries."""
    cumulative_sums = np.pad(ColumnScaler.fit(reference)(reference).cumsum(0), ((1, 0), (0, 0)))
    bounds = np.linspace(0, len(reference), segment_count + 1)
    rows = np.arange(len(cumulative_sums))
    return np.diff([np.interp(bounds, rows, column) for column in cumulative_sums.T]).T
