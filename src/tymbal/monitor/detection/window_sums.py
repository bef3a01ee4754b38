"""Sums of per-event values over the windows of a stream, for each group."""

import numpy as np
from numba import njit

from tymbal.core.arrays import Array
from tymbal.monitor.windows import Windows


@njit(cache=True)
def _sum_by_window(values: Array, group_indices: Array, window_ends: Array, open_sums: Array) -> Array:
    sums = np.empty((len(window_ends), *open_sums.shape))
    start = 0
    for window in range(len(window_ends) + 1):
        end = window_ends[window] if window < len(window_ends) else len(values)
        for row in range(start, end):
            if group_indices[row] >= 0:
                group_sums = open_sums[group_indices[row]]
                group_sums[-1] += 1
                for column in range(values.shape[1]):
                    group_sums[column] += values[row, column]
        start = max(start, end)
        if window < len(window_ends):
            sums[window] = open_sums
            open_sums[:] = 0
    return sums


def sum_by_window(values: Array, group_indices: Array, windows: Windows | None, open_sums: Array) -> Array:
    """Sum the float64 `values` (event_count, column_count) of a batch over each of the `windows` that it completes.

    The result has shape (window_count, group_count, column_count + 1), with the number of events last. `open_sums`
    holds the sums of the incomplete window, and is updated in place.
    """
    window_ends = np.array(windows.event_offsets if windows else [], np.int64)
    return np.asarray(_sum_by_window(values, group_indices, window_ends, open_sums))
