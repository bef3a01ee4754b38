"""Local search inside the ORs, at fixed weights: each comparison may be moved or removed, and others may be added.

An added comparison shares the OR's weight. It needs no LUT in the sum, and no events to fit a weight.
"""

from collections.abc import Sequence

import numba
import numpy as np

from tymbal.core.arrays import Array
from tymbal.lgn.compact.link import QuadraticLoss
from tymbal.lgn.compact.terms import MAX_LITERAL_COUNT, Literal, Term, ThresholdPool

_MAX_ADDITIONS_PER_ROUND = 2
_MAX_READS_PER_EVENT = 20
"""Nothing is added to an OR that is set so often that the search would read more input values than this per event."""


@numba.njit(cache=True)
def _fill_deciding_histogram(
    levels: Array, is_set: Array, set_counts: Array, weights: Array, residuals: Array, histogram: Array
) -> None:
    """Fill the `histogram` of one input's `levels`, over the events in which no other comparison sets the OR."""
    for event in range(len(levels)):
        if set_counts[event] == is_set[event]:
            histogram[levels[event], 0] += weights[event]
            histogram[levels[event], 1] += residuals[event]


def _sum_where_false(histogram: Array) -> Array:
    """Sum `histogram` (..., level_count + 1, 2) where a literal is false, indexed by its `is_above` and its level."""
    sums_below = histogram.cumsum(axis=-2)
    return np.stack([sums_below[..., -1:, :] - sums_below, sums_below])[..., :-1, :]


class _ResidualTracker:
    """Each event's weighted residual, and their histogram over every input, updated as terms change."""

    def __init__(self, pool: ThresholdPool, weights: Array, residuals: Array) -> None:
        self.pool, self.weights, self.residuals = pool, weights, residuals
        self.total_weight = weights.sum()
        self.histogram = self.compute_histogram(np.arange(pool.event_count))

    def compute_histogram(self, events: Array) -> Array:
        """Sum the weights and current residuals of `events`, by input and level."""
        return self.pool.compute_histogram(events, self.weights, self.residuals)

    def compute_gains(self, added_sums: Array, term_weight: float) -> Array:
        """Compute the loss decrease, with the constant refitted, if a term of `term_weight` is set in further events.

        `added_sums` (..., 2) holds the total weight and residual of those events.
        """
        weight_sums = added_sums[..., 0]
        residual_sums = added_sums[..., 1] - weight_sums * (self.histogram[0, :, 1].sum() / self.total_weight)
        return np.asarray(
            2 * term_weight * residual_sums
            - term_weight**2 * (np.abs(weight_sums) - weight_sums**2 / self.total_weight)
        )

    def add_to_sums(self, events: Array, amount: float) -> None:
        """Update the residuals for an increase by `amount` of the sums of `events`."""
        self.residuals[events] -= amount * self.weights[events]
        self.histogram[..., 1] -= amount * self.compute_histogram(events)[..., 0]


def _refine_term(tracker: _ResidualTracker, term: Term, weight: float, prices: Array, min_gain: float) -> Term:
    """Improve `term`, given the `weight` that is added to the sum when any of its literals is false.

    A change must gain `min_gain` more than the `prices` (input_count, level_count) of its comparisons.
    """
    pool = tracker.pool
    literals = list(term)
    false_counts: Array = np.array([~pool.evaluate_term((literal,)) for literal in term]).sum(axis=0, dtype=np.uint8)

    def update_term(literal: Literal, is_added: bool) -> None:
        """Add `literal` to the term if `is_added`, or else remove it, and update the residuals."""
        events = np.flatnonzero(~pool.evaluate_term((literal,)))
        old_counts = false_counts[events]
        false_counts[events] = old_counts + 1 if is_added else old_counts - 1
        tracker.add_to_sums(events[old_counts == (not is_added)], weight if is_added else -weight)
        (literals.append if is_added else literals.remove)(literal)

    for literal in term:
        index, level, is_above = literal
        histogram = np.zeros(tracker.histogram.shape[1:])
        is_false = (~pool.evaluate_term((literal,))).view(np.uint8)
        _fill_deciding_histogram(
            pool.level_columns[index], is_false, false_counts, tracker.weights, tracker.residuals, histogram
        )
        sums = _sum_where_false(histogram)[int(is_above)]
        gains = tracker.compute_gains(sums - sums[level], weight) - prices[index]
        is_removed = len(literals) > 1 and tracker.compute_gains(-sums[level], weight) > gains.max()
        if is_removed or gains.max() > gains[level] + min_gain:
            update_term(literal, is_added=False)
            if not is_removed:
                update_term(Literal(index, int(gains.argmax()), is_above), is_added=True)

    for _ in range(min(_MAX_ADDITIONS_PER_ROUND, MAX_LITERAL_COUNT - len(literals))):
        is_rarely_set = 2 * np.count_nonzero(false_counts) <= pool.event_count
        events = np.flatnonzero((false_counts > 0) == is_rarely_set)
        if len(events) * pool.input_count > _MAX_READS_PER_EVENT * pool.event_count:
            break
        histogram = tracker.compute_histogram(events)
        unset_histogram = tracker.histogram - histogram if is_rarely_set else histogram
        gains = tracker.compute_gains(_sum_where_false(unset_histogram), weight) - prices
        gains[:, [literal.input_index for literal in literals]] = 0
        if gains.max() <= min_gain:
            break
        polarity, index, level = map(int, np.unravel_index(gains.argmax(), gains.shape))
        update_term(Literal(index, level, bool(polarity)), is_added=True)
    return tuple(sorted(literals))


def refine_terms(
    pool: ThresholdPool,
    terms: Sequence[Term],
    weights: Array,
    min_gains: Array,
    loss: QuadraticLoss,
    residuals: Array,
    lut_price: float,
) -> list[Term]:
    """Refine the ORs and single comparisons among `terms`, at fixed `weights`, to reduce the weighted `residuals`.

    A change must gain its term's `min_gains`, plus `lut_price` for each LUT. In a narrow table, ANDs are refined too.
    """
    tracker = _ResidualTracker(pool, loss.weights, residuals.copy())
    prices = np.where(pool.thresholds < 2**pool.input_bits, lut_price * pool.estimate_added_luts(terms), np.inf)
    refined_terms = []
    for term, weight, min_gain in zip(terms, weights.tolist(), min_gains.tolist(), strict=True):
        if not pool.get_minority(term)[1]:
            term = _refine_term(tracker, term, weight, prices, min_gain)
        elif len(term) == 1:
            negation = _refine_term(tracker, (~term[0],), weight, prices, min_gain)
            term = negation if len(negation) > 1 else (~negation[0],)
        elif pool.is_narrow:
            term = _refine_term(tracker, term, -weight, prices, min_gain)
        refined_terms.append(term)
    return refined_terms
