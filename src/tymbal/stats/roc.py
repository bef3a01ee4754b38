"""The area under the ROC curve."""

import numpy as np
from numpy.typing import ArrayLike

from tymbal.core.arrays import Array
from tymbal.core.errors import require


def sort_scores(scores: ArrayLike) -> Array:
    """Sort `scores` of shape (N,) or (N, 1) in ascending order, as float64. Empty or NaN scores are an error."""
    values = np.sort(np.ravel(scores)).astype(np.float64, copy=False)
    # NaN sorts last, and would count as the highest score.
    require(len(values) and not np.isnan(values[-1]), "the scores are empty or hold NaN. Give a number for each event.")
    return values


def integrate_roc(weight_below: Array, weight_not_above: Array, signal_weights: Array, total_weight: float) -> float:
    """Compute the AUC from the background weight below, and not above, each signal event. A tie counts one half.

    The three arrays have shape (signal_count,). `total_weight` is the background's total weight times the signal's.
    """
    return float(signal_weights @ (weight_below + weight_not_above) / (2 * total_weight))


def compute_auc(background: ArrayLike, signal: ArrayLike) -> float:
    """Compute the probability that a `signal` score exceeds a `background` score. Shapes are (N,) or (N, 1)."""
    background = sort_scores(background)
    signal = sort_scores(signal)
    count_below = np.searchsorted(background, signal, "left")
    count_not_above = np.searchsorted(background, signal, "right")
    return integrate_roc(count_below, count_not_above, np.ones(len(signal)), len(background) * len(signal))
