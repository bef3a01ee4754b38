"""The least-squares solution of every combination of layers and sides, as tables of linear coefficients.

A hit at drift distance d from a wire at w, on side s, lies on the track if

    w + s * (d - tau) = x0 + step * z

where tau is the muon's time as a drift distance, z is in layers, and step is the change of x per layer. So y = w + s d
is linear in (x0, step, tau). With three hits the solution is the mean-timer equation of that pattern.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NO_LAYER = 4
"""The missing layer of a pattern with four hits."""
LAYER_Z = np.array([1.5, 0.5, -0.5, -1.5], np.float32)


class _PatternTables(NamedTuple):
    """Arrays by missing layer, then by layer for the first four, then by sides. Three hits use 8 of the 16 sides."""

    side: NDArray[np.float32]
    x0: NDArray[np.float32]
    step: NDArray[np.float32]
    tau: NDArray[np.float32]
    volume: NDArray[np.float32]
    """det(A' A) ** -0.5: the volume of track parameters per volume of drift distances."""
    tau_variance: NDArray[np.float32]
    """In units of a hit's variance. It is 0 where all hits are on one side, which leaves tau undetermined."""
    degrees_of_freedom: NDArray[np.float32]
    """The number of hits minus the number of fitted parameters."""


def _solve_patterns() -> _PatternTables:
    """Solve the least-squares problem of each missing layer and each combination of sides."""
    tables = _PatternTables(*np.zeros((4, 5, 4, 16), np.float32), *np.zeros((3, 5, 16), np.float32))
    for missing_layer in range(5):
        layers = [layer for layer in range(4) if layer != missing_layer]
        for side_index, sides in enumerate(itertools.product((-1, 1), repeat=len(layers))):
            parameter_count = 3 if len(set(sides)) > 1 else 2
            design_matrix = np.column_stack([np.ones(len(layers)), LAYER_Z[layers], sides])[:, :parameter_count]
            for table, values in zip(tables, [sides, *np.linalg.pinv(design_matrix)], strict=False):
                table[missing_layer, layers, side_index] = values
            tables.volume[missing_layer, side_index] = np.linalg.det(design_matrix.T @ design_matrix) ** -0.5
            tables.tau_variance[missing_layer, side_index] = np.sum(tables.tau[missing_layer, :, side_index] ** 2)
            tables.degrees_of_freedom[missing_layer, side_index] = len(layers) - parameter_count
    return tables


SIDE, X0, STEP, TAU, VOLUME, TAU_VARIANCE, DEGREES_OF_FREEDOM = _solve_patterns()
