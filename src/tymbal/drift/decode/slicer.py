"""Words to slices: time-ordered intervals of a run, cut where no chamber has a hit, so that each is independent."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tymbal.core.errors import require
from tymbal.drift.decode.duplicates import find_duplicate_hits
from tymbal.drift.decode.stub_words import create_pending_stubs, decode_stubs
from tymbal.drift.decode.word_decoder import (
    CURRENT_LAYOUT,
    LATEST_TICKS,
    STUB_LAYOUT,
    create_decoder_state,
    decode_words,
)
from tymbal.drift.geometry import build_channel_map
from tymbal.drift.hits import NS_PER_TICK, STUB_DTYPE, TICKS_PER_SECOND, Hits, Stubs, sort_stubs
from tymbal.drift.kernels import compile_kernel
from tymbal.drift.settings import Reconstruction
from tymbal.drift.words import HEAD_HIT, UNSET, Words, compute_ticks

# The limit on hits that wait for a gap, and on stubs and scintillator times that wait for their hits.
_MAX_PENDING_COUNT = 4_000_000
# Insertion sort beats a general sort while hits move, on average, by fewer indices than this.
_MAX_MOVES_PER_HIT = 16
# The maximum period at which boards may alternate in sending their words.
_MAX_BOARD_PERIOD_TICKS = TICKS_PER_SECOND
# A legacy board often holds the last words of a stub until its next stub, typically for 50 ms.
_MAX_LEGACY_STUB_LAG_TICKS = TICKS_PER_SECOND
_TICKS_PER_MS = TICKS_PER_SECOND // 1000
_MAX_TICKS = 1 << 62


@dataclass
class RunCounts:
    """The totals of a run so far."""

    bytes: int = 0
    words: int = 0
    wire_hits: int = 0
    duplicate_hits: int = 0
    """Wire hits with the cell and the tick of an earlier one. They are kept, and included in `wire_hits`."""
    scintillator_hits: int = 0
    firmware_stubs: int = 0
    corrupt_words: int = 0
    """Words or lines with invalid fields. They are skipped."""
    time_jumps: int = 0
    """Steps back in time by more than the allowed lag."""
    last_jump_ticks: int = 0
    """The time from which the last of those stepped back."""
    lag_ms: int = 0
    """The allowed lag once the boards are detected to send their words alternately: twice the period."""
    forced_cuts: int = 0
    """Slices that had to end without a gap between hits."""
    cut_short_bytes: int = 0
    """The length of a truncated last word or line."""


@dataclass(frozen=True)
class RunSlice:
    """The hits, the firmware's stubs and the scintillator's t0 values of one interval, each in time order."""

    hits: Hits = field(default_factory=Hits.empty)
    firmware_stubs: Stubs = field(default_factory=lambda: np.zeros(0, STUB_DTYPE))
    scintillator_ticks: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))


@compile_kernel
def _try_insertion_sort(ticks: NDArray[np.int64], cells: NDArray[np.uint16], sorted_count: int) -> bool:
    """Sort `ticks` and `cells` in place, after the first `sorted_count`. Return False if that takes too many moves."""
    remaining_moves = _MAX_MOVES_PER_HIT * (len(ticks) - sorted_count)
    for index in range(max(sorted_count, 1), len(ticks)):
        hit_ticks = ticks[np.uint64(index)]
        if ticks[np.uint64(index - 1)] > hit_ticks:
            cell = cells[index]
            insertion_index = index
            while insertion_index and ticks[np.uint64(insertion_index - 1)] > hit_ticks:
                ticks[np.uint64(insertion_index)] = ticks[np.uint64(insertion_index - 1)]
                cells[np.uint64(insertion_index)] = cells[np.uint64(insertion_index - 1)]
                insertion_index -= 1
            ticks[insertion_index], cells[insertion_index] = hit_ticks, cell
            remaining_moves -= index - insertion_index
            if remaining_moves < 0:
                return False
    return True


@compile_kernel
def _count_hits_before_last_gap(ticks: NDArray[np.int64], end_ticks: int, min_gap_ticks: int) -> int:
    """Return how many of the sorted `ticks` precede the last gap of over `min_gap_ticks` that ends by `end_ticks`."""
    hit_count = len(ticks)
    while hit_count and end_ticks - ticks[hit_count - 1] <= min_gap_ticks:
        hit_count -= 1
        end_ticks = ticks[hit_count]
    return hit_count


@dataclass
class RunSlicer:
    """Buffers the hits that a late word could still join. The content of the slices is independent of block sizes."""

    settings: Reconstruction
    source: str
    counts: RunCounts = field(default_factory=RunCounts)
    decoder_state: NDArray[np.int64] = field(default_factory=create_decoder_state)
    pending_stubs: NDArray[np.int64] = field(default_factory=create_pending_stubs)
    pending: RunSlice = field(default_factory=RunSlice)
    undecoded_words: Words = field(default_factory=lambda: np.empty(0, np.uint64))
    """The words from one that only further words can classify, such as a jump in time."""

    @property
    def _min_gap_ticks(self) -> int:
        """The length of a gap between hits that no muon, stub or scintillator time can span."""
        return round(max(1000, 2.5 * self.settings.geometry.max_drift_ns) / NS_PER_TICK)

    @property
    def _max_lag_ticks(self) -> int:
        """The maximum delay of a hit word."""
        return round(max(self.settings.max_lag_ms, self.counts.lag_ms) * _TICKS_PER_MS)

    @property
    def _complete_until_ticks(self) -> int:
        """The time before which all hits have arrived, and all firmware stubs too if the method uses them."""
        may_have_late_stubs = self.settings.method == "firmware" and self.decoder_state[STUB_LAYOUT] != CURRENT_LAYOUT
        lag_ticks = max(self._max_lag_ticks, _MAX_LEGACY_STUB_LAG_TICKS if may_have_late_stubs else 0)
        return int(self.decoder_state[LATEST_TICKS]) - lag_ticks

    def feed_words(self, words: Words, *, is_last: bool = False) -> Iterator[RunSlice]:
        """Yield the slices that `words` complete. After a call with `is_last`, `flush_pending` returns the last."""
        if len(self.undecoded_words):
            words = np.concatenate([self.undecoded_words, words])
        pending_count = len(self.pending.hits)
        hit_buffer = Hits.empty(pending_count + len(words))
        hit_buffer.ticks[:pending_count] = self.pending.hits.ticks
        hit_buffer.cell[:pending_count] = self.pending.hits.cell
        auxiliary_rows = np.empty((len(words), 3), np.int64)
        while True:
            read_count, hit_count, auxiliary_count, corrupt_count, step_back_ticks = decode_words(
                words.view(np.int64),
                build_channel_map(self.settings.geometry),
                self.decoder_state,
                self._max_lag_ticks,
                is_last,
                hit_buffer.ticks[pending_count:],
                hit_buffer.cell[pending_count:],
                auxiliary_rows,
            )
            self.counts.words += read_count
            self.counts.wire_hits += hit_count
            self.counts.corrupt_words += corrupt_count
            self._update_pending(
                hit_buffer[: pending_count + hit_count], pending_count, auxiliary_rows[:auxiliary_count]
            )
            words = words[read_count:]
            if not step_back_ticks:
                break
            self._record_step_back(step_back_ticks)
            yield self.flush_pending()
            hit_buffer = hit_buffer[pending_count + hit_count :]
            pending_count = 0
        self.undecoded_words = words.copy()

        ticks, end_ticks = self.pending.hits.ticks, self._complete_until_ticks
        if slice_hit_count := _count_hits_before_last_gap(
            ticks[: ticks.searchsorted(end_ticks)], end_ticks, self._min_gap_ticks
        ):
            yield self._pop_slice(slice_hit_count, int(ticks[slice_hit_count - 1]) + self._min_gap_ticks // 2)
        elif max(map(len, (ticks, self.pending.firmware_stubs, self.pending.scintillator_ticks))) > _MAX_PENDING_COUNT:
            self.counts.forced_cuts += 1
            yield self._pop_slice(len(ticks), _MAX_TICKS)

    def flush_pending(self) -> RunSlice:
        """Remove and return all buffered hits, stubs and t0 values, and reset the latest hit time."""
        self.decoder_state[LATEST_TICKS] = UNSET
        return self._pop_slice(len(self.pending.hits), _MAX_TICKS)

    def _record_step_back(self, step_ticks: int) -> None:
        """Count a step back in time by `step_ticks`, and raise the allowed lag if the boards send alternately."""
        counts, latest_ticks = self.counts, int(self.decoder_state[LATEST_TICKS])
        # Boards that send alternately cause short steps, which never return to before the start of the previous step.
        is_board_switch = step_ticks < _MAX_BOARD_PERIOD_TICKS and latest_ticks - step_ticks > counts.last_jump_ticks
        if counts.time_jumps and is_board_switch:
            counts.lag_ms = 2 * step_ticks // _TICKS_PER_MS + 1
        counts.time_jumps += 1
        counts.last_jump_ticks = latest_ticks
        require(
            counts.time_jumps <= max(100, counts.words // 100),
            f"{self.source}: {counts.time_jumps:,} of its first {counts.words:,} words step back in time. "
            "Check that it is a run in time order, or raise max_lag_ms.",
        )

    def _update_pending(self, hits: Hits, sorted_count: int, auxiliary_rows: NDArray[np.int64]) -> None:
        """Sort `hits` after index `sorted_count`, and buffer them with the stubs and t0 values of `auxiliary_rows`."""
        if not _try_insertion_sort(hits.ticks, hits.cell, sorted_count):
            hits = hits.sort_by_time()
        stubs, scintillator_ticks = self.pending.firmware_stubs, self.pending.scintillator_ticks
        if len(auxiliary_rows):
            new_stubs = decode_stubs(auxiliary_rows, self.pending_stubs, self.settings.geometry)
            scintillator_words, orbits, _ = auxiliary_rows[auxiliary_rows[:, 0] >> 61 == HEAD_HIT].T
            self.counts.firmware_stubs += len(new_stubs)
            self.counts.scintillator_hits += len(scintillator_words)
            if self.settings.method == "firmware":
                stubs = sort_stubs(np.concatenate([stubs, new_stubs], dtype=STUB_DTYPE))
            if self.settings.time == "scintillator":
                delay_ticks = round(self.settings.geometry.scintillator_delay_ns / NS_PER_TICK)
                t0_ticks = compute_ticks.py_func(orbits, scintillator_words) - delay_ticks
                scintillator_ticks = np.sort(np.concatenate([scintillator_ticks, t0_ticks]))
        self.pending = RunSlice(hits, stubs, scintillator_ticks)

    def _pop_slice(self, hit_count: int, end_ticks: int) -> RunSlice:
        """Remove and return the first `hit_count` pending hits, and the stubs and t0 values before `end_ticks`."""
        hits, stubs, scintillator_ticks = (
            self.pending.hits,
            self.pending.firmware_stubs,
            self.pending.scintillator_ticks,
        )
        stub_count = np.searchsorted(stubs["t0_ticks"], end_ticks)
        scintillator_count = np.searchsorted(scintillator_ticks, end_ticks)
        self.pending = RunSlice(hits[hit_count:], stubs[stub_count:], scintillator_ticks[scintillator_count:])
        self.counts.duplicate_hits += len(find_duplicate_hits(hits[:hit_count]))
        return RunSlice(hits[:hit_count], stubs[:stub_count], scintillator_ticks[:scintillator_count])
