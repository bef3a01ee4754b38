"""Signal efficiency at a trigger rate, with its uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.stats.bootstrap import draw_poisson_weights, encode_groups
from tymbal.stats.intervals import ONE_SIGMA, compute_binomial_interval
from tymbal.stats.roc import sort_scores

BUNCHES = 2544
"""The number of colliding bunches in 2017."""
RATES_KHZ = (1.0, 3.0, 10.0, 100.0)
MIN_BACKGROUND_EVENTS = 10
# In floating point, a fraction times a count can be slightly below the integer that it equals.
_ROUNDING_TOLERANCE = 1e-9
_RANK_GRID_SIGMAS = 4
_RANK_GRID_SIZE = 400


def compute_crossing_rate_khz(bunches: int = BUNCHES) -> float:
    """Compute the rate in kHz of a trigger that accepts every crossing of `bunches` colliding bunches."""
    return 28_610 * bunches / BUNCHES


def convert_rates_to_fractions(rates_khz: Sequence[float], bunches: int) -> Array:
    """Convert `rates_khz` to fractions of the crossing rate of `bunches`. A rate out of range is an error."""
    total_khz = compute_crossing_rate_khz(bunches)
    for rate in rates_khz:
        require(1e-9 <= rate <= total_khz, f"a rate of {rate} kHz is out of range. Use 1e-9 to {total_khz:g}.")
    return np.array([rate / total_khz for rate in rates_khz], np.float64)


def compute_max_passing_count(fraction: float, event_count: float) -> int:
    """Compute the largest number of events that is at most `fraction` of `event_count`."""
    return math.floor(fraction * event_count + _ROUNDING_TOLERANCE)


def compute_min_background_count(fraction: float) -> int:
    """Compute the smallest background size of which `fraction` is at least `MIN_BACKGROUND_EVENTS` events."""
    return math.ceil((MIN_BACKGROUND_EVENTS - _ROUNDING_TOLERANCE) / fraction)


def describe_background_shortage(passing_count: int, event_count: int, fraction: float) -> str | None:
    """Explain why too few (`passing_count`) of `event_count` events pass a cut at `fraction`, or return None."""
    if passing_count >= MIN_BACKGROUND_EVENTS:
        return None
    min_count = compute_min_background_count(fraction)
    cause = (
        f"this rate needs {min_count:,} background events" if event_count < min_count else "too many scores are tied"
    )
    return f"{passing_count} background events pass, fewer than {MIN_BACKGROUND_EVENTS}: {cause}"


@dataclass(frozen=True)
class WorkingPoint:
    """A cut `score > threshold`. Intervals are central, at 68.3 %."""

    rate_khz: float
    """The requested rate."""
    threshold: float
    background_events: int
    """The number of background events that pass."""
    achieved_rate_khz: float
    achieved_rate_low_khz: float
    achieved_rate_high_khz: float
    signal_events: int
    efficiency: float | None = None
    efficiency_low: float | None = None
    efficiency_high: float | None = None
    reason: str | None = None
    """Why the efficiency is null."""


class RankedScores:
    """A sample's `scores` in descending order. Events with equal `sources` are resampled together."""

    def __init__(
        self, scores: ArrayLike, sources: ArrayLike | None = None, seed: int = 0, label: str = "sample"
    ) -> None:
        self.scores = sort_scores(scores)[::-1]
        self._stream_key = seed, label
        self._groups: Array | None = None
        if sources is not None:
            groups = encode_groups(sources, len(self))
            require(len(groups) == len(self), f"the {label} has {len(self)} scores and {len(groups)} sources.")
            self._groups = groups[np.argsort(np.ravel(scores))[::-1]]

    def __len__(self) -> int:
        return len(self.scores)

    def count_above(self, thresholds: ArrayLike) -> Array:
        """Count the scores that are strictly above each of `thresholds`."""
        return np.asarray(len(self) - np.searchsorted(self.scores[::-1], thresholds, "right"))

    def find_thresholds_for_counts(self, max_counts: Array) -> Array:
        """Find the lowest thresholds that at most `max_counts` scores are above."""
        return np.where(max_counts < len(self), self.scores[np.minimum(max_counts, len(self) - 1)], -np.inf)

    def find_thresholds(self, fractions: Array) -> Array:
        """Find the lowest thresholds that at most `fractions` of the scores are above. Ties pass or fail together."""
        return self.find_thresholds_for_counts(np.floor(fractions * len(self) + _ROUNDING_TOLERANCE).astype(np.intp))

    def resample_top_fractions(self, ranks: Array) -> Array:
        """Compute the weight fraction of the top `ranks` (ascending) events, shape (replica_count, len(ranks))."""
        if self._groups is None:
            # The events between two ranks enter only through the sum of their weights.
            interval_sizes = np.diff(ranks, prepend=0, append=len(self))
            cumulative_weights = np.cumsum(list(draw_poisson_weights(interval_sizes, *self._stream_key)), axis=1)
            return np.asarray(cumulative_weights[:, :-1] / cumulative_weights[:, -1:])
        # Groups of equal size with no event in the top ranks also enter only through their weight sum.
        group_sizes = np.bincount(self._groups)
        top_groups, set_by_rank = np.unique(self._groups[: ranks[-1]], return_inverse=True)
        other_sizes, multiplicities = np.unique(np.delete(group_sizes, top_groups), return_counts=True)
        groups_per_set = np.append(np.ones_like(top_groups), multiplicities)
        events_per_group = np.append(group_sizes[top_groups], other_sizes)
        return np.array(
            [
                np.append(0, weights[set_by_rank].cumsum())[ranks] / (weights @ events_per_group)
                for weights in draw_poisson_weights(groups_per_set, *self._stream_key)
            ]
        )

    def build_rank_grid(self, rank: int) -> Array:
        """Build a geometric grid of the ranks to which resampling can move a cut at `rank`, within 4 sigma."""
        max_group_size = 1 if self._groups is None else np.bincount(self._groups).max()
        max_offset = _RANK_GRID_SIGMAS * math.sqrt(max_group_size * (rank + max_group_size))
        offsets = np.geomspace(1, max_offset, _RANK_GRID_SIZE).round().astype(np.intp)
        return np.asarray(np.clip(rank + np.concatenate([-offsets, [0], offsets]), 0, len(self)))


def _compute_bootstrap_interval(passing_count: int, event_count: int, replica_fractions: Array) -> tuple[float, float]:
    """Return the bootstrap interval, widened to the binomial one, which is valid where few events pass or fail."""
    binomial_low, binomial_high = compute_binomial_interval(passing_count, event_count)
    lower_bound, upper_bound = np.quantile(replica_fractions, [(1 - ONE_SIGMA) / 2, (1 + ONE_SIGMA) / 2])
    return min(binomial_low, float(lower_bound)), max(binomial_high, float(upper_bound))


def compute_pass_fraction_interval(pass_mask: Array, sources: ArrayLike | None, seed: int) -> tuple[float, float]:
    """Compute the 68.3 % interval on the mean of `pass_mask`. Equal `sources` are resampled together."""
    if sources is None:
        return compute_binomial_interval(int(pass_mask.sum()), len(pass_mask))
    groups = encode_groups(sources, len(pass_mask))
    # Groups with equal event counts (real part) and passing counts (imaginary part) enter only through a weight sum.
    counts, multiplicities = np.unique(np.bincount(groups) + 1j * np.bincount(groups, pass_mask), return_counts=True)
    weights = np.array(list(draw_poisson_weights(multiplicities, seed, "passing")))
    return _compute_bootstrap_interval(
        int(pass_mask.sum()), len(pass_mask), weights @ counts.imag / (weights @ counts.real)
    )


class RateCuts:
    """The loosest cuts whose `background` rates are at most `rates_khz`, to apply to any number of signals.

    Tied scores pass or fail together, as they do in firmware.
    """

    def __init__(
        self, background: ArrayLike, rates_khz: Sequence[float], bunches: int, sources: ArrayLike | None, seed: int
    ) -> None:
        fractions = convert_rates_to_fractions(rates_khz, bunches)
        total_khz = compute_crossing_rate_khz(bunches)
        ranked_scores = RankedScores(background, sources, seed, "background")
        thresholds = ranked_scores.find_thresholds(fractions)
        passing_counts = ranked_scores.count_above(thresholds)
        grids = [
            ranked_scores.build_rank_grid(compute_max_passing_count(fraction, len(ranked_scores)))
            for fraction in fractions
        ]
        ranks = np.unique(np.concatenate([[0], passing_counts, *grids]))
        top_fractions = ranked_scores.resample_top_fractions(ranks)
        replica_ranks = ranks[[np.searchsorted(replica, fractions, "right") - 1 for replica in top_fractions]]
        self._replica_thresholds = ranked_scores.find_thresholds_for_counts(replica_ranks)
        self._seed = seed
        self._background_points = []
        cuts = zip(rates_khz, fractions, thresholds.tolist(), passing_counts.tolist(), strict=True)
        for rate_khz, fraction, threshold, passing_count in cuts:
            lower_bound, upper_bound = _compute_bootstrap_interval(
                passing_count, len(ranked_scores), top_fractions[:, np.searchsorted(ranks, passing_count)]
            )
            achieved_khz = (
                total_khz * passing_count / len(ranked_scores),
                total_khz * lower_bound,
                total_khz * upper_bound,
            )
            reason = describe_background_shortage(passing_count, len(ranked_scores), fraction)
            self._background_points.append(
                WorkingPoint(rate_khz, threshold, passing_count, *achieved_khz, 0, reason=reason)
            )

    def measure_efficiencies(self, signal: ArrayLike, sources: ArrayLike | None = None) -> list[WorkingPoint]:
        """Measure the efficiency of each cut on the scores `signal`, whose events have `sources`.

        The intervals include the uncertainty of the cuts. A cut that too few background events pass has no efficiency.
        """
        ranked_scores = RankedScores(signal, sources, self._seed, "signal")
        replica_counts = ranked_scores.count_above(self._replica_thresholds)
        ranks = np.unique(replica_counts)
        top_fractions = ranked_scores.resample_top_fractions(ranks)
        efficiencies = np.take_along_axis(top_fractions, np.searchsorted(ranks, replica_counts), axis=1)
        points = []
        for background_point, replica_efficiencies in zip(self._background_points, efficiencies.T, strict=True):
            passing_count = int(ranked_scores.count_above(background_point.threshold))
            point = replace(background_point, signal_events=passing_count)
            if not point.reason:
                lower_bound, upper_bound = _compute_bootstrap_interval(
                    passing_count, len(ranked_scores), replica_efficiencies
                )
                point = replace(
                    point,
                    efficiency=passing_count / len(ranked_scores),
                    efficiency_low=lower_bound,
                    efficiency_high=upper_bound,
                )
            points.append(point)
        return points


def compute_working_points(
    background: ArrayLike,
    signal: ArrayLike,
    rates_khz: Sequence[float],
    *,
    bunches: int = BUNCHES,
    background_sources: ArrayLike | None = None,
    signal_sources: ArrayLike | None = None,
    seed: int = 0,
) -> list[WorkingPoint]:
    """Compute the efficiency on the scores `signal` of the loosest cuts that keep `background` within `rates_khz`.

    The efficiency is None where fewer than 10 background events pass. Events with equal sources are resampled together.
    """
    cuts = RateCuts(background, rates_khz, bunches, background_sources, seed)
    return cuts.measure_efficiencies(signal, signal_sources)
