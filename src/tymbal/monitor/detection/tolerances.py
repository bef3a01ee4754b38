"""The tolerances that a user sets on features."""

from collections.abc import Sequence

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.batch import Feature
from tymbal.monitor.column_drift import ColumnScaler, has_only_integers

# The mapped features respond almost linearly to a shift of up to this many standard deviations.
_LINEAR_RANGE = 0.25


class ToleranceFilter:
    """Splits each tolerance into a dead band of the mapped features and a maximum offset for recentring batches."""

    def __init__(self, features: Sequence[Feature], reference: Array) -> None:
        """Compute the dead band and the maximum offset of each of `features` from one group's `reference` events."""
        tolerances = np.array([feature.tolerance * (feature.statistic == "rank") for feature in features])
        self.score_tolerances = np.zeros(len(features))
        """The dead band of each column, in its standard deviations."""
        self._limits: dict[int, tuple[float, float, bool]] = {}
        for column in np.flatnonzero(tolerances).tolist():
            values = reference[:, [column]]
            scaler = ColumnScaler.fit(values)
            std = float(scaler.std[0])
            # Integer columns are recentred by integer offsets, so their dead band must exceed 0.5.
            is_integer = std > 0 and has_only_integers(values)
            dead_band = min(tolerances[column], max(_LINEAR_RANGE * std, 0.6 * is_integer))
            self.score_tolerances[column] = min(dead_band / std, 2) if std else 0
            if tolerances[column] > dead_band:
                self._limits[column] = float(scaler.mean[0]), tolerances[column] - dead_band, is_integer

    def recentre_events(self, values: Array) -> Array:
        """Return `values`, with each column moved towards the reference's mean by at most its limit."""
        if not self._limits:
            return values
        values = values.copy()
        for column, (reference_mean, limit, is_integer) in self._limits.items():
            offset = np.clip(ColumnScaler.fit(values[:, [column]]).mean[0] - reference_mean, -limit, limit)
            values[:, column] = values[:, column].astype(np.float64) - (np.round(offset) if is_integer else offset)
        return values
