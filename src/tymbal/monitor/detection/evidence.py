"""Evidence that accumulates over one group's batches, and the alarm that it raises, holds and clears."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import special

from tymbal.core.arrays import Array
from tymbal.monitor.detection.feature_tests import FeatureTestSet
from tymbal.monitor.detection.quadratic import RIDGE

_AVERAGE_LENGTHS = np.array([1, 3, 9, 27, 81, 243])
"""The effective length, in batches, of each exponential moving average."""
_DECAYS = (_AVERAGE_LENGTHS - 1) / (_AVERAGE_LENGTHS + 1)
_RECOVERY_THRESHOLD = 4.0
# The shift that raises an alarm is partly noise, and is selected for being large.
_SHIFT_SHRINKAGE = 0.5


@dataclass(frozen=True)
class BatchStatistics:
    """The test results after one batch."""

    t: float
    z: float
    """NPLM on the batch alone."""
    evidence: float
    """The largest Z of any moving average and block, divided by its threshold."""
    block_z: Array
    """Each block's Z in that moving average."""
    effective_event_count: float
    """The effective size of that moving average."""


@njit(cache=True)
def _update_averages(sums: Array, event_count: int, averages: Array, weights: Array) -> Array:
    """Add the `sums` of `event_count` events to each row of `averages`, and return the effective sample sizes.

    `weights` holds each average's sum of weights, and its sum of squared weights.
    """
    effective_counts = np.empty(len(averages))
    for row, decay in enumerate(_DECAYS):
        weights[0, row] = decay * weights[0, row] + event_count
        weights[1, row] = decay * decay * weights[1, row] + event_count
        effective_counts[row] = weights[0, row] ** 2 / weights[1, row]
        old_weight = 1 - event_count / weights[0, row]
        new_weight = 1 / weights[0, row]
        for column in range(len(sums)):
            averages[row, column] = old_weight * averages[row, column] + new_weight * sums[column]
    return effective_counts


class EvidenceAccumulator:
    """Tests moving averages of the batches against the reference, so that the reference's error counts once in each.

    An alarm resets the averages, and stays active until the likelihood ratio favours the reference over its shift.
    """

    def __init__(self, tests: FeatureTestSet, false_alarm_probability: float) -> None:
        """Set the thresholds of `tests` so that a healthy batch alarms with at most `false_alarm_probability`."""
        self.tests = tests
        self.z_thresholds = -special.ndtri(false_alarm_probability * tests.false_alarm_fractions / len(_DECAYS))
        feature_count = tests.scales.shape[1]
        product_count = (np.diff(tests.feature_map.group_starts) ** 2).sum()
        self._averages = np.zeros((len(_DECAYS), feature_count + product_count), np.float32)
        self._weights = np.zeros((2, len(_DECAYS)))
        self._alarm_shift = np.zeros(feature_count)
        self._recovery = np.zeros(1)
        self._alarm_event_count = np.zeros(1)
        self.state_arrays: dict[str, Array] = {
            "memory": self._averages,
            "weights": self._weights,
            "shift": self._alarm_shift,
            "recovery": self._recovery,
            "alarm_event_count": self._alarm_event_count,
        }

    @property
    def is_in_alarm(self) -> bool:
        return bool(self._alarm_shift.any())

    def reset(self) -> None:
        """Discard the moving averages and the alarm."""
        for array in self.state_arrays.values():
            array[:] = 0

    def add_batch(self, values: Array) -> BatchStatistics:
        """Add the events `values`, of shape (event_count, feature_count). Evidence of 1 or more raises the alarm."""
        sums = self.tests.feature_map.compute_sums(values)
        event_counts = _update_averages(sums, len(values), self._averages, self._weights)
        # Directly after a reset, as during a strong fault, all averages equal this batch, so only one is tested.
        distinct_count = 1 if self._weights[0, -1] == len(values) else len(_DECAYS)
        t, z = self.tests.compute_statistics(self._averages[:distinct_count], event_counts[:distinct_count])
        ratios = z / self.z_thresholds
        row, block = divmod(int(ratios.argmax()), ratios.shape[1])
        evidence = max(float(ratios[row, block]), 0.0)
        if evidence >= 1:
            self._start_alarm(self._averages[row], event_counts[row], block)
        elif self.is_in_alarm:
            self._update_recovery(self._averages[0], event_counts[0])
        return BatchStatistics(float(t[0, 0]), float(z[0, 0]), evidence, z[row], event_counts[row])

    def resume_alarm(self, values: Array, min_z: float) -> None:
        """Restart the alarm after a mask change if the events `values` still reach `min_z` in any block.

        Level features are not considered: their values include the hits of the channels that are now masked.
        """
        moments = self.tests.compute_moments(values)
        z = self.tests.compute_statistics(moments[None], np.array([len(values)], np.float64))[1, 0]
        z[self.tests.is_level] = 0
        if z.max() >= min_z:
            self._start_alarm(moments, float(len(values)), int(z.argmax()))

    def _start_alarm(self, moments: Array, event_count: float, block: int) -> None:
        """Reset the averages, and store the shift in `block`, computed from the `moments` of `event_count` events."""
        block_slice = slice(*self.tests.feature_map.group_starts[block : block + 2])
        shifts = self.tests.compute_shifts(moments, event_count, event_count)[0]
        self.reset()
        self._alarm_event_count[0] = event_count
        self._alarm_shift[block_slice] = _SHIFT_SHRINKAGE * shifts[block_slice]

    def _update_recovery(self, moments: Array, event_count: float) -> None:
        """Update the recovery CUSUM with the `moments` of `event_count` events, and clear the alarm at its threshold.

        The CUSUM accumulates the log likelihood ratio of no shift to the alarm's shift.
        """
        shifts, variances = self.tests.compute_shifts(moments, event_count, self._alarm_event_count[0])
        direction = self._alarm_shift / (variances + self.tests.scales[RIDGE])
        alarm_projection = direction @ self._alarm_shift
        projection_variance = max(direction**2 @ variances / event_count, 1e-30)
        log_ratio = alarm_projection * (alarm_projection / 2 - direction @ shifts) / projection_variance
        self._recovery[0] = max(self._recovery[0] + log_ratio, 0)
        if self._recovery[0] > _RECOVERY_THRESHOLD:
            self.reset()
