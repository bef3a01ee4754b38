"""The judge, which turns a stream of events and hits into verdicts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require
from tymbal.monitor.acceptance import RecentData
from tymbal.monitor.adapters.base import SourceData
from tymbal.monitor.alarms import AlarmTracker
from tymbal.monitor.batch import NO_TIME, UNKNOWN_GROUP, Channel, EventBatch, GroupLabel
from tymbal.monitor.calibration import Calibration
from tymbal.monitor.detection.count_test import CountTest, plan_window_steps
from tymbal.monitor.detection.duplicate_test import DuplicateTest
from tymbal.monitor.detection.event_test import EventTest
from tymbal.monitor.detection.histogram_test import HistogramTest
from tymbal.monitor.detection.neighbour_test import NeighbourTest
from tymbal.monitor.detection.protocol import Finding, GroupMask, Measurement, StatisticalTest, Step
from tymbal.monitor.detection.share_test import GroupShareTest
from tymbal.monitor.verdict import Change, Verdict
from tymbal.monitor.windows import HIT_TOTAL, Pause, Windows


class Judge:
    """Runs a calibration's statistical tests on a source. The verdicts do not depend on the sizes of its chunks."""

    def __init__(self, calibration: Calibration) -> None:
        """Fit the tests of `calibration`, with no masks and no evidence."""
        self.calibration = calibration
        header = calibration.header
        self.next_batch_number = 0
        self.unknown_group_count = 0
        """Events of groups that the calibration lacks."""
        self.time_reversal_count = 0
        """Time reversals in a table, since this object was created."""
        self.missing_time_count = 0
        """Events without a readable time although the calibration has times, since this object was created."""
        self.pauses: list[tuple[int, float, float]] = []
        """(number of the next verdict, start_s, end_s) of each period without data that ends in the latest `feed`."""
        self.masks: tuple[Channel, ...] = ()
        self.verdict_listener: Callable[[Verdict], None] | None = None
        """Called with each verdict before any later data are tested, so the histograms are those of its time."""
        self.masked_groups: tuple[GroupLabel, ...] = ()
        self.masked_columns: tuple[str, ...] = ()
        self._adapter = header.create_adapter()
        self._conditions = calibration.condition_model
        self._recent_data = RecentData(calibration)
        self._group_masks = [self._build_group_mask(group_index) for group_index in range(header.group_count)]
        self._window_counter = header.create_window_counter()
        self._alarms = AlarmTracker(header)
        self._event_test = EventTest(calibration, self._group_masks)
        self._count_test: CountTest | None = None
        self._tests: list[StatisticalTest] = [self._event_test]
        self._histogram_test: HistogramTest | None = None
        if header.schema.histograms:
            self._histogram_test = HistogramTest(calibration, lambda: self.next_batch_number)
            self._tests.append(self._histogram_test)
        if header.compares_groups:
            self._tests.append(GroupShareTest(calibration, self._group_masks))
        if header.compares_features:
            self._tests.append(NeighbourTest(calibration, self._group_masks))
        if window_settings := header.window_settings:
            self._count_test = CountTest(calibration, window_settings, self._adapter, self._group_masks)
            self._tests += [self._count_test, DuplicateTest(header.group_count, window_settings)]

    @property
    def live_s(self) -> float:
        """The data time so far, without pauses."""
        return self._window_counter.live_s if self._window_counter and self.calibration.has_times else 0.0

    @property
    def latest_time_s(self) -> float | None:
        """The time of the latest event or hit, or None if there is none."""
        return self._window_counter.latest_time_s if self._window_counter and self.calibration.has_times else None

    def feed(self, data: SourceData, source: str = "the source") -> list[Verdict]:
        """Test the next chunk `data`, a pandas or Polars frame or a drift-tube batch, and return the new verdicts.

        `source` names the data in error messages.
        """
        batch = self._adapter.convert(data, source)
        self._count_irregular_events(batch)
        if self._conditions:
            batch = self._conditions.correct_events(batch)
        for group_index, mask in enumerate(self._group_masks):
            # Events of a masked group are retained to advance the live time, but are not tested.
            if mask.find_unaffected_events and not mask.is_group_masked:
                is_kept = (batch.group_indices != group_index) | mask.find_unaffected_events(batch.values)
                batch = batch.select_events(is_kept)
        windows = self._window_counter.add_batch(batch) if self._window_counter else None
        pauses = self._window_counter.pauses if self._window_counter else []
        return self._run_tests(batch, windows, pauses, flush=False)

    def finish(self) -> list[Verdict]:
        """Test the incomplete window and batches, and return their verdicts. `feed` may still be called afterwards."""
        window = self._window_counter.close_window() if self._window_counter else None
        batch = EventBatch.create_empty(len(self.calibration.columns))
        return self._run_tests(batch, window if window and window.exposure else None, [], flush=True)

    def reset(self, group: GroupLabel | None = None) -> None:
        """Discard the evidence and the alarm of `group`, or of all groups."""
        for group_index in range(len(self._group_masks)) if group is None else [self._get_group_index(group)]:
            self._alarms.reset(group_index)
            for test in self._tests:
                test.reset(group_index)

    def is_in_alarm(self, group: GroupLabel) -> bool:
        """Return whether any test has an active alarm on `group`, including a dead group that gets no new verdicts."""
        return any(test.get_finding(self._get_group_index(group)).tests for test in self._tests)

    def set_masks(self, channels: Iterable[Channel]) -> None:
        """Replace the masked channels with `channels`, and clear the alarms that the changed masks account for."""
        masks = tuple(sorted({(int(group), int(row), int(column)) for group, row, column in channels}))
        self._adapter.mask_channels(masks)
        changed_groups = {channel[0] for channel in set(masks) ^ set(self.masks)}
        self.masks = masks
        self._apply_masks(changed_groups)

    def set_table_masks(self, groups: Iterable[GroupLabel], columns: Iterable[str]) -> None:
        """Replace the masked groups with `groups`, and the features masked in all groups with `columns`.

        A masked group gets no verdicts. In the other groups, alarms on unmasked features stay active.
        """
        group_indices = set(map(self._get_group_index, groups))
        names = tuple(sorted(set(columns)))
        features = self.calibration.header.schema.features
        tested_names = [feature.name for feature in features if feature.statistic != "condition"]
        for name in names:
            require(name in tested_names, f"there is no feature {name!r}. Use one of {tested_names}.")
        require(
            not names or any(feature.in_joint_test and feature.name not in names for feature in features),
            "the masks leave no numeric feature to test. Unmask one, or stop the run.",
        )
        changed_groups = group_indices ^ set(map(self._get_group_index, self.masked_groups))
        if names != self.masked_columns:
            changed_groups = set(range(len(self._group_masks)))
        self.masked_groups = tuple(self.calibration.groups[index] for index in sorted(group_indices))
        self.masked_columns = names
        self._apply_masks(changed_groups)

    def accept_recent_data(
        self,
        start_s: float | None = None,
        end_s: float | None = None,
        first_batch: int | None = None,
        last_batch: int | None = None,
    ) -> Calibration:
        """Return a new calibration with a range of recent batches added to its reference. The judge is unchanged.

        The range is from `start_s` to `end_s` in data time, and from the verdict `first_batch` to `last_batch`.
        A bound of None is open.
        """
        if self._histogram_test:
            return self._histogram_test.accept_recent(first_batch, last_batch)
        return self._recent_data.extend_calibration((start_s, end_s), (first_batch, last_batch))

    def _apply_masks(self, changed_groups: set[int]) -> None:
        """Refit the tests of the groups with the indices `changed_groups` to the current masks."""
        for group_index in sorted(changed_groups):
            self._group_masks[group_index] = self._build_group_mask(group_index)
            for test in self._tests:
                test.apply_mask(group_index, self._group_masks[group_index])
            if not self.is_in_alarm(self.calibration.groups[group_index]):
                self._alarms.reset(group_index)
        if changed_groups and self._window_counter:
            # The open window has counts from before the change.
            self._window_counter.close_window()

    def get_tested_fraction(self, group: GroupLabel) -> float:
        """Return the fraction of the events of `group` that pass its masks. At 0, only its counts are tested."""
        group_index = self._get_group_index(group)
        return 1.0 if self._histogram_test else self._event_test.groups[group_index].tested_fraction

    def compute_histograms(self, group: GroupLabel) -> dict[str, dict[str, Any]]:
        """Compute `histograms.compute_histogram` for each feature of `group`."""
        return (self._histogram_test or self._event_test).groups[self._get_group_index(group)].compute_histograms()

    def compute_occupancy(self) -> dict[str, Array] | None:
        """Compute `reference_hz`, `recent_hz`, `alarm` and `masked`, or return None if there are no channels.

        Each array has shape (group_count, *adapter.channel_shape).
        """
        if not (self._count_test and self.calibration.has_channels):
            return None
        occupancy = self._count_test.compute_occupancy()
        return {name: values.reshape(-1, *self._adapter.channel_shape) for name, values in occupancy.items()}

    def state(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return a copy of the judge's state, as the header and arrays that `core.stored.save` takes."""
        findings = [group.finding for group in self._event_test.groups]
        meta = {
            "calibration": self.calibration.identity,
            "batch": self.next_batch_number,
            "strays": self.unknown_group_count,
            "had_hits": bool(self._window_counter and self._window_counter.has_hits),
            "masks": [list(channel) for channel in self.masks],
            "findings": [[list(finding.tests), list(finding.features), list(finding.faults)] for finding in findings],
            "changes": [[finding.z, list(map(asdict, finding.changes))] for finding in findings],
            "table_masks": [list(self.masked_groups), list(self.masked_columns)],
        }
        return meta, {name: array.copy() for name, array in self._collect_state_arrays().items()}

    def restore(self, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        """Restore the state from `meta` and `arrays`, as returned by `state` under the same calibration."""
        require(
            meta["calibration"] == self.calibration.identity,
            "the state belongs to another calibration. Give that one, or start with a new state.",
        )
        self.set_masks(meta["masks"])
        self.set_table_masks(*meta.get("table_masks", ((), ())))
        self.next_batch_number = meta["batch"]
        self.unknown_group_count = meta["strays"]
        if self._window_counter:
            self._window_counter.has_hits = meta["had_hits"]
        groups = self._event_test.groups
        stored_changes = meta.get("changes", [(0.0, ())] * len(groups))
        for group, (tests, features, faults), (z, records) in zip(
            groups, meta["findings"], stored_changes, strict=True
        ):
            changes = TypeAdapter(tuple[Change, ...]).validate_python(records) if records else ()
            group.finding = Finding(tuple(tests), tuple(features), tuple(faults), changes=changes, z=z)
        for name, array in self._collect_state_arrays().items():
            # The state of an earlier release lacks the arrays of later tests.
            array[...] = arrays.get(name, array)

    def _collect_state_arrays(self) -> dict[str, Array]:
        arrays = {**self._adapter.state_arrays, "status": self._alarms.status}
        if self._window_counter:
            arrays |= {f"tally.{name}": array for name, array in self._window_counter.state_arrays.items()}
        return arrays | {name: array for test in self._tests for name, array in test.state_arrays.items()}

    def _get_group_index(self, group: GroupLabel) -> int:
        groups = self.calibration.groups
        if group not in groups:
            raise InputError(f"there is no chamber {group!r}. Use one of {list(groups)}.")
        return groups.index(group)

    def _build_group_mask(self, group_index: int) -> GroupMask:
        """Build the `GroupMask` of the group `group_index` from the masked channels, groups and columns."""
        channels = self._adapter.channels[group_index]
        is_masked = np.array([channel in self._adapter.masked_channels for channel in channels], np.bool_)
        # The channels that the calibration itself masks are already absent from the reference's events.
        added_masks = [channel for channel in self.masks if channel[0] == group_index]
        if self.calibration.groups[group_index] in self.masked_groups:
            return GroupMask(is_masked, lambda values: np.zeros(len(values), np.bool_), is_group_masked=True)
        if not added_masks:
            return GroupMask(is_masked, masked_columns=self.masked_columns)
        hit_counts = self.calibration.count_statistics[0, group_index]
        masked_hit_count = hit_counts[:HIT_TOTAL] @ np.array([channel in added_masks for channel in channels])
        hit_fraction = float(masked_hit_count / max(hit_counts[HIT_TOTAL], 1))
        find_unaffected_events = partial(self._adapter.find_unaffected_events, added_masks)
        return GroupMask(is_masked, find_unaffected_events, hit_fraction, masked_columns=self.masked_columns)

    def _count_irregular_events(self, batch: EventBatch) -> None:
        """Count the events of `batch` that have an unknown group, a missing time, or a decreasing time."""
        self.unknown_group_count += int((batch.group_indices == UNKNOWN_GROUP).sum())
        window_settings = self.calibration.header.window_settings
        # For hits, the decoder counts the time reversals.
        if window_settings and window_settings.has_times and not batch.hits:
            ticks = batch.ticks[batch.ticks != NO_TIME]
            self.time_reversal_count += int((np.diff(ticks) < -window_settings.max_gap_ticks).sum())
            self.missing_time_count += len(batch) - len(ticks)

    def _run_tests(
        self, batch: EventBatch, windows: Windows | None, pauses: list[Pause], *, flush: bool
    ) -> list[Verdict]:
        """Run every test's steps on `batch` and `windows` in data order, and record `pauses` among the verdicts."""
        self.pauses = []
        # The sort is stable, so a pause precedes the window that ends in it.
        steps = [Step(pause.event_offset, pause.window_index, partial(self._record_pause, pause)) for pause in pauses]
        steps += [step for test in self._tests for step in test.plan_steps(batch, windows, flush=flush)]
        steps += plan_window_steps(windows, self._record_window) if windows else []
        steps.sort(key=lambda step: (step.event_offset, step.window_index))
        return [self._build_verdict(measurement) for step in steps for measurement in step.run()]

    def _record_pause(self, pause: Pause) -> list[Measurement]:
        self.pauses.append((self.next_batch_number, pause.start_s, pause.end_s))
        return []

    def _record_window(self, windows: Windows, window_index: int) -> list[Measurement]:
        self._recent_data.add_window(self.next_batch_number, windows, window_index)
        return []

    def _build_verdict(self, measurement: Measurement) -> Verdict:
        if measurement.event_count and not self._histogram_test:
            values = self._event_test.groups[measurement.group_index].get_latest_batch(measurement.event_count)
            self._recent_data.add_batch(self.next_batch_number, measurement, values)
        findings = [test.get_finding(measurement.group_index) for test in self._tests]
        bursts = self._count_test.pop_bursts(measurement.group_index) if self._count_test else ()
        self.next_batch_number += 1
        verdict = self._alarms.build_verdict(self.next_batch_number - 1, measurement, findings, bursts)
        if self.verdict_listener:
            self.verdict_listener(verdict)
        return verdict
