"""The output table: an increasing map from the sum to the score that takes few LUTs."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tymbal.circuit import Circuit
from tymbal.core.arrays import Array
from tymbal.lgn.compact.link import compute_median_error

_MAX_ADDRESS_BITS, MAX_CODE_BITS = 14, 30
_MAX_KNOT_COUNT, _MIN_EVENTS_PER_KNOT = 24, 100
_MAX_DISCRETE_SCORE_COUNT, _MIN_EVENTS_PER_DISCRETE_SCORE = 64, 4
_QUANTILE_MATCHING_CORRELATIONS = 0.8, 0.9
"""Between these correlations with the teacher, the table goes from the minimum error to the teacher's quantiles."""


def find_discrete_scores(scores: Array) -> Array:
    """Return the distinct `scores` if a few values repeat, as those of a cut or a count do, or else an empty array."""
    values = np.unique(scores)
    is_discrete = len(values) <= min(_MAX_DISCRETE_SCORE_COUNT, len(scores) / _MIN_EVENTS_PER_DISCRETE_SCORE)
    return values if is_discrete else values[:0]


def _fit_calibration(predictions: Array, targets: Array) -> Callable[[Array], Array]:
    """Fit an increasing piecewise linear map from the quantiles of `predictions` to those of `targets`.

    A regression shrinks its predictions towards the mean. The map reverses that, so a cut has the teacher's rate.
    Where the inputs explain little, this would only amplify noise, so the map follows the median target instead.
    """
    order = np.argsort(predictions, kind="stable")
    predictions, targets = predictions[order], targets[order]
    correlation = np.corrcoef(predictions, targets)[0, 1] if np.ptp(predictions) and np.ptp(targets) else 0.0
    edges = predictions.searchsorted(np.linspace(predictions[0], predictions[-1], _MAX_KNOT_COUNT, endpoint=False))
    bin_starts = [0]
    for edge in edges.tolist():
        if min(edge - bin_starts[-1], len(predictions) - edge) >= _MIN_EVENTS_PER_KNOT:
            bin_starts.append(edge)
    knots, quantile_offsets, median_offsets = (
        np.array([np.median(bin_values) for bin_values in np.split(values, bin_starts[1:])])
        for values in (predictions, np.sort(targets) - predictions, targets - predictions)
    )
    quantile_weight = np.interp(correlation, _QUANTILE_MATCHING_CORRELATIONS, [0, 1])
    offsets = median_offsets + quantile_weight * (quantile_offsets - median_offsets)
    return lambda scores: np.maximum.accumulate(scores + np.interp(scores, knots, offsets)).clip(
        targets.min(), targets.max()
    )


def add_output_table(
    circuit: Circuit, curve: Callable[[Array], Array], counts: Array, targets: Array, relative_step: float
) -> Circuit:
    """Return `circuit` with a table of the increasing `curve`, calibrated to `targets` at the sums `counts`.

    The table's steps are about `relative_step` times the median error. They fall on aligned addresses, so most of its
    LUTs are shared. If `targets` has only a few distinct values, the table has only those.
    """
    predictions = curve(counts)
    step = max(
        relative_step * max(compute_median_error(predictions - targets), np.ptp(targets) / 2**11),
        (float(np.abs(targets).max()) or 1.0) / 2**MAX_CODE_BITS,
    )
    fraction_bits = -math.floor(math.log2(step))

    grid = np.linspace(0, min(int(circuit.sum_weights.sum()), 2 * int(counts.max())), 2**_MAX_ADDRESS_BITS + 1)
    grid_scores = curve(grid)
    max_count = math.ceil(grid[grid_scores.searchsorted(grid_scores[-1])])
    shift = max(max_count.bit_length() - _MAX_ADDRESS_BITS, 0)
    sampled_counts = counts[:: 1 + len(counts) // 5000]
    while (
        max_count >> shift > 1
        and compute_median_error(curve(sampled_counts + 2**shift) - curve(sampled_counts - 2**shift)) <= step
    ):
        shift += 1
    table_size = 1 << (max_count >> shift).bit_length()
    exact_table = _fit_calibration(predictions, targets)(curve(np.arange(table_size) * 2.0**shift + (2**shift - 1) / 2))
    table = exact_table.copy()
    for block_size in 2 ** np.arange(1, table_size.bit_length()):
        blocks = exact_table.reshape(-1, block_size)
        is_flat = blocks[:, -1] - blocks[:, 0] <= step
        table.reshape(-1, block_size)[is_flat] = blocks[is_flat].mean(axis=1, keepdims=True)
    if len(discrete_scores := find_discrete_scores(targets)):
        table = discrete_scores[((discrete_scores[1:] + discrete_scores[:-1]) / 2).searchsorted(table)]
    codes = np.maximum.accumulate(np.rint(np.ldexp(table, fraction_bits))).astype(np.int32)
    return replace(
        circuit, sum_shift=shift, output_table=codes[: codes.searchsorted(codes[-1]) + 1], fraction_bits=fraction_bits
    )
