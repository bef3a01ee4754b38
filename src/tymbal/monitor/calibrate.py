"""Calibration on good runs or tables, and on examples of known faults."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.progress import log
from tymbal.io.frames import find_column
from tymbal.monitor.adapters.base import AdapterSettings
from tymbal.monitor.adapters.recording import CalibrationInput, Recording
from tymbal.monitor.adapters.registry import ADAPTER_TYPES, select_adapter_name
from tymbal.monitor.batch import NO_TIME, EventBatch
from tymbal.monitor.calibration import MIN_EVENT_COUNT, Calibration, CalibrationHeader
from tymbal.monitor.column_drift import SLOW_VARIANCE, extrapolate_trend, fit_trend
from tymbal.monitor.conditions import ConditionModel
from tymbal.monitor.detection.count_test import DRIFT_SIGMAS
from tymbal.monitor.detection.feature_tests import FeatureTestSet, fit_feature_tests, split_centres
from tymbal.monitor.examples import learn_example
from tymbal.monitor.overdispersion import are_groups_interleaved, estimate_count_overdispersion
from tymbal.monitor.schema import Schema
from tymbal.monitor.sensitivity import limit_false_alarm_rate
from tymbal.monitor.settings import CalibrationSettings
from tymbal.monitor.windows import EVENT_TOTAL, WindowCounter, WindowSettings, collect_batches
from tymbal.nplm.diagnosis import UNKNOWN

_MAX_REFERENCE_EVENT_COUNT = 400_000
_SEGMENT_EVENT_COUNT = 10_000
_WINDOW_ESTIMATE_EVENT_COUNT = 20_000
_BATCH_SIZES_BY_MIN_EVENT_COUNT = {2000: 500, 700: 250, 300: 100, 0: 50}
_MIN_FALSE_ALARM_BATCHES = 100
# A relative drift of this size doubles the tolerated change of a rate.
_LARGE_RATE_DRIFT = 0.12
_TREND_SEGMENT_COUNT = 16
_DEFAULT_SETTINGS, _DEFAULT_ADAPTER_SETTINGS = CalibrationSettings(), AdapterSettings()


def _require_min_event_count(event_count: int, source: str) -> None:
    require(
        event_count >= MIN_EVENT_COUNT,
        f"{source}: has {event_count} events to compare with, too few for any false-alarm rate. "
        f"Give at least {MIN_EVENT_COUNT}, and thousands if you can.",
    )


def _estimate_window_settings(
    batches: Iterator[EventBatch], schema: Schema, recording: Recording
) -> tuple[WindowSettings | None, Iterable[EventBatch]]:
    """Return the window settings of the reference, if it has counts to test, and all of its `batches`.

    A raw run may exceed the available memory, so the estimate uses only its first batches.
    """
    first_batches = []
    event_count = 0
    for batch in batches:
        first_batches.append(batch)
        event_count += len(batch)
        if batch.hits and event_count >= _WINDOW_ESTIMATE_EVENT_COUNT:
            break
    _require_min_event_count(event_count, recording.name)
    events = EventBatch.concatenate(first_batches)
    if recording.has_channels:
        channel_indices = np.concatenate([batch.hits.channel_indices for batch in first_batches if batch.hits])
        return WindowSettings.estimate_from_times(events, channel_indices), itertools.chain(first_batches, batches)
    if schema.time_column:
        return WindowSettings.estimate_from_times(events, np.empty(0, np.int64)), [events]
    if len(schema.groups) > 1:
        if are_groups_interleaved(events.group_indices):
            return WindowSettings.estimate_from_rows(events), [events]
        log.warning(
            "%s: has no time column, and its groups are not interleaved, so a dead one will not alarm.", recording.name
        )
    return None, [events]


def _assign_tolerances(schema: Schema, tolerances: Mapping[str, float], source: str) -> Schema:
    """Return `schema` with `tolerances`, keyed by feature name, set on its features. Errors name `source`."""
    names = [feature.name for feature in schema.features if feature.statistic == "rank" and not feature.labels]
    tolerances_by_name = {
        find_column(name, names, f"--tolerance, among the features of {source}"): tolerances[name]
        for name in tolerances
    }
    features = tuple(
        replace(feature, tolerance=tolerances_by_name.get(feature.name, 0.0)) for feature in schema.features
    )
    return replace(schema, features=features)


def _read_reference(
    recording: Recording, settings: CalibrationSettings, adapter_settings: AdapterSettings
) -> tuple[CalibrationHeader, EventBatch, Array]:
    """Return the header without examples and warnings, the events of `recording`, and its counts in each window."""
    schema = _assign_tolerances(recording.infer_schema(settings), settings.tolerances or {}, recording.name)
    require(
        schema.time_column or not settings.hours,
        f"{recording.name}: has no times. Give --false-alarm-batches, not hours, or name the --time-column.",
    )
    adapter_name = select_adapter_name(schema.feature_names)
    adapter = ADAPTER_TYPES[adapter_name](schema, adapter_settings, recording.has_channels)
    window_settings, batches = _estimate_window_settings(recording.read_batches(adapter), schema, recording)
    group_count = len(schema.groups)
    counter = WindowCounter(window_settings, group_count, len(adapter.channels[0])) if window_settings else None
    events, counts = collect_batches(batches, counter)
    event_counts = np.bincount(events.group_indices + 1, minlength=group_count + 1)[1:]
    _require_min_event_count(int(event_counts.max()), recording.name)
    median_count = np.median(event_counts[event_counts >= MIN_EVENT_COUNT])
    batch_sizes = (size for min_count, size in _BATCH_SIZES_BY_MIN_EVENT_COUNT.items() if median_count >= min_count)
    header = CalibrationHeader(
        settings=settings,
        batch_size=settings.batch_size or next(batch_sizes),
        schema=schema,
        adapter_name=adapter_name,
        adapter_settings=adapter_settings,
        has_channels=recording.has_channels,
        event_counts=tuple(event_counts.tolist()),
        window_settings=window_settings,
        live_s=counter.live_s if counter else 0.0,
        examples=(),
        instructions={},
        min_false_alarm_batches=_MIN_FALSE_ALARM_BATCHES,
        has_directions=True,
    )
    return header, events, counts


def _subsample_segments(values: Array) -> Array:
    """Subsample the rows of `values` in evenly spaced contiguous segments, which preserve time correlations."""
    stride = math.ceil(len(values) / _MAX_REFERENCE_EVENT_COUNT)
    return values.compress(np.arange(len(values)) // _SEGMENT_EVENT_COUNT % stride == 0, axis=0)


def _list_warnings(calibration: Calibration, feature_tests: Mapping[int, FeatureTestSet]) -> Iterator[str]:
    """Yield a warning for each limitation of `calibration`. `feature_tests` is keyed by group index."""
    header = calibration.header
    untested_groups = [label for index, label in enumerate(header.schema.groups) if index not in feature_tests]
    if untested_groups:
        yield (
            f"Groups {untested_groups} have under {MIN_EVENT_COUNT} events in the reference, so their events are not "
            "tested."
        )
    if header.is_at_false_alarm_floor:
        yield (
            f"{header.false_alarm_hours:g} hours of these data hold under {header.min_false_alarm_batches} batches, so "
            f"the false-alarm rate is set to its floor: {header.false_alarm_description}. "
            "--false-alarm-batches sets another."
        )
    drifting_names = list(dict.fromkeys(name for tests in feature_tests.values() for name in tests.drifting_names))
    if header.window_settings and calibration.count_statistics[2, :, EVENT_TOTAL].max() > _LARGE_RATE_DRIFT:
        drifting_names.append("the event rate")
    is_widened = np.any([model[SLOW_VARIANCE] for model in calibration.column_drift.models.values()], axis=0)
    widened_features = itertools.compress(header.schema.features, is_widened)
    widened_names = [feature.name for feature in widened_features if feature.statistic == "rank"]
    if names := ", ".join(name for name in widened_names if name not in drifting_names):
        log.info("The reference may vary in time in %s, so tests of the mean are less sensitive there.", names)
    if drifting_names:
        yield (
            f"The reference varies in time by more than chance, in {', '.join(drifting_names)}. Changes of that size "
            "and kind will not alarm. Check that all of it is good data, in the order in which it was taken."
        )


def _fit_groups(header: CalibrationHeader, events: EventBatch) -> tuple[dict[int, FeatureTestSet], dict[str, Array]]:
    """Fit the feature tests of each group with `MIN_EVENT_COUNT` or more `events`.

    Return the tests by group index, and the `reference` and `centres` arrays that the calibration stores.
    """
    feature_tests = {}
    arrays: dict[str, Array] = {}
    for index, event_count in enumerate(header.event_counts):
        if event_count >= MIN_EVENT_COUNT:
            reference, centres = split_centres(
                _subsample_segments(events.select_group_values(index)), header.settings.seed
            )
            arrays |= {f"reference.{index}": reference, f"centres.{index}": centres}
            tolerance = header.settings.noise_tolerance
            feature_tests[index] = fit_feature_tests(header.schema.features, reference, centres, tolerance)
    return feature_tests, arrays


def _fit_counts(header: CalibrationHeader, counts: Array, rate_factors: Array) -> tuple[dict[str, Array], float]:
    """Return the arrays of the count tests, and the upper limit on the relative trend of the event rate.

    `counts` is the output of `collect_batches`. `rate_factors` holds, for each complete window, the relative event rate
    that the condition model predicts.
    """
    complete_counts = counts[:-1] / rate_factors[:, None, None]
    dispersions, drifts = estimate_count_overdispersion(complete_counts.reshape(len(rate_factors), counts[0].size))
    event_counts = complete_counts[:, :, EVENT_TOTAL]
    totals = event_counts.sum(1)
    max_trend = 1.0
    if header.has_times and len(totals) >= _TREND_SEGMENT_COUNT:
        segments = np.array_split(totals, _TREND_SEGMENT_COUNT)
        relative_rates = np.array([[segment.mean() / totals.mean()] for segment in segments])
        change, error = fit_trend(relative_rates, np.array([len(segment) for segment in segments]) * totals.mean())
        max_trend = min(float(change[0] + 3 * error[0]), max_trend)
        if header.trend_horizon:
            rate_drifts = drifts.reshape(header.group_count, -1)[:, EVENT_TOTAL]
            trend_drift = extrapolate_trend(change, error, header.trend_horizon) / DRIFT_SIGMAS
            np.maximum(rate_drifts, trend_drift, out=rate_drifts)
    arrays = {"counts": np.array([counts.sum(0).ravel(), dispersions, drifts])}
    if header.compares_groups:
        shares = event_counts * (totals.sum() / max(len(totals), 1) / np.maximum(totals, 1))[:, None]
        arrays["shares"] = np.array([counts[:, :, EVENT_TOTAL].sum(0), *estimate_count_overdispersion(shares)])
    return arrays, max_trend


def calibrate(
    reference: Sequence[CalibrationInput],
    faults: Mapping[str, Sequence[CalibrationInput]] | None = None,
    settings: CalibrationSettings = _DEFAULT_SETTINGS,
    instructions: Mapping[str, str] | None = None,
    adapter_settings: AdapterSettings = _DEFAULT_ADAPTER_SETTINGS,
) -> Calibration:
    """Calibrate on the good data `reference`, in the order in which they were taken.

    Each entry is a file, directory or pipe, a pandas or Polars frame, or a batch of a drift-tube pipeline.
    `faults` maps the name of each known fault to its examples, one per strength, and `instructions` maps it to advice
    for the shift crew. `settings` sets the thresholds and column roles, and `adapter_settings` the reconstruction.
    """
    faults = faults or {}
    instructions = dict(instructions or {})
    for fault in faults:
        require(fault.strip().casefold() not in ("", UNKNOWN), f"a fault is named '{fault}'. Give it another name.")
    for fault in instructions:
        require(fault in (*faults, UNKNOWN), f"an instruction is for '{fault}'. Use one of {[*faults, UNKNOWN]}.")
    recording = Recording(reference, "the reference", adapter_settings, settings.time_column, settings.time_format)
    header, events, counts = _read_reference(recording, settings, adapter_settings)
    conditions = ConditionModel.fit(header.schema, events) if header.schema.condition_columns else None
    rate_factors = np.ones(max(len(counts) - 1, 0))
    if conditions and header.has_times and len(rate_factors) >= _TREND_SEGMENT_COUNT:
        counted_events = events.select_events((events.group_indices >= 0) & (events.ticks != NO_TIME))
        conditions, rate_factors = conditions.fit_rate(counted_events, counts[:-1, :, EVENT_TOTAL].sum(1))
    feature_tests, arrays = _fit_groups(header, conditions.correct_events(events) if conditions else events)
    count_arrays, max_rate_trend = _fit_counts(header, counts, rate_factors) if header.window_settings else ({}, 0.0)
    arrays |= count_arrays | (conditions.to_arrays() if conditions else {})
    initial_calibration = Calibration.create(header, arrays)
    header, rate_warnings = limit_false_alarm_rate(initial_calibration, max_rate_trend, recording.name)

    examples = []
    for example_index, (fault, item) in enumerate((fault, item) for fault, items in faults.items() for item in items):
        name = f"the example of '{fault}'"
        fault_recording = Recording(
            [item], name, adapter_settings, header.schema.time_column, header.schema.time_format
        )
        example, values_by_group = learn_example(fault, fault_recording, header, feature_tests, counts, conditions)
        arrays |= {f"example.{example_index}.{index}": values for index, values in values_by_group.items()}
        examples.append(example)

    warnings = (*rate_warnings, *_list_warnings(initial_calibration, feature_tests))
    for warning in warnings:
        log.warning("%s: %s", recording.name, warning)
    return Calibration.create(
        replace(header, examples=tuple(examples), instructions=instructions, warnings=warnings), arrays
    )
