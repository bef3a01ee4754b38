"""The test of the events' distribution: each group's batches are compared with its reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.batch import NO_TIME, EventBatch
from tymbal.monitor.calibration import MIN_UNMASKED_EVENT_COUNT, Calibration
from tymbal.monitor.column_drift import UNRESOLVED_TREND_SIGMAS
from tymbal.monitor.detection.changes import ChangeFinder
from tymbal.monitor.detection.diagnosis import AlarmExplainer
from tymbal.monitor.detection.directions import DriftDirections
from tymbal.monitor.detection.evidence import BatchStatistics, EvidenceAccumulator
from tymbal.monitor.detection.feature_tests import FeatureTestSet, fit_feature_tests
from tymbal.monitor.detection.protocol import Finding, GroupMask, Measurement, Step
from tymbal.monitor.detection.share_test import CategoryTest, list_categories
from tymbal.monitor.detection.tolerances import ToleranceFilter
from tymbal.monitor.histograms import compute_histogram
from tymbal.monitor.verdict import Change
from tymbal.monitor.windows import Windows
from tymbal.nplm.samples import subsample_rows

_MIN_BUFFER_LENGTH = 2000
# Indices into the `fill` array, as stored states have them.
_REUSE_COUNT, _PENDING_COUNT, _BUFFERED_COUNT, _FIRST_TICKS, _LAST_TICKS = range(5)
# Indices into the `progress` array: the events tested outside alarms, and the batches in the current alarm.
_HEALTHY_EVENT_COUNT, _ALARM_BATCH_COUNT = range(2)
# The built-in diagnosis is repeated in the first batches of an alarm, and then at this interval.
_FIRST_DIAGNOSIS_COUNT, _DIAGNOSIS_INTERVAL = 3, 32
# The minimum Z at which a column other than the most significant one is diagnosed.
_MIN_SECONDARY_Z = 4.0


class GroupEventTest:
    """The recent events and the evidence of one group. Masks filter its reference too."""

    def __init__(self, calibration: Calibration, group_index: int, mask: GroupMask) -> None:
        """Fit the tests of the group `group_index` of `calibration`, if enough reference events pass `mask`."""
        self._header = header = calibration.header
        self._calibration = calibration
        self._schema = replace(header.schema, features=mask.apply_to_features(header.schema.features))
        self._group_index = group_index
        self._mask = mask
        full_reference = calibration.get_reference(group_index)
        self._reference = mask.filter_events(full_reference)
        self._buffer = np.zeros((max(_MIN_BUFFER_LENGTH, header.batch_size), len(calibration.columns)), np.float32)
        self._ticks = np.full(len(self._buffer), NO_TIME)
        self._progress = np.zeros(2, np.int64)
        self._fill = np.array([0, 0, 0, NO_TIME, NO_TIME])
        self._explainer = AlarmExplainer(calibration, group_index, mask, self._reference, self._fill[:_PENDING_COUNT])
        self.state_arrays = {"recent": self._buffer, "fill": self._fill, "diagnosed": self._explainer.diagnosed_z}
        self.state_arrays |= {"ticks": self._ticks, "progress": self._progress}
        self.finding = Finding()
        self.tested_fraction = 0.0
        """The fraction of the group's events that the masks leave, or 0 if those are too few to test."""
        self._accumulator: EvidenceAccumulator | None = None
        self._category_tests: list[CategoryTest] = []
        self._tolerance_filter = ToleranceFilter(self._schema.features, self._reference)
        self._trend_horizon = 0.0
        if len(self._reference) >= MIN_UNMASKED_EVENT_COUNT:
            centres = calibration.arrays[f"centres.{group_index}"]
            level_tolerance = header.settings.noise_tolerance + mask.hit_fraction
            tests = fit_feature_tests(self._schema.features, self._reference, centres, level_tolerance)
            if header.has_directions:
                parts = [mask.filter_events(part) for part in calibration.split_reference(group_index)]
                parts = [part for part in parts if len(part) >= MIN_UNMASKED_EVENT_COUNT] or [self._reference]
                self._directions = DriftDirections(tests, parts, calibration.column_drift.models[group_index])
                tests = self._adapt_tests()
                self._add_category_tests(parts)
            self._accumulator = EvidenceAccumulator(tests, header.batch_false_alarm_probability)
            self.state_arrays |= self._accumulator.state_arrays
            self.tested_fraction = len(self._reference) / len(full_reference)

    def _adapt_tests(self) -> FeatureTestSet:
        """Return the tests adapted to the reference's drift, its unresolved trend and the regression error."""
        max_offsets = self._calibration.column_drift.max_trend * self._trend_horizon
        # The error of the regression on conditions is modelled as slow drift of two standard errors of the mean.
        model = self._calibration.condition_model
        regression_variances = 4 / len(self._reference) * model.coefficients[self._group_index].any(0) if model else 0
        variances = (max_offsets / UNRESOLVED_TREND_SIGMAS) ** 2 + regression_variances
        return self._directions.adapt_tests(self._tolerance_filter.score_tolerances, variances)

    def _add_category_tests(self, parts: Sequence[Array]) -> None:
        """Add a `CategoryTest` for each categorical column, fitted to the `parts` of `Calibration.split_reference`."""
        for column, feature in enumerate(self._schema.features):
            if len(categories := list_categories(feature, self._reference[:, column])):
                test = CategoryTest(self._calibration, column, categories, [part[:, column] for part in parts])
                self._category_tests.append(test)
                self.state_arrays |= {
                    f"categories.{column}.{k}": array for k, array in test.shares.state_arrays.items()
                }

    @cached_property
    def _change_finder(self) -> ChangeFinder:
        return ChangeFinder(self._schema, self._reference)

    def get_finding(self) -> Finding:
        """Return the combined finding of the features' distributions and of the categorical columns."""
        if not self._category_tests:
            return self.finding
        changed_names = [name for change in self.finding.changes for name in change.features]
        return Finding.combine([*(test.get_finding(changed_names) for test in self._category_tests), self.finding])

    def plan_steps(self, batch: EventBatch, *, flush: bool) -> Iterator[Step]:
        """Yield a step for each test batch that `batch` completes, and one that buffers the remaining events."""
        if not self._accumulator:
            return
        rows = np.flatnonzero(batch.group_indices == self._group_index)
        values, ticks = batch.values[rows], batch.ticks[rows]
        batch_size = self._header.batch_size
        start = 0
        for end in range(batch_size - self._fill[_PENDING_COUNT], len(rows) + 1, batch_size):
            yield Step(int(rows[end - 1]) + 1, -1, partial(self._add_events, values[start:end], ticks[start:end], True))
            start = end
        yield Step(len(batch) + 1, -1, partial(self._add_events, values[start:], ticks[start:], flush))

    def reset(self) -> None:
        """Discard the evidence and the alarms. Pending events remain."""
        self._clear_feature_alarm()
        for test in self._category_tests:
            test.shares.reset(slice(None))

    def _clear_feature_alarm(self) -> None:
        self.finding = Finding()
        self._fill[_REUSE_COUNT] = self._progress[_ALARM_BATCH_COUNT] = 0
        if self._accumulator:
            self._accumulator.reset()

    def inherit_state(self, previous: GroupEventTest) -> None:
        """Copy the pending events from `previous`, this group's test under the old masks, and re-evaluate its alarm."""
        pending_values = self._mask.filter_events(previous._get_latest_events(previous._fill[_PENDING_COUNT]))
        pending_ticks = np.full(len(pending_values), previous._fill[_LAST_TICKS])
        pending_ticks[:1] = previous._fill[_FIRST_TICKS]
        self._add_events(pending_values, pending_ticks, is_complete=False)
        self._progress[_HEALTHY_EVENT_COUNT] = previous._progress[_HEALTHY_EVENT_COUNT]
        for name, array in self.state_arrays.items():
            if name.startswith("categories") and array.shape == np.shape(previous.state_arrays.get(name, ())):
                array[...] = previous.state_arrays[name]
        recent_values = self._mask.filter_events(previous._get_latest_events(len(self._buffer)))
        if previous.finding.tests and self._accumulator and len(recent_values):
            self._update_trend_allowance(self._accumulator)
            self._accumulator.resume_alarm(
                self._tolerance_filter.recentre_events(recent_values), self._explainer.min_changed_z
            )
            masked_names = set(self._mask.masked_columns)
            features = tuple(name for name in previous.finding.features if name not in masked_names)
            changes = tuple(change for change in previous.finding.changes if masked_names.isdisjoint(change.features))
            finding = replace(previous.finding, features=features, changes=changes)
            self.finding = finding if self._accumulator.is_in_alarm else Finding()

    def compute_histograms(self) -> dict[str, dict[str, Any]]:
        """Compute each feature's histograms of the latest `batch_size` events and of the reference."""
        if not len(self._reference):
            return {}
        schema = self._header.schema
        reference = subsample_rows(self._reference, 10_000)
        recent = self._get_latest_events(self._header.batch_size)
        return {
            name: compute_histogram(reference[:, column], recent[:, column], schema.origins.get(name, 0.0))
            for column, name in enumerate(schema.feature_names)
        }

    def _get_latest_events(self, max_count: int) -> Array:
        """Return the last `max_count` buffered events, or all of them if there are fewer."""
        return self._buffer[len(self._buffer) - min(max_count, self._fill[_BUFFERED_COUNT]) :]

    def _add_events(self, values: Array, ticks: Array, is_complete: bool) -> list[Measurement]:
        """Append `values` and `ticks`, at most the rest of the pending batch, and test that batch if `is_complete`."""
        fill = self._fill
        if event_count := len(values):
            self._buffer[:-event_count] = self._buffer[event_count:]
            self._buffer[-event_count:] = values
            self._ticks[:-event_count] = self._ticks[event_count:]
            self._ticks[-event_count:] = ticks
            fill[_FIRST_TICKS] = fill[_FIRST_TICKS] if fill[_PENDING_COUNT] else ticks[0]
            fill[_LAST_TICKS] = ticks[-1]
            fill[_PENDING_COUNT] += event_count
            fill[_BUFFERED_COUNT] = min(fill[_BUFFERED_COUNT] + event_count, len(self._buffer))
        can_test = is_complete and fill[_PENDING_COUNT]
        return [self._test_pending_events(self._accumulator)] if can_test and self._accumulator else []

    def _test_pending_events(self, accumulator: EvidenceAccumulator) -> Measurement:
        """Add the pending events to `accumulator` as one batch, and update `finding`."""
        header = self._header
        event_count, _, first_ticks, last_ticks = self._fill[_PENDING_COUNT:].tolist()
        self._fill[_PENDING_COUNT] = 0
        self._update_trend_allowance(accumulator)
        batch_values = self._get_latest_events(event_count)
        result = accumulator.add_batch(self._tolerance_filter.recentre_events(batch_values))
        for test in self._category_tests:
            test.add_events(batch_values, first_ticks)
        if result.evidence >= 1:
            # The last batch of a run may be too short to classify, so an active alarm uses at least `batch_size`
            # events.
            min_count = header.batch_size if self.finding.tests else 0
            values = self._get_latest_events(max(round(result.effective_event_count), min_count))
            finding = self._explainer.explain_alarm(result.block_z, accumulator.z_thresholds, values, self.finding)
            changes = self._diagnose_changes(result) if header.has_directions else ()
            self.finding = replace(finding, changes=changes, z=float(result.block_z.max()))
        elif self.finding.tests and not accumulator.is_in_alarm:
            self._clear_feature_alarm()
        # The trend horizon is frozen during an alarm, since a growing tolerance would clear the alarm.
        self._progress[_HEALTHY_EVENT_COUNT] += event_count * (not self.finding.tests)
        earlier_event_count = result.effective_event_count - event_count
        lookback_s = earlier_event_count * header.live_s / header.event_counts[self._group_index]
        span_ticks = first_ticks, last_ticks
        return Measurement(self._group_index, span_ticks, result.t, result.z, lookback_s, event_count, result.evidence)

    def _update_trend_allowance(self, accumulator: EvidenceAccumulator) -> None:
        """Refit the tests of `accumulator` if the elapsed data time has changed the trend horizon."""
        header = self._header
        if header.max_rate_trend:
            elapsed_s = self._progress[_HEALTHY_EVENT_COUNT] * header.live_s / header.event_counts[self._group_index]
            if (horizon := header.compute_trend_horizon(elapsed_s)) != self._trend_horizon:
                self._trend_horizon = horizon
                accumulator.tests = self._adapt_tests()

    def _diagnose_changes(self, result: BatchStatistics) -> tuple[Change, ...]:
        """Return the built-in diagnoses of the alarm that `result` raises or confirms."""
        previous_changes = self.finding.changes
        column_z = result.block_z[1:-1]
        sorted_columns = np.argsort(-column_z, kind="stable").tolist()
        min_z = [self._explainer.min_changed_z, *[_MIN_SECONDARY_Z] * (len(sorted_columns) - 1)]
        columns = [column for column, z in zip(sorted_columns, min_z, strict=True) if column_z[column] >= z]
        previous_names = {name for change in previous_changes for name in change.features}
        is_new_column = column_z.max() > 2 * _MIN_SECONDARY_Z and (
            self._schema.feature_names[sorted_columns[0]] not in previous_names
        )
        self._progress[_ALARM_BATCH_COUNT] += 1
        batch_count = self._progress[_ALARM_BATCH_COUNT]
        if batch_count > _FIRST_DIAGNOSIS_COUNT and batch_count % _DIAGNOSIS_INTERVAL and not is_new_column:
            return previous_changes
        values = self._get_latest_events(len(self._buffer))
        ticks = self._ticks[-len(values) :]
        event_count = round(result.effective_event_count)
        changes = self._change_finder.find_changes(values, ticks, columns, float(column_z.max()), event_count)
        # The onset of a long alarm precedes the buffered events, so the earlier estimate is retained.
        onsets = {change.features: change.since_s for change in previous_changes}
        updated_changes = tuple(
            replace(change, since_s=onsets.get(change.features, change.since_s)) for change in changes
        )
        return updated_changes or previous_changes

    def get_latest_batch(self, event_count: int) -> Array:
        """Return a copy of the latest `event_count` events."""
        return self._get_latest_events(event_count).copy()


class EventTest:
    """The `StatisticalTest` of the events of all groups."""

    def __init__(self, calibration: Calibration, masks: Sequence[GroupMask]) -> None:
        """Fit the tests of each group of `calibration`, under its entry of `masks`."""
        self._calibration = calibration
        self.groups = [GroupEventTest(calibration, group_index, mask) for group_index, mask in enumerate(masks)]

    @property
    def state_arrays(self) -> dict[str, Array]:
        return {
            f"{group_index}.{name}": array
            for group_index, group in enumerate(self.groups)
            for name, array in group.state_arrays.items()
        }

    def plan_steps(self, batch: EventBatch, windows: Windows | None, *, flush: bool) -> list[Step]:
        """Return the steps of every group on `batch`; with `flush`, also on incomplete batches. `windows` is unused."""
        return [step for group in self.groups for step in group.plan_steps(batch, flush=flush)]

    def get_finding(self, group_index: int) -> Finding:
        """Return the explanation of the alarm of the group `group_index`, which is empty if it has none."""
        return self.groups[group_index].get_finding()

    def reset(self, group_index: int) -> None:
        """Discard the evidence and the alarm of the group `group_index`."""
        self.groups[group_index].reset()

    def apply_mask(self, group_index: int, mask: GroupMask) -> None:
        """Refit the tests of the group `group_index` to the reference events that pass `mask`."""
        group = GroupEventTest(self._calibration, group_index, mask)
        group.inherit_state(self.groups[group_index])
        self.groups[group_index] = group
