"""Metrics of stubs: against the simulator's truth, against other chambers, and against the test beam's known t0."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.drift.decode.text import BEAM_T0_TICKS
from tymbal.drift.hits import NS_PER_TICK, TICKS_PER_ORBIT, Hits, Stubs, compute_t0_ns
from tymbal.drift.reference import Clusters, Segments, fit_reference_segments
from tymbal.drift.settings import Geometry

MATCH_NS = 30.0
"""Two times of one muon agree if they are this close."""
BEAM_GAP_NS = 5000.0
"""A cluster that is split at this gap is one chamber in one test-beam event."""
# Two times this close belong to one muon.
_SAME_MUON_NS = 500.0
_MAX_PAIR_DIFFERENCE_NS = 200.0


def compute_robust_width(values: Array) -> float:
    """Return the interquartile range of `values` / 1.349, which for a Gaussian is its standard deviation, or NaN."""
    return float(np.diff(np.percentile(values, [25, 75]))[0] / 1.349) if len(values) else np.nan


def compute_mean(values: Array) -> float:
    """Return the mean of `values`, or NaN, without a warning, if there are none."""
    return float(values.mean()) if len(values) else np.nan


def find_nearest(times: Array, reference_times: Array) -> tuple[Array, Array]:
    """Return, for each of `times`, the index of the nearest of `reference_times`, and the time minus that one.

    The difference is infinite if `reference_times` is empty.
    """
    sort_order = np.argsort(reference_times)
    padded_times = np.concatenate([[-np.inf], reference_times[sort_order], [np.inf]])
    next_index = np.searchsorted(padded_times, times)
    nearest_index = next_index - (times - padded_times[next_index - 1] < padded_times[next_index] - times)
    return np.concatenate([[0], sort_order, [0]])[nearest_index], times - padded_times[nearest_index]


def _find_nearest_in_chamber(
    times: Array, chambers: Array, reference_times: Array, reference_chambers: Array
) -> tuple[Array, Array]:
    """Return the result of `find_nearest` with each of `times` restricted to the references of the same chamber."""
    indices, differences = np.zeros(len(times), np.int64), np.full(len(times), np.inf)
    for chamber in np.unique(reference_chambers):
        is_in_chamber, reference_indices = chambers == chamber, np.flatnonzero(reference_chambers == chamber)
        nearest_index, differences[is_in_chamber] = find_nearest(
            times[is_in_chamber], reference_times[reference_indices]
        )
        indices[is_in_chamber] = reference_indices[nearest_index]
    return indices, differences


@dataclass(frozen=True)
class TruthMatch:
    """The comparison of stubs with the true crossings of a simulated run."""

    stub_count: int
    true_slope: Array
    """The slope of each crossing that has three or four recorded muon hits."""
    is_found: Array
    """Whether each of those crossings has a stub within 30 ns."""
    errors: dict[str, Array]
    """`t0_ns`, `x0_mm` and `theta_mrad` of each matched stub, minus the truth."""

    def compute_metrics(self) -> dict[str, float]:
        """Return the number of `stubs`, three fractions, and the robust width of each error.

        `efficiency` is the mean of `is_found`. `fake` is the fraction of stubs that match no muon, and `mistimed` the
        fraction that match one and miss its time by more than 30 ns.
        """
        t0_error_ns = self.errors["t0_ns"]
        return {
            "stubs": self.stub_count,
            "efficiency": compute_mean(self.is_found),
            "fake": (self.stub_count - len(t0_error_ns)) / max(self.stub_count, 1),
            "mistimed": int(np.count_nonzero(np.abs(t0_error_ns) > MATCH_NS)) / max(self.stub_count, 1),
            **{name.replace("_", "_width_"): compute_robust_width(values) for name, values in self.errors.items()},
        }


def match_to_truth(stubs: Stubs, crossings: Array, geometry: Geometry) -> TruthMatch:
    """Match each of `crossings` with the nearest in time of the `stubs` within 500 ns and one cell of `geometry`."""
    crossing_index, t0_error_ns = _find_nearest_in_chamber(
        compute_t0_ns(stubs), stubs["chamber"], crossings["t0_ticks"] * NS_PER_TICK, crossings["chamber"]
    )
    nearest_crossings = crossings[crossing_index]
    x0_error_mm = stubs["x0_mm"] - nearest_crossings["x0_mm"]
    theta_error = np.arctan(stubs["slope"]) - np.arctan(nearest_crossings["slope"])
    candidate_indices = np.flatnonzero(
        (np.abs(t0_error_ns) <= _SAME_MUON_NS) & (np.abs(x0_error_mm) <= geometry.cell_width_mm)
    )
    candidate_indices = candidate_indices[np.argsort(np.abs(t0_error_ns[candidate_indices]))]
    matched_indices = candidate_indices[np.unique(crossing_index[candidate_indices], return_index=True)[1]]
    reconstructible_indices = np.flatnonzero(crossings["n_hits"] >= 3)
    is_found = np.isin(
        reconstructible_indices, crossing_index[matched_indices[np.abs(t0_error_ns[matched_indices]) <= MATCH_NS]]
    )
    errors = {
        "t0_ns": t0_error_ns[matched_indices],
        "x0_mm": x0_error_mm[matched_indices],
        "theta_mrad": 1000 * theta_error[matched_indices],
    }
    return TruthMatch(len(stubs), crossings["slope"][reconstructible_indices], is_found, errors)


def _find_stub_clusters(stubs: Stubs, clusters: Clusters, geometry: Geometry) -> Array:
    """Return, for each of `stubs`, the index of the cluster whose hit is nearest to the middle of its drift window."""
    middle_ticks = stubs["t0_ticks"] + geometry.max_drift_ns / 2 / NS_PER_TICK
    hit_index, _ = _find_nearest_in_chamber(middle_ticks, stubs["chamber"], clusters.hits.ticks, clusters.hits.chamber)
    return np.searchsorted(clusters.start_indices, hit_index, side="right") - 1


def pair_chamber_segments(segments: Segments, geometry: Geometry) -> Iterator[tuple[Array, Array, Array]]:
    """Yield, for each pair of chambers of `geometry`, the indices of their `segments` that are within 200 ns.

    Each item is the indices in the first chamber, those in the second, and the differences of their t0 in ns.
    """
    for chamber_pair in itertools.combinations(range(geometry.chambers), 2):
        first_indices, second_indices = (np.flatnonzero(segments.chamber == chamber) for chamber in chamber_pair)
        nearest_index, difference_ns = find_nearest(segments.t0_ns[first_indices], segments.t0_ns[second_indices])
        is_paired = np.abs(difference_ns) <= _MAX_PAIR_DIFFERENCE_NS
        yield first_indices[is_paired], second_indices[nearest_index[is_paired]], difference_ns[is_paired]


def compute_cosmic_metrics(stubs: Stubs, hits: Hits, geometry: Geometry) -> dict[str, float]:
    """Compute the metrics of the `stubs` of a real cosmic run, whose `hits` in `geometry` are in time order.

    `with_stub`: the fraction of clusters of three or more layers that have a stub.
    `purity`: the fraction of stubs within 30 ns of a reference segment in another chamber, among those within 500 ns.
    `width_ratio`: the width of t0 differences between chambers, over the reference's, in the clusters that both fit
    (each pair of chambers centred on its median). `worst_width_ratio` is that of the worst pair.
    """
    clusters = Clusters.from_hits(hits)
    segments = fit_reference_segments(clusters, geometry)
    cluster_index, t0_ns = _find_stub_clusters(stubs, clusters, geometry), compute_t0_ns(stubs)
    distance_ns = np.full(len(stubs), np.inf)
    for chamber in range(geometry.chambers):
        is_in_chamber = stubs["chamber"] == chamber
        other_t0_ns = segments.t0_ns[segments.chamber != chamber]
        distance_ns[is_in_chamber] = np.abs(find_nearest(t0_ns[is_in_chamber], other_t0_ns)[1])

    cluster_t0_ns = np.full(len(clusters.start_indices), np.nan)
    cluster_t0_ns[cluster_index] = t0_ns
    stub_t0_ns = cluster_t0_ns[segments.cluster_index]
    difference_pairs = []
    for first_indices, second_indices, reference_ns in pair_chamber_segments(segments, geometry):
        stub_ns = stub_t0_ns[first_indices] - stub_t0_ns[second_indices]
        # The reference keeps all its pairs, so that dropping difficult clusters does not narrow its width too.
        if np.isfinite(stub_ns).any():
            difference_pairs.append(
                [values - np.median(values) for values in (stub_ns[np.isfinite(stub_ns)], reference_ns)]
            )
    stub_width, reference_width = (
        compute_robust_width(np.concatenate([[], *(pair[index] for pair in difference_pairs)])) for index in (0, 1)
    )
    pair_ratios = [
        compute_robust_width(stub_ns) / compute_robust_width(reference_ns) for stub_ns, reference_ns in difference_pairs
    ]
    muon_clusters = np.flatnonzero(clusters.layer_counts >= 3)
    return {
        "clusters": len(muon_clusters),
        "stubs": len(stubs),
        "with_stub": compute_mean(np.isin(muon_clusters, cluster_index)),
        "purity": compute_mean(distance_ns[distance_ns <= _SAME_MUON_NS] <= MATCH_NS),
        "width_ratio": stub_width / reference_width,
        "worst_width_ratio": max(pair_ratios, default=np.nan),
    }


def randomize_event_times(hits: Hits, seed: int) -> tuple[Hits, Array]:
    """Shift each test-beam event of `hits` within its orbit, at random by `seed`. Return the hits and each t0 tick."""
    orbits, event_index = np.unique(hits.ticks // TICKS_PER_ORBIT, return_inverse=True)
    shifts = create_generator(seed, "beam").integers(TICKS_PER_ORBIT // 2, size=len(orbits))
    return Hits(hits.ticks + shifts[event_index], hits.cell), orbits * TICKS_PER_ORBIT + BEAM_T0_TICKS + shifts


def compute_beam_metrics(t0_ns: Array, true_ticks: Array, segment_count: int) -> dict[str, float]:
    """Return the number of `t0_ns`, also over `segment_count`, and the median, width and tail of their errors.

    Each error is against the nearest of `true_ticks`.
    """
    _, error_ns = find_nearest(t0_ns, true_ticks * NS_PER_TICK)
    return {
        "stubs": len(error_ns),
        "per_segment": len(error_ns) / segment_count,
        "t0_median_ns": float(np.median(error_ns)) if len(error_ns) else np.nan,
        "t0_width_ns": compute_robust_width(error_ns),
        "beyond_30_ns": compute_mean(np.abs(error_ns) > MATCH_NS),
    }
