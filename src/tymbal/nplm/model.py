"""A fitted log density ratio, and its projections onto single columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.device import Device
from tymbal.nplm.basis import NystromMap
from tymbal.nplm.rows import StreamedFeatureMatrix
from tymbal.nplm.samples import EventSample, concatenate_samples
from tymbal.nplm.scaling import Scaler

_BIN_COUNT = 24


@dataclass(frozen=True)
class LogRatioModel:
    """f(x) = phi(x) . beta, the learned logarithm of the data's density divided by the reference's."""

    scaler: Scaler
    nystrom_map: NystromMap
    beta: Array

    def __call__(self, values: Array) -> Array:
        """Compute f (N,) for `values` (N, column_count), whose columns are in the order of the test."""
        log_ratios = np.empty(len(values))

        def store_block(f: Array, block: slice) -> tuple[Any, None]:
            log_ratios[block] = f[0]
            return 0.0, None

        features = StreamedFeatureMatrix(self.nystrom_map, self.scaler(values), Device())
        features.evaluate_loss(self.beta[None], store_block)
        return log_ratios


@dataclass(frozen=True)
class Projection:
    """Yields per bin of one column. The outer bins include the overflow, and one last bin has the missing values.

    `error` is the statistical error of `data / reference`, from both samples, times `reference`.
    """

    column: str
    edges: Array
    data: Array
    reference: Array
    learned: Array
    error: Array


def _choose_bin_edges(values: Array) -> Array:
    """Choose uniform bin edges for `values`, excluding outliers. Edges are half-integers if `values` are integers."""
    finite_values = values[np.isfinite(values)]
    if not len(finite_values):
        return np.array([0.0, 1.0])
    low, lower_decile, upper_decile, high = np.quantile(finite_values, [0, 0.1, 0.9, 1])
    if margin := 4 * (upper_decile - lower_decile):
        low = max(low, lower_decile - margin)
        high = min(high, upper_decile + margin)
    if (finite_values == finite_values.round()).all():
        bin_width = max(1.0, np.ceil((high - low) / _BIN_COUNT))
        return np.asarray(np.floor(low) - 0.5 + bin_width * np.arange((high - low) // bin_width + 2))
    return np.histogram_bin_edges([], _BIN_COUNT, (low, high))


def _fill_histograms(values: Array, edges: Array, *weight_arrays: Array) -> list[Array]:
    bins = np.where(np.isnan(values), len(edges) - 1, np.searchsorted(edges[1:-1], values, side="right"))
    return [np.bincount(bins, weights, len(edges)) for weights in weight_arrays]


def project_model(
    model: LogRatioModel, reference: EventSample, data: EventSample, expected: float | None
) -> list[Projection]:
    """Histogram each column of `data`, of `reference`, and of `reference` reweighted by e^f of `model`.

    The reference is scaled to the `expected` yield, or to the data's yield if that is None.
    """
    data_weights = data.get_weights()
    weights = reference.get_weights()
    weights = weights * (expected or data_weights.sum()) / weights.sum()
    ratios = np.exp(model(reference.values).clip(None, 60))
    # Events of negative weight enter the data term of the loss, so f does not scale them.
    learned_weights = np.where(weights > 0, weights * ratios, weights)
    data_squared_weights, reference_squared_weights = data_weights**2, weights**2
    if data.is_binned:
        data_squared_weights, reference_squared_weights = (
            data_weights,
            weights * weights.sum() / reference.effective_size,
        )
    projections = []
    for name, column in zip(reference.columns, concatenate_samples([reference, data]).values.T, strict=True):
        edges = _choose_bin_edges(column)
        data_yields, variances = _fill_histograms(column[len(reference) :], edges, data_weights, data_squared_weights)
        reference_yields, learned_yields, reference_variances = _fill_histograms(
            column[: len(reference)], edges, weights, learned_weights, reference_squared_weights
        )
        # An empty bin has the error of one event.
        variances[variances == 0] = 1 if data.is_binned else np.mean(data_squared_weights)
        variances += reference_variances * (data_yields / np.where(reference_yields > 0, reference_yields, np.inf)) ** 2
        projections.append(Projection(name, edges, data_yields, reference_yields, learned_yields, np.sqrt(variances)))
    return projections
