import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_limits

from tests.lgn.samples import generate_sample, serialize_circuit
from tymbal.core.errors import InputError
from tymbal.hardware.emit import export_circuit
from tymbal.hardware.lower import estimate
from tymbal.hardware.synthesis.cost import measure_yosys_cost
from tymbal.lgn import Student, distill
from tymbal.lgn.compact import search, selection
from tymbal.lgn.dataset import prepare_dataset
from tymbal.lgn.distillation import train_circuit


def distill_compact(inputs, scores, **settings):
    """Distil a compact student with the fields `settings`."""
    return distill(inputs, scores, settings=Student(**settings))


def compute_mae(circuit, inputs, scores):
    """Compute the mean absolute error of `circuit` on `inputs`."""
    return np.abs(circuit(inputs) - scores).mean()


def test_compact_scores_match_teacher_quantiles():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(8000, 3))
    scores = inputs.sum(axis=1) + 0.7 * rng.normal(size=8000)
    predictions, quantiles = (
        distill_compact(inputs, scores, max_luts=300)(inputs),
        [0.01, 0.03, 0.2, 0.5, 0.8, 0.97, 0.99],
    )
    # The least-squares fit, the sum of the inputs, has an error of 0.36 in the outer quantiles.
    np.testing.assert_allclose(np.quantile(predictions, quantiles), np.quantile(scores, quantiles), atol=0.25)
    assert predictions.std() == pytest.approx(scores.std(), rel=0.03)


def test_compact_error_falls_with_lut_limit():
    errors = []
    for lut_limit in (20, 100, 500):
        circuit = distill_compact(*generate_sample(4000), max_luts=lut_limit)
        assert estimate(circuit).lut <= lut_limit
        assert (np.diff(circuit.output_table) >= 0).all()
        errors.append(compute_mae(circuit, *generate_sample(2000, 1)))
    scores = generate_sample(2000, 1)[1]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.1 * np.abs(scores - np.median(scores)).mean()


def test_compact_respects_lut_limit_in_yosys(tmp_path):
    export_circuit(distill_compact(*generate_sample(3000), max_luts=150), tmp_path / "design")
    cost = measure_yosys_cost(tmp_path / "design", prove=False)
    assert 100 < cost["lut"] <= 150
    assert cost["dsp"] == cost["bram"] == 0


def test_compact_small_gates_fit_interacting_columns():
    inputs = np.random.default_rng(0).normal(size=(4000, 3))
    scores = inputs[:, 0] * inputs[:, 1]
    gated_circuit, ungated_circuit = (
        distill_compact(inputs[:2000], scores[:2000], max_luts=200, small_gates=uses_gates)
        for uses_gates in (True, False)
    )
    assert (
        compute_mae(gated_circuit, inputs[2000:], scores[2000:])
        < compute_mae(ungated_circuit, inputs[2000:], scores[2000:]) / 2
    )


def test_compact_halves_boosted_trees_error_on_signed_real_columns():
    inputs, target = make_friedman1(4000, random_state=0)
    inputs, scores = (inputs - 0.5) * np.logspace(-4, 5, 10), (target - 20) / 1000
    trees = GradientBoostingRegressor(random_state=0).fit(inputs[:3000], scores[:3000])
    assert (
        compute_mae(distill_compact(inputs[:3000], scores[:3000]), inputs[3000:], scores[3000:])
        < compute_mae(trees.predict, inputs[3000:], scores[3000:]) / 2
    )


def test_compact_uses_few_luts_on_noise_and_learns_weak_input():
    rng = np.random.default_rng(0)
    inputs, noise = rng.normal(size=(12_000, 10)), rng.normal(size=12_000)
    assert estimate(distill_compact(inputs[:2000], noise[:2000])).lut < 200
    scores = noise + 0.4 * inputs[:, 0]
    assert (
        compute_mae(distill_compact(inputs[:2000], scores[:2000]), inputs[2000:], scores[2000:])
        < np.abs(scores[2000:]).mean()
    )


def test_compact_approaches_least_squares_on_few_rows():
    inputs, scores = load_diabetes(return_X_y=True)
    linear_model = LinearRegression().fit(inputs[:350], scores[:350])
    assert compute_mae(distill_compact(inputs[:350], scores[:350]), inputs[350:], scores[350:]) < 1.2 * compute_mae(
        linear_model.predict, inputs[350:], scores[350:]
    )


def test_selection_cross_validates_small_validation_set(monkeypatch):
    """The validation events are training events too, so they favour the rounds that overfit."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2200, 4))
    scores = inputs[:, 0] + 0.7 * rng.normal(size=2200)
    dataset = prepare_dataset(inputs[:200], scores[:200], (inputs[:30], scores[:30]))
    cross_validated_circuit = train_circuit(dataset, Student(rounds=6), 0, None, None)
    assert compute_mae(cross_validated_circuit, inputs[200:], scores[200:]) < 1.1 * np.abs(scores - inputs[:, 0]).mean()
    monkeypatch.setattr(selection, "_MIN_VALIDATION_COUNT", 0)
    single_split_circuit = train_circuit(dataset, Student(rounds=6), 0, None, None)
    assert compute_mae(cross_validated_circuit, inputs[200:], scores[200:]) < 0.9 * compute_mae(
        single_split_circuit, inputs[200:], scores[200:]
    )


@pytest.mark.parametrize("seed", range(3))
def test_selection_is_never_worse_than_constant(seed):
    rng = np.random.default_rng(seed)
    dataset = prepare_dataset(rng.normal(size=(60, 3)), rng.exponential(size=60) - 5, seed=seed)
    assert (
        dataset.compute_mae(train_circuit(dataset, Student(rounds=3), seed, None, None).raw)
        <= dataset.compute_constant_mae() + 1e-6
    )


def test_compact_keeps_thresholds_under_tight_lut_limit():
    inputs, scores = generate_sample(3000)
    circuit = distill_compact(inputs[:2000] - 0.5, scores[:2000], max_luts=120, rounds=5)
    assert compute_mae(circuit, inputs[2000:] - 0.5, scores[2000:]) < 0.25 * np.abs(scores - np.median(scores)).mean()


def test_compact_locates_steps_in_narrow_table():
    inputs = np.random.default_rng(0).normal(size=(9000, 8))
    inputs[:, 7] = 3
    scores = 2.0 * (inputs[:, 0] > 0.3) - 3.0 * ((inputs[:, 1] > 0) & (inputs[:, 2] < 0.5)) + (inputs[:, 3] > 1)
    assert compute_mae(distill_compact(inputs[:5000], scores[:5000]), inputs[5000:], scores[5000:]) < 0.06


def draw_count_table(row_count, column_count, seed=0):
    """Draw uniform 10-bit counts of shape (row_count, column_count)."""
    return np.random.default_rng(seed).integers(0, 1024, (row_count, column_count))


@pytest.mark.parametrize("row_count", [8000, 60_000])
def test_compact_learns_cut_exactly_in_few_luts(row_count):
    def apply_cut(inputs):
        return (inputs[:, 0] > 700) & (inputs[:, 1] > 333) | (inputs[:, 2] > 990)

    circuit, test_inputs = (
        distill_compact(draw_count_table(row_count, 4), apply_cut(draw_count_table(row_count, 4))),
        draw_count_table(20_000, 4, 1),
    )
    assert set(circuit(test_inputs)) == {0, 1}
    assert compute_mae(circuit, test_inputs, apply_cut(test_inputs)) < 3e-4
    assert estimate(circuit).lut < 300


@pytest.mark.parametrize(
    ("column_count", "score_function", "max_fraction"),
    [
        (8, lambda inputs: inputs @ np.cos(np.arange(8)), 0.01),
        (6, lambda inputs: expit((inputs - 512) @ np.linspace(-1, 1, 6) / 150), 0.02),
        (4, lambda inputs: -np.exp(inputs.sum(axis=1) / 300), 0.15),
        (2, lambda inputs: np.sin(inputs[:, 0] // 8 * 1000.0), 0.15),
    ],
    ids=["line", "probability", "exponential", "categories"],
)
def test_compact_outperforms_constant_on_common_score_functions(column_count, score_function, max_fraction):
    inputs, test_inputs = draw_count_table(3000, column_count), draw_count_table(3000, column_count, 1)
    expected = score_function(test_inputs)
    assert (
        compute_mae(distill_compact(inputs, score_function(inputs), rounds=6), test_inputs, expected)
        < max_fraction * np.abs(expected - np.median(expected)).mean()
    )


@pytest.mark.parametrize("column_count", [3, 70])
def test_compact_ignores_outlier_scores(column_count):
    inputs, test_inputs = draw_count_table(3000, column_count), draw_count_table(20_000, column_count, 1)
    scores = (inputs[:, 0] + inputs[:, 1]) / 100
    scores[:3] = 1e6
    circuit = distill_compact(inputs, scores, rounds=3, max_luts=600)
    assert compute_mae(circuit, test_inputs, (test_inputs[:, 0] + test_inputs[:, 1]) / 100) < 0.4
    assert circuit.output_table.max() * 2.0**-circuit.fraction_bits < 21


def generate_wide_sample(event_count, seed, max_deposit=400):
    """Generate 9 x 11 images, too wide for a narrow table, with rare deposits below `max_deposit`, and scores."""
    rng = np.random.default_rng(seed)
    inputs = rng.poisson(rng.uniform(0.5, 4, (event_count, 1, 1)), (event_count, 9, 11))
    inputs += (rng.random(inputs.shape) < 0.01) * rng.integers(10, max_deposit, inputs.shape)
    return inputs, 20 * np.log1p(np.square(inputs).mean(axis=(1, 2)))


def test_compact_bit_planes_halve_error_on_few_events():
    plane_circuit, threshold_circuit = (
        distill_compact(*generate_wide_sample(800, 0), rounds=5, bit_planes=uses_planes)
        for uses_planes in (True, False)
    )
    assert (
        compute_mae(plane_circuit, *generate_wide_sample(2000, 1))
        < compute_mae(threshold_circuit, *generate_wide_sample(2000, 1)) / 2
    )


def test_compact_does_not_wrap_unseen_large_counts():
    inputs, scores = generate_wide_sample(1500, 0, max_deposit=60)
    circuit = distill_compact(inputs, scores, rounds=5)
    assert circuit.compare_bits.min() < 10
    for count in (128, 256, 512):
        assert circuit(count * np.eye(99, dtype=int)).min() >= np.quantile(scores, 0.9)


def test_compact_learns_few_inputs_among_many():
    inputs = generate_wide_sample(4000, 0)[0]
    scores = np.minimum(inputs[:, 2, 3], 6) - 2.0 * (inputs[:, 4, 4] > 2)
    circuit = distill_compact(inputs[:3000], scores[:3000], max_luts=400)
    assert compute_mae(circuit, inputs[3000:], scores[3000:]) < 0.02


@pytest.mark.parametrize(("generate", "max_fraction"), [(generate_sample, 0.15), (generate_wide_sample, 0.13)])
def test_search_subsample_keeps_tail(monkeypatch, generate, max_fraction):
    monkeypatch.setattr(search, "_MAX_FITTED_VALUE_COUNT", 128 * 2000)
    monkeypatch.setattr(search, "_MAX_NARROW_EVENT_COUNT", 2000)
    dataset = prepare_dataset(*generate(12_000, 0))
    compact_search = search.CompactSearch(dataset, Student(), 0)
    score_cut = np.quantile(dataset.scores, 0.9)
    assert compact_search.pool.event_count == pytest.approx(2000, rel=0.1)
    is_high = compact_search.min_score + compact_search.score_span * compact_search.targets > score_cut
    assert is_high.mean() > max_fraction
    weights = np.interp(dataset.scores, [dataset.scores.min(), dataset.scores.max()], [1, 7])
    assert compact_search.event_weights[is_high].sum() == pytest.approx(
        weights[dataset.scores > score_cut].sum(), rel=0.15
    )


def test_search_subsample_of_narrow_table_keeps_extreme_scores():
    scores = np.zeros(300_000)
    scores[:60], scores[60:120] = -1, 1
    dataset = prepare_dataset(draw_count_table(300_000, 2), scores)
    fitted_targets = search.CompactSearch(dataset, Student(), 0).targets
    assert len(fitted_targets) < 40_000
    assert np.count_nonzero(fitted_targets != 0.5) == np.count_nonzero(dataset.scores)


def test_search_learns_after_subsampling_events(monkeypatch):
    monkeypatch.setattr(search, "_MAX_PAIR_COUNT", 1)
    inputs, scores = generate_sample(8000)
    compact_search = search.CompactSearch(
        prepare_dataset(inputs, scores), Student(max_luts=120), 0
    ).copy_without_ramps()
    circuit = [compact_search.run_round(round_index) for round_index in range(6)][-1]
    assert compact_search.pool.event_count < 4000
    assert compute_mae(circuit, inputs, scores) < 0.2 * np.abs(scores - np.median(scores)).mean()


def test_compact_is_independent_of_thread_count(tmp_path):
    circuit_files = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            circuit_files.append(serialize_circuit(distill_compact(*generate_sample(2000), rounds=5), tmp_path))
    assert circuit_files[0] == circuit_files[1]


@pytest.mark.parametrize("value", [0.0, -3.5])
@pytest.mark.parametrize("inputs", [np.zeros((20, 2)), np.arange(20)], ids=["constant", "one-column"])
def test_compact_returns_constant_circuit_for_constant_score(inputs, value):
    assert distill_compact(inputs, np.full(20, value))(inputs).tolist() == [value] * 20


def test_compact_learns_step_in_duplicate_columns():
    inputs = np.repeat(np.arange(600)[:, None] % 64, 3, axis=1)
    scores = np.where(inputs[:, 0] >= 32, 7.0, -1.0)
    np.testing.assert_allclose(distill_compact(inputs, scores)(inputs), scores, atol=0.005)


def test_compact_rejects_too_many_inputs():
    with pytest.raises(InputError, match="the limit is"):
        distill_compact(np.ones((20, 200, 200), np.uint8), np.ones(20))
