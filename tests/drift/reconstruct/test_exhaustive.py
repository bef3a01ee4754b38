import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.drift.runs import compute_ideal_hits
from tymbal.drift.hits import Hits, pack_cell
from tymbal.drift.pipeline import find_stubs
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.reconstruct.validation import match_to_truth
from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation

LEGNARO = Geometry()
SMALL_CELLS = Geometry(
    wires=30, cell_width_mm=30, cell_height_mm=10, stagger=(1, 0, 1, 0), drift_velocity_mm_per_ns=0.03
)
T0_TICKS = 10_000


def compute_track_hits(x0_mm, slope, t0_ticks=T0_TICKS, geometry=LEGNARO):
    """Return the hits of one ideal track in chamber 1."""
    return compute_ideal_hits([(t0_ticks, x0_mm, slope)], geometry, chamber=1)


def fit_hits(*hit_sets, geometry=LEGNARO):
    """Find the stubs of the union of the hits in `hit_sets`."""
    candidates, _ = select_candidate_hits(Hits.join(hit_sets).sort_by_time(), geometry)
    return find_stubs(candidates, Reconstruction(geometry))


def compute_truth_metrics(stubs, run):
    """Compare `stubs` with the true crossings of `run`."""
    return match_to_truth(stubs, run.crossings, LEGNARO).compute_metrics()


@pytest.mark.parametrize("geometry", [LEGNARO, SMALL_CELLS])
def test_find_stubs_recovers_the_parameters_of_an_ideal_track(geometry):
    x0_mm = 5.27 * geometry.cell_width_mm
    (stub,) = fit_hits(compute_track_hits(x0_mm, 0.2, geometry=geometry), geometry=geometry)
    assert (stub["chamber"], stub["n_hits"]) == (1, 4)
    assert (stub["t0_ticks"], stub["x0_mm"]) == pytest.approx((T0_TICKS, x0_mm), abs=1)
    assert stub["slope"] == pytest.approx(0.2, abs=0.005)


@given(x0_mm=st.floats(60, 560), slope=st.floats(-0.6, 0.6))
def test_good_stub_of_an_ideal_track_has_the_true_t0(x0_mm, slope):
    stubs = fit_hits(compute_track_hits(x0_mm, slope))
    assert len(stubs) <= 1
    assert (np.abs(stubs["t0_ticks"][stubs["good"]] - T0_TICKS) <= 12).all()


def test_find_stubs_requires_three_hits():
    hits = compute_track_hits(220, 0.05)
    (stub,) = fit_hits(hits[hits.layer < 3])
    assert (stub["n_hits"], stub["t0_ticks"]) == (3, pytest.approx(T0_TICKS, abs=1))
    assert not len(fit_hits(hits[hits.layer < 2]))


def test_find_stubs_ignores_noise_beside_a_track():
    noise_hits = Hits(np.array([10_100, 9_900]), pack_cell(1, [1, 3], [6, 12]))
    (stub,) = fit_hits(compute_track_hits(221, 0.2), noise_hits)
    assert (stub["n_hits"], stub["t0_ticks"]) == (4, pytest.approx(T0_TICKS, abs=1))


def test_find_stubs_separates_two_simultaneous_tracks():
    stubs = fit_hits(compute_track_hits(95, 0.2), compute_track_hits(473, -0.2, t0_ticks=10_100))
    assert stubs["x0_mm"] == pytest.approx([95, 473], abs=0.2)


def test_find_stubs_ignores_a_masked_cell():
    (stub,) = fit_hits(compute_track_hits(221, 0.2), geometry=Geometry(masked=((1, 1, 5),)))
    assert stub["n_hits"] == 3


def test_find_stubs_returns_no_stub_for_a_shower():
    wire, layer = np.divmod(np.arange(64), 4)
    assert not len(fit_hits(Hits(T0_TICKS + 7 * wire + layer, pack_cell(1, layer, wire))))


@pytest.mark.parametrize("noise_factor", [1, 10])
def test_find_stubs_finds_simulated_muons(noise_factor):
    run = simulate_run(4, 8, ChamberSimulation(noise_hz=noise_factor * ChamberSimulation.noise_hz))
    stubs = fit_hits(run.hits)
    metrics = compute_truth_metrics(stubs, run)
    assert metrics["efficiency"] > 0.74
    assert metrics["fake"] < 0.01
    assert metrics["x0_width_mm"] < 0.4
    assert compute_truth_metrics(stubs[stubs["good"]], run)["mistimed"] < 0.02 < metrics["mistimed"]


def test_match_to_truth_detects_duplicated_and_late_stubs(cosmic_run):
    stubs = fit_hits(cosmic_run.hits)
    assert compute_truth_metrics(stubs.repeat(2), cosmic_run)["fake"] == pytest.approx(0.5, abs=0.01)
    stubs["t0_ticks"] += 300
    assert compute_truth_metrics(stubs, cosmic_run)["efficiency"] < 0.02
