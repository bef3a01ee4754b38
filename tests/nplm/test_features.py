"""The feature maps that the two-sample test, the diagnosis and the monitor share, against their formulas."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import eval_legendre

from tymbal.nplm.features.grouped import fit_grouped_features
from tymbal.nplm.features.principal import fit_principal_map
from tymbal.nplm.features.ranks import compute_knots, compute_legendre_features


def test_compute_knots_matches_nearest_quantiles_of_present_values(rng):
    column = np.where(rng.random(333) < 0.2, np.nan, rng.normal(size=333))
    quantiles = rng.random(20)
    assert np.array_equal(compute_knots(column, quantiles), np.nanquantile(column, quantiles, method="nearest"))


def test_legendre_features_match_normalised_scipy_polynomials():
    ranks = np.linspace(-1, 1, 9)
    expected = [eval_legendre(degree, ranks) * np.sqrt(2 * degree + 1) for degree in (1, 2, 3)]
    assert compute_legendre_features(ranks, 3) == pytest.approx(np.transpose(expected))


def test_principal_map_evaluates_two_width_kernel(rng):
    points, centres = rng.normal(size=(500, 3)), rng.normal(size=(30, 3))
    nystrom_map, _ = fit_principal_map(points, centres)
    gaussian = np.exp(-cdist(points, centres, "sqeuclidean") / (2 * nystrom_map.sigma**2))
    assert nystrom_map.evaluate_kernel(points) == pytest.approx(gaussian + gaussian**8 / 4, abs=1e-4)


def test_grouped_features_are_centred_and_uncorrelated_in_reference(rng):
    reference, centres = (rng.normal(size=(count, 3)).astype(np.float32) for count in (3000, 40))
    reference[::10, 0] = np.nan
    features = fit_grouped_features(reference, centres, np.arange(2), level_columns=[2])
    means = features.compute_sums(reference)[: features.group_starts[-1]] / len(reference)
    assert means == pytest.approx(0, abs=1e-4)
    leading_features = features.compute_kernel_features(reference)[:, :10]
    assert np.corrcoef(leading_features.T) == pytest.approx(np.eye(10), abs=1e-3)
