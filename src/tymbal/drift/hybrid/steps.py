"""From a macro-cell's hits to its stub, in the integers that the firmware computes, for many macro-cells at once."""

import numpy as np
from numpy.typing import NDArray

from tymbal.drift.hybrid.equations import (
    EQUATION_COUNT,
    EQUATION_SIDES,
    GAIN_BITS,
    MIRRORED_EQUATIONS,
    MISSING_LAYERS,
    NO_PATTERN,
    PATTERN_COUNT,
    PATTERN_TABLE,
    RESIDUAL,
    SELECTED_BIT,
    MeanTimer,
)
from tymbal.drift.hybrid.grouping import CELLS_PER_MACROCELL
from tymbal.drift.hybrid.networks import IntegerNetwork, Lanes, evaluate_network
from tymbal.drift.hybrid.settings import INPUT_BITS
from tymbal.drift.kernels import compile_inline_kernel, compile_unchecked_division_kernel
from tymbal.drift.reconstruct.patterns import NO_LAYER

MIN_HIT_LOGIT, MIN_STUB_LOGIT, MIN_GOOD_LOGIT = -2.0, -0.75, 1.5
"""The minimum logit of a selected hit, of a stub's equation, and of a `good` stub's equation."""
COARSE_SHIFT, FINE_SHIFT = GAIN_BITS + 5, GAIN_BITS + 2
"""The filter's times are in steps of 1/14.6 of the maximum drift time, and the other network's in steps of 1/117."""
MAX_COARSE_TIME, MAX_FINE_TIME = (2**bits - 1 for bits in INPUT_BITS.values())
COARSE_FLAG, FINE_FLAG = (2 ** (bits - 1) for bits in INPUT_BITS.values())

FIT_DTYPE = np.dtype(
    [("group", "i8"), ("results", "i4", 4), ("logit", "i4"), ("equation", "u1"), ("good", "?")], align=True
)
"""A stub in fixed point: the index of its macro-cell's hits, the mean-timer's results, and the selected equation."""

# Enough macro-cells to fill the vector units, and few enough to stay in the cache.
_LANE_COUNT = 256
_MIN_INT32 = -(1 << 31)


@compile_unchecked_division_kernel
def encode_filter_inputs(times: Lanes, gain: int, values: Lanes) -> None:
    """Write to `values` a hit flag for each cell of `times`, then each cell's coarse time, scaled by `gain`."""
    for cell in range(CELLS_PER_MACROCELL):
        for lane in range(times.shape[1]):
            values[cell, lane] = COARSE_FLAG * (times[cell, lane] >= 0)
        for lane in range(times.shape[1]):
            coarse_time = np.int32(max(times[cell, lane], 0) * gain) >> COARSE_SHIFT
            values[CELLS_PER_MACROCELL + cell, lane] = min(coarse_time, MAX_COARSE_TIME)


@compile_unchecked_division_kernel
def select_layer_hits(times: Lanes, logits: Lanes, min_logit: int, selections: Lanes, selected_times: Lanes) -> None:
    """Select in each layer of `times` the first hit with the highest of `logits`, if that is at least `min_logit`.

    Write each layer's code to `selections` and its time to `selected_times`. Both are 0 if no hit is selected.
    """
    for layer in range(4):
        for lane in range(times.shape[1]):
            max_logit = np.int32(min_logit - 1)
            selection = time = np.int32(0)
            for position in range(4):
                ticks, logit = times[4 * layer + position, lane], logits[4 * layer + position, lane]
                if (ticks >= 0) & (logit > max_logit):
                    max_logit, selection, time = logit, np.int32(SELECTED_BIT | position), ticks
            selections[layer, lane], selected_times[layer, lane] = selection, time


@compile_unchecked_division_kernel
def encode_disambiguation_inputs(
    selections: Lanes, selected_times: Lanes, gain: int, patterns: Lanes, values: Lanes
) -> None:
    """Write to `values` each layer's fine time, scaled by `gain`, then a flag for each pattern.

    Times count from the earliest of `selected_times`. `patterns` gets the columns of PATTERN_TABLE for `selections`.
    """
    for lane in range(selections.shape[1]):
        address, earliest_time = 0, 1 << 30
        for layer in range(4):
            address |= selections[layer, lane] << 3 * layer
            earliest_time = min(earliest_time, selected_times[layer, lane] | (selections[layer, lane] == 0) << 30)
        for layer in range(4):
            values[layer, lane] = min(
                max(selected_times[layer, lane] - earliest_time, 0) * gain >> FINE_SHIFT, MAX_FINE_TIME
            )
        for column in range(3):
            patterns[column, lane] = PATTERN_TABLE[np.uint32(address), column]
    for pattern_index in range(PATTERN_COUNT):
        for lane in range(selections.shape[1]):
            values[4 + pattern_index, lane] = FINE_FLAG * (patterns[0, lane] == pattern_index)


@compile_unchecked_division_kernel
def _select_equations(logits: Lanes, missing_layers: NDArray[np.int32], best_keys: NDArray[np.int32]) -> None:
    """Write to `best_keys` the maximum of `logit << 6 | 63 - equation`, over the equations whose hits are present."""
    for lane in range(len(best_keys)):
        best_keys[lane] = _MIN_INT32
    for equation in range(EQUATION_COUNT):
        equation_logits, omitted_layer = logits[equation], np.int32(MISSING_LAYERS[equation])
        for lane in range(len(best_keys)):
            is_usable = (missing_layers[lane] == NO_LAYER) | (missing_layers[lane] == omitted_layer)
            key = np.int32(equation_logits[lane] << 6 | 63 - equation) if is_usable else np.int32(_MIN_INT32)
            best_keys[lane] = max(best_keys[lane], key)


@compile_inline_kernel
def _solve_mean_timer(
    timer: MeanTimer, equation: int, selections: Lanes, selected_times: Lanes, lane: int, results: NDArray[np.int32]
) -> bool:
    """Write the `results` of `equation` for the macro-cell in `lane`. Return whether they are within the limits."""
    is_within_limits = True
    for result_index in range(4):
        accumulator = 1 << timer.shifts[result_index] - 1
        for layer in range(4):
            wire_ticks = timer.wire_ticks[layer, selections[layer, lane] & 3]
            position = wire_ticks + EQUATION_SIDES[equation, layer] * selected_times[layer, lane]
            accumulator += timer.coefficients[equation, result_index, layer] * position
        results[result_index] = accumulator >> timer.shifts[result_index]
        is_within_limits &= abs(accumulator >> timer.shifts[result_index]) < timer.limits[result_index]
    return is_within_limits


@compile_unchecked_division_kernel
def fit_macrocells(
    macrocell_times: NDArray[np.int16],
    hit_filter: IntegerNetwork,
    disambiguation: IntegerNetwork,
    timer: MeanTimer,
    fits: NDArray[np.void],
) -> int:
    """Apply `hit_filter`, `disambiguation` and `timer` to `macrocell_times`, of shape (N, CELLS_PER_MACROCELL).

    Write the accepted stubs to `fits`, of FIT_DTYPE, and return their count.
    """
    filter_values = np.zeros((hit_filter.input_count + len(hit_filter.units), _LANE_COUNT), np.int32)
    disambiguation_values = np.zeros((disambiguation.input_count + len(disambiguation.units), _LANE_COUNT), np.int32)
    workspace = np.zeros((CELLS_PER_MACROCELL + 12, _LANE_COUNT), np.int32)
    selections, selected_times, patterns = workspace[:4], workspace[4:8], workspace[8:11]
    best_keys, times = workspace[11], workspace[12:]
    results, hit_counts = np.empty(4, np.int32), np.empty(_LANE_COUNT, np.int32)
    fit_count = 0
    for start in range(0, len(macrocell_times), _LANE_COUNT):
        block = macrocell_times[start : start + _LANE_COUNT]
        for lane in range(len(block)):
            hit_count = 0
            for cell in range(CELLS_PER_MACROCELL):
                times[cell, lane] = block[lane, cell]
                hit_count += block[lane, cell] >= 0
            hit_counts[lane] = hit_count
        encode_filter_inputs(times, timer.gain, filter_values)
        evaluate_network(hit_filter, filter_values)
        min_hit_logit = int(MIN_HIT_LOGIT * hit_filter.logit_scale)
        select_layer_hits(times, filter_values[-CELLS_PER_MACROCELL:], min_hit_logit, selections, selected_times)
        encode_disambiguation_inputs(selections, selected_times, timer.gain, patterns, disambiguation_values)
        evaluate_network(disambiguation, disambiguation_values)
        _select_equations(disambiguation_values[-EQUATION_COUNT:], patterns[2], best_keys)
        for lane in range(len(block)):
            logit, equation = best_keys[lane] >> 6, 63 - (best_keys[lane] & 63)
            if patterns[0, lane] == NO_PATTERN or logit < int(MIN_STUB_LOGIT * disambiguation.logit_scale):
                continue
            equation = MIRRORED_EQUATIONS[equation] if patterns[1, lane] else equation
            fit = fits[fit_count]
            fit_count += _solve_mean_timer(timer, equation, selections, selected_times, lane, results)
            for result_index in range(4):
                fit.results[result_index] = results[result_index]
            fit.group, fit.logit, fit.equation = start + lane, logit, equation
            is_confident = logit >= int(MIN_GOOD_LOGIT * disambiguation.logit_scale)
            uses_all_four_hits = (hit_counts[lane] == 4) & (MISSING_LAYERS[equation] == NO_LAYER)
            fit.good = is_confident & uses_all_four_hits & (abs(results[RESIDUAL]) < timer.good_residual_limit)
    return fit_count
