"""Tests of counts against each other: each group's events, and the events with each value of a categorical column."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.batch import EventBatch, Feature
from tymbal.monitor.calibration import Calibration
from tymbal.monitor.column_drift import has_only_integers
from tymbal.monitor.detection import count_kernels as kernels
from tymbal.monitor.detection.changes import create_change
from tymbal.monitor.detection.count_test import (
    DRIFT_SIGMAS,
    compute_event_fraction,
    get_rate_name,
    get_rate_tolerance,
    plan_window_steps,
)
from tymbal.monitor.detection.protocol import Finding, GroupMask, Measurement, Step
from tymbal.monitor.overdispersion import estimate_count_overdispersion
from tymbal.monitor.schema import MAX_CATEGORY_COUNT
from tymbal.monitor.windows import EVENT_TOTAL, Windows

_MIN_INTEGER_CATEGORY_COUNT = 3
# The false-alarm rate of each of these tests, relative to that of the tests of all counts, or of all features.
_GROUP_FALSE_ALARM_RATIO, _CATEGORY_FALSE_ALARM_RATIO = 0.5, 0.125
# If its extreme values are this much rarer than its mode, an integer column may be a measurement, such as a count.
_TAPERED_FRACTION = 0.1
# The mean of such a column may drift by this many standard deviations before its tails count as dead or hot.
_TAPERED_DRIFT = 0.6
# With more values than this, such a column is taken to be a measurement, and is not counted.
_MAX_TAPERED_COUNT = 256
_MAX_LISTED_COUNT = 8


class ShareCounts:
    """Tests the count of each member against its share of the counts of the healthy members."""

    def __init__(self, statistics: Array, tolerance_factors: Array | float, false_alarm_probability: float) -> None:
        """Set the thresholds from `statistics`, of shape (3, member_count): reference total, dispersion and drift."""
        totals, dispersions, drifts = statistics
        member_count = len(totals)
        threshold = 2 * math.log(2 * len(kernels.DECAYS) * member_count / false_alarm_probability)
        factors = tolerance_factors * np.exp(DRIFT_SIGMAS * drifts)
        self.model = np.array([totals, dispersions, factors, np.full(member_count, threshold), np.ones(member_count)])
        self._moving_sums = np.zeros((member_count, len(kernels.DECAYS), 3))
        self._alarms = np.zeros((member_count, 4))
        self._histories = np.zeros((member_count, *kernels.HISTORY_SHAPE))
        self.evidence = np.zeros(member_count)
        """Each member's significance, divided by its threshold."""
        self.state_arrays = {
            "moving_sums": self._moving_sums,
            "alarms": self._alarms,
            "histories": self._histories,
            "evidence": self.evidence,
        }

    @property
    def is_in_alarm(self) -> Array:
        return self._alarms[:, kernels.RATE_RATIO] > 0

    def add_counts(self, counts: Array, start_ticks: int) -> Array:
        """Add the `counts` of the period from `start_ticks`, and return a Boolean mask of the changed alarms."""
        state = self._moving_sums, self._alarms, self._histories, self.evidence
        return np.asarray(kernels.evaluate_shares(counts, float(start_ticks), self.model, *state))

    def reset(self, members: int | slice) -> None:
        """Discard the evidence and the alarms of `members`."""
        for array in self.state_arrays.values():
            array[members] = 0

    def summarise_alarm(self, member: int) -> kernels.CountAlarm:
        """Return the kind, size and onset of the alarm of `member`."""
        return kernels.summarise_alarm(self._alarms[member], self._histories[member])


class GroupShareTest:
    """The `StatisticalTest` of each group's events against those of the other groups, in each window."""

    def __init__(self, calibration: Calibration, masks: Sequence[GroupMask]) -> None:
        """Create the test from the `shares` array of `calibration`, and apply each group's entry of `masks`."""
        self._calibration = calibration
        header = calibration.header
        probability = _GROUP_FALSE_ALARM_RATIO * header.window_false_alarm_probability
        self._shares = ShareCounts(calibration.arrays["shares"], 1 + get_rate_tolerance(header), probability)
        self.state_arrays = {f"shares.{name}": array for name, array in self._shares.state_arrays.items()}
        for group_index, mask in enumerate(masks):
            self.apply_mask(group_index, mask)

    def plan_steps(self, batch: EventBatch, windows: Windows | None, *, flush: bool) -> list[Step]:
        """Return a step for each of `windows`. `batch` and `flush` are unused."""
        return plan_window_steps(windows, self._evaluate_window) if windows else []

    def get_finding(self, group_index: int) -> Finding:
        """Return the alarm on the events of the group `group_index`, or only its evidence."""
        evidence = float(self._shares.evidence[group_index])
        if not self._shares.is_in_alarm[group_index]:
            return Finding(evidence=evidence)
        alarm = self._shares.summarise_alarm(group_index)
        names = (get_rate_name(self._calibration.header),)
        change = create_change(alarm.kind, alarm.format_counts("events"), alarm.counts, alarm.onset_ticks, names)
        return Finding(("rate",), names, evidence=evidence, changes=(change,), z=alarm.z)

    def reset(self, group_index: int) -> None:
        """Discard the evidence and the alarm of the group `group_index`."""
        self._shares.reset(group_index)

    def apply_mask(self, group_index: int, mask: GroupMask) -> None:
        """Scale the expected count of the group `group_index` for `mask`, and reset its alarm if that count changes."""
        model = self._shares.model[:, group_index]
        fraction = compute_event_fraction(self._calibration, group_index, mask)
        expected_count = self._calibration.arrays["shares"][0, group_index] * fraction
        if expected_count != model[kernels.REFERENCE_COUNT]:
            self.reset(group_index)
        model[kernels.REFERENCE_COUNT] = expected_count
        model[kernels.IS_TESTED] = fraction > 0

    def _evaluate_window(self, windows: Windows, window_index: int) -> Iterator[Measurement]:
        """Yield a measurement for each group whose alarm starts, ends or changes its kind in the window."""
        span_ticks = windows.get_span_ticks(window_index)
        has_changed = self._shares.add_counts(windows.counts[window_index, :, EVENT_TOTAL].copy(), span_ticks[0])
        for group_index in has_changed.nonzero()[0].tolist():
            z = self.get_finding(group_index).z
            yield Measurement(group_index, span_ticks, z**2, z, 0.0)


def list_categories(feature: Feature, values: Array) -> Array:
    """Return the distinct `values` of a categorical `feature` (labels or few integers), or else an empty array."""
    if feature.statistic != "rank" or feature.tolerance or not has_only_integers(values):
        return np.empty(0)
    categories, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    min_count = 2 if feature.labels else _MIN_INTEGER_CATEGORY_COUNT
    if not min_count <= len(categories) <= min(MAX_CATEGORY_COUNT, len(values) / 5):
        return np.empty(0)
    return np.empty(0) if len(categories) > _MAX_TAPERED_COUNT and _is_tapered(feature, counts) else categories


def _is_tapered(feature: Feature, counts: Array) -> bool:
    """Return whether the `counts` of the ascending values of `feature` fall off towards one end."""
    return not feature.labels and bool(counts[[0, -1]].min() < _TAPERED_FRACTION * counts.max())


class CategoryTest:
    """Counts the values of one categorical column in the batches of one group. The last member is any other value."""

    def __init__(self, calibration: Calibration, column: int, categories: Array, parts: Sequence[Array]) -> None:
        """Fit the frequencies of the `categories` of `column` to `parts`, its values in each reference part."""
        header = calibration.header
        self.column = column
        self._feature = header.schema.features[column]
        self._origin = header.schema.origins.get(self._feature.name, 0.0)
        self._categories = categories
        values = parts[0]
        segments = np.array_split(values, min(max(len(values) // header.batch_size, 1), 1024))
        counts = np.array([self._count_values(segment) for segment in segments])
        totals = counts.sum(0)
        factors = np.full(len(totals), 1 + header.settings.channel_tolerance)
        self._is_tapered = _is_tapered(self._feature, totals[:-1])
        if self._is_tapered:
            distances = np.abs(categories - np.nanmean(values)) / (np.nanstd(values) or 1)
            factors *= np.exp(_TAPERED_DRIFT * np.append(distances, distances.max() + 1).clip(max=10))
        dispersions, drifts = estimate_count_overdispersion(counts)
        for part in parts[1:]:
            drifts = widen_drifts(drifts, self._count_values(part), totals * len(part) / len(values))
        probability = _CATEGORY_FALSE_ALARM_RATIO * header.batch_false_alarm_probability / len(calibration.columns)
        self.shares = ShareCounts(np.array([totals, dispersions, drifts]), factors, probability)

    def add_events(self, values: Array, start_ticks: int) -> None:
        """Count the batch `values`, of shape (event_count, feature_count), which begins at `start_ticks`."""
        self.shares.add_counts(self._count_values(values[:, self.column]), start_ticks)

    def get_finding(self, changed_names: Sequence[str]) -> Finding:
        """Return the finding on dead and hot categories. `changed_names` lists the features already diagnosed."""
        name = self._feature.name
        members = self.shares.is_in_alarm.nonzero()[0].tolist()
        evidence = float(self.shares.evidence.max())
        if not members:
            return Finding(evidence=evidence)
        alarms = {member: self.shares.summarise_alarm(member) for member in members}
        changes = []
        # A shifted or stuck integer measurement also changes its category counts, so those changes are not reported
        # again.
        is_explained = name in changed_names and self._is_tapered
        for kind_members, alarm in () if is_explained else kernels.merge_alarms(alarms):
            labels = ", ".join(map(self._format_label, kind_members[:_MAX_LISTED_COUNT]))
            labels += f" and {len(kind_members) - _MAX_LISTED_COUNT} more" * (len(kind_members) > _MAX_LISTED_COUNT)
            text = f"{name} {labels}: {alarm.format_counts('events')}"
            changes.append(create_change(alarm.kind, text, alarm.counts, alarm.onset_ticks, (name,)))
        z = max(alarm.z for alarm in alarms.values())
        return Finding(("categories",), (name,), evidence=evidence, changes=tuple(changes), z=z)

    def _format_label(self, member: int) -> str:
        if member == len(self._categories):
            return "(new values)"
        value = round(float(self._categories[member]) + self._origin)
        labels = self._feature.labels
        return labels[value] if value < len(labels) and labels else str(value)

    def _count_values(self, values: Array) -> Array:
        values = values[~np.isnan(values)]
        indices = np.searchsorted(self._categories, values)
        indices[self._categories.take(indices, mode="clip") != values] = len(self._categories)
        return np.bincount(indices, minlength=len(self._categories) + 1).astype(np.float64)


def widen_drifts(drifts: Array, counts: Array, expected_counts: Array) -> Array:
    """Return the relative `drifts`, increased where needed so that `counts` are compatible with `expected_counts`."""
    log_ratios = np.abs(np.log((counts + 0.5) / (expected_counts + 0.5)))
    errors = np.sqrt(1 / (np.maximum(counts, expected_counts) + 0.5))
    return np.asarray(np.maximum(drifts, (log_ratios + 2 * errors) * (log_ratios > 3 * errors) / DRIFT_SIGMAS))
