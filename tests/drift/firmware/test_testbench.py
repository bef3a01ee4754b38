import shutil
import subprocess

import numpy as np
import pytest

from tests.drift.runs import compute_ideal_hits
from tymbal.core.errors import InputError
from tymbal.drift.firmware.testbench import export_firmware, read_board_words, select_board_words
from tymbal.drift.hits import TICKS_PER_ORBIT, Hits
from tymbal.drift.pipeline import read_run
from tymbal.drift.reconstruct.clusters import select_candidate_hits
from tymbal.drift.settings import Geometry, Reconstruction
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation
from tymbal.drift.words import TRIGGER_WORD, encode_hits
from tymbal.hardware.design import read_vectors
from tymbal.hardware.settings import FpgaTarget

TARGET = FpgaTarget(clock_ns=25)
requires_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="Icarus Verilog is not installed")


def simulate_firmware(words, directory, geometry, chamber):
    """Simulate the Verilog on `words`, checking every port in every cycle. Return its words and its count of `lost`."""
    design = export_firmware(words, directory, geometry, chamber, None, TARGET)
    command = ["sh", directory / "verilog/build.sh", "icarus"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "PASS" in process.stdout, process.stdout + process.stderr
    vectors = read_vectors(directory, "outputs", design.outputs).values()
    out_valid, out_word, lost_flags = (np.array(values, np.uint64) for values in vectors)
    return out_word[out_valid == 1], int(lost_flags.sum())


@requires_icarus
def test_firmware_adds_the_cpu_stubs_to_a_real_stream(data, tmp_path):
    geometry, run_path = Geometry(), data / "drift/run591.dat"
    words = read_board_words(run_path, geometry, 2, 4000)
    # Isolated hits would take most of the cycles. The remaining words stay in the readout's order.
    candidates, _ = select_candidate_hits(read_run(run_path).hits, geometry)
    words = words[np.isin(words, encode_hits(candidates, geometry))][:500]
    output_words, lost_count = simulate_firmware(words, tmp_path / "design", geometry, 2)
    assert lost_count == 0
    assert np.array_equal(output_words[output_words >> 61 == 2], words)
    output_words.tofile(tmp_path / "output.dat")
    firmware_stubs, cpu_stubs = (
        read_run(tmp_path / "output.dat", Reconstruction(method=method)).stubs for method in ("firmware", "hybrid")
    )
    fields = ["chamber", "t0_ticks", "x0_mm", "slope"]
    assert len(firmware_stubs) > 35
    assert firmware_stubs[fields].tolist() == cpu_stubs[cpu_stubs["chamber"] == 2][fields].tolist()


@requires_icarus
def test_firmware_equals_the_cpu_under_overload_in_another_geometry(tmp_path):
    geometry = Geometry(wires=8, stagger=(1, 0, 1, 0), drift_velocity_mm_per_ns=0.047, masked=((3, 2, 4),))
    wrap_ticks = 2**32 * TICKS_PER_ORBIT
    simulation = ChamberSimulation(muon_rate_hz=1e6, noise_hz=3e4)
    high_rate_run = simulate_run(4e-5, 3, simulation, geometry, start_ticks=wrap_ticks - 24_000)
    # Then a stream with no idle cycle, which fills the queue; a second hit in one cell and BX; and a late hit.
    tracks = [(wrap_ticks + 30_000 + 720 * index, 50.0 + 5 * index, 0.2) for index in range(30)]
    muon_hits = compute_ideal_hits(tracks, geometry, 3)
    saturated_words = np.full((30, 24), TRIGGER_WORD)
    saturated_words[:, -4:] = encode_hits(muon_hits, geometry).reshape(30, 4)
    words = np.concatenate(
        [
            select_board_words(high_rate_run.words, geometry, 3),
            saturated_words.ravel(),
            encode_hits(Hits(muon_hits.ticks[-1:] + 1, muon_hits.cell[-1:]), geometry),
            encode_hits(muon_hits[:1], geometry),
        ]
    )
    output_words, lost_count = simulate_firmware(words, tmp_path / "design", geometry, 3)
    assert np.array_equal(output_words[np.isin(output_words >> 61, (2, 7))], words)
    stub_orbits = output_words[output_words >> 61 == 0] >> 22 & 2**32 - 1
    assert set(stub_orbits.tolist()) == {2**32 - 1, 0}
    assert len(stub_orbits) > 30
    assert lost_count > 5


@pytest.mark.parametrize(
    ("geometry", "chamber", "message"),
    [
        (Geometry(), 4, "no chamber 4"),
        (Geometry(wires=24), 0, "16 macro-cells per board"),
        (Geometry(wires=7), 0, "cannot tile"),
    ],
)
def test_export_firmware_rejects_unsupported_chamber_and_writes_nothing(tmp_path, geometry, chamber, message):
    with pytest.raises(InputError, match=message):
        export_firmware(np.zeros(1, np.uint64), tmp_path / "design", geometry, chamber, None, TARGET)
    assert not list(tmp_path.iterdir())
