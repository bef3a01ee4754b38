"""Estimates of how much more the contiguous segments of a reference differ than independent events would."""

import itertools

import numpy as np
from scipy import special

from tymbal.core.arrays import Array

MIN_SEGMENT_COUNT = 8
# An excess widens a test below the first of these p-values, and is reported as a warning below the second.
_CORRECTION_P_VALUE, _WARNING_P_VALUE = 1e-3, 1e-6
_TAIL_PROBABILITY = 1e-5
# The value of t that rounding errors may give for constant features.
_ROUNDING_ERROR = 1e-4


def compute_student_factor(segment_count: int) -> float:
    """Compute the variance factor that matches a normal tail to Student's t for `segment_count` segments."""
    return float((special.stdtrit(segment_count - 1, _TAIL_PROBABILITY) / special.ndtri(_TAIL_PROBABILITY)) ** 2)


def is_significant(ratio: Array, degrees_of_freedom: Array | float, p_value: float = _CORRECTION_P_VALUE) -> Array:
    """Return whether the variance `ratio`, observed over expected, exceeds 1 in a chi-square test at `p_value`."""
    return np.asarray(special.chdtrc(degrees_of_freedom, ratio * degrees_of_freedom) < p_value)


def estimate_overdispersion(
    sums: Array, event_counts: Array, variances: Array, ridge: Array, block_starts: Array
) -> tuple[Array, Array, Array]:
    """Estimate, for each block of features, `excess_per_event`, `max_excess`, and whether p < `_WARNING_P_VALUE`.

    The mean of t for n consecutive events exceeds that for independent ones by min(excess_per_event * n, max_excess).
    `sums` has shape (2**k, feature_count), for segments of `event_counts` events. Adjacent segments are merged until 8
    remain. `max_excess` is infinite if the excess still increases with the segment length at that point.
    """
    weights = variances / (variances + ridge)
    # A drift of the mean mainly affects the feature with the largest weight, so testing that feature separately is more
    # sensitive than testing the block's sum.
    leading_indices = [start + weights[start:end].argmax() for start, end in itertools.pairwise(block_starts)]

    def stack_total_and_leading(terms: Array) -> Array:
        return np.array([np.add.reduceat(terms, block_starts[:-1]), terms[leading_indices]])

    expected_t = stack_total_and_leading(weights) + _ROUNDING_ERROR
    dof_per_segment = expected_t**2 / (stack_total_and_leading(weights**2) + _ROUNDING_ERROR**2)
    excess_per_event, max_excess = np.zeros((2, len(leading_indices)))
    is_certain = np.zeros(len(leading_indices), np.bool_)
    excesses = []
    while (segment_count := len(event_counts)) >= MIN_SEGMENT_COUNT:
        terms = (sums**2 / event_counts[:, None]).sum(0) / (variances + ridge)
        mean_t = stack_total_and_leading(terms) / (segment_count - 1)
        degrees_of_freedom = dof_per_segment * (segment_count - 1)
        excesses.append(((mean_t - expected_t) * is_significant(mean_t / expected_t, degrees_of_freedom)).max(0))
        is_certain |= is_significant(mean_t / expected_t, degrees_of_freedom, _WARNING_P_VALUE).any(0)
        upper_excess = excesses[-1] * compute_student_factor(segment_count)
        excess_per_event = np.maximum(excess_per_event, upper_excess / event_counts.mean())
        max_excess = np.maximum(max_excess, upper_excess)
        sums = sums[::2] + sums[1::2]
        event_counts = event_counts[::2] + event_counts[1::2]
    max_excess[excesses[-1] > 1.5 * (excesses[-3] if len(excesses) > 2 else 0)] = np.inf
    return excess_per_event, max_excess, is_certain


def are_groups_interleaved(group_indices: Array) -> bool:
    """Return whether each group's largest gap in `group_indices` is compatible with a random row order."""
    for group_index in np.unique(group_indices[group_indices >= 0]):
        gaps = np.diff(np.flatnonzero(group_indices == group_index), prepend=-1, append=len(group_indices))
        if gaps.max() > (10 + np.log(len(group_indices))) * gaps.mean():
            return False
    return True


def estimate_count_overdispersion(counts: Array) -> tuple[Array, Array]:
    """Estimate each column's variance relative to Poisson's, and the relative drift of its mean.

    `counts` has shape (window_count, column_count), for consecutive windows.
    """
    dispersion, drift = np.ones(counts.shape[1]), np.zeros(counts.shape[1])
    if len(counts) < 4:
        return dispersion, drift
    mean = counts.mean(0) + 1e-12
    # Differences of adjacent windows exclude slow changes, and have two thirds of the degrees of freedom.
    ratio = (np.diff(counts, axis=0) ** 2).mean(0) / (2 * mean)
    dispersion = np.where(is_significant(ratio, (len(counts) - 1) * 2 / 3), ratio, 1)
    if segment_length := len(counts) // MIN_SEGMENT_COUNT:
        segments = counts[: segment_length * MIN_SEGMENT_COUNT].reshape(MIN_SEGMENT_COUNT, segment_length, -1)
        observed_variance = segments.mean(1).var(0, ddof=1)
        expected_variance = dispersion * mean / segment_length
        drift = (
            np.sqrt(
                np.abs(observed_variance - expected_variance)
                * is_significant(observed_variance / expected_variance, MIN_SEGMENT_COUNT - 1)
            )
            / mean
        )
    return dispersion, drift
