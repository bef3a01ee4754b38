"""The weight of each hypothesis that explains a group of hits by one muon.

A solution selects one hit, and a side, in three or four layers. Its weight is its posterior density, integrated over
the track's parameters, and divided by the density of all its hits as stray hits:

    prior(slope) * volume * density(residual) * box(drift times) * weight(missing layer)

Distances are in half cells, and times in maximum drift times, so a drift time equals its drift distance.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy import float32
from numpy.typing import NDArray

from tymbal.drift.geometry import build_cell_mask
from tymbal.drift.hits import NS_PER_TICK
from tymbal.drift.kernels import NO_REFERENCE_COUNTS, count_trailing_zeros
from tymbal.drift.reconstruct.patterns import (
    DEGREES_OF_FREEDOM,
    LAYER_Z,
    NO_LAYER,
    SIDE,
    STEP,
    TAU,
    TAU_VARIANCE,
    VOLUME,
    X0,
)
from tymbal.drift.settings import FitSettings, Geometry

compile_fit_kernel = njit(
    cache=True, nogil=True, error_model="numpy", fastmath=True, inline="always", **NO_REFERENCE_COUNTS
)

HIT_DTYPE = np.dtype([("column", "f4"), ("time", "f4"), ("weight", "f4"), ("cell_bit", "u4")])
"""A hit of the current group. The hits of one cell have the same `cell_bit`."""
_CELL_DTYPE = np.dtype([("no_hit", "f4"), ("time", "f4"), ("cell_bit", "u4")])
"""The probability of no hit if the cell is crossed, and the time and bit of its first hit in the group (0 if none)."""
SOLUTION_DTYPE = np.dtype(
    [(name, "f4") for name in ("weight", "tau", "tau_variance", "x0", "step")] + [("cell_bits", "u4"), ("n_hits", "u4")]
)
"""`tau_variance` is 0 where the hits leave the time undetermined."""
type Records = NDArray[np.void]

# Single-precision constants keep all 16 combinations of sides in one vector register.
_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)
# Residuals follow Student's t with 5 degrees of freedom, since real hits have tails. Its density at 0 is 0.38.
_STUDENT_NU, _STUDENT_PEAK = float32(5), float32(0.38)
_MIN_WEIGHT = float32(1e-5)
# The offset of each quantity, which has a value for each combination of sides, in the array `side_fits`.
_WEIGHT, _TAU, _X0, _STEP, _TAU_VARIANCE, SIDE_FIT_SIZE = range(0, 6 * 16, 16)


class LikelihoodModel(NamedTuple):
    """`FitSettings` and `Geometry` in the kernels' units."""

    top_stagger: int
    wire_count: int
    time_per_tick: float32
    half_cell_mm: float32
    slope_per_step: float32
    variance: float32
    inclined_variance: float32
    step_width: float32
    early_width: float32
    late_width: float32
    wall_width: float32
    agreement_time: float32
    delta_ray: float32
    stray: float32
    crowding: float32
    repeated: float32
    no_muon: float32
    min_probability: float32
    good_probability: float32
    good_error_ns: float32


def build_likelihood_model(settings: FitSettings, geometry: Geometry) -> LikelihoodModel:
    """Convert `settings` and `geometry` to the kernels' units and to single precision."""
    half_cell_mm, max_drift_ns = geometry.cell_width_mm / 2, geometry.max_drift_ns
    slope_per_step = half_cell_mm / geometry.cell_height_mm
    values = vars(settings) | {
        "time_per_tick": NS_PER_TICK / max_drift_ns,
        "half_cell_mm": half_cell_mm,
        "slope_per_step": slope_per_step,
        "variance": (settings.resolution_mm / half_cell_mm) ** 2,
        "inclined_variance": (settings.inclined_resolution_mm / half_cell_mm * slope_per_step) ** 2,
        "step_width": settings.slope_width / slope_per_step,
        "early_width": settings.early_ns / max_drift_ns,
        "late_width": settings.late_ns / max_drift_ns,
        "wall_width": settings.wall_mm / half_cell_mm,
        "agreement_time": settings.agreement_ns / max_drift_ns,
    }
    float_values = (float32(values[name]) for name in LikelihoodModel._fields[2:])
    return LikelihoodModel(geometry.stagger[0], geometry.wires, *float_values)


def create_cell_grid(settings: FitSettings, geometry: Geometry) -> Records:
    """Create a record without a hit for each cell of `geometry`, with the inefficiency `settings.no_hit`.

    The shape is (chambers, 4, wires + 2): the first and the last record of a layer represent the space beside it.
    """
    cells = np.zeros((geometry.chambers, 4, geometry.wires + 2), _CELL_DTYPE)
    is_masked = build_cell_mask(geometry, geometry.masked).reshape(-1, 4, 64)[..., : geometry.wires]
    cells["no_hit"] = np.pad(np.where(is_masked, 1, settings.no_hit), [(0, 0), (0, 0), (1, 1)], constant_values=1)
    return cells


@compile_fit_kernel
def _get_combination_hits(combination: NDArray[np.uint32], hits: Records) -> tuple[np.void, np.void, np.void, np.void]:
    """Return the record in `hits` that `combination` selects in each of the four layers."""
    return hits[combination[0]], hits[combination[1]], hits[combination[2]], hits[combination[3]]


@compile_fit_kernel
def fit_sides(
    combination: NDArray[np.uint32],
    hits: Records,
    stray_probability: float32,
    model: LikelihoodModel,
    side_fits: NDArray[float32],
) -> int:
    """Fit and weight all 16 combinations of sides of one `combination` of hits at once, with no branch.

    `combination` holds an index into `hits` for each layer, then the missing layer. That layer's entry repeats another,
    and has no coefficient. `stray_probability` is that of an unrelated hit. Write the SIDE_FIT_SIZE results under
    `model` to `side_fits`, and return a mask of the combinations of sides whose weight is not negligible.
    """
    hit0, hit1, hit2, hit3 = _get_combination_hits(combination, hits)
    wires = (_ZERO, hit1.column - hit0.column, hit2.column - hit0.column, hit3.column - hit0.column)
    times = (hit0.time, hit1.time, hit2.time, hit3.time)
    missing_layer = combination[4]
    max_tau = min(min(times[0], times[1]), min(times[2], times[3]))
    min_tau = max(max(times[0], times[1]), max(times[2], times[3])) - _ONE
    weight_scale = _ONE / stray_probability if missing_layer == NO_LAYER else _ONE
    side_mask = np.uint32(0)
    for side_index in range(16):
        is_tau_determined = TAU_VARIANCE[missing_layer, side_index] > _ZERO
        tau = _ZERO if is_tau_determined else _HALF * (max_tau + min_tau)
        for layer in range(4):
            tau += TAU[missing_layer, layer, side_index] * (
                wires[layer] + SIDE[missing_layer, layer, side_index] * times[layer]
            )
        x0 = step = square_sum = _ZERO
        for layer in range(4):
            x = wires[layer] + SIDE[missing_layer, layer, side_index] * (times[layer] - tau)
            x0 += X0[missing_layer, layer, side_index] * x
            step += STEP[missing_layer, layer, side_index] * x
        for layer in range(4):
            side = SIDE[missing_layer, layer, side_index]
            residual = side * (wires[layer] - x0 - step * LAYER_Z[layer]) + side * side * (times[layer] - tau)
            square_sum += residual * residual
        variance = model.variance + model.inclined_variance * step * step
        early_edge = min(max(_HALF + _HALF * (max_tau - tau) / model.early_width, _ZERO), _ONE)
        late_edge = min(max(_HALF + _HALF * (tau - min_tau) / model.late_width, _ZERO), _ONE)
        window_factor = (
            early_edge * late_edge * (_ONE if is_tau_determined else max(max_tau - min_tau, model.early_width))
        )
        peak_density = _STUDENT_PEAK / np.sqrt(variance)
        degrees_of_freedom = DEGREES_OF_FREEDOM[missing_layer, side_index]
        window_factor *= (peak_density if degrees_of_freedom >= _ONE else _ONE) * (
            peak_density if degrees_of_freedom > _ONE else _ONE
        )
        tail_factor = (_ONE + step * step / (model.step_width * model.step_width)) * (
            _ONE + square_sum / (_STUDENT_NU * variance)
        )
        weight = (
            weight_scale * VOLUME[missing_layer, side_index] * window_factor / (tail_factor * tail_factor * tail_factor)
        )
        side_fits[_WEIGHT + side_index], side_fits[_TAU + side_index] = weight, tau
        side_fits[_X0 + side_index], side_fits[_STEP + side_index] = x0, step
        # With heavy tails, a large residual indicates that the hits are poorly measured.
        side_fits[_TAU_VARIANCE + side_index] = (
            TAU_VARIANCE[missing_layer, side_index] * (_STUDENT_NU * variance + square_sum) / (_STUDENT_NU - _ONE)
        )
        side_mask = np.uint32(side_mask | np.uint32(weight > _MIN_WEIGHT) << side_index)
    return int(side_mask)


@compile_fit_kernel
def _compute_missing_layer_weight(
    x: float32, layer: int, tau: float32, cells: Records, stray_probability: float32, model: LikelihoodModel
) -> float32:
    """Return the weight of a track at time `tau` that crosses `layer` at `x` and uses no hit there.

    Either the crossed one of `cells` was inefficient, or the earlier hit of a delta ray masked the muon's hit.
    """
    position = _HALF * (x - float32(layer + model.top_stagger & 1))
    wire = np.rint(position)
    cell = cells[layer, np.uint32(min(max(wire + _ONE, _ZERO), float32(model.wire_count + 1)))]
    distance = abs(position - wire)
    distance += distance
    is_masked_by_earlier_hit = (
        (cell.cell_bit != 0) & (cell.time - tau > -model.early_width) & (cell.time - tau < distance)
    )
    inefficiency = max(cell.no_hit, _HALF - _HALF * (_ONE - distance) / model.wall_width)
    return float32(
        inefficiency
        + float32(is_masked_by_earlier_hit) * model.delta_ray / (max(distance, model.early_width) * stray_probability)
    )


@compile_fit_kernel
def append_solutions(
    combination: NDArray[np.uint32],
    side_mask: int,
    hits: Records,
    cells: Records,
    stray_probability: float32,
    model: LikelihoodModel,
    side_fits: NDArray[float32],
    solutions: Records,
    solution_count: int,
) -> int:
    """Append to the first `solution_count` of `solutions` those in `side_mask`, and return the new count.

    `side_mask` and `side_fits` are the results of `fit_sides` for `combination`, `hits`, `stray_probability` and
    `model`. `cells` is the chamber's part of the cell grid.
    """
    hit0, hit1, hit2, hit3 = _get_combination_hits(combination, hits)
    missing_layer = np.int64(combination[4])
    hit_weight = min(min(hit0.weight, hit1.weight), min(hit2.weight, hit3.weight))
    cell_bits = hit0.cell_bit | hit1.cell_bit | hit2.cell_bit | hit3.cell_bit
    while side_mask:
        side_index = count_trailing_zeros(side_mask)
        side_mask &= side_mask - 1
        solution = solutions[np.uint32(solution_count)]
        solution.weight = hit_weight * side_fits[_WEIGHT + side_index]
        solution.cell_bits = cell_bits
        solution.tau, solution.tau_variance = side_fits[_TAU + side_index], side_fits[_TAU_VARIANCE + side_index]
        solution.x0, solution.step = hit0.column + side_fits[_X0 + side_index], side_fits[_STEP + side_index]
        solution.n_hits = 4 if missing_layer == NO_LAYER else 3
        if missing_layer != NO_LAYER:
            x = solution.x0 + solution.step * LAYER_Z[missing_layer]
            solution.weight *= _compute_missing_layer_weight(
                x, missing_layer, solution.tau, cells, stray_probability, model
            )
        solution_count += 1
    return solution_count
