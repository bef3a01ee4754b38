import re

import pytest

from tests.circuits import make_edge_case_circuits, make_layered_circuit
from tymbal.circuit import Circuit, load
from tymbal.hardware import yosys
from tymbal.hardware.lower import estimate

COST_KEYS = {"tool", "lut", "ff", "dsp", "bram", "latency_cycles", "interval", "clock_ns", "meets_timing"}


@pytest.fixture
def model(tmp_path):
    path = tmp_path / 'it\'s a "module"; $x.tymbal'
    make_edge_case_circuits()["one-gate"].save(path)
    return path


@pytest.mark.peer_fault
def test_synth_cost_includes_comparisons_and_sum(tymbal, tmp_path, monkeypatch):
    """The circuit has no gates: 12 ten-bit comparisons need two LUTs each, and their sum needs at least 8."""
    (tmp_path / "my scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "my scratch"))
    inputs = range(12)
    Circuit((12,), 10, inputs, [333] * 12, [], [], inputs, [1] * 12, 0, range(13), 0).save(tmp_path / "a 'b'.tymbal")
    cost = tymbal("synth", tmp_path / "a 'b'.tymbal", "--json").json
    assert set(cost) >= COST_KEYS
    assert 24 + 8 <= cost["lut"] <= 40
    assert (cost["tool"], cost["dsp"], cost["interval"], cost["meets_timing"]) == ("yosys", 0, 1, None)
    assert cost["proved"] == ["encoder", "gates", "counters", "final adder", "output table"]
    assert cost["only_simulated"] == ["pipeline"]


def test_synth_cost_includes_optional_logic(tymbal, tmp_path):
    make_layered_circuit(0, [3], gate_count=8, term_count=9, table_size=8).save(tmp_path / "model.tymbal")
    options = ("--argmax", "--input-mask", "--interface", "axi-stream")
    cost_with_options = tymbal("synth", tmp_path / "model.tymbal", "--no-prove", "--json", *options).json
    assert cost_with_options["lut"] > estimate(load(tmp_path / "model.tymbal")).lut + 20
    assert cost_with_options["only_simulated"][-4:] == ["input mask", "argmax", "pipeline", "stream interface"]


def test_synth_maps_for_family_and_claims_no_timing(tymbal, model):
    outcome = tymbal("synth", model, "--no-prove", "--part", "xcvu13p-flga2577-2-e")
    assert re.search(r"Family +xcup", outcome.out)
    assert "meets" not in outcome.out.lower()
    assert "Use --tool vitis" in tymbal("synth", model, "--part", "xcvc1902-vsva2197-2MP-e-S").err


def test_synth_rejects_design_with_flipped_bit(tymbal, model, tmp_path):
    top = tymbal("export", model, "-o", tmp_path / "out", "--json").json["top"]
    source = tmp_path / f"out/verilog/{top}.v"
    # The gate is 1 in one row of its table. This sets a second row.
    text, count = re.subn(r"\((~[a-z]+_\d+) & [a-z]+_\d+\)", r"\1", source.read_text())
    assert count == 1
    source.write_text(text)
    outcome = tymbal("synth", tmp_path / "out", "--json")
    assert (outcome.status, outcome.out) == (1, "")
    assert "differs from the model" in outcome.err


@pytest.mark.peer_fault
def test_synth_fails_if_yosys_is_killed(tymbal, model, monkeypatch):
    monkeypatch.setattr(yosys, "_LAUNCH_SCRIPT", "import signal; signal.raise_signal(signal.SIGKILL)")
    outcome = tymbal("synth", model, "--json")
    assert (outcome.status, outcome.out) == (1, "")
    assert "killed" in outcome.err


def test_synth_rejects_inapplicable_options(tymbal, model, tmp_path):
    assert tymbal("synth", model, "--place-and-route").status == 2
    assert tymbal("synth", model, "--no-cosimulate").status == 2
    assert "only for the ECP5" in tymbal("synth", model, "--tool", "nextpnr", "--part", "xc7a35tcpg236-1").err
    assert "exported already" in tymbal("synth", tmp_path, "--input-mask").err
    assert "exported already" in tymbal("synth", tmp_path, "--clock-ns", 3).err
