"""Simulates a design's Verilog on its vectors. Yosys converts it to AND gates and registers, which Numba evaluates."""

from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError, require
from tymbal.hardware.design import HardwareDesign, Port, load_design, read_vectors, validate_vector_size
from tymbal.hardware.rendering import render_template
from tymbal.hardware.yosys import FLATTEN_COMMANDS, start_yosys

_ALL_ONES = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class _AndInverterGraph:
    """Arrays of AIGER literals: twice a variable's index, plus 1 if inverted.

    Variable 0 is false. It is followed by the inputs, the registers and the AND gates, in topological order.
    """

    input_count: int
    registers: Array
    outputs: Array
    """One literal for each bit of the output ports, in port order."""
    gates: Array
    input_indices: list[int]
    """The index among the inputs of each bit of the input ports."""


def _convert_to_graph(directory: Path, design: HardwareDesign) -> _AndInverterGraph:
    """Convert the Verilog of `design` in `directory` to an and-inverter graph, with Yosys."""
    commands = (
        f"read_verilog <<END\n{render_template('harness.v', design=design)}END",
        'logger -werror "Resizing cell port.*simulation_harness"',
        "hierarchy -check -top simulation_harness",
        "proc; memory -nordff; opt_clean -purge",
        # The time to flatten grows with the number of cells, so it comes before words are split into gates.
        *FLATTEN_COMMANDS,
        "async2sync; techmap; dffunmap; aigmap",
        "setundef -zero -undriven -init",
        "write_aiger -ascii -zinit -map names design.aag",
    )
    with start_yosys(directory, design, commands) as wait_for_yosys, (wait_for_yosys() / "design.aag").open() as file:
        row_counts = [int(word) for word in file.readline().split()[2:6]]
        _, registers, outputs, gates = (
            np.loadtxt(file, np.int32, max_rows=row_count, ndmin=2) if row_count else np.empty((0, 3), np.int32)
            for row_count in row_counts
        )
        entries = map(str.split, (wait_for_yosys() / "names").read_text().splitlines())
        indices = {(entry[3], int(entry[2])): int(entry[1]) for entry in entries}
    input_indices, output_indices = (
        [indices[bus, bit] for bit in range(sum(port.bits for port in ports))]
        for bus, ports in (("inputs", design.inputs), ("inverted_outputs", design.outputs))
    )
    return _AndInverterGraph(
        row_counts[0], registers[:, 1].copy(), outputs[output_indices, 0] ^ 1, gates[:, 1:].copy(), input_indices
    )


@numba.njit(cache=True, inline="always")
def _read_literal(values: Array, literal: int) -> np.uint64:
    word: np.uint64 = values[literal >> 1] ^ _ALL_ONES * np.uint64(literal & 1)
    return word


@numba.njit(cache=True)
def _simulate_graph(stimulus: Array, registers: Array, outputs: Array, gates: Array) -> Array:
    """Simulate `stimulus`, of shape (word_count, input_count), and return words of shape (word_count, output_count).

    Each word holds 64 cycles, so a register is a shift by one bit. Passes repeat until no register changes. Each pass
    makes at least one more cycle correct; a pipeline needs one pass per stage.
    """
    first_register = 1 + stimulus.shape[1]
    first_gate = first_register + len(registers)
    values = np.zeros(first_gate + len(gates), np.uint64)
    carried_bits = np.zeros(len(registers), np.uint64)
    results = np.empty((len(stimulus), len(outputs)), np.uint64)
    for word in range(len(stimulus)):
        for index in range(stimulus.shape[1]):
            values[1 + index] = stimulus[word, index]
        has_changed = True
        while has_changed:
            for gate in range(len(gates)):
                values[first_gate + gate] = _read_literal(values, gates[gate, 0]) & _read_literal(
                    values, gates[gate, 1]
                )
            has_changed = False
            for register in range(len(registers)):
                value = _read_literal(values, registers[register]) << np.uint64(1) | carried_bits[register]
                has_changed |= value != values[first_register + register]
                values[first_register + register] = value
        for register in range(len(registers)):
            carried_bits[register] = _read_literal(values, registers[register]) >> np.uint64(63)
        for index in range(len(outputs)):
            results[word, index] = _read_literal(values, outputs[index])
    return results


def _unpack_words(port: Port, words: list[int]) -> Array:
    """Unpack the `words` of `port` to bits of shape (len(words), port.bits)."""
    byte_count = (port.bits + 7) // 8
    data = np.frombuffer(b"".join(word.to_bytes(byte_count, "little") for word in words), np.uint8)
    return np.unpackbits(data.reshape(-1, byte_count), axis=1, count=port.bits, bitorder="little")


def simulate_design(directory: str | Path) -> int:
    """Simulate every vector in `directory`, one per cycle, and return their number. A mismatch raises `TymbalError`."""
    directory = Path(directory)
    design = load_design(directory)
    inputs = read_vectors(directory, "inputs", design.inputs)
    expected = read_vectors(directory, "outputs", design.outputs)
    vector_count = len(inputs[design.inputs[0]])
    cycle_count = vector_count + design.latency_cycles
    require(
        len(expected[design.outputs[0]]) == vector_count,
        f"{directory}: the vectors are truncated. Export the design again.",
    )
    validate_vector_size(cycle_count, sum(port.bits for port in design.inputs), directory)
    graph = _convert_to_graph(directory, design)
    stimulus = np.zeros((graph.input_count, (cycle_count + 63) // 64 * 64), np.uint8)
    stimulus[graph.input_indices, :vector_count] = np.hstack([_unpack_words(*item) for item in inputs.items()]).T
    packed_stimulus = np.packbits(stimulus, axis=1, bitorder="little").view(np.uint64)
    results = _simulate_graph(packed_stimulus.T.copy(), graph.registers, graph.outputs, graph.gates)
    output_bits = np.unpackbits(results.T.copy().view(np.uint8), axis=1, bitorder="little")
    port_bits = np.split(
        output_bits[:, design.latency_cycles : cycle_count], np.cumsum([port.bits for port in expected])[:-1]
    )
    is_valid = next((np.array(words, bool) for port, words in expected.items() if port.name == design.valid), True)
    for (port, words), actual in zip(expected.items(), port_bits, strict=True):
        is_mismatch = (actual != _unpack_words(port, words).T).any(axis=0)
        line_numbers = np.flatnonzero(is_mismatch if port.name == design.valid else is_mismatch & is_valid) + 1
        if len(line_numbers):
            raise TymbalError(
                f"{directory}: the RTL differs from the model: {port.name} is wrong for {len(line_numbers)} of "
                f"{vector_count} vectors, first on line {line_numbers[0]}. No cost is reported."
            )
    return vector_count
