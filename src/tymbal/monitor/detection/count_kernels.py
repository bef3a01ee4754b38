"""The compiled loops of `count_test` and `share_test`, and the summary of the alarms that they hold."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numba import njit

from tymbal.core.arrays import Array
from tymbal.monitor.windows import EVENT_TOTAL, HIT_TOTAL

_AVERAGE_LENGTHS = np.array([1, 4, 16, 64, 256])
"""The effective length, in windows, of each exponential moving sum."""
DECAYS = (_AVERAGE_LENGTHS - 1) / (_AVERAGE_LENGTHS + 1)
REFERENCE_COUNT, DISPERSION, TOLERANCE_FACTOR, DEVIANCE_THRESHOLD, IS_TESTED = range(5)
"""The first axis of `model`."""
RATE_RATIO, RECOVERY, EXCESS_STREAK, ALARM_AGE = range(4)
"""The first axis of `alarms`. `RATE_RATIO` is the faulty rate over the reference's, or 0 if there is no alarm."""
# The last axis of `moving_sums`.
_COUNT, _EXPOSURE, _SQUARED_WEIGHTS = range(3)
_RECOVERY_THRESHOLD = 5.0

HISTORY_SHAPE = (4, 4)
"""The shape of the record from which one count's alarm gets its size and onset."""
# Its first rows follow a deficit, an excess, and the latest run of zero counts, each since its onset.
_DEFICIT, _EXCESS, _ZERO_RUN, _SUMMARY = range(4)
_CUSUM, _OBSERVED, _EXPECTED, _ONSET_TICKS = range(4)
# The columns of the row `_SUMMARY`.
_IS_DEAD, _ALARM_DEVIANCE = range(2)
_MIN_HOT_RATIO = 2.0
_MIN_ONSET_RATIO = 1.5
_OUTLIER_DEVIANCE = 16.0


class CountAlarm(NamedTuple):
    """An alarm on one or more counts. `counts` are the observed and the expected count since the onset."""

    kind: str
    counts: tuple[float, float]
    onset_ticks: float
    z: float

    def format_counts(self, unit: str) -> str:
        """Format the observed and the expected count, labelled with `unit`."""
        return f"{self.counts[0]:,.0f} {unit}, {self.counts[1]:,.0f} expected"


def summarise_alarm(alarm: Array, history: Array, dead_fraction: float = 0.0) -> CountAlarm:
    """Summarise one count's `alarm` and `history`. The kind is `dead` below `dead_fraction` of the expected count."""
    is_dead = bool(history[_SUMMARY, _IS_DEAD])
    row = _ZERO_RUN if is_dead else _EXCESS if alarm[RATE_RATIO] > 1 else _DEFICIT
    _, observed, expected, onset_ticks = history[row].tolist()
    kind = "dead" if is_dead or observed < dead_fraction * expected else "rate"
    kind = "hot" if observed > _MIN_HOT_RATIO * expected else kind
    return CountAlarm(kind, (observed, expected), onset_ticks, math.sqrt(history[_SUMMARY, _ALARM_DEVIANCE]))


def merge_alarms(alarms: Mapping[int, CountAlarm]) -> Iterator[tuple[list[int], CountAlarm]]:
    """Group `alarms` by kind and direction, and yield each group's keys and summed alarm, with `dead` first."""
    keys_by_kind: dict[tuple[str, bool], list[int]] = {}
    for key, alarm in alarms.items():
        keys_by_kind.setdefault((alarm.kind, alarm.counts[0] > alarm.counts[1]), []).append(key)
    for (kind, _), keys in sorted(keys_by_kind.items()):
        _, counts, onsets, z_values = zip(*(alarms[key] for key in keys), strict=True)
        observed, expected = np.sum(counts, axis=0).tolist()
        yield keys, CountAlarm(kind, (observed, expected), sorted(onsets)[len(onsets) // 2], max(z_values))


@njit(cache=True)
def compute_deviance(
    count: float, exposure: float, reference_count: float, reference_exposure: float, tolerance_factor: float
) -> float:
    """Compute twice the log likelihood ratio against the hypothesis that two Poisson rates agree.

    The rates are `count / exposure` and `reference_count / reference_exposure`, and may differ by `tolerance_factor`.
    Given the sum of both counts, `count` is binomial.
    """
    if count * reference_exposure > tolerance_factor * reference_count * exposure:
        exposure *= tolerance_factor
    elif count * reference_exposure * tolerance_factor < reference_count * exposure:
        exposure /= tolerance_factor
    else:
        return 0.0
    pooled_rate = (count + reference_count) / (exposure + reference_exposure)
    log_ratio = 0.0
    if count > 0:
        log_ratio += count * math.log(count / (pooled_rate * exposure))
    if reference_count > 0:
        log_ratio += reference_count * math.log(reference_count / (pooled_rate * reference_exposure))
    return max(2 * log_ratio, 0.0)


@njit(cache=True)
def _remove_bursts(
    counts: Array, expected: Array, tolerance_factors: Array, streaks: Array, max_streak: int, burst_counts: Array
) -> None:
    """Move each channel's excess from `counts` to `burst_counts`, unless it has lasted for `max_streak` windows."""
    for channel in range(len(counts)):
        max_mean = tolerance_factors[channel] * expected[channel]
        if counts[channel] > max_mean + 3 * math.sqrt(max_mean) + 3:
            streaks[channel] = min(streaks[channel] + 1, max_streak)
            if streaks[channel] < max_streak:
                burst_counts[channel] = max(burst_counts[channel], counts[channel] - expected[channel])
                counts[channel] = expected[channel]
            else:
                burst_counts[channel] = 0
        else:
            streaks[channel] = max(streaks[channel] - 1, 0)


@njit(cache=True)
def _update_moving_sums(
    count: float,
    exposure: float,
    reference_count: float,
    reference_exposure: float,
    tolerance_factor: float,
    moving_sums: Array,
) -> tuple[float, int]:
    """Add one window's `count` to each row of `moving_sums`, and return the largest deviance and its row."""
    max_deviance, max_row = 0.0, 0
    for row, decay in enumerate(DECAYS):
        sums = moving_sums[row]
        sums[_COUNT] = decay * sums[_COUNT] + count
        sums[_EXPOSURE] = decay * sums[_EXPOSURE] + exposure
        sums[_SQUARED_WEIGHTS] = decay * decay * sums[_SQUARED_WEIGHTS] + exposure
        # A weighted sum of counts is scaled to the Poisson count that has the same relative variance.
        scale = sums[_EXPOSURE] / sums[_SQUARED_WEIGHTS]
        deviance = compute_deviance(
            scale * sums[_COUNT], scale * sums[_EXPOSURE], reference_count, reference_exposure, tolerance_factor
        )
        if deviance > max_deviance:
            max_deviance, max_row = deviance, row
    return max_deviance, max_row


@njit(cache=True)
def _update_history(
    count: float, expected: float, start_ticks: float, tolerance_factor: float, is_in_alarm: bool, history: Array
) -> None:
    """Add one period's `count` to `history`. An onset is the latest time at which the CUSUM of that change was 0."""
    ratio = max(tolerance_factor, _MIN_ONSET_RATIO)
    count_term = count * math.log(ratio)
    for row in range(_SUMMARY):
        if history[row, _CUSUM] <= 0 and (row == _ZERO_RUN or not is_in_alarm):
            history[row, _CUSUM] = history[row, _OBSERVED] = history[row, _EXPECTED] = 0
            history[row, _ONSET_TICKS] = start_ticks
        history[row, _OBSERVED] += count
        history[row, _EXPECTED] += expected
    # Each CUSUM rises where the count is beyond the tolerance.
    history[_DEFICIT, _CUSUM] += expected * math.log(ratio) / ratio - count_term
    history[_EXCESS, _CUSUM] += count_term - expected * math.log(ratio) * ratio
    history[_ZERO_RUN, _CUSUM] = count == 0


@njit(cache=True)
def _is_dead(alarm: Array, history: Array) -> bool:
    """Return whether `alarm` is a deficit, and the current run of zero counts in `history` is significant."""
    zero_run = history[_ZERO_RUN]
    min_expected = min(30.0, 0.4 * history[_DEFICIT, _EXPECTED])
    return bool(0 < alarm[RATE_RATIO] < 1 and zero_run[_CUSUM] > 0 and zero_run[_EXPECTED] >= min_expected)


@njit(cache=True)
def _update_count(
    count: float,
    exposure: float,
    reference_exposure: float,
    start_ticks: float,
    reports_kind: bool,
    model: Array,
    moving_sums: Array,
    alarm: Array,
    history: Array,
) -> tuple[float, bool]:
    """Add one period's `count`, and return its deviance and whether the alarm state changed.

    `moving_sums`, `alarm` and `history` are updated in place. With `reports_kind`, a transition to `dead` is also a
    state change, and an alarm on a nonzero deficit in its first period is deferred by one period.
    """
    reference_count, dispersion, ratio = model[REFERENCE_COUNT], model[DISPERSION], alarm[RATE_RATIO]
    expected = reference_count * (exposure / reference_exposure)
    _update_history(count, expected, start_ticks, model[TOLERANCE_FACTOR], ratio > 0, history)
    if ratio > 0:
        # A CUSUM of the log likelihood ratio of the reference's rate to the faulty rate.
        healthy_count = max(expected, 0.5 * exposure / reference_exposure)
        log_ratio = (healthy_count * (ratio - 1) - count * math.log(ratio)) / dispersion
        alarm[RECOVERY] = max(alarm[RECOVERY] + log_ratio, 0.0)
        if alarm[RECOVERY] > _RECOVERY_THRESHOLD:
            alarm[:] = 0
            history[:] = 0
            return 0.0, True
        was_dead = history[_SUMMARY, _IS_DEAD] > 0
        history[_SUMMARY, _IS_DEAD] = _is_dead(alarm, history)
        return 0.0, reports_kind and not was_dead and history[_SUMMARY, _IS_DEAD] > 0
    deviance, row = _update_moving_sums(
        count, exposure, reference_count, reference_exposure, model[TOLERANCE_FACTOR], moving_sums
    )
    deviance /= dispersion
    if deviance / model[DEVIANCE_THRESHOLD] < 1:
        return deviance, False
    if reports_kind and 0 < count < expected and history[_DEFICIT, _EXPECTED] == expected:
        return 0.99 * model[DEVIANCE_THRESHOLD], False
    sums = moving_sums[row]
    alarm[RATE_RATIO] = (sums[_COUNT] + 0.5) / sums[_EXPOSURE] * reference_exposure / max(reference_count, 0.5)
    alarm[ALARM_AGE] = max(sums[_EXPOSURE] ** 2 / sums[_SQUARED_WEIGHTS], alarm[EXCESS_STREAK])
    moving_sums[:] = 0
    history[_SUMMARY, _IS_DEAD] = _is_dead(alarm, history)
    history[_SUMMARY, _ALARM_DEVIANCE] = deviance
    return deviance, True


@njit(cache=True)
def evaluate_window(
    counts: Array,
    burst_counts: Array,
    exposure: float,
    reference_exposure: float,
    start_ticks: float,
    reports_kind: bool,
    model: Array,
    max_streak: int,
    moving_sums: Array,
    alarms: Array,
    histories: Array,
) -> tuple[Array, Array]:
    """Add one window's `counts`, and update `burst_counts`, `moving_sums`, `alarms` and `histories` in place.

    Exposures are in windows. The first result, of shape (2, group_count), holds the largest deviance of each group
    relative to its threshold, then absolute. The second is a Boolean mask of the groups whose alarm started or ended.
    `reports_kind` applies to the event totals; see `_update_count`.
    """
    maxima = np.zeros((2, len(counts)))
    has_changed = np.zeros(len(counts), np.bool_)
    for group, group_counts in enumerate(counts):
        factors, is_tested = model[TOLERANCE_FACTOR, group], model[IS_TESTED, group]
        expected = model[REFERENCE_COUNT, group] * (exposure / reference_exposure)
        hit_counts = group_counts[:HIT_TOTAL]
        _remove_bursts(hit_counts, expected, factors, alarms[EXCESS_STREAK, group], max_streak, burst_counts[group])
        group_counts[HIT_TOTAL] = (hit_counts * is_tested[:HIT_TOTAL]).sum()
        for column, count in enumerate(group_counts):
            if not is_tested[column]:
                continue
            deviance, is_changed = _update_count(
                count,
                exposure,
                reference_exposure,
                start_ticks,
                reports_kind and column == len(group_counts) + EVENT_TOTAL,
                model[:, group, column],
                moving_sums[group, column],
                alarms[:, group, column],
                histories[group, column],
            )
            has_changed[group] |= is_changed
            evidence = deviance / model[DEVIANCE_THRESHOLD, group, column]
            if evidence > maxima[0, group]:
                maxima[0, group] = evidence
                maxima[1, group] = deviance
    return maxima, has_changed


@njit(cache=True)
def _select_healthy_members(counts: Array, reference_counts: Array, is_candidate: Array) -> Array:
    """Return a Boolean mask of the `is_candidate` members whose `counts` are proportional to `reference_counts`.

    The member with the largest deviance is removed iteratively, until none exceeds `_OUTLIER_DEVIANCE`.
    """
    is_healthy = is_candidate.copy()
    while True:
        total, reference_total = (counts * is_healthy).sum(), (reference_counts * is_healthy).sum()
        worst_member, worst_deviance = -1, _OUTLIER_DEVIANCE
        for member in is_healthy.nonzero()[0]:
            count, exposure = counts[member], reference_counts[member] + 0.5
            deviance = compute_deviance(count, exposure, total - count, reference_total + 1 - exposure, 1.0)
            if deviance > _OUTLIER_DEVIANCE and count == 0:
                # Zero counts are removed first. Otherwise, if most members are dead, the healthy ones are classified as
                # hot.
                deviance = np.inf
            if deviance > worst_deviance:
                worst_member, worst_deviance = int(member), deviance
        if worst_member < 0:
            return is_healthy
        is_healthy[worst_member] = False


@njit(cache=True)
def evaluate_shares(
    counts: Array,
    start_ticks: float,
    model: Array,
    moving_sums: Array,
    alarms: Array,
    histories: Array,
    evidence: Array,
) -> Array:
    """Test each of one period's `counts` against the other members, and return a Boolean mask of alarm changes.

    `model` has a column per member. The remaining arrays have a row per member, and are updated in place.
    """
    reference_counts, is_tested = model[REFERENCE_COUNT], model[IS_TESTED] > 0
    is_healthy = _select_healthy_members(counts, reference_counts, is_tested & (alarms[:, RATE_RATIO] == 0))
    total, reference_total = (counts * is_healthy).sum(), (reference_counts * is_healthy).sum()
    has_changed = np.zeros(len(counts), np.bool_)
    for member, count in enumerate(counts):
        other_count = total - count * is_healthy[member]
        other_reference_count = reference_total - reference_counts[member] * is_healthy[member]
        if is_tested[member] and other_count > 0 and other_reference_count > 0:
            member_model = model[:, member].copy()
            # Include the Poisson variance of `other_count`.
            member_model[DISPERSION] *= 1 + reference_counts[member] / other_reference_count
            exposure = other_count / other_reference_count
            state = moving_sums[member], alarms[member], histories[member]
            deviance, has_changed[member] = _update_count(count, exposure, 1.0, start_ticks, True, member_model, *state)
            evidence[member] = math.sqrt(deviance / model[DEVIANCE_THRESHOLD, member])
    return has_changed
