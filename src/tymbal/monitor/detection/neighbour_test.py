"""The test of each group against the other groups, so that a common drift cancels.

It compares the means of three kinds of signals: whether a column repeats its previous value, the column's value, and
whether two correlated columns lie on the same side of their means.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numba import njit
from scipy import special

from tymbal.core.arrays import Array
from tymbal.monitor.batch import EventBatch
from tymbal.monitor.calibration import MIN_UNMASKED_EVENT_COUNT, Calibration
from tymbal.monitor.column_drift import (
    SHORT_VARIANCE,
    SLOW_VARIANCE,
    VARIANCE_TIMES_COUNT,
    ColumnScaler,
    estimate_column_drift,
)
from tymbal.monitor.detection.changes import create_change, describe_correlation, describe_shift
from tymbal.monitor.detection.count_test import plan_window_steps
from tymbal.monitor.detection.directions import ACCEPTED_SIGMAS
from tymbal.monitor.detection.protocol import Finding, GroupMask, Measurement, Step
from tymbal.monitor.detection.window_sums import sum_by_window
from tymbal.monitor.verdict import Change
from tymbal.monitor.windows import Windows
from tymbal.nplm.samples import subsample_rows

_AVERAGE_LENGTHS = np.array([1, 4, 12, 36, 108, 324])
"""The effective length, in windows, of each exponential moving average."""
_DECAYS = (_AVERAGE_LENGTHS - 1) / (_AVERAGE_LENGTHS + 1)
# The first axis of `model`, after the three rows of a drift model.
_REFERENCE_VARIANCE, _TOLERANCE, _IS_TESTED = range(3, 6)
# The last axis of `averages`: weighted sums of 1, the difference, the others' mean, and the squared weights.
_WEIGHT, _DIFFERENCE, _BASELINE, _SQUARED_WEIGHT = range(4)
# The last axis of `alarms`. `_SHIFT` is 0 without an alarm.
_SHIFT, _RECOVERY, _ALARM_Z = range(3)
# The last axis of `onsets`: a CUSUM, and since it was last 0 the sum of differences, the event count and the time.
_CUSUM, _SUM, _COUNT, _ONSET_TICKS = range(4)
_CUSUM_ALLOWANCE = 0.06
_OUTLIER_Z = 4.0
_MIN_EVENT_COUNT = 30
_RECOVERY_THRESHOLD = 4.0
# Groups may follow a common change unequally, with this relative standard deviation.
_RESPONSE_SPREAD = 0.15
# Bernstein's term, which keeps a few extreme scores from giving a large Z.
_SKEWNESS_ALLOWANCE = 1.0
# The test's false-alarm rate, relative to that of the tests of all counts.
_FALSE_ALARM_RATIO = 2.0
_MIN_PAIR_CORRELATION = 0.3
# Repeated values are tested in a column that has at most this fraction of them, as if they had this standard deviation.
_MAX_REPEAT_FRACTION = _REPEAT_STD = 0.3


@njit(cache=True)
def _select_baseline_groups(means: Array, counts: Array, is_usable: Array) -> Array:
    """Return a Boolean mask of the `is_usable` groups whose `means` of `counts` events are not outliers."""
    if not is_usable.any():
        return is_usable
    deviations = np.abs(means - np.median(means[is_usable])) * np.sqrt(counts)
    return np.asarray(is_usable & (deviations < _OUTLIER_Z))


@njit(cache=True)
def _track_onset(difference: float, count: float, start_ticks: float, is_in_alarm: bool, onsets: Array) -> None:
    """Add a window's mean `difference` of `count` events to `onsets`: row 0 for a decrease, row 1 an increase."""
    for row in range(2):
        onset = onsets[row]
        if onset[_CUSUM] <= 0 and not is_in_alarm:
            onset[:] = 0
            onset[_ONSET_TICKS] = start_ticks
        onset[_CUSUM] += count * ((2 * row - 1) * difference - _CUSUM_ALLOWANCE)
        onset[_SUM] += count * difference
        onset[_COUNT] += count


@njit(cache=True)
def _update_averages(
    difference: float, baseline: float, count: float, variance_factor: float, model: Array, averages: Array
) -> tuple[float, float]:
    """Add one window to each row of `averages`, and return the largest Z with that row's mean difference."""
    max_z = shift = 0.0
    for row, decay in enumerate(_DECAYS):
        sums = averages[row]
        sums[_WEIGHT] = decay * sums[_WEIGHT] + count
        sums[_DIFFERENCE] = decay * sums[_DIFFERENCE] + count * difference
        sums[_BASELINE] = decay * sums[_BASELINE] + count * baseline
        sums[_SQUARED_WEIGHT] = decay * decay * sums[_SQUARED_WEIGHT] + count * variance_factor
        effective_count = sums[_WEIGHT] ** 2 / sums[_SQUARED_WEIGHT]
        mean = sums[_DIFFERENCE] / sums[_WEIGHT]
        variance = (1 + _SKEWNESS_ALLOWANCE * abs(mean)) / effective_count + model[_REFERENCE_VARIANCE]
        variance += max(min(model[SHORT_VARIANCE], model[VARIANCE_TIMES_COUNT] / effective_count), model[SLOW_VARIANCE])
        variance += (_RESPONSE_SPREAD * sums[_BASELINE] / sums[_WEIGHT]) ** 2
        z = (abs(mean) - model[_TOLERANCE]) / math.sqrt(variance)
        if z > max_z and effective_count >= _MIN_EVENT_COUNT:
            max_z, shift = z, mean
    return max_z, shift


@njit(cache=True)
def _compare_groups(
    sums: Array, start_ticks: float, z_threshold: float, model: Array, averages: Array, alarms: Array, onsets: Array
) -> tuple[Array, Array]:
    """Add one window's score `sums` from `sum_by_window`, and update `averages`, `alarms` and `onsets`.

    Return each group's largest Z, and whether one of its alarms started or ended.
    """
    counts = sums[:, -1]
    max_z, has_changed = np.zeros(len(sums)), np.zeros(len(sums), np.bool_)
    for column in range(sums.shape[1] - 1):
        is_tested = (model[_IS_TESTED, :, column] > 0) & (counts > 0)
        means = sums[:, column] / np.maximum(counts, 1)
        is_baseline = _select_baseline_groups(means, counts, is_tested & (alarms[:, column, _SHIFT] == 0))
        total_sum, total_count = (sums[:, column] * is_baseline).sum(), (counts * is_baseline).sum()
        baseline_group_count = is_baseline.sum()
        worst_group, worst_z, worst_shift = 0, 0.0, 0.0
        for group in range(len(sums)):
            if not is_tested[group] or baseline_group_count - is_baseline[group] < 2:
                continue
            count, alarm = counts[group], alarms[group, column]
            other_count = total_count - count * is_baseline[group]
            baseline = (total_sum - sums[group, column] * is_baseline[group]) / other_count
            difference, variance_factor = means[group] - baseline, 1 + count / other_count
            _track_onset(difference, count, start_ticks, alarm[_SHIFT] != 0, onsets[group, column])
            if alarm[_SHIFT] != 0:
                # A CUSUM of the log likelihood ratio of no shift to the alarm's shift.
                log_ratio = alarm[_SHIFT] * (alarm[_SHIFT] / 2 - difference) * count / variance_factor
                alarm[_RECOVERY] = max(alarm[_RECOVERY] + log_ratio, 0.0)
                if alarm[_RECOVERY] > _RECOVERY_THRESHOLD:
                    alarm[:] = onsets[group, column] = 0
                    has_changed[group] = True
                continue
            z, shift = _update_averages(
                difference, baseline, count, variance_factor, model[:, group, column], averages[group, column]
            )
            max_z[group] = max(max_z[group], min(z, z_threshold))
            if z > worst_z:
                worst_group, worst_z, worst_shift = group, z, shift
        if worst_z >= z_threshold:
            # The faulty group biases the other groups' averages, so only it alarms, and all averages are reset.
            averages[:, column] = 0
            alarms[worst_group, column, _SHIFT] = 0.7 * worst_shift
            alarms[worst_group, column, _ALARM_Z] = max_z[worst_group] = worst_z
            has_changed[worst_group] = True
    return max_z, has_changed


def compute_neighbour_threshold(calibration: Calibration) -> float:
    """Compute the Z at which `NeighbourTest` alarms under `calibration`."""
    header = calibration.header
    # For each column: one tail of the repeats, and two each of the value and of at most one pair.
    trial_count = 5 * len(_DECAYS) * header.group_count * len(calibration.columns)
    return float(-special.ndtri(_FALSE_ALARM_RATIO * header.window_false_alarm_probability / trial_count))


def _choose_pairs(references: Sequence[Array]) -> Array:
    """Return the index pairs of the most correlated columns in `references`, at most `column_count` pairs."""
    samples = [subsample_rows(reference, 5000) for reference in references]
    scores = np.concatenate([ColumnScaler.fit(sample)(sample) for sample in samples])
    correlations = np.triu(np.abs(scores.T @ scores) / len(scores), 1)
    sorted_indices = np.argsort(-correlations, axis=None, kind="stable")[: len(correlations)]
    return np.column_stack(
        np.divmod(sorted_indices[correlations.ravel()[sorted_indices] > _MIN_PAIR_CORRELATION], len(correlations))
    )


@njit(cache=True)
def _compute_signals(values: Array, group_indices: Array, pairs: Array, means: Array, previous_values: Array) -> Array:
    """Compute each event's signals: a repeat indicator per column, its `values`, and the concordance of `pairs`.

    `means` and `previous_values` have a row per group, and the latter is updated in place.
    """
    column_count = values.shape[1]
    signals = np.zeros((len(values), 2 * column_count + len(pairs)))
    for row, group in enumerate(group_indices):
        if group < 0:
            continue
        for column in range(column_count):
            signals[row, column] = values[row, column] == previous_values[group, column]
            signals[row, column_count + column] = previous_values[group, column] = values[row, column]
        for index in range(len(pairs)):
            first, second = pairs[index, 0], pairs[index, 1]
            product = (values[row, first] - means[group, first]) * (values[row, second] - means[group, second])
            signals[row, 2 * column_count + index] = np.sign(product)
    return signals


class NeighbourTest:
    """The `StatisticalTest` that compares the groups' mean signals in each window. Arrays have a row per group."""

    def __init__(self, calibration: Calibration, masks: Sequence[GroupMask]) -> None:
        """Fit the test to the reference of `calibration`. `masks` has each group's mask."""
        self._calibration = calibration
        group_count, column_count = calibration.header.group_count, len(calibration.columns)
        references = {index: calibration.split_reference(index)[0] for index in calibration.column_drift.models}
        self._pairs = _choose_pairs(list(references.values()))
        self._signal_columns = [*[[column] for column in range(column_count)] * 2, *self._pairs.tolist()]
        self._column_means = np.zeros((group_count, column_count))
        for group_index, events in references.items():
            self._column_means[group_index] = ColumnScaler.fit(events).mean
        signals = {index: self._compute_reference_signals(index, events) for index, events in references.items()}
        self._drift_models = estimate_column_drift(signals, calibration.header.trend_horizon).relative_models
        shape = group_count, len(self._signal_columns)
        self._z_threshold = compute_neighbour_threshold(calibration)
        self._model = np.zeros((6, *shape))
        self._scaler_parameters = np.zeros((4, *shape))
        self._previous_values = np.full((group_count, column_count), np.nan)
        self._open_sums = np.zeros((group_count, shape[1] + 1))
        self._averages = np.zeros((*shape, len(_DECAYS), 4))
        self._alarms = np.zeros((*shape, 3))
        self._onsets = np.zeros((*shape, 2, 4))
        self._max_z = np.zeros(group_count)
        self.state_arrays = {
            "neighbours.previous_values": self._previous_values,
            "neighbours.open_sums": self._open_sums,
            "neighbours.averages": self._averages,
            "neighbours.alarms": self._alarms,
            "neighbours.onsets": self._onsets,
            "neighbours.max_z": self._max_z,
        }
        for group_index, mask in enumerate(masks):
            self.apply_mask(group_index, mask)

    def plan_steps(self, batch: EventBatch, windows: Windows | None, *, flush: bool) -> list[Step]:
        """Sum the scores of `batch`, and return a step for each of `windows`. `flush` is unused."""
        groups = batch.group_indices
        scores = _compute_signals(batch.values, groups, self._pairs, self._column_means, self._previous_values)
        _convert_to_scores(scores, groups, self._scaler_parameters)
        sums = sum_by_window(scores, groups, windows, self._open_sums)
        return plan_window_steps(windows, partial(self._evaluate_window, sums)) if windows else []

    def get_finding(self, group_index: int) -> Finding:
        """Return the signals in which the group `group_index` differs from the others."""
        alarms = self._alarms[group_index]
        evidence = float(self._max_z[group_index]) / self._z_threshold
        if not (signals := alarms[:, _SHIFT].nonzero()[0].tolist()):
            return Finding(evidence=min(evidence, 0.999))
        # `Finding.combine` retains the first change per feature, so the precedence is stuck, shifted, correlation.
        changes = (self._describe_change(group_index, signal) for signal in signals)
        z = float(alarms[:, _ALARM_Z].max())
        return Finding.combine(
            [Finding(("neighbours",), change.features, evidence=evidence, changes=(change,), z=z) for change in changes]
        )

    def reset(self, group_index: int) -> None:
        """Discard the evidence and the alarms of the group `group_index`."""
        for array in (self._averages, self._alarms, self._onsets, self._max_z):
            array[group_index] = 0

    def apply_mask(self, group_index: int, mask: GroupMask) -> None:
        """Refit the scores of the group `group_index` under `mask`, and keep the alarms on unmasked columns."""
        parts = map(mask.filter_events, self._calibration.split_reference(group_index))
        reference_signals, *accepted_parts = (self._compute_reference_signals(group_index, part) for part in parts)
        model = self._model[:, group_index]
        self._open_sums[group_index] = self._averages[group_index] = model[:] = 0
        if group_index in self._drift_models and len(reference_signals) >= MIN_UNMASKED_EVENT_COUNT:
            features = mask.apply_to_features(self._calibration.header.schema.features)
            repeat_slice, value_slice, pair_slice = (
                slice(len(features)),
                slice(len(features), 2 * len(features)),
                slice(2 * len(features), None),
            )
            scaler = ColumnScaler.fit(reference_signals)
            scaler.high[repeat_slice], scaler.std[repeat_slice] = 1, _REPEAT_STD
            self._scaler_parameters[:, group_index] = scaler.low, scaler.high, scaler.mean, scaler.std
            model[:_REFERENCE_VARIANCE] = self._drift_models[group_index]
            model[_REFERENCE_VARIANCE] = (1 + 1 / (len(self._drift_models) - 1)) / len(reference_signals)
            # Two groups may each shift by their tolerance in opposite directions, hence the factor of 2.
            tolerances = np.array([feature.tolerance for feature in features])
            model[_TOLERANCE, value_slice] = 2 * tolerances / scaler.std[value_slice].clip(1e-30)
            model[_TOLERANCE, repeat_slice] = (scaler.mean[repeat_slice] + 0.05) / _REPEAT_STD
            is_tested = np.array([feature.statistic == "rank" and not feature.labels for feature in features])
            model[_IS_TESTED] = [is_tested[columns].all() for columns in self._signal_columns] & (scaler.std > 0)
            model[_IS_TESTED, repeat_slice] *= scaler.mean[repeat_slice] < _MAX_REPEAT_FRACTION
            model[_IS_TESTED, pair_slice] *= ~tolerances[self._pairs].any(1)
            for part in filter(len, accepted_parts):
                accepted_variance = (scaler(part).mean(0) / ACCEPTED_SIGMAS) ** 2 + 1 / len(part)
                model[SLOW_VARIANCE] = np.maximum(model[SLOW_VARIANCE], accepted_variance)
        # Channel masks change the event selection, which can affect any column, so they clear all alarms.
        self._alarms[group_index] *= model[_IS_TESTED, :, None] * (mask.find_unaffected_events is None)

    def _compute_reference_signals(self, group_index: int, events: Array) -> Array:
        previous_values = np.full(self._column_means.shape, np.nan)
        group_indices = np.full(len(events), group_index)
        events = np.require(events, np.float32, ["C", "W"])
        return np.asarray(_compute_signals(events, group_indices, self._pairs, self._column_means, previous_values))

    def _describe_change(self, group_index: int, signal: int) -> Change:
        """Describe the alarm of the group `group_index` on the signal with the index `signal`."""
        schema = self._calibration.header.schema
        names = tuple(schema.feature_names[column] for column in self._signal_columns[signal])
        onset = self._onsets[group_index, signal, int(self._alarms[group_index, signal, _SHIFT] > 0)]
        expected, std = self._scaler_parameters[2:, group_index, signal]
        observed, onset_ticks = expected + std * onset[_SUM] / onset[_COUNT], onset[_ONSET_TICKS]
        if len(names) == 2:
            # Sheppard's formula gives the correlation of normal variables from their concordance.
            observed, expected = np.sin(np.pi / 2 * np.clip([observed, expected], -1, 1))
            return describe_correlation(names, observed, expected, onset_ticks)
        if signal < len(schema.features):
            text = f"{names[0]}: repeats its value in {min(observed, 1):.0%} of events, {expected:.0%} expected"
            return create_change("stuck", text, (observed, expected), onset_ticks, names)
        origin = schema.origins.get(names[0], 0.0)
        return describe_shift(names[0], observed + origin, expected + origin, onset_ticks, " against the other groups")

    def _evaluate_window(self, sums: Array, windows: Windows, window_index: int) -> Iterator[Measurement]:
        """Yield a measurement for each group in which the window starts or ends an alarm."""
        span_ticks = windows.get_span_ticks(window_index)
        state = self._averages, self._alarms, self._onsets
        self._max_z[:], has_changed = _compare_groups(
            sums[window_index], float(span_ticks[0]), self._z_threshold, self._model, *state
        )
        for group_index in has_changed.nonzero()[0].tolist():
            z = float(self._max_z[group_index])
            yield Measurement(group_index, span_ticks, z**2, z, 0.0)


@njit(cache=True)
def _convert_to_scores(signals: Array, group_indices: Array, parameters: Array) -> None:
    """Apply in place to each row of `signals` its group's `ColumnScaler`, whose fields are the rows of `parameters`."""
    for row, group in enumerate(group_indices):
        for column in range(signals.shape[1]):
            signal, std = signals[row, column], parameters[3, group, column]
            clipped_signal = min(max(signal, parameters[0, group, column]), parameters[1, group, column])
            is_valid = std > 0 and not np.isnan(signal)
            signals[row, column] = (clipped_signal - parameters[2, group, column]) / std if is_valid else 0
