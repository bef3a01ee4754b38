"""The Nystrom feature map, and a low-rank fit of it that keeps t within a tolerance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from tymbal.core.arrays import Array
from tymbal.core.device import Device
from tymbal.core.errors import require
from tymbal.core.parallel import limit_blas_threads
from tymbal.nplm.coreset import Coreset
from tymbal.nplm.settings import Settings

_CPU = Device()
_MIN_CANDIDATE_COUNT = 48
_PROBE_COUNT = 1000
_MIN_BLOCK_COLUMNS = 64
_MAX_CENTRE_NORM = 3e5
# Falkon adds this much per centre to the diagonal of K in the penalty, which damps directions of smaller variance.
_JITTER_PER_CENTRE = 1e-13
# Smaller kernel values would give subnormal floats, which are slow.
_MIN_EXPONENT = -34.0


def compute_gaussian_kernel(left: Any, right: Any, xp: Any = np) -> Any:
    """Compute exp(-|l - r|^2 / 2), of shape (N, M), for `left` (N, D) and `right` (M, D) in the namespace `xp`."""
    left_offset, right_offset = (-0.5 * (points * points).sum(1)[:, None] for points in (left, right))
    # Two extra columns make the whole exponent one matrix product.
    left = xp.hstack([left, left_offset, xp.ones_like(left_offset)])
    exponent = left @ xp.hstack([right, xp.ones_like(right_offset), right_offset]).T
    xp.clip(exponent, _MIN_EXPONENT, 0.0, out=exponent)
    return xp.exp(exponent, out=exponent)


@dataclass(frozen=True)
class NystromMap:
    """Features phi(x) = k((x - origin) / sigma, pivots) @ whitening. The kernel norm of f = phi . beta is |beta|.

    The kernel k is evaluated in the dtype of `pivots`. If `whitening` has one row more than `pivots`, the kernel values
    end with the outlier feature max(0, 1 - 4 max_j k(x, pivot_j)), which rises to 1 where all kernel values vanish.
    """

    sigma: float
    origin: Array
    pivots: Array
    whitening: Array
    kernel: Callable[[Any, Any, Any], Any] = compute_gaussian_kernel

    @property
    def rank(self) -> int:
        """The number of features."""
        return int(self.whitening.shape[1])

    def evaluate_kernel(self, points: Any, device: Device = _CPU) -> Any:
        """Compute the kernel values (N, len(whitening)) of the scaled events `points` (N, D), on `device`."""
        xp = device.xp
        dtype = "float32" if self.pivots.dtype == np.float32 else "float64"
        normalised_points = (device.to_device(points, dtype) - device.to_device(self.origin, dtype)) / self.sigma
        has_outlier_feature = len(self.whitening) > len(self.pivots)
        # A copy of the last pivot reserves the column of the outlier feature.
        pivots = np.vstack([self.pivots, self.pivots[-1:]]) if has_outlier_feature else self.pivots
        values = self.kernel(normalised_points, device.to_device(pivots, dtype), xp)
        if has_outlier_feature:
            values[:, -1] = xp.clip(1 - 4 * xp.amax(values, 1), 0.0, 1.0)
        return values

    def write_features(self, points: Any, device: Device, out: Any) -> None:
        """Write the features of `points` (N, D) to the float32 array `out` (N, rank), for a triangular `whitening`."""
        kernel_values = self.evaluate_kernel(points, device)
        # Whitening cancels many digits, so it runs in double precision.
        whitening = device.to_device(self.whitening, "float64")
        # The whitening is upper triangular, so a block of columns needs only the pivots up to its end.
        block_columns = max(_MIN_BLOCK_COLUMNS, -(-self.rank // 8))
        for end in range(block_columns, self.rank + block_columns, block_columns):
            columns = slice(end - block_columns, end)
            out[:, columns] = kernel_values[:, :end] @ whitening[:end, columns]


def compute_inverse_root(matrix: Array) -> Array:
    """Compute the lower triangular R for which R'R is the inverse of the positive definite `matrix`."""
    return np.asarray(lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)[0])


def _compute_pivoted_cholesky(
    centres: Array, probes: Array, probe_weights: Array, tolerance: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the indices of the pivots among `centres`, and the kernel's Cholesky factor (centre_count, rank).

    `centres` and `probes` are in units of the kernel width. Pivots are drawn in blocks, in proportion to the residual
    variance. A direction of variance v adds about s / (1 + s) to the null mean of t, for s = sum_i probe_weights_i v_i.
    The factorisation stops when the remaining directions change that mean by less than the relative `tolerance`.
    """
    centre_count = len(centres)
    points = np.vstack([centres, probes])
    factor = np.empty((min(centre_count, 512), len(points)))
    residuals = np.ones(centre_count)
    min_residual = max(_JITTER_PER_CENTRE * centre_count / 100, 1e-14 * float((centres * centres).sum(1).max()))
    pivots: list[int] = []
    null_mean = 0.0
    while (eligible_indices := np.flatnonzero(residuals > min_residual)).size:
        rank = len(pivots)
        sort_keys = rng.exponential(size=len(eligible_indices)) / residuals[eligible_indices]
        candidates = eligible_indices[np.argsort(sort_keys)[: max(_MIN_CANDIDATE_COUNT, rank // 5)]]
        candidate_factor = factor[:rank, candidates]
        block = compute_gaussian_kernel(centres[candidates], centres[candidates])
        block -= candidate_factor.T @ candidate_factor
        block_tolerance = max(min_residual, 1e-3 * block.diagonal().max())
        lower_factor, order, accepted_count, _ = lapack.dpstrf(block, tol=block_tolerance, lower=True)
        residuals[candidates] = np.minimum(residuals[candidates], block.diagonal())
        if not accepted_count:
            continue
        accepted_indices = candidates[order[:accepted_count] - 1]
        inverse = lapack.dtrtri(np.tril(lower_factor[:accepted_count, :accepted_count]), lower=True)[0]
        kernel_rows = compute_gaussian_kernel(centres[accepted_indices], points)
        new_rows = inverse @ (kernel_rows - factor[:rank, accepted_indices].T @ factor[:rank])
        if rank + accepted_count > len(factor):
            factor = np.vstack([factor, np.empty((min(len(factor), centre_count - len(factor)), len(points)))])
        factor[rank : rank + accepted_count] = new_rows
        pivots += accepted_indices.tolist()
        variances = np.square(new_rows, out=new_rows)
        residuals -= variances[:, :centre_count].sum(0)
        residuals[accepted_indices] = 0
        weighted_variances = variances[:, centre_count:] @ probe_weights
        gain = float((weighted_variances / (1 + weighted_variances)).sum())
        null_mean += gain
        remaining_gain = float(residuals.clip(0).mean() * probe_weights.sum())
        if max(remaining_gain, gain / 4) < tolerance * max(null_mean, 1) / 6:
            break
    return np.array(pivots), factor[: len(pivots), :centre_count].T


@limit_blas_threads()
def fit_nystrom_map(
    coreset: Coreset, centres: Array, sigma: float, yield_per_ridge: float, settings: Settings, rng: np.random.Generator
) -> NystromMap:
    """Fit the Gaussian map of width `sigma` on `centres` (M, D), to `settings.tolerance` on the events of `coreset`.

    `yield_per_ridge` is the data's yield divided by N lambda. With default widths, the map has the outlier feature.
    """
    origin = np.median(centres, axis=0)
    probe_rows, multiplicities = coreset.draw_rows(_PROBE_COUNT, rng)
    centres = (centres - origin) / sigma
    probes = (coreset.points[probe_rows] - origin) / sigma
    max_norm = float(np.linalg.norm(centres, axis=1).max())
    require(
        max_norm <= _MAX_CENTRE_NORM,
        f"events lie {max_norm:.0e} widths of {sigma:g} apart, which exceeds the kernel's precision. "
        "Use the scaling 'robust', or a larger sigma.",
    )
    probe_weights = multiplicities * yield_per_ridge / (2 * len(coreset.points))
    pivots, factor = _compute_pivoted_cholesky(centres, probes, probe_weights, settings.tolerance, rng)
    lower_factor = np.tril(factor[pivots])
    jitter = _JITTER_PER_CENTRE * len(centres)
    if lower_factor.diagonal().min() ** 2 < 100 * jitter:
        # The jitter determines how far f extends beyond the outermost centre, so t in a tail depends on it.
        # With F the factor, the minimum-norm alpha that gives beta has |alpha|^2 = beta' (F'F)^-1 beta.
        identity = np.eye(len(pivots))
        inverse_root = compute_inverse_root(factor.T @ factor + 1e-3 * jitter * identity)
        lower_factor = lower_factor @ np.linalg.cholesky(identity + jitter * (inverse_root.T @ inverse_root))
    whitening = np.eye(len(pivots) + (not settings.sigma))
    whitening[: len(pivots), : len(pivots)] = lapack.dtrtri(lower_factor, lower=True)[0].T
    return NystromMap(sigma, origin, centres[pivots], whitening)
