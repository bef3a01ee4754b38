"""The estimation of a `HistogramNull` from good histograms."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from tymbal.core.arrays import Array
from tymbal.stats.histogram_null import HistogramNull, compute_deviations

MIN_HISTOGRAM_COUNT = 5
"""The smallest reference of one histogram name."""

_MAX_DIRECTION_COUNT = 24
# The largest eigenvalue of pure noise scatters about the Marchenko-Pastur edge.
_EIGENVALUE_MARGIN = 1.1
_DISPERSION_ITERATION_COUNT = 2
_MIN_TREND_LENGTH = 3
_MAX_RUN_FOLD_COUNT = 6
_COVERED_FRACTION = 0.99
_MAX_BIN_CONTENT = 1e18


@dataclass(frozen=True)
class GoodHistograms:
    """N non-empty good histograms of one name. Every field is an array of length N, stored under its name."""

    contents: Array
    """Shape (N, bin_count)."""
    runs: Array
    lumis: Array
    """Each is -1 where it is unknown."""
    conditions: Array
    """0 for the reference, and 1, 2, ... for the running conditions that were accepted since."""

    def select_rows(self, rows: Array) -> Self:
        """Return the histograms that the indices or the mask `rows` select."""
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})

    def drop_rows(self, rows: Array) -> Self:
        """Return the histograms other than those at the indices `rows`."""
        return self.select_rows(np.delete(np.arange(len(self.runs)), rows))

    def split_runs(self) -> list[Array]:
        """Return the row indices of each run of each condition, in the order of the lumisections."""
        order = np.lexsort((self.lumis, self.runs, self.conditions))
        is_new = (np.diff(self.runs[order]) != 0) | (np.diff(self.conditions[order]) != 0)
        return np.split(order, np.flatnonzero(is_new) + 1)


def find_readable_rows(contents: Array) -> Array:
    """Return a mask of the rows of `contents` with a non-negative sum and all magnitudes below `_MAX_BIN_CONTENT`."""
    is_finite = (np.abs(contents) < _MAX_BIN_CONTENT).all(axis=1)
    return is_finite & (np.where(is_finite[:, None], contents, 0).sum(axis=1) >= 0)


def _estimate_entry_weight(contents: Array) -> float:
    """Estimate the content that one entry adds from the scatter of `contents`. It is 1 if they are integers."""
    if (contents == contents.round()).all():
        return 1.0
    totals = contents.sum(axis=1, keepdims=True)
    frequencies = (contents / totals)[:, contents.any(axis=0)]
    variances = np.diff(frequencies, axis=0) ** 2 / (1 / totals[1:] + 1 / totals[:-1])
    return float(np.median(variances.mean(axis=0) / frequencies.mean(axis=0))) or 1.0


def _estimate_dispersions(squared_pulls: Array, variance_fractions: Array) -> Array:
    """Estimate each bin's ratio of variance to Poisson variance, from `squared_pulls` of shape (N, bin_count).

    Differences between bins that sampling error can explain are shrunk towards the common value.
    """
    sample_sizes = np.maximum(variance_fractions.sum(axis=0), 1)
    ratios = np.maximum(squared_pulls.sum(axis=0) / sample_sizes, 1e-3)
    common_ratio = np.quantile(ratios, 0.5, weights=sample_sizes, method="inverted_cdf")
    log_ratios = np.log(ratios / common_ratio)
    sampling_variances = special.polygamma(1, sample_sizes / 2)
    true_variance = max(np.average(log_ratios**2 - sampling_variances, weights=sample_sizes**2), 0)
    shrinkage = true_variance / (true_variance + sampling_variances)
    is_outlier = log_ratios > 3 * np.sqrt(sampling_variances)
    # Adding the posterior standard deviation prevents false alarms in bins whose variance is underestimated.
    estimates = np.where(is_outlier, log_ratios, shrinkage * log_ratios) + np.sqrt(shrinkage * sampling_variances)
    return np.asarray(np.maximum(common_ratio * np.exp(estimates), 1))


def _find_directions(deviations: Array, effective_bin_count: float) -> Array:
    """Return the principal directions of `deviations`, of shape (N, bin_count), with eigenvalues above the noise."""
    row_count, bin_count = deviations.shape
    is_wide = bin_count > row_count
    eigenvalues, vectors = np.linalg.eigh(deviations @ deviations.T if is_wide else deviations.T @ deviations)
    noise_edge = (np.sqrt(row_count) + np.sqrt(effective_bin_count)) ** 2
    max_count = min(_MAX_DIRECTION_COUNT, row_count // 3, bin_count - 1)
    selected_indices = np.flatnonzero(eigenvalues > _EIGENVALUE_MARGIN * noise_edge)[::-1][:max_count]
    directions = vectors[:, selected_indices].T
    return directions @ deviations / np.sqrt(eigenvalues[selected_indices, None]) if is_wide else directions


def _fit_trends(good_histograms: GoodHistograms, coefficients: Array, weights: Array) -> tuple[Array, Array]:
    """Return the `trends` and `lumi_ranges` of a `HistogramNull`. `weights`, one per histogram, add up to 1."""
    runs = [rows for rows in good_histograms.split_runs() if len(rows) >= _MIN_TREND_LENGTH]
    trends = np.zeros((len(runs), coefficients.shape[1]))
    lumi_ranges = np.full((len(runs), 2), -1.0)
    for index, rows in enumerate(runs):
        positions = good_histograms.lumis[rows]
        if 0 <= positions[0] < positions[-1]:
            lumi_ranges[index] = positions[[0, -1]]
        else:
            positions = np.arange(len(rows))
        fractions = (positions - np.average(positions, weights=weights[rows])) / np.ptp(positions)
        weighted_fractions = weights[rows] * fractions
        slopes = weighted_fractions @ coefficients[rows] / (weighted_fractions @ fractions)
        trends[index] = slopes * np.sqrt(weights[rows].sum())
    return trends, lumi_ranges


def _fit_model(good_histograms: GoodHistograms, entry_weight: float) -> HistogramNull:
    """Fit a `HistogramNull` to `good_histograms` with the given `entry_weight`. Its `unseen_variances` are zero."""
    counts = good_histograms.contents / entry_weight
    entry_counts = counts.sum(axis=1)
    typical_entries = entry_counts.mean()
    conditions = np.unique(good_histograms.conditions, return_inverse=True)[1]
    # A pseudocount of 0.5 gives a non-zero frequency to bins that are empty in the reference.
    totals = np.array([counts[conditions == index].sum(axis=0) + 0.5 for index in range(conditions.max() + 1)])
    frequencies = totals / totals.sum(axis=1, keepdims=True)
    deviations, variance_fractions = compute_deviations(counts, frequencies[conditions])
    deviations *= np.sqrt(typical_entries)
    weights = np.minimum(entry_counts / typical_entries, 1)
    weighted_deviations = deviations * np.sqrt(entry_counts / typical_entries)[:, None]

    runs = good_histograms.split_runs()
    successive_differences = np.diff(weighted_deviations[np.concatenate(runs)], axis=0)
    dispersions = _estimate_dispersions(successive_differences**2 / 2, variance_fractions[1:])
    for _ in range(_DISPERSION_ITERATION_COUNT):
        scaled_deviations = weighted_deviations / np.sqrt(dispersions)
        directions = _find_directions(scaled_deviations, variance_fractions.mean(axis=0).sum())
        residuals = scaled_deviations - scaled_deviations @ directions.T @ directions
        bin_fractions = np.maximum(1 - (directions**2).sum(axis=0), 0.1)
        row_fraction = max(1 - (len(directions) + len(totals)) / len(counts), 0.1)
        squared_pulls = residuals**2 * dispersions / bin_fractions / row_fraction
        dispersions = _estimate_dispersions(squared_pulls, variance_fractions)
    directions = _find_directions(weighted_deviations / np.sqrt(dispersions), variance_fractions.mean(axis=0).sum())

    # A run's total weight grows as the square root of its length: each run samples one running condition.
    for rows in runs:
        weights[rows] /= np.sqrt(weights[rows].sum())
    weights /= weights.sum()
    coefficients = deviations / np.sqrt(dispersions) @ directions.T
    centre = weights @ coefficients
    offsets = coefficients - centre
    variances, axes = np.linalg.eigh(offsets.T * weights @ offsets)
    trends, lumi_ranges = _fit_trends(good_histograms, coefficients, weights)
    return HistogramNull(
        frequencies=frequencies,
        sample_sizes=np.bincount(conditions, entry_counts) / typical_entries,
        entry_weight=np.array(entry_weight),
        typical_entries=np.array(typical_entries),
        dispersions=dispersions,
        unseen_variances=np.zeros(counts.shape[1]),
        directions=directions,
        centre=centre,
        covariance=axes * np.maximum(variances - 1, 0) @ axes.T,
        trends=trends,
        lumi_ranges=lumi_ranges,
    )


def _measure_held_out_variance(good_histograms: GoodHistograms, held_out_rows: Array, entry_weight: float) -> float:
    """Return the relative excess variance per bin of `held_out_rows`, under a model fitted to the other rows."""
    training_histograms = good_histograms.drop_rows(held_out_rows)
    if len(training_histograms.runs) < MIN_HISTOGRAM_COUNT or not len(held_out_rows):
        return 0.0
    null = _fit_model(training_histograms, entry_weight)
    fit = null.fit_directions(
        good_histograms.contents[held_out_rows] / entry_weight, good_histograms.lumis[held_out_rows]
    )
    excess_variances = (fit.residuals**2 - fit.noise_variances * fit.variance_fractions).sum(axis=1)
    return max(float(np.median(excess_variances) / (null.frequencies[0] / null.noise_scales**2).sum()), 0.0)


def _split_run_folds(runs: list[Array]) -> list[Array]:
    """Merge the row indices `runs` into the folds of a cross-validation."""
    fold_count = min(len(runs), _MAX_RUN_FOLD_COUNT)
    return [np.concatenate(runs[index::fold_count]) for index in range(fold_count)]


def fit_histogram_null(good_histograms: GoodHistograms) -> HistogramNull:
    """Fit the null distribution of `good_histograms`.

    The variance outside the directions is cross-validated: on the later half of each run, and on whole runs.
    """
    entry_weight = _estimate_entry_weight(good_histograms.contents)
    null = _fit_model(good_histograms, entry_weight)
    reference = good_histograms.select_rows(good_histograms.conditions == 0)
    runs = reference.split_runs()
    later_rows = np.concatenate([rows[(len(rows) + 1) // 2 :] for rows in runs])
    run_folds = _split_run_folds(runs)
    # The median ignores a run with a unique principal direction, since the final fit includes that direction.
    between_run_variance = np.median([_measure_held_out_variance(reference, rows, entry_weight) for rows in run_folds])
    relative_variance = max(_measure_held_out_variance(reference, later_rows, entry_weight), between_run_variance)
    null = replace(null, unseen_variances=relative_variance * null.frequencies[0] / null.noise_scales**2)

    # Good data need not be Gaussian along the directions, so the covariance is widened to cover their tail.
    distances = null.fit_directions(reference.contents / entry_weight, reference.lumis).distances
    gaussian_quantile = special.chdtri(max(len(null.directions), 1), 1 - _COVERED_FRACTION)
    tail_ratio = np.quantile(distances, _COVERED_FRACTION, method="lower") / gaussian_quantile
    return replace(null, covariance=null.covariance * max(tail_ratio, 1))


def estimate_new_run_alarm_rate(
    good_histograms: GoodHistograms, null: HistogramNull, probability: float
) -> float | None:
    """Estimate the fraction of a new good run's histograms with a p-value below `probability`, by holding out runs.

    `null` was fitted to all of `good_histograms`. The result is None if there are too few runs.
    """
    reference = good_histograms.select_rows(good_histograms.conditions == 0)
    alarm_rates = []
    for rows in _split_run_folds(reference.split_runs()):
        training_histograms = reference.drop_rows(rows)
        if len(training_histograms.runs) >= MIN_HISTOGRAM_COUNT:
            fold_null = _fit_model(training_histograms, float(null.entry_weight))
            fold_null = replace(fold_null, unseen_variances=null.unseen_variances)
            scores = fold_null.score_histograms(reference.contents[rows], reference.lumis[rows])
            alarm_rates.append(np.mean(scores.p_values < probability))
    return float(np.mean(alarm_rates)) if alarm_rates else None
