import numpy as np
import pytest

from tests.drift.runs import encode_word
from tymbal.core.errors import InputError
from tymbal.drift.hits import TICKS_PER_ORBIT
from tymbal.drift.settings import Geometry
from tymbal.drift.simulate.run import simulate_run
from tymbal.drift.simulate.settings import ChamberSimulation, CosmicRunSettings, Faults
from tymbal.drift.simulate.writer import write_run
from tymbal.drift.words import TRIGGER_WORD


def assert_file_is_not_overwritten(path, content):
    """Assert that `write_run` raises `InputError` for a file `path` with `content`, and does not modify it."""
    path.write_bytes(content)
    with pytest.raises(InputError, match="a simulated run"):
        write_run(path, 0.1, 0, CosmicRunSettings())
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("seconds", "settings"),
    [
        (1e-9, CosmicRunSettings()),
        (0.001, CosmicRunSettings()),
        (21, CosmicRunSettings()),
        (200, CosmicRunSettings(simulation=ChamberSimulation(noise_hz=0, muon_rate_hz=0.1))),
        (
            0.001,
            CosmicRunSettings(simulation=ChamberSimulation(muon_rate_hz=1e6), faults=Faults(delayed=((0, 1, -1e4),))),
        ),
        (0.5, CosmicRunSettings(Geometry(chambers=8, wires=32, recabled=((0, 11, 0, 1, 3),)))),
    ],
)
def test_write_run_overwrites_a_simulated_run(tmp_path, seconds, settings):
    path = tmp_path / "run.dat"
    write_run(path, seconds, 1, settings, scintillator=True)
    write_run(path, 0.1, 2, CosmicRunSettings())
    assert path.read_bytes() == simulate_run(0.1, 2).words.tobytes()


def test_write_run_does_not_overwrite_other_files(tmp_path, cosmic_run):
    words = cosmic_run.words
    for content in (
        b"calibration notes, 32 bytes long",
        bytes(800),
        np.array([encode_word(orbit=0, bx=bx) for bx in range(100)], "<u8").tobytes(),
        simulate_run(0.5, 1, start_ticks=46_758 * TICKS_PER_ORBIT).words.tobytes(),
        np.insert(words, 500, TRIGGER_WORD).tobytes(),
        np.insert(words, 500, words[490]).tobytes(),
    ):
        assert_file_is_not_overwritten(tmp_path / "run.dat", content)


@pytest.mark.parametrize("name", ["run591.dat", "newfw_run.dat"])
def test_write_run_does_not_overwrite_real_runs(data, tmp_path, name):
    assert_file_is_not_overwritten(tmp_path / name, (data / "drift" / name).read_bytes())


def test_write_run_does_not_overwrite_a_real_run_that_starts_at_orbit_one(data, tmp_path):
    words = np.fromfile(data / "drift/run591.dat", "<u8")
    assert_file_is_not_overwritten(tmp_path / "run.dat", (words - np.uint64(46_757 << 17)).tobytes())
