"""The extraction of a stored fault example from a run or table with a known fault."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.monitor.adapters.recording import Recording
from tymbal.monitor.calibration import MIN_EVENT_COUNT, CalibrationHeader, FaultExample
from tymbal.monitor.conditions import ConditionModel
from tymbal.monitor.detection.count_test import DEAD_FRACTION
from tymbal.monitor.detection.feature_tests import FeatureTestSet
from tymbal.monitor.windows import HIT_TOTAL, collect_batches
from tymbal.nplm.samples import subsample_rows

_MAX_EVENT_COUNT = 50_000
_MIN_SIGNIFICANT_HIT_COUNT = 30
_MIN_SIGNIFICANT_SCORE = -math.log(1e-3)


def _has_faulty_channels(hit_counts: Array, reference_counts: Array) -> bool:
    """Return whether any channel's `hit_counts` are dead or hot relative to the scaled `reference_counts`.

    Both arrays have shape (group_count, channel_count).
    """
    expected_counts = (reference_counts + 1) * np.median(hit_counts / (reference_counts + 1), axis=1, keepdims=True)
    is_measurable = np.minimum(reference_counts, expected_counts) > _MIN_SIGNIFICANT_HIT_COUNT
    is_dead = (hit_counts < DEAD_FRACTION * expected_counts) & is_measurable
    is_hot = DEAD_FRACTION * hit_counts > expected_counts + _MIN_SIGNIFICANT_HIT_COUNT
    return bool((is_dead | is_hot).any())


def _choose_source_groups(
    group_values: Sequence[Array], feature_tests: Mapping[int, FeatureTestSet], source: str
) -> tuple[int, ...]:
    """Return, for each group, the index of the entry of `group_values` that serves as its fault example.

    A group uses its own events if they differ significantly under `feature_tests`, or if all scores are low. Otherwise
    it uses the group with the highest score. Messages name `source`.
    """
    scores = {
        group_index: tests.score_batch(group_values[group_index])[1]
        for group_index, tests in feature_tests.items()
        if len(group_values[group_index]) >= MIN_EVENT_COUNT
    }
    require(scores, f"{source}: has under {MIN_EVENT_COUNT} events in each of the reference's groups. Give more.")
    best_group = max(scores, key=scores.__getitem__)
    if scores[best_group] < _MIN_SIGNIFICANT_SCORE:
        log.warning("%s: looks like the reference, so this fault will rarely be diagnosed. Give more events.", source)
    is_weak = scores[best_group] < 4 * _MIN_SIGNIFICANT_SCORE
    faulty_groups = [group_index for group_index, score in scores.items() if score > _MIN_SIGNIFICANT_SCORE or is_weak]
    return tuple(index if index in faulty_groups else best_group for index in range(len(group_values)))


def learn_example(
    fault: str,
    recording: Recording,
    header: CalibrationHeader,
    feature_tests: Mapping[int, FeatureTestSet],
    reference_counts: Array,
    conditions: ConditionModel | None,
) -> tuple[FaultExample, dict[int, Array]]:
    """Read the `recording` of `fault`, and return its example and the events of each of its source groups.

    `feature_tests` are by group index. `reference_counts` are the reference's counts, as `collect_batches` gives them.
    `conditions` is the model that corrects the events for their running conditions, if there is one.
    """
    counter = header.create_window_counter() if header.has_channels and recording.has_channels else None
    events, counts = collect_batches(recording.read_batches(header.create_adapter()), counter)
    events = conditions.correct_events(events) if conditions else events
    is_local = bool(counter) and _has_faulty_channels(
        counts.sum(0)[:, :HIT_TOTAL], reference_counts.sum(0)[:, :HIT_TOTAL]
    )
    group_values = [events.select_group_values(group_index) for group_index in range(header.group_count)]
    source_groups = _choose_source_groups(group_values, feature_tests, recording.name)
    values_by_group = {
        index: subsample_rows(group_values[index], _MAX_EVENT_COUNT) for index in sorted(set(source_groups))
    }
    return FaultExample(fault, source_groups, is_local), values_by_group
