"""Firmware

Both writers start from the same random two-input gates. Ours also maps them to LUTs, builds the thresholds, the sum and
the output table, and pipelines it all. The last three have a fixed cost, so ours is behind on the smallest circuit.
Through the commands, most of our time is loading Numba, and most of the peer's is importing torch. The first command
on a machine also compiles the kernels.

`tymbal synth` is bound by Yosys, so its peer is the bare flow on the same Verilog, which checks nothing. The
simulation and the proof run on a second core meanwhile.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, measure_command, measure_seconds
from tymbal.circuit import MAX_FAN_IN, UNUSED, Circuit
from tymbal.hardware.emit import export_circuit
from tymbal.hardware.emit.printers import PipelinedModule, emit_verilog
from tymbal.hardware.families import SERIES_7
from tymbal.hardware.lower import lower_circuit
from tymbal.hardware.netlist.pipeline import split_into_stages
from tymbal.hardware.ports import list_data_ports
from tymbal.hardware.settings import DEFAULT_OPTIONS
from tymbal.hardware.verify.simulation import simulate_design

LAYER_WIDTHS = np.array([38_560, 32_768, 16_384, 8_192, 4_096])
GATE_NAMES = {8: "AND", 14: "OR", 6: "XOR", 7: "NAND", 1: "NOR", 9: "XNOR", 2: "AND_NOT_B", 4: "AND_NOT_A"}
NO_PEER_NOTE = "set TYMBAL_TORCHLOGIX_PYTHON for the peer"
PEER_SCRIPT = f"""
import sys, timeit
import numpy as np
from torchlogix.circuit import Circuit, Gate, GateOp, SumReduction
arrays, names = np.load(sys.argv[1]), {GATE_NAMES}
bits, rows = int(arrays["bits"]), zip(arrays["tables"].tolist(), arrays["inputs"].tolist())
gates = [Gate(bits + k, GateOp[names[table]], a, b) for k, (table, (a, b)) in enumerate(rows)]
total = SumReduction(bits + len(gates), arrays["summed"].tolist())
circuit = Circuit(bits, [bits], gates=gates, outputs=[total.node_id], output_shape=[1], sum_nodes=[total])
print(min(timeit.repeat(circuit.get_verilog_code, number=1, repeat=int(sys.argv[2]))))
"""
YOSYS_SCRIPT = "import sys; from pyosys import libyosys; [libyosys.run_pass(command) for command in sys.argv[1:]]"


def make_layered_circuit(widths):
    """Make layers of two-input gates, of the sizes `widths`, on 504 comparisons. No gate is dead logic."""
    rng = np.random.default_rng(0)
    layers = []
    first_node, previous_width = 0, 504
    for width in widths:
        layer = np.full((width, MAX_FAN_IN), UNUSED)
        layer[:, :2] = first_node + rng.permutation(np.arange(2 * width) % previous_width).reshape(width, 2)
        layers.append(layer)
        first_node, previous_width = first_node + previous_width, width
    gates = np.concatenate(layers)
    tables = rng.choice(list(GATE_NAMES), len(gates))
    encoder = np.repeat(np.arange(252), 2), np.tile([1, 3], 252)
    count = first_node + np.arange(previous_width), np.ones(previous_width, int)
    return Circuit((18, 14), 10, *encoder, gates, tables, *count, 4, np.arange(256) ** 2, 8)


def emit_circuit_verilog(circuit):
    netlist = lower_circuit(circuit).netlist
    return emit_verilog(
        PipelinedModule(netlist, split_into_stages(netlist, 6), "tymbal", *list_data_ports(circuit, DEFAULT_OPTIONS))
    )


def prepare_peer_command(circuit, directory):
    """Return the peer's command for `circuit`, or None. Given a repeat count, it prints the minimum time."""
    if not (python := os.environ.get("TYMBAL_TORCHLOGIX_PYTHON")):
        return None
    arrays = {"tables": circuit.gate_table, "inputs": circuit.gate_inputs[:, :2], "summed": circuit.sum_nodes}
    np.savez(directory / "gates.npz", bits=circuit.comparison_count, **arrays)
    return python, "-c", PEER_SCRIPT, directory / "gates.npz"


def measure_library_export(directory):
    for widths in ([500, 300], [4096, 4096, 2048], [3000] * 9, LAYER_WIDTHS):
        circuit = make_layered_circuit(widths)
        command = prepare_peer_command(circuit, directory)
        peer_seconds = command and float(subprocess.check_output([*command, "7"]))
        case = f"{circuit.gate_count:,} gates in {len(widths)} layers to Verilog text"
        seconds = measure_seconds(partial(emit_circuit_verilog, circuit), 7)
        yield Row(case, "s", seconds, "torchlogix", peer_seconds, "2x", "" if peer_seconds else NO_PEER_NOTE)
    base_seconds, tenfold_seconds = (
        measure_seconds(partial(export_circuit, make_layered_circuit(k * LAYER_WIDTHS), directory / "design"))
        for k in (1, 10)
    )
    yield Row("100,000 gates to a design directory, with vectors and test bench", "s", base_seconds, target="seconds")
    yield Row(
        "The same for 1,000,000 gates", "times the time", tenfold_seconds / base_seconds, target="linear: about 10"
    )


def measure_commands(directory):
    tymbal, model = Path(sys.executable).with_name("tymbal"), directory / "model.tymbal"
    export = (tymbal, "export", model, "-o", directory / "out")
    for circuit in (make_layered_circuit([500, 300]), make_layered_circuit(LAYER_WIDTHS)):
        circuit.save(model)
        command = prepare_peer_command(circuit, directory)
        seconds, megabytes = measure_command(*export)
        peer_seconds = command and measure_command(*command, 1)[0]
        case = f"`tymbal export`: {circuit.gate_count:,} gates to Verilog"
        yield Row(case, "s", seconds, "a torchlogix script", peer_seconds, "2x", f"{megabytes:.0f} MB")
    languages = [word for language in ("verilog", "vhdl", "hls", "c", "cmssw") for word in ("--to", language)]
    yield Row("The same to all five outputs", "s", measure_command(*export, *languages)[0], target="seconds")
    cold_seconds, _ = measure_command("env", f"NUMBA_CACHE_DIR={directory / 'kernels'}", *export, *languages)
    yield Row("The same, compiling the kernels", "s", cold_seconds)
    # This compiles the simulator, which no export uses.
    export_circuit(make_layered_circuit([500]), directory / "design")
    simulate_design(directory / "design")
    for circuit in (make_layered_circuit([500, 300]), make_layered_circuit([4096, 2048, 1024])):
        export_circuit(circuit, directory / "design")
        seconds, megabytes = measure_command(tymbal, "synth", directory / "design")
        yosys_commands = (
            f'read_verilog "{directory}/design/verilog/tymbal.v"',
            f"{SERIES_7.synthesis_command} -top tymbal",
        )
        peer_seconds, _ = measure_command(sys.executable, "-c", YOSYS_SCRIPT, *yosys_commands)
        case = f"`tymbal synth`: {circuit.gate_count:,} gates simulated, proved and synthesised"
        yield Row(case, "s", seconds, "Yosys alone", peer_seconds, note=f"{megabytes:.0f} MB in the largest process")


def run():
    with tempfile.TemporaryDirectory() as name:
        yield from measure_library_export(Path(name))
        yield from measure_commands(Path(name))
