"""Live time, and the counts of hits and events in each window of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np
from numba import njit
from pydantic import Field

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.monitor.batch import NO_TIME, TICKS_PER_SECOND, EventBatch

HIT_TOTAL, EVENT_TOTAL = -2, -1
"""The last two columns of a group's counts. The hit counts of its channels precede them."""

_EVENTS_PER_WINDOW = 100
_HITS_PER_SLOT = 0.04
_MIN_BURST_HIT_COUNT = 10
_MIN_PERSISTENT_WINDOW_COUNT = 3
_MIN_PERSISTENT_SECONDS = 2.0
_MIN_PAUSE_TICKS = TICKS_PER_SECOND
# Indices into the `clock` array, as stored states have them. Both the second and the third hold the latest time.
# Closing a window clears the third. The second is 0 until there are data.
_LIVE_TICKS, _PREVIOUS_TICKS, _LATEST_TICKS, _WINDOW_START_TICKS = range(4)


@dataclass(frozen=True)
class WindowSettings:
    """The time scales of a reference. In a table without times, each row takes one tick."""

    max_gap_ticks: Annotated[int, Field(alias="gap")]
    """A longer interval without data in any group is a pause, and counts as this much live time."""
    window_ticks: Annotated[int, Field(alias="window")]
    """The live time in which the group with the highest rate has about 100 events."""
    slot_ticks: Annotated[int, Field(alias="slot")]
    """A channel counts at most one hit in this time, so a burst adds almost nothing to its count."""
    has_times: Annotated[bool, Field(alias="timed")] = True

    def __post_init__(self) -> None:
        require(
            1 <= self.max_gap_ticks <= self.window_ticks < 2**62 and 0 <= self.slot_ticks <= self.window_ticks,
            "the events are years apart. Give the unit of their times with --time-format.",
        )

    @classmethod
    def estimate_from_rows(cls, events: EventBatch) -> Self:
        """Estimate the settings for `events` without times, where a window is a fixed number of rows."""
        return cls(1, _scale_to_window(len(events), events), 0, has_times=False)

    @classmethod
    def estimate_from_times(cls, events: EventBatch, channel_indices: Array) -> Self:
        """Estimate the settings from the first `events` of a run, and the `channel_indices` of their hits."""
        intervals = np.diff(events.ticks[events.ticks != NO_TIME])
        require(
            (intervals > 0).sum() > 2 * (intervals < 0).sum(),
            "the times of the reference do not increase. Sort the rows by time, or name another --time-column.",
        )
        max_gap_ticks = round(10 * np.quantile(intervals[intervals > 0], 0.95))
        live_ticks = float(intervals.clip(0, max_gap_ticks).sum(dtype=np.float64))
        window_ticks = max(_scale_to_window(live_ticks, events), 3 * max_gap_ticks)
        hits_per_channel = len(channel_indices) / max(int(np.count_nonzero(np.bincount(channel_indices))), 1)
        slot_ticks = round(live_ticks * _HITS_PER_SLOT / hits_per_channel) if hits_per_channel else 0
        return cls(max_gap_ticks, window_ticks, min(slot_ticks, window_ticks // 100))

    @property
    def window_s(self) -> float:
        return self.window_ticks / TICKS_PER_SECOND

    @property
    def persistent_window_count(self) -> int:
        """The number of windows after which an excess is classified as a fault instead of a burst."""
        return max(_MIN_PERSISTENT_WINDOW_COUNT, int(np.ceil(_MIN_PERSISTENT_SECONDS / self.window_s)))


def _scale_to_window(live_ticks: float, events: EventBatch) -> int:
    """Scale `live_ticks` to the duration in which the largest group of `events` has `_EVENTS_PER_WINDOW` events."""
    return round(live_ticks * _EVENTS_PER_WINDOW / int(np.bincount(events.group_indices + 1).max()))


class Pause(NamedTuple):
    """A period of over a second in which no group has data, and its position in the batch that follows it."""

    event_offset: int
    window_index: int
    """The number of the batch's events that precede the pause, and the number of its windows that do."""
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Windows:
    """The counts of the windows that one batch completes."""

    counts: Array
    """Shape (window_count, group_count, channel_count + 2): hits per channel, `HIT_TOTAL` and `EVENT_TOTAL`."""
    burst_counts: Array
    """Shape (window_count, group_count, channel_count): the hits in slots that held many."""
    duplicate_counts: Array
    """Shape (window_count, group_count)."""
    edge_ticks: Array
    """Shape (window_count + 1,): the data time at the start of each window, and at the end of the last."""
    event_offsets: list[int]
    """For each window, the number of the batch's events that precede its end."""
    has_hits: bool
    exposure: float = 1.0
    """The length of each window, as a fraction of a complete one."""

    def get_span_ticks(self, window_index: int) -> tuple[int, int]:
        """Return the data time at the start and the end of the window `window_index`."""
        return int(self.edge_ticks[window_index]), int(self.edge_ticks[window_index + 1])


@njit(cache=True)
def _advance_clock(
    ticks: Array, max_gap_ticks: int, max_overlap_ticks: int, clock: Array
) -> tuple[Array, list[tuple[int, int, int]]]:
    """Return the live time at each of `ticks`, and (next row, start, end) of each pause. `clock` is updated in place.

    A time reversal adds no live time. If it is at most `max_overlap_ticks`, the repeated interval is excluded too.
    """
    live_times = np.empty(len(ticks), np.int64)
    live_ticks = clock[_LIVE_TICKS]
    latest_ticks = clock[_LATEST_TICKS]
    previous_ticks = clock[_PREVIOUS_TICKS] if latest_ticks == NO_TIME else latest_ticks
    pauses = []
    for row in range(len(ticks)):
        if latest_ticks == NO_TIME:
            latest_ticks = clock[_WINDOW_START_TICKS] = ticks[row]
        if ticks[row] != NO_TIME and not 0 < latest_ticks - ticks[row] <= max_overlap_ticks:
            if previous_ticks and ticks[row] - previous_ticks > max(max_gap_ticks, _MIN_PAUSE_TICKS):
                pauses.append((row, previous_ticks, ticks[row]))
            live_ticks += min(max(ticks[row] - latest_ticks, 0), max_gap_ticks)
            latest_ticks = previous_ticks = ticks[row]
        live_times[row] = live_ticks
    clock[_LIVE_TICKS] = live_ticks
    clock[_PREVIOUS_TICKS] = previous_ticks
    clock[_LATEST_TICKS] = latest_ticks
    return live_times, pauses


@njit(cache=True)
def _count_hits(
    live_times: Array, channel_indices: Array, window_ends: Array, slot_ticks: int, slots: Array, counts: Array
) -> None:
    """Add each hit to `counts[window, 0, channel]`, or to `counts[window, 1, channel]` if it is part of a burst.

    `slots` holds the live time at which each channel's slot opened, and the number of hits in that slot.
    """
    slot_starts, slot_hit_counts = slots[0], slots[1]
    window = 0
    for row in range(len(live_times)):
        while window < len(window_ends) and window_ends[window] <= row:
            window += 1
        channel = channel_indices[row]
        if live_times[row] - slot_starts[channel] >= slot_ticks:
            slot_starts[channel] = live_times[row]
            slot_hit_counts[channel] = 1
            counts[window, 0, channel] += 1
        else:
            slot_hit_counts[channel] += 1
            if slot_hit_counts[channel] >= _MIN_BURST_HIT_COUNT:
                is_burst_start = slot_hit_counts[channel] == _MIN_BURST_HIT_COUNT
                counts[window, 1, channel] += _MIN_BURST_HIT_COUNT if is_burst_start else 1


class WindowCounter:
    """Counts a stream in windows of live time. Pauses and time reversals do not lower the counts."""

    def __init__(self, settings: WindowSettings, group_count: int, channel_count: int) -> None:
        """Create a counter for `group_count` groups of `channel_count` channels each."""
        self._settings = settings
        self._group_shape = group_count, channel_count
        self._clock = np.array([0, 0, NO_TIME, NO_TIME])
        self._closed_ticks = np.zeros(1, np.int64)
        self._slots = np.repeat([[-settings.slot_ticks], [0]], group_count * channel_count, axis=1)
        self._open_counts = {
            "hits": np.zeros((2, group_count * channel_count), np.int64),
            "events": np.zeros(group_count, np.int64),
            "duplicates": np.zeros(group_count, np.int64),
        }
        self.state_arrays = {"clock": self._clock, "slots": self._slots, "closed": self._closed_ticks}
        self.state_arrays |= self._open_counts
        self.has_hits = False
        """Whether the latest batch had hits."""
        self.pauses: list[Pause] = []
        """The pauses that end in the latest batch."""

    @property
    def live_s(self) -> float:
        return int(self._clock[_LIVE_TICKS]) / TICKS_PER_SECOND

    @property
    def latest_time_s(self) -> float | None:
        return int(self._clock[_PREVIOUS_TICKS]) / TICKS_PER_SECOND or None

    def add_batch(self, batch: EventBatch) -> Windows:
        """Count the events and hits of `batch`, and return the windows that it completes."""
        settings, clock, hits = self._settings, self._clock, batch.hits
        self.has_hits = hits is not None
        event_ticks = batch.ticks if settings.has_times else max(clock[_LATEST_TICKS], 0) + 1 + np.arange(len(batch))
        ticks = hits.ticks if hits else event_ticks
        # Stale buffers make hit times alternate between two values. Adding each forward jump to the live time would
        # underestimate the rates.
        max_overlap_ticks = settings.max_gap_ticks if hits else 0
        live_times, pauses = _advance_clock(ticks, settings.max_gap_ticks, max_overlap_ticks, clock)
        first_boundary = self._closed_ticks[0] + settings.window_ticks
        boundaries = np.arange(first_boundary, clock[_LIVE_TICKS] + 1, settings.window_ticks)
        window_ends = np.searchsorted(live_times, boundaries)
        event_offsets = _count_preceding_events(batch, window_ends)
        self.pauses = [
            Pause(
                int(_count_preceding_events(batch, np.array([row]))[0]),
                int(np.searchsorted(window_ends, row)),
                start_ticks / TICKS_PER_SECOND,
                end_ticks / TICKS_PER_SECOND,
            )
            for row, start_ticks, end_ticks in pauses
        ]
        # The last row of each array is the window that stays open.
        counts = {
            name: np.zeros((len(boundaries) + 1, *row.shape), np.int64) for name, row in self._open_counts.items()
        }
        if hits:
            _count_hits(live_times, hits.channel_indices, window_ends, settings.slot_ticks, self._slots, counts["hits"])
            duplicate_rows = np.searchsorted(ticks, hits.duplicate_ticks)
            _count_by_window(counts["duplicates"], window_ends, duplicate_rows, hits.duplicate_group_indices)
        counted_rows = np.flatnonzero((batch.group_indices >= 0) & (event_ticks != NO_TIME))
        _count_by_window(counts["events"], event_offsets, counted_rows, batch.group_indices[counted_rows])

        for name, open_counts in self._open_counts.items():
            counts[name][0] += open_counts
            open_counts[:] = counts[name][-1]
        edge_ticks = np.append(clock[_WINDOW_START_TICKS], ticks[window_ends])
        clock[_WINDOW_START_TICKS] = edge_ticks[-1]
        self._closed_ticks += len(boundaries) * settings.window_ticks
        return self._build_windows(
            {name: rows[:-1] for name, rows in counts.items()}, edge_ticks, event_offsets.tolist()
        )

    def close_window(self) -> Windows:
        """End the open window early, and return it with its partial `exposure`."""
        counts = {name: open_counts[None].copy() for name, open_counts in self._open_counts.items()}
        exposure = float(self._clock[_LIVE_TICKS] - self._closed_ticks[0]) / self._settings.window_ticks
        edge_ticks = self._clock[[_WINDOW_START_TICKS, _LATEST_TICKS]]
        for open_counts in self._open_counts.values():
            open_counts[:] = 0
        self._closed_ticks[:] = self._clock[_LIVE_TICKS]
        self._clock[_LATEST_TICKS] = NO_TIME
        return self._build_windows(counts, edge_ticks, [0], exposure)

    def _build_windows(
        self, counts: dict[str, Array], edge_ticks: Array, event_offsets: list[int], exposure: float = 1.0
    ) -> Windows:
        hit_counts, burst_counts = counts["hits"].swapaxes(0, 1).reshape(2, len(event_offsets), *self._group_shape)
        columns = [hit_counts, hit_counts.sum(2, keepdims=True), counts["events"][:, :, None]]
        table = np.concatenate(columns, axis=2, dtype=np.float64)
        return Windows(table, burst_counts, counts["duplicates"], edge_ticks, event_offsets, self.has_hits, exposure)


def _count_preceding_events(batch: EventBatch, rows: Array) -> Array:
    """Count the events of `batch` before each of `rows`, which index its hits if it has any, and else its events."""
    if not batch.hits:
        return rows
    event_counts = np.searchsorted(batch.ticks, batch.hits.ticks[rows - 1] + batch.hits.lead_ticks, "right")
    return np.where(rows > 0, event_counts, 0)


@njit(cache=True)
def _count_by_window(counts: Array, window_ends: Array, rows: Array, group_indices: Array) -> None:
    """Add 1 to `counts[window, group]` for each of the ascending `rows`. `window_ends` are row indices."""
    window = 0
    for index, row in enumerate(rows):
        while window < len(window_ends) and window_ends[window] <= row:
            window += 1
        counts[window, group_indices[index]] += 1


def collect_batches(batches: Iterable[EventBatch], counter: WindowCounter | None) -> tuple[EventBatch, Array]:
    """Return the events of all `batches`, and the `Windows.counts` of `counter`, whose last window is incomplete."""
    event_batches, counts = [], []
    for batch in batches:
        event_batches.append(replace(batch, hits=None))
        if counter:
            counts.append(counter.add_batch(batch).counts)
    all_counts = np.concatenate([*counts, counter.close_window().counts]) if counter else np.empty(0)
    return EventBatch.concatenate(event_batches), all_counts
