"""A design directory of format 1, as the first release wrote it. It has no list of its files."""

import shutil
import zipfile
from pathlib import Path

import pytest

from tests.circuits import make_random_circuit
from tymbal.hardware.design import load_design
from tymbal.hardware.verify.proof import COMPONENTS, prove_design
from tymbal.hardware.verify.simulation import simulate_design

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture
def stored_design(tmp_path):
    """The circuit of circuit-1.tymbal, exported to all five languages with the name `stored`."""
    with zipfile.ZipFile(STORED_DIRECTORY / "design-directory-1.zip") as archive:
        archive.extractall(tmp_path / "design")
    return tmp_path / "design"


def test_stored_design_loads_and_passes_checks(stored_design):
    design = load_design(stored_design)
    assert (design.top, design.latency_cycles, design.target.clock_ns) == ("tymbal_stored", 2, 6.25)
    assert simulate_design(stored_design) == 188
    assert prove_design(stored_design) == COMPONENTS


def test_export_over_stored_design_keeps_its_ports_latency_and_vectors(tymbal, stored_design):
    names = ("vectors/inputs.hex", "vectors/outputs.hex")
    expected = {name: (stored_design / name).read_text() for name in names}
    expected_design = load_design(stored_design)
    (stored_design / "verilog/tymbal_stored.v").write_text("damaged")
    options = ("--name", "stored", "--to", "verilog", "--to", "vhdl", "-o", stored_design)
    assert tymbal("export", STORED_DIRECTORY / "circuit-1.tymbal", *options).status == 0
    assert {name: (stored_design / name).read_text() for name in names} == expected
    assert load_design(stored_design) == expected_design
    assert simulate_design(stored_design) == 188


def test_export_over_stored_design_deletes_only_its_files(tymbal, stored_design, tmp_path):
    user_files = [stored_design / name for name in ("verilog/pins.xdc", "verilog/tymbal_mine.v", "hls/notes", "notes")]
    for path in user_files:
        path.write_text("user content")
    make_random_circuit(0).save(tmp_path / "other.tymbal")
    options = [word for language in ("verilog", "vhdl", "hls", "c", "cmssw") for word in ("--to", language)]
    assert tymbal("export", tmp_path / "other.tymbal", "-o", stored_design).status == 2
    assert tymbal("export", tmp_path / "other.tymbal", "-o", stored_design, *options).status == 0
    assert [path.read_text() for path in user_files] == ["user content"] * 4
    assert [*stored_design.rglob("tymbal_stored*"), *stored_design.glob("inputs.json")] == []
    assert simulate_design(stored_design) > 130


def test_export_over_stored_design_rejects_user_script_of_new_language(tymbal, stored_design):
    shutil.rmtree(stored_design / "c")
    (stored_design / "c").mkdir()
    (stored_design / "c/build.sh").write_text("user content")
    options = ("--name", "stored", "--to", "c", "-o", stored_design)
    outcome = tymbal("export", STORED_DIRECTORY / "circuit-1.tymbal", *options)
    assert (outcome.status, (stored_design / "c/build.sh").read_text()) == (2, "user content")
    assert "build.sh" in outcome.err
