"""The plain mean-timer fit that the chambers' users apply. On real runs, the methods are compared with it."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tymbal.drift.geometry import compute_layer_z_mm, compute_wire_x_mm
from tymbal.drift.hits import NS_PER_TICK, Hits
from tymbal.drift.settings import Geometry

CLUSTER_GAP_NS = 400.0
_DRIFT_TOLERANCE_NS = 20.0
_MAX_RSS_MM2 = 4.0


@dataclass(frozen=True)
class Clusters:
    """Hits sorted by chamber and then time, and the index at which each cluster starts."""

    hits: Hits
    start_indices: NDArray[np.int64]

    @classmethod
    def from_hits(cls, hits: Hits, gap_ns: float = CLUSTER_GAP_NS) -> Self:
        """Split each chamber's time-ordered `hits` wherever consecutive ones are more than `gap_ns` apart."""
        hits = hits[np.argsort(hits.chamber, kind="stable")]
        is_boundary = (np.diff(hits.ticks) > round(gap_ns / NS_PER_TICK)) | (np.diff(hits.chamber) != 0)
        return cls(hits, np.flatnonzero(np.append(True, is_boundary)[: len(hits)]))

    @property
    def hit_counts(self) -> NDArray[np.int64]:
        """The number of hits in each cluster."""
        return np.diff(self.start_indices, append=len(self.hits))

    @property
    def layer_counts(self) -> NDArray[np.uint8]:
        """The number of layers with a hit in each cluster."""
        return np.asarray(np.bitwise_count(np.bitwise_or.reduceat(1 << self.hits.layer, self.start_indices)))


@dataclass(frozen=True)
class Segments:
    """The clusters that the reference fit accepts, and their track parameters."""

    candidate_count: int
    """The number of clusters of exactly four adjacent hits, one in each layer."""
    cluster_index: NDArray[np.int64]
    chamber: NDArray[np.uint8]
    t0_ns: NDArray[np.float64]
    slope: NDArray[np.float64]
    rss_mm2: NDArray[np.float64]
    drift_ns: NDArray[np.float64]
    """Shape (segments, 4)."""


def fit_reference_segments(clusters: Clusters, geometry: Geometry) -> Segments:
    """Fit those of `clusters` that have exactly four adjacent hits in `geometry`, by least squares.

    Each of the 14 mixed combinations of sides is fitted. A fit is valid if its drift times are within 20 ns of their
    range and its slope is at most 1. The valid fit with the minimum residual sum of squares below 4 mm**2 is selected.
    """
    hits, velocity = clusters.hits, geometry.drift_velocity_mm_per_ns
    cluster_index = np.flatnonzero((clusters.hit_counts == 4) & (clusters.layer_counts == 4))
    hit_index = clusters.start_indices[cluster_index, None] + np.arange(4)
    hit_index = np.take_along_axis(hit_index, np.argsort(hits.layer[hit_index], axis=1), axis=1)
    wire_x_mm = compute_wire_x_mm(geometry, hits)[hit_index]
    is_adjacent = (np.abs(np.diff(wire_x_mm)) < geometry.cell_width_mm).all(axis=1)
    cluster_index, hit_index, wire_x_mm = cluster_index[is_adjacent], hit_index[is_adjacent], wire_x_mm[is_adjacent]
    origin_ticks = hits.ticks[hit_index[:, 0]]
    time_ns = (hits.ticks[hit_index] - origin_ticks[:, None]) * NS_PER_TICK

    best_rss, slope, t0_ns = np.full((3, len(hit_index)), _MAX_RSS_MM2)
    for signed_velocities in list(itertools.product((-velocity, velocity), repeat=4))[1:-1]:
        design_matrix = np.column_stack([np.ones(4), compute_layer_z_mm(geometry), signed_velocities])
        positions = wire_x_mm + np.array(signed_velocities) * time_ns
        parameters = positions @ np.linalg.pinv(design_matrix).T
        rss = ((positions - parameters @ design_matrix.T) ** 2).sum(axis=1)
        drift_ns = time_ns - parameters[:, 2:]
        is_in_range = (drift_ns >= -_DRIFT_TOLERANCE_NS) & (drift_ns <= geometry.max_drift_ns + _DRIFT_TOLERANCE_NS)
        is_better = is_in_range.all(axis=1) & (np.abs(parameters[:, 1]) <= 1) & (rss < best_rss)
        best_rss[is_better] = rss[is_better]
        slope[is_better], t0_ns[is_better] = parameters[is_better, 1:].T

    chamber = hits.chamber[hit_index[:, 0]]
    columns = (cluster_index, chamber, origin_ticks * NS_PER_TICK + t0_ns, slope, best_rss, time_ns - t0_ns[:, None])
    return Segments(len(hit_index), *(column[best_rss < _MAX_RSS_MM2] for column in columns))
