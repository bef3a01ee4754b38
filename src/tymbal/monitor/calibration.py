"""The calibration: the monitor's settings, schema and reference arrays, and their file format."""

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, TypeAdapter

from tymbal.core import stored
from tymbal.core.arrays import Array
from tymbal.core.errors import require, translate_read_errors
from tymbal.monitor.adapters.base import Adapter, AdapterSettings
from tymbal.monitor.adapters.decoder import StreamDecoder
from tymbal.monitor.adapters.drift_tubes import declare_features, have_same_geometry
from tymbal.monitor.adapters.registry import ADAPTER_TYPES, select_adapter_name
from tymbal.monitor.batch import TICKS_PER_SECOND, GroupLabel
from tymbal.monitor.column_drift import MAX_TREND_HORIZON, MIN_COMPARED_GROUP_COUNT, ColumnDrift, estimate_column_drift
from tymbal.monitor.conditions import ARRAY_NAMES, ConditionModel
from tymbal.monitor.histogram_arrays import find_damaged_arrays
from tymbal.monitor.schema import Schema
from tymbal.monitor.settings import DEFAULT_FALSE_ALARM_BATCHES, DEFAULT_FALSE_ALARM_HOURS, CalibrationSettings
from tymbal.monitor.windows import WindowCounter, WindowSettings

MIN_EVENT_COUNT = 50
"""A group's events are tested if the reference has this many."""
MIN_UNMASKED_EVENT_COUNT = MIN_EVENT_COUNT // 2
"""The number of events that a reference or example must keep, once centres and masked events are removed."""
MAX_CENTRE_COUNT = 128

_KIND, _VERSION = "calibration", 2
# The stated rate is an upper limit, and the null distributions are approximate.
_SAFETY_FACTOR = 0.5
_COUNT_TEST_FRACTION = 0.2
_MAX_FALSE_ALARM_PROBABILITY = 0.1
_MAX_PENDING_VALUE_COUNT = 30_000_000
# A trend that a shorter reference cannot exclude is extrapolated as if the reference had lasted this long.
_MIN_TREND_TIME_SCALE_S = 1800.0


@dataclass(frozen=True)
class FaultExample:
    """A known fault at one strength."""

    name: str
    source_groups: Annotated[tuple[int, ...], Field(alias="donors")]
    """For each group, the index of the group whose events represent the fault there."""
    is_local: Annotated[bool, Field(alias="local")]
    """Whether the example has dead or hot channels."""


@dataclass(frozen=True)
class CalibrationHeader:
    """A calibration without its arrays. Aliases are the stored keys."""

    settings: CalibrationSettings
    batch_size: int
    schema: Schema
    adapter_name: Annotated[str, Field(alias="adapter")]
    adapter_settings: Annotated[AdapterSettings, Field(alias="reconstruction")]
    has_channels: Annotated[bool, Field(alias="raw")]
    event_counts: Annotated[tuple[int, ...], Field(alias="events")]
    """The number of events of each group in the reference."""
    window_settings: Annotated[WindowSettings | None, Field(alias="pace")]
    """None if there are no counts to test."""
    live_s: float
    """The reference's live time. Without times, each row counts as one tick."""
    examples: tuple[FaultExample, ...]
    instructions: dict[str, str]
    warnings: tuple[str, ...] = ()
    min_false_alarm_batches: Annotated[int, Field(ge=0, le=10**12)] = 0
    """The floor, in batches, on a time between false alarms that is given in hours."""
    has_directions: bool = False
    """False in format 1, whose tests are widened in every direction, and which compares no groups or categories."""
    supported_false_alarm_batches: Annotated[float, Field(ge=1)] | None = None
    """The longest mean time between false alarms that the reference supports, if that is shorter than the default."""
    max_rate_trend: Annotated[float, Field(ge=0, le=10)] = 0.0
    """If positive, the reference is too short to exclude trends: this is the largest relative one of its event rate."""
    accepted_counts: tuple[tuple[Annotated[int, Field(ge=0)], ...], ...] = ()
    """For each accepted running condition, the number of events that it appended to each group's reference."""

    def __post_init__(self) -> None:
        if not self.schema.histograms:
            replace(self.settings, batch_size=self.batch_size)  # The settings validate its range.
        feature_count = len(self.schema.features)
        require(
            self.batch_size * self.group_count * feature_count <= _MAX_PENDING_VALUE_COUNT,
            f"batches of {self.batch_size:,} events, with {feature_count} features in {self.group_count} groups, hold "
            f"over {_MAX_PENDING_VALUE_COUNT:,} values. Lower --batch-size.",
        )

    @property
    def group_count(self) -> int:
        return len(self.schema.groups)

    @property
    def has_times(self) -> bool:
        return self.schema.time_column is not None

    @property
    def false_alarm_hours(self) -> float | None:
        """The requested mean time between false alarms, or None if it is given in batches."""
        is_in_hours = self.has_times and not self.settings.batches
        return (self.settings.hours or DEFAULT_FALSE_ALARM_HOURS) if is_in_hours else None

    @property
    def false_alarm_batches(self) -> float:
        """The mean number of batches between false alarms."""
        if not self.false_alarm_hours:
            return self.settings.batches or DEFAULT_FALSE_ALARM_BATCHES
        batch_count = self.false_alarm_hours * 3600 / self.live_s * sum(self.event_counts) / self.batch_size
        return max(batch_count, self.min_false_alarm_batches)

    @property
    def is_at_false_alarm_floor(self) -> bool:
        """Whether `false_alarm_hours` corresponds to at most `min_false_alarm_batches` batches."""
        return bool(self.false_alarm_hours) and self.false_alarm_batches <= self.min_false_alarm_batches

    @property
    def stated_false_alarm_batches(self) -> float:
        """The reported mean number of batches between false alarms: at most `false_alarm_batches`."""
        return self.supported_false_alarm_batches or self.false_alarm_batches

    @property
    def false_alarm_description(self) -> str:
        return self.describe_false_alarm_rate(self.stated_false_alarm_batches)

    @property
    def reference_batch_count(self) -> float:
        return sum(self.event_counts) / self.batch_size

    @property
    def compares_groups(self) -> bool:
        """Whether each group is also tested against the others."""
        return self.has_directions and bool(self.window_settings) and self.group_count >= MIN_COMPARED_GROUP_COUNT

    @property
    def compares_features(self) -> bool:
        """Whether feature means are also compared between groups. A stationary source has no common drift to cancel."""
        return self.compares_groups and not self.is_stationary

    @property
    def is_stationary(self) -> bool:
        return ADAPTER_TYPES[self.adapter_name].is_stationary

    @property
    def trend_horizon(self) -> float:
        """The extrapolation range of a trend, in multiples of the reference's duration."""
        return (
            0 if self.is_stationary else min(self.false_alarm_batches / self.reference_batch_count, MAX_TREND_HORIZON)
        )

    def describe_false_alarm_rate(self, batch_count: float) -> str:
        """Describe one false alarm in `batch_count` batches, in hours if the rate was requested in hours."""
        if not self.false_alarm_hours or self.is_at_false_alarm_floor:
            return f"one false alarm in {batch_count:,.0f} batches"
        hours = self.false_alarm_hours * batch_count / self.false_alarm_batches
        rounded_hours = self.false_alarm_hours if batch_count == self.false_alarm_batches else float(f"{hours:.2g}")
        return f"one false alarm in {rounded_hours:g} hours of data"

    def compute_trend_horizon(self, elapsed_s: float) -> float:
        """Compute the extrapolation range of an unresolved trend after `elapsed_s`, in reference durations.

        The result is 0 at first, then a power of two, since each step refits the tests.
        """
        length_count = elapsed_s / max(self.live_s, _MIN_TREND_TIME_SCALE_S)
        if not self.max_rate_trend or length_count < 0.25:
            return 0.0
        return min(2.0 ** math.ceil(math.log2(length_count + 0.5)), MAX_TREND_HORIZON)

    @property
    def batch_false_alarm_probability(self) -> float:
        """The false-alarm probability that the tests of one batch share."""
        fraction = 1 - _COUNT_TEST_FRACTION * bool(self.window_settings)
        return min(_SAFETY_FACTOR * fraction / self.false_alarm_batches, _MAX_FALSE_ALARM_PROBABILITY)

    @property
    def window_false_alarm_probability(self) -> float:
        """The false-alarm probability that the tests of all counts in one window share."""
        window_ticks = self.window_settings.window_ticks if self.window_settings else 0
        event_count = sum(self.event_counts) * window_ticks / TICKS_PER_SECOND / (self.live_s or 1)
        probability = _SAFETY_FACTOR * _COUNT_TEST_FRACTION * event_count / self.batch_size / self.false_alarm_batches
        return min(probability, _MAX_FALSE_ALARM_PROBABILITY)

    def create_adapter(self) -> Adapter:
        """Create the adapter for one source."""
        return ADAPTER_TYPES[self.adapter_name](self.schema, self.adapter_settings, self.has_channels)

    def create_window_counter(self) -> WindowCounter | None:
        """Create the counter for one source, or return None if there are no counts to test."""
        channel_count = len(self.create_adapter().channels[0])
        return WindowCounter(self.window_settings, self.group_count, channel_count) if self.window_settings else None


@dataclass(frozen=True)
class Calibration:
    """The header, and these arrays, for each group index G and example number N:

    - `reference.G` and `centres.G`: good events in time order, if the group had enough. Masks need the events.
    - `example.N.G`: the events of a known fault.
    - `counts`: the `count_statistics` with their last two axes merged, if there are `window_settings`.
    - `shares`: the same three statistics of each group's events relative to the others', if groups are compared.
    - `condition_*`: the fields of the `ConditionModel`, if there are conditions. It has corrected all stored events.
    - `good.G.FIELD` and `null.G.FIELD`, for histograms only: see `GoodHistograms` and `HistogramNull`.
    """

    header: CalibrationHeader
    arrays: dict[str, Array]
    stored_header: dict[str, Any]
    """The header as it was first written. A copy keeps it, and so its identity, when a later release adds fields."""

    @classmethod
    def create(cls, header: CalibrationHeader, arrays: dict[str, Array]) -> Self:
        """Create a new calibration of `header` and `arrays`."""
        return cls(header, arrays, TypeAdapter(CalibrationHeader).dump_python(header, mode="json", by_alias=True))

    @cached_property
    def identity(self) -> str:
        """A digest of the content."""
        digest = hashlib.sha256(json.dumps(self.stored_header).encode())
        for array in self.arrays.values():
            digest.update(array.tobytes())
        return digest.hexdigest()[:16]

    @property
    def groups(self) -> tuple[GroupLabel, ...]:
        return self.header.schema.groups

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the features."""
        return self.header.schema.feature_names

    @property
    def batch_size(self) -> int:
        return self.header.batch_size

    @property
    def has_times(self) -> bool:
        return self.header.has_times

    @property
    def has_channels(self) -> bool:
        return self.header.has_channels

    @property
    def faults(self) -> tuple[str, ...]:
        """The names of the known faults."""
        return tuple(dict.fromkeys(example.name for example in self.header.examples))

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.header.warnings

    @property
    def false_alarm_description(self) -> str:
        return self.header.false_alarm_description

    @property
    def count_statistics(self) -> Array:
        """Each count's total, dispersion and drift in the reference, with shape (3, group_count, channel_count + 2)."""
        return self.arrays["counts"].reshape(3, self.header.group_count, -1)

    def get_reference(self, group_index: int) -> Array:
        """Return the reference events of the group `group_index`, or an empty array if none are stored."""
        return self.arrays.get(f"reference.{group_index}", np.empty((0, len(self.columns)), np.float32))

    def split_reference(self, group_index: int) -> list[Array]:
        """Return the original good events of the group `group_index`, then those of each accepted condition."""
        reference = self.get_reference(group_index)
        lengths = [counts[group_index] for counts in self.header.accepted_counts if counts[group_index]]
        return np.split(reference, len(reference) - np.cumsum(lengths[::-1], dtype=np.int64)[::-1])

    @cached_property
    def column_drift(self) -> ColumnDrift:
        """The drift of the columns in the original reference."""
        parts = {index: self.split_reference(index)[0] for index in range(self.header.group_count)}
        references = {index: events for index, events in parts.items() if len(events)}
        return estimate_column_drift(references, self.header.trend_horizon)

    @property
    def condition_model(self) -> ConditionModel | None:
        columns = self.header.schema.condition_columns
        return ConditionModel(columns, *(self.arrays[name] for name in ARRAY_NAMES)) if columns else None

    def list_examples(self, group_index: int) -> list[tuple[str, Array]]:
        """List the name and the events of each fault example, for the group `group_index`."""
        return [
            (example.name, self.arrays[f"example.{example_index}.{example.source_groups[group_index]}"])
            for example_index, example in enumerate(self.header.examples)
        ]

    def create_decoder(self) -> StreamDecoder:
        """Create a decoder that converts a source's bytes to the input of `Judge.feed`."""
        return StreamDecoder(self.header.adapter_settings, self.header.schema)

    def has_same_geometry(self, other: Self) -> bool:
        """Return whether `other` has the same data kind and geometry, so that masks and decoder state stay valid."""
        is_same_kind = bool(self.header.schema.histograms) == bool(other.header.schema.histograms)
        return is_same_kind and have_same_geometry(self.header.adapter_settings, other.header.adapter_settings)

    def save(self, path: str | Path) -> None:
        """Write the calibration to the self-contained file `path`."""
        stored.save(path, _KIND, _VERSION, self.stored_header, self.arrays)


def _list_model_shapes(header: CalibrationHeader) -> dict[str, tuple[int, ...]]:
    """List the shapes of the arrays of shares and conditions that a calibration with `header` has."""
    shapes: dict[str, tuple[int, ...]] = {"shares": (3, header.group_count)} if header.compares_groups else {}
    if term_count := 2 * len(header.schema.condition_columns):
        coefficient_shape = header.group_count, term_count, len(header.schema.features)
        shapes |= zip(ARRAY_NAMES, [(2, term_count // 2), coefficient_shape, (term_count,)], strict=True)
    return shapes


def _find_inconsistencies(header: CalibrationHeader, arrays: dict[str, Array]) -> Iterator[str]:
    """Yield the name of each field of `header` or entry of `arrays` that has an invalid shape, type or range.

    This validation is required because the compiled kernels do not check array bounds.
    """
    if header.schema.histograms:
        for group_index, (_, layout) in enumerate(zip(header.schema.groups, header.schema.histograms, strict=True)):
            yield from find_damaged_arrays(arrays, group_index, math.prod(layout.shape))
        return
    event_counts, windows = header.event_counts, header.window_settings
    channel_count = len(header.create_adapter().channels[0])
    if len(event_counts) != header.group_count or min(event_counts) < 0 or max(event_counts) < MIN_EVENT_COUNT:
        yield "the numbers of events"
    if header.has_times != bool(windows and windows.has_times) or (windows and not 0 < header.live_s < 1e11):
        yield "the times"
    if header.has_channels != bool(channel_count) or not any(
        feature.in_joint_test for feature in header.schema.features
    ):
        yield "the columns"
    if any(len(example.source_groups) != header.group_count for example in header.examples):
        yield "the examples' groups"
    event_range = range(MIN_UNMASKED_EVENT_COUNT, 2**31)
    row_ranges = {
        f"example.{example_index}.{group_index}": event_range
        for example_index, example in enumerate(header.examples)
        for group_index in example.source_groups
    }
    for group_index, event_count in enumerate(event_counts):
        if event_count >= MIN_EVENT_COUNT:
            row_ranges[f"reference.{group_index}"] = event_range
            row_ranges[f"centres.{group_index}"] = range(1, MAX_CENTRE_COUNT + 1)
    shapes = _list_model_shapes(header)
    yield from arrays.keys() ^ {*row_ranges, *shapes, *["counts"] * bool(windows)}
    yield from (name for name, shape in shapes.items() if arrays[name].shape != shape or arrays[name].dtype != "f8")
    if "shares" in shapes and not ((arrays["shares"] >= [[0], [1], [0]]) & (arrays["shares"] < 1e18)).all():
        yield "shares"
    if any(len(counts) != header.group_count for counts in header.accepted_counts):
        yield "the accepted conditions"
    for group_index, accepted_counts in enumerate(zip(*header.accepted_counts, strict=True)):
        if sum(accepted_counts) > max(len(arrays.get(f"reference.{group_index}", ())) - MIN_UNMASKED_EVENT_COUNT, 0):
            yield "the accepted conditions"
    for name, row_range in row_ranges.items():
        array = arrays[name]
        if (
            array.dtype != np.float32
            or array.shape[1:] != (len(header.schema.features),)
            or len(array) not in row_range
        ):
            yield name
    if windows:
        counts = arrays["counts"]
        has_layout = counts.dtype == np.float64 and counts.shape == (3, header.group_count * (channel_count + 2))
        if not (has_layout and ((counts >= [[0], [1], [0]]) & (counts < [[1e18], [1e18], [100]])).all()):
            yield "counts"


def _upgrade_header(stored_header: dict[str, Any]) -> dict[str, Any]:
    """Return `stored_header` with the `adapter` and `feature_definitions` keys that format 1 lacks.

    Format 1 treats every column with a drift-tube feature's name as that feature.
    """
    if "adapter" in stored_header:
        return stored_header
    schema = stored_header["schema"]
    schema = schema | {"feature_definitions": declare_features(schema["features"])}
    return stored_header | {"adapter": select_adapter_name(schema["features"]), "schema": schema}


def load(path: str | Path) -> Calibration:
    """Read the calibration that `Calibration.save` wrote to `path`."""
    content = stored.load(path, _KIND, _VERSION)
    with translate_read_errors(path, "a calibration"):
        header = TypeAdapter(CalibrationHeader).validate_python(_upgrade_header(content.meta))
        inconsistency = next(_find_inconsistencies(header, content.arrays), None)
    require(inconsistency is None, f"{path}: is damaged in {inconsistency}. Calibrate again.")
    return Calibration(header, content.arrays, content.meta)
