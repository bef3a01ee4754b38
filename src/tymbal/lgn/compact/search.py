"""Rounds of refining, proposing, fitting and pruning terms. Each ends in a circuit within the limit on LUTs.

The LUT price is the Lagrange multiplier of that limit: the minimum decrease of the loss per LUT.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from tymbal.circuit import Circuit, simplify
from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.core.tail import compute_tail_weights
from tymbal.hardware.lower import estimate
from tymbal.lgn.compact import proposals
from tymbal.lgn.compact.circuit_builder import build_sum_circuit
from tymbal.lgn.compact.link import LinkFunction, QuadraticLoss, compute_loss, linearise_loss
from tymbal.lgn.compact.planes import build_pooled_words, rank_inputs, select_planes
from tymbal.lgn.compact.ranks import RankTransform
from tymbal.lgn.compact.refinement import refine_terms
from tymbal.lgn.compact.regression import DesignMatrix, NormalEquations
from tymbal.lgn.compact.table import add_output_table, find_discrete_scores
from tymbal.lgn.compact.terms import MAX_NARROW_INPUT_COUNT, Term, ThresholdPool
from tymbal.lgn.compact.tied import TiedBitSet, build_planes
from tymbal.lgn.dataset import DistillationDataset
from tymbal.lgn.settings import Student

_MAX_FITTED_VALUE_COUNT, _MAX_NARROW_EVENT_COUNT = 2**26, 30_000
"""The maximum number of fitted events times inputs, and of fitted events of a narrow table."""
_CALIBRATION_EVENT_COUNT, _THRESHOLD_EVENT_COUNT = 200_000, 1000
"""The events that calibrate the output table, and those at whose values a narrow table gets new thresholds."""
_MAX_PAIR_COUNT, _MIN_EVENTS_PER_TERM = 5e8, 50
_MAX_TERM_COUNT, _MAX_CURVATURE = 4000, 10
_LOGARITHM_PENALTY = 1.01
"""A logarithm must fit better than a root by this factor: it underestimates events beyond the training range."""
_MERGE_BUDGET_FACTOR, _MERGE_PRICE_FACTOR = 1.8, 4
"""The multiple of the budget that terms may take before merging, and of the LUT price that a merge may cost."""
_INITIAL_TABLE_STEP = 0.4
_MAX_TABLE_LUT_FRACTION, _MAX_PLANE_LUT_FRACTION = 0.2, 0.9
_MAX_SET_BITS = 32
_EXACT_FIT_TOLERANCE = 2**-13
_GAIN_FACTORS, _GAIN_FACTORS_WITH_PLANES = (6, 0.25), (16, 3)
"""The multiple of its null gain that a term must gain, in the first and the last round. Planes leave mostly noise."""


def _compute_sampling_probabilities(scores: Array, event_weights: Array, input_count: int) -> Array:
    """Compute each event's probability of being fitted, in proportion to `event_weights` if there are too many."""
    max_event_count = _MAX_FITTED_VALUE_COUNT // max(input_count, 128)
    if input_count <= MAX_NARROW_INPUT_COUNT:
        # Fewer events suffice for a narrow table, if they include those with the most extreme scores.
        max_event_count = _MAX_NARROW_EVENT_COUNT
        _, value_indices, value_counts = np.unique(scores, return_inverse=True, return_counts=True)
        tail_counts = np.minimum(value_counts.cumsum(), value_counts[::-1].cumsum()[::-1])
        event_weights = event_weights / np.sqrt(tail_counts[value_indices])
    if len(scores) <= max_event_count:
        return np.ones(len(scores))
    return np.asarray(np.minimum(event_weights * (max_event_count / event_weights.sum()), 1))


class CompactSearch:
    """The state of one search on `dataset`, or on its normal scores if `rank_transform` is given.

    It holds the current terms and their real-valued predictions. The weights are rounded only in each round's circuit.
    """

    def __init__(
        self, dataset: DistillationDataset, settings: Student, seed: int, rank_transform: RankTransform | None = None
    ) -> None:
        self.settings, self.rank_transform = settings, rank_transform
        self.input_shape = dataset.inputs.shape[1:]
        self.rng = create_generator(seed, "compact")
        rows = dataset.inputs.reshape(len(dataset.inputs), -1)
        scores = rank_transform.transform_scores(dataset.scores) if rank_transform else dataset.scores
        self.min_score, self.score_span = scores.min(), np.ptp(scores) or 1.0
        event_weights = compute_tail_weights(scores, settings.tail_weight)
        probabilities = _compute_sampling_probabilities(scores, event_weights, dataset.input_count)
        is_fitted = self.rng.random(len(rows)) < probabilities
        calibration_events = self.rng.permutation(len(rows))[:_CALIBRATION_EVENT_COUNT]
        self.calibration_rows, self.calibration_scores = rows[calibration_events], scores[calibration_events]
        self.pool = ThresholdPool(rows[is_fitted], dataset.input_bits)
        self.targets = (scores[is_fitted] - self.min_score) / self.score_span
        self.event_weights = (event_weights / probabilities)[is_fitted]
        self.predictions = np.full(len(self.targets), self.targets.mean())
        self.score_gap = float(min(np.diff(find_discrete_scores(self.targets)), default=0))
        """With discrete scores most events are soon exact, and an unsmoothed loss would let no term change."""
        self.link = LinkFunction(is_root=True)
        self.terms: list[Term] = []
        self.planes: list[TiedBitSet] = []
        self.ramps: list[TiedBitSet] = []
        self.uses_ramps = True
        self.plane_set_bits: list[int] = []
        """The number of set bits in each plane's weight. It is fixed once, since one more can take hundreds of LUTs."""
        self.lut_price = 0.0
        self.lut_budget = 0.85 * settings.lut_limit
        """The estimated LUTs allowed for all but the planes. Each round corrects it by the mapped circuit's size."""

    def copy_without_ramps(self) -> Self:
        """Return an independent search that proposes no ramps. It shares the arrays and `rng` of this one."""
        search = copy.copy(self)
        search.uses_ramps = False
        search.pool = copy.copy(self.pool)
        search.pool.trim_cache([])
        return search

    @property
    def is_exact(self) -> bool:
        """Whether every error is below the output table's resolution. More terms would only fit its rounding."""
        return bool(np.abs(self.targets - self.predictions).max() < _EXACT_FIT_TOLERANCE)

    def _build_design(self, terms: Sequence[Term]) -> DesignMatrix:
        """Build the design of `terms` and the current planes and ramps."""
        return DesignMatrix(self.pool, self.pool.drop_constant_terms(terms)[:_MAX_TERM_COUNT], self.planes + self.ramps)

    def _linearise_loss(self, link: LinkFunction | None = None) -> QuadraticLoss:
        """Approximate the loss at the current predictions, for `link` or else the current link function."""
        return linearise_loss(link or self.link, self.predictions, self.targets, self.event_weights, self.score_gap)

    def _subsample_events(self) -> None:
        """Drop random events if so many terms are set in each that a fit, which visits every pair, would be slow."""
        event_count = self.pool.event_count
        mean_set_bit_count = (
            sum(len(self.pool.get_minority(term)[0]) for term in self.terms) / event_count + len(self.ramps) / 2
        )
        target_count = max(
            _MAX_PAIR_COUNT / (1 + mean_set_bit_count**2 / 2), _MIN_EVENTS_PER_TERM * (len(self.terms) + 20)
        )
        if 1.5 * target_count < event_count:
            mask = self.rng.random(event_count) < target_count / event_count
            self.pool.select_events(mask)
            self.planes = [replace(plane, values=plane.values[mask]) for plane in self.planes]
            self.ramps = [replace(ramp, values=ramp.values[mask]) for ramp in self.ramps]
            self.targets, self.predictions = self.targets[mask], self.predictions[mask]
            self.event_weights = self.event_weights[mask]
            self.lut_price *= mask.mean()

    def _fit_link(self, step: float) -> None:
        """Refit the weights, and change the link's curvature by `step`, or its form, while the loss decreases."""
        design = self._build_design(self.terms)
        results = {}
        while True:
            curvature, is_root = self.link.curvature, self.link.is_root
            for link in (
                self.link,
                LinkFunction(curvature - step, is_root),
                LinkFunction(curvature + step, is_root),
                LinkFunction(curvature, not is_root),
            ):
                if link not in results and abs(link.curvature) <= _MAX_CURVATURE:
                    scores = link.compute_scores(design.compute_sums(design.fit_weights(self._linearise_loss(link))))
                    penalty = 1 if link.is_root else _LOGARITHM_PENALTY
                    results[link] = penalty * compute_loss(scores, self.targets, self.event_weights), scores
            best_link = min(results, key=lambda link: results[link][0])
            if best_link == self.link:
                break
            self.link = best_link
        self.predictions = results[best_link][1]

    def initialise_planes(self) -> Circuit | None:
        """Add the bit planes whose gain justifies their LUTs, and return the circuit of those, or None if none do."""
        counts, input_bits = self.pool.counts, self.pool.input_bits
        self.planes = [variants[0] for variants in build_planes(counts, input_bits, range(len(counts)), [1])]
        for step in (2, 2, 1, 1, 0.5):
            self._fit_link(step)
        loss = self._linearise_loss()
        input_order = rank_inputs(self._build_design([]), loss)
        candidates = build_planes(counts, input_bits, input_order)
        all_variants = [variant for variants in candidates for variant in variants]
        candidate_equations = DesignMatrix(self.pool, [], all_variants).build_equations(loss)
        lut_budget = float(self.settings.lut_limit)
        while True:
            self.planes, lut_price = select_planes(
                candidates, candidate_equations, lut_budget, loss.compute_null_gain()
            )
            if not self.planes:
                return None
            for step in (1, 0.5):
                self._fit_link(step)
            design = self._build_design([])
            equations = design.build_equations(self._linearise_loss())
            circuit, lut_count = self._build_circuit(design, equations, lut_price)
            excess_luts = lut_count - _MAX_PLANE_LUT_FRACTION * self.settings.lut_limit
            if excess_luts <= 0:
                weights, _ = self._round_weights(design, equations, lut_price)
                self.plane_set_bits = [max(int(weight).bit_count(), 1) for weight in weights[1:]]
                self.pool = ThresholdPool(counts.T, input_bits, build_pooled_words(self.planes, input_order))
                self.lut_budget = self.settings.lut_limit - lut_count
                return circuit
            lut_budget = sum(plane.lut_count for plane in self.planes) - excess_luts / 2 - 1

    def _estimate_luts(self, design: DesignMatrix) -> Array:
        """Estimate the LUTs of each term of `design`. Planes count as free, so none is pruned between two others."""
        ramp_luts = [ramp.lut_count for ramp in design.tied_sets[len(self.planes) :]]
        return np.concatenate([self.pool.estimate_term_luts(design.terms), np.zeros(len(self.planes)), ramp_luts])

    def _compute_min_gains(self, design: DesignMatrix, loss: QuadraticLoss, gain_factor: float) -> Array:
        """Compute `gain_factor` times the null gain of each term of `design`.

        A rare term can overfit its own events, so its null gain is at least that of all events.
        """
        null_gains = [loss.compute_null_gain(self.pool.get_minority(term)[0]) for term in design.terms]
        return np.asarray(
            gain_factor * np.append(null_gains, np.zeros(len(design.tied_sets))).clip(loss.compute_null_gain())
        )

    def run_round(self, round_index: int) -> Circuit | None:
        """Run round `round_index`, from 0, and return its circuit, or None if the planes alone exceed the LUT limit.

        The first three rounds find single comparisons, ramps and the link's approximate curvature.
        """
        pool = self.pool
        uses_gates = self.settings.small_gates and round_index >= 3
        first_factor, last_factor = _GAIN_FACTORS_WITH_PLANES if self.planes else _GAIN_FACTORS
        gain_factor = float(np.geomspace(first_factor, last_factor, self.settings.rounds)[round_index])
        self._subsample_events()
        if pool.is_narrow:
            errors = self.event_weights * np.abs(self.targets - self.predictions) + np.finfo(float).tiny
            self.terms = pool.move_unused_thresholds(
                self.terms, self.rng.choice(pool.event_count, _THRESHOLD_EVENT_COUNT, p=errors / errors.sum())
            )
        if (self.terms or self.ramps) and (round_index < 6 or round_index % 3 == 0):
            self._fit_link(2.0 if round_index < 3 and not self.planes else 0.5)
        loss = self._linearise_loss()
        design = self._build_design(self.terms)
        weights = design.fit_weights(loss)
        residuals = design.compute_residuals(weights, loss)
        if uses_gates and round_index > 3:
            term_weights = weights[1 : 1 + len(design.terms)]
            min_gains = self._compute_min_gains(design, loss, gain_factor)[: len(design.terms)]
            design = self._build_design(
                refine_terms(pool, design.terms, term_weights, min_gains, loss, residuals, self.lut_price)
            )
            residuals = design.compute_residuals(design.fit_weights(loss), loss)
        new_terms = proposals.propose_comparisons(
            pool, design.terms, loss, residuals, 16 + self.settings.lut_limit // 5
        )
        if uses_gates:
            new_terms += proposals.propose_conjunctions(pool, design.terms, loss, residuals, self.rng)
        if self.uses_ramps:
            self.ramps = self.ramps + proposals.propose_ramps(pool, self.ramps, loss, residuals)
        design = self._build_design([*design.terms, *new_terms])
        if uses_gates:
            design = self._merge_terms(design, loss, gain_factor)
        return self._prune_to_limit(design, loss, gain_factor)

    def _merge_terms(self, design: DesignMatrix, loss: QuadraticLoss, gain_factor: float) -> DesignMatrix:
        """Merge terms of `design` by OR, after pruning to a larger budget, since a merged bit takes fewer LUTs."""
        equations = design.build_equations(loss)
        indices, _ = equations.prune_terms(
            self._estimate_luts(design),
            self._compute_min_gains(design, loss, gain_factor / 2),
            _MERGE_BUDGET_FACTOR * self.lut_budget,
        )
        design, equations = design.select_terms(indices), equations.select_terms(indices)
        term_slice = slice(1, 1 + len(design.terms))
        terms = proposals.merge_terms(
            self.pool,
            design.terms,
            weights=equations.solve_weights()[term_slice],
            gram=equations.gram[term_slice, term_slice],
            lut_price=_MERGE_PRICE_FACTOR * max(self.lut_price, loss.compute_null_gain()),
        )
        return DesignMatrix(self.pool, self.pool.drop_constant_terms(terms), design.tied_sets)

    def _prune_to_limit(self, design: DesignMatrix, loss: QuadraticLoss, gain_factor: float) -> Circuit | None:
        """Prune `design` until its circuit fits the LUT limit, and make it the current state. Return that circuit."""
        equations = design.build_equations(loss)
        max_price = 0.0
        while True:
            indices, lut_price = equations.prune_terms(
                self._estimate_luts(design), self._compute_min_gains(design, loss, gain_factor), self.lut_budget
            )
            max_price = max(max_price, lut_price)
            self.lut_price = self.lut_price or max_price
            design, equations = design.select_terms(indices), equations.select_terms(indices)
            circuit, lut_count = self._build_circuit(design, equations, max(self.lut_price, loss.compute_null_gain()))
            estimated_luts, free_luts = self._estimate_luts(design).sum(), self.settings.lut_limit - lut_count
            self.lut_budget = estimated_luts + (
                free_luts if free_luts >= 0 else max(1.1 * free_luts - 1, -estimated_luts / 2)
            )
            if free_luts >= 0 or not estimated_luts:
                break
        # A low price exceeds the budget, which raises the next price. The mean damps that oscillation.
        self.lut_price = (self.lut_price + max_price) / 2
        self.terms, self.ramps = list(design.terms), list(design.tied_sets[len(self.planes) :])
        self.predictions = self.link.compute_scores(design.compute_sums(equations.solve_weights()))
        self.pool.trim_cache(self.terms)
        return circuit if free_luts >= 0 else None

    def _round_weights(self, design: DesignMatrix, equations: NormalEquations, lut_price: float) -> tuple[Array, float]:
        """Return the integer weights of `design` and their unit. A set bit costs `lut_price` for each summed bit."""
        bit_counts = np.array([1] * len(design.terms) + [len(tied_set.bits) for tied_set in design.tied_sets])
        max_values = np.array([1] * len(design.terms) + [tied_set.max_value for tied_set in design.tied_sets])
        bit_prices, max_set_bits = lut_price * bit_counts, np.full(len(bit_counts), _MAX_SET_BITS)
        plane_indices = len(design.terms) + np.arange(len(self.plane_set_bits))
        bit_prices[plane_indices], max_set_bits[plane_indices] = 0, self.plane_set_bits
        return equations.round_weights(bit_prices, max_set_bits, max_values)

    def _build_circuit(self, design: DesignMatrix, equations: NormalEquations, lut_price: float) -> tuple[Circuit, int]:
        """Return the circuit of `design` and its LUT count. The table is coarsened until it fits its LUT fraction."""
        weights, unit = self._round_weights(design, equations, lut_price)
        sum_circuit = build_sum_circuit(design, weights[1:], self.input_shape)
        offset = (
            design.compute_sums(weights)[0]
            - sum_circuit.compute_counts(self.pool.counts[: sum_circuit.input_count, :1].T)[0]
        )
        counts = sum_circuit.compute_counts(self.calibration_rows)

        def compute_scores(sums: Array) -> Array:
            """Map the circuit's integer `sums` to scores in the units of the fit."""
            return np.asarray(self.min_score + self.score_span * self.link.compute_scores((sums + offset) * unit))

        relative_step = _INITIAL_TABLE_STEP
        while True:
            circuit = add_output_table(
                sum_circuit, compute_scores, counts.astype(np.float64), self.calibration_scores, relative_step
            )
            if self.rank_transform:
                circuit = self.rank_transform.restore_score_units(circuit, counts, self.calibration_scores)
            circuit = simplify(circuit)
            cost_estimate = estimate(circuit)
            if (
                cost_estimate.parts["table"] <= _MAX_TABLE_LUT_FRACTION * self.settings.lut_limit
                or relative_step > 2**12
            ):
                return circuit, cost_estimate.lut
            relative_step *= 2
