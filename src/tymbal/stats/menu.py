"""The OR of several triggers that share one total rate."""

import itertools
from collections.abc import Sequence

import numpy as np

from tymbal.core.arrays import Array
from tymbal.stats.rates import compute_max_passing_count

_ALLOCATION_STEPS = 10


class TriggerMenu:
    """Each trigger's scores of one `background` and one `signal`, for cuts that pass `fraction` of the background.

    An allocation gives each trigger a share. The individual rates are in that proportion, and are scaled up as long as
    the rate of their OR, in which an event counts once, is within the fraction. Tied scores pass or fail together.
    """

    def __init__(self, background: Sequence[Array], signal: Sequence[Array], fraction: float) -> None:
        self._fraction = fraction
        self._sample_sizes = len(background[0]), len(signal[0])
        # In no replica does a cut pass more background events than this.
        max_rank = 2 * compute_max_passing_count(fraction, len(background[0])) + 1000
        self._top_rows = [np.argsort(-scores)[:max_rank] for scores in background]
        self._candidate_rows = np.unique(np.concatenate(self._top_rows))
        # The rank of an event is the number of top background events with at least its score.
        self._candidate_ranks, self._signal_ranks = [], []
        for background_scores, signal_scores, rows in zip(background, signal, self._top_rows, strict=True):
            sort_keys = -background_scores[rows]
            self._candidate_ranks.append(np.searchsorted(sort_keys, -background_scores[self._candidate_rows], "right"))
            self._signal_ranks.append(np.searchsorted(sort_keys, -signal_scores, "right"))

    def sum_passing_weights(
        self, allocation: Sequence[float], background_weights: Array, signal_weights: Array
    ) -> tuple[float, float]:
        """Sum the `background_weights` and the `signal_weights` of the events that pass the menu with `allocation`."""
        # For each trigger with a non-zero allocation: the common rate scale at which an event of each rank passes.
        scale_by_rank = {
            trigger: np.concatenate([[0.0], np.cumsum(background_weights[rows])]) / rate_fraction
            for trigger, (rows, rate_fraction) in enumerate(zip(self._top_rows, allocation, strict=True))
            if rate_fraction
        }
        min_scales = np.minimum.reduce(
            [scales[self._candidate_ranks[trigger]] for trigger, scales in scale_by_rank.items()]
        )
        order = np.argsort(min_scales)
        candidate_weights = background_weights[self._candidate_rows]
        max_weight = compute_max_passing_count(self._fraction, background_weights.sum())
        passing_count = np.searchsorted(np.cumsum(candidate_weights[order]), max_weight, "right")
        scale_limit = min_scales[order[passing_count]] if passing_count < len(order) else np.inf
        signal_passes = np.logical_or.reduce(
            [
                self._signal_ranks[trigger] < scales.searchsorted(scale_limit)
                for trigger, scales in scale_by_rank.items()
            ]
        )
        return float(candidate_weights @ (min_scales < scale_limit)), float(signal_weights @ signal_passes)

    def find_best_allocation(self) -> tuple[float, ...]:
        """Find the allocation, in tenths, of maximum signal efficiency. Ties minimise the last trigger's fraction."""
        allocations = [
            tuple(step / _ALLOCATION_STEPS for step in reversed(steps))
            for steps in itertools.product(range(_ALLOCATION_STEPS + 1), repeat=len(self._top_rows))
            if sum(steps) == _ALLOCATION_STEPS
        ]
        unit_weights = [np.ones(size) for size in self._sample_sizes]
        return max(allocations, key=lambda allocation: self.sum_passing_weights(allocation, *unit_weights)[1])
