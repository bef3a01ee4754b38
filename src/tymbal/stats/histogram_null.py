"""The null distribution of one histogram: Poisson noise, plus the directions in which good histograms vary.

A histogram is reduced to its deviations from the reference in root frequency, where Poisson noise is the same in every
bin. Three tests share the false-alarm probability: of the position along the directions, of the residual in all bins
together, and of the residual in each bin. A map has a fourth, of rectangles of bins. All but the first keep their
power however far good data drift.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from tymbal.core.arrays import Array

# Above this mean, the asymptotic moments of the Anscombe transform are exact to 1e-4.
_MAX_TABULATED_MEAN = 40
# A trend is extrapolated over at most this multiple of the lumisections that showed it.
_MAX_EXTRAPOLATION = 10
_EXTRAPOLATION_WITHOUT_LUMI = 2
# A trend may stop at any point: this is the mean square of a fraction that is uniform between 0 and 1.
_TREND_VARIANCE = 1 / 3
# Below this pull a bin cannot alarm, so its exact tail probability is not computed.
_MIN_EXACT_PULL = 2.5
_REGION_WIDTHS = 2, 3, 4, 6
MIN_LOCAL_RATIO = 1.5
"""Several bins together are low or hot if they differ from their expected counts by this factor."""


@cache
def _tabulate_moments() -> tuple[Array, Array, Array]:
    """Return Poisson means, and at each the excess of E[A] over 2 sqrt(mean + 1/8) and Var[A], A = 2 sqrt(k + 3/8)."""
    means = np.linspace(0, np.sqrt(_MAX_TABULATED_MEAN), 200) ** 2
    counts = np.arange(3 * _MAX_TABULATED_MEAN)
    probabilities = np.exp(special.xlogy(counts, means[:, None]) - means[:, None] - special.gammaln(counts + 1))
    expectations = probabilities @ (2 * np.sqrt(counts + 3 / 8))
    return means, expectations - 2 * np.sqrt(means + 1 / 8), np.maximum(4 * (means + 3 / 8) - expectations**2, 0)


def compute_deviations(counts: Array, frequencies: Array) -> tuple[Array, Array]:
    """Compute the deviations of `counts`, of shape (N, bin_count), from `frequencies`, in twice the root frequency.

    Under Poisson noise they have mean 0 at any number of entries n, and variance v / n. The second result is v, which
    is 1 except in bins that expect only a few entries.
    """
    entry_counts = counts.sum(axis=1, keepdims=True)
    expected = entry_counts * frequencies
    means, offsets, variances = _tabulate_moments()
    deviations = 2 * (np.sqrt(counts + 3 / 8) - np.sqrt(expected + 1 / 8)) - np.interp(expected, means, offsets)
    return deviations / np.sqrt(entry_counts), np.interp(expected, means, variances)


def compute_poisson_tails(counts: Array, expected: Array, dispersions: Array) -> Array:
    """Compute the two-sided tail probability of `counts`, whose variance is `dispersions` times `expected`."""
    counts, expected = counts / dispersions, expected / dispersions
    tails = np.where(counts > expected, special.gammainc(counts, expected), special.gammaincc(counts + 1, expected))
    return np.asarray(np.minimum(2 * tails, 1))


def scan_regions(counts: Array, expected: Array, dispersions: Array) -> tuple[Array, Array]:
    """Find the most significant low or hot square, row or column in each map. The arguments have shape (N, nx, ny).

    Return the p-values, corrected for the number of regions, and each region's (x_start, x_end, y_start, y_end).
    """
    map_count, x_count, y_count = counts.shape
    # A summed-area table gives the sum over any rectangle from its four corners.
    table = np.zeros((3, map_count, x_count + 1, y_count + 1))
    table[..., 1:, 1:] = np.cumsum([counts, expected, expected * dispersions], axis=2).cumsum(axis=3)
    sizes = [(width, width) for width in _REGION_WIDTHS if width <= min(x_count, y_count)]
    p_values, regions, region_count = np.ones(map_count), np.zeros((map_count, 4), np.int64), 0
    for x_size, y_size in [*sizes, (1, y_count), (x_count, 1)]:
        strips = table[:, :, x_size:] - table[:, :, :-x_size]
        observed, means, variances = np.maximum(strips[..., y_size:] - strips[..., :-y_size], 1e-9)
        region_count += means[0].size
        # A ratio below `MIN_LOCAL_RATIO` may be a smooth change of the whole map, which the other tests cover.
        is_candidate = (observed > MIN_LOCAL_RATIO * means) | (observed * MIN_LOCAL_RATIO < means)
        is_candidate &= (observed - means) ** 2 > _MIN_EXACT_PULL**2 * variances
        tails = np.ones(means.shape)
        tails[is_candidate] = compute_poisson_tails(
            *(array[is_candidate] for array in (observed, means, variances / means))
        )
        flat_tails = tails.reshape(map_count, -1)
        x, y = np.unravel_index(flat_tails.argmin(axis=1), means.shape[1:])
        is_best = flat_tails.min(axis=1) < p_values
        regions[is_best] = np.transpose([x, x + x_size, y, y + y_size])[is_best]
        p_values = np.minimum(p_values, flat_tails.min(axis=1))
    return p_values * region_count, regions


class HistogramFit(NamedTuple):
    """The fit of the directions to N histograms. Deviations are in units of a typical histogram's noise."""

    coefficients: Array
    """Shape (N, direction_count)."""
    distances: Array
    """Shape (N,): the squared Mahalanobis distance of the `coefficients`."""
    residuals: Array
    noise_variances: Array
    """Shape (N, bin_count): the variance of the `residuals`, in the limit of large bin counts."""
    variance_fractions: Array
    """Shape (N, bin_count): the fraction of that variance which sparse bins have."""


class HistogramScores(NamedTuple):
    """The results for N histograms, each of shape (N,)."""

    t: Array
    """The chi-squared of the residuals, plus the squared distance along the directions."""
    p_values: Array
    conditions: Array
    """The index of the running condition that fits best."""


@dataclass(frozen=True)
class HistogramNull:
    """The null model of the histograms of one name. Every field is a float64 array, stored under its name."""

    frequencies: Array
    """Shape (condition_count, bin_count): the mean of each running condition."""
    sample_sizes: Array
    """Shape (condition_count,): the entries behind each mean, in typical histograms."""
    entry_weight: Array
    """Shape (): the bin content that one entry adds. It is 1 unless histograms are weighted or normalised."""
    typical_entries: Array
    """Shape ()."""
    dispersions: Array
    """Shape (bin_count,): the variance outside the directions over the Poisson variance, at `typical_entries`."""
    unseen_variances: Array
    """Shape (bin_count,): the further variance that held-out parts of the reference show outside the directions."""
    directions: Array
    """Shape (direction_count, bin_count), orthonormal."""
    centre: Array
    covariance: Array
    """The mean and the covariance of good histograms' coefficients, without their noise."""
    trends: Array
    """Shape (run_count, direction_count): each run's change over its lumisections, times the root of its weight."""
    lumi_ranges: Array
    """Shape (run_count, 2): each run's first and last lumisection, or -1 if they have no numbers."""

    @property
    def noise_scales(self) -> Array:
        """The standard deviation of each bin's deviation in a typical histogram."""
        return np.sqrt(self.dispersions / self.typical_entries)

    def compute_covariances(self, lumis: Array) -> Array:
        """Compute the covariance of good coefficients at each of `lumis` (-1 if unknown), with shape (N, K, K).

        Outside the lumisections of a reference run, its trend may continue. The run number is not used, so a new run
        is treated like a known one.
        """
        first, last = self.lumi_ranges.T
        gaps = np.maximum(first - lumis[:, None], lumis[:, None] - last) / np.maximum(last - first, 1)
        is_known = (lumis[:, None] >= 0) & (first >= 0)
        extrapolations = np.where(is_known, gaps.clip(0, _MAX_EXTRAPOLATION), _EXTRAPOLATION_WITHOUT_LUMI)
        return np.asarray(
            self.covariance + _TREND_VARIANCE * (self.trends.T * extrapolations[:, None] ** 2) @ self.trends
        )

    def fit_directions(self, counts: Array, lumis: Array, condition: int = 0) -> HistogramFit:
        """Fit the directions to the unweighted `counts`, of shape (N, bin_count), under the running `condition`."""
        deviations, variance_fractions = compute_deviations(counts, self.frequencies[condition])
        deviations /= self.noise_scales
        coefficients = deviations @ self.directions.T
        poisson_variances = self.typical_entries / counts.sum(axis=1, keepdims=True)
        # Excess variance may be statistical, as with clustered hits, or systematic. The larger scaling is assumed.
        noise_variances = (
            poisson_variances + (self.dispersions - 1) * np.maximum(poisson_variances, 1)
        ) / self.dispersions
        noise_variances += self.unseen_variances + 1 / self.sample_sizes[condition]
        identity = np.eye(len(self.directions))
        covariances = self.compute_covariances(lumis) + (noise_variances @ self.directions.T**2)[:, None] * identity
        offsets = coefficients - self.centre
        distances = (offsets * np.linalg.solve(covariances, offsets[..., None])[..., 0]).sum(axis=1)
        # As in any regression, the error of the estimated directions grows with the distance from the reference.
        leverages = (offsets @ np.linalg.inv(self.covariance + identity) * offsets).sum(axis=1, keepdims=True)
        noise_variances += leverages / self.sample_sizes.sum()
        residuals = deviations - coefficients @ self.directions
        return HistogramFit(coefficients, distances, residuals, noise_variances, variance_fractions)

    def compute_expected_counts(self, entry_counts: Array, coefficients: Array, condition: int) -> Array:
        """Compute the bin contents of good histograms with `entry_counts`, of shape (N, 1), and `coefficients`."""
        frequencies = self.frequencies[condition]
        roots = np.sqrt(frequencies) + coefficients @ self.directions * self.noise_scales / 2
        # The square-root approximation is invalid in bins that expect at most 1 entry, so those use `frequencies`.
        return np.asarray(
            entry_counts * np.where(entry_counts * frequencies > 1, np.maximum(roots**2, 1 / entry_counts), frequencies)
        )

    def compute_bin_dispersions(self, entry_counts: Array, noise_variances: Array) -> Array:
        """Convert `noise_variances` to multiples of the Poisson variance of histograms with `entry_counts`."""
        return np.asarray(noise_variances * self.dispersions * entry_counts / self.typical_entries)

    def _score_condition(self, counts: Array, lumis: Array, condition: int) -> tuple[Array, Array]:
        shape = counts.shape
        counts = counts.reshape(len(counts), -1)
        fit = self.fit_directions(counts, lumis, condition)
        direction_p = special.chdtrc(max(len(self.directions), 1), fit.distances)
        squared_pulls = fit.residuals**2 / fit.noise_variances
        chi_squared = squared_pulls.sum(axis=1)
        degrees_of_freedom = fit.variance_fractions @ (1 - (self.directions**2).sum(axis=0))
        residual_p = special.chdtrc(np.maximum(degrees_of_freedom, 1), chi_squared)

        entry_counts = counts.sum(axis=1, keepdims=True)
        rows, bins = np.nonzero(squared_pulls > _MIN_EXACT_PULL**2)
        expected = self.compute_expected_counts(entry_counts, fit.coefficients, condition)
        dispersions = self.compute_bin_dispersions(entry_counts, fit.noise_variances)
        tails = compute_poisson_tails(counts[rows, bins], expected[rows, bins], dispersions[rows, bins])
        bin_p = np.ones(len(counts))
        np.minimum.at(bin_p, rows, tails * counts.shape[1])
        p_values = [direction_p, residual_p, bin_p]
        if len(shape) == 3:
            p_values.append(scan_regions(*(array.reshape(shape) for array in (counts, expected, dispersions)))[0])
        return chi_squared + fit.distances, np.minimum(len(p_values) * np.min(p_values, axis=0), 1)

    def score_histograms(self, contents: Array, lumis: Array) -> HistogramScores:
        """Score each non-empty histogram in `contents`, of shape (N, *bin_shape). `lumis` are -1 where unknown."""
        counts = contents / self.entry_weight
        results = [self._score_condition(counts, lumis, condition) for condition in range(len(self.frequencies))]
        t, p_values = np.swapaxes(results, 0, 1)
        # Ties between p-values, as after underflow, are resolved by the smaller t.
        conditions = np.lexsort((t, -p_values), axis=0)[0]
        rows = np.arange(len(counts))
        return HistogramScores(t[conditions, rows], p_values[conditions, rows], conditions)
