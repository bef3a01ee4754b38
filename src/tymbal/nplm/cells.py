"""A large sample merged into cells, so that the cost of a toy depends little on the size of the reference.

A cell has the summed weight and the mean features of its events. Their scatter about the cell means is one matrix for
all cells. So the loss is exact to second order in f, and stays convex.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.parallel import map_parallel
from tymbal.core.seeds import create_generator
from tymbal.nplm.coreset import Coreset
from tymbal.nplm.rows import FeatureMatrix

TRIAL_TOY_COUNT = 6
MAX_VALIDATED_ENTRIES = 2**28
_MAX_TREE_EVENTS = 2**18
_BLOCK_ROWS = 2**15
_MIN_SCATTER_EVENTS = 60_000
_MAX_SCATTER_PRODUCTS = 2 * 10**10
_TREE_DEPTHS = (9, 11, 13, 15)
_UNVALIDATED_DEPTH = 12
_MIN_EVENTS_PER_CELL = 10

type _Splits = tuple[Array, Array]
"""The axis and the threshold of each node in one level of a tree."""


@dataclass(frozen=True)
class Cells:
    """Feature `means` (cell_count, rank), `weights` (cell_count,) and the scatter matrix `spread` (rank, rank)."""

    means: Array
    weights: Array
    spread: Array

    def compute_gram(self) -> Array:
        """Compute Phi' diag(event weights) Phi of the merged events."""
        scaled_means = self.means * np.sqrt(self.weights)[:, None].astype(np.float32)
        return np.asarray(scaled_means.T @ scaled_means + self.spread)


def can_validate_cells(event_count: int, rank: int) -> bool:
    """Return whether the feature matrix (`event_count`, `rank`) is small enough for exact fits that validate cells."""
    return event_count * max(rank, 100) <= MAX_VALIDATED_ENTRIES


class Partitions:
    """Successively finer partitions of `points` (N, D), computed on demand. Each is an array of N cell indices."""

    def __init__(self, points: Array) -> None:
        self._points = points
        self._partition_by_depth: dict[int, Array] = {}

    def __iter__(self) -> Iterator[Array]:
        depths = (depth for depth in _TREE_DEPTHS if len(self._points) >= _MIN_EVENTS_PER_CELL * 1.5 * 2**depth)
        return map(self._get_partition, depths)

    def get_unvalidated_partition(self) -> Array:
        """Return the partition to use where `can_validate_cells` is false."""
        return self._get_partition(min(_UNVALIDATED_DEPTH, len(self._points).bit_length() - 1))

    def _get_partition(self, depth: int) -> Array:
        if depth not in self._partition_by_depth:
            self._partition_by_depth[depth] = _compute_partition(self._points, depth)
        return self._partition_by_depth[depth]


def _find_child_nodes(points: Array, nodes: Array, splits: _Splits) -> Array:
    axes, thresholds = splits
    return np.asarray(2 * nodes + (points[np.arange(len(points)), axes[nodes]] > thresholds[nodes]))


def _build_tree(points: Array, depth: int) -> tuple[list[_Splits], Array]:
    """Build a k-d tree of `depth` levels on a subsample of `points`. Return its splits and the means of its leaves.

    A node is split at its mean, along its axis of largest variance. Splits at means leave few events in outer leaves.
    """
    if len(points) > _MAX_TREE_EVENTS:
        points = points[create_generator(0, "cuts").choice(len(points), _MAX_TREE_EVENTS, replace=False)]
    splits_by_level: list[_Splits] = []
    nodes = np.zeros(len(points), np.int64)
    columns = points.T.copy()
    while True:
        node_count = 2 ** len(splits_by_level)
        counts = np.bincount(nodes, minlength=node_count).clip(1)
        means = np.array([np.bincount(nodes, column, node_count) / counts for column in columns])
        if len(splits_by_level) == depth:
            return splits_by_level, means.T.copy()
        deviations = (column - mean[nodes] for column, mean in zip(columns, means, strict=True))
        axes = np.argmax([np.bincount(nodes, deviation**2, node_count) for deviation in deviations], axis=0)
        splits_by_level.append((axes, means[axes, np.arange(node_count)]))
        nodes = _find_child_nodes(points, nodes, splits_by_level[-1])


def _compute_partition(points: Array, depth: int) -> Array:
    """Return a cell index (N,) for each of `points` (N, D), from a k-d tree with 2^`depth` leaves.

    The 2^(depth - 1) points that are farthest from their leaf's mean each get a separate cell.
    """
    splits_by_level, leaf_means = _build_tree(points, depth)

    def assign_block(start: int) -> tuple[Array, Array]:
        block = points[start : start + _BLOCK_ROWS]
        nodes = np.zeros(len(block), np.int64)
        for splits in splits_by_level:
            nodes = _find_child_nodes(block, nodes, splits)
        offsets = block - leaf_means[nodes]
        return nodes.astype(np.uint16), np.einsum("ij,ij->i", offsets, offsets)

    assignments = map_parallel(assign_block, range(0, len(points), _BLOCK_ROWS), "blocks of events")
    cell_ids, squared_distances = map(np.concatenate, zip(*assignments, strict=True))
    outlier_count = 2 ** (depth - 1)
    cell_ids[np.argpartition(squared_distances, -outlier_count)[-outlier_count:]] = 2**depth + np.arange(outlier_count)
    consecutive_ids = np.cumsum(np.bincount(cell_ids) > 0) - 1
    return np.asarray(consecutive_ids.astype(np.uint16)[cell_ids])


def merge_cells(features: FeatureMatrix, coreset: Coreset, weights: Array, cell_ids: Array) -> Cells:
    """Merge the events of `coreset`, which have `features` and `weights` (N,), into the cells `cell_ids` (N,)."""
    device = features.device
    cell_weights = np.bincount(cell_ids, weights)
    rows_by_cell = np.split(np.argsort(cell_ids, kind="stable"), np.cumsum(np.bincount(cell_ids))[:-1])
    sums = features.sum_subsets(rows_by_cell, weights)
    means = (sums / np.where(cell_weights > 0, cell_weights, 1)[:, None]).astype(np.float32)

    # The scatter costs rank^2 per event and only corrects the loss, so a subsample is used at a high rank.
    sample_size = max(_MIN_SCATTER_EVENTS, min(_MAX_SCATTER_PRODUCTS // features.rank**2, 10**6))
    rows, multiplicities = coreset.draw_rows(sample_size, create_generator(0, "scatter"))
    device_means = device.to_device(means)
    row_cell_ids = cell_ids[rows].astype(np.int64)

    def compute_block_scatter(block: slice) -> Array:
        offsets = features.get_features(rows[block]) - device_means[row_cell_ids[block]]
        offsets *= device.to_device(np.sqrt(multiplicities[block] * weights[rows[block]])[:, None])
        return device.to_host(offsets.T @ offsets)

    return Cells(means, cell_weights, features.sum_blocks(compute_block_scatter, 2048, row_count=len(rows)))


def is_within_tolerance(merged_t: Array, exact_t: Array, tolerance: float) -> bool:
    """Return whether the root mean square of `merged_t - exact_t` is within half the relative `tolerance`."""
    return bool(np.sqrt(np.mean((merged_t - exact_t) ** 2)) <= tolerance / 2 * max(float(np.abs(exact_t).mean()), 1))
