"""Simulation and proof accept correct RTL, and reject incorrect RTL."""

import json
import re
import tempfile
from dataclasses import replace

import numpy as np
import psutil
import pytest

from tests.circuits import make_edge_case_circuits, make_formatted_circuit, make_layered_circuit, make_random_circuit
from tests.limits import limit_memory, simulate_full_disk
from tymbal.circuit import Circuit, Quantisation
from tymbal.core.errors import InputError, TymbalError
from tymbal.hardware.design import Port, load_design
from tymbal.hardware.emit import export_circuit, export_verilog
from tymbal.hardware.settings import FirmwareOptions, FpgaTarget
from tymbal.hardware.synthesis.cost import measure_yosys_cost
from tymbal.hardware.verify.checks import verify_design
from tymbal.hardware.verify.proof import COMPONENTS, prove_design
from tymbal.hardware.verify.simulation import simulate_design

CIRCUITS = {
    name: make_edge_case_circuits()[name] for name in ("empty", "constant", "one-comparison", "one-gate", "low-bits")
} | {
    "wide": make_random_circuit(5, input_bits=16, comparison_count=60, gate_count=80, term_count=120, table_size=700),
    "formats": make_formatted_circuit(2),
    "deep": make_random_circuit(6, gate_count=300, max_fan_in=2, term_count=40, max_weight=1000),
}
ACCUMULATOR_VERILOG = """\
module total(input clk, input rst, input [3:0] step, output reg [9:0] sum = 5, output reg [3:0] old);
  reg [3:0] memory[0:3];
  always @(posedge clk) begin
    sum <= rst ? 0 : sum + step;
    memory[sum[1:0]] <= step;
    old <= memory[sum[1:0]];
  end
endmodule
"""


def edit_verilog(directory, pattern, replacement):
    path = directory / "verilog/tymbal.v"
    text, count = re.subn(pattern, replacement, path.read_text(), count=1)
    assert count
    path.write_text(text)


@pytest.mark.parametrize("name", CIRCUITS)
def test_correct_rtl_passes_simulation_and_proof(tmp_path, name):
    export_circuit(CIRCUITS[name], tmp_path, target=FpgaTarget(max_levels=3))
    assert simulate_design(tmp_path) > 130
    assert prove_design(tmp_path) == COMPONENTS


@pytest.fixture
def full_design(tmp_path):
    """The directory of a design with two layers and all optional logic."""
    circuit = replace(make_layered_circuit(1, [3, 5]), quantisation=Quantisation(np.full(12, -341.0), np.ones(12)))
    export_circuit(circuit, tmp_path, options=FirmwareOptions(True, True, "axi-stream"))
    return tmp_path


def test_verify_design_covers_layers_and_optional_logic(full_design):
    checks = verify_design(full_design)
    assert checks["proved"] == [*COMPONENTS, "input mask", "argmax"]
    assert checks["only_simulated"] == ["pipeline", "stream interface"]


@pytest.mark.parametrize(
    ("check_design", "pattern", "replacement", "message"),
    [
        (prove_design, r"assign argmax\[1\] = ", "assign argmax[1] = ~", "at the argmax"),
        (prove_design, r"\(\{input_mask, x", "({12'b0, x", "counterexample"),
        (prove_design, r"assign score\[70\] = ", "assign score[70] = ~", "at the score"),
        (simulate_design, r"if \(s_axis_tready\) skid", "skid", "m_axis_tdata is wrong"),
        (simulate_design, r"if \(enable\) stage1", "stage1", "m_axis_tdata is wrong"),
    ],
)
def test_checks_detect_fault_in_optional_logic(full_design, check_design, pattern, replacement, message):
    edit_verilog(full_design, pattern, replacement)
    with pytest.raises(TymbalError, match=message):
        check_design(full_design)


def test_measure_yosys_cost_rejects_flipped_truth_table_bit(tmp_path):
    circuit = make_edge_case_circuits()["one-gate"]
    export_circuit(circuit, tmp_path / "correct")
    export_circuit(replace(circuit, gate_table=circuit.gate_table ^ np.uint64(8)), tmp_path / "flipped")
    (tmp_path / "flipped/verilog/tymbal.v").replace(tmp_path / "correct/verilog/tymbal.v")
    with pytest.raises(TymbalError, match="score is wrong"):
        measure_yosys_cost(tmp_path / "correct")


def test_prove_design_finds_flipped_bit_that_simulation_misses(tmp_path):
    """The last gate reads row 63 of its table only when all 36 inputs have one pattern."""
    inputs, ones = np.arange(36), np.ones(36, int)
    gates = [*inputs.reshape(6, 6), 36 + inputs[:6]]
    circuit = Circuit((36,), 1, inputs, ones, gates, [1 << 0b010110] * 6 + [2], [42], [1], 0, [0, 1], 0)
    export_circuit(circuit, tmp_path / "correct")
    export_circuit(replace(circuit, gate_table=[1 << 0b010110] * 6 + [2 | 1 << 63]), tmp_path / "flipped")
    (tmp_path / "flipped/verilog/tymbal.v").replace(tmp_path / "correct/verilog/tymbal.v")
    simulate_design(tmp_path / "correct")
    with pytest.raises(TymbalError, match="proof found"):
        prove_design(tmp_path / "correct")


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"assign y\[1\] = ", "assign y[1] = &a ^ "),
        (r"(count_6_0_to_3 counter_\d+\(\.a\(\{)[a-z]+_\d+", r"\g<1>1'b0"),
        (r"\] \+ \(a", "] - (a"),
        (r"assign score\[2\] = ", "assign score[2] = ~"),
    ],
    ids=["counter", "wiring", "adder", "table"],
)
def test_prove_design_detects_fault_in_each_component(tmp_path, pattern, replacement):
    export_circuit(make_random_circuit(7, term_count=40), tmp_path)
    edit_verilog(tmp_path, pattern, replacement)
    with pytest.raises(TymbalError, match="No cost is reported"):
        prove_design(tmp_path)


def test_prove_design_detects_wrong_input_offset(tmp_path):
    circuit = CIRCUITS["formats"]
    export_circuit(circuit, tmp_path)
    offsets = circuit.quantisation.offset + np.eye(7)[1]
    replace(circuit, quantisation=Quantisation(offsets, circuit.quantisation.step)).save(tmp_path / "circuit.tymbal")
    with pytest.raises(TymbalError, match="No cost is reported"):
        prove_design(tmp_path)


def test_prove_design_omits_components_that_time_out(tmp_path):
    export_circuit(make_random_circuit(7), tmp_path)
    assert prove_design(tmp_path, timeout_s=0) == ()


@pytest.mark.peer_fault
def test_maximum_count_does_not_overflow(tmp_path):
    """The weights add up to 2**31 - 1, which the vector of all ones reaches."""
    weights = [2**30, 2**29, 2**29 - 2, 1]
    export_circuit(Circuit((4,), 1, range(4), [1] * 4, [], [], range(4), weights, 28, range(8), 0), tmp_path)
    assert (tmp_path / "vectors/outputs.hex").read_text().splitlines()[:2] == ["1 0", "1 7"]
    assert simulate_design(tmp_path)
    assert prove_design(tmp_path) == COMPONENTS


def test_simulate_design_detects_missing_register(tmp_path):
    export_circuit(make_random_circuit(7), tmp_path)
    edit_verilog(tmp_path, r"stage_in\(stage1_register", "stage_in(stage1_next")
    with pytest.raises(TymbalError, match="score is wrong"):
        simulate_design(tmp_path)


def test_simulate_design_handles_feedback_and_memory(tmp_path):
    steps = np.random.default_rng(0).integers(16, size=200).tolist()
    total, memory, sums, previous_values = 5, [0] * 4, [], []
    for step in steps:
        previous_values.append(memory[total % 4])
        memory[total % 4] = step
        total += step
        sums.append(total)
    outputs = {Port("sum", 10): sums, Port("old", 4): previous_values}
    export_verilog(ACCUMULATOR_VERILOG, tmp_path, "total", {Port("step", 4): steps}, outputs, latency_cycles=1)
    assert simulate_design(tmp_path) == 200
    export_verilog(ACCUMULATOR_VERILOG, tmp_path, "total", {Port("step", 5): steps}, outputs, latency_cycles=1)
    with pytest.raises(TymbalError, match="step"):
        simulate_design(tmp_path)


def test_simulate_design_rejects_damaged_directory(tmp_path):
    with pytest.raises(InputError, match=r"no design\.json"):
        simulate_design(tmp_path)
    export_circuit(make_edge_case_circuits()["one-gate"], tmp_path)
    edit_verilog(tmp_path, "endmodule", "")
    with pytest.raises(InputError, match=r"Verilog is damaged.*syntax"):
        simulate_design(tmp_path)
    (tmp_path / "vectors/outputs.hex").write_text("1 0\n")
    with pytest.raises(InputError, match="truncated"):
        simulate_design(tmp_path)


def test_load_design_rejects_invalid_values_and_names_the_file(tmp_path):
    export_circuit(make_edge_case_circuits()["one-gate"], tmp_path)
    path = tmp_path / "design.json"
    original, error_messages = path.read_text(), []
    for value in re.finditer(r'(?<=": )[^\[{\n]+?(?=,?\n)', original):
        for invalid_value in ("null", "-1", "0.5", "1e400", str(10**30), '""', '"a b"', "[]", "[1]", "{}"):
            path.write_text(original[: value.start()] + invalid_value + original[value.end() :])
            try:
                design = load_design(tmp_path)
            except InputError as error:
                error_messages.append(str(error))
            else:
                assert (design.top, design.interval, design.inputs[1].bits) == ("tymbal", 1, 8)
    assert len(error_messages) > 120
    assert all(message.startswith(str(path)) for message in error_messages)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"latency_cycles": 10**12}, "limit"),
        ({"latency_cycles": -1}, "latency"),
        ({"inputs": []}, "no inputs"),
        ({"top": "other"}, "does not match design.json"),
        ({"sources": ["gone.v"]}, "no such file"),
    ],
)
def test_simulate_design_rejects_design_file_that_mismatches_sources(tmp_path, change, message):
    export_circuit(make_edge_case_circuits()["one-gate"], tmp_path)
    (tmp_path / "design.json").write_text(json.dumps(json.loads((tmp_path / "design.json").read_text()) | change))
    with limit_memory(), pytest.raises(InputError, match=message):
        simulate_design(tmp_path)


def test_verify_design_rejects_different_circuit(tmp_path):
    export_circuit(make_edge_case_circuits()["one-gate"], tmp_path)
    make_random_circuit(0).save(tmp_path / "circuit.tymbal")
    with pytest.raises(InputError, match="not the circuit of this design"):
        verify_design(tmp_path)


def test_simulate_design_fails_on_full_disk(tmp_path):
    """The file size limit admits the Yosys script and the Verilog source, but truncates the log."""
    outputs = {Port("sum", 10): [5], Port("old", 4): [0]}
    export_verilog(ACCUMULATOR_VERILOG, tmp_path, "total", {Port("step", 4): [0]}, outputs, latency_cycles=1)
    with simulate_full_disk(2000), pytest.raises(TymbalError, match=r"truncated\. Free some space"):
        simulate_design(tmp_path)


def test_failed_verification_stops_concurrent_synthesis(tmp_path, monkeypatch):
    export_circuit(make_random_circuit(7), tmp_path / "design")
    edit_verilog(tmp_path / "design", r"stage_in\(stage1_register", "stage_in(stage1_next")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    initial_children = set(psutil.Process().children())
    with pytest.raises(TymbalError, match="score is wrong"):
        measure_yosys_cost(tmp_path / "design", concurrent=True)
    assert set(psutil.Process().children()) <= initial_children
    assert [path.name for path in tmp_path.iterdir()] == ["design"]
