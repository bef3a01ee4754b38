"""Observables of a cosmic run under the reference fit. The simulator is tuned on them, and compared by them."""

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.drift.geometry import list_cells
from tymbal.drift.hits import TICKS_PER_SECOND, Hits
from tymbal.drift.reconstruct.validation import MATCH_NS, compute_mean, compute_robust_width, pair_chamber_segments
from tymbal.drift.reference import Clusters, fit_reference_segments
from tymbal.drift.settings import Geometry

RUN_591 = {
    "hits_hz": 4968.0,
    "noise_mean_hz": 13.7,
    "noise_median_hz": 7.71,
    "muons_hz": 69.4,
    "segments_hz": 34.2,
    "three_hit_share": 0.179,
    "over_four_hit_share": 0.196,
    "hits_per_muon": 4.14,
    "resolution_mm": 0.599,
    "angle_sd_deg": 22.2,
    "t0_difference_width_ns": 6.72,
    "t0_difference_tail": 0.059,
}
"""The metrics of `compute_observables` for the Legnaro cosmic run 591, which is not distributed with this package."""

_BURST_WINDOW_TICKS = TICKS_PER_SECOND // 10
# The median of the chi-squared distribution with one degree of freedom.
_MEDIAN_CHI2 = 0.4549


def compute_live_seconds(hits: Hits) -> float:
    """Return the time that the time-ordered `hits` span, without their gaps of over a second."""
    gap_ticks = np.diff(hits.ticks)
    return float(gap_ticks[gap_ticks <= TICKS_PER_SECOND].sum() / TICKS_PER_SECOND)


def compute_observables(hits: Hits, geometry: Geometry, source: str) -> tuple[dict[str, Array], dict[str, float]]:
    """Return the samples to histogram, and the summary metrics, of the time-ordered `hits` in `geometry`.

    A noise hit is one that is alone in its cluster. An error message names `source`.
    """
    clusters, live_seconds = Clusters.from_hits(hits), compute_live_seconds(hits)
    segments = fit_reference_segments(clusters, geometry)
    require(
        len(segments.slope) > 1 and live_seconds,
        f"{source}: has fewer than two four-hit muons. Use a longer cosmic run.",
    )
    is_muon = clusters.layer_counts >= 3
    noise_hits = clusters.hits[clusters.start_indices[clusters.hit_counts == 1]]
    noise_hz = (
        np.bincount(noise_hits.cell, minlength=geometry.chambers << 8)[list_cells(geometry).ravel()] / live_seconds
    )
    _, window_counts = np.unique(noise_hits.ticks // _BURST_WINDOW_TICKS << 16 | noise_hits.cell, return_counts=True)
    t0_differences = [
        difference_ns - np.median(difference_ns)
        for _, _, difference_ns in pair_chamber_segments(segments, geometry)
        if len(difference_ns)
    ]
    samples = {
        "noise_hz": noise_hz,
        "noise_in_100_ms": window_counts.astype(float),
        "cluster_hits": clusters.hit_counts[is_muon].astype(float),
        "drift_ns": segments.drift_ns.ravel(),
        "angle_deg": np.degrees(np.arctan(segments.slope)),
        "residual_mm": np.sqrt(segments.rss_mm2),
        "t0_difference_ns": np.concatenate([[], *t0_differences]),
    }
    chamber_seconds = live_seconds * geometry.chambers
    return samples, {
        "hits_hz": len(hits) / live_seconds,
        "noise_mean_hz": float(noise_hz.mean()),
        "noise_median_hz": float(np.median(noise_hz)),
        "muons_hz": int(is_muon.sum()) / chamber_seconds,
        "segments_hz": len(segments.slope) / chamber_seconds,
        "three_hit_share": compute_mean(samples["cluster_hits"] == 3),
        "over_four_hit_share": compute_mean(samples["cluster_hits"] > 4),
        "hits_per_muon": compute_mean(samples["cluster_hits"]),
        "resolution_mm": float(np.sqrt(np.median(segments.rss_mm2) / _MEDIAN_CHI2)),
        "angle_sd_deg": float(samples["angle_deg"].std()),
        "t0_difference_width_ns": compute_robust_width(samples["t0_difference_ns"]),
        "t0_difference_tail": compute_mean(np.abs(samples["t0_difference_ns"]) > MATCH_NS),
    }
