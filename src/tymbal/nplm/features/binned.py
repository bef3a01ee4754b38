"""Rank features as lookup tables on histogram bins, so that their sums over a batch need only its histograms."""

from collections.abc import Collection

import numpy as np
from numba import njit

from tymbal.core.arrays import Array
from tymbal.nplm.features.ranks import MAX_DEGREE, compute_knots, compute_legendre_features

FEATURES_PER_TABLE = 9

_QUANTILES = np.array([0, 0.003, 0.01, 0.025, *np.linspace(0.05, 0.95, 24), 0.975, 0.99, 0.997, 1])
_BIN_COUNT = 2 * len(_QUANTILES) + 2
# The prior standard deviation of a change along each Legendre polynomial, and along the indicator of a rare class.
_POLYNOMIAL_SCALES = np.array([1, 0.6, 0.3, 0.2])
_INDICATOR_SCALE = 2.5


@njit(cache=True)
def count_bins(values: Array, edges: Array, missing_count_columns: Array) -> Array:
    """Histogram each column of `values` (N, column_count) on its row of `edges`, which NaN pads.

    The bins are below, at, between and above the edges, and the last bin counts missing values. The result has one
    extra row: the histogram of the number of missing values per event, among `missing_count_columns`.
    """
    counts = np.zeros((len(edges) + 1, _BIN_COUNT))
    for event in range(len(values)):
        missing_count = 0
        for column in missing_count_columns:
            missing_count += np.isnan(values[event, column])
        counts[-1, min(missing_count, _BIN_COUNT - 1)] += 1
    for column in range(len(edges)):
        column_edges = edges[column]
        for value in values[:, column]:
            bin_index = np.int32(0)
            for index in range(len(column_edges)):
                edge = column_edges[index]
                bin_index = np.int32(bin_index + np.int32(value > edge) + np.int32(value >= edge))
            counts[column, bin_index if value == value else _BIN_COUNT - 1] += 1
    return counts


def _compute_edges(column: Array) -> Array:
    edges = np.unique(compute_knots(column, _QUANTILES))
    return np.pad(edges, (0, len(_QUANTILES) - len(edges)), constant_values=np.nan)


def _build_rank_table(counts: Array, edges: Array) -> Array:
    """Tabulate polynomials of each bin's rank, and indicators of the tails, the overflow bins and missing values.

    The features are centred and decorrelated under the reference histogram `counts`.
    """
    ranks = (np.cumsum(counts) - counts / 2) / max(counts[:-1].sum(), 1)
    polynomials = compute_legendre_features(2 * ranks - 1, MAX_DEGREE) * _POLYNOMIAL_SCALES
    bins = np.arange(_BIN_COUNT)
    overflow_bin = 2 * np.count_nonzero(~np.isnan(edges))
    indicators = np.array([ranks < 0.025, ranks > 0.975, bins == 0, bins == overflow_bin]).T
    table = np.column_stack([polynomials, _INDICATOR_SCALE * indicators])
    table[-1] = 0
    table = np.column_stack([table, _INDICATOR_SCALE * (bins == _BIN_COUNT - 1)])
    table -= counts @ table / counts.sum()
    return np.asarray(table @ np.linalg.eigh(table.T * counts @ table)[1])


def _build_level_table(counts: Array, edges: Array) -> Array:
    """Tabulate each bin's relative deviation from the mean of the histogram `counts`. A missing value gives 0."""
    distinct_edges = edges[~np.isnan(edges)].clip(-1e9, 1e9)
    edge_positions = (np.arange(_BIN_COUNT) - 1) / 2
    levels = np.interp(edge_positions, np.arange(len(distinct_edges)), distinct_edges, right=distinct_edges[-1] + 1)
    table = np.zeros((_BIN_COUNT, FEATURES_PER_TABLE))
    mean = counts[:-1] @ levels[:-1] / max(counts[:-1].sum(), 1)
    table[:-1, 0] = (levels[:-1] - mean) / max(mean, 0.1)
    return table


def fit_bin_tables(
    reference: Array, missing_count_columns: Array, level_columns: Collection[int]
) -> tuple[Array, Array]:
    """Fit to `reference` (N, column_count) the edges for `count_bins`, and a feature table for each of its rows.

    The tables have shape (column_count + 1, FEATURES_PER_TABLE, bin_count). The columns with indices `level_columns`
    get one feature of their mean in place of the rank features.
    """
    edges = np.array([_compute_edges(column) for column in reference.T], np.float32)
    *histograms, missing_histogram = count_bins(reference, edges, missing_count_columns)
    tables = [
        (_build_level_table if column in level_columns else _build_rank_table)(counts, edges[column])
        for column, counts in enumerate(histograms)
    ]
    missing_counts = np.arange(_BIN_COUNT)
    mean_missing_count = missing_histogram @ missing_counts / missing_histogram.sum()
    tables.append(np.outer(missing_counts - mean_missing_count, _INDICATOR_SCALE * np.eye(FEATURES_PER_TABLE)[0]))
    return edges, np.array([table.T for table in tables])
