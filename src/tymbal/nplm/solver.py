"""A batch of weighted logistic fits that share their features, and their statistic t.

With u the weight of an event, log(1 + e^-+f) = log 2 + log cosh(f/2) -+ f/2 turns N times the objective into

    sum_all u log cosh(f/2) - (sum_D u phi - sum_R u phi) . beta / 2 + ridge |beta|^2 / 2,    f = phi . beta.

The labels enter only through two sums. One Newton step from f = 0 is the minimum with f^2/8 for log cosh(f/2).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.parallel import limit_blas_threads
from tymbal.nplm.basis import compute_inverse_root
from tymbal.nplm.minimise import minimise_batch
from tymbal.nplm.rows import FeatureMatrix
from tymbal.nplm.settings import Settings

MAX_FITS_PER_BATCH = 128
_MAX_EXPONENT = 60.0


@dataclass(frozen=True)
class FitBatch:
    """The inputs of a batch of fits. Arrays have a row per fit, and those typed `Any` are on the device.

    Every fit has the `shared_features`, with its own weights, and optionally `per_fit_features` of shape
    (fit_count, row_count, rank). Where a shared row is the mean of a cell, `scatter` is the scatter matrix of all
    cells. The reference has `reference_scatter_scale` times that scatter, and the data `data_scatter_scale` times.
    """

    shared_features: FeatureMatrix
    weights: Any
    reference_weights: Any
    data_sum: Array
    reference_sum: Array
    per_fit_features: Any = None
    per_fit_weights: Any = None
    scatter: Array | None = None
    reference_scatter_scale: Array | float = 0.0
    data_scatter_scale: Array | float = 0.0

    def multiply_scatter(self, beta: Array, scales: Array | float) -> Array | float:
        """Compute `beta @ scatter` for `beta` (fit_count, rank), with each row times its entry of `scales`."""
        return 0.0 if self.scatter is None else np.asarray(np.reshape(scales, (-1, 1)) * (beta @ self.scatter))


def choose_fits_per_batch(rows_per_fit: float, shared_row_count: int, rank: int) -> int:
    """Choose the number of fits per batch, for `rows_per_fit` per-fit rows and `shared_row_count` shared rows.

    The per-fit rows stay in cache, unless reading the shared rows costs more.
    """
    entry_count = np.clip(8 * shared_row_count * rank, 2**22, 2**26)
    return int(np.clip(entry_count // (max(rows_per_fit, 1) * rank), 1, MAX_FITS_PER_BATCH))


@limit_blas_threads()
def compute_preconditioner(gram: Array, ridge: float) -> Array:
    """Compute the inverse Hessian at f = 0, from the weighted Gram matrix `gram` (rank, rank) and `ridge`."""
    hessian = gram / 4
    # The margin covers the single-precision rounding of the Gram matrix.
    hessian[np.diag_indices_from(hessian)] += ridge + 3e-6 * hessian.diagonal()
    inverse_root = compute_inverse_root(hessian)
    return np.asarray(inverse_root.T @ inverse_root)


def _compute_log_cosh_loss(half_f: Any, weights: Any, converge: bool, xp: Any) -> tuple[Any, Any]:
    """Return each fit's weighted sum of log cosh(`half_f`), and the derivative by `half_f`, which is overwritten.

    If `converge` is false, the loss is the quadratic approximation.
    """
    if not converge:
        derivative = half_f * weights
        return xp.einsum("ij,ij->i", derivative, half_f) / 2, derivative
    derivative = xp.tanh(half_f)
    # log cosh h = |h| - log(1 + |tanh h|)
    abs_tanh = xp.abs(derivative)
    log_cosh = xp.abs(half_f, out=half_f)
    log_cosh -= xp.log1p(abs_tanh, out=abs_tanh)
    derivative *= weights
    return xp.einsum("ij,ij->i", log_cosh, weights), derivative


def _fit_coefficients(batch: FitBatch, ridge: float, preconditioner: Array, settings: Settings) -> Array:
    device = batch.shared_features.device
    linear_term = (batch.data_sum - batch.reference_sum) / 2
    scatter_scales = np.broadcast_to(batch.reference_scatter_scale + batch.data_scatter_scale, len(linear_term))

    def evaluate_objective(beta: Array, active_indices: Array) -> tuple[Array, Array]:
        fits = slice(None) if len(active_indices) == len(linear_term) else active_indices
        loss, gradient = batch.shared_features.evaluate_loss(
            beta / 2,
            lambda half_f, block: _compute_log_cosh_loss(
                half_f, batch.weights[fits, block], settings.converge, device.xp
            ),
        )
        if batch.per_fit_features is not None:
            # Selecting the rows of the active fits would cost more than evaluating all fits.
            half_beta = np.zeros(linear_term.shape)
            half_beta[active_indices] = beta / 2
            half_f = (batch.per_fit_features @ device.to_device(half_beta)[:, :, None])[:, :, 0]
            value, derivative = _compute_log_cosh_loss(half_f, batch.per_fit_weights, settings.converge, device.xp)
            loss = loss + device.to_host(value)[active_indices]
            gradient = gradient + device.to_host(derivative[:, None, :] @ batch.per_fit_features)[active_indices, 0]
        quadratic_gradient = ridge * beta + batch.multiply_scatter(beta, scatter_scales[active_indices]) / 4
        return loss + ((quadratic_gradient / 2 - linear_term[active_indices]) * beta).sum(
            1
        ), gradient / 2 + quadratic_gradient - linear_term[active_indices]

    return minimise_batch(evaluate_objective, -linear_term, preconditioner, settings.tolerance / 5)


def _compute_reference_term(batch: FitBatch, beta: Array) -> Array:
    """Compute sum_R u (e^f - 1) for each fit of `batch`, with the coefficients `beta` (fit_count, rank)."""
    xp = batch.shared_features.device.xp

    def sum_nonlinear_terms(f: Any, block: slice) -> tuple[Any, None]:
        return ((xp.expm1(xp.clip(f, None, _MAX_EXPONENT)) - f) * batch.reference_weights[:, block]).sum(1), None

    linear_term = batch.reference_sum + batch.multiply_scatter(beta, batch.reference_scatter_scale) / 2
    return np.asarray((linear_term * beta).sum(1) + batch.shared_features.evaluate_loss(beta, sum_nonlinear_terms)[0])


def solve_batch(batch: FitBatch, ridge: float, preconditioner: Array, settings: Settings) -> tuple[Array, Array]:
    """Fit `batch` with the penalty `ridge` = N lambda, and return t (fit_count,) and beta (fit_count, rank).

    t = 2 sum_D u f, minus 2 sum_R u (e^f - 1) if `settings.statistic` is `extended`.
    """
    beta = _fit_coefficients(batch, ridge, preconditioner, settings)
    t: Array = 2 * (batch.data_sum * beta).sum(1)
    if settings.statistic == "extended":
        t -= 2 * _compute_reference_term(batch, beta)
    return t, beta
