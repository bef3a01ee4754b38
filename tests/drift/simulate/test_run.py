import numpy as np
import pytest

from tymbal.core.errors import InputError
from tymbal.drift.geometry import compute_layer_z_mm, compute_wire_x_mm
from tymbal.drift.hits import NS_PER_TICK, pack_cell
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.observables import RUN_591, compute_observables
from tymbal.drift.simulate.run import simulate_parts, simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation, Faults
from tymbal.drift.simulate.signals import HitKind

GEOMETRY = Geometry()
NOISELESS = ChamberSimulation(noise_hz=0, muon_rate_hz=1000)


def simulate_muon_hits(faults, simulation=NOISELESS):
    """Return the hits of kind MUON under `faults`, their drift times in ns, and their distances from the wire in mm."""
    run = simulate_run(1, 6, simulation, faults=faults)
    is_muon = run.kind == HitKind.MUON
    hits, muons = run.hits[is_muon], run.crossings[run.crossing[is_muon]]
    track_x_mm = muons["x0_mm"] + muons["slope"] * compute_layer_z_mm(GEOMETRY)[hits.layer]
    offset_mm = track_x_mm - compute_wire_x_mm(GEOMETRY, hits)
    assert np.array_equal(np.sign(offset_mm), run.side[is_muon])
    return hits, (hits.ticks - muons["t0_ticks"]) * NS_PER_TICK, np.abs(offset_mm)


def test_ideal_cell_drifts_at_the_configured_velocity():
    zero_smearing_settings = dict.fromkeys(
        ("resolution_mm", "inclined_resolution_mm", "inclined_speed_up", "near_wire_ns"), 0
    )
    _, drift_ns, distance_mm = simulate_muon_hits(
        Faults(velocity=0.8), ChamberSimulation(noise_hz=0, **zero_smearing_settings)
    )
    assert drift_ns == pytest.approx(distance_mm / (0.8 * 21 / 390), abs=NS_PER_TICK)


def test_default_simulation_matches_run_591():
    samples, metrics = compute_observables(simulate_run(40, 7).hits, GEOMETRY, "simulation")
    # The simulated tail is known to be a third too small.
    assert metrics.pop("t0_difference_tail") == pytest.approx(RUN_591["t0_difference_tail"], rel=0.5)
    assert metrics == pytest.approx({name: RUN_591[name] for name in metrics}, rel=0.1)
    assert samples["noise_in_100_ms"].max() > 100


def test_simulate_run_is_determined_by_the_seed(cosmic_run):
    assert np.array_equal(simulate_run(3, 1, scintillator=True).words, cosmic_run.words)
    assert not np.array_equal(simulate_run(3, 2).hits.ticks[:100], cosmic_run.hits.ticks[:100])


def test_simulate_run_produces_every_kind_of_hit_slightly_out_of_order(cosmic_run):
    orbit_and_bx = (cosmic_run.words >> 5 & (1 << 44) - 1).astype(np.int64)
    assert 0.01 < np.mean(np.diff(orbit_and_bx) < 0) < 0.2
    assert set(cosmic_run.kind) == set(HitKind)


def test_simulate_parts_yields_consecutive_parts():
    first_part, second_part = simulate_parts(1.5, 0, part_seconds=1)
    assert 0 < (second_part.hits.ticks[0] - first_part.hits.ticks[-1]) * NS_PER_TICK < 1e7
    assert len(second_part.hits) / len(first_part.hits) == pytest.approx(0.5, abs=0.1)


def test_lower_cathode_voltage_delays_and_loses_distant_hits():
    distant_drift_ns, distant_counts = [], []
    for level in (1, 0.75, 0.5, 0.25):
        _, drift_ns, distance_mm = simulate_muon_hits(Faults(cathode=level))
        distant_drift_ns.append(np.median(drift_ns[distance_mm > 18]))
        distant_counts.append(np.count_nonzero(distance_mm > 15))
        assert np.median(drift_ns[np.abs(distance_mm - 4) < 0.5]) == pytest.approx(77, abs=3)
    assert (np.diff(distant_drift_ns) > 5).all()
    assert (np.diff(distant_counts) < 0).all()


def test_lower_threshold_adds_noise_in_its_chamber_only():
    nominal_counts, reduced_threshold_counts, half_threshold_counts = (
        np.bincount(simulate_run(1, 6, faults=Faults(threshold=level, chambers=(1,))).hits.chamber)
        for level in (1, 0.75, 0.5)
    )
    assert half_threshold_counts[1] > 2 * reduced_threshold_counts[1] > 6 * nominal_counts[1]
    assert half_threshold_counts[0] == pytest.approx(nominal_counts[0], rel=0.3)


def test_lower_threshold_reduces_hit_delay():
    nominal_delay_ns, lower_delay_ns = (
        np.median(drift_ns - distance_mm * 390 / 21)
        for _, drift_ns, distance_mm in map(simulate_muon_hits, (Faults(), Faults(threshold=0.25)))
    )
    assert nominal_delay_ns - lower_delay_ns == pytest.approx(6, abs=1.5)


def test_simulate_run_applies_dead_hot_and_delayed_faults():
    faults = Faults(dead=((0, 1, 5),), hot=((3, 4, 2, 5000.0),), delayed=((1, 2, 40.0),))
    counts = np.bincount(simulate_run(1, 6, NOISELESS, faults=faults).hits.cell)
    assert counts[pack_cell(0, 0, 5)] == 0 < counts[pack_cell(0, 0, 6)]
    assert counts[pack_cell(3, 3, 2)] == pytest.approx(5000, rel=0.1)
    hits, drift_ns, distance_mm = simulate_muon_hits(faults)
    delay_ns = drift_ns - distance_mm * 390 / 21
    is_delayed = (hits.chamber == 1) & (hits.layer == 1)
    assert np.median(delay_ns[is_delayed]) - np.median(delay_ns[~is_delayed]) == pytest.approx(40, abs=2)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: simulate_run(1, 0, faults=Faults(dead=((0, 0, 5),))), "no chamber 0, layer 0"),
        (lambda: simulate_run(1e5, 0), "over 30,000,000"),
        (lambda: Faults(cathode=float("nan")), "cathode"),
        (lambda: Geometry(drift_velocity_mm_per_ns=53.85), "in those units"),
        (lambda: Geometry(wires=4, chambers_per_fpga=32, chambers=33), "chambers"),
        (lambda: Geometry(wires=64, chambers_per_fpga=3), "512 channels"),
    ],
)
def test_simulation_rejects_invalid_settings(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()
