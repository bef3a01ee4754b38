"""Candidate terms: comparisons, ramps, ANDs that extend a term, and ORs that merge rare bits.

`residuals` (event_count,) holds each event's residual times its weight in `loss`.
"""

import math
from collections.abc import Sequence

import numpy as np

from tymbal.circuit import MAX_FAN_IN
from tymbal.core.arrays import Array
from tymbal.lgn.compact.link import QuadraticLoss
from tymbal.lgn.compact.terms import Literal, Term, ThresholdPool
from tymbal.lgn.compact.tied import TiedBitSet, build_finer_ramp, build_ramp

_MAX_PARENT_COUNT, _MAX_PASS_COUNT = 150, 6
"""The search for ANDs ends after this many terms, or after reading all events this many times."""
_EVENTS_PER_GRID_THRESHOLD = 50
"""A narrow table gets one further candidate threshold for this many events."""
_MAX_NEW_RAMP_COUNT, _MAX_RAMP_COUNT = 24, 128
_MAX_MERGE_WEIGHT_RATIO = 1.25
"""Bits are merged only if their weights are within this factor of the first one's."""


def _compute_split_sums(
    pool: ThresholdPool, events: Array, weights: Array, residuals: Array
) -> tuple[Array, Array, float]:
    """Sum `weights` and centred `residuals` over the `events` at or above each threshold; also sum all `weights`."""
    tail_sums = pool.compute_histogram(events, weights, residuals)[:, ::-1].cumsum(axis=1)[:, ::-1]
    total_weight, total_residual = tail_sums[0, 0]
    weight_sums = tail_sums[:, 1:, 0]
    return weight_sums, tail_sums[:, 1:, 1] - weight_sums * (total_residual / total_weight), total_weight


def _compute_gains(residual_sums: Array, variances: Array, total_weight: float) -> Array:
    """Compute the loss decrease `residual_sums**2 / variances`, or 0 where a variance is negligible."""
    return np.asarray(
        np.divide(residual_sums**2, variances, out=np.zeros_like(residual_sums), where=variances > 1e-12 * total_weight)
    )


def propose_comparisons(
    pool: ThresholdPool, terms: Sequence[Term], loss: QuadraticLoss, residuals: Array, max_count: int
) -> list[Term]:
    """Propose up to `max_count` comparisons: the best by gain per LUT between each two thresholds of `terms`."""
    weight_sums, residual_sums, total_weight = _compute_split_sums(
        pool, np.arange(pool.event_count), loss.weights, residuals
    )
    is_used = np.zeros(weight_sums.shape, bool)
    for term in terms:
        for literal in term:
            is_used[literal[:2]] |= len(term) == 1 or not pool.get_minority(term)[1]
    # Only the events between a threshold and the adjacent used thresholds distinguish it from them.
    weight_below = np.minimum.accumulate(np.where(is_used, weight_sums, total_weight), axis=1) - weight_sums
    weight_above = weight_sums - np.maximum.accumulate(np.where(is_used, weight_sums, 0)[:, ::-1], axis=1)[:, ::-1]
    variances = weight_below * weight_above / (weight_below + weight_above + 1e-12 * total_weight)
    gains = (_compute_gains(residual_sums, variances, total_weight) / (1 + pool.estimate_added_luts(terms))).ravel()
    level_count = pool.thresholds.shape[1]
    if pool.is_narrow:
        # With one new threshold in each interval, a curve in a single input would take many rounds.
        is_used[:, :: 1 + int(is_used.size / min(max_count / 2, pool.event_count / _EVENTS_PER_GRID_THRESHOLD))] = True
    interval_ids = (is_used.cumsum(axis=1) + np.arange(pool.input_count)[:, None] * (level_count + 1)).ravel()
    order = np.argsort(-gains, kind="stable")
    best_indices = order[np.sort(np.unique(interval_ids[order], return_index=True)[1])][:max_count]
    return [
        (Literal(index // level_count, index % level_count, True),)
        for index in best_indices.tolist()
        if gains[index] > 0
    ]


def propose_conjunctions(
    pool: ThresholdPool, terms: Sequence[Term], loss: QuadraticLoss, residuals: Array, rng: np.random.Generator
) -> list[Term]:
    """Propose, for random `terms`, the AND with the comparison that best splits their events, if significant."""
    parents = [term for term in terms if len(term) < MAX_FAN_IN] + [(~term[0],) for term in terms if len(term) == 1]
    added_luts = pool.estimate_added_luts(terms)
    event_budget = _MAX_PASS_COUNT * pool.event_count * max(1, 250 // pool.input_count)
    conjunctions = []
    for parent in (parents[index] for index in rng.permutation(len(parents))[:_MAX_PARENT_COUNT]):
        events = np.flatnonzero(pool.evaluate_term(parent))
        if not 0 < len(events) <= event_budget:
            continue
        event_budget -= len(events)
        weight_sums, residual_sums, total_weight = _compute_split_sums(pool, events, loss.weights, residuals)
        gains = _compute_gains(residual_sums, weight_sums * (1 - weight_sums / total_weight), total_weight)
        gains[[literal.input_index for literal in parent]] = 0
        input_index, level = divmod(int((gains / (2 + added_luts)).argmax()), gains.shape[1])
        if gains[input_index, level] > 2 * math.log(gains.size) * loss.compute_null_gain(events):
            is_above = bool(2 * weight_sums[input_index, level] < total_weight)
            conjunctions.append(tuple(sorted([*parent, Literal(input_index, level, is_above)])))
    return conjunctions


def propose_ramps(
    pool: ThresholdPool, ramps: Sequence[TiedBitSet], loss: QuadraticLoss, residuals: Array
) -> list[TiedBitSet]:
    """Propose ramps of the inputs without one in `ramps` along which the residuals have the most significant slope.

    For a narrow table, also propose the next lower bits of `ramps`.
    """
    weight_sums, residual_sums, total_weight = _compute_split_sums(
        pool, np.arange(pool.event_count), loss.weights, residuals
    )
    # An input is the sum of its step functions, and the product of two steps is the higher one.
    steps = np.diff(pool.thresholds, axis=1, prepend=pool.thresholds[:, :1])
    first_moments = (steps * weight_sums).sum(axis=1)
    second_moments = (steps * (2 * steps.cumsum(axis=1) - steps) * weight_sums).sum(axis=1)
    gains = _compute_gains(
        (steps * residual_sums).sum(axis=1), second_moments - first_moments**2 / total_weight, total_weight
    )
    lowest_bits = {ramp.bits[0].input_indices[0]: ramp.bits[0].bit_index for ramp in ramps}
    gains[list(lowest_bits)] = 0
    best_inputs = np.argsort(-gains, kind="stable")[: min(_MAX_NEW_RAMP_COUNT, _MAX_RAMP_COUNT - len(ramps))]
    new_ramps = [
        build_ramp(index, pool.counts[index], pool.input_bits)
        for index in best_inputs.tolist()
        if gains[index] > loss.compute_null_gain()
    ]
    return new_ramps + [
        build_finer_ramp(index, pool.counts[index], bit) for index, bit in lowest_bits.items() if bit and pool.is_narrow
    ]


def merge_terms(
    pool: ThresholdPool, terms: Sequence[Term], weights: Array, gram: Array, lut_price: float
) -> list[Term]:
    """Merge `terms` of similar `weights` by OR, where that adds less than `lut_price` to the loss for each LUT saved.

    An OR of n bits takes about two LUTs instead of n. It differs from their sum only in events where several are set,
    whose weights `gram` holds.
    """
    is_mergeable = np.array([len(term) == 1 for term in terms], bool) & (weights != 0)
    merged_terms = dict(enumerate(terms))
    for first_index in np.argsort(weights**2 * np.diag(gram), kind="stable").tolist():
        if not is_mergeable[first_index]:
            continue
        ratios = weights / weights[first_index]
        overlap_losses = np.where(
            is_mergeable & (ratios > 1 / _MAX_MERGE_WEIGHT_RATIO) & (ratios < _MAX_MERGE_WEIGHT_RATIO), 0.0, np.inf
        )
        group = [first_index]
        group_loss = 0.0
        while len(group) < MAX_FAN_IN:
            overlap_losses += gram[group[-1]] * weights[first_index] ** 2
            overlap_losses[group[-1]] = np.inf
            if overlap_losses.min() > lut_price:
                break
            group_loss += overlap_losses.min()
            group.append(int(overlap_losses.argmin()))
        if group_loss < lut_price * (len(group) - 2):
            is_mergeable[group] = False
            members = [merged_terms.pop(index) for index in group]
            merged_terms[first_index] = tuple(
                sorted(~term[0] if pool.get_minority(term)[1] else term[0] for term in members)
            )
    return list(merged_terms.values())
