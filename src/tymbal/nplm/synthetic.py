"""Generated drift-tube events: four drift times and an angle, from straight tracks through one chamber."""

import numpy as np

from tymbal.core.arrays import Array

COLUMNS = ("t_1", "t_2", "t_3", "t_4", "theta")
ORIGIN = "Generated drift-like events (five features), not detector data"

_CELL_WIDTH_MM = 42.0
_LAYER_HEIGHT_MM = 13.0
_MAX_DRIFT_TIME_NS = 390.0
_RESOLUTION_NS = 6.0


def generate_drift_events(rng: np.random.Generator, count: int) -> Array:
    """Generate `count` rows of `COLUMNS` from `rng`: times in ns, and the angle from the vertical in degrees."""
    events = np.empty((count, len(COLUMNS)))
    events[:, 4] = rng.normal(0, 15, count).clip(-60, 60)
    position_mm = rng.uniform(0, _CELL_WIDTH_MM, count)
    slope = np.tan(np.radians(events[:, 4]))
    for layer in range(4):
        # Alternate layers are staggered by half a cell.
        position_cells = (position_mm + slope * _LAYER_HEIGHT_MM * layer) / _CELL_WIDTH_MM + layer / 2
        drift_time_ns = _MAX_DRIFT_TIME_NS * 2 * np.abs(position_cells % 1 - 0.5)
        events[:, layer] = drift_time_ns + rng.normal(0, _RESOLUTION_NS, count)
    return events
