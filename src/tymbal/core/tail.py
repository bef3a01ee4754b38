"""The loss weight that every student and baseline gives to high scores, where the trigger threshold lies."""

import numpy as np

from tymbal.core.arrays import Array


def compute_tail_weights(scores: Array, tail_weight: float, range_scores: Array | None = None) -> Array:
    """Compute a weight for each of `scores` (N,), linear from 1 at the minimum to `1 + tail_weight` at the maximum.

    The minimum and maximum are those of `range_scores`, which defaults to `scores`.
    """
    range_scores = scores if range_scores is None else range_scores
    min_score, max_score = float(range_scores.min()), float(range_scores.max())
    return np.asarray(
        1 + tail_weight * ((scores.astype(np.float64) - min_score) / (max_score - min_score or 1.0)).clip(0, 1)
    )
