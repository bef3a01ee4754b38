"""The acceptance of recent data as a new running condition."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.monitor.batch import NO_TIME, TICKS_PER_SECOND
from tymbal.monitor.calibration import MIN_EVENT_COUNT, Calibration
from tymbal.monitor.detection.protocol import Measurement
from tymbal.monitor.detection.share_test import widen_drifts
from tymbal.monitor.windows import EVENT_TOTAL, Windows

_MAX_RECORD_COUNT = 2000
_MAX_VALUE_COUNT = 4_000_000
_MIN_BATCH_COUNT = 2

type Bounds = tuple[float | None, float | None]
"""The inclusive limits of a range, or None where it is open."""


class _Record(NamedTuple):
    """One group's tested batch of events, or one window's counts of all groups."""

    batch_number: int
    span_ticks: tuple[int, int]
    values: Array
    group_index: int = 0

    def is_in_range(self, time_bounds_s: Bounds, batch_bounds: Bounds) -> bool:
        """Return whether the whole record lies within `time_bounds_s` and `batch_bounds`."""
        start_s, end_s = (ticks / TICKS_PER_SECOND for ticks in self.span_ticks)
        return all(
            (low is None or low <= first) and (high is None or last <= high)
            for first, last, (low, high) in (
                (start_s, end_s, time_bounds_s),
                (self.batch_number, self.batch_number, batch_bounds),
            )
        )


class RecentData:
    """The latest batches and windows of a judge. They are held in memory only, so a restart discards them."""

    def __init__(self, calibration: Calibration) -> None:
        """Create empty buffers for the batches and windows that are tested under `calibration`."""
        self._calibration = calibration
        values_per_batch = calibration.batch_size * max(len(calibration.columns), 1)
        self._batches = deque[_Record](maxlen=min(_MAX_RECORD_COUNT, math.ceil(_MAX_VALUE_COUNT / values_per_batch)))
        self._windows = deque[_Record](maxlen=_MAX_RECORD_COUNT)

    def add_batch(self, batch_number: int, measurement: Measurement, values: Array) -> None:
        """Buffer the events `values` of the verdict `batch_number`, with the group and span of `measurement`."""
        self._batches.append(_Record(batch_number, measurement.span_ticks, values, measurement.group_index))

    def add_window(self, next_batch_number: int, windows: Windows, window_index: int) -> None:
        """Buffer the counts of `windows` at `window_index`, which precede the verdict `next_batch_number`."""
        if windows.exposure == 1:
            span_ticks = windows.get_span_ticks(window_index)
            self._windows.append(_Record(next_batch_number, span_ticks, windows.counts[window_index].copy()))

    def extend_calibration(self, time_bounds_s: Bounds, batch_bounds: Bounds) -> Calibration:
        """Return the calibration with the data within `time_bounds_s` and `batch_bounds` added to its reference."""
        calibration, header = self._calibration, self._calibration.header
        require(header.has_directions, "this calibration is of format 1, which accepts no data. Calibrate again.")
        require(header.has_times or time_bounds_s == (None, None), "the data have no times. Give a range of batches.")
        batches = [record for record in self._batches if record.is_in_range(time_bounds_s, batch_bounds)]
        arrays = dict(calibration.arrays)
        min_count = max(_MIN_BATCH_COUNT * header.batch_size, MIN_EVENT_COUNT)
        accepted_counts = [0] * header.group_count
        for group_index in range(header.group_count):
            batch_values = [record.values for record in batches if record.group_index == group_index]
            if (event_count := sum(map(len, batch_values))) >= min_count:
                arrays[f"reference.{group_index}"] = np.concatenate(
                    [calibration.get_reference(group_index), *batch_values]
                )
                accepted_counts[group_index] = event_count
        require(
            any(accepted_counts),
            f"that range holds under {min_count:,} tested events of each group. {self._describe_buffered_range()}",
        )
        if counts := [record.values for record in self._windows if record.is_in_range(time_bounds_s, batch_bounds)]:
            arrays |= self._accept_counts(np.sum(counts, axis=0), len(counts))
        warnings = header.warnings
        if (min_accepted_count := min(filter(None, accepted_counts))) < np.median(header.event_counts) / 2:
            warning = (
                f"An accepted condition has only {min_accepted_count:,} events in a group, so small changes are missed."
            )
            warnings = (*warnings, warning)
        all_counts = (*header.accepted_counts, tuple(accepted_counts))
        return Calibration.create(replace(header, accepted_counts=all_counts, warnings=warnings), arrays)

    def _describe_buffered_range(self) -> str:
        if not self._batches:
            return "No batch has been tested since the start."
        first, last = self._batches[0], self._batches[-1]
        text = f"Choose a longer one within batches {first.batch_number} to {last.batch_number}"
        if self._calibration.has_times and NO_TIME not in (first.span_ticks[0], last.span_ticks[1]):
            text += f", {first.span_ticks[0] / TICKS_PER_SECOND:.1f} to {last.span_ticks[1] / TICKS_PER_SECOND:.1f} s"
        return f"{text}."

    def _accept_counts(self, counts: Array, window_count: int) -> dict[str, Array]:
        """Return the count tests' arrays, with drifts that tolerate the total `counts` of `window_count` windows.

        A count of 0 does not increase its drift: a dead group or channel must be masked instead.
        """
        calibration, header = self._calibration, self._calibration.header
        totals, dispersions, drifts = calibration.arrays["counts"]
        window_s = header.window_settings.window_s if header.window_settings else 0
        expected_counts = totals * window_count * window_s / header.live_s * (counts.ravel() > 0)
        arrays = {"counts": np.array([totals, dispersions, widen_drifts(drifts, counts.ravel(), expected_counts)])}
        if header.compares_groups:
            totals, dispersions, drifts = calibration.arrays["shares"]
            event_counts = counts[:, EVENT_TOTAL]
            expected_counts = totals * np.median(event_counts / np.maximum(totals, 1)) * (event_counts > 0)
            arrays["shares"] = np.array([totals, dispersions, widen_drifts(drifts, event_counts, expected_counts)])
        return arrays
