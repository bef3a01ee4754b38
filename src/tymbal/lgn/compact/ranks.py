"""The transform of scores to normal scores. The output table maps a fit of those back to the teacher's units."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from tymbal.circuit import Circuit
from tymbal.core.arrays import Array
from tymbal.lgn.compact.table import MAX_CODE_BITS

_HEAVY_TAIL_RANGE_RATIO = 8
_KNOT_COUNT, _END_EVENT_COUNT = 129, 5


def is_heavy_tailed(scores: Array) -> bool:
    """Return whether the range of `scores` is so wide that a fit in their units would not resolve the central 80 %."""
    return bool(0 < _HEAVY_TAIL_RANGE_RATIO * np.ptp(np.quantile(scores, [0.1, 0.9])) < np.ptp(scores))


@dataclass(frozen=True, eq=False)
class RankTransform:
    """The increasing piecewise linear map that makes the scores Gaussian. It inverts the exponential of a sum."""

    knot_scores: Array
    knot_normal_scores: Array

    @classmethod
    def from_scores(cls, scores: Array) -> Self:
        """Fit the transform to the training `scores` (N,)."""
        normal_scores = np.linspace(-1, 1, _KNOT_COUNT) * ndtri(1 - 0.5 / len(scores))
        knots, knot_indices = np.unique(np.quantile(scores, ndtr(normal_scores), method="nearest"), return_inverse=True)
        return cls(knots, np.bincount(knot_indices, normal_scores) / np.bincount(knot_indices))

    def transform_scores(self, scores: Array) -> Array:
        """Map `scores` in the teacher's units to normal scores."""
        return np.interp(scores, self.knot_scores, self.knot_normal_scores)

    def restore_score_units(self, circuit: Circuit, counts: Array, targets: Array) -> Circuit:
        """Convert the output table of `circuit` from normal scores to the teacher's units.

        `targets` are the normal scores of the events whose sums are `counts`. The table is clipped to the targets of
        the most extreme counts, so it never gives an outlier that the inputs do not explain. Each entry keeps only
        the bits that distinguish it from the adjacent entries.
        """
        targets = targets[np.argsort(counts, kind="stable")]
        limits = sorted([np.median(targets[:_END_EVENT_COUNT]), np.median(targets[-_END_EVENT_COUNT:])])
        normal_step = 2.0**-circuit.fraction_bits
        entries = (circuit.output_table * normal_step).clip(*limits)
        scores_below, scores, scores_above = np.interp(
            [entries - normal_step, entries, entries + normal_step], self.knot_normal_scores, self.knot_scores
        )
        min_step = 2.0 ** (math.frexp(np.abs(scores).max())[1] - MAX_CODE_BITS)
        steps = np.exp2(np.floor(np.log2(np.maximum((scores_above - scores_below) / 2, min_step))))
        codes = np.maximum.accumulate(np.rint(scores / steps) * (steps / steps.min())).astype(np.int32)
        return replace(circuit, output_table=codes, fraction_bits=-round(math.log2(steps.min())))
