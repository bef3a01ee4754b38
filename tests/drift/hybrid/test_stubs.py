import numpy as np
import pytest

from tests.drift.runs import compute_ideal_hits
from tymbal.drift.hits import NS_PER_TICK, Hits
from tymbal.drift.hybrid.equations import EQUATION_SIDES, RESIDUAL, SLOPE, T0, WIRE_COLUMNS, X, build_mean_timer
from tymbal.drift.hybrid.stubs import find_stubs
from tymbal.drift.pipeline import read_run
from tymbal.drift.reconstruct import exhaustive
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.reconstruct.validation import compute_cosmic_metrics, match_to_truth
from tymbal.drift.settings import FitSettings, Geometry
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation

LEGNARO = Geometry()
GEOMETRIES = [LEGNARO, Geometry(stagger=(1, 0, 1, 0)), Geometry(wires=24, drift_velocity_mm_per_ns=0.04)]


def test_mean_timer_equals_least_squares_within_two_units():
    timer, rng = build_mean_timer(LEGNARO), np.random.default_rng(0)
    mm_per_tick = 21 / 468
    for sides, coefficients in zip(EQUATION_SIDES, timer.coefficients, strict=True):
        positions, ticks = rng.integers(4, size=4), rng.integers(540, size=4)
        results = coefficients @ (timer.wire_ticks[range(4), positions] + sides * ticks) / 2.0**timer.shifts
        design_matrix = np.column_stack([sides * mm_per_tick, np.ones(4), [19.5, 6.5, -6.5, -19.5]])[sides != 0]
        x_mm = (21 * (WIRE_COLUMNS[range(4), positions] - 3.5) + sides * ticks * mm_per_tick)[sides != 0]
        t0_ticks, x0_mm, slope = solution = np.linalg.lstsq(design_matrix, x_mm)[0]
        expected_residual_mm = np.linalg.norm(design_matrix @ solution - x_mm)
        assert results[[T0, X, SLOPE]] == pytest.approx([t0_ticks, x0_mm * 256, slope * 2**14], abs=2)
        assert abs(results[RESIDUAL]) * mm_per_tick == pytest.approx(expected_residual_mm, abs=0.01)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_find_stubs_recovers_each_ideal_track_once(geometry):
    rng, track_count = np.random.default_rng(1), 4000
    t0_ticks = 4 * 10**14 + 3001 * np.arange(track_count)
    x0_mm, slope = rng.uniform(32, 619, track_count), rng.uniform(-0.5, 0.5, track_count)
    stubs = find_stubs(compute_ideal_hits(zip(t0_ticks, x0_mm, slope, strict=True), geometry, chamber=3), geometry)
    track_index = np.rint((stubs["t0_ticks"] - t0_ticks[0]) / 3001).astype(int)
    assert len(set(track_index)) == len(stubs) > 0.9 * track_count
    assert set(stubs["chamber"]) == {3}
    is_exact = np.abs(stubs["t0_ticks"] - t0_ticks[track_index]) * NS_PER_TICK < 3
    is_exact &= (np.abs(stubs["x0_mm"] - x0_mm[track_index]) < 0.15) & (
        np.abs(stubs["slope"] - slope[track_index]) < 0.01
    )
    assert is_exact.mean() > 0.85
    assert is_exact[stubs["good"]].mean() > 0.95


@pytest.mark.parametrize("noise_factor", [1, 10])
def test_find_stubs_has_98_percent_of_the_exhaustive_efficiency_with_few_fakes(noise_factor):
    run = simulate_run(60, 11, ChamberSimulation(noise_hz=noise_factor * ChamberSimulation.noise_hz))
    hits, _ = select_candidate_hits(run.hits, LEGNARO)
    metrics, baseline_metrics = (
        match_to_truth(stubs, run.crossings, LEGNARO).compute_metrics()
        for stubs in (find_stubs(hits, LEGNARO), exhaustive.find_stubs(hits, LEGNARO, FitSettings()))
    )
    assert metrics["efficiency"] >= 0.98 * baseline_metrics["efficiency"]
    assert metrics["fake"] < 0.01
    assert metrics["mistimed"] < 1.3 * baseline_metrics["mistimed"]


def test_find_stubs_agrees_between_chambers_on_real_muons(data):
    hits = read_run(data / "drift/run591.dat").hits
    metrics = compute_cosmic_metrics(find_stubs(select_candidate_hits(hits, LEGNARO)[0], LEGNARO), hits, LEGNARO)
    assert metrics["with_stub"] > 0.8
    assert metrics["purity"] > 0.85


def test_find_stubs_is_independent_of_the_other_macrocells_in_a_block():
    hits, _ = select_candidate_hits(simulate_run(5, 2).hits, LEGNARO)
    split_indices = np.flatnonzero(np.abs(np.diff(hits.ticks)) > 1200)[::37] + 1
    stub_blocks = [
        find_stubs(hits[start:end], LEGNARO)
        for start, end in zip([0, *split_indices], [*split_indices, None], strict=True)
    ]
    assert np.concatenate(stub_blocks).tolist() == find_stubs(hits, LEGNARO).tolist()


def test_find_stubs_returns_no_stubs_for_no_hits():
    assert len(find_stubs(Hits.empty(), LEGNARO)) == 0
