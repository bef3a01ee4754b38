"""Hits to time-coherent macro-cells of 4 x 4 cells, by the rule that the firmware applies in each bunch crossing (BX).

1. An empty cell stores its new hit.
2. A hit is due in the last two BX of its window. Of the macro-cells that hold a due hit and have hits in three or four
   layers, the one with the most hits is emitted, and its cells are emptied. A tie goes to the lowest index.
3. A hit at the end of its window is dropped.

Macro-cells overlap by half, so every track lies entirely in one. A hit is emitted with one macro-cell only, so no track
is found twice. The second BX serves another muon that is due at the same time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tymbal.core.errors import require
from tymbal.drift.geometry import MACROCELL_STRIDE, MACROCELL_WIRES, count_macrocells
from tymbal.drift.hits import TICKS_PER_BX, Hits
from tymbal.drift.kernels import compile_inline_kernel, compile_unchecked_division_kernel, count_trailing_zeros
from tymbal.drift.reconstruct.clusters import compute_cluster_window_ticks
from tymbal.drift.settings import Geometry

CELLS_PER_MACROCELL = 4 * MACROCELL_WIRES
_NO_HIT = -1
_BIT_COUNTS = np.array([mask.bit_count() for mask in range(1 << MACROCELL_WIRES)])


class MacrocellHits(NamedTuple):
    """Emitted macro-cells, with their hits."""

    start_bx: NDArray[np.int64]
    """The first BX of the window."""
    chamber: NDArray[np.uint8]
    macrocell: NDArray[np.uint8]
    times: NDArray[np.int16]
    """Shape (N, 4, 4), by layer and position (see `get_mirror_mask`): ticks since the window's start, or -1."""


def check_tiling(geometry: Geometry) -> None:
    """Raise `InputError` if the last wire of `geometry` would be in no macro-cell."""
    require(
        geometry.wires % MACROCELL_STRIDE == 0,
        f"macro-cells cannot tile {geometry.wires} wires. Use an even number, or the method exhaustive.",
    )


def compute_window_bx(geometry: Geometry) -> int:
    """Return the number of BX for which a cell of `geometry` holds a hit: at most the cluster window."""
    return compute_cluster_window_ticks(geometry) // TICKS_PER_BX


def get_mirror_mask(geometry: Geometry) -> int:
    """Return the XOR mask from a wire's index in its macro-cell to its position.

    It mirrors `geometry` where needed, so that the networks always get the same stagger.
    """
    return (MACROCELL_WIRES - 1) * geometry.stagger[0]


@compile_inline_kernel
def _count_macrocell_hits(occupancy: NDArray[np.int64], macrocell: int) -> int:
    """Count the hits of `macrocell` in the layers' wire masks `occupancy`. Return 0 for fewer than three layers."""
    hit_count = layer_count = 0
    for layer in range(4):
        layer_hit_count = _BIT_COUNTS[occupancy[layer] >> MACROCELL_STRIDE * macrocell & 15]
        hit_count += layer_hit_count
        layer_count += layer_hit_count > 0
    return hit_count * (layer_count >= 3)


@compile_unchecked_division_kernel
def _emit_macrocells(
    ticks: NDArray[np.int64],
    cells: NDArray[np.uint16],
    window_bx: int,
    macrocell_count: int,
    mirror_mask: int,
    output: MacrocellHits,
) -> int:
    """Apply the grouping rule to the hits `ticks` and `cells`. Fill `output`, and return the number of its rows."""
    # `stored_hits` has the index of each cell's last stored hit. `occupancy` has one bit per occupied cell.
    stored_hits, occupancy = np.zeros(256, np.uint32), np.zeros(4, np.int64)
    is_held = np.zeros(len(ticks), np.bool_)
    output_start_bx, output_chambers, output_macrocells, output_times = output
    output_count = oldest_hit = next_hit = start_bx = 0
    while oldest_hit < len(ticks):
        # Only step 1 applies until the oldest hit is due, so the time advances to that BX.
        due_start_bx, chamber = ticks[oldest_hit] // TICKS_PER_BX - 1, cells[oldest_hit] >> 8
        start_bx = due_start_bx if oldest_hit == next_hit else max(due_start_bx, start_bx + 1)
        start_ticks, end_ticks = start_bx * TICKS_PER_BX, (start_bx + window_bx) * TICKS_PER_BX
        while next_hit < len(ticks) and cells[next_hit] >> 8 == chamber and ticks[next_hit] < end_ticks:
            cell = cells[next_hit] & 255
            if not occupancy[cell >> 6] >> (cell & 63) & 1:
                occupancy[cell >> 6] |= 1 << (cell & 63)
                stored_hits[cell], is_held[next_hit] = next_hit, True
            next_hit += 1

        # A key is the hit count above the inverted macro-cell index, so that its maximum also breaks ties.
        best_key, due_hit = 0, oldest_hit
        while due_hit < next_hit and ticks[due_hit] < start_ticks + 2 * TICKS_PER_BX:
            if is_held[due_hit]:
                last_macrocell = (cells[due_hit] & 63) // MACROCELL_STRIDE
                for macrocell in (max(last_macrocell - 1, 0), min(last_macrocell, macrocell_count - 1)):
                    best_key = max(best_key, _count_macrocell_hits(occupancy, macrocell) << 8 | 255 - macrocell)
            due_hit += 1
        if best_key >> 8:
            macrocell = 255 - (best_key & 255)
            output_start_bx[output_count] = start_bx
            output_chambers[output_count], output_macrocells[output_count] = chamber, macrocell
            for layer in range(4):
                wire_mask = occupancy[layer] & 15 << MACROCELL_STRIDE * macrocell
                occupancy[layer] ^= wire_mask
                while wire_mask:
                    wire = count_trailing_zeros(wire_mask)
                    wire_mask &= wire_mask - 1
                    hit = stored_hits[layer << 6 | wire]
                    position = wire - MACROCELL_STRIDE * macrocell ^ mirror_mask
                    output_times[output_count, layer, position] = ticks[hit] - start_ticks
                    is_held[hit] = False
            output_count += 1

        while oldest_hit < next_hit and (not is_held[oldest_hit] or ticks[oldest_hit] < start_ticks + TICKS_PER_BX):
            occupancy[cells[oldest_hit] >> 6 & 3] &= ~(np.int64(is_held[oldest_hit]) << (cells[oldest_hit] & 63))
            oldest_hit += 1
    return output_count


def group_hits(hits: Hits, geometry: Geometry) -> MacrocellHits:
    """Group `hits`, which are sorted by chamber and then time, into the macro-cells of `geometry`."""
    check_tiling(geometry)
    capacity = len(hits) // 3
    times = np.full((capacity, 4, MACROCELL_WIRES), _NO_HIT, np.int16)
    output = MacrocellHits(
        np.empty(capacity, np.int64), np.empty(capacity, np.uint8), np.empty(capacity, np.uint8), times
    )
    group_count = _emit_macrocells(
        hits.ticks,
        hits.cell,
        compute_window_bx(geometry),
        count_macrocells(geometry),
        get_mirror_mask(geometry),
        output,
    )
    return MacrocellHits._make(array[:group_count] for array in output)
