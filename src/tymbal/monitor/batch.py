"""The input of every statistical test: events and channel hits, each with a group and a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from tymbal.core.arrays import Array
from tymbal.io.histograms import HistogramSeries

TICKS_PER_SECOND = 1_200_000_000
"""The monitor's clock. Times are integer ticks, so that sums do not depend on how a stream is divided."""
NO_TIME = np.iinfo(np.int64).min
"""The time of an event that has none."""
UNKNOWN_GROUP = -1
"""The group index of an event whose group the calibration lacks."""

type GroupLabel = int | str
type Channel = tuple[int, int, int]
"""A channel's address: its group index, then two coordinates that the adapter defines."""


@dataclass(frozen=True)
class Feature:
    """A column of the events, and how its adapter declares that it is tested."""

    name: str
    statistic: Literal["rank", "level", "condition", "none"] = "rank"
    """`rank` tests the whole distribution. `level` tests only the mean, which may change by the noise tolerance.

    A `condition` is not tested: the others are tested given it. `none` is for a masked column.
    """
    in_joint_test: bool = True
    """Whether the feature is an input of the joint NPLM test."""
    in_diagnosis: bool = True
    """Whether the feature helps to distinguish known faults."""
    is_optional: bool = False
    """Whether a source may lack the column."""
    test_name: str = "features"
    """The entry in a verdict's `tests` when this feature alarms."""
    tolerance: Annotated[float, Field(ge=0, lt=1e30)] = 0.0
    """The change of the mean that raises no alarm, in the feature's units."""
    labels: tuple[str, ...] = ()
    """For a text column: its values in the reference. An event holds the index of its value."""


@dataclass(frozen=True)
class ChannelHits:
    """The hits that are counted per channel, in time order."""

    ticks: Array
    """Shape (hit_count,)."""
    channel_indices: Array
    """Shape (hit_count,): indices over the channels of all groups, with the group varying slowest."""
    duplicate_ticks: Array
    duplicate_group_indices: Array
    """The time and the group of each hit that repeats an earlier one, with shape (duplicate_count,)."""
    lead_ticks: int
    """No hit of an event precedes the event's time by more than this."""


@dataclass(frozen=True)
class EventBatch:
    """Consecutive events of a source, and the hits of the same period if the source has channels."""

    values: Array
    """Shape (event_count, feature_count), float32, with NaN for a missing value."""
    group_indices: Array
    """Shape (event_count,): an index into the schema's groups, or `UNKNOWN_GROUP`."""
    ticks: Array
    """Shape (event_count,): each event's time, or `NO_TIME`."""
    hits: ChannelHits | None = None
    histograms: tuple[tuple[int, HistogramSeries], ...] = ()
    """If the events are histograms: a group index and its histograms, whose `row_indices` are event offsets."""

    @classmethod
    def create_empty(cls, feature_count: int) -> Self:
        """Create a batch with no events and `feature_count` columns."""
        return cls(np.empty((0, feature_count), np.float32), np.empty(0, np.int64), np.empty(0, np.int64))

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Concatenate the events of `batches`, without their hits."""
        if len(batches) == 1:
            return replace(batches[0], hits=None)
        arrays_by_field = zip(*((batch.values, batch.group_indices, batch.ticks) for batch in batches), strict=True)
        values, group_indices, ticks = map(np.concatenate, arrays_by_field)
        return cls(values, group_indices, ticks)

    def __len__(self) -> int:
        return len(self.values)

    def select_events(self, rows: Array) -> Self:
        """Return the events that `rows` (indices or a Boolean mask) selects, with all of the hits."""
        return type(self)(self.values[rows], self.group_indices[rows], self.ticks[rows], self.hits)

    def select_group_values(self, group_index: int) -> Array:
        """Return the rows of `values` that belong to the group `group_index`."""
        return self.values.compress(self.group_indices == group_index, axis=0)
