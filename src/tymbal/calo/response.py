"""The detector's response as tables of equally likely outcomes, so that one random index simulates one tower."""

from statistics import NormalDist

import numpy as np

from tymbal.calo import geometry
from tymbal.calo.deposits import LEVEL_COUNT, convert_levels_to_gev
from tymbal.calo.settings import DetectorSettings
from tymbal.core.arrays import Array

RESPONSE_BITS, NOISE_BITS = 7, 14
RING_COUNT = geometry.ETA_REGION_COUNT // 2
REGION_RINGS = np.abs(np.arange(geometry.REGION_COUNT) % geometry.ETA_REGION_COUNT - (RING_COUNT - 0.5)).astype(
    np.uint8
)
"""The ring of each region, counted from eta = 0 outwards."""
_RING_ETAS = geometry.TOWER_ETA_EDGES[geometry.ETA_TOWER_COUNT // 2 + 2 :: geometry.TOWERS_PER_SIDE]


def _compute_bin_centres(index_bits: int) -> Array:
    """Compute the centres of 2**index_bits equal bins of the interval [0, 1]."""
    return np.arange(0.5, 1 << index_bits, dtype=np.float64) / (1 << index_bits)


def build_response_table(detector: DetectorSettings) -> Array:
    """Build the counts that `detector` measures for a deposit, as uint16 of shape (layer, ring, level, outcome).

    The mean is `em_scale` ET, or `hadron_scale` ET^2 / (ET + `hadron_half_gev`). The outcomes are log-normal around
    it, with a relative width of resolution / sqrt(E), and are then zero-suppressed, rounded and saturated.
    """
    true_gev = convert_levels_to_gev(np.arange(LEVEL_COUNT, dtype=np.uint8))
    mean_gev = np.array(
        [detector.em_scale * true_gev, detector.hadron_scale * true_gev**2 / (true_gev + detector.hadron_half_gev)]
    )
    resolutions = np.array([detector.em_resolution, detector.hadron_resolution])
    variances = np.log1p(resolutions[:, None, None] ** 2 / np.outer(np.cosh(_RING_ETAS), true_gev))[..., None]
    normal_quantiles = np.array([NormalDist().inv_cdf(centre) for centre in _compute_bin_centres(RESPONSE_BITS)])
    measured_gev = mean_gev[:, None, :, None] * np.exp(np.sqrt(variances) * normal_quantiles - variances / 2)
    counts = np.minimum(np.rint(measured_gev / geometry.GEV_PER_COUNT), geometry.TOWER_MAX)
    return np.where(measured_gev >= np.array(detector.threshold_gev)[:, None, None], counts, 0).astype(np.uint16)


def build_noise_table(detector: DetectorSettings) -> Array:
    """Build the counts of a region of `detector` without any collision, as uint16 of shape (ring, outcome)."""
    survival_probabilities = _compute_bin_centres(NOISE_BITS) / np.maximum(detector.noise_occupancy, 1e-9)[:, None]
    counts: Array = np.ceil(np.log(survival_probabilities) / np.log1p(-1 / detector.noise_counts))
    return counts.clip(0, geometry.REGION_MAX).astype(np.uint16)
