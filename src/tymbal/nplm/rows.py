"""The feature matrix of many events, in blocks: stored if it fits in memory, and otherwise recomputed on each pass."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import batched
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.device import Device
from tymbal.nplm.basis import NystromMap

MAX_STORED_BYTES = 2**30
_MAX_TASK_COUNT = 16
_MIN_BLOCKS_PER_TASK = 4


class FeatureMatrix:
    """The matrix Phi, of shape (row_count, rank), stored on a device."""

    def __init__(self, matrix: Any, device: Device) -> None:
        self.matrix = matrix
        self.device = device
        self.row_count, self.rank = matrix.shape

    def get_features(self, rows: Array | slice) -> Any:
        """Return `Phi[rows]` on the device. `rows` may have several axes."""
        return self.matrix[rows]

    def _get_unwhitened_rows(self, rows: Array | slice) -> Any:
        """Return `Phi[rows]` before whitening, which `_whiten_sums` applies to weighted sums of the result."""
        return self.matrix[rows]

    def _whiten_sums(self, sums: Array) -> Array:
        return sums

    def _unwhiten_coefficients(self, beta: Array) -> Any:
        return self.device.to_device(beta)

    def _multiply_to_host(self, left: Any, matrix: Any) -> Array:
        return self.device.to_host(self.device.xp.asarray(left, dtype=matrix.dtype) @ matrix)

    def sum_blocks(
        self, function: Callable[[slice], Any], min_block_rows: int = 512, fit_count: int = 1, row_count: int = 0
    ) -> Any:
        """Sum `function(block)` over blocks of the first `row_count` rows (0: all), in a deterministic order.

        A block has at least `min_block_rows` rows, and is sized for `fit_count` simultaneous fits.
        """
        blocks = self.device.split_rows(row_count or self.row_count, max(self.rank, 2 * fit_count), min_block_rows)
        blocks_per_task = max(_MIN_BLOCKS_PER_TASK, -(-len(blocks) // _MAX_TASK_COUNT))
        tasks = list(batched(blocks, blocks_per_task))
        return sum(self.device.map_blocks(lambda task: reduce(np.add, map(function, task)), tasks))

    def sum_subsets(self, subsets: Sequence[Array], weights: Array) -> Array:
        """Sum the features, times `weights` (row_count,), over each array of row indices in `subsets`."""
        all_rows = np.concatenate(subsets)
        subset_ids = np.repeat(np.arange(len(subsets), dtype=np.int32), [len(subset) for subset in subsets])

        def sum_block(block: slice) -> Array:
            rows = all_rows[block]
            segment_ids = subset_ids[block] - subset_ids[block.start]
            return self.device.sum_segments(self._get_unwhitened_rows(rows), weights[rows], segment_ids)

        blocks = self.device.split_rows(len(all_rows), self.rank, 1024)
        sums = np.zeros((len(subsets), self.rank))
        for block, block_sums in zip(blocks, self.device.map_blocks(sum_block, blocks), strict=True):
            sums[subset_ids[block.start] :][: len(block_sums)] += block_sums
        return self._whiten_sums(sums)

    def sum_rows(self, weights: Any) -> Array:
        """Compute `weights @ Phi`, for `weights` (fit_count, row_count) on the device."""
        return self._whiten_sums(
            self.sum_blocks(lambda block: self._multiply_to_host(weights[:, block], self._get_unwhitened_rows(block)))
        )

    def compute_gram(self, weights: Array) -> Array:
        """Compute Phi' diag(weights) Phi, for non-negative `weights` (row_count,)."""
        root_weights = self.device.to_device(np.sqrt(weights)[:, None])

        def compute_block_gram(block: slice) -> Array:
            scaled_features = self.get_features(block) * root_weights[block]
            return self.device.to_host(scaled_features.T @ scaled_features)

        return np.asarray(self.sum_blocks(compute_block_gram, 2048))

    def evaluate_loss(self, beta: Array, loss: Callable[[Any, slice], tuple[Any, Any]]) -> tuple[Array, Array]:
        """Sum a loss of f = beta @ Phi', and its gradient, over all rows, for `beta` (fit_count, rank).

        `loss(f, block)` returns each fit's value and its derivative by f. If that is None, the gradient is zero.
        """
        coefficients = self._unwhiten_coefficients(beta)

        def evaluate_block(block: slice) -> Array:
            matrix = self._get_unwhitened_rows(block)
            value, derivative = loss(self.device.to_device(coefficients @ matrix.T), block)
            result = np.zeros((len(coefficients), 1 + matrix.shape[1]))
            result[:, 0] = self.device.to_host(value)
            if derivative is not None:
                result[:, 1:] = self._multiply_to_host(derivative, matrix)
            return result

        total = self.sum_blocks(evaluate_block, fit_count=len(coefficients))
        return total[:, 0], self._whiten_sums(total[:, 1:])


class StreamedFeatureMatrix(FeatureMatrix):
    """Phi without storage. The whitening is applied to the coefficients, so a pass costs one kernel value per entry."""

    def __init__(self, nystrom_map: NystromMap, points: Array, device: Device) -> None:
        self.nystrom_map = nystrom_map
        self.points = device.to_device(points, "float64")
        self.device = device
        self.row_count = len(points)
        self.rank = len(nystrom_map.whitening)

    def get_features(self, rows: Array | slice) -> Any:
        """Compute `Phi[rows]` on the device. `rows` may have several axes."""
        points = self.points[rows]
        features = compute_feature_matrix(self.nystrom_map, points.reshape(-1, points.shape[-1]), self.device)
        return features.matrix.reshape(*points.shape[:-1], self.rank)

    def _get_unwhitened_rows(self, rows: Array | slice) -> Any:
        return self.nystrom_map.evaluate_kernel(self.points[rows], self.device)

    def _whiten_sums(self, sums: Array) -> Array:
        return np.asarray(sums @ self.nystrom_map.whitening)

    def _unwhiten_coefficients(self, beta: Array) -> Any:
        return self.device.to_device(beta @ self.nystrom_map.whitening.T, "float64")


def compute_feature_matrix(nystrom_map: NystromMap, points: Any, device: Device) -> FeatureMatrix:
    """Compute and store on `device` the features of the scaled events `points` (N, D)."""
    features = FeatureMatrix(device.allocate_array(len(points), nystrom_map.rank), device)

    def fill_block(block: slice) -> int:
        nystrom_map.write_features(points[block], device, features.matrix[block])
        return 0

    features.sum_blocks(fill_block)
    return features


def create_feature_matrix(nystrom_map: NystromMap, points: Array, device: Device) -> FeatureMatrix:
    """Create the feature matrix of `points` (N, D): stored up to `MAX_STORED_BYTES`, and streamed if larger."""
    fits_in_memory = 4 * len(points) * nystrom_map.rank <= MAX_STORED_BYTES
    return (compute_feature_matrix if fits_in_memory else StreamedFeatureMatrix)(nystrom_map, points, device)
