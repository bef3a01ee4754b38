import numpy as np
import pytest
from scipy import stats

from tymbal import nplm
from tymbal.monitor.batch import Feature
from tymbal.monitor.detection.count_kernels import compute_deviance
from tymbal.monitor.detection.feature_tests import fit_feature_tests, split_centres
from tymbal.monitor.detection.quadratic import compute_saddlepoint_z
from tymbal.monitor.overdispersion import estimate_count_overdispersion


@pytest.mark.parametrize("degrees_of_freedom", [1, 4, 30])
@pytest.mark.parametrize("p_value", [0.9, 0.5, 0.4, 1e-2, 1e-8, 1e-30])
def test_saddlepoint_z_matches_chi_squared_tail(degrees_of_freedom, p_value):
    z = compute_saddlepoint_z(0.5 * stats.chi2.isf(p_value, degrees_of_freedom), np.full(degrees_of_freedom, 0.5))
    assert z == pytest.approx(stats.norm.isf(p_value), abs=0.04)


def test_saddlepoint_z_matches_simulation_with_unequal_weights():
    weights = np.array([3.0, 1, 0.5, 0.1, 0])
    simulated_t = np.random.default_rng(0).chisquare(1, (400_000, 5)) @ weights
    for p_value in (0.3, 0.01, 0.001):
        z = compute_saddlepoint_z(np.quantile(simulated_t, 1 - p_value), weights)
        assert z == pytest.approx(stats.norm.isf(p_value), abs=0.06)


def test_deviance_equals_binomial_likelihood_ratio_at_tolerance():
    for count, null_probability in ((90, 2 * 3 / (2 * 3 + 10)), (2, 1.5 / (1.5 + 10)), (0, 1.5 / (1.5 + 10))):
        best_fit, null_fit = stats.binom.logpmf(count, count + 100, [count / (count + 100), null_probability])
        assert compute_deviance(float(count), 3.0, 100.0, 10.0, 2.0) == pytest.approx(2 * (best_fit - null_fit))
    assert compute_deviance(55.0, 3.0, 100.0, 10.0, 2.0) == 0


def test_count_overdispersion_separates_dispersion_from_drift():
    rng = np.random.default_rng(0)
    rate_factors = np.repeat([0.9, 1.1], 400)
    counts = np.column_stack([rng.poisson(100, 800), 4 * rng.poisson(25, 800), rng.poisson(100 * rate_factors)])
    dispersion, drift = estimate_count_overdispersion(counts.astype(float))
    assert dispersion == pytest.approx([1, 4, 1], rel=0.15)
    assert drift == pytest.approx([0, 0, 0.107], abs=0.01)


def test_quadratic_t_correlates_with_fitted_nplm():
    rng = np.random.default_rng(1)
    reference = rng.normal(size=(3000, 2))
    tests = fit_feature_tests([Feature("a"), Feature("b")], *split_centres(reference, 0))
    batches = [rng.normal(shift, size=(300, 2)) for shift in np.linspace(0, 0.4, 12)]
    fitted_t = [nplm.fit(reference, batch, sigma=1.7).t for batch in batches]
    assert np.corrcoef([tests.score_batch(batch)[0] for batch in batches], fitted_t)[0, 1] > 0.97


def test_score_tail_is_calibrated_for_skewed_and_rare_values():
    rng = np.random.default_rng(2)

    def draw_events(event_count):
        skewed_values = rng.lognormal(size=event_count)
        rare_flags = rng.random(event_count) < 0.01
        return np.column_stack([skewed_values, rare_flags, rng.normal(size=event_count)])

    scores = []
    for seed in range(60):
        tests = fit_feature_tests([Feature(name) for name in "abc"], *split_centres(draw_events(200), seed))
        scores += [tests.score_batch(draw_events(50))[1] for _ in range(100)]
    assert 10 < np.sum(np.array(scores) > -np.log(0.01)) < 60


def test_declared_level_feature_tolerates_small_change_of_mean():
    rng = np.random.default_rng(3)
    reference, batch = (
        np.column_stack([rng.normal(size=5000), rng.poisson(mean_count, 5000)]) for mean_count in (4.0, 4.4)
    )

    def compute_score(feature):
        return fit_feature_tests([Feature("a"), feature], *split_centres(reference, 0)).score_batch(batch)[1]

    assert compute_score(Feature("b", "level", in_joint_test=False)) < 5
    assert compute_score(Feature("noisy_cells", in_joint_test=False)) > 20
