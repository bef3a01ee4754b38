"""Classical per-column tests, as used in shifts today. A missing value is treated as larger than all others."""

from collections.abc import Callable

import numpy as np

from tymbal.core.arrays import Array

type BatchStatistics = Callable[[Array], Array]
"""A function from a batch (event_count, column_count) to one statistic for each component of a test."""

# Between 2 and 20 bins, few are best for the monitor's columns, and many for the paper's.
_BIN_COUNTS = (3, 20)


def _sort_columns(values: Array) -> Array:
    return np.sort(np.nan_to_num(values.T, nan=np.inf), axis=1)


def _append_missing_count(values: Array) -> Array:
    return np.column_stack([values, np.isnan(values).sum(1)])


def create_test_with_missing_count(
    create_test: Callable[[Array], BatchStatistics], reference: Array
) -> BatchStatistics:
    """Apply `create_test` to `reference`, with the per-event count of missing values as a column if it has any.

    The monitor's default test uses that count too.
    """
    if not np.isnan(reference).any():
        return create_test(reference)
    compute_statistics = create_test(_append_missing_count(reference))
    return lambda batch: compute_statistics(_append_missing_count(batch))


def create_kolmogorov_smirnov_test(reference: Array) -> BatchStatistics:
    """Create the test n m / (n + m) D^2 of each column of n events against `reference` (m, column_count).

    D is the maximum difference between the two cumulative distributions.
    """
    reference_size = len(reference)
    # Drift times have few distinct values, and searching only those is faster.
    unique_value_counts = [np.unique(column, return_counts=True) for column in _sort_columns(reference)]
    cdfs = [
        (unique_values, np.concatenate([[0], counts.cumsum()]) / reference_size)
        for unique_values, counts in unique_value_counts
    ]

    def compute_statistics(batch: Array) -> Array:
        batch_size = len(batch)
        batch_cdf = np.arange(batch_size + 1) / batch_size
        differences = [
            max(
                (batch_cdf[1:] - cdf[unique_values.searchsorted(column, "right")]).max(),
                (cdf[unique_values.searchsorted(column, "left")] - batch_cdf[:-1]).max(),
            )
            for (unique_values, cdf), column in zip(cdfs, _sort_columns(batch), strict=True)
        ]
        return np.array(
            [difference**2 * batch_size * reference_size / (batch_size + reference_size) for difference in differences]
        )

    return compute_statistics


def create_chi_squared_test(reference: Array) -> BatchStatistics:
    """Create Pearson's two-sample test of each column against `reference`, in a coarse and a fine binning.

    The bins have equal counts in `reference` (event_count, column_count), and one more bin has the missing values.
    """
    binnings_by_column = []
    for column in _sort_columns(reference):
        finite_values = column[column < np.inf]
        inner_edges = [
            finite_values[np.arange(1, bin_count) * len(finite_values) // bin_count]
            if len(finite_values)
            else finite_values
            for bin_count in _BIN_COUNTS
        ]
        binnings_by_column.append([np.concatenate([[-np.inf], np.unique(edges), [np.inf]]) for edges in inner_edges])

    def fill_histograms(values: Array) -> Array:
        """Return a histogram of `values` for each column and binning, padded with empty bins."""
        cumulative_counts = np.full((len(binnings_by_column), len(_BIN_COUNTS), max(_BIN_COUNTS) + 2), len(values))
        for rows, column, binnings in zip(cumulative_counts, _sort_columns(values), binnings_by_column, strict=True):
            for row, edges in zip(rows, binnings, strict=True):
                row[: len(edges)] = column.searchsorted(edges)
        return np.diff(cumulative_counts).reshape(len(binnings_by_column) * len(_BIN_COUNTS), -1)

    reference_counts = fill_histograms(reference)

    def compute_statistics(batch: Array) -> Array:
        counts = fill_histograms(batch)
        differences = counts / len(batch) - reference_counts / len(reference)
        terms = differences**2 / np.maximum(counts + reference_counts, 1)
        return np.asarray(len(batch) * len(reference) * terms.sum(1))

    return compute_statistics
