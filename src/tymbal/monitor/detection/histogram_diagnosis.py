"""The explanation of a histogram's alarm: the deviating bins, and the kind of change."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from tymbal.core.arrays import Array
from tymbal.stats.histogram_null import (
    MIN_LOCAL_RATIO,
    HistogramNull,
    compute_deviations,
    compute_poisson_tails,
    scan_regions,
)

# The probability that an unchanged bin of a histogram is listed.
_LISTING_PROBABILITY = 0.01
_FIT_ITERATION_COUNT = 8
_OUTLIER_PULL = 3.0
_MAX_DEAD_RATIO = 0.2
_MAX_ISOLATED_BIN_COUNT = 3
_MAX_HOT_FRACTION = 0.2
_MIN_EXPLAINED_FRACTION = 0.3
# A second kind of change is named if it explains at least this fraction of what the first does.
_MIN_SECONDARY_FRACTION = 0.3


@dataclass(frozen=True)
class HistogramDiagnosis:
    """Why one histogram alarms."""

    descriptions: dict[str, str]
    """A phrase for each kind of change, such as `dead` or `shifted`. The largest change is first."""
    moved_bins: Array
    """Flat bin indices, the most significant first."""
    expected: Array
    """Shape (bin_count,): the contents of the most similar good histogram."""


def _fit_expected_counts(null: HistogramNull, counts: Array, lumi: int, condition: int) -> tuple[Array, Array]:
    """Fit `null` robustly to `counts`, and return the expected counts and their variance-to-mean ratios."""
    frequencies = null.frequencies[condition]
    # A hot bin can hold most of the entries, so the normalisation starts from the median bin.
    entries = np.quantile(counts / frequencies, 0.5, weights=frequencies, method="inverted_cdf") or counts.sum()
    typical_counts = np.maximum(frequencies * entries, 1e-9)[None]
    noise_variances = null.fit_directions(typical_counts, np.array([lumi]), condition).noise_variances[0]
    dispersions = null.compute_bin_dispersions(entries, noise_variances)
    deviations = 2 * (np.sqrt(counts + 3 / 8) - np.sqrt(typical_counts[0] + 3 / 8)) / np.sqrt(entries)
    deviations = deviations / null.noise_scales - null.centre @ null.directions
    # The last row changes the normalisation, and has no prior.
    design = np.vstack([null.directions, np.sqrt(frequencies) / null.noise_scales])
    precision = np.zeros((len(design), len(design)))
    covariance = null.compute_covariances(np.array([lumi]))[0]
    precision[:-1, :-1] = np.linalg.inv(covariance + np.eye(len(covariance)))
    parameters = np.zeros(len(design))
    for _ in range(_FIT_ITERATION_COUNT):
        squared_pulls = (deviations - parameters @ design) ** 2 / noise_variances
        weighted_design = design / (noise_variances * (1 + squared_pulls / _OUTLIER_PULL**2))
        parameters = np.linalg.solve(weighted_design @ design.T + precision, weighted_design @ deviations)
    # Limit the coefficients to the Mahalanobis distance that reference histograms reach.
    distance = parameters @ precision @ parameters
    max_distance = special.chdtri(max(len(covariance), 1), _LISTING_PROBABILITY)
    coefficients = null.centre + parameters[:-1] * np.sqrt(max_distance / max(distance, max_distance))
    return null.compute_expected_counts(entries, coefficients, condition), dispersions


def _explain_by_moments(observed: Array, expected: Array, variances: Array) -> Iterator[tuple[float, str, str]]:
    """Yield (explained deviance fraction, kind, description) for a change of mean and of width on each axis.

    `observed`, `expected` and the relative `variances` have the shape of the histogram.
    """

    def compute_deviance(model: Array) -> float:
        model = model * observed.sum() / max(model.sum(), 1e-300)
        return float(((np.sqrt(observed + 3 / 8) - np.sqrt(model + 3 / 8)) ** 2 / variances).sum()) * 4

    deviance = compute_deviance(expected)
    for axis, bin_count in enumerate(observed.shape):
        positions = np.arange(bin_count)
        other_axes = tuple(index for index in range(observed.ndim) if index != axis)
        profiles = [values.sum(axis=other_axes) for values in (observed, expected)]
        mean, expected_mean = (np.average(positions, weights=profile) for profile in profiles)
        width, expected_width = (np.sqrt(np.cov(positions, aweights=profile, ddof=0) + 1 / 12) for profile in profiles)
        edges = np.arange(bin_count + 1) - 0.5
        source_edges = (edges - mean) * expected_width / width + expected_mean
        # Each source bin is divided among the bins that it overlaps after the shift and the stretch.
        overlaps = np.diff(np.clip(source_edges[:, None] - edges[:-1], 0, 1), axis=0)
        model = np.moveaxis(np.tensordot(overlaps, expected, (1, axis)), 0, axis)
        explained_fraction = (deviance - compute_deviance(model)) / max(deviance - np.minimum(expected, 1).sum(), 1)
        # These are the Fisher informations of the mean and the width of a Gaussian.
        shift_size, stretch_size = (
            ((mean - expected_mean) / expected_width) ** 2,
            2 * np.log(width / expected_width) ** 2,
        )
        scale = min(explained_fraction, 1) / max(shift_size, stretch_size, 1e-300)
        suffix = f" on axis {axis}" if observed.ndim > 1 else ""
        yield scale * shift_size, "shifted", f"mean {mean - expected_mean:+.2g} bins{suffix}"
        kind = "wider" if width > expected_width else "narrower"
        yield scale * stretch_size, kind, f"width {width / expected_width - 1:+.1%}{suffix}"


def _find_deviating_region(counts: Array, expected: Array, dispersions: Array, is_deviating: Array) -> Array:
    """Return a Boolean mask of the rectangle in which `counts` deviate most significantly from `expected`.

    The mask is all False unless the deviation is significant without the `is_deviating` bins. The arguments and the
    result have shape (nx, ny).
    """
    (p_value,), ((x_start, x_end, y_start, y_end),) = scan_regions(counts[None], expected[None], dispersions[None])
    is_inside = np.zeros_like(is_deviating)
    is_inside[x_start:x_end, y_start:y_end] = p_value < _LISTING_PROBABILITY
    is_remaining = is_inside & ~is_deviating
    if is_remaining.any():
        totals = counts[is_remaining].sum(), expected[is_remaining].sum(), dispersions[is_remaining].mean()
        is_inside &= compute_poisson_tails(*map(np.asarray, totals)) < _LISTING_PROBABILITY
    return is_inside if is_remaining.any() else is_remaining


def _classify_deviating_bins(counts: Array, expected: Array, is_deviating: Array) -> dict[str, Array]:
    """Classify the bins in the mask `is_deviating` as `dead`, `hot` or `low`, and return their indices by kind."""
    # Small deviations in many bins indicate a shape change, so they must exceed `MIN_LOCAL_RATIO`.
    min_ratio = 1 if is_deviating.sum() <= _MAX_ISOLATED_BIN_COUNT else MIN_LOCAL_RATIO
    is_dead = counts < _MAX_DEAD_RATIO * expected
    is_hot = is_deviating & (counts > min_ratio * expected)
    masks_by_kind = {
        "dead": is_deviating & is_dead,
        "hot": is_hot & (is_hot.sum() <= max(_MAX_HOT_FRACTION * len(counts), _MAX_ISOLATED_BIN_COUNT)),
        "low": is_deviating & ~is_dead & (counts * min_ratio < expected),
    }
    return {kind: np.flatnonzero(is_of_kind) for kind, is_of_kind in masks_by_kind.items() if is_of_kind.any()}


def diagnose_histogram(null: HistogramNull, contents: Array, lumi: int, condition: int) -> HistogramDiagnosis:
    """Diagnose the non-empty histogram `contents`, of shape bin_shape, at `lumi` under `condition` of `null`."""
    counts = contents.ravel() / null.entry_weight
    expected, dispersions = _fit_expected_counts(null, counts, lumi, condition)
    for _ in range(2):
        is_deviating = compute_poisson_tails(counts, expected, dispersions) < _LISTING_PROBABILITY / len(counts)
        if counts[~is_deviating].any():
            expected = expected * counts[~is_deviating].sum() / expected[~is_deviating].sum()
    squared_pulls = 4 * (np.sqrt(counts + 3 / 8) - np.sqrt(expected + 3 / 8)) ** 2 / dispersions
    excess = max(squared_pulls.sum() - compute_deviations(expected[None], expected / expected.sum())[1].sum(), 1)

    smoothed_counts = counts.copy()
    if contents.ndim == 2:
        maps = (array.reshape(contents.shape) for array in (counts, expected, dispersions, is_deviating))
        if (is_in_region := _find_deviating_region(*maps).ravel()).any():
            # The bins of a region have too few entries to be classified individually.
            ratio = counts[is_in_region].sum() / expected[is_in_region].sum()
            smoothed_counts[is_in_region] = ratio * expected[is_in_region]
            is_deviating |= is_in_region
    local_changes = []
    for kind, bins in _classify_deviating_bins(smoothed_counts, expected, is_deviating).items():
        observed_sum, expected_sum = (array[bins].sum() * null.entry_weight for array in (counts, expected))
        description = (
            f"{observed_sum:,.7g} entries in {len(bins)} bin{'s' * (len(bins) > 1)}, {expected_sum:,.0f} expected"
        )
        local_changes.append((min(squared_pulls[bins].sum() / excess, 1), kind, description))
    shaped_arrays = (array.reshape(contents.shape) for array in (counts, expected, dispersions))
    moment_changes = sorted(_explain_by_moments(*shaped_arrays), reverse=True)
    moment_changes = [item for item in moment_changes if item[0] >= _MIN_SECONDARY_FRACTION * moment_changes[0][0]]
    # A large shift also causes local deviations, and a dead region changes the mean. Report the hypothesis with the
    # larger explained fraction.
    changes = max(sorted(local_changes, reverse=True), moment_changes)
    descriptions: dict[str, str] = {}
    for _, kind, description in changes if changes and changes[0][0] >= _MIN_EXPLAINED_FRACTION else ():
        descriptions.setdefault(kind, description)
    deviating_bins = np.argsort(-squared_pulls * (1 + is_deviating), kind="stable")
    # If no single bin deviates significantly, report the bin with the largest pull.
    deviating_bins = deviating_bins[is_deviating[deviating_bins]] if is_deviating.any() else deviating_bins[:1]
    return HistogramDiagnosis(
        descriptions or {"distorted": "the shape differs"}, deviating_bins, expected * null.entry_weight
    )
