import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from tymbal.core.errors import InputError
from tymbal.stats.distances import compute_emd
from tymbal.stats.intervals import ONE_SIGMA, compute_binomial_interval
from tymbal.stats.rates import compute_working_points
from tymbal.stats.roc import compute_auc
from tymbal.stats.significance import convert_p_to_z

TOTAL_KHZ = 28_610


def compute_working_point(background, signal, rate_khz):
    return compute_working_points(background, signal, [rate_khz])[0]


@given(st.integers(0, 2**32), st.integers(2, 400), st.floats(0.1, 1))
def test_metrics_match_scikit_learn_and_scipy_on_tied_scores(seed, level_count, fraction):
    rng = np.random.default_rng(seed)
    background, signal = rng.integers(0, level_count, 300), rng.integers(1, level_count + 2, 300)
    labels, scores = np.repeat([0, 1], 300), np.concatenate([background, signal])
    assert compute_auc(background, signal[:, None]) == pytest.approx(roc_auc_score(labels, scores))
    assert compute_emd(background, signal[:, None]) == pytest.approx(
        scipy.stats.wasserstein_distance(background, signal)
    )
    false_positive_rates, true_positive_rates, _ = roc_curve(labels, scores, drop_intermediate=False)
    point = compute_working_point(background, signal, fraction * TOTAL_KHZ)
    assert point.background_events == round(300 * false_positive_rates[false_positive_rates <= fraction + 1e-12].max())
    assert point.signal_events == round(300 * true_positive_rates[false_positive_rates <= fraction + 1e-12].max())


def test_working_point_requires_ten_background_events():
    nine_event_point, ten_event_point = compute_working_points(
        np.arange(TOTAL_KHZ), np.arange(100) + TOTAL_KHZ - 50, [9, 10]
    )
    assert (nine_event_point.background_events, nine_event_point.efficiency, nine_event_point.efficiency_low) == (
        9,
        None,
        None,
    )
    assert "fewer than 10" in nine_event_point.reason
    assert (ten_event_point.efficiency, ten_event_point.reason) == (0.6, None)


def test_efficiency_interval_has_nominal_coverage():
    rng, true_efficiency = np.random.default_rng(0), scipy.stats.norm.sf(scipy.stats.norm.isf(0.02) - 2)
    points = [
        compute_working_point(rng.normal(size=2000), rng.normal(2, 1, 2000), 0.02 * TOTAL_KHZ) for _ in range(120)
    ]
    assert 0.56 < np.mean([point.efficiency_low <= true_efficiency <= point.efficiency_high for point in points]) < 0.8


def test_efficiency_interval_ignores_duplicates_of_a_source():
    rng = np.random.default_rng(1)
    background, signal, sources = rng.normal(size=3000), rng.normal(2, 1, 3000), np.arange(3000).repeat(25)

    def compute_interval_width(*scores, **source_options):
        (point,) = compute_working_points(*scores, [1000], **source_options)
        return point.efficiency_high - point.efficiency_low

    copies = background.repeat(25), signal.repeat(25)
    independent_width = compute_interval_width(background, signal)
    assert compute_interval_width(*copies, background_sources=sources, signal_sources=sources) == pytest.approx(
        independent_width, rel=0.3
    )
    assert compute_interval_width(*copies) < independent_width / 3


@pytest.mark.parametrize("is_grouped", [False, True])
def test_efficiency_interval_matches_per_event_bootstrap(is_grouped):
    """With `is_grouped`, a few sources have most events, like the highest-energy collisions of a library."""
    rng = np.random.default_rng(2)
    sources = [(rng.random(size) ** 3 * 3000).astype(int) if is_grouped else np.arange(size) for size in (20_000, 4000)]
    background, signal = (
        rng.normal(mean, 1, 20_000)[source_ids] + rng.normal(0, 1, len(source_ids))
        for mean, source_ids in enumerate(sources)
    )
    order = np.argsort(-background)
    replica_efficiencies = []
    for _ in range(1000):
        background_weights, signal_weights = (
            rng.poisson(1, source_ids.max() + 1)[source_ids] for source_ids in sources
        )
        threshold = background[
            order[np.searchsorted(background_weights[order].cumsum(), 0.002 * background_weights.sum(), "right")]
        ]
        replica_efficiencies.append(np.average(signal > threshold, weights=signal_weights))
    source_options = {"background_sources": sources[0], "signal_sources": sources[1]} if is_grouped else {}
    points = [
        compute_working_points(background, signal, [0.002 * TOTAL_KHZ], seed=seed, **source_options)[0]
        for seed in range(5)
    ]
    expected = np.quantile(replica_efficiencies, [0.1587, 0.8413])
    actual = np.mean([(point.efficiency_low, point.efficiency_high) for point in points], axis=0)
    np.testing.assert_allclose(actual, expected, atol=0.1 * np.ptp(expected))


@pytest.mark.parametrize("pass_count", [0, 1, 17, 40])
def test_binomial_interval_matches_scipy(pass_count):
    assert compute_binomial_interval(pass_count, 40) == pytest.approx(
        scipy.stats.binomtest(pass_count, 40).proportion_ci(ONE_SIGMA)
    )


def test_convert_p_to_z_gives_five_sigma():
    assert convert_p_to_z(2.8665e-7) == pytest.approx(5, abs=1e-4)


@pytest.mark.parametrize("rate", [3, 10, 100])
def test_working_point_reason_states_minimum_background_size(rate):
    min_count = int(compute_working_point(np.arange(5), [1], rate).reason.split()[-3].replace(",", ""))
    assert compute_working_point(np.arange(min_count), [1], rate).background_events == 10
    assert compute_working_point(np.arange(min_count - 1), [1], rate).background_events == 9


@pytest.mark.parametrize(
    "compute_metric", [compute_auc, compute_emd, lambda *scores: compute_working_point(*scores, 10)]
)
def test_metrics_reject_nan_scores(compute_metric):
    with pytest.raises(InputError, match="NaN"):
        compute_metric([1, 2, 3], [0, np.nan, 0])
