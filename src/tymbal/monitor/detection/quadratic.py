"""The two-sample statistic of a block of mapped features, and its significance far into the tail.

With n events against a reference of m, d the difference of the features' means, and S their covariance,

    t = d' (S + ridge)^-1 d / (1/n + 1/m)

is NPLM's first Newton step from f = 0, to second order in d. It needs only sums over events, so batches can be added.
The term 1/m is the reference's own error, which does not decrease with more data.
"""

import math

import numpy as np
from numba import njit

from tymbal.core.arrays import Array

VARIANCE, RIDGE, TOLERANCE = range(3)
"""The rows of `scales`, which has a column per mapped feature. A difference within the tolerance counts as 0."""
INFLATION, EXCESS_PER_EVENT, MAX_EXCESS = range(3)
"""The rows of `corrections`, which has a column per block. See `overdispersion.estimate_overdispersion`."""
DISCOUNT_LEVEL_COUNT = 25
"""The number of rows of `discounts`, if there are any. Row k is for up to 2**k events; see `directions`."""
_MIN_Z = -8.0
_TAIL_START_Z = 1.5
# Keeps Z continuous where the tail begins, so that batches do not accumulate at one p-value.
_MIN_TAIL_SLOPE = 0.2
# If all events are identical, t is only rounding error, and must not be significant against a variance near 0.
_MIN_WEIGHT = 1e-3


@njit(cache=True)
def compute_saddlepoint_z(t: float, weights: Array) -> float:
    """Compute the Z of `t` under the distribution of sum_j weights[j] * chi2(1), by Barndorff-Nielsen's formula."""
    max_weight = weights.max()
    if max_weight < 1e-12 or t < 1e-9 * max_weight:
        return _MIN_Z
    # K is the cumulant generating function. 1 / K' is concave, so Newton's steps on it approach the root from above.
    saddlepoint = (1 - max_weight / t) / (2 * max_weight)
    curvature = 0.0
    for _ in range(50):
        slope = curvature = 0.0
        for weight in weights:
            term = weight / (1 - 2 * saddlepoint * weight)
            slope += term
            curvature += 2 * term * term
        if abs(slope - t) < 1e-9 * t:
            break
        saddlepoint += slope * (1 - slope / t) / curvature
    cumulant = sum_of_cubes = 0.0
    for weight in weights:
        if weight > 0:
            cumulant -= 0.5 * math.log1p(-2 * saddlepoint * weight)
            sum_of_cubes += weight**3
    signed_root = math.copysign(math.sqrt(max(2 * (saddlepoint * t - cumulant), 0.0)), saddlepoint)
    if abs(signed_root) < 0.01:
        return float(signed_root + 8 * sum_of_cubes / (6 * curvature**1.5))
    return max(signed_root + math.log(saddlepoint * math.sqrt(curvature) / signed_root) / signed_root, _MIN_Z)


@njit(cache=True)
def _compute_mixture_fraction(event_count: float, reference_count: float) -> float:
    """Compute the data's fraction in the covariance S, which mixes both samples so that the skewness of t cancels.

    For a rare class of events, t then stays below the likelihood-ratio statistic, as in Bernstein's inequality.
    """
    return (1 + event_count / (event_count + reference_count)) / 3


@njit(cache=True)
def discount_shifts(shifts: Array, event_count: float, block_starts: Array, discounts: Array) -> Array:
    """Return the `shifts` of `event_count` events, reduced by `discounts` along the directions of healthy drift."""
    if not len(discounts):
        return shifts
    matrices = discounts[min(max(math.ceil(math.log2(event_count)), 0), len(discounts) - 1)]
    result = np.zeros(len(shifts))
    offset = 0
    for block in range(len(block_starts) - 1):
        start, end = block_starts[block], block_starts[block + 1]
        for row in range(start, end):
            for column in range(start, end):
                result[row] += matrices[offset] * shifts[column]
                offset += 1
    return result


@njit(cache=True)
def compute_shifts(
    moments: Array, event_count: float, reference_count: float, scales: Array, block_starts: Array
) -> tuple[Array, Array]:
    """Compute each mapped feature's difference from the reference beyond its tolerance, and its variance.

    `moments` holds the means of `event_count` events: first of the features, then of their products within each block.
    """
    fraction = _compute_mixture_fraction(event_count, reference_count)
    feature_count = product_offset = block_starts[-1]
    shifts, variances = np.empty(feature_count), np.empty(feature_count)
    for block in range(len(block_starts) - 1):
        start = block_starts[block]
        size = block_starts[block + 1] - start
        for index in range(start, start + size):
            mean = moments[index]
            mean_square = moments[product_offset + (index - start) * (size + 1)]
            shifts[index] = math.copysign(max(abs(mean) - scales[TOLERANCE, index], 0.0), mean)
            variance = (1 - fraction) * scales[VARIANCE, index] + fraction * mean_square - (fraction * mean) ** 2
            variances[index] = max(variance, 0.0)
        product_offset += size * size
    return shifts, variances


@njit(cache=True)
def _compute_quadratic_form(shifts: Array, means: Array, products: Array, diagonal: Array, fraction: float) -> float:
    """Compute d' (S + ridge)^-1 d with correlations, from a Cholesky factor that is built row by row."""
    size = len(shifts)
    cholesky, solution = np.empty((size, size)), np.empty(size)
    total = 0.0
    for row in range(size):
        pivot, residual = diagonal[row], shifts[row]
        for column in range(row):
            entry = fraction * (products[row * size + column] - fraction * means[row] * means[column])
            for inner in range(column):
                entry -= cholesky[row, inner] * cholesky[column, inner]
            cholesky[row, column] = entry = entry / cholesky[column, column]
            pivot -= entry * entry
            residual -= entry * solution[column]
        cholesky[row, row] = math.sqrt(max(pivot, 1e-6 * diagonal[row]))
        solution[row] = residual / cholesky[row, row]
        total += solution[row] ** 2
    return total


@njit(cache=True)
def compute_block_statistics(
    moments: Array,
    event_counts: Array,
    reference_count: float,
    scales: Array,
    block_starts: Array,
    corrections: Array,
    discounts: Array,
) -> Array:
    """Compute t and Z, with shape (2, sample_count, block_count).

    `moments` has a row per sample, as `compute_shifts` takes it. `event_counts` are the samples' effective sizes.
    """
    result = np.zeros((2, len(event_counts), len(block_starts) - 1))
    for sample, event_count in enumerate(event_counts):
        means = moments[sample]
        product_offset = block_starts[-1]
        shifts, weights = compute_shifts(means, event_count, reference_count, scales, block_starts)
        shifts = discount_shifts(shifts, event_count, block_starts, discounts)
        diagonal = np.empty(len(shifts))
        variance_factor = 1 / event_count + 1 / reference_count
        for block in range(len(block_starts) - 1):
            start, end = block_starts[block], block_starts[block + 1]
            t = 0.0
            for index in range(start, end):
                diagonal[index] = weights[index] + scales[RIDGE, index]
                t += shifts[index] ** 2 / (variance_factor * diagonal[index])
                weights[index] *= corrections[INFLATION, block] / diagonal[index]
            # The excess variance is added to the largest weight, which gives the most conservative tail probability.
            max_weight_index = start + weights[start:end].argmax()
            excess = min(corrections[EXCESS_PER_EVENT, block] * event_count, corrections[MAX_EXCESS, block])
            weights[max_weight_index] = max(weights[max_weight_index] + excess, _MIN_WEIGHT)
            z = compute_saddlepoint_z(t, weights[start:end])
            # S is diagonal in the reference. A few outliers correlate the features, which matters only in the tail.
            if z > _TAIL_START_Z:
                fraction = _compute_mixture_fraction(event_count, reference_count)
                quadratic_form = _compute_quadratic_form(
                    shifts[start:end], means[start:end], means[product_offset:], diagonal[start:end], fraction
                )
                t = min(t, quadratic_form / variance_factor)
                min_z = _TAIL_START_Z + _MIN_TAIL_SLOPE * (z - _TAIL_START_Z)
                z = max(compute_saddlepoint_z(t, weights[start:end]), min_z)
            result[:, sample, block] = t, z
            product_offset += (end - start) ** 2
    return result
