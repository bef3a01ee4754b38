"""A single-precision Nystrom map of a two-width kernel, reduced to its principal components in a reference."""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import njit

from tymbal.core.arrays import Array
from tymbal.nplm.basis import NystromMap
from tymbal.nplm.samples import subsample_rows
from tymbal.nplm.scaling import compute_pairwise_distances

_EFFECTIVE_RANK = 24
_MAX_COMPONENT_COUNT = 48
_NARROW_KERNEL_WEIGHT = 0.25
_WIDTH_SAMPLE_SIZE = 300


@njit(cache=True)
def _subtract_half_norms(products: Array, left_half_norms: Array, right_half_norms: Array) -> None:
    """Convert the inner `products` (N, M) in place to -|l - r|^2 / 2, given half the squared norms of both sides."""
    for row in range(len(left_half_norms)):
        for column in range(len(right_half_norms)):
            exponent = products[row, column] - left_half_norms[row] - right_half_norms[column]
            # Lower exponents would give subnormal floats in the narrow kernel, which are slow.
            products[row, column] = max(exponent, np.float32(-10))


@njit(cache=True)
def _add_narrow_kernel(values: Array) -> None:
    """Add the weighted eighth power of the flat array of Gaussian kernel `values` to it, in place."""
    for index in range(len(values)):
        square = values[index] * values[index]
        fourth_power = square * square
        values[index] += fourth_power * (np.float32(_NARROW_KERNEL_WEIGHT) * fourth_power)


def compute_two_width_kernel(left: Array, right: Array, xp: Any = np) -> Array:
    """Compute k + k^8 / 4 for `left` (N, D) and `right` (M, D): a unit Gaussian k, plus one 2.8 times narrower."""
    values: Array = left @ right.T
    _subtract_half_norms(values, *(0.5 * xp.einsum("ij,ij->i", points, points) for points in (left, right)))
    _add_narrow_kernel(xp.exp(values, out=values).ravel())
    return values


def fit_principal_map(points: Array, centres: Array) -> tuple[NystromMap, float]:
    """Fit the map on the scaled `centres` (M, D) to the scaled reference events `points` (N, D).

    The width is the median distance between `points`. Return the map, whose features are uncorrelated in `points`,
    and the ridge that leaves about 24 effective degrees of freedom.
    """
    sigma = float(np.median(compute_pairwise_distances(subsample_rows(points, _WIDTH_SAMPLE_SIZE))))
    pivots = centres / sigma
    # Two distinct arrays select the general matrix product, which events also use.
    eigenvalues, eigenvectors = np.linalg.eigh(compute_two_width_kernel(centres / sigma, pivots))
    # Single precision resolves no smaller eigenvalue.
    retained = eigenvalues > 1e-6 * eigenvalues[-1]
    whitening = eigenvectors[:, retained] / np.sqrt(eigenvalues[retained])
    origin = np.zeros(pivots.shape[1], np.float32)
    full_map = NystromMap(sigma, origin, pivots.astype(np.float32), whitening, compute_two_width_kernel)
    covariance = np.atleast_2d(np.cov(full_map.evaluate_kernel(points) @ whitening, rowvar=False))
    variances, components = np.linalg.eigh(covariance)
    projection = whitening @ components[:, ::-1][:, :_MAX_COMPONENT_COUNT]
    ridge = float(variances[::-1][min(_EFFECTIVE_RANK, len(variances) - 1, len(centres) // 2)])
    return replace(full_map, whitening=projection.astype(np.float32)), max(ridge, 1e-4)
