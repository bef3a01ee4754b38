"""Features in groups: Nystrom features of the joint distribution, rank features per column, and the missing count.

Within a group, the features have mean 0 and are uncorrelated in the reference.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tymbal.core.arrays import Array
from tymbal.nplm.basis import NystromMap
from tymbal.nplm.features.binned import FEATURES_PER_TABLE, count_bins, fit_bin_tables
from tymbal.nplm.features.principal import fit_principal_map
from tymbal.nplm.samples import EventSample, subsample_rows
from tymbal.nplm.scaling import Scaler, fit_scaler

_MAX_FIT_EVENTS = 50_000
_BLOCK_ROWS = 8192
_TABLE_RIDGE = 0.1


@dataclass(frozen=True)
class GroupedFeatures:
    """A feature map of float32 events. The groups are the kernel's, one per column, and the missing count's."""

    kernel_columns: Array
    """The indices of the columns that `scaler` and `nystrom_map` take."""
    scaler: Scaler
    nystrom_map: NystromMap
    kernel_mean: Array
    """The mean of the Nystrom features in the reference."""
    edges: Array
    tables: Array
    """The features of the other groups in each of their bins, shape (group_count - 1, feature_count, bin_count)."""
    group_starts: Array
    """The index of each group's first feature, followed by the total feature count."""
    ridge: Array
    """The regularisation of each feature."""

    def compute_kernel_features(self, values: Array) -> Array:
        """Compute the centred Nystrom features (N, rank) of `values` (N, column_count)."""
        points = self.scaler(values[:, self.kernel_columns])
        features: Array = self.nystrom_map.evaluate_kernel(points) @ self.nystrom_map.whitening
        features -= self.kernel_mean
        return features

    def compute_features(self, values: Array) -> Array:
        """Compute the features of all groups (N, feature_count) for each event of `values` (N, column_count)."""
        bins = [
            np.where(np.isnan(column), -1, np.searchsorted(edges, column) + np.searchsorted(edges, column, "right"))
            for column, edges in zip(values.T, self.edges, strict=True)
        ]
        bins.append(np.isnan(values[:, self.kernel_columns]).sum(1).clip(max=self.tables.shape[2] - 1))
        table_features = [table.T[indices] for table, indices in zip(self.tables, bins, strict=True)]
        return np.hstack([self.compute_kernel_features(values), *table_features])

    def compute_sums(self, values: Array) -> Array:
        """Sum over `values` (N, column_count) every feature, then each group's outer product, as one flat array."""
        kernel_sums = np.zeros(self.nystrom_map.rank)
        kernel_products = np.zeros((len(kernel_sums), len(kernel_sums)))
        for start in range(0, len(values), _BLOCK_ROWS):
            features = self.compute_kernel_features(values[start : start + _BLOCK_ROWS])
            kernel_sums += np.ones(len(features), np.float32) @ features
            kernel_products += features.T @ features
        weighted_tables = self.tables * count_bins(values, self.edges, self.kernel_columns)[:, None, :]
        table_sums = weighted_tables.sum(2)
        table_products = weighted_tables @ self.tables.transpose(0, 2, 1)
        return np.concatenate([kernel_sums, table_sums.ravel(), kernel_products.ravel(), table_products.ravel()])

    def compute_segment_sums(self, values: Array, bounds: Array) -> tuple[Array, Array]:
        """Sum every feature over each segment of `values` between consecutive row indices `bounds`.

        Return the sums (segment_count, feature_count), and each feature's mean square over all `values`.
        """
        kernel_sums = np.zeros((len(bounds) - 1, self.nystrom_map.rank))
        kernel_squares = np.zeros(self.nystrom_map.rank)
        for start in range(0, len(values), _BLOCK_ROWS):
            features = self.compute_kernel_features(values[start : start + _BLOCK_ROWS]).astype(np.float64)
            segment_ids = np.searchsorted(bounds, np.arange(start, start + len(features)), "right") - 1
            segments, first_rows = np.unique(segment_ids, return_index=True)
            kernel_sums[segments] += np.add.reduceat(features, first_rows)
            kernel_squares += np.einsum("ij,ij->j", features, features)
        counts = np.array(
            [count_bins(rows, self.edges, self.kernel_columns) for rows in np.split(values, bounds[1:-1])]
        )
        table_sums = np.einsum("gfb,sgb->sgf", self.tables, counts, optimize=True).reshape(len(counts), -1)
        table_squares = np.einsum("gfb,gb->gf", self.tables**2, counts.sum(0))
        return np.hstack([kernel_sums, table_sums]), np.append(kernel_squares, table_squares) / len(values)


def fit_grouped_features(
    reference: Array, centres: Array, kernel_columns: Array, level_columns: Collection[int] = ()
) -> GroupedFeatures:
    """Fit the features to the float32 `reference` (N, column_count).

    `centres` (M, column_count) are other events of the same distribution, since the reference's own would bias its
    means. The kernel takes the columns with indices `kernel_columns`. Of `level_columns`, only the mean is tested.
    """
    fit_values = subsample_rows(reference, _MAX_FIT_EVENTS)[:, kernel_columns].astype(np.float64)
    sample = EventSample("the reference", tuple(map(str, kernel_columns)), fit_values)
    scaler = fit_scaler(sample, "robust", np.random.default_rng(0))
    nystrom_map, kernel_ridge = fit_principal_map(scaler(fit_values), scaler(centres[:, kernel_columns]))
    block_sums = [
        nystrom_map.evaluate_kernel(scaler(block[:, kernel_columns])).sum(0, dtype=np.float64)
        for block in np.array_split(reference, -(-len(reference) // _BLOCK_ROWS))
    ]
    kernel_mean = np.asarray(np.sum(block_sums, axis=0) / len(reference) @ nystrom_map.whitening, np.float32)
    edges, tables = fit_bin_tables(reference, kernel_columns, level_columns)
    group_starts = np.array([0, *(nystrom_map.rank + FEATURES_PER_TABLE * np.arange(len(tables) + 1))])
    ridge = np.repeat([kernel_ridge, _TABLE_RIDGE], [nystrom_map.rank, FEATURES_PER_TABLE * len(tables)])
    return GroupedFeatures(kernel_columns, scaler, nystrom_map, kernel_mean, edges, tables, group_starts, ridge)
