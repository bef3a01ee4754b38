"""Selection of bit planes, for a score that treats its inputs alike: which inputs to pool, and the width of each OR."""

import itertools
from collections.abc import Sequence

import numpy as np

from tymbal.core.arrays import Array
from tymbal.lgn.compact.link import QuadraticLoss
from tymbal.lgn.compact.regression import DesignMatrix, NormalEquations
from tymbal.lgn.compact.terms import PooledWord
from tymbal.lgn.compact.tied import TiedBitSet

_WORD_PLANE_COUNT, _WORD_WIDTHS = 4, (6, 36)
_MIN_RELATIVE_GAIN = 0.15
"""At the gain of the last LUT, the whole budget must remove at least this fraction of the loss."""


def rank_inputs(design: DesignMatrix, loss: QuadraticLoss) -> list[int]:
    """Sort the input indices by the residual weight in `loss` of their high bits, after a fit of `design`.

    Inputs that are adjacent in this order share an OR.
    """
    weights = design.fit_weights(loss)
    residuals = design.compute_residuals(weights, loss)
    values = np.arange(2**design.pool.input_bits)
    value_weights = np.zeros(len(values))
    for plane, weight in list(zip(design.tied_sets, weights[1:], strict=True))[-_WORD_PLANE_COUNT:]:
        for bit_index, factor in dict.fromkeys((bit.bit_index, bit.factor) for bit in plane.bits):
            value_weights += weight * factor * (values >> bit_index & 1)

    def compute_excess_weight(column: Array) -> float:
        """Fit the residuals to the high-bit contributions of the input `column`, and return the slope."""
        contributions = value_weights[column]
        return float(contributions @ residuals / (contributions**2 @ loss.weights or 1.0))

    return sorted(range(design.pool.input_count), key=lambda index: -compute_excess_weight(design.pool.counts[index]))


def build_pooled_words(planes: Sequence[TiedBitSet], input_order: Sequence[int]) -> list[PooledWord]:
    """Build words from the highest `planes` of inputs adjacent in `input_order`. One threshold covers all inputs."""
    lowest_bit = planes[-_WORD_PLANE_COUNT:][0].bits[0].bit_index
    groups = dict.fromkeys(
        group for width in (*_WORD_WIDTHS, len(input_order)) for group in itertools.batched(input_order, width)
    )
    return [PooledWord(group, lowest_bit) for group in groups if len(group) > 1]


def select_planes(
    planes: Sequence[Sequence[TiedBitSet]], equations: NormalEquations, lut_budget: float, null_gain: float
) -> tuple[list[TiedBitSet], float]:
    """Select one variant of each of the highest `planes` within `lut_budget`, and return them with the LUT price.

    `equations` has a term for every variant. Starting from the narrowest ORs, each step widens those of one plane or
    drops the lowest plane. An increase of the loss up to `null_gain` is ignored.
    """
    plane_starts = np.cumsum([0, *map(len, planes)])
    variants = list(itertools.chain(*planes))
    lut_counts = np.array([variant.lut_count for variant in variants])
    selection = plane_starts[:-1]
    lut_price = 0.0
    while len(selection):
        loss, lut_count = equations.select_terms(selection).compute_min_loss(), lut_counts[selection].sum()
        candidates = [selection + (selection == index) for index in selection if index + 1 not in plane_starts]
        candidates.append(selection[1:])
        losses_per_lut = [
            (equations.select_terms(candidate).compute_min_loss() - loss - null_gain)
            / max(lut_count - lut_counts[candidate].sum(), 0.1)
            for candidate in candidates
        ]
        if lut_count <= lut_budget and min(losses_per_lut) > _MIN_RELATIVE_GAIN * loss / lut_budget:
            return [variants[index] for index in selection], max(lut_price, _MIN_RELATIVE_GAIN * loss / lut_budget)
        selection = candidates[int(np.argmin(losses_per_lut))]
        lut_price = max(lut_price, min(losses_per_lut))
    return [], lut_price
