"""Fits to labellings of pooled samples at one kernel width, on every event or on cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.device import Device
from tymbal.core.progress import log
from tymbal.core.seeds import create_generator
from tymbal.nplm.basis import fit_nystrom_map
from tymbal.nplm.cells import TRIAL_TOY_COUNT, Cells, can_validate_cells, is_within_tolerance, merge_cells
from tymbal.nplm.pooled import Labelling, PooledSamples
from tymbal.nplm.profile import ExtendedMap
from tymbal.nplm.rows import FeatureMatrix, StreamedFeatureMatrix, create_feature_matrix
from tymbal.nplm.solver import MAX_FITS_PER_BATCH, FitBatch, choose_fits_per_batch, compute_preconditioner, solve_batch

_PRECONDITIONER_ROWS = 30_000
_MIN_SIZE_RATIO_FOR_CELLS = 12
_MAX_PER_FIT_ENTRIES = 2**18


@dataclass(frozen=True)
class _SubsetSums:
    """A row per subset of events: the sum of its features, and its weight in each cell."""

    features: Array
    cell_weights: Array


@dataclass(frozen=True)
class _MergedSamples:
    """The pooled samples in cells. A fit's data are weights on the cells if `merges_data`, and otherwise single rows.

    In both cases the sum of the data's features, through which the labels enter the loss, is exact.
    """

    cells: Cells
    cell_features: FeatureMatrix
    cell_ids: Array
    merges_data: bool
    group_sums: _SubsetSums | None
    run_sums: _SubsetSums | None


class WidthFitter:
    """The features of pooled samples at one kernel width, which fits their labellings in batches."""

    def __init__(self, samples: PooledSamples, sigma: float, observed_only: bool = False) -> None:
        """Prepare `samples` at the width `sigma`.

        With `observed_only`, the preconditioner uses the observed labels: faster, but not exchangeable with toys.
        """
        self.samples = samples
        self.device = Device(samples.settings.device)
        rng = create_generator(samples.seed, "pivots")
        data_yield = samples.toy_size * samples.mean_weight
        centres = samples.points[samples.centre_rows]
        self.nystrom_map = fit_nystrom_map(
            samples.coreset, centres, sigma, data_yield / samples.ridge, samples.settings, rng
        )
        self._data_size = max(samples.toy_size, len(samples.observed.rows))
        self.is_validated = observed_only or can_validate_cells(samples.event_count, self.nystrom_map.rank)
        create_matrix = create_feature_matrix if self.is_validated else StreamedFeatureMatrix
        feature_map = self.nystrom_map
        points = samples.points
        if samples.profile:
            feature_map = ExtendedMap.from_kernel_map(feature_map, samples.profile.features.shape[1])
            points = np.hstack([points, samples.profile.features])
        self.features = create_matrix(feature_map, points, self.device)
        self.merged: _MergedSamples | None
        weight_scale: Array | float = 2 * data_yield / samples.total_weight
        if not self.is_validated:
            log.info(
                "width %.3g: the sample is large, so its events are merged into cells. The p-value is exact", sigma
            )
            cell_ids = samples.partitions.get_unvalidated_partition()
            cells = merge_cells(self.features, samples.coreset, samples.weights, cell_ids)
            self.preconditioner = compute_preconditioner(weight_scale * cells.compute_gram(), samples.ridge)
            is_data_large = self._data_size * self.nystrom_map.rank > _MAX_PER_FIT_ENTRIES
            merges_data = is_data_large or samples.has_signed_labellings
            self.merged = self._create_merged_samples(cells, cell_ids, merges_data)
            return
        rows, multiplicities = samples.coreset.draw_rows(_PRECONDITIONER_ROWS, rng)
        if observed_only and not samples.has_signed_labellings:
            reference_scale = samples.compute_reference_scale(samples.observed)
            weight_scale = np.where(rows < samples.reference_count, reference_scale, 1)
        subsample = FeatureMatrix(self.features.get_features(rows), self.device)
        gram = subsample.compute_gram(multiplicities * weight_scale * samples.weights[rows])
        self.preconditioner = compute_preconditioner(gram, samples.ridge)
        self.merged = None if observed_only else self._find_coarsest_cells()

    def _sum_cell_weights(self, rows: Array, cell_ids: Array, cells: Cells) -> Array:
        return np.bincount(cell_ids[rows], self.samples.weights[rows], len(cells.weights))

    def _sum_subsets(self, subsets: Sequence[Array], cell_ids: Array, cells: Cells) -> _SubsetSums:
        cell_weights = [self._sum_cell_weights(rows, cell_ids, cells).astype(np.float32) for rows in subsets]
        return _SubsetSums(self.features.sum_subsets(subsets, self.samples.weights), np.array(cell_weights))

    def _create_merged_samples(self, cells: Cells, cell_ids: Array, merges_data: bool) -> _MergedSamples:
        groups = self.samples.groups
        group_sums = self._sum_subsets(groups.members, cell_ids, cells) if merges_data and groups else None
        run_rows = [np.arange(run.start, run.stop) for run in self.samples.runs]
        run_sums = self._sum_subsets(run_rows, cell_ids, cells) if run_rows else None
        cell_features = FeatureMatrix(self.device.to_device(cells.means), self.device)
        return _MergedSamples(cells, cell_features, cell_ids, merges_data, group_sums, run_sums)

    def _find_coarsest_cells(self) -> _MergedSamples | None:
        """Return the coarsest cell partition that keeps the t of trial toys within the tolerance, or None."""
        samples = self.samples
        is_reference_large = samples.event_count >= _MIN_SIZE_RATIO_FOR_CELLS * self._data_size
        merges_data_options = [True] * bool(samples.groups) + [False] * is_reference_large
        if samples.has_signed_labellings:
            merges_data_options = [True]
        if not merges_data_options:
            return None
        trial_labellings = [samples.draw_permutation(index, "trial") for index in range(TRIAL_TOY_COUNT)]
        # Each run may differ from the others in a different direction.
        trial_labellings += [
            samples.draw_run_toy(index, "run trial") for index in range(min(len(samples.runs), TRIAL_TOY_COUNT))
        ]
        exact_t = None
        for cell_ids in samples.partitions:
            exact_t = self._solve_labellings(trial_labellings, None)[0] if exact_t is None else exact_t
            cells = merge_cells(self.features, samples.coreset, samples.weights, cell_ids)
            for merges_data in merges_data_options:
                merged_samples = self._create_merged_samples(cells, cell_ids, merges_data)
                if is_within_tolerance(
                    self._solve_labellings(trial_labellings, merged_samples)[0], exact_t, samples.settings.tolerance
                ):
                    return merged_samples
        return None

    @property
    def fits_per_batch(self) -> int:
        """The number of labellings to fit at once."""
        if self.merged is None or self.samples.has_signed_labellings:
            return int(np.clip(2**25 // self.samples.event_count, 1, MAX_FITS_PER_BATCH))
        if self.merged.merges_data:
            return MAX_FITS_PER_BATCH
        return choose_fits_per_batch(self._data_size, len(self.merged.cells.weights), self.nystrom_map.rank)

    def fit_labellings(self, labellings: Sequence[Labelling], first_is_observed: bool = False) -> tuple[Array, Array]:
        """Fit `labellings`, and return t (fit_count,) and beta (fit_count, rank).

        If `first_is_observed`, the first fit is validated on every event: cells that were chosen on toys may be too
        coarse for a real discrepancy.
        """
        t, beta = self._solve_labellings(labellings, self.merged)
        if first_is_observed and self.is_validated and self.merged is not None:
            exact_t, exact_beta = self._solve_labellings(labellings[:1], None)
            if abs(t[0] - exact_t[0]) > 0.8 * self.samples.settings.tolerance * max(abs(exact_t[0]), 1):
                t[0] = exact_t[0]
                beta[0] = exact_beta[0]
        return t, beta

    def _solve_labellings(
        self, labellings: Sequence[Labelling], merged_samples: _MergedSamples | None
    ) -> tuple[Array, Array]:
        batch = self._build_batch(labellings, merged_samples)
        t, beta = solve_batch(batch, self.samples.ridge, self.preconditioner, self.samples.settings)
        if profile := self.samples.profile:
            beta, nuisance_coefficients = np.split(beta, [self.nystrom_map.rank], axis=1)
            t -= profile.compute_prior_term(nuisance_coefficients)
            t -= profile.fit_nuisances(np.array([labelling.signed_weights for labelling in labellings]))[0]
        return t, beta

    def _build_batch(self, labellings: Sequence[Labelling], merged_samples: _MergedSamples | None) -> FitBatch:
        if self.samples.has_signed_labellings:
            return self._build_signed_batch(
                np.array([labelling.signed_weights for labelling in labellings]), merged_samples
            )
        scales = np.array([self.samples.compute_reference_scale(labelling) for labelling in labellings])
        if merged_samples is None:
            return self._build_event_batch(labellings, scales)
        return self._build_cell_batch(labellings, scales, merged_samples)

    def _build_signed_batch(self, signed_weights: Array, merged_samples: _MergedSamples | None) -> FitBatch:
        """Build the fits of `signed_weights` (fit_count, event_count). The sums of the features are always exact."""
        stacked_weights = np.vstack([signed_weights, -signed_weights]).clip(0)
        data_sum, reference_sum = np.split(self.features.sum_rows(self.device.to_device(stacked_weights)), 2)
        if merged_samples:
            stacked_weights = np.array([np.bincount(merged_samples.cell_ids, weights) for weights in stacked_weights])
        data_weights, reference_weights = np.split(stacked_weights, 2)
        return FitBatch(
            merged_samples.cell_features if merged_samples else self.features,
            self.device.to_device(data_weights + reference_weights),
            self.device.to_device(reference_weights),
            data_sum,
            reference_sum,
            scatter=merged_samples.cells.spread if merged_samples else None,
            reference_scatter_scale=reference_weights.sum(1) / self.samples.total_weight,
            data_scatter_scale=data_weights.sum(1) / self.samples.total_weight,
        )

    def _build_event_batch(self, labellings: Sequence[Labelling], reference_scales: Array) -> FitBatch:
        samples = self.samples
        fit_count = len(labellings)
        # One array holds the data's weights above the reference's, so that one pass sums both.
        stacked_weights = np.zeros((2 * fit_count, samples.event_count), np.float32)
        data_weights, reference_weights = np.split(stacked_weights, 2)
        np.outer(reference_scales.astype(np.float32), samples.weights.astype(np.float32), out=reference_weights)
        for index, labelling in enumerate(labellings):
            data_rows = samples.get_data_rows(labelling)
            data_weights[index, data_rows] = samples.weights[data_rows]
            reference_weights[index, data_rows] = 0
            if labelling.run is not None:
                reference_weights[index, samples.runs[labelling.run]] = 0
                reference_weights[index, samples.reference_count :] = 0
        device_weights = self.device.to_device(stacked_weights)
        data_sum, reference_sum = np.split(self.features.sum_rows(device_weights), 2)
        total_weights = device_weights[:fit_count]
        total_weights += device_weights[fit_count:]
        return FitBatch(self.features, total_weights, device_weights[fit_count:], data_sum, reference_sum)

    def _gather_padded_rows(self, subsets: Sequence[Array]) -> tuple[Any, Any]:
        """Gather the features and weights of each array of row indices in `subsets`, padded with rows of weight 0."""
        padded_rows = np.zeros((len(subsets), max(1, *map(len, subsets))), np.int64)
        weights = np.zeros(padded_rows.shape)
        for index, rows in enumerate(subsets):
            padded_rows[index, : len(rows)] = rows
            weights[index, : len(rows)] = self.samples.weights[rows]
        return self.features.get_features(padded_rows), self.device.to_device(weights)

    def _sum_merged_data(self, labellings: Sequence[Labelling], merged_samples: _MergedSamples) -> _SubsetSums:
        sums = self._sum_subsets(
            [labelling.rows for labelling in labellings], merged_samples.cell_ids, merged_samples.cells
        )
        if not merged_samples.group_sums:
            return sums
        indicators = np.zeros((len(labellings), len(merged_samples.group_sums.features)), np.float32)
        for indicator, labelling in zip(indicators, labellings, strict=True):
            indicator[labelling.groups] = 1
        return _SubsetSums(
            sums.features + indicators @ merged_samples.group_sums.features,
            sums.cell_weights + indicators @ merged_samples.group_sums.cell_weights,
        )

    def _build_cell_batch(
        self, labellings: Sequence[Labelling], reference_scales: Array, merged_samples: _MergedSamples
    ) -> FitBatch:
        cells = merged_samples.cells
        per_fit_features = per_fit_weights = None
        if merged_samples.merges_data:
            data_sums = self._sum_merged_data(labellings, merged_samples)
        else:
            subsets = [self.samples.get_data_rows(labelling) for labelling in labellings]
            per_fit_features, per_fit_weights = self._gather_padded_rows(subsets)
            data_sums = _SubsetSums(
                self.device.to_host(per_fit_weights[:, None, :] @ per_fit_features)[:, 0],
                np.array([self._sum_cell_weights(rows, merged_samples.cell_ids, cells) for rows in subsets]),
            )
        reference_sum = cells.weights @ cells.means - data_sums.features
        reference_weights = cells.weights - data_sums.cell_weights
        for index, labelling in enumerate(labellings):
            if merged_samples.run_sums and labelling.run is not None:
                reference_sum[index] = np.delete(merged_samples.run_sums.features, labelling.run, 0).sum(0)
                reference_weights[index] = np.delete(merged_samples.run_sums.cell_weights, labelling.run, 0).sum(0)
        reference_weights = reference_scales[:, None] * reference_weights.clip(0)
        data_weights = merged_samples.merges_data * data_sums.cell_weights
        return FitBatch(
            merged_samples.cell_features,
            self.device.to_device(reference_weights + data_weights),
            self.device.to_device(reference_weights),
            data_sums.features,
            reference_scales[:, None] * reference_sum,
            per_fit_features,
            per_fit_weights,
            cells.spread,
            reference_weights.sum(1) / self.samples.total_weight,
            data_weights.sum(1) / self.samples.total_weight,
        )
