from dataclasses import asdict

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from tests.calo.image_files import LIBRARY_DIRECTORY
from tymbal.calo import deposits
from tymbal.calo.block import concatenate_blocks
from tymbal.calo.distributions import CMS_2017, compute_image_curves
from tymbal.calo.overlay import ImageSimulator, draw_pileup
from tymbal.calo.readers import load_images
from tymbal.calo.response import build_noise_table, build_response_table
from tymbal.calo.settings import LIBRARY_PROCESSES, DetectorSettings, LibrarySizes, PileupSettings, SimulationSettings
from tymbal.io.splits import SPLITS, assign_splits

IDEAL_DETECTOR = DetectorSettings(1, 1, 0, 0, 0, (0,) * 7, (0,) * 7)


@pytest.fixture(scope="module")
def simulator():
    return ImageSimulator(LIBRARY_DIRECTORY, "zerobias", SimulationSettings(), 0)


@pytest.fixture(scope="module")
def background(simulator):
    return concatenate_blocks(simulator.generate_images("train", 20_000))


def test_embedded_library_is_small_and_has_inelastic_cross_section():
    assert sum(path.stat().st_size for path in LIBRARY_DIRECTORY.iterdir()) <= 10e6
    library = {name: deposits.load_deposits(LIBRARY_DIRECTORY / f"{name}.npz") for name in LIBRARY_PROCESSES}
    assert {name: len(events.towers) for name, events in library.items()} == asdict(LibrarySizes())
    # ATLAS measures 78.1 +- 2.9 mb at 13 TeV (arXiv:1606.02625).
    assert sum(library[name].cross_section_mb.sum() for name in LIBRARY_PROCESSES[:2]) == pytest.approx(78.1, abs=2.9)


@pytest.mark.parametrize(("pt", "eta", "charge"), [(1.0, 0.3, 1), (5.0, -1.2, -1), (0.5, 2.0, 1), (2.0, -2.4, -1)])
def test_impact_points_match_lorentz_force_integration(pt, eta, charge):
    def compute_derivatives(_, state):
        direction = state[3:]
        return [*direction, *np.cross(direction, [0, 0, 0.2998 * 3.8 * charge / (pt * np.cosh(eta))])]

    def compute_boundary_distance(_, state):
        return max(np.hypot(*state[:2]) - 1.29, abs(state[2]) - 3.15)

    compute_boundary_distance.terminal = True
    initial_state = np.array([0, 0, 0, 1, 0, np.sinh(eta)]) / np.cosh(eta)
    x, y, z = solve_ivp(
        compute_derivatives, (0, 20), initial_state, events=compute_boundary_distance, rtol=1e-9, atol=1e-9
    ).y[:3, -1]
    impact_point = deposits.compute_impact_points(*(np.array([float(value)]) for value in (pt, eta, 0, charge)))
    np.testing.assert_allclose(np.ravel(impact_point), [np.arcsinh(z / np.hypot(x, y)), np.arctan2(y, x)], atol=1e-5)


def test_compute_deposits_sums_towers_and_drops_lost_particles():
    pt, eta, phi, charge = np.array([[10, 0.36, 0.4, 0], [20, 0.37, 0.41, 0], [0.4, 0, 1, 1], [50, 3.2, 0, 0]]).T
    towers, levels = deposits.compute_deposits(pt, eta, phi, charge, np.ones(4, bool))
    assert np.argwhere(towers.reshape(2, 18, 14)).tolist() == [[1, 1, 8]]
    assert deposits.convert_levels_to_gev(levels) == pytest.approx([30], rel=0.06)


def test_response_table_has_configured_mean_resolution_and_saturation():
    detector, level = DetectorSettings(), 42
    true_gev, table = deposits.convert_levels_to_gev(np.array(level)), build_response_table(detector)
    measured_gev = 0.5 * table[1, 0, level]
    assert measured_gev.mean() == pytest.approx(
        detector.hadron_scale * true_gev**2 / (true_gev + detector.hadron_half_gev), rel=0.01
    )
    assert measured_gev.std() / measured_gev.mean() == pytest.approx(
        detector.hadron_resolution / true_gev**0.5, rel=0.04
    )
    assert table.max() == 511
    noise_table = build_noise_table(detector)
    np.testing.assert_allclose((noise_table > 0).mean(axis=1), detector.noise_occupancy, atol=1e-3)
    assert noise_table[noise_table > 0].mean() == pytest.approx(detector.noise_counts, rel=0.01)


def test_draw_pileup_has_expected_moments():
    counts = draw_pileup(PileupSettings(low_share=0, mean=30, spread=5), 100_000, np.random.default_rng(0))
    assert (counts.mean(), counts.var()) == pytest.approx((30, 30 + 25), rel=0.02)


def test_simulator_uses_only_collisions_of_requested_split(tmp_path):
    """Each synthetic collision deposits 1 + its split index in counts, so an image's total identifies the split."""
    counts = 1 + assign_splits(0, 100, 3)
    towers = np.zeros((100, 2, 252), np.uint8)
    towers[:, 0, 2] = counts
    synthetic_deposits = deposits.Deposits(
        towers, np.full(counts.sum(), 4, np.uint8), np.ones(100, np.float32), np.ones(100, bool)
    )
    for name in LIBRARY_PROCESSES[:3]:
        deposits.save_deposits(tmp_path / f"{name}.npz", synthetic_deposits)
    for process, signal_count in (("zerobias", 0), ("tt_dileptonic", 1)):
        for index, split in enumerate(SPLITS):
            block = concatenate_blocks(
                ImageSimulator(tmp_path, process, SimulationSettings(IDEAL_DETECTOR), 3).generate_images(split, 300)
            )
            collision_counts = block.columns["pileup"] + signal_count
            np.testing.assert_array_equal(block.images.sum(axis=(1, 2)), (1 + index) * collision_counts)
            assert np.flatnonzero(block.images.any(axis=(0, 1))).tolist() == [2, 11]
            assert block.images.any(axis=(0, 2)).all()


def test_simulator_splits_share_no_source(simulator):
    sources = [set(concatenate_blocks(simulator.generate_images(split, 4000)).columns["source"]) for split in SPLITS]
    assert len(set.union(*sources)) == sum(map(len, sources))


def test_simulator_extends_sample_and_depends_on_seed(simulator, background):
    np.testing.assert_array_equal(
        concatenate_blocks(simulator.generate_images("train", 5000)).images, background.images[:5000]
    )
    other_seed_block = concatenate_blocks(
        ImageSimulator(LIBRARY_DIRECTORY, "zerobias", SimulationSettings(), 1).generate_images("train", 100)
    )
    assert not np.array_equal(other_seed_block.images, background.images[:100])


def test_simulated_signal_has_background_pileup_and_accepted_events(background):
    signal = concatenate_blocks(
        ImageSimulator(LIBRARY_DIRECTORY, "higgs_bb", SimulationSettings(), 0).generate_images("train", 8000)
    )
    assert signal.columns["pileup"].mean() == pytest.approx(background.columns["pileup"].mean(), rel=0.03)
    file_indices, event_indices = np.divmod(signal.columns["source"], 2**32)
    assert set(file_indices) == {LIBRARY_PROCESSES.index("higgs_bb")}
    assert deposits.load_deposits(LIBRARY_DIRECTORY / "higgs_bb.npz").accepted[event_indices].all()


def test_simulated_background_matches_2017_totals_and_occupancy(background):
    curves = compute_image_curves(background.images)
    ratios = np.divide(curves["total"][1], CMS_2017["total"][1])
    np.testing.assert_allclose(ratios[:3], 1, atol=0.03)
    # The pile-up's wide spread makes the upper quantiles high, as documented in docs/calorimeter.md.
    np.testing.assert_allclose(ratios[3:], 1, atol=0.13)
    totals, occupancy = CMS_2017["occupancy"]
    np.testing.assert_allclose(np.interp(totals, *curves["occupancy"]), occupancy, rtol=0.12)


def test_simulated_background_matches_real_eta_profile(background, data):
    expected = compute_image_curves(load_images(data / "calo/l1ntuple_2018_run320040.root").images)["eta"][1]
    actual = compute_image_curves(background.images)["eta"][1]
    np.testing.assert_allclose(actual + actual[::-1], expected + expected[::-1], rtol=0.2)
