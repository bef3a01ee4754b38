"""p-values from toys: by counting, and from a chi-squared distribution where one fits the toys."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError
from tymbal.stats.intervals import compute_binomial_interval
from tymbal.stats.significance import convert_p_to_z

_MIN_TOYS_FOR_FIT = 100
_MIN_GOODNESS_OF_FIT = 0.05
# Equal fits differ by rounding error. They count as ties, which can only raise a p-value.
_TIE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class ChiSquaredFit:
    """The distribution t / scale ~ chi^2(dof), fitted to toys. `goodness` is the p-value of that fit."""

    dof: float
    scale: float
    goodness: float
    accepted: bool

    def compute_tail_probability(self, t: Array | float) -> Array:
        """Compute the probability of a statistic above `t`."""
        return np.asarray(special.chdtrc(self.dof, t / self.scale))

    def get_summary(self) -> dict[str, float]:
        """Return the parameters and the goodness of fit, under their JSON keys."""
        return {"chi2_dof": self.dof, "chi2_scale": self.scale, "chi2_goodness": self.goodness}


def fit_chi_squared(toy_t: Array) -> ChiSquaredFit:
    """Fit a scaled chi-squared distribution to the mean and variance of `toy_t` (toy_count,).

    The goodness of fit is Pearson's, on bins of equal probability and finer ones in the tail. The fit is accepted with
    at least 100 toys and a goodness of at least 0.05.
    """
    mean = float(toy_t.mean())
    variance = float(toy_t.var())
    if mean <= 0 or variance <= 1e-12:
        return ChiSquaredFit(math.nan, math.nan, 0.0, False)
    dof = 2 * mean**2 / variance
    scale = variance / (2 * mean)
    tail_edges = [0.05 / 2**step for step in range(12) if 0.05 / 2**step * len(toy_t) >= 5]
    edges = np.array([0, *reversed(tail_edges), *np.linspace(0.1, 1, 10)])
    counts = np.histogram(special.chdtrc(dof, toy_t.clip(0) / scale), edges)[0]
    expected = len(toy_t) * np.diff(edges)
    goodness = float(special.chdtrc(len(counts) - 3, ((counts - expected) ** 2 / expected).sum()))
    return ChiSquaredFit(dof, scale, goodness, len(toy_t) >= _MIN_TOYS_FOR_FIT and goodness >= _MIN_GOODNESS_OF_FIT)


def standardise_statistics(statistics: Array) -> Array:
    """Convert each column of `statistics` (fit_count, width_count) to nearly normal scores, through its cube root.

    All rows contribute equally to the centre and scale, so exchangeable rows stay exchangeable. The sign is dropped:
    a large discrepancy can give a reference event a very large e^f, which makes the extended t large and negative.
    """
    roots = np.cbrt(np.abs(statistics).round(5))
    median, upper_decile = np.quantile(roots, [0.5, 0.9], axis=0)
    return np.asarray((roots - median) / np.maximum((upper_decile - median) / convert_p_to_z(0.1), 0.01))


def combine_scores(scores: Array) -> Array:
    """Combine each row of the normal `scores` (fit_count, test_count) as log sum 1/p.

    The result follows the largest score, and is higher where several scores are large.
    """
    return np.asarray(np.logaddexp.reduce(-special.log_ndtr(-scores), axis=1))


@dataclass(frozen=True)
class TwoSampleResult:
    """The `observed` t (width_count,), ranked among the `null` t (toy_count, width_count)."""

    widths: tuple[float, ...]
    observed: Array
    null: Array
    best_index: int
    """The index of the most discrepant width."""
    exceeding_count: int
    """The number of toys that are at least as extreme as the data."""

    @property
    def t(self) -> float:
        """The statistic at the most discrepant width."""
        return float(self.observed[self.best_index])

    @property
    def sigma(self) -> float:
        """The most discrepant width, in scaled units."""
        return self.widths[self.best_index]

    @property
    def toys(self) -> int:
        """The number of toys."""
        return len(self.null)

    @property
    def p_value(self) -> float:
        """(1 + exceeding_count) / (1 + toys), for all widths as one test."""
        return (1 + self.exceeding_count) / (1 + self.toys)

    def _convert_to_finite_z(self, p_value: float) -> float:
        """Convert `p_value` to Z, after capping it at 1 - 0.5 / (1 + toys) so that Z is finite."""
        return convert_p_to_z(min(p_value, 1 - 0.5 / (1 + self.toys)))

    @property
    def z(self) -> float:
        """The upper-tail normal quantile of `p_value`. It is always finite."""
        return self._convert_to_finite_z(self.p_value)

    @property
    def p_interval(self) -> tuple[float, float]:
        """The 68 % Clopper-Pearson interval on the p-value that unlimited toys would give."""
        return compute_binomial_interval(self.exceeding_count, self.toys)

    @property
    def chi2_fit(self) -> ChiSquaredFit:
        """The chi-squared fit to the toys at the most discrepant width."""
        return fit_chi_squared(self.null[:, self.best_index])

    @property
    def p_chi2(self) -> float | None:
        """The tail probability of t under `chi2_fit`, times the number of widths. None if that fit is not accepted."""
        fit = self.chi2_fit
        p_value = np.clip(len(self.widths) * fit.compute_tail_probability(abs(self.t)), 1e-300, 1)
        return float(p_value) if fit.accepted else None

    @property
    def z_chi2(self) -> float | None:
        """The upper-tail normal quantile of `p_chi2`."""
        p_value = self.p_chi2
        return None if p_value is None else self._convert_to_finite_z(p_value)

    def get_summary(self) -> dict[str, float | None]:
        """Return the scalar results under their JSON keys."""
        p_low, p_high = self.p_interval
        return {
            **{name: getattr(self, name) for name in ("t", "p_value", "z", "toys", "sigma", "p_chi2", "z_chi2")},
            "p_low": p_low,
            "p_high": p_high,
            **self.chi2_fit.get_summary(),
        }


def compute_test_result(widths: tuple[float, ...], observed: Array, null: Array) -> TwoSampleResult:
    """Rank the `observed` t (width_count,) among the `null` t (toy_count, width_count), with `widths` as one test."""
    statistics = np.vstack([observed, null])
    # Every comparison with NaN is false, so a NaN statistic would give the minimum p-value.
    if not np.isfinite(statistics).all():
        raise TymbalError(
            "a fit gave no finite t, so there is no p-value. Raise the penalty, or reduce the spread of the weights."
        )
    scores = standardise_statistics(statistics)
    combined_scores = combine_scores(scores)
    # A negative t does not measure the size of a discrepancy, so a width with a positive t is preferred.
    best_index = int(np.lexsort((scores[0], observed > 0))[-1])
    exceeding_count = int((combined_scores[1:] >= combined_scores[0] - _TIE_TOLERANCE).sum())
    return TwoSampleResult(widths, observed, null, best_index, exceeding_count)
