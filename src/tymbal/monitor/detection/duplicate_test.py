"""The test for a readout that sends hits more than once."""

import math
from collections.abc import Iterator

import numpy as np

from tymbal.monitor.batch import EventBatch
from tymbal.monitor.detection.count_test import plan_window_steps
from tymbal.monitor.detection.protocol import Finding, GroupMask, Measurement, Step
from tymbal.monitor.windows import HIT_TOTAL, Windows, WindowSettings

# A window has an excess from this many duplicates, if they are also this fraction of its other hits.
_MIN_DUPLICATE_COUNT = 10
_MIN_DUPLICATE_FRACTION = 0.01
_ALARM_FINDING = Finding(tests=("duplicates",), features=("duplicated hits",))


class DuplicateTest:
    """The `StatisticalTest` of duplicated hits. A healthy readout sends none, so it needs no reference.

    A group's streak rises with each window that has an excess, and falls with each other window that has hits.
    The alarm starts when the streak reaches `persistent_window_count`, and ends when it returns to 0.
    """

    def __init__(self, group_count: int, window_settings: WindowSettings) -> None:
        self._window_settings = window_settings
        self._streaks = np.zeros(group_count, np.int64)
        self._is_in_alarm = np.zeros(group_count, np.bool_)
        self.state_arrays = {"duplicates.streaks": self._streaks, "duplicates.alarms": self._is_in_alarm}

    def plan_steps(self, batch: EventBatch, windows: Windows | None, *, flush: bool) -> list[Step]:
        """Return a step for each of `windows`, or none if there are no duplicates. `batch` and `flush` are unused."""
        if windows and (windows.duplicate_counts.any() or self._streaks.any()):
            return plan_window_steps(windows, self._evaluate_window)
        return []

    def get_finding(self, group_index: int) -> Finding:
        """Return the alarm of the group `group_index`, or an empty finding."""
        return _ALARM_FINDING if self._is_in_alarm[group_index] else Finding()

    def reset(self, group_index: int) -> None:
        """Discard the streak and the alarm of the group `group_index`."""
        self._streaks[group_index] = self._is_in_alarm[group_index] = False

    def apply_mask(self, group_index: int, mask: GroupMask) -> None:
        """Ignore `mask`: duplicated hits are a readout fault, which masking channels does not affect."""

    def _evaluate_window(self, windows: Windows, window_index: int) -> Iterator[Measurement]:
        """Yield a measurement for each group whose alarm starts or ends. Its `t` is the number of duplicates."""
        max_streak = self._window_settings.persistent_window_count
        duplicate_counts = windows.duplicate_counts[window_index]
        hit_counts = windows.counts[window_index, :, HIT_TOTAL]
        has_excess = duplicate_counts >= np.maximum(_MIN_DUPLICATE_FRACTION * hit_counts, _MIN_DUPLICATE_COUNT)
        increments = np.where(has_excess, 1, -1) * (hit_counts > 0)
        self._streaks[:] = (self._streaks + increments).clip(0, max_streak)
        has_changed = self._streaks == np.where(self._is_in_alarm, 0, max_streak)
        self._is_in_alarm ^= has_changed
        span_ticks = windows.get_span_ticks(window_index)
        lookback_s = (max_streak - 1) * self._window_settings.window_s
        for group_index in has_changed.nonzero()[0].tolist():
            duplicate_count = float(duplicate_counts[group_index])
            yield Measurement(group_index, span_ticks, duplicate_count, math.sqrt(duplicate_count), lookback_s)
