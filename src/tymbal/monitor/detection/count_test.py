"""The test of rates: each channel's hits, and each group's hits and events, in windows of live time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.adapters.base import Adapter
from tymbal.monitor.batch import NO_TIME, TICKS_PER_SECOND, EventBatch
from tymbal.monitor.calibration import Calibration, CalibrationHeader
from tymbal.monitor.detection import count_kernels as kernels
from tymbal.monitor.detection.changes import create_change
from tymbal.monitor.detection.protocol import Finding, GroupMask, Measurement, Step
from tymbal.monitor.detection.window_sums import sum_by_window
from tymbal.monitor.verdict import Change
from tymbal.monitor.windows import EVENT_TOTAL, HIT_TOTAL, Windows, WindowSettings

DEAD_FRACTION = 0.25
"""A channel with less than this fraction of its expected hits is dead."""

DRIFT_SIGMAS = 6
"""A count may change by this many times its relative drift in the reference, beyond its tolerance."""

_MAX_LISTED_CHANNEL_COUNT = 4
_RECENT_WINDOW_COUNT = 8
# Without times, a dead group raises the others' fractions of the rows: by a factor of 2 if there were two equal groups.
_MIN_ROW_FRACTION_TOLERANCE = 1.0


def plan_window_steps(windows: Windows, evaluate: Callable[[Windows, int], Iterable[Measurement]]) -> list[Step]:
    """Return a step for each of `windows`, which calls `evaluate(windows, window_index)`."""
    return [
        Step(offset, index, partial(evaluate, windows, index)) for index, offset in enumerate(windows.event_offsets)
    ]


def get_rate_name(header: CalibrationHeader) -> str:
    """Return the name of a group's event count among the features of a verdict."""
    return "event rate" if header.has_times else "share of events"


def get_rate_tolerance(header: CalibrationHeader) -> float:
    """Return the tolerated relative change of a group's event count."""
    return max(header.settings.rate_tolerance, 0 if header.has_times else _MIN_ROW_FRACTION_TOLERANCE)


def compute_event_fraction(calibration: Calibration, group_index: int, mask: GroupMask) -> float:
    """Compute the fraction of the reference events of the group `group_index` that pass `mask`."""
    reference = calibration.get_reference(group_index)
    return len(mask.filter_events(reference)) / len(reference) if len(reference) else float(not mask.is_group_masked)


class CountTest:
    """The `StatisticalTest` of counts. Its arrays have a row per group and a column per count, as in `Windows`."""

    def __init__(
        self,
        calibration: Calibration,
        window_settings: WindowSettings,
        adapter: Adapter,
        masks: Sequence[GroupMask],
    ) -> None:
        """Set the thresholds from `calibration`. `adapter` provides channel addresses, and `masks` is by group."""
        header, settings = calibration.header, calibration.header.settings
        self._calibration = calibration
        self._adapter = adapter
        self._channels = adapter.channels
        self._window_s = window_settings.window_s
        self._max_streak = window_settings.persistent_window_count
        self._reference_exposure = header.live_s / self._window_s
        self._rate_names = "hit rate", get_rate_name(header)
        self._reference_counts, dispersions, drifts = calibration.count_statistics
        group_count, column_count = shape = self._reference_counts.shape
        channel_count = column_count - 2

        rate_tolerance = get_rate_tolerance(header)
        tolerances = [*[settings.channel_tolerance] * channel_count, settings.noise_tolerance, rate_tolerance]
        tolerance_factors = (1 + np.array(tolerances)) * np.exp(DRIFT_SIGMAS * drifts)
        # By Chernoff's bound, each of two tails has a probability of at most exp(-deviance / 2). The channels together,
        # the hit total and the event total each get a third of the false-alarm rate.
        trial_counts = 3 * 2 * len(kernels.DECAYS) * group_count * np.array([*[channel_count] * channel_count, 1, 1])
        thresholds = np.broadcast_to(2 * np.log(trial_counts / header.window_false_alarm_probability), shape)
        self._model = np.array([self._reference_counts, dispersions, tolerance_factors, thresholds, np.ones(shape)])

        self._moving_sums = np.zeros((*shape, len(kernels.DECAYS), 3))
        self._alarms = np.zeros((4, *shape))
        self._histories = np.zeros((*shape, *kernels.HISTORY_SHAPE))
        self._window_count = np.zeros(1)
        self._conditions = calibration.condition_model
        self._condition_sums = np.zeros((1, 2 * len(header.schema.condition_columns) + 1))
        self._maxima = np.zeros((2, group_count))
        self._burst_counts = np.zeros((group_count, channel_count))
        # The hit counts of all channels, then their exposure in seconds: as a moving sum, and in the latest window.
        self._recent_hits, self._latest_hits = np.zeros((2, group_count * channel_count + 1))
        self.state_arrays = {
            "watches.memory": self._moving_sums,
            "watches.held": self._alarms,
            "counts.histories": self._histories,
            "counts.window_count": self._window_count,
            "counts.condition_sums": self._condition_sums,
            "watches.largest": self._maxima,
            "watches.bursts": self._burst_counts,
            "watches.recent": self._recent_hits,
            "watches.latest": self._latest_hits,
        }
        for group_index, mask in enumerate(masks):
            self.apply_mask(group_index, mask)

    def plan_steps(self, batch: EventBatch, windows: Windows | None, *, flush: bool) -> list[Step]:
        """Return a step for each of `windows`, with the rate factor of the conditions in `batch`. `flush` is unused."""
        rate_factors = np.ones(len(windows.counts) if windows else 0)
        if self._conditions:
            basis = self._conditions.compute_basis(batch.values)
            sums = sum_by_window(basis, np.zeros(len(batch), np.int64), windows, self._condition_sums)[:, 0]
            rate_factors = self._conditions.compute_rate_factors(sums[:, :-1] / np.maximum(sums[:, -1:], 1))
        return plan_window_steps(windows, partial(self._evaluate_window, rate_factors)) if windows else []

    def get_finding(self, group_index: int) -> Finding:
        """Return the channels and rates of the group `group_index` that are in alarm."""
        evidence = math.sqrt(self._maxima[0, group_index])
        if not self._alarms[:, group_index].any():
            return Finding(evidence=evidence)
        is_in_alarm = self._alarms[kernels.RATE_RATIO, group_index] > 0
        channels = tuple(self._channels[group_index][index] for index in is_in_alarm[:HIT_TOTAL].nonzero()[0])
        alarms = {column: self._summarise_alarm(group_index, column) for column in is_in_alarm.nonzero()[0].tolist()}
        rate_names = tuple(self._rate_names[index] for index in is_in_alarm[HIT_TOTAL:].nonzero()[0])
        is_local = bool(self._channels[group_index]) and self._is_fault_local(group_index)
        # The event test may alarm on a hot channel before the excess has persisted for `_max_streak` windows.
        explanations = self._summarise_excesses(group_index) if is_local and not channels else alarms
        return Finding(
            tests=("occupancy",) * bool(channels) + ("rate",) * bool(rate_names),
            features=rate_names,
            channels=channels,
            evidence=evidence,
            is_local=is_local,
            changes=tuple(self._list_changes(group_index, explanations)) if explanations else (),
            z=max((alarm.z for alarm in alarms.values()), default=0.0),
        )

    def reset(self, group_index: int) -> None:
        """Discard the evidence and the alarm of the group `group_index`."""
        self._moving_sums[group_index] = self._alarms[:, group_index] = self._maxima[:, group_index] = 0
        self._histories[group_index] = 0

    def apply_mask(self, group_index: int, mask: GroupMask) -> None:
        """Update the expected counts of the group `group_index` for `mask`, and clear the alarms of masked counts."""
        expected_counts = self._model[kernels.REFERENCE_COUNT, group_index]
        is_tested = self._model[kernels.IS_TESTED, group_index]
        is_tested[:HIT_TOTAL] = ~mask.is_masked & (not mask.is_group_masked)
        expected_counts[HIT_TOTAL] = self._reference_counts[group_index, :HIT_TOTAL] @ ~mask.is_masked
        is_tested[HIT_TOTAL:] = not mask.is_group_masked
        # Without times, an event count is a fraction of the rows, for which `GroupShareTest` is more sensitive.
        is_tested[EVENT_TOTAL] *= self._calibration.has_times or "shares" not in self._calibration.arrays
        event_fraction = compute_event_fraction(self._calibration, group_index, mask)
        expected_counts[EVENT_TOTAL] = self._reference_counts[group_index, EVENT_TOTAL] * event_fraction

        alarms, histories = self._alarms[:, group_index].copy(), self._histories[group_index].copy()
        self.reset(group_index)
        remains_in_alarm = (alarms[kernels.RATE_RATIO] > 0) & (is_tested > 0)
        # An alarm on a total with an expected count of 0 could never clear.
        remains_in_alarm[HIT_TOTAL:] &= expected_counts[HIT_TOTAL:] > 0
        # If every channel in alarm is now masked, the alarms on the totals are cleared too.
        if remains_in_alarm[:HIT_TOTAL].any() or not alarms[kernels.RATE_RATIO, :HIT_TOTAL].any():
            self._alarms[:, group_index] = alarms * remains_in_alarm
            self._histories[group_index] = histories * remains_in_alarm[:, None, None]

    def pop_bursts(self, group_index: int) -> tuple[tuple[int, int, int, int], ...]:
        """Return (*channel, hit_count) for the bursts of the group `group_index` since the previous call."""
        hit_counts = self._burst_counts[group_index]
        channels = self._channels[group_index]
        bursts = tuple((*channels[index], round(hit_counts[index])) for index in hit_counts.nonzero()[0])
        hit_counts[:] = 0
        return bursts

    def compute_occupancy(self) -> dict[str, Array]:
        """Compute `reference_hz` and `recent_hz` without bursts, `alarm` and `masked`, as (groups, channels)."""
        return {
            "reference_hz": self._reference_counts[:, :HIT_TOTAL] / (self._reference_exposure * self._window_s),
            "recent_hz": self._recent_hits[:-1].reshape(self._burst_counts.shape) / (self._recent_hits[-1] or 1),
            "alarm": self._alarms[kernels.RATE_RATIO, :, :HIT_TOTAL] > 0,
            "masked": self._model[kernels.IS_TESTED, :, :HIT_TOTAL] == 0,
        }

    def _summarise_alarm(self, group_index: int, column: int) -> kernels.CountAlarm:
        is_channel = column < len(self._channels[group_index])
        alarm, history = self._alarms[:, group_index, column], self._histories[group_index, column]
        summary = kernels.summarise_alarm(alarm, history, DEAD_FRACTION * is_channel)
        # An excess in a group's total may be common to all groups, so its kind is `rate` instead of `hot`.
        return summary if is_channel or summary.kind != "hot" else summary._replace(kind="rate")

    def _summarise_excesses(self, group_index: int) -> dict[int, kernels.CountAlarm]:
        """Return a `hot` alarm, by column, for each channel of the group `group_index` with an excess streak."""
        counts = self._latest_hits[:-1].reshape(self._burst_counts.shape)[group_index]
        fraction = self._latest_hits[-1] / (self._reference_exposure * self._window_s)
        expected_counts = self._reference_counts[group_index] * fraction
        columns = self._alarms[kernels.EXCESS_STREAK, group_index].nonzero()[0].tolist()
        return {
            column: kernels.CountAlarm("hot", (counts[column], expected_counts[column]), NO_TIME, 0.0)
            for column in columns
        }

    def _list_changes(self, group_index: int, alarms: dict[int, kernels.CountAlarm]) -> Iterator[Change]:
        """Yield a change per kind of channel alarm in `alarms`, keyed by column, or per total if no channel alarms."""
        group_channels = self._channels[group_index]
        channel_alarms = {column: alarm for column, alarm in alarms.items() if column < len(group_channels)}
        for columns, alarm in kernels.merge_alarms(channel_alarms):
            channels = tuple(group_channels[column] for column in columns)
            location = "; ".join(map(self._adapter.describe_channel, channels[:_MAX_LISTED_CHANNEL_COUNT]))
            if len(channels) > _MAX_LISTED_CHANNEL_COUNT:
                location += f"; and {len(channels) - _MAX_LISTED_CHANNEL_COUNT} more channels"
            text = f"{location}: {alarm.format_counts('hits')}"
            yield create_change(alarm.kind, text, alarm.counts, alarm.onset_ticks, channels=channels)
        for column, alarm in () if channel_alarms else alarms.items():
            total_index = column - len(group_channels)
            text = alarm.format_counts(("hits", "events")[total_index])
            yield create_change(alarm.kind, text, alarm.counts, alarm.onset_ticks, (self._rate_names[total_index],))

    def _evaluate_window(self, rate_factors: Array, windows: Windows, window_index: int) -> Iterator[Measurement]:
        """Yield a measurement for each group in which the window starts or ends an alarm."""
        counts = windows.counts[window_index].copy()
        burst_counts = windows.burst_counts[window_index].astype(np.float64)
        model = self._model
        if windows.has_hits:
            self._latest_hits[:] = np.append(counts[:, :HIT_TOTAL], windows.exposure * self._window_s)
            self._recent_hits *= 1 - 1 / _RECENT_WINDOW_COUNT
            self._recent_hits += self._latest_hits
        else:
            model = model.copy()
            model[kernels.IS_TESTED, :, :EVENT_TOTAL] = 0
        header = self._calibration.header
        if header.max_rate_trend:
            # The trend horizon is frozen during an alarm, since a growing tolerance would clear the alarm.
            self._window_count += not self._alarms[kernels.RATE_RATIO].any()
            horizon = header.compute_trend_horizon(self._window_count[0] * self._window_s)
            model = model.copy()
            model[kernels.TOLERANCE_FACTOR, :, EVENT_TOTAL] *= math.exp(header.max_rate_trend * horizon)
        start_ticks, end_ticks = windows.get_span_ticks(window_index)
        self._maxima[:], has_changed = kernels.evaluate_window(
            counts,
            burst_counts,
            windows.exposure * rate_factors[window_index],
            self._reference_exposure,
            float(start_ticks),
            header.has_directions,
            model,
            self._max_streak,
            self._moving_sums,
            self._alarms,
            self._histories,
        )
        self._burst_counts += burst_counts * model[kernels.IS_TESTED, :, :HIT_TOTAL]
        for group_index in has_changed.nonzero()[0].tolist():
            deviance = float(self._maxima[1, group_index])
            age_s = float(self._alarms[kernels.ALARM_AGE, group_index].max()) * self._window_s
            lookback_s = age_s - (end_ticks - start_ticks) / TICKS_PER_SECOND
            yield Measurement(group_index, (start_ticks, end_ticks), deviance, math.sqrt(deviance), lookback_s)

    def _is_fault_local(self, group_index: int) -> bool:
        """Return whether the group `group_index` has dead or hot channels, and no excess in its other channels."""
        model, alarms = self._model[:, group_index], self._alarms[:, group_index, :HIT_TOTAL]
        is_tested = model[kernels.IS_TESTED, :HIT_TOTAL]
        is_dead = (alarms[kernels.RATE_RATIO] > 0) & (alarms[kernels.RATE_RATIO] < DEAD_FRACTION)
        is_faulty = is_dead | (alarms[kernels.EXCESS_STREAK] > 0)
        if not (is_faulty * is_tested).any():
            return False
        max_counts = model[kernels.TOLERANCE_FACTOR, HIT_TOTAL] * model[kernels.REFERENCE_COUNT, :HIT_TOTAL]
        max_counts = max_counts * self._latest_hits[-1] / (self._reference_exposure * self._window_s)
        latest_counts = self._latest_hits[:-1].reshape(self._burst_counts.shape)[group_index]
        return bool((latest_counts - max_counts) @ (is_tested * ~is_faulty) < 0)
