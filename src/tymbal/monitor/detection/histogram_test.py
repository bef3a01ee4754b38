"""The test of histograms. Each is tested independently, so a bad lumisection affects only its own verdict."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.io.histogram_names import NO_KEY
from tymbal.io.histograms import HistogramSeries
from tymbal.monitor.batch import NO_TIME, EventBatch
from tymbal.monitor.calibration import Calibration
from tymbal.monitor.detection.histogram_conditions import add_running_condition
from tymbal.monitor.detection.histogram_diagnosis import diagnose_histogram
from tymbal.monitor.detection.protocol import Finding, GroupMask, Measurement, Step
from tymbal.monitor.histogram_arrays import unpack_arrays
from tymbal.monitor.windows import Windows
from tymbal.stats.histogram_null import HistogramNull
from tymbal.stats.histogram_training import GoodHistograms, find_readable_rows

_TEST_NAMES = ("histogram",)
_MAX_LABEL_COUNT, _MAX_LISTED_BIN_COUNT = 8, 256
_P_VALUE_RANGE = 1e-300, 0.5
# With under this fraction of the usual entries, a histogram passes any test of its shape.
_MIN_ENTRY_FRACTION = 0.01
_MAX_BUFFER_LENGTH, _MAX_BUFFER_VALUE_COUNT = 500, 1_000_000
_BLOCK_VALUE_COUNT = 100_000
# These replace the running condition of a histogram that cannot be tested.
_EMPTY, _UNREADABLE = -1, -2
# The columns of the buffered keys.
_BATCH, _RUN, _LUMI = range(3)
# The rows of the latest plot.
_OBSERVED, _EXPECTED, _IS_DEVIATING = range(3)


class GroupHistogramTest:
    """The null, the latest result and the recent histograms of one histogram name."""

    def __init__(self, calibration: Calibration, group_index: int, get_batch_number: Callable[[], int]) -> None:
        header = calibration.header
        self._group_index = group_index
        self._get_batch_number = get_batch_number
        self._layout = header.schema.histograms[group_index]
        self._null = unpack_arrays(HistogramNull, calibration.arrays, group_index)
        self._threshold_z = -float(special.ndtri(header.batch_false_alarm_probability))
        reference_entries = unpack_arrays(GoodHistograms, calibration.arrays, group_index).contents.sum(axis=1)
        self._typical_entries = float(np.median(reference_entries))
        self._min_entries = min(_MIN_ENTRY_FRACTION * self._typical_entries, reference_entries.min() / 2)
        bin_count = math.prod(self._layout.shape)
        length = min(_MAX_BUFFER_LENGTH, max(_MAX_BUFFER_VALUE_COUNT // header.group_count // bin_count, 10))
        self._recent_contents = np.zeros((length, bin_count))
        self._recent_keys = np.full((length, 3), NO_KEY)
        self._latest_plot = np.zeros((3, bin_count))
        """The latest histogram, its expected contents, and a Boolean mask of the deviating bins."""
        self._latest_plot[_EXPECTED] = self._null.frequencies[0]
        self._tested_count = np.zeros((), np.int64)
        self.is_in_alarm = np.zeros((), np.bool_)
        self.finding = Finding(_TEST_NAMES)
        """The explanation of the latest alarm."""
        self.state_arrays = {
            "contents": self._recent_contents,
            "keys": self._recent_keys,
            "count": self._tested_count,
            "plot": self._latest_plot,
            "alarm": self.is_in_alarm,
        }

    def plan_steps(self, series: HistogramSeries) -> Iterator[Step]:
        """Score `series`, whose `row_indices` are offsets in the batch, and yield a step for each histogram."""
        row_count, bin_count = series.counts.shape
        is_readable = find_readable_rows(series.counts)
        contents = np.where(is_readable[:, None], np.maximum(series.counts, 0), 0)
        is_testable = is_readable & (contents.sum(axis=1) >= self._min_entries)
        t, p_values, conditions = np.zeros(row_count), np.zeros(row_count), np.where(is_readable, _EMPTY, _UNREADABLE)
        testable_rows = np.flatnonzero(is_testable)
        block_length = max(_BLOCK_VALUE_COUNT // bin_count, 1)
        for start in range(0, len(testable_rows), block_length):
            rows = testable_rows[start : start + block_length]
            block = contents[rows].reshape(-1, *self._layout.shape)
            t[rows], p_values[rows], conditions[rows] = self._null.score_histograms(block, series.lumis[rows])
        z = -special.ndtri(p_values.clip(*_P_VALUE_RANGE))
        columns = (array.tolist() for array in (series.row_indices, series.runs, series.lumis, t, z, conditions))
        for row_contents, offset, *values in zip(contents, *columns, strict=True):
            yield Step(offset + 1, -1, partial(self._evaluate_histogram, row_contents, *values))

    def _evaluate_histogram(
        self, contents: Array, run: int, lumi: int, t: float, z: float, condition: int
    ) -> list[Measurement]:
        """Return the measurement of the histogram `contents`. Its `condition` is negative if it could not be tested."""
        details: dict[str, Any] = {
            "run_number": None if run == NO_KEY else run,
            "lumi": None if lumi == NO_KEY else lumi,
            "bins": [],
            "explanation": "",
        }
        self.is_in_alarm[...] = z >= self._threshold_z
        entries = float(contents.sum())
        self._latest_plot[_OBSERVED] = contents
        self._latest_plot[_EXPECTED] = self._null.frequencies[max(condition, 0)] * (entries or 1)
        self._latest_plot[_IS_DEVIATING] = False
        if condition < 0:
            is_empty = condition == _EMPTY
            self.finding = Finding(_TEST_NAMES, faults=("empty" if is_empty else "unreadable",))
            details["explanation"] = (
                f"{entries:g} entries, {self._typical_entries:,.0f} expected"
                if is_empty
                else "a bin holds no valid count"
            )
        else:
            index = self._tested_count % len(self._recent_keys)
            self._recent_contents[index] = contents
            self._recent_keys[index] = self._get_batch_number(), run, lumi
            self._tested_count += 1
            if self.is_in_alarm:
                details |= self._explain_alarm(contents, lumi, condition)
        evidence = z / self._threshold_z
        return [Measurement(self._group_index, (NO_TIME, NO_TIME), t, z, 0, round(entries), evidence, details=details)]

    def _explain_alarm(self, contents: Array, lumi: int, condition: int) -> dict[str, Any]:
        """Diagnose `contents` at `lumi` under `condition`, set `finding`, and return `bins` and `explanation`."""
        diagnosis = diagnose_histogram(self._null, contents.reshape(self._layout.shape), lumi, condition)
        self._latest_plot[_EXPECTED] = diagnosis.expected
        self._latest_plot[_IS_DEVIATING, diagnosis.moved_bins] = True
        deviating_bins = diagnosis.moved_bins[:_MAX_LISTED_BIN_COUNT]
        indices = np.transpose(np.unravel_index(deviating_bins, self._layout.shape)).tolist()
        columns = self._layout.columns
        labels = [
            columns[index[0]] if columns else "_".join(["bin", *map(str, index)])
            for index in indices[:_MAX_LABEL_COUNT]
        ]
        self.finding = Finding(_TEST_NAMES, tuple(labels), tuple(diagnosis.descriptions))
        values = zip(
            indices, contents[deviating_bins].tolist(), diagnosis.expected[deviating_bins].tolist(), strict=True
        )
        return {
            "bins": [
                {"index": index, "observed": observed, "expected": float(f"{expected:.4g}")}
                for index, observed, expected in values
            ],
            "explanation": "; ".join(diagnosis.descriptions.values()),
        }

    def select_recent_histograms(self, first_batch: float, last_batch: float) -> GoodHistograms:
        """Return the buffered histograms whose verdict numbers are from `first_batch` to `last_batch`."""
        batches = self._recent_keys[:, _BATCH]
        rows = np.flatnonzero((batches >= max(first_batch, 0)) & (batches <= last_batch))
        rows = rows[np.argsort(batches[rows])]
        keys = self._recent_keys[rows]
        return GoodHistograms(self._recent_contents[rows], keys[:, _RUN], keys[:, _LUMI], np.zeros_like(rows))

    def compute_histograms(self) -> dict[str, dict[str, Any]]:
        """Return the bin fractions of the latest histogram and of the reference, and a mask of the deviating bins.

        In an alarm, the reference is the most similar good histogram. Axes beyond the second are merged with it.
        """
        shape = self._layout.shape
        shape = shape if len(shape) == 1 else (shape[0], math.prod(shape[1:]))
        observed, expected, is_deviating = self._latest_plot
        total = observed.sum() or expected.sum()
        edges = [(np.arange(bin_count + 1) - 0.5).tolist() for bin_count in shape]
        plot: dict[str, Any] = dict(zip(("edges", "y_edges"), edges, strict=False))
        arrays = {"reference": expected / total, "recent": observed / total, "deviating": is_deviating > 0}
        plot |= {name: array.reshape(shape).tolist() for name, array in arrays.items()}
        return {"bins": plot | {"events": round(observed.sum())}}


class HistogramTest:
    """The `StatisticalTest` of the histograms of all names."""

    def __init__(self, calibration: Calibration, get_batch_number: Callable[[], int]) -> None:
        """Create a test per group of `calibration`. `get_batch_number` returns the number of the next verdict."""
        self._calibration = calibration
        group_count = calibration.header.group_count
        self.groups = [GroupHistogramTest(calibration, index, get_batch_number) for index in range(group_count)]
        self._is_masked = [False] * group_count

    @property
    def state_arrays(self) -> dict[str, Array]:
        return {
            f"histogram.{group_index}.{name}": array
            for group_index, group in enumerate(self.groups)
            for name, array in group.state_arrays.items()
        }

    def plan_steps(self, batch: EventBatch, windows: Windows | None, *, flush: bool) -> list[Step]:
        """Return a step for each histogram of `batch` whose group is not masked."""
        unmasked_series = ((index, series) for index, series in batch.histograms if not self._is_masked[index])
        return [step for index, series in unmasked_series for step in self.groups[index].plan_steps(series)]

    def accept_recent(self, first_batch: int | None, last_batch: int | None) -> Calibration:
        """Return the calibration with the histograms of the verdicts `first_batch` to `last_batch` as a condition."""
        require(
            first_batch is not None,
            "histograms have no times. Give the first batch of the new running condition.",
        )
        bounds = first_batch or 0, math.inf if last_batch is None else last_batch
        histograms_by_group = {
            index: group.select_recent_histograms(*bounds) for index, group in enumerate(self.groups)
        }
        return add_running_condition(self._calibration, histograms_by_group)

    def get_finding(self, group_index: int) -> Finding:
        """Return the result of the latest histogram of the group `group_index`."""
        group = self.groups[group_index]
        return group.finding if group.is_in_alarm else Finding()

    def reset(self, group_index: int) -> None:
        """End the alarm of the group `group_index`."""
        self.groups[group_index].is_in_alarm[...] = False

    def apply_mask(self, group_index: int, mask: GroupMask) -> None:
        """Disable and reset the group `group_index` if `mask.is_group_masked`. Channel masks do not apply."""
        self._is_masked[group_index] = mask.is_group_masked
        if mask.is_group_masked:
            self.reset(group_index)
