"""Pooled samples whose weights are signed, or distributed differently, so that labels alone are not exchangeable.

A toy keeps the pooled positions, and redraws each event's label together with its weight. If the weights do not depend
on the features, that is a permutation, and the test is exact. Otherwise an event draws its weight from its own stratum,
and its label with the odds at which both samples have the same expected yield there. Either way the reference
fluctuates in the toys as the data do.

An event of negative weight enters the other sample's term of the loss with the opposite sign, so the loss stays convex.
"""

from functools import cached_property

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.seeds import create_generator
from tymbal.nplm.pooled import Labelling, PooledSamples
from tymbal.nplm.profile import NuisanceProfile, Pull
from tymbal.nplm.samples import EventSample, compute_effective_size
from tymbal.nplm.settings import Settings
from tymbal.nplm.strata import find_strata

_MIN_LOCAL_EFFECTIVE_SIZE = 2.0


class _WeightDistribution:
    """The empirical distribution of one sample's weights in each stratum."""

    def __init__(self, weights: Array, strata: Array, stratum_count: int) -> None:
        """Group `weights` by their `strata`. A stratum with a low effective size uses all `weights`."""
        self._weights = weights[np.argsort(strata, kind="stable")]
        counts = np.bincount(strata, minlength=stratum_count)
        sums, magnitudes, squares = (
            np.bincount(strata, values, stratum_count) for values in (weights, np.abs(weights), weights**2)
        )
        is_local = sums > np.sqrt(_MIN_LOCAL_EFFECTIVE_SIZE * squares)
        self._starts = np.where(is_local, np.cumsum(counts) - counts, 0)
        self._counts = np.where(is_local, counts, len(weights))
        self.means = np.where(is_local, sums, weights.sum()) / self._counts
        self.mean_magnitudes = np.where(is_local, magnitudes, np.abs(weights).sum()) / self._counts

    def draw_weights(self, strata: Array, rng: np.random.Generator, needs_random_sum: bool = False) -> Array:
        """Draw a weight for each entry of `strata`, with replacement from that stratum's weights.

        With a single stratum, the weights are permuted instead, unless `needs_random_sum` is true.
        """
        if len(self.means) == 1 and not needs_random_sum:
            return np.resize(rng.permutation(self._weights), len(strata))
        offsets = (rng.random(len(strata)) * self._counts[strata]).astype(np.int64)
        return np.asarray(self._weights[self._starts[strata] + offsets])


class WeightedSamples(PooledSamples):
    """Pooled samples whose labellings have `signed_weights`. `weights` has each event's mean magnitude over toys."""

    has_signed_labellings = True

    def __init__(
        self,
        reference: EventSample,
        data: EventSample,
        settings: Settings,
        seed: int,
        expected: float | None,
        run_lengths: tuple[int, ...] = (),
    ) -> None:
        """Pool `reference` and `data`, with the arguments of `PooledSamples`."""
        super().__init__(reference, data, settings, seed, expected, run_lengths)
        self._given_weights = self.weights
        self._data = data
        is_data = np.arange(self.event_count) >= self.reference_count
        self.observed = self._create_labelling(is_data, self._given_weights)
        self.mean_weight = float(data.get_weights().mean())
        self.toy_size = len(data) if expected is None else expected / self.mean_weight
        self.ridge = settings.compute_ridge(self.event_count, data.effective_size / reference.effective_size)

        self._strata = find_strata(self.points, self._given_weights, is_data, create_generator(seed, "strata"))
        self._reference_weights, self._data_weights = (
            _WeightDistribution(self._given_weights[mask], self._strata[mask], self._strata.max() + 1)
            for mask in (~is_data, is_data)
        )
        scale = self.toy_size * self.mean_weight / reference.get_weights().sum()
        odds = scale * self._reference_weights.means / self._data_weights.means
        magnitudes = odds * self._data_weights.mean_magnitudes + scale * self._reference_weights.mean_magnitudes
        self._log_odds = np.log(odds)[self._strata]
        self.weights = (magnitudes / (1 + odds))[self._strata]
        self.total_weight = float(self.weights.sum())
        self._slopes: Array | None = None

    def set_nuisances(self, shape_slopes: Array, yield_slopes: Array) -> list[Pull]:
        """Profile nuisances in every fit, and draw them in the toys. Return their observed pulls.

        `shape_slopes` (event_count, nuisance_count) are half the log ratios that are fitted between the variations, and
        `yield_slopes` (nuisance_count,) the changes of the log yield per standard deviation.
        """
        # Negative weights enter the other sample's loss term, which scales f by these factors, to first order.
        net_fractions = (self._reference_weights.means / self._reference_weights.mean_magnitudes)[self._strata, None]
        dilutions = 2 * net_fractions / (1 + net_fractions)
        self._slopes = shape_slopes / net_fractions + yield_slopes
        fitted_slopes = self._slopes
        if self.expected is None:
            # The reference is scaled to the data's yield, so a constant restores the normalisation of the model.
            fitted_slopes = np.column_stack([fitted_slopes, np.ones(self.event_count)])
        reference_size = compute_effective_size(self._given_weights[: self.reference_count])
        variance_factor = float(dilutions.mean()) * (1 + self.toy_size * self.mean_weight / reference_size)
        self.profile = NuisanceProfile(
            dilutions * fitted_slopes, self.weights, self.ridge, variance_factor, self.settings
        )
        return self.profile.compute_pulls(np.asarray(self.observed.signed_weights))[: len(yield_slopes)]

    @cached_property
    def groups(self) -> None:
        """None, since a toy gives every event a new weight."""
        return None

    def _create_labelling(self, is_data: Array, weights: Array) -> Labelling:
        """Label the mask `is_data` as data, and scale the other `weights` to `self.expected` or the data yield."""
        scale = (self.expected or weights[is_data].sum()) / weights[~is_data].sum()
        signed_weights = np.where(is_data, weights, -scale * weights)
        return Labelling(np.flatnonzero(is_data), signed_weights=signed_weights.astype(np.float32))

    def draw_permutation(self, index: int, stream: str = "toy") -> Labelling:
        """Draw toy `index` of the random `stream`, with the data's size, or a Poisson size if `expected` is set."""
        rng = create_generator(self.seed, stream, index)
        log_odds = self._log_odds
        yield_factor = 1.0
        if self._slopes is not None:
            log_ratios = self._slopes @ rng.normal(size=self._slopes.shape[1])
            log_odds = log_odds + log_ratios
            if self.expected is not None:
                reference = slice(self.reference_count)
                yield_factor = np.average(np.exp(log_ratios[reference]), weights=self._given_weights[reference])
        size = self._draw_toy_size(rng, self.event_count, max(yield_factor, 0))
        # Pareto sampling: independent labels with the given odds, conditional on the number of data events.
        sort_keys = rng.logistic(size=self.event_count) - log_odds
        is_data = sort_keys < np.partition(sort_keys, size)[size]
        weights = np.empty(self.event_count)
        weights[is_data] = self._data_weights.draw_weights(self._strata[is_data], rng, self.expected is not None)
        weights[~is_data] = self._reference_weights.draw_weights(self._strata[~is_data], rng)
        return self._create_labelling(is_data, weights)

    def draw_run_toy(self, index: int, stream: str = "run toy") -> Labelling:
        """Draw toy `index` of the random `stream`, which tests a subsample of one reference run against the others.

        The subsample has the effective size of the data.
        """
        rng = create_generator(self.seed, stream, index)
        run = self.runs[index % len(self.runs)]
        run_rows = np.arange(run.start, run.stop)
        fraction = self._data.effective_size / compute_effective_size(self._given_weights[run])
        rows = rng.permutation(run_rows)[: int(np.ceil(fraction * len(run_rows)))]
        weights = self._given_weights.copy()
        weights[run] = weights[self.reference_count :] = 0
        toy_yield = max(self._draw_toy_size(rng), 1) * self.mean_weight
        weights[rows] = self._given_weights[rows] * toy_yield / self._given_weights[rows].sum()
        return self._create_labelling(np.isin(np.arange(self.event_count), rows), weights)
