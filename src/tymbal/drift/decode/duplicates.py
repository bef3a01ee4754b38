"""Detection of hit words that the readout sent more than once."""

import numpy as np
from numpy.typing import NDArray

from tymbal.drift.hits import Hits
from tymbal.drift.kernels import compile_kernel

# A cell number has 5 bits of chamber, 2 of layer and 6 of wire.
_MAX_CELL_COUNT = 1 << 13


@compile_kernel
def _find_duplicate_indices(ticks: NDArray[np.int64], cells: NDArray[np.uint16]) -> NDArray[np.int64]:
    """Return the indices of the hits whose entries in sorted `ticks` and in `cells` equal those of an earlier hit."""
    last_ticks_by_cell = np.full(_MAX_CELL_COUNT, np.iinfo(np.int64).min)
    duplicate_indices = np.empty(len(ticks), np.int64)
    duplicate_count = 0
    for index in range(len(ticks) - 1):
        if ticks[index] == ticks[index + 1]:
            last_ticks_by_cell[cells[index]] = ticks[index]
            duplicate_indices[duplicate_count] = index + 1
            duplicate_count += last_ticks_by_cell[cells[index + 1]] == ticks[index]
    return duplicate_indices[:duplicate_count]


def find_duplicate_hits(hits: Hits) -> Hits:
    """Return those of the time-ordered `hits` that have the cell and the tick of an earlier hit.

    The dead time of a channel is many ticks long, so each of them is a repeated word. A word that was sent three times
    gives two duplicates.
    """
    return hits[_find_duplicate_indices(hits.ticks, hits.cell)]
