"""Event weights: signed, heavy-tailed, and dependent on the features."""

import numpy as np
import pytest
from scipy import stats

from tymbal.core.errors import InputError
from tymbal.nplm import Settings, cells, compare, fit
from tymbal.nplm.samples import create_sample
from tymbal.nplm.strata import find_strata
from tymbal.nplm.weighted import WeightedSamples
from tymbal.nplm.width import WidthFitter

SETTINGS = Settings((0.7,), centres=30)


def draw_signed_weights(rng, values):
    """Draw weights of mean 1 at each of `values`, of which up to 35 % are negative."""
    negative_fractions = 0.35 * np.exp(-values)
    return np.where(rng.random(len(values)) < negative_fractions, -1, 1) / (1 - 2 * negative_fractions)


@pytest.mark.parametrize(
    "draw_weights",
    [
        lambda rng, values: rng.choice([1.0, -1.0], len(values), p=[0.75, 0.25]),
        lambda rng, values: rng.lognormal(0, 1.1, len(values)),
        draw_signed_weights,
    ],
    ids=["signed", "heavy-tailed", "signed by feature"],
)
def test_compare_null_p_values_are_uniform_with_weights(rng, draw_weights):
    # The reference has fewer effective events than the data, so its own error dominates.
    def compute_p_value(seed):
        reference, data = rng.exponential(size=(2, 400))
        weights = draw_weights(rng, reference)
        return compare(reference, data, reference_weights=weights, toys=4, seed=seed, settings=SETTINGS).p_value

    counts = np.unique([compute_p_value(seed) for seed in range(80)], return_counts=True)[1]
    assert len(counts) == 5
    assert stats.chisquare(counts).pvalue > 0.002


def test_compare_keeps_power_with_one_large_weight(rng):
    reference, data = rng.exponential(size=5000), rng.exponential(1.4, 500)
    weights = np.append(np.full(4999, 0.1), 5)
    weighted_result = compare(reference, data, reference_weights=weights, toys=99, settings=SETTINGS)
    assert weighted_result.p_value == 0.01
    assert weighted_result.t == pytest.approx(compare(reference, data, toys=1, settings=SETTINGS).t, rel=0.2)
    assert weighted_result.get_sample_summary()["reference_effective_size"] == pytest.approx(504.9**2 / 74.99)


def test_negative_weights_subtract_events(rng):
    peak = rng.normal(2, 0.2, 600)
    reference = np.append(rng.normal(size=1500), peak)
    data = rng.normal(size=400)
    weights = np.repeat([1.0, -1.0], [1800, 300])
    assert compare(reference, data, reference_weights=weights, toys=99, settings=SETTINGS).p_value > 0.05
    assert compare(reference, data, reference_weights=np.abs(weights), toys=99, settings=SETTINGS).p_value == 0.01


def test_fit_moves_negative_weights_to_other_sample(rng):
    reference, data = rng.normal(size=300), rng.normal(0.4, size=200)
    settings = Settings((1.0,), penalty=1e-3, scaling="none")
    signed_fit = fit(reference, data, reference_weights=np.repeat([1.0, -1.0], [250, 50]), settings=settings)
    relabelled_fit = fit(reference[:250], np.append(reference[250:], data), settings=settings)
    assert signed_fit.t == pytest.approx(relabelled_fit.t, rel=0.01)


def test_toys_have_equal_expected_yields_in_each_region(rng):
    reference = rng.exponential(2, 2000)
    weights = np.exp(-reference / 2) * draw_signed_weights(rng, reference)
    tables = create_sample(reference, "r", weights=weights), create_sample(rng.exponential(3, 300), "d")
    samples = WeightedSamples(*tables, SETTINGS, 0, None)
    regions = np.digitize(samples.points[:, 0], np.quantile(samples.points, [0.25, 0.5, 0.9]))
    differences = [np.bincount(regions, samples.draw_permutation(index).signed_weights) for index in range(400)]
    assert (np.abs(np.mean(differences, 0)) < 0.2 * np.std(differences, 0)).all()
    # Under the null hypothesis the last region expects few events, independently of the observed data.
    assert np.std(differences, 0)[-1] < 0.6 * np.std(differences, 0)[0]


def test_find_strata_splits_only_where_weights_depend_on_features(rng):
    points = rng.normal(size=(2000, 3))
    is_data = np.zeros(2000, bool)
    assert not find_strata(points, rng.pareto(2, 2000), is_data, rng).any()
    is_heavy = points[:, 1] > 1
    assert (find_strata(points, 1 + 9.0 * is_heavy, is_data, rng) == is_heavy).all()


@pytest.mark.parametrize("is_validated", [True, False])
def test_cells_preserve_t_with_signed_weights(rng, monkeypatch, is_validated):
    reference = rng.exponential(size=12_000)
    sample = create_sample(reference, "r", weights=draw_signed_weights(rng, reference))
    samples = WeightedSamples(sample, create_sample(rng.exponential(size=2000), "d"), SETTINGS, 0, None)
    labellings = [samples.observed, samples.draw_permutation(1)]
    exact_t = WidthFitter(samples, 0.7, observed_only=True).fit_labellings(labellings)[0]
    monkeypatch.setattr(cells, "MAX_VALIDATED_ENTRIES", 2**28 * is_validated)
    fitter = WidthFitter(samples, 0.7)
    assert fitter.merged
    assert fitter.fit_labellings(labellings)[0] == pytest.approx(exact_t, rel=0.01)


def test_differing_weighted_runs_widen_null(rng):
    runs = [{"x": rng.normal(shift, size=900), "w": rng.lognormal(0, 0.5, 900)} for shift in (-0.5, 0, 0.5)]
    data = {"x": rng.normal(0.4, size=200)}
    concatenated_runs = {name: np.concatenate([run[name] for run in runs]) for name in "xw"}
    assert compare(concatenated_runs, data, reference_weights="w", toys=49, settings=SETTINGS).p_value == 0.02
    assert compare(runs, data, reference_weights="w", toys=49, settings=SETTINGS).p_value > 0.2


def test_compare_warns_of_untested_yield(rng, caplog):
    reference, data, weights = rng.normal(size=1000), rng.normal(size=200), rng.uniform(0, 0.4, 1000)
    arguments = {"toys": 49, "settings": SETTINGS}
    compare(reference, data, reference_weights=weights, **arguments)
    assert compare(reference, data, reference_weights=2 * weights, expected=400, **arguments).p_value == 0.02
    assert not caplog.text
    assert compare(reference, data, reference_weights=2 * weights, **arguments).p_value > 0.05
    assert "the data's yield is 200. Only the shape is tested" in caplog.text


def test_pool_rejects_negative_weights(rng):
    with pytest.raises(InputError, match="has negative weights"):
        compare(np.arange(50), np.arange(10), reference_weights=np.arange(50) - 2, pool=rng.normal(size=500))
