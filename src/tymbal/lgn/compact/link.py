"""The link function from the sum to the score, and the loss as a least-squares problem in the sum."""

import math
from dataclasses import dataclass

import numpy as np

from tymbal.core.arrays import Array

_EPSILON = 1e-6
_SATURATED_WEIGHT = 0.01
_LOSS_ASYMMETRY = 0.2
"""This raises the most uncertain scores, which are those of unusual events. The table removes the common shift."""
_ROOT_DEGREE, _LOGARITHM_EXPONENT = 4, 1e6
_BULK_SCORE = 0.15


@dataclass(frozen=True)
class LinkFunction:
    """The score, scaled to [0, 1], as an increasing function of the sum: a line, a logarithm or a fourth root."""

    curvature: float = 0.0
    """The derivative of `log(d sum / d score)` by the score. A root has this value at `_BULK_SCORE`, and less above."""
    is_root: bool = False

    def _compute_parameters(self) -> tuple[float, float]:
        """Compute `rate` and `power` of `sum = ((1 + rate * score)**power - 1) / (rate * power)`.

        A very large power makes the sum an exponential of the score.
        """
        exponent = _ROOT_DEGREE - 1 if self.is_root else _LOGARITHM_EXPONENT
        magnitude = abs(self.curvature) or _EPSILON
        return magnitude / (exponent - magnitude * _BULK_SCORE), 1 + math.copysign(exponent, self.curvature)

    def compute_sums(self, scores: Array) -> Array:
        """Compute the sum that gives each of the scaled `scores`."""
        rate, power = self._compute_parameters()
        return np.asarray(np.expm1(power * np.log1p(rate * scores)) / (rate * power))

    def compute_slopes(self, scores: Array) -> Array:
        """Compute `d sum / d score` at each of the scaled `scores`."""
        rate, power = self._compute_parameters()
        return np.asarray(np.exp((power - 1) * np.log1p(rate * scores)))

    def compute_scores(self, sums: Array) -> Array:
        """Compute the scaled score of each of `sums`, clipped to [0, 1]."""
        rate, power = self._compute_parameters()
        sums = sums.clip(*self.compute_sums(np.array([0.0, 1.0])))
        return np.asarray(np.expm1(np.log1p(rate * power * sums) / power) / rate)


@dataclass(frozen=True, eq=False)
class QuadraticLoss:
    """The approximation `sum(weights * (targets - sums)**2)` of the loss near the current scores. Arrays are (N,)."""

    targets: Array
    weights: Array
    squared_gradients: Array
    """The square of each event's weight times its residual."""

    def compute_null_gain(self, events: Array | slice = slice(None)) -> float:
        """Compute the expected decrease of the loss from an uninformative term that is set in `events`."""
        return float(self.squared_gradients[events].sum() / self.weights[events].sum()) + _EPSILON**2


def compute_median_error(errors: Array) -> float:
    """Compute the median magnitude of the non-zero `errors`, or 0 if there are none."""
    magnitudes = np.abs(errors)
    return float(np.median(magnitudes[magnitudes > 1e-9 * magnitudes.max()])) if magnitudes.any() else 0.0


def _compute_asymmetry_weights(errors: Array) -> Array:
    """Weight positive `errors`, which are underestimates, more than negative ones."""
    return np.asarray(1 + _LOSS_ASYMMETRY * np.sign(errors))


def compute_loss(predictions: Array, targets: Array, event_weights: Array) -> float:
    """Compute the absolute error of `predictions` to `targets`, weighted by `event_weights` and by the error's sign."""
    return float(event_weights @ (np.abs(targets - predictions) * _compute_asymmetry_weights(targets - predictions)))


def linearise_loss(
    link: LinkFunction, predictions: Array, targets: Array, event_weights: Array, score_gap: float
) -> QuadraticLoss:
    """Build the Gauss-Newton approximation of `compute_loss` at `predictions`, as a function of the sum of `link`.

    The absolute value is smoothed over the median error plus `score_gap`, the spacing of discrete `targets`.
    """
    errors = targets - predictions
    # Where teacher and student are both at an end of the range, any sum beyond that end gives the same score.
    is_saturated = (np.abs(errors) < _EPSILON) & ((targets == 0) | (targets == 1))
    smoothing = compute_median_error(errors) + max(score_gap, _EPSILON)
    weights = (
        event_weights
        * np.where(is_saturated, _SATURATED_WEIGHT, _compute_asymmetry_weights(errors))
        / np.hypot(errors, smoothing)
    )
    slopes = link.compute_slopes(predictions)
    return QuadraticLoss(
        link.compute_sums(predictions) + errors * slopes, weights / slopes**2, np.square(weights * errors / slopes)
    )
