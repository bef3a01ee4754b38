"""The two-sample tests of one group's events against its reference: NPLM on the joint distribution, and each column."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.monitor.batch import Feature
from tymbal.monitor.calibration import MAX_CENTRE_COUNT
from tymbal.monitor.detection.quadratic import compute_block_statistics, compute_shifts, discount_shifts
from tymbal.monitor.overdispersion import MIN_SEGMENT_COUNT, estimate_overdispersion
from tymbal.monitor.settings import CalibrationSettings
from tymbal.nplm.features.grouped import GroupedFeatures, fit_grouped_features
from tymbal.nplm.samples import subsample_rows

JOINT_BLOCK, MISSING_BLOCK = "the joint distribution", "missing values"
_EVENTS_PER_CENTRE = 16
_MIN_SEGMENT_LENGTH = 20
_MAX_SEGMENT_COUNT = 1024
# The fractions of the false-alarm rate that these blocks get. The columns share the rest equally.
_JOINT_FRACTION, _MISSING_FRACTION = 0.35, 0.15


@dataclass(frozen=True)
class FeatureTestSet:
    """One test per block of mapped features: the joint block, each column, and the number of missing values."""

    block_names: tuple[str, ...]
    feature_map: GroupedFeatures
    reference_count: float
    scales: Array
    corrections: Array
    """See `quadratic` for the rows of both arrays."""
    is_level: Array
    """Shape (block_count,): whether the block tests only a mean, within a tolerance."""
    is_drifting: Array
    """Shape (block_count,): whether segments of the reference differ significantly in the block."""
    segment_sums: Array
    segment_lengths: Array
    """The sums of the mapped features over contiguous segments of the reference, and their numbers of events."""
    discounts: Array = field(default_factory=lambda: np.empty((0, 0)))
    """See `directions`. Without any, `corrections` widen a drifting block's test in every direction."""

    @property
    def false_alarm_fractions(self) -> Array:
        """Each block's fraction of the false-alarm rate."""
        missing_fraction = _MISSING_FRACTION if self.feature_map.scaler.gaps.any() else 0.01
        column_count = len(self.block_names) - 2
        column_fraction = (1 - _JOINT_FRACTION - missing_fraction) / column_count
        return np.array([_JOINT_FRACTION, *[column_fraction] * column_count, missing_fraction])

    @property
    def drifting_names(self) -> list[str]:
        """The names of the blocks with significant drift in the reference, excluding `level` blocks."""
        return [self.block_names[block] for block in np.flatnonzero(self.is_drifting & ~self.is_level)]

    def compute_moments(self, values: Array) -> Array:
        """Compute the means that `compute_statistics` takes, from `values` of shape (event_count, feature_count)."""
        sums = self.feature_map.compute_sums(np.ascontiguousarray(values, np.float32))
        return (sums / len(values)).astype(np.float32)

    def compute_statistics(self, moments: Array, event_counts: Array) -> Array:
        """Compute t and Z, with shape (2, sample_count, block_count), from a row of float32 `moments` per sample."""
        parameters = self.reference_count, self.scales, self.feature_map.group_starts, self.corrections, self.discounts
        return np.asarray(compute_block_statistics(moments, event_counts, *parameters))

    def compute_shifts(self, moments: Array, event_count: float, discounted_count: float) -> tuple[Array, Array]:
        """Compute each mapped feature's shift and variance, from the `moments` of `event_count` events.

        Healthy drift is discounted as it is for `discounted_count` events.
        """
        block_starts = self.feature_map.group_starts
        shifts, variances = compute_shifts(moments, event_count, self.reference_count, self.scales, block_starts)
        return discount_shifts(shifts, max(discounted_count, 1.0), block_starts, self.discounts), variances

    def score_batch(self, values: Array) -> tuple[float, float]:
        """Return NPLM's t for the events `values`, and the largest -log(p / false-alarm fraction) of any block."""
        t, z = self.compute_statistics(self.compute_moments(values)[None], np.array([len(values)], np.float64))[:, 0]
        return float(t[0]), float((np.log(self.false_alarm_fractions) - special.log_ndtr(-z)).max())


def split_centres(events: Array, seed: int) -> tuple[Array, Array]:
    """Split the rows of `events` into a reference in its original order, and kernel centres chosen by `seed`."""
    centre_count = min(MAX_CENTRE_COUNT, max(len(events) // _EVENTS_PER_CENTRE, 5))
    centre_rows = create_generator(seed, "centres").choice(len(events), centre_count, replace=False)
    return np.delete(events, centre_rows, axis=0), events[centre_rows]


def _estimate_inflation(feature_map: GroupedFeatures, reference: Array, variances: Array) -> float:
    """Estimate, from leverages, the out-of-sample variance of the kernel features relative to `reference`."""
    scale = (variances + feature_map.ridge)[: feature_map.group_starts[1]]
    squares = feature_map.compute_kernel_features(subsample_rows(reference, 10_000)) ** 2
    leverages = (squares @ (1 / scale) / len(reference)).clip(1e-12, 0.9)
    return float((leverages / (1 - leverages)).sum() / leverages.sum())


def _choose_segment_lengths(event_count: int) -> Array:
    """Return the lengths of 2**k nearly equal segments that sum to `event_count`."""
    power_of_two = 1 << (event_count // _MIN_SEGMENT_LENGTH).bit_length() >> 1
    segment_count = min(max(power_of_two, MIN_SEGMENT_COUNT), _MAX_SEGMENT_COUNT)
    return event_count // segment_count + (np.arange(segment_count) < event_count % segment_count)


def fit_feature_tests(
    features: Sequence[Feature],
    reference: Array,
    centres: Array,
    level_tolerance: float = CalibrationSettings.noise_tolerance,
) -> FeatureTestSet:
    """Fit the tests of `features` to `reference`, whose rows are in time order. `split_centres` gives both arrays.

    The mean of a feature whose statistic is `level` may change by the fraction `level_tolerance`.
    """
    reference, centres = (np.ascontiguousarray(values, np.float32) for values in (reference, centres))
    joint_columns = np.flatnonzero([feature.in_joint_test for feature in features])
    is_level = np.array([False, *(feature.statistic == "level" for feature in features), False])
    feature_map = fit_grouped_features(reference, centres, joint_columns, np.flatnonzero(is_level[1:]).tolist())
    ridge, block_starts = feature_map.ridge, feature_map.group_starts
    segment_lengths = _choose_segment_lengths(len(reference))
    sums, variances = feature_map.compute_segment_sums(reference, np.append(0, segment_lengths.cumsum()))
    tolerances = np.zeros(len(ridge))
    tolerances[block_starts[:-1][is_level]] = level_tolerance
    # The codes of labels have no order, so they are only counted.
    is_untested = [False, *(bool(f.labels) or f.statistic in ("condition", "none") for f in features), False]
    tolerances[np.repeat(is_untested, np.diff(block_starts))] = np.inf
    inflation = np.array([_estimate_inflation(feature_map, reference, variances), *np.ones(len(features) + 1)])
    *excesses, is_drifting = estimate_overdispersion(sums, segment_lengths, variances, ridge, block_starts)
    for excess in excesses:
        # The joint block's excess is at least that of its columns, even if it is not significant in a short reference.
        excess[0] = max(excess[0], excess[1 + joint_columns].max())
    return FeatureTestSet(
        block_names=(JOINT_BLOCK, *(feature.name for feature in features), MISSING_BLOCK),
        feature_map=feature_map,
        reference_count=float(len(reference)),
        scales=np.array([variances, ridge, tolerances]),
        corrections=np.array([inflation, *excesses]),
        is_level=is_level,
        is_drifting=is_drifting & ~np.array(is_untested),
        segment_sums=sums,
        segment_lengths=segment_lengths,
    )
