"""The distributions that the simulation is tuned on, and their values in the CMS data of 2017."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tymbal.calo.geometry import ETA_REGION_COUNT, REGION_COUNT, Images
from tymbal.core.arrays import Array

type Curve = tuple[Iterable[Any], Iterable[Any]]
"""The x and y coordinates of points."""

TOTAL_PERCENTILES, SCORE_PERCENTILES = (5, 25, 50, 75, 95, 99), (50, 90, 99, 99.9)
CMS_2017: dict[str, Curve] = {
    "total": (TOTAL_PERCENTILES, (88, 131, 308, 438, 635, 788)),
    "occupancy": ((97, 597), (0.24, 0.70)),
    "background_score": (SCORE_PERCENTILES, (10.0, 33.6, 50.9, 63.9)),
    "signal_score": (SCORE_PERCENTILES, (40.5, 84.3, 137.4, 172.1)),
    "efficiency": ((1, 3, 10, 100), (0.090, 0.123, 0.179, 0.287)),
}
"""ZeroBias images, and the published teacher on them and on simulated hadronic top pairs. Rates are in kHz."""

# Files differ in pile-up, so shapes are compared among the images whose total counts are in this range.
_MIN_SHAPE_TOTAL, _MAX_SHAPE_TOTAL = 200, 450
_MIN_IMAGE_COUNT = 5
_TOTAL_EDGES = np.arange(0, 1001, 50)
_COUNT_EDGES = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64])


def compute_percentiles(values: Array, percentiles: Sequence[float]) -> Curve:
    """Compute the curve of `values` against `percentiles`, which run from 0 to 100."""
    return percentiles, np.percentile(values, percentiles)


def compute_image_curves(images: Images) -> dict[str, Curve]:
    """Compute from `images` the percentiles of total counts, the occupancy, the eta profile and the region spectrum."""
    total_counts = images.sum(axis=(1, 2))
    image_counts, total_sums, occupied_sums = (
        np.histogram(total_counts, _TOTAL_EDGES, weights=weights)[0]
        for weights in (None, total_counts, np.count_nonzero(images, axis=(1, 2)))
    )
    is_populated = image_counts >= _MIN_IMAGE_COUNT
    image_counts = image_counts[is_populated]
    curves: dict[str, Curve] = {
        "total": compute_percentiles(total_counts, TOTAL_PERCENTILES),
        "occupancy": (
            total_sums[is_populated] / image_counts,
            occupied_sums[is_populated] / image_counts / REGION_COUNT,
        ),
    }
    selected_images = images[(total_counts >= _MIN_SHAPE_TOTAL) & (total_counts < _MAX_SHAPE_TOTAL)]
    if len(selected_images) >= _MIN_IMAGE_COUNT:
        curves["eta"] = range(ETA_REGION_COUNT), selected_images.sum(axis=(0, 1)) / selected_images.sum()
        bin_widths = np.diff(_COUNT_EDGES)
        spectrum = np.histogram(selected_images, _COUNT_EDGES - 0.5)[0] / bin_widths / len(selected_images)
        curves["spectrum"] = _COUNT_EDGES[:-1] + (bin_widths - 1) / 2, spectrum
    return curves
