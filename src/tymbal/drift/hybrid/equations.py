"""The tables that the CPU and the firmware share: patterns of cells, and their mean-timer equations in fixed point.

In a macro-cell, the cell at `position` of `layer` has its wire in column 2 * position + layer % 2, in half cells.
"""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tymbal.core.errors import require
from tymbal.drift.hits import NS_PER_TICK, TICKS_PER_BX
from tymbal.drift.hybrid.grouping import compute_window_bx
from tymbal.drift.reconstruct.patterns import LAYER_Z, NO_LAYER, SIDE, STEP, TAU, TAU_VARIANCE, X0
from tymbal.drift.settings import Geometry
from tymbal.drift.words import SLOPE_UNIT, X_UNIT_MM

WIRE_COLUMNS = 2 * np.arange(4) + np.arange(4)[:, None] % 2
"""By layer and position."""
SELECTED_BIT = 4
"""A layer's selection is `SELECTED_BIT | position`, or 0. A macro-cell's has three bits a layer, the top one lowest."""
NO_PATTERN = -1

MISSING_LAYERS, _SIDE_INDICES = np.argwhere(TAU_VARIANCE).T.copy()
"""The layer that each equation omits, or NO_LAYER. Hits that are all on one side give no time, so no equation."""
EQUATION_SIDES = SIDE[MISSING_LAYERS, :, _SIDE_INDICES].astype(np.int64)
"""By equation and layer: +1 if the track passes the wire at a higher column, -1 if at a lower, 0 if omitted."""
MIRRORED_EQUATIONS = np.array([np.flatnonzero((-sides == EQUATION_SIDES).all(axis=1))[0] for sides in EQUATION_SIDES])
EQUATION_COUNT = len(EQUATION_SIDES)

T0, X, SLOPE, RESIDUAL = range(4)
"""The mean-timer's results: in ticks from the window's start, in the stub words' units, and in ticks of drift."""
GAIN_BITS = 10
_MAX_RESIDUAL_MM, _MAX_GOOD_RESIDUAL_MM = 4.0, 1.0
# The networks' input times are scaled so that the maximum drift time is this many ticks, as in the Legnaro chambers.
_NOMINAL_DRIFT_TICKS = 468
# The width of the narrow port of a DSP48E1.
_COEFFICIENT_BITS = 18


def _build_pattern_table() -> NDArray[np.int8]:
    """Enumerate the selections of three or four adjacent cells, and index their patterns. See PATTERN_TABLE."""
    table = np.full((8**4, 3), NO_PATTERN, np.int8)
    pattern_indices: dict[object, int] = {}
    for selections in itertools.product((0, *range(SELECTED_BIT, 2 * SELECTED_BIT)), repeat=4):
        cells = [(layer, WIRE_COLUMNS[layer, code - SELECTED_BIT]) for layer, code in enumerate(selections) if code]
        is_adjacent = all(
            abs(lower_cell[1] - upper_cell[1]) <= lower_cell[0] - upper_cell[0]
            for upper_cell, lower_cell in itertools.pairwise(cells)
        )
        if len(cells) >= 3 and is_adjacent:
            shape, mirrored_shape = (
                tuple((layer, sign * (column - cells[0][1])) for layer, column in cells) for sign in (1, -1)
            )
            pattern_index = pattern_indices.setdefault(max(shape, mirrored_shape), len(pattern_indices))
            address = sum(code << 3 * layer for layer, code in enumerate(selections))
            table[address] = pattern_index, mirrored_shape > shape, (*selections, 0).index(0)
    return table


PATTERN_TABLE = _build_pattern_table()
"""By a macro-cell's selection: the pattern's index, whether it is that pattern's mirror image, and its missing layer.

Patterns that differ by a shift or a reflection share an index. Cells that no track joins have NO_PATTERN.
"""
PATTERN_COUNT = int(PATTERN_TABLE[:, 0].max()) + 1


class MeanTimer(NamedTuple):
    """With y = wire + side * time in each layer, a result is `coefficients @ y / 2**shift`, rounded half up."""

    wire_ticks: NDArray[np.int64]
    """By layer and position: the wire's distance from the macro-cell's centre, in ticks of drift."""
    coefficients: NDArray[np.int64]
    """By equation, result and layer."""
    shifts: NDArray[np.int64]
    limits: NDArray[np.int64]
    """Exclusive bounds on the magnitudes of a stub's results."""
    good_residual_limit: int
    gain: int
    """The networks' input times are `ticks * gain >> GAIN_BITS`."""


@cache
def build_mean_timer(geometry: Geometry) -> MeanTimer:
    """Convert the least-squares solutions of `reconstruct.patterns` to integers, for the cells of `geometry`."""
    max_drift_ticks = geometry.max_drift_ns / NS_PER_TICK
    mm_per_tick = geometry.drift_velocity_mm_per_ns * NS_PER_TICK
    residual_coefficients = np.zeros((EQUATION_COUNT, 4))
    for equation in np.flatnonzero(MISSING_LAYERS == NO_LAYER):
        # The null space of the fit is one direction of y. Its sign is fixed, so that it is the same in every library.
        null_vector = np.linalg.svd(np.vstack((np.ones(4), LAYER_Z, EQUATION_SIDES[equation])))[2][3].round(6)
        residual_coefficients[equation] = null_vector * np.sign(null_vector[np.flatnonzero(null_vector)[0]])
    x_scale = (-1) ** geometry.stagger[0] * mm_per_tick
    scaled_tables = ((1, TAU), (x_scale / X_UNIT_MM, X0), (x_scale / geometry.cell_height_mm / SLOPE_UNIT, STEP))
    track_coefficients = (scale * table[MISSING_LAYERS, :, _SIDE_INDICES] for scale, table in scaled_tables)
    coefficients = np.stack([*track_coefficients, residual_coefficients], axis=1)
    shifts = _COEFFICIENT_BITS - 2 - np.floor(np.log2(1.001 * np.abs(coefficients).max(axis=(0, 2)))).astype(np.int64)
    require(shifts.min() >= 1, "the cells are too wide or too flat for stub words. Use the method exhaustive.")
    limits = [compute_window_bx(geometry) * TICKS_PER_BX, 1 << 15, 1 << 15, round(_MAX_RESIDUAL_MM / mm_per_tick)]
    return MeanTimer(
        wire_ticks=np.rint((WIRE_COLUMNS - WIRE_COLUMNS.mean()) * max_drift_ticks).astype(np.int64),
        coefficients=np.rint(coefficients * 2.0 ** shifts[:, None]).astype(np.int64),
        shifts=shifts,
        limits=np.array(limits),
        good_residual_limit=round(_MAX_GOOD_RESIDUAL_MM / mm_per_tick),
        gain=round(_NOMINAL_DRIFT_TICKS / max_drift_ticks * 2**GAIN_BITS),
    )
