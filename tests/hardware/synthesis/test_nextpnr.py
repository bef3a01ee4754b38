import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.circuits import make_edge_case_circuits, make_popcount_circuit
from tymbal.core.errors import TymbalError
from tymbal.hardware.emit import export_circuit
from tymbal.hardware.rendering import render_template
from tymbal.hardware.settings import FpgaTarget
from tymbal.hardware.synthesis import nextpnr

SMALL_PART = "LFE5U-25F-6BG256C"
BITSTREAM_PREAMBLE = bytes.fromhex("ffffbdb3")


def test_synth_routes_design_with_more_bits_than_pins(tymbal, tmp_path):
    """The package has 197 pins. The design has 300 input bits, and reads 12 of them."""
    circuit = make_popcount_circuit(12)
    replace(circuit, input_shape=(300,), compare_input=25 * circuit.compare_input).save(tmp_path / "model.tymbal")
    options = ("--tool", "nextpnr", "--part", SMALL_PART, "--clock", "790MHz", "--no-prove", "-o", tmp_path / "out")
    cost = tymbal("synth", tmp_path / "model.tymbal", *options, "--json").json
    report = json.loads((tmp_path / "out/nextpnr/report.json").read_text())
    [clock] = report["fmax"].values()
    assert (cost["tool"], cost["family"], cost["routed"], cost["meets_timing"]) == ("nextpnr", "ecp5", True, False)
    assert 100 < cost["fmax_mhz"] == round(clock["achieved"], 2)
    assert clock["constraint"] == pytest.approx(790, abs=1)
    assert 0 < cost["ff"] < 100 < 300 < report["utilization"]["TRELLIS_FF"]["used"]
    assert BITSTREAM_PREAMBLE in Path(cost["bitstream"]).read_bytes()[:100]
    assert "holds a bitstream" in tymbal("export", tmp_path / "model.tymbal", "-o", tmp_path / "out").err


@pytest.mark.peer_fault
def test_route_design_fails_if_nextpnr_is_killed(tmp_path, monkeypatch):
    export_circuit(make_edge_case_circuits()["one-gate"], tmp_path)
    monkeypatch.setattr(nextpnr, "_LAUNCH_SCRIPT", "import signal; signal.raise_signal(signal.SIGKILL)")
    with pytest.raises(TymbalError, match="killed"):
        nextpnr.route_design(tmp_path, tmp_path / "nextpnr")
    assert not (tmp_path / "nextpnr").exists()


def test_serial_wrapper_follows_its_documented_protocol(tmp_path, require_programs):
    require_programs("iverilog")
    design = export_circuit(make_popcount_circuit(20), tmp_path, target=FpgaTarget(max_levels=2))
    event = 0b1011_0111_0010_1110_1101
    capture_cycle = 20 + design.latency_cycles
    (tmp_path / "bench.v").write_text(
        render_template("serial.v", design=design)
        + f"""module bench; reg clk = 0; wire out; integer cycle; reg [63:0] bits = {event << 1 | 1};
        tymbal_serial dut(.clk(clk), .rst(1'b0), .serial_in(bits[cycle]),
            .capture(cycle == {capture_cycle}), .serial_out(out));
        initial for (cycle = 0; cycle < {capture_cycle + 8}; cycle = cycle + 1) begin
            #1 if (cycle >= {capture_cycle + 2}) $write(out);
            clk = 1; #1 clk = 0;
        end endmodule"""
    )
    subprocess.run(["iverilog", "-s", "bench", "bench.v", "verilog/tymbal.v"], cwd=tmp_path, check=True)
    assert int(subprocess.check_output(tmp_path / "a.out")[::-1], 2) == event.bit_count() << 1 | 1
