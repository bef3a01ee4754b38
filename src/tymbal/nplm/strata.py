"""A partition of feature space into strata, within which event weights do not depend on the features."""

import numpy as np

from tymbal.core.arrays import Array

_MAX_DEPTH = 7
_MIN_STRATUM_EVENTS = 15
_MIN_STRATUM_EFFECTIVE_SIZE = 3.0
_MAX_SEARCH_EVENTS = 20_000
_BASE_CHI_SQUARED = 14.0
"""The chi-squared that a split of one column must exceed. Independent weights do so in about 1 % of samples."""


def _compute_rank_scores(weights: Array) -> Array:
    """Compute centred scores (N, 2) for the location and the spread of `weights` (N,), from their mid-ranks."""
    _, inverse, counts = np.unique(weights, return_inverse=True, return_counts=True)
    quantiles = ((np.cumsum(counts) - counts / 2) / len(weights))[inverse]
    # Both are uniform on [0, 1] without ties. Ties lower their variance, so a few outliers cannot force a split.
    scores = np.column_stack([quantiles, np.abs(2 * quantiles - 1)])
    return np.asarray((scores - scores.mean(0)) * 12**0.5)


def _find_sufficient_prefixes(weights: Array) -> Array:
    """Return a mask (N,) of the prefixes of `weights` with a positive sum and the minimum count and effective size."""
    has_positive_sum = np.cumsum(weights) > np.sqrt(_MIN_STRATUM_EFFECTIVE_SIZE * np.cumsum(weights**2))
    return np.asarray(has_positive_sum & (np.arange(1, len(weights) + 1) >= _MIN_STRATUM_EVENTS))


def _find_best_split(points: Array, weights: Array) -> tuple[float, int, float]:
    """Find the cut on `points` (N, D) across which `weights` differ most. Return its chi-squared, axis and value."""
    best_split = 0.0, 0, 0.0
    event_count = len(points)
    if event_count < 2 * _MIN_STRATUM_EVENTS:
        return best_split
    scores = _compute_rank_scores(weights)
    left_counts = np.arange(1, event_count)
    variances = left_counts * (1 - left_counts / event_count)
    for axis, column in enumerate(points.T):
        order = np.argsort(column)
        is_allowed = np.diff(column[order]) > 0
        is_allowed &= _find_sufficient_prefixes(weights[order])[:-1]
        is_allowed &= _find_sufficient_prefixes(weights[order[::-1]])[-2::-1]
        chi_squared = is_allowed * (np.cumsum(scores[order], 0)[:-1] ** 2).max(1) / variances
        index = chi_squared.argmax()
        best_split = max(best_split, (float(chi_squared[index]), axis, float(column[order[index]])))
    return best_split


def find_strata(points: Array, weights: Array, is_data: Array, rng: np.random.Generator) -> Array:
    """Return a stratum index (N,) for each of `points` (N, D): the leaves of a regression tree of `weights` (N,).

    A node is split only where the weights of one sample (`is_data` or not) differ significantly across the cut.
    `rng` subsamples large nodes.
    """
    min_chi_squared = _BASE_CHI_SQUARED + 2 * np.log(points.shape[1])

    def split_node(rows: Array, depth: int) -> list[Array]:
        if depth == _MAX_DEPTH:
            return [rows]
        samples = (rng.permutation(rows[is_data[rows] == label])[:_MAX_SEARCH_EVENTS] for label in (False, True))
        chi_squared, axis, threshold = max(_find_best_split(points[sample], weights[sample]) for sample in samples)
        if chi_squared < min_chi_squared:
            return [rows]
        is_left = points[rows, axis] <= threshold
        return split_node(rows[is_left], depth + 1) + split_node(rows[~is_left], depth + 1)

    strata = np.zeros(len(points), np.int64)
    for index, rows in enumerate(split_node(np.arange(len(points)), 0)):
        strata[rows] = index
    return strata
