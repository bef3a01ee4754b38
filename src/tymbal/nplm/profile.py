"""Nuisance parameters as further features of the fit, and the fit of those features alone (arXiv:2111.13633).

The reference's density at nuisance values nu is its nominal one times exp(sum_k nu_k delta_k(x)), and each nu_k has a
unit normal prior. The statistic is t of the fit with the kernel and the nuisances, minus t of the nuisances alone.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from tymbal.core.arrays import Array
from tymbal.core.device import Device
from tymbal.nplm.basis import NystromMap
from tymbal.nplm.rows import FeatureMatrix
from tymbal.nplm.settings import Settings
from tymbal.nplm.solver import FitBatch, compute_preconditioner, solve_batch

_CPU = Device()


@dataclass(frozen=True)
class Pull:
    """A nuisance parameter's fitted `value` and its standard `error`, in units of its prior's standard deviation."""

    value: float
    error: float


@dataclass(frozen=True)
class ExtendedMap(NystromMap):
    """The features of `kernel_map`, followed by those coordinates of the points that it does not have."""

    kernel_map: NystromMap = field(kw_only=True)

    @classmethod
    def from_kernel_map(cls, kernel_map: NystromMap, extra_count: int) -> Self:
        """Extend `kernel_map` by the last `extra_count` coordinates of the points."""
        whitening = block_diag(kernel_map.whitening, np.eye(extra_count))
        return cls(kernel_map.sigma, kernel_map.origin, kernel_map.pivots, whitening, kernel_map=kernel_map)

    def evaluate_kernel(self, points: Any, device: Device = _CPU) -> Any:
        """Compute the kernel values of `points` (N, D + extra_count), followed by the extra coordinates."""
        dimension = len(self.origin)
        values = self.kernel_map.evaluate_kernel(points[:, :dimension], device)
        return device.xp.hstack([values, device.to_device(points[:, dimension:], "float64")])


class NuisanceProfile:
    """The nuisances' `features` (event_count, nuisance_count), scaled so that the fit's ridge is their prior."""

    def __init__(self, slopes: Array, weights: Array, ridge: float, variance_factor: float, settings: Settings) -> None:
        """Scale `slopes`, the change of f per standard deviation. `weights` are the events' mean absolute weights.

        `variance_factor` is the ratio by which the data's log likelihood overstates their information.
        """
        # The logistic loss is half of the negative log likelihood, so the prior's term is nu^2 / 4.
        self._value_per_coefficient = (2 * ridge / variance_factor) ** 0.5
        self.features = self._value_per_coefficient * slopes
        self._matrix = FeatureMatrix(self.features.astype(np.float32), _CPU)
        self._ridge = ridge
        self._settings = settings
        self._preconditioner = compute_preconditioner(self._matrix.compute_gram(weights), ridge)

    def compute_prior_term(self, coefficients: Array) -> Array:
        """Compute the prior's term of t (fit_count,), for the nuisances' `coefficients` (fit_count, nuisance_count)."""
        return np.asarray(2 * self._ridge * (coefficients**2).sum(1))

    def fit_nuisances(self, signed_weights: Array) -> tuple[Array, Array]:
        """Fit only the nuisances to `signed_weights` (fit_count, event_count). Return the penalised t, and nu."""
        reference_weights = (-signed_weights).clip(0)
        sums = signed_weights.clip(0) @ self.features, reference_weights @ self.features
        batch = FitBatch(self._matrix, np.abs(signed_weights), reference_weights, *sums)
        t, coefficients = solve_batch(batch, self._ridge, self._preconditioner, self._settings)
        return t - self.compute_prior_term(coefficients), self._value_per_coefficient * coefficients

    def compute_pulls(self, signed_weights: Array) -> list[Pull]:
        """Compute each nuisance's pull under the null hypothesis, for one labelling's `signed_weights`."""
        values = self.fit_nuisances(signed_weights[None])[1][0]
        errors = np.sqrt(self._ridge * self._preconditioner.diagonal())
        return list(map(Pull, values.tolist(), errors.tolist()))
