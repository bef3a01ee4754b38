"""The noise before each event, as a column of the events. A threshold fault shows there, and hardly in drift times."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tymbal.drift.hits import TICKS_PER_SECOND, Hits
from tymbal.drift.kernels import compile_kernel
from tymbal.drift.reconstruct.events import compute_hit_window
from tymbal.drift.settings import Reconstruction
from tymbal.drift.words import UNSET

NOISY_CELLS = "noisy_cells"

_LOOKBACK_TICKS = TICKS_PER_SECOND // 500
_CELLS_PER_CHAMBER = 256

type _Integers = NDArray[np.int64]


def create_activity_state(settings: Reconstruction) -> _Integers:
    """Create the `state` of `add_noisy_cell_counts` for the start of a run under `settings`.

    It has a row for each chamber: the time of each cell's last hit, then the start of the last event's window.
    """
    return np.full((settings.geometry.chambers, _CELLS_PER_CHAMBER + 1), UNSET)


@compile_kernel
def _count_noisy_cells(
    hit_ticks: _Integers,
    hit_cells: NDArray[np.uint16],
    window_starts: _Integers,
    event_chambers: _Integers,
    window_ticks: int,
    state: _Integers,
) -> NDArray[np.int16]:
    """Count the cells with a recent hit before each of `window_starts`, and record all hits in `state`."""
    event_count = len(window_starts)
    noisy_cell_counts = np.zeros(event_count, np.int16)
    hit_index = 0
    for event_index in range(event_count + 1):
        while hit_index < len(hit_ticks) and (
            event_index == event_count or hit_ticks[hit_index] < window_starts[event_index]
        ):
            state[hit_cells[hit_index] >> 8, hit_cells[hit_index] & 255] = hit_ticks[hit_index]
            hit_index += 1
        if event_index < event_count:
            last_ticks, end_ticks = state[event_chambers[event_index]], window_starts[event_index]
            start_ticks = max(end_ticks - _LOOKBACK_TICKS, last_ticks[_CELLS_PER_CHAMBER] + window_ticks)
            cell_count = 0
            for cell in range(_CELLS_PER_CHAMBER):
                cell_count += (last_ticks[cell] > start_ticks) & (last_ticks[cell] < end_ticks)
            noisy_cell_counts[event_index] = cell_count
            last_ticks[_CELLS_PER_CHAMBER] = end_ticks
    return noisy_cell_counts


def add_noisy_cell_counts(events: pl.DataFrame, hits: Hits, settings: Reconstruction, state: _Integers) -> pl.DataFrame:
    """Add to `events` the number of cells of each event's chamber that have one of `hits` in the preceding 2 ms.

    A burst in one channel adds at most 1. Only hits after the chamber's previous event, whose window `settings` give,
    count. So no hit counts twice, and events stay independent at any rate. `events` and `hits` are in time order.
    `state` is updated in place, so the result does not depend on how a run is split into batches.
    """
    min_offset_ticks, max_offset_ticks = compute_hit_window(settings)
    window_starts = events["t0_ticks"].to_numpy() + min_offset_ticks
    chambers = events["chamber"].to_numpy().astype(np.int64)
    counts = _count_noisy_cells(
        hits.ticks, hits.cell, window_starts, chambers, max_offset_ticks - min_offset_ticks, state
    )
    return events.with_columns(pl.Series(NOISY_CELLS, counts))
