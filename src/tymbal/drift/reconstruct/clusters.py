"""Selection and grouping of the hits that can belong to one muon. Most hits are isolated noise, and are dropped."""

import numpy as np
from numpy.typing import NDArray

from tymbal.drift.geometry import build_cell_mask
from tymbal.drift.hits import NS_PER_TICK, Hits
from tymbal.drift.kernels import compile_kernel
from tymbal.drift.settings import Geometry

_MARGIN_NS = 60.0
# A cluster of up to this many hits is fitted whole; a larger one is first split into its connected components.
_MAX_UNSPLIT_HIT_COUNT = 8
# The maximum distance, in half cells, between two hits of one track that are consecutive in x.
_MAX_COLUMN_DISTANCE = 2
# Bit m is set if the layer mask m has three or four bits.
_HAS_THREE_LAYERS = sum(1 << mask for mask in range(16) if mask.bit_count() >= 3)


def compute_cluster_window_ticks(geometry: Geometry) -> int:
    """Return the maximum time between two hits of one muon in `geometry`."""
    return round((geometry.max_drift_ns + _MARGIN_NS) / NS_PER_TICK)


@compile_kernel
def _filter_clustered_hits(
    ticks: NDArray[np.int64], cells: NDArray[np.uint16], is_masked: NDArray[np.bool_], window_ticks: int
) -> tuple[NDArray[np.int64], NDArray[np.uint16]]:
    """Return the candidates' `ticks` and `cells`, each of shape (2, N): row 0 by chamber, and row 1 by time alone."""
    # Unsigned indices avoid a check for negative ones, and no branch depends on the data: each halves the time.
    chamber_count = len(is_masked) >> 8
    latest_ticks = np.full(chamber_count, -(1 << 62))
    # A cluster's label is the index of its first hit. Masked hits get the last label, which has no layers.
    current_labels = np.zeros(chamber_count, np.uint32)
    labels = np.empty(len(ticks), np.uint32)
    layer_masks = np.zeros(len(ticks) + 1, np.uint8)
    for index in range(len(ticks)):
        cell = cells[index]
        chamber = np.uint32(cell >> 8)
        if is_masked[cell]:
            labels[index] = len(ticks)
            continue
        starts_cluster = np.int64(ticks[index] - latest_ticks[chamber] > window_ticks)
        label = np.uint32(current_labels[chamber] + starts_cluster * (index - current_labels[chamber]))
        labels[index] = current_labels[chamber] = label
        latest_ticks[chamber] = ticks[index]
        layer_masks[label] |= 1 << (cell >> 6 & 3)

    # The indices of the candidates overwrite the labels, each of which is read first.
    candidate_count = 0
    for index in range(len(ticks)):
        is_candidate = _HAS_THREE_LAYERS >> layer_masks[labels[index]] & 1
        labels[np.uint32(candidate_count)] = index
        candidate_count += is_candidate
    candidate_indices = labels[:candidate_count]

    # A counting sort by chamber.
    offsets = np.zeros(chamber_count + 1, np.uint32)
    for index in candidate_indices:
        offsets[np.uint32((cells[index] >> 8) + 1)] += 1
    for previous_chamber in range(chamber_count):
        offsets[previous_chamber + 1] += offsets[previous_chamber]
    candidate_ticks, candidate_cells = (
        np.empty((2, candidate_count), np.int64),
        np.empty((2, candidate_count), np.uint16),
    )
    for time_rank, index in enumerate(candidate_indices):
        chamber = np.uint32(cells[index] >> 8)
        offset = offsets[chamber]
        candidate_ticks[0, offset] = candidate_ticks[1, time_rank] = ticks[index]
        candidate_cells[0, offset] = candidate_cells[1, time_rank] = cells[index]
        offsets[chamber] = offset + 1
    return candidate_ticks, candidate_cells


def select_candidate_hits(hits: Hits, geometry: Geometry) -> tuple[Hits, Hits]:
    """Select the hits of clusters in three or more layers. Return them by chamber and then time, and by time alone.

    `hits` are in time order. A cluster is a sequence of one chamber's hits, without those that `geometry` masks, that
    has no gap above `compute_cluster_window_ticks`.
    """
    is_masked = build_cell_mask(geometry, geometry.masked)
    ticks, cells = _filter_clustered_hits(hits.ticks, hits.cell, is_masked, compute_cluster_window_ticks(geometry))
    return Hits(ticks[0], cells[0]), Hits(ticks[1], cells[1])


@compile_kernel
def _find_root(parents: NDArray[np.int64], index: int) -> int:
    """Return the root of `index` in the union-find forest `parents`, with path halving."""
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@compile_kernel
def _label_components(
    ticks: NDArray[np.int64], cells: NDArray[np.uint16], top_stagger: int, window_ticks: int
) -> NDArray[np.int64]:
    """Return, for each hit, the index of the first hit that a chain of neighbours in x and time connects it to."""
    parents = np.full(len(ticks), -1)
    last_hit_by_column = np.full(128 + 2 * _MAX_COLUMN_DISTANCE, -1)
    for index in range(len(ticks)):
        parents[index] = index
        column = 2 * (cells[index] & 63) + ((cells[index] >> 6) + top_stagger & 1) + _MAX_COLUMN_DISTANCE
        for neighbour_column in range(column - _MAX_COLUMN_DISTANCE, column + _MAX_COLUMN_DISTANCE + 1):
            neighbour = last_hit_by_column[neighbour_column]
            if neighbour >= 0 and ticks[index] - ticks[neighbour] <= window_ticks:
                root, neighbour_root = _find_root(parents, index), _find_root(parents, neighbour)
                parents[max(root, neighbour_root)] = min(root, neighbour_root)
        last_hit_by_column[column] = index
    for index in range(len(ticks)):
        parents[index] = parents[parents[index]]
    return parents


@compile_kernel
def split_into_groups(
    ticks: NDArray[np.int64], cells: NDArray[np.uint16], top_stagger: int, window_ticks: int
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Split the candidates `ticks` and `cells` into groups. Return their indices group by group, and each offset.

    A shower, or a chain of hits at a high rate, is split into components that are separate in x or by more than
    `window_ticks`. `top_stagger` is the stagger of the top layer.
    """
    hit_indices, group_starts = np.empty(len(ticks), np.uint32), np.empty(len(ticks) + 1, np.uint32)
    group_count = start = 0
    for end in range(1, len(ticks) + 1):
        hit_indices[end - 1] = end - 1
        if end < len(ticks) and cells[end] >> 8 == cells[end - 1] >> 8 and ticks[end] - ticks[end - 1] <= window_ticks:
            continue
        group_starts[group_count] = start
        group_count += 1
        if end - start > _MAX_UNSPLIT_HIT_COUNT:
            labels = _label_components(ticks[start:end], cells[start:end], top_stagger, window_ticks)
            # A counting sort by label, which keeps the time order within each component.
            offsets = np.zeros(len(labels) + 1, np.uint32)
            for label in labels:
                offsets[label + 1] += 1
            for label in range(1, len(labels)):
                if offsets[label + 1]:
                    group_starts[group_count] = start + offsets[label]
                    group_count += 1
                offsets[label + 1] += offsets[label]
            for index in range(len(labels)):
                hit_indices[start + offsets[labels[index]]] = start + index
                offsets[labels[index]] += 1
        start = end
    group_starts[group_count] = len(ticks)
    return hit_indices, group_starts[: group_count + 1]
