"""A model's metrics on weighted events. The scores are sorted once, so that a bootstrap replica takes linear time."""

from collections.abc import Sequence

import numpy as np

from tymbal.core.arrays import Array
from tymbal.stats.distances import ScoreDistributions
from tymbal.stats.rates import compute_max_passing_count
from tymbal.stats.roc import integrate_roc


class _SignalScores:
    """One signal's `scores`, located among the sorted distinct `background_levels` and compared with the teacher's."""

    def __init__(self, background_levels: Array, scores: Array, teacher_scores: Array) -> None:
        self.levels_below = np.searchsorted(background_levels, scores, "left")
        self.levels_not_above = np.searchsorted(background_levels, scores, "right")
        self.absolute_errors = np.abs(scores - teacher_scores)
        self.distributions = ScoreDistributions(scores, teacher_scores)


class WeightedMetrics:
    """One model's scores of the `background` and of each of the `signals`, with the `teacher`'s of each signal."""

    def __init__(self, background: Array, signals: Sequence[Array], teacher: Sequence[Array]) -> None:
        levels, self._background_levels = np.unique(background, return_inverse=True)
        self._signals = [_SignalScores(levels, *pair) for pair in zip(signals, teacher, strict=True)]

    def compute_metrics(
        self, fractions: Sequence[float], background_weights: Array, signal_weights: Sequence[Array]
    ) -> Array:
        """Compute a row per signal: the AUC, the efficiency at each background fraction in `fractions`, MAE and EMD.

        `background_weights` and each array of `signal_weights` have one entry per event.
        """
        cumulative_weights = np.concatenate(
            [[0.0], np.cumsum(np.bincount(self._background_levels, background_weights))]
        )
        total_weight = cumulative_weights[-1]
        failing_weights = [total_weight - compute_max_passing_count(fraction, total_weight) for fraction in fractions]
        failing_level_counts = np.searchsorted(cumulative_weights, failing_weights)
        rows = []
        for signal, weights in zip(self._signals, signal_weights, strict=True):
            normalised_weights = weights / weights.sum()
            auc = integrate_roc(
                cumulative_weights[signal.levels_below],
                cumulative_weights[signal.levels_not_above],
                normalised_weights,
                total_weight,
            )
            efficiencies = [normalised_weights @ (signal.levels_below >= count) for count in failing_level_counts]
            emd = signal.distributions.integrate_cdf_difference(normalised_weights)
            rows.append([auc, *efficiencies, normalised_weights @ signal.absolute_errors, emd])
        return np.array(rows)
