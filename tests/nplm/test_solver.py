from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tests.limits import limit_memory
from tymbal.core.errors import InputError
from tymbal.nplm import Settings, cells, compare, fit, freeze, minimise, rows
from tymbal.nplm.pooled import PooledSamples
from tymbal.nplm.samples import create_sample
from tymbal.nplm.synthetic import generate_drift_events
from tymbal.nplm.toys import run_pseudo_experiments
from tymbal.nplm.width import WidthFitter

PAPER_LIKE_SETTINGS = Settings((4.5,), centres=400, penalty=1e-7, statistic="sum", converge=False, scaling="standard")


def create_pooled_samples(reference, data, settings, expected=None, weights=(None, None)):
    tables = (
        create_sample(table, "table", weights=table_weights)
        for table, table_weights in zip((reference, data), weights, strict=True)
    )
    return PooledSamples(*tables, settings, 0, expected)


@pytest.mark.parametrize("converge", [False, True])
@pytest.mark.parametrize("statistic", ["sum", "extended"])
def test_observed_fit_and_toys_match_dense_solver(dense_solver, rng, converge, statistic):
    settings = replace(PAPER_LIKE_SETTINGS, converge=converge, statistic=statistic)
    reference, data = generate_drift_events(rng, 1200), generate_drift_events(rng, 300) * [1.1, 1, 1, 1, 1]
    samples = create_pooled_samples(reference, data, settings)
    exact_t = [
        dense_solver(samples, labelling)
        for labelling in (samples.observed, samples.draw_permutation(1), samples.draw_permutation(2))
    ]
    assert run_pseudo_experiments(samples, 2).t[:, 0] == pytest.approx(exact_t, rel=0.005)
    assert fit(reference, data, settings=settings).t == pytest.approx(exact_t[0], rel=0.005)


def draw_fit_case(seed):
    rng = np.random.default_rng([1, seed])
    sizes = rng.integers(20, [401, 201]).tolist()
    return int(rng.integers(1, 13)), rng.uniform(0.1, 3), sizes, rng.random(), (None, 1e-3, 1e-5)[seed % 3], seed


EXCEEDS_TOLERANCE = pytest.mark.xfail(
    reason="The tolerance is an estimate, which some small samples exceed by up to a factor of two.",
    raises=AssertionError,
    strict=True,
)


@pytest.mark.parametrize(
    ("column_count", "sigma", "sizes", "shift", "penalty", "seed"),
    [
        *map(draw_fit_case, range(30)),
        pytest.param(2, 1.0, (20, 20), 0.0, 1e-5, 0, marks=EXCEEDS_TOLERANCE),
        pytest.param(1, 0.5, (312, 55), 1.0, None, 3, marks=EXCEEDS_TOLERANCE),
    ],
)
def test_fit_is_within_tolerance_for_any_width_columns_and_weights(
    dense_solver, column_count, sigma, sizes, shift, penalty, seed
):
    rng = np.random.default_rng(seed)
    reference, data = rng.normal(size=(sizes[0], column_count)), rng.normal(shift, size=(sizes[1], column_count))
    weights = [rng.uniform(0.2, 2, size) for size in sizes]
    settings = Settings((sigma * column_count**0.5,), centres=150, penalty=penalty, statistic="sum")
    samples = create_pooled_samples(reference, data, settings, weights=weights)
    result = fit(reference, data, reference_weights=weights[0], data_weights=weights[1], settings=settings)
    assert result.t == pytest.approx(dense_solver(samples, samples.observed), rel=0.005, abs=0.005)


def test_tighter_tolerance_increases_rank_and_accuracy(dense_solver, rng):
    reference, data = generate_drift_events(rng, 1200), generate_drift_events(rng, 300)
    samples = create_pooled_samples(reference, data, PAPER_LIKE_SETTINGS)
    exact_t = dense_solver(samples, samples.observed)
    loose_fit, tight_fit = (
        fit(reference, data, settings=replace(PAPER_LIKE_SETTINGS, tolerance=value)) for value in (0.05, 2e-4)
    )
    assert loose_fit.rank < tight_fit.rank
    assert abs(tight_fit.t / exact_t - 1) < 2e-4 < abs(loose_fit.t / exact_t - 1) < 0.05


@pytest.mark.parametrize("signal_count", [0, 40])
@pytest.mark.parametrize("expected", [None, 280])
def test_merged_reference_preserves_t(dense_solver, rng, signal_count, expected):
    data = np.append(rng.exponential(size=300), rng.normal(5, 0.3, signal_count))
    samples = create_pooled_samples(
        rng.exponential(size=12_000), data, Settings((0.4,), centres=150, scaling="none"), expected
    )
    fitter = WidthFitter(samples, 0.4)
    labellings = [samples.observed, samples.draw_permutation(1)]
    assert len(fitter.merged.cells.weights) < 1000
    assert fitter.fit_labellings(labellings, first_is_observed=True)[0] == pytest.approx(
        [dense_solver(samples, labelling) for labelling in labellings], rel=0.005
    )


@pytest.mark.parametrize(("is_weighted", "expected"), [(False, None), (True, None), (False, 11_950)])
def test_merged_data_preserves_t(dense_solver, rng, is_weighted, expected):
    reference, data = rng.normal(size=(20_000, 2)), rng.normal(size=(12_000, 2))
    data[:300] = rng.normal(1.5, 0.05, (300, 2))
    weights = [rng.uniform(0.5, 1.5, len(sample)) if is_weighted else None for sample in (reference, data)]
    samples = create_pooled_samples(reference, data, Settings((1.0,), centres=60), expected, weights)
    fitter = WidthFitter(samples, 1.0)
    labellings = [samples.get_grouped_observed(), *map(samples.draw_permutation, range(1, 5))]
    assert fitter.merged.merges_data
    errors = (
        fitter.fit_labellings(labellings, first_is_observed=True)[0]
        / [dense_solver(samples, labelling) for labelling in labellings]
        - 1
    )
    assert abs(errors[0]) < 0.005
    assert np.sqrt(np.mean(errors[1:] ** 2)) < 0.005


@pytest.mark.parametrize("device", ["cpu", "torch"])
@pytest.mark.parametrize("event_count", [100, 5000], ids=["single rows", "groups"])
def test_unvalidated_cells_preserve_t(dense_solver, rng, monkeypatch, event_count, device):
    monkeypatch.setattr(cells, "MAX_VALIDATED_ENTRIES", 0)
    for name, value in {"_MIN_SCATTER_EVENTS": 4000, "_MAX_SCATTER_PRODUCTS": 0, "_MAX_TREE_EVENTS": 20_000}.items():
        monkeypatch.setattr(cells, name, value)
    tables = (
        {"x": rng.normal(size=row_count), "y": rng.normal(size=row_count), "w": rng.uniform(1, 3, row_count)}
        for row_count in (36_000, event_count)
    )
    settings = Settings((1.0,), centres=60, device=device)
    samples = PooledSamples(
        *(create_sample(table, "", weights="w") for table in tables), settings, 0, None, (10_000, 26_000)
    )
    fitter = WidthFitter(samples, 1.0)
    toys = [samples.get_grouped_observed(), samples.draw_permutation(1), *map(samples.draw_run_toy, (0, 1))]
    assert fitter.merged.merges_data == (event_count == 5000)
    assert (
        0
        <= samples.get_data_rows(toys[2]).min()
        < samples.get_data_rows(toys[2]).max()
        < 10_000
        <= samples.get_data_rows(toys[3]).min()
    )
    offsets = np.asarray(fitter.features.get_features(slice(None))) - fitter.merged.cells.means[fitter.merged.cell_ids]
    assert np.trace(fitter.merged.cells.spread) == pytest.approx(samples.weights @ (offsets**2).sum(1), rel=0.2)
    assert fitter.fit_labellings(toys)[0] == pytest.approx([dense_solver(samples, toy) for toy in toys], rel=0.005)


def test_compare_refits_large_discrepancy_on_all_events(dense_solver, rng, monkeypatch):
    monkeypatch.setattr(cells, "MAX_VALIDATED_ENTRIES", 0)
    monkeypatch.setattr(cells, "_UNVALIDATED_DEPTH", 3)
    tables = rng.normal(size=(9000, 2)), rng.normal(1, size=(3000, 2))
    settings = Settings((1.0,), centres=60)
    samples = PooledSamples(*(create_sample(table, "") for table in tables), settings, 0, None)
    result = compare(*tables, toys=9, settings=settings)
    assert (result.t, result.p_value) == (pytest.approx(dense_solver(samples, samples.observed), rel=0.005), 0.1)


def test_run_toys_on_cells_match_dense_solver(dense_solver, rng):
    reference = np.append(rng.normal(size=12_000), rng.normal(0.2, size=8000))
    tables = create_sample(reference, "r"), create_sample(rng.normal(size=6000), "d")
    samples = PooledSamples(*tables, Settings((1.0,), centres=60), 0, None, (12_000, 8000))
    fitter = WidthFitter(samples, 1.0)
    toys = [samples.draw_run_toy(index) for index in (0, 1)]
    assert fitter.merged.merges_data
    assert fitter.fit_labellings(toys)[0] == pytest.approx([dense_solver(samples, toy) for toy in toys], rel=0.005)


@pytest.mark.peer_fault
def test_compare_limits_memory_on_large_sample(rng):
    # The kernel between these events and the centres would take 4.8 GB, and even the features 1.2 GB.
    reference, data = rng.normal(size=(400_000, 3)), rng.normal(0.02, size=(200_000, 3))
    with threadpool_limits(1), limit_memory(400):
        result = compare(reference, data, toys=19, sigma=1.3, settings=Settings(centres=1000))
    assert 4 * 600_000 * result.model.nystrom_map.rank > 1.1e9
    assert result.p_value == 0.05


def test_freeze_rejects_oversized_batch(rng):
    with limit_memory(400), pytest.raises(InputError, match="Add the pool to the reference"):
        freeze(rng.normal(size=(500, 5)), 1_000_000, pool=lambda rng, count: rng.normal(size=(count, 5)))


def test_observed_fit_falls_back_to_events_when_cells_are_too_coarse(dense_solver, rng):
    samples = create_pooled_samples(
        rng.normal(size=(20_000, 2)), rng.normal(3, size=(12_000, 2)), Settings((3.0,), centres=60)
    )
    fitter = WidthFitter(samples, 3.0)
    cell_t, validated_t = (
        fitter.fit_labellings([samples.observed], is_observed)[0][0] for is_observed in (False, True)
    )
    exact_t = dense_solver(samples, samples.observed)
    assert abs(validated_t / exact_t - 1) < 0.005 < abs(cell_t / exact_t - 1)


def test_integer_weight_equals_repeated_events(rng):
    reference, data = rng.normal(size=300), rng.normal(0.4, size=100)
    repeat_counts = rng.integers(1, 4, 100)
    settings = Settings((1.0,), scaling="none", tolerance=1e-3)
    weighted_fit = fit(reference, data, data_weights=repeat_counts, settings=settings)
    assert weighted_fit.t == pytest.approx(fit(reference, data.repeat(repeat_counts), settings=settings).t, rel=0.003)


def test_fit_learns_true_log_ratio(rng):
    result = fit(rng.normal(size=40_000), rng.normal(0.5, size=40_000), sigma=3)
    x = np.linspace(-1.5, 2, 8)
    assert result.model(x[:, None]) == pytest.approx(0.5 * x - 0.125, abs=0.06)


@pytest.mark.parametrize("event_count", [600, 9000])
def test_streamed_features_and_torch_match_stored_features(rng, monkeypatch, event_count):
    reference, data = rng.normal(size=(event_count, 2)), rng.normal(0.2, size=(150, 2))
    stored_result = compare(reference, data, toys=5)
    torch_result = compare(reference, data, toys=5, settings=Settings(device="torch"))
    monkeypatch.setattr(rows, "MAX_STORED_BYTES", 0)
    for result in (
        torch_result,
        compare(reference, data, toys=5),
        compare(reference, data, toys=5, settings=Settings(device="torch")),
    ):
        assert result.observed == pytest.approx(stored_result.observed, rel=2e-3)
        assert result.null == pytest.approx(stored_result.null, rel=2e-3, abs=2e-3)


def test_small_fit_is_independent_of_thread_count(rng):
    tables = generate_drift_events(rng, 2000), generate_drift_events(rng, 500)
    with threadpool_limits(1):
        single_thread_t = fit(*tables, settings=PAPER_LIKE_SETTINGS).t
    with threadpool_limits(2):
        assert fit(*tables, settings=PAPER_LIKE_SETTINGS).t == single_thread_t


def test_toys_are_independent_of_job_and_thread_count(rng):
    samples = create_pooled_samples(rng.normal(size=(300, 2)), rng.normal(size=(100, 2)), Settings((1.0, 2.0)))
    with threadpool_limits(1):
        single_job_t = run_pseudo_experiments(samples, 400).t
        t_by_job = np.array([run_pseudo_experiments(samples, 400, job_index, 3).t for job_index in range(3)])
    assert (np.isfinite(t_by_job).sum(0) == 1).all()
    assert np.array_equal(np.nansum(t_by_job, 0), single_job_t)
    with threadpool_limits(2):
        assert run_pseudo_experiments(samples, 400).t == pytest.approx(single_job_t, rel=1e-3, abs=1e-3)


def test_fit_reports_non_convergence(rng, monkeypatch):
    monkeypatch.setattr(minimise, "_MAX_ITERATIONS", 1)
    with pytest.raises(minimise.NoConvergenceError, match="Raise the penalty"):
        fit(rng.normal(size=200), rng.normal(2, size=200), sigma=1)


def test_fit_rejects_missing_gpu(rng):
    with pytest.raises(InputError, match="no such GPU"):
        fit(rng.normal(size=50), rng.normal(size=50), sigma=1, settings=Settings(device="cuda:99"))
