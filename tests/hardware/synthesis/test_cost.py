from tests.circuits import make_popcount_circuit, make_random_circuit
from tymbal.hardware.emit import export_circuit
from tymbal.hardware.lower import estimate
from tymbal.hardware.synthesis.cost import count_resources, synthesise_design


def test_yosys_preserves_compressor_tree(tmp_path):
    cost = synthesise_design(tmp_path, export_circuit(make_popcount_circuit(500), tmp_path))
    assert 491 <= cost["lut"] <= 525
    assert (cost["dsp"], cost["bram"], cost["interval"], cost["meets_timing"]) == (0, 0, 1, None)
    assert "routing is not included" in cost["note"]


def test_estimate_matches_yosys_luts_and_levels(tmp_path):
    circuit = make_random_circuit(
        0, input_shape=(40,), comparison_count=80, gate_count=300, term_count=150, max_weight=2, table_size=200
    )
    resource_estimate = estimate(circuit)
    cost = synthesise_design(tmp_path, export_circuit(circuit, tmp_path))
    assert 0.8 * resource_estimate.lut <= cost["lut"] <= resource_estimate.lut
    assert max(cost["stage_levels"]) == 6
    assert len(cost["stage_levels"]) == cost["latency_cycles"] == resource_estimate.latency_cycles


def test_count_resources_includes_memory_and_shift_register_luts():
    cells = {"LUT6": 3, "INV": 1, "SRL16E": 2, "SRLC32E": 1, "RAM32M": 1, "RAM64X1D": 1, "RAMB18E1": 1, "FDSE": 4}
    assert count_resources(cells) == {"lut": 13, "ff": 4, "carry": 0, "dsp": 0, "bram": 0.5}
