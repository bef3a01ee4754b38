"""The firmware's size in Yosys, beside what alkaid's back ends make of the same function.

python -m benchmarks.validate_hardware sums
python -m benchmarks.validate_hardware CIRCUIT.tymbal NETWORK_DIRECTORY ...
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from alkaid.codegen import HLSModel, RTLModel
from alkaid.trace import FVArray, trace
from alkaid.types import CombLogic

from tymbal.circuit import UNUSED, Circuit, load
from tymbal.hardware.emit import export_circuit, export_network
from tymbal.hardware.emit.vectors import generate_test_events
from tymbal.hardware.synthesis.cost import synthesise_design


def make_popcount_circuit(bits):
    indices, ones = np.arange(bits), np.ones(bits, int)
    return Circuit((bits,), 1, indices, ones, [], [], indices, ones, 0, np.arange(bits + 1), 0)


def trace_gate(inputs, table):
    """Trace the truth `table` of `inputs` with alkaid's bit operations."""
    if not inputs:
        return table & 1
    half_size = 1 << len(inputs) - 1
    low, high = (trace_gate(inputs[:-1], part % (1 << half_size)) for part in (table, table >> half_size))
    if isinstance(low, int) and isinstance(high, int):
        return low if low == high else inputs[-1] if high else ~inputs[-1]
    if isinstance(low, int):
        return ~inputs[-1] | high if low else inputs[-1] & high
    if isinstance(high, int):
        return inputs[-1] | low if high else ~inputs[-1] & low
    return inputs[-1] & high | ~inputs[-1] & low


def trace_circuit(circuit):
    """Trace `circuit` in alkaid, and check that both give the same codes."""
    x = FVArray.from_kif(*(np.full(circuit.input_count, value) for value in (0, circuit.input_bits, 0)))
    comparisons = np.column_stack([circuit.compare_input, circuit.compare_threshold, circuit.compare_widths])
    nodes = [
        x[source] if circuit.input_bits == 1 else x[source].quantize(0, width, 0) >= threshold
        for source, threshold, width in comparisons.tolist()
    ]
    for sources, table in zip(circuit.gate_inputs.tolist(), circuit.gate_table.tolist(), strict=True):
        nodes.append(trace_gate([nodes[source] for source in sources if source != UNUSED], table))
    terms = [nodes[node] * weight for node, weight in zip(circuit.sum_nodes, circuit.sum_weights.tolist(), strict=True)]
    count = np.sum(FVArray(np.array(terms)))
    address = (count >> circuit.sum_shift).quantize(0, count.kif[1] - circuit.sum_shift, 0)
    codes = circuit.output_table.take(np.arange(int(address.low), int(address.high) + 1), mode="clip")
    score = address if (codes == np.arange(len(codes))).all() else address.lookup(codes.astype(float))
    program = trace(x, FVArray(np.array([score])), keep_dead_inputs=True)
    events = generate_test_events(circuit, np.empty((0, circuit.input_count)), 0)
    assert (program.predict(events.astype(float), n_threads=1)[:, 0] == circuit.raw.codes(events)).all()
    return program


def measure_alkaid_cost(program, design, directory, ternary):
    """Synthesise alkaid's Verilog for `program`, with as many stages as `design` has."""
    RTLModel(program, directory, "peer", n_stages=design.latency_cycles, ternary_fuse=ternary).write()
    sources = tuple(str(path) for path in directory.glob("src/**/*.v") if "wrapper" not in path.name)
    return synthesise_design(directory, replace(design, top="peer", sources=sources))


def format_cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return f"{time.process_time() - start:.2f}"


def print_cost_row(name, writer, cost):
    cells = (cost["lut"], cost["ff"], cost["carry"], max(cost["stage_levels"]), f"{max(cost['stage_delay_ns']):.1f}")
    print(f"| {name} | {writer} |", " | ".join(map(str, cells)), "|", flush=True)


def compare_backends(name, program, design, work_directory):
    print("| Design | Writer | LUTs | FFs | Carry cells | Most levels | Longest delay, ns |")
    print_cost_row(name, f"tymbal, {design.latency_cycles} stages", synthesise_design(work_directory / "ours", design))
    for ternary, label in ((False, "two"), (True, "three")):
        print_cost_row(
            name, f"alkaid, {label}-input adders", measure_alkaid_cost(program, design, work_directory / label, ternary)
        )


def compare_circuit(name, circuit, work_directory):
    design, program = export_circuit(circuit, work_directory / "ours"), trace_circuit(circuit)
    compare_backends(name, program, design, work_directory)
    alkaid_writers = {
        "verilog": lambda: RTLModel(program, work_directory / "v", n_stages=design.latency_cycles).write(),
        "vhdl": lambda: RTLModel(
            program, work_directory / "vhd", flavor="vhdl", n_stages=design.latency_cycles
        ).write(),
        "hls": lambda: HLSModel(program, work_directory / "cpp").write(),
    }
    for language, write in alkaid_writers.items():
        tymbal_seconds = format_cpu_seconds(export_circuit, circuit, work_directory / language, [language])
        print(f"CPU s for {language}: tymbal {tymbal_seconds}, alkaid {format_cpu_seconds(write)} after tracing")


def main(arguments):
    for argument in arguments:
        with tempfile.TemporaryDirectory() as name:
            path, work_directory = Path(argument), Path(name)
            if argument == "sums":
                for bits in (500, 777, 1024, 2048, 3000, 4000):
                    luts = synthesise_design(
                        work_directory / "sum", export_circuit(make_popcount_circuit(bits), work_directory / "sum")
                    )["lut"]
                    print(f"{bits} bits: {luts} LUTs, {luts / bits:.3f} a bit", flush=True)
                compare_circuit("Count of 500 bits", make_popcount_circuit(500), work_directory)
            elif path.is_dir():
                vectors, alir = np.load(path / "vectors.npz"), path / "alir.json.gz"
                design = export_network(alir, vectors["inputs"], vectors["outputs"], work_directory / "ours", "network")
                compare_backends(path.name, CombLogic.load(alir), design, work_directory)
            else:
                compare_circuit(path.stem, load(path), work_directory)


if __name__ == "__main__":
    main(sys.argv[1:])
