"""The false-alarm rate that a reference supports, and the minimum detectable change of each feature."""

import math
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from tymbal.core.errors import require
from tymbal.monitor.calibration import MIN_EVENT_COUNT, Calibration, CalibrationHeader
from tymbal.monitor.column_drift import MAX_TREND_HORIZON, UNRESOLVED_TREND_SIGMAS, ColumnScaler, compute_drift_variance
from tymbal.monitor.detection.neighbour_test import compute_neighbour_threshold
from tymbal.stats.significance import convert_p_to_z

# The effective length, in batches, of the longest moving average.
_LONGEST_BATCH_COUNT = 243
# A column's share of the false-alarm rate is about this fraction over the number of columns: half, in six averages.
_COLUMN_FALSE_ALARM_FRACTION = 0.5 / 6
# A shift must exceed the threshold by this many standard deviations to be seen in most runs.
_POWER_MARGIN_Z = 1.5


class SmallestChange(NamedTuple):
    """The smallest change of a feature's mean that raises an alarm in a typical group, in the feature's units."""

    one_batch: float
    sustained: float
    """For a persistent change in any number of groups."""
    one_group: float | None
    """For a persistent change in a single group. None if the groups are not compared."""

    def describe(self) -> str:
        """Format the minimum detectable changes for the calibration summary."""
        if not self.one_batch:
            return "any, since it is constant"
        text = f"{self.one_batch:.2g} in one batch, {self.sustained:.2g} if it lasts"
        return text if self.one_group is None else f"{text}, {self.one_group:.2g} in one group alone"


def compute_smallest_changes(calibration: Calibration) -> dict[str, SmallestChange]:
    """Estimate the `SmallestChange` of each numeric feature of `calibration`, as the median over its groups."""
    header = calibration.header
    features = header.schema.features
    if not header.has_directions:
        return {}
    drift = calibration.column_drift
    probability = header.batch_false_alarm_probability * _COLUMN_FALSE_ALARM_FRACTION / len(features)
    required_z = convert_p_to_z(probability / 2) + _POWER_MARGIN_Z
    tolerances = np.array([feature.tolerance for feature in features])
    counts = header.batch_size, header.batch_size * _LONGEST_BATCH_COUNT
    # The variance of an unresolved trend is evaluated at the maximum horizon.
    trend_variance = (drift.max_trend * header.compute_trend_horizon(1e30) / UNRESOLVED_TREND_SIGMAS) ** 2
    changes_by_group = []
    for group_index, model in drift.models.items():
        reference = calibration.split_reference(group_index)[0]
        std = ColumnScaler.fit(reference).std
        sampling_variances = [1 / count + 1 / len(reference) for count in counts]
        one_batch, sustained = (
            tolerances
            + required_z * std * np.sqrt(variance + np.maximum(compute_drift_variance(model, count), trend_variance))
            for variance, count in zip(sampling_variances, counts, strict=True)
        )
        one_group = sustained
        if header.compares_features and drift.relative_models:
            drift_variance = compute_drift_variance(drift.relative_models[group_index], counts[1])
            variance = drift_variance + sampling_variances[1] * (1 + 1 / (len(drift.models) - 1))
            relative_z = compute_neighbour_threshold(calibration) + _POWER_MARGIN_Z
            one_group = np.minimum(sustained, 2 * tolerances + relative_z * std * np.sqrt(variance))
        changes_by_group.append([one_batch, sustained, one_group])
    return {
        feature.name: SmallestChange(one_batch, sustained, one_group if header.compares_features else None)
        for feature, (one_batch, sustained, one_group) in zip(
            features, np.median(changes_by_group, 0).T.tolist(), strict=True
        )
        if feature.statistic == "rank" and not feature.labels
    }


def limit_false_alarm_rate(
    calibration: Calibration, max_rate_trend: float, source: str
) -> tuple[CalibrationHeader, list[str]]:
    """Return the header of `calibration` with the false-alarm rate that its reference supports, and any warning.

    A reference supports one false alarm in `MAX_TREND_HORIZON` times its length. A longer time needs enough events
    and no trend. A requested rate that is not supported raises an `InputError` that names `source`.
    `max_rate_trend` is the largest relative trend of the event rate that the reference does not exclude.
    """
    header = calibration.header
    target_batches = header.false_alarm_batches
    horizon_batches = MAX_TREND_HORIZON * header.reference_batch_count
    if target_batches <= horizon_batches:
        return header, []
    # The reference's error shifts a batch's Z by sqrt(n / m), and so scales a tail at Z by exp(Z sqrt(n / m)).
    threshold_z = convert_p_to_z(header.batch_false_alarm_probability)
    required_count = math.ceil(header.batch_size * threshold_z**2 / 100) * 100
    typical_count = round(np.median([count for count in header.event_counts if count >= MIN_EVENT_COUNT]))
    has_trend = calibration.column_drift.has_certain_trend
    trend_names = [
        f.name for f in compress(header.schema.features, has_trend) if f.statistic == "rank" and not f.tolerance
    ]
    if typical_count >= required_count and not trend_names:
        return header, []

    factor = target_batches / horizon_batches
    if trend_names:
        supported_batches = horizon_batches
        cause = f"too short for {header.false_alarm_description}, since {', '.join(trend_names)} has a trend in it"
    else:
        supported_probability = math.erfc(math.sqrt(typical_count / header.batch_size / 2)) / 2
        supported_batches = max(
            horizon_batches, target_batches * header.batch_false_alarm_probability / supported_probability
        )
        factor = min(factor, required_count / typical_count)
        cause = f"too small for {header.false_alarm_description}, with {typical_count:,} events in a typical group"
    if supported_batches >= target_batches:
        return header, []
    duration_hours = float(f"{factor * header.live_s / 3600:.2g}")
    duration = f" ({duration_hours:,g} hours)" if header.has_times else ""
    message = (
        f"The reference is {cause}. It supports {header.describe_false_alarm_rate(supported_batches)}. "
        f"{math.ceil(factor * sum(header.event_counts)):,} good events{duration} would support the former."
    )
    require(
        header.settings.hours is None and header.settings.batches is None,
        f"{source}: {message} Give more good data, or ask for a rate that it supports.",
    )
    # An unresolved common trend is tolerated only if the comparison between groups can still detect a fault.
    allows_trend = header.compares_features and header.has_times
    limited_header = replace(
        header, supported_false_alarm_batches=supported_batches, max_rate_trend=max_rate_trend * allows_trend
    )
    return limited_header, [message]
