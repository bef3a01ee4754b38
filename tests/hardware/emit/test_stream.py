import json
from pathlib import Path

import numpy as np
import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from tests.circuits import compute_reference_codes, make_layered_circuit, make_random_inputs
from tymbal.hardware.emit import export_circuit
from tymbal.hardware.settings import FirmwareOptions


def pack_values(values, bits):
    return sum(int(value) % 2**bits << bits * index for index, value in enumerate(values))


@pytest.mark.parametrize(
    ("simulator", "program", "language"), [("icarus", "iverilog", "verilog"), ("ghdl", "ghdl", "vhdl")]
)
def test_axi_stream_keeps_every_result_under_back_pressure(
    tmp_path, monkeypatch, require_programs, simulator, program, language
):
    require_programs(program)
    circuit = make_layered_circuit(0, [3], input_shape=(5,), input_bits=7)
    design = export_circuit(circuit, tmp_path / "design", [language], options=FirmwareOptions(True, True, "axi-stream"))
    x = make_random_inputs(circuit, 40)
    codes = compute_reference_codes(circuit, np.where([0, 1, 0, 0, 0], 0, x))
    case = {
        "mask": 0b00010,
        "latency": design.latency_cycles,
        "inputs": [pack_values(row, 7) for row in x],
        "expected": [pack_values([*row, row.argmax()], 16) for row in codes],
    }
    (tmp_path / "case.json").write_text(json.dumps(case))
    monkeypatch.syspath_prepend(Path(__file__).parent)
    runner = get_runner(simulator)
    sources = list((tmp_path / "design" / language).glob("tymbal.v*"))
    runner.build(sources=sources, hdl_toplevel="tymbal", build_dir=tmp_path / "build", timescale=("1ns", "1ps"))
    results = runner.test("stream_bench", "tymbal", extra_env={"STREAM_CASE": str(tmp_path / "case.json")})
    assert get_results(results) == (1, 0)
