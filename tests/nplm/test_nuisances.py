"""Systematic uncertainties: profiled in the fit, and drawn in the toys."""

import numpy as np
import pytest
from scipy import stats

from tymbal.core.errors import InputError
from tymbal.nplm import Settings, cells, compare

SETTINGS = Settings((0.5, 2.0), centres=40)
SHIFT = 0.2


def draw_reference(rng, count, negative_fraction=0.0):
    """Draw normal events with a weight column `w`, and `down` and `up` for a mean that is shifted by `SHIFT`."""
    values = rng.normal(size=count)
    signs = np.where(rng.random(count) < negative_fraction, -1.0, 1.0)
    down, up = (signs * np.exp(shift * values - shift**2 / 2) for shift in (-SHIFT, SHIFT))
    return {"x": values, "w": signs, "down": down, "up": up}


def compare_with_nuisance(reference, values, nuisance=("down", "up"), **arguments):
    arguments = {"toys": 49, "settings": SETTINGS, "columns": ["x"], "reference_weights": "w", **arguments}
    return compare(reference, {"x": values}, nuisances={"shift": nuisance}, **arguments)


@pytest.mark.parametrize("negative_fraction", [0, 0.2])
def test_pull_matches_normal_posterior(rng, negative_fraction):
    reference = draw_reference(rng, 6000, negative_fraction)
    values = rng.normal(1.5 * SHIFT, size=400)
    result = compare_with_nuisance(reference, values)
    information = SHIFT**2 / (1 / 400 + 1 / result.reference.effective_size)
    estimate = (values.mean() - np.average(reference["x"], weights=reference["w"])) / SHIFT
    assert result.pulls["shift"].value == pytest.approx(estimate * information / (1 + information), abs=0.12)
    assert result.pulls["shift"].error == pytest.approx((1 + information) ** -0.5, rel=0.1)
    assert result.p_value > 0.05
    assert compare(reference["x"], values, toys=49, settings=SETTINGS).p_value == 0.02


def test_nuisance_from_samples_absorbs_shift_within_prior_only(rng):
    reference = {"x": rng.normal(size=4000)}
    variations = tuple({"x": rng.normal(shift, size=4000)} for shift in (-0.08, 0.08))
    values = rng.normal(size=1000)
    results = [
        compare_with_nuisance(reference, values + shift, variations, reference_weights=None) for shift in (0.12, 0.8)
    ]
    assert results[0].p_value > 0.05
    assert results[1].p_value == 0.02


def test_nuisance_does_not_absorb_narrow_peak(rng):
    values = np.append(rng.normal(SHIFT, size=400), rng.normal(1, 0.05, 60))
    assert compare_with_nuisance(draw_reference(rng, 3000), values).p_value == 0.02


def test_null_p_values_are_uniform_with_yield_drawn_from_prior(rng):
    def compute_p_value(seed):
        data = rng.normal(size=rng.poisson(100 * 1.25 ** rng.normal()))
        arguments = {"expected": 100, "expected_uncertainty": 0.25, "settings": Settings((2.0,), centres=20)}
        return compare(rng.normal(size=600), data, toys=4, seed=seed, **arguments).p_value

    counts = np.unique([compute_p_value(seed) for seed in range(80)], return_counts=True)[1]
    assert len(counts) == 5
    assert stats.chisquare(counts).pvalue > 0.002


@pytest.mark.parametrize("is_validated", [True, False])
def test_cells_and_torch_preserve_profiled_t(rng, monkeypatch, is_validated):
    reference = draw_reference(rng, 9000)
    values = np.append(rng.normal(SHIFT, size=1000), rng.normal(1, 0.1, 50))
    with monkeypatch.context() as patch:
        patch.setattr(cells, "_TREE_DEPTHS", ())
        exact_result = compare_with_nuisance(reference, values, toys=3)
    monkeypatch.setattr(cells, "MAX_VALIDATED_ENTRIES", 2**28 * is_validated)
    merged_result = compare_with_nuisance(
        reference, values, toys=3, settings=Settings((0.5, 2.0), centres=40, device="torch")
    )
    assert merged_result.observed == pytest.approx(exact_result.observed, rel=0.01)
    assert merged_result.null == pytest.approx(exact_result.null, rel=0.01, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"expected_uncertainty": 0.1}, "needs an expected yield"),
        ({"expected_uncertainty": 5, "expected": 50}, "Give a fraction of the yield"),
        ({"nuisance": "up"}, "pairs"),
        ({"nuisance": ("down", "missing")}, "nuisance 'shift' up: has no column 'missing'"),
        ({"pool": np.arange(5000)}, "no pool"),
    ],
)
def test_compare_rejects_invalid_uncertainties(rng, arguments, message):
    with pytest.raises(InputError, match=message):
        compare_with_nuisance(draw_reference(rng, 200), rng.normal(size=50), **arguments)
