import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from tymbal.core.errors import InputError, TymbalError
from tymbal.nplm import Settings, cells, compare, freeze, groups, load, pooled, tune, width
from tymbal.nplm.null import compute_test_result, fit_chi_squared
from tymbal.nplm.pooled import Labelling, PooledSamples
from tymbal.nplm.samples import create_sample
from tymbal.nplm.settings import Tuning
from tymbal.nplm.toys import run_pseudo_experiments


def is_uniform(p_values, toys):
    ranks = np.round(np.array(p_values) * (toys + 1)).astype(int) - 1
    return stats.chisquare(np.bincount(ranks, minlength=toys + 1)).pvalue > 0.002


def draw_normal_events(rng, count):
    return rng.normal(size=(count, 2))


@pytest.mark.parametrize("reference_size", [20, 400])
def test_compare_null_p_values_are_uniform(rng, reference_size):
    results = [
        compare(rng.lognormal(size=reference_size), rng.lognormal(size=20), toys=4, seed=seed) for seed in range(150)
    ]
    assert is_uniform([result.p_value for result in results], 4)


@pytest.mark.parametrize("is_validated", [True, False])
@pytest.mark.parametrize("data_size", [20, 1000], ids=["by event", "by group"])
def test_observed_fit_equals_toy_with_same_labels(rng, monkeypatch, is_validated, data_size):
    monkeypatch.setattr(cells, "MAX_VALIDATED_ENTRIES", 2**28 * is_validated)
    reference = create_sample(rng.normal(size=9000), "r")
    data = create_sample(rng.normal(1, size=data_size), "d")
    pooled_events = PooledSamples(reference, data, Settings(), 0, None)
    assert sorted(pooled_events.get_data_rows(pooled_events.get_grouped_observed())) == list(
        range(9000, 9000 + data_size)
    )
    original_t = run_pseudo_experiments(pooled_events, 2).t
    pooled_events.get_grouped_observed = lambda: Labelling(
        pooled_events.get_data_rows(pooled_events.draw_permutation(2))
    )
    relabelled_t = run_pseudo_experiments(pooled_events, 2).t
    assert relabelled_t[0] == pytest.approx(original_t[2], rel=0.005 if is_validated else 1e-4)
    assert relabelled_t[1:] == pytest.approx(original_t[1:], rel=1e-4)


@pytest.mark.parametrize(("reference_size", "data_size"), [(300, 100), (12, 400), (380, 20)])
def test_grouped_toys_on_coarse_cells_give_uniform_p_values_for_sorted_tables(
    rng, monkeypatch, reference_size, data_size
):
    monkeypatch.setattr(pooled, "_MAX_UNGROUPED_EVENTS", 0)
    monkeypatch.setattr(pooled, "_MIN_GROUPS_PER_TOY", 0)
    for module in (pooled, groups):
        monkeypatch.setattr(module, "GROUP_COUNT", 16)
    monkeypatch.setattr(cells, "MAX_VALIDATED_ENTRIES", 0)
    monkeypatch.setattr(cells, "_UNVALIDATED_DEPTH", 2)
    monkeypatch.setattr(width, "_MAX_PER_FIT_ENTRIES", 0)
    tables = ([np.sort(rng.lognormal(size=size)) for size in (reference_size, data_size)] for _ in range(150))
    assert is_uniform([compare(*pair, toys=4, sigma=1, seed=seed).p_value for seed, pair in enumerate(tables)], 4)


def test_grouped_toys_match_event_permutations_in_size_and_distribution(rng, monkeypatch):
    reference, data = draw_normal_events(rng, 20_000), draw_normal_events(rng, 7001)
    settings = Settings((1.0,), centres=40)
    pooled_events = PooledSamples(create_sample(reference, "r"), create_sample(data, "d"), settings, 0, None)
    assert {len(set(pooled_events.get_data_rows(pooled_events.draw_permutation(index)))) for index in range(20)} == {
        7001
    }
    grouped_t = run_pseudo_experiments(pooled_events, 400).t[1:, 0]
    monkeypatch.setattr(pooled, "_MAX_UNGROUPED_EVENTS", np.inf)
    assert stats.ks_2samp(grouped_t, compare(reference, data, toys=400, settings=settings).null[:, 0]).pvalue > 0.005


def test_permutations_exclude_events_that_set_widths(rng):
    values = rng.normal(size=500)
    pooled_events = PooledSamples(
        create_sample(values[:400], "r"), create_sample(values[400:], "d"), Settings(), 0, None
    )
    held_out_rows = np.setdiff1d(
        np.arange(500), np.concatenate([pooled_events.draw_permutation(index).rows for index in range(100)])
    )
    assert len(held_out_rows) == 40
    assert held_out_rows.max() < 400
    assert pooled_events.widths[-1] == pytest.approx(np.quantile(pdist(pooled_events.points[held_out_rows]), 0.9))


def test_compare_detects_narrow_peak_and_broad_shift(rng):
    reference = rng.normal(size=5000)
    peak_result = compare(reference, np.append(rng.normal(size=950), rng.normal(0.5, 0.01, 70)), toys=199)
    shift_result = compare(reference, rng.normal(0.2, size=1000), toys=199)
    assert peak_result.p_value == shift_result.p_value == 1 / 200
    assert peak_result.sigma < 0.3 < shift_result.sigma
    assert peak_result.z == pytest.approx(stats.norm.isf(1 / 200))


def test_compare_tests_event_count_against_expected_yield(rng):
    reference, data = rng.normal(size=5000), rng.normal(size=400)
    assert compare(reference, data, toys=99, expected=300).p_value == 0.01
    assert compare(reference, data, toys=99, expected=400).p_value > 0.05


@pytest.mark.parametrize("shift", [3, 30, 1e9])
def test_compare_detects_large_shift_at_one_width(rng, shift):
    assert compare(rng.standard_t(2, 3000), rng.normal(shift, size=3000), toys=19, sigma=10).p_value == 0.05


def test_compare_detects_outliers_far_from_all_centres(rng):
    data = np.append(rng.normal(size=500), rng.uniform(20, 2000, 6))
    result = compare(rng.normal(size=20_000), data, toys=99, settings=Settings(centres=100))
    assert result.p_value == 0.01
    assert set(result.most_anomalous(6)[0]) == set(range(500, 506))


def test_reference_run_differences_widen_null(rng):
    runs = [rng.normal(shift, size=1500) for shift in (-0.3, -0.1, 0.1, 0.3)]
    typical_data, outlying_data = rng.normal(0.25, size=600), rng.normal(1, size=600)
    assert compare(np.concatenate(runs), typical_data, toys=99, sigma=2).p_value == 0.01
    assert compare(runs, typical_data, toys=99, sigma=2).p_value > 0.2
    assert compare(runs, outlying_data, toys=99, sigma=2).p_value == 0.01


def test_compare_detects_wrong_yield_despite_short_run(rng):
    runs = [rng.normal(size=size) for size in (2000, 2000, 100)]
    assert compare(runs, rng.normal(size=650), toys=49, sigma=2, expected=500).p_value == 0.02


def test_weighted_reference_represents_weighted_distribution(rng):
    reference, data = rng.uniform(size=3000), rng.uniform(size=400) ** 0.5
    assert compare(reference, data, toys=99).p_value == 0.01
    assert compare(reference, data, toys=99, reference_weights=reference).p_value > 0.05


@pytest.mark.parametrize(
    ("reference_weight_values", "data_weight_values"),
    [([0.01], [1.0]), ([1.0], [0.1, 0.1, 0.1, 3.7]), ([1.0, 4.0], [1.0, 4.0])],
    ids=["different scale", "different spread", "same distribution"],
)
def test_compare_p_values_are_unbiased_for_any_weight_distribution(rng, reference_weight_values, data_weight_values):
    def compute_p_value():
        weights = {
            "reference_weights": rng.choice(reference_weight_values, 600),
            "data_weights": rng.choice(data_weight_values, 150),
        }
        return compare(rng.normal(size=600), rng.normal(size=150), toys=9, sigma=0.5, **weights).p_value

    assert np.mean([compute_p_value() for _ in range(60)]) == pytest.approx(0.55, abs=0.12)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_compare_is_invariant_to_weight_unit(rng, unit):
    reference, data = ({"x": rng.normal(shift, size=300), "w": rng.uniform(1, 2, 300)} for shift in (0, 0.6))

    def compare_scaled_tables(unit):
        scaled_tables = ({**table, "w": unit * table["w"]} for table in (reference, data))
        return compare(*scaled_tables, toys=19, reference_weights="w", data_weights="w", expected=450 * unit)

    assert compare_scaled_tables(unit).observed == pytest.approx(compare_scaled_tables(1).observed, rel=0.005)
    assert compare_scaled_tables(unit).p_value == 0.05


def test_swapping_samples_negates_log_ratio(rng):
    small_sample, large_sample = rng.normal(size=(40, 2)), rng.normal(0.5, size=(800, 2))
    forward_ratio, reverse_ratio = (
        compare(*pair, toys=1, sigma=1).model(large_sample)
        for pair in ((small_sample, large_sample), (large_sample, small_sample))
    )
    assert np.abs(forward_ratio + reverse_ratio).max() < 0.05 * np.abs(reverse_ratio).max()


def test_compute_test_result_rejects_non_finite_t(rng):
    with pytest.raises(TymbalError, match="no finite t"):
        compute_test_result((1.0,), np.array([np.nan]), rng.chisquare(5, (99, 1)))


def test_expected_yield_applies_to_summed_data_weights(rng):
    reference, data, weights = rng.normal(size=3000), rng.normal(size=400), rng.choice([1.0, 3.0], 400)
    assert compare(reference, data, toys=99, sigma=2, data_weights=weights, expected=800).p_value > 0.05
    assert compare(reference, data, toys=99, sigma=2, data_weights=weights, expected=500).p_value == 0.01


def test_chi_squared_fit_recovers_parameters_and_extrapolates(rng):
    toys = 1.25 * rng.chisquare(12, (4000, 1))
    result = compute_test_result((1.0,), np.array([80.0]), toys)
    assert (result.chi2_fit.dof, result.chi2_fit.scale) == pytest.approx((12, 1.25), rel=0.08)
    assert result.z_chi2 == pytest.approx(stats.norm.isf(stats.chi2.sf(80 / 1.25, 12)), abs=0.3)
    assert result.p_value == 1 / 4001


def test_chi_squared_fit_is_rejected_for_heavy_tail_or_few_toys(rng):
    heavy_tailed_toys = rng.chisquare(12, (4000, 1)) + 40 * (rng.random((4000, 1)) < 0.02)
    for toys in (heavy_tailed_toys, rng.chisquare(12, (50, 1))):
        result = compute_test_result((1.0,), np.array([500.0]), toys)
        assert result.p_chi2 is result.z_chi2 is None
    assert np.mean([fit_chi_squared(rng.chisquare(8, 1000)).accepted for _ in range(200)]) > 0.88


def test_large_negative_t_is_extreme_and_positive_t_is_reported(rng):
    toys = rng.chisquare(12, (999, 2))
    assert compute_test_result((1.0, 5.0), np.array([200.0, -1e9]), toys).t == 200
    assert compute_test_result((5.0,), np.array([-1e9]), toys[:, :1]).p_value == 0.001


def test_p_value_counts_toys_and_has_binomial_interval():
    result = compute_test_result((1.0,), np.array([91.0]), np.arange(1.0, 101)[:, None])
    interval = stats.binomtest(10, 100).proportion_ci(0.6827)
    assert result.p_value == 11 / 101
    assert result.p_interval == pytest.approx((interval.low, interval.high), abs=1e-4)


@pytest.mark.parametrize("reference_size", [400, 8000])
def test_frozen_test_is_calibrated_after_save_and_load(rng, tmp_path, reference_size):
    frozen_test = freeze(
        draw_normal_events(rng, reference_size), 60, pool=draw_normal_events, toys=400, settings=Settings(centres=100)
    )
    frozen_test.save(tmp_path / "test.tymbal")
    loaded_test = load(tmp_path / "test.tymbal")
    batches = rng.normal(size=(300, 60, 2))
    p_values = [
        compute_test_result(loaded_test.widths, t, loaded_test.null).p_value
        for t in loaded_test.statistics(batches.__getitem__, 300)
    ]
    assert stats.kstest(p_values, "uniform").statistic < 0.13
    assert np.array_equal(loaded_test.judge(batches[0]).observed, frozen_test.judge(batches[0]).observed)
    assert loaded_test.judge(batches[0] + 1).p_value == 1 / 401
    with pytest.raises(InputError, match="has 59 events, and the toys have 60"):
        loaded_test.judge(batches[0, 1:])


def test_pool_generator_and_permutation_nulls_agree(rng):
    reference, data = draw_normal_events(rng, 6000), draw_normal_events(rng, 100)
    results = [
        compare(reference, data, toys=400, sigma=2, pool=pool)
        for pool in (None, draw_normal_events, draw_normal_events(rng, 9000))
    ]
    for result in results[1:]:
        assert result.t == pytest.approx(results[0].t, rel=0.05)
        assert stats.ks_2samp(result.null[:, 0], results[0].null[:, 0]).pvalue > 0.005
    with pytest.raises(InputError, match="Add them to the reference"):
        compare(reference, data, pool=draw_normal_events(rng, 500))
    with pytest.raises(InputError, match="the reference itself"):
        compare(reference, data, pool=reference)


@pytest.mark.parametrize("sigma", [0.3, 2.3])
def test_null_mean_matches_published_toys(data, rng, sigma):
    with np.load(data / "nplm" / "toys.npz") as published_toys:
        published_t = published_toys["null"][:, list(published_toys["sigmas"]).index(sigma)]
    settings = Settings((sigma,), penalty=1e-6, converge=False, scaling="none")
    samples = rng.exponential(size=200_000), rng.exponential(size=2000)
    # The mean depends on how far the centres extend into the tail, so each seed draws new ones.
    means = [compare(*samples, toys=100, seed=seed, expected=2000, settings=settings).null.mean() for seed in range(6)]
    assert np.mean(means) == pytest.approx(published_t.mean(), abs=3 * stats.sem(means))


def test_tune_follows_published_rules(rng):
    scans = Tuning(centres=(3, 10, 100, 400), penalties=(1e-3, 1e-5), toys=20)
    tuning_result = tune(rng.normal(size=(2000, 3)), 400, scans=scans, settings=Settings(scaling="standard"))
    # The squared distance between two standard normal events is twice a chi-squared variable.
    assert tuning_result.settings.sigma[0] == pytest.approx((2 * stats.chi2.ppf(0.9, 3)) ** 0.5, rel=0.04)
    assert (tuning_result.settings.centres, tuning_result.settings.penalty) == (100, 1e-5)
    assert tuning_result.centres[0].mean < tuning_result.centres[1].mean < tuning_result.centres[2].mean


def test_tune_stops_at_unstable_penalty(rng):
    scans = Tuning(centres=(200,), penalties=(1e-3, 1e-11), toys=20)
    tuning_result = tune(rng.normal(size=(200, 5)), 50, scans=scans, settings=Settings(statistic="sum"))
    assert [point.stable for point in tuning_result.penalties] == [True, False]
    assert tuning_result.settings.penalty == 1e-3


def test_frozen_one_step_fit_handles_events_outside_reference(rng):
    settings = Settings((4.5,), penalty=1e-7, statistic="sum", converge=False, scaling="none")
    reference, *batches = (rng.uniform(0, 3.5 * range_scale, (300, 5)) for range_scale in (1, 1, 2))
    frozen_test = freeze(reference, 300, pool=lambda *_: batches[0], toys=1, settings=settings)
    permutation_test_t = [compare(reference, batch, toys=1, settings=settings).t for batch in batches]
    assert frozen_test.statistics(batches.__getitem__, 2).ravel() == pytest.approx(permutation_test_t, rel=0.03)
