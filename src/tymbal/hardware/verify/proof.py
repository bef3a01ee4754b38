"""Proves the Verilog in a design directory equivalent to its circuit, for every input.

A SAT solver cannot handle a large sum, so the proof cuts the design at its counters:

1. Arithmetic: if every counter adds its inputs, the tree's last two rows add up to the circuit's count.
2. SAT: every counter module in the Verilog adds its inputs.
3. SAT: with the counters' outputs as free variables, every counter input in the Verilog is the comparison, gate or
   counter output that the tree specifies.
4. SAT: with the same free variables, the score is the output table's entry at the sum of the last two rows.
5. SAT: any argmax is the index of the first maximum of the Verilog's scores.

With several sums, each has its own tree. The reference of a later layer reads the reference codes of the one before.
Registers are treated as wires; simulation checks the timing.
The lowering is not trusted: a wrong tree fails the proof.
"""

import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import batched, islice
from pathlib import Path

import numpy as np

from tymbal.circuit import UNUSED, Circuit, load
from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError, require
from tymbal.hardware.design import CIRCUIT_FILE, HardwareDesign, load_design
from tymbal.hardware.lower import (
    LoweredSum,
    compute_score_format,
    count_argmax_bits,
    count_code_bits,
    get_implemented_table,
    list_summed_bits,
    lower_circuit,
)
from tymbal.hardware.netlist.compressor import CompressorTree
from tymbal.hardware.netlist.graph import CounterShape
from tymbal.hardware.ports import get_pipeline_name, list_design_ports
from tymbal.hardware.settings import FirmwareOptions
from tymbal.hardware.yosys import FLATTEN_COMMANDS, NetlistCell, locate_pyosys_file, parse_cell, start_yosys

_LOGIC_CHECK, _COUNTER_CHECK, _SCORE_CHECK, _ARGMAX_CHECK = "counters' inputs", "counters' outputs", "score", "argmax"
_CHECKS_BY_COMPONENT = {
    "encoder": (_LOGIC_CHECK,),
    "gates": (_LOGIC_CHECK,),
    "counters": (_COUNTER_CHECK,),
    "final adder": (_SCORE_CHECK,),
    "output table": (_SCORE_CHECK,),
}
COMPONENTS = tuple(_CHECKS_BY_COMPONENT)
"""The components that every circuit's design has."""
_FALSE_NET, _TRUE_NET = "$false", "$true"
_AND_ROWS, _OR_ROWS, _XOR_ROWS = [3], [1, 2, 3], [1, 2]
_SOLVER_RESULTS = {"UNSATISFIABLE": True, "SATISFIABLE": False, "UNDECIDED": None}
_REGISTER_AS_WIRE = (
    "read_verilog <<END\nmodule \\$dff (CLK, D, Q); parameter WIDTH = 1, CLK_POLARITY = 1;"
    " input CLK; input [WIDTH-1:0] D; output [WIDTH-1:0] Q; assign Q = D; endmodule\nEND"
)


def list_components(options: FirmwareOptions) -> dict[str, tuple[str, ...]]:
    """List the provable components of a design with `options`, each with the checks that prove it."""
    components: dict[str, tuple[str, ...]] = dict(_CHECKS_BY_COMPONENT)
    if options.input_mask:
        components["input mask"] = (_LOGIC_CHECK, _SCORE_CHECK)
    if options.argmax:
        components["argmax"] = (_ARGMAX_CHECK,)
    return components


class _Miter:
    """The reference logic as BLIF, with one output for each net on which it could differ from the RTL."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.free_nets: list[str] = []
        self.outputs_by_check: dict[str, list[str]] = {}

    def add_minterms(self, inputs: Sequence[str], rows: Sequence[int]) -> str:
        """Return a net that is 1 where the binary value of `inputs`, lowest bit first, is one of `rows`."""
        if len(rows) in (0, 1 << len(inputs)):
            return _TRUE_NET if len(rows) else _FALSE_NET
        net = f"reference{len(self.lines)}"
        cubes = "".join(f"{row:0{len(inputs)}b} 1\n" for row in rows)
        self.lines.append(f".names {' '.join(reversed(inputs))} {net}\n{cubes}")
        return net

    def add_function(self, inputs: Sequence[str], function: Callable[[int], int]) -> str:
        """Return a net that is 1 where `function` of the binary value of `inputs` is non-zero."""
        return self.add_minterms(inputs, [row for row in range(1 << len(inputs)) if function(row)])

    def add_equality(self, check: str, left: str, right: str) -> None:
        """Add to `check` the condition that the nets `left` and `right` are equal."""
        self.outputs_by_check.setdefault(check, []).append(self.add_minterms([left, right], _XOR_ROWS))


def _iterate_counters(tree: CompressorTree) -> Iterator[tuple[CounterShape, int, tuple[int, ...]]]:
    """Yield the shape, column and input bits of each counter in `tree`."""
    for group in tree.groups:
        for inputs in batched(group.inputs, group.shape.input_count):
            yield group.shape, group.column, inputs


def _is_valid_tree(tree: CompressorTree, columns: list[int], width: int) -> bool:
    """Return whether `tree` uses each bit once, in its entry of `columns`, and drops no carry below `width` bits."""
    unused_bits = dict(enumerate(columns))
    next_index = len(columns)
    for shape, column, inputs in _iterate_counters(tree):
        expected_columns = [column] * shape.low_count + [column + 1] * shape.high_count
        max_sum = shape.low_count + 2 * shape.high_count
        drops_carry = max_sum >= 1 << shape.output_count and column + shape.output_count < width
        if drops_carry or [unused_bits.pop(bit, None) for bit in inputs] != expected_columns:
            return False
        unused_bits |= {next_index + bit: column + bit for bit in range(shape.output_count)}
        next_index += shape.output_count
    final_bits = sorted((bit, column) for column, bits in enumerate(tree.final_columns) for bit in bits)
    return (
        final_bits == sorted(unused_bits.items())
        and len(tree.final_columns) == width
        and all(len(bits) <= 2 for bits in tree.final_columns)
    )


def _add_reference_logic(miter: _Miter, circuit: Circuit, input_nets: list[str]) -> list[str]:
    """Add the comparisons and gates of the layer `circuit` on `input_nets` to `miter`, and return each node's net."""
    node_nets = []
    comparisons = np.column_stack([circuit.compare_input, circuit.compare_threshold, circuit.compare_widths])
    for input_index, threshold, width in comparisons.tolist():
        net = _TRUE_NET
        for bit in range(width):
            input_net = input_nets[input_index * circuit.input_bits + bit]
            net = miter.add_minterms([net, input_net], _AND_ROWS if threshold >> bit & 1 else _OR_ROWS)
        node_nets.append(_FALSE_NET if threshold >> width else net)
    for sources, table in zip(circuit.gate_inputs.tolist(), circuit.gate_table.tolist(), strict=True):
        nets = [node_nets[source] for source in sources if source != UNUSED]
        node_nets.append(miter.add_minterms(nets, [row for row in range(1 << len(nets)) if table >> row & 1]))
    return node_nets


def _add_reference_conversions(miter: _Miter, circuit: Circuit, port_nets: list[str]) -> list[str]:
    """Add the shift, offset and saturation of each input format of `circuit` on `port_nets`, and return their nets."""
    remaining_nets = iter(port_nets)
    input_nets = []
    for input_format, (shift, offset) in zip(circuit.port_formats, circuit.list_input_conversions(), strict=True):
        code = list(islice(remaining_nets, input_format.bits))
        width = max(input_format.bits - shift, offset.bit_length(), circuit.input_bits) + 2
        sign = code[-1] if input_format.signed else _FALSE_NET
        columns = [
            [_FALSE_NET if bit + shift < 0 else code[bit + shift] if bit + shift < len(code) else sign]
            + [_TRUE_NET] * (-offset >> bit & 1)
            for bit in range(width)
        ]
        *difference, is_negative = _add_reference_adder(miter, columns)
        is_overflow = _add_reference_or(miter, difference[circuit.input_bits :])
        input_nets += [
            miter.add_minterms([net, is_overflow, is_negative], _OR_ROWS) for net in difference[: circuit.input_bits]
        ]
    return input_nets


def _add_reference_adder(miter: _Miter, columns: list[list[str]]) -> list[str]:
    """Add a ripple-carry adder of `columns`, of at most two nets each, to `miter`, and return the sum's nets."""
    sum_nets = []
    carry = _FALSE_NET
    for nets in columns:
        sum_nets.append(miter.add_function([*nets, carry], lambda row: row.bit_count() & 1))
        carry = miter.add_function([*nets, carry], lambda row: row.bit_count() >> 1)
    return sum_nets


def _add_reference_or(miter: _Miter, nets: list[str]) -> str:
    """Add the OR of `nets` to `miter`, and return its net."""
    return reduce(lambda left, right: miter.add_minterms([left, right], _OR_ROWS), nets, _FALSE_NET)


def _add_reference_mask(miter: _Miter, circuit: Circuit, input_nets: list[str]) -> list[str]:
    """Return the nets of the inputs of `circuit`: `input_nets`, or the masked value where the port input_mask is 1."""
    masked_bits = (circuit.masked_counts[:, None] >> np.arange(circuit.input_bits) & 1).ravel()
    mask_nets = _list_bus_nets("input_mask", circuit.input_count)
    return [
        miter.add_minterms([net, mask_nets[index // circuit.input_bits]], _OR_ROWS if masked_bits[index] else [1])
        for index, net in enumerate(input_nets)
    ]


def _add_reference_argmax(miter: _Miter, circuit: Circuit, score_nets: list[str]) -> list[str]:
    """Add a linear search for the first maximum in `score_nets` of `circuit` to `miter`, and return its index."""
    score_format = compute_score_format(circuit)
    index_bits = count_argmax_bits(circuit)
    first_word, *other_words = batched(score_nets, score_format.bits)
    best_nets = [*first_word, *[_FALSE_NET] * index_bits]
    for index, word in enumerate(other_words, 1):
        is_greater = _FALSE_NET
        for bit, net in enumerate(word):
            # The most significant differing bit determines the order, which is reversed for the sign bit.
            deciding_rows = [2, 6] if score_format.signed and bit == len(word) - 1 else [1, 5]
            is_greater = miter.add_minterms([net, best_nets[bit], is_greater], [*deciding_rows, 4, 7])
        candidate = [*word, *(_TRUE_NET if index >> bit & 1 else _FALSE_NET for bit in range(index_bits))]
        best_nets = [
            miter.add_minterms([*pair, is_greater], [1, 3, 6, 7]) for pair in zip(best_nets, candidate, strict=True)
        ]
    return best_nets[score_format.bits :]


def _add_reference_code(miter: _Miter, address: list[str], table: Array, bit_count: int) -> list[str]:
    """Add `table[address]`, which saturates at the last entry, to `miter`, and return its `bit_count` nets."""
    table = table[: 1 << len(address)]
    address_width = (len(table) - 1).bit_length()
    overflow = _add_reference_or(miter, address[address_width:])
    codes = table[np.minimum(np.arange(2 << address_width), len(table) - 1)].astype(np.int64)
    return [
        miter.add_minterms([*address[:address_width], overflow], np.flatnonzero(codes >> bit & 1).tolist())
        for bit in range(bit_count)
    ]


def _list_bus_nets(name: str, bit_count: int) -> list[str]:
    """List the BLIF net names of the bus `name`, lowest bit first."""
    return [name] if bit_count == 1 else [f"{name}[{bit}]" for bit in range(bit_count)]


def _parse_blif(text: str) -> tuple[dict[str, list[str]], dict[int, NetlistCell]]:
    """Parse Yosys's BLIF `text` into the gate lines of each module, and the counter cells by first node."""
    modules: dict[str, list[str]] = {}
    counters = {}
    module_lines: list[str] = []
    for line in text.splitlines():
        if line.startswith(".model"):
            module_lines = modules[line.split()[1]] = []
        elif line.startswith(".subckt"):
            cell = parse_cell(line)
        elif line.startswith(".cname"):
            # An instance's name ends in its first node. A name that is repeated, or has no number, matches no node.
            node = int(re.findall(r"\d*$", line)[0] or -1)
            counters[-1 if node in counters else node] = cell
        elif not line.startswith((".outputs", ".end", "#")):
            module_lines.append(line)
    return modules, counters


def _add_reference_tree(
    miter: _Miter, lowered_sum: LoweredSum, summed_nets: list[str], top: str, counters: dict[int, NetlistCell]
) -> list[list[str]]:
    """Add the counter input checks of `lowered_sum` on `summed_nets` to `miter`. Return its last two rows' nets.

    The cells of the design `top` that match are removed from `counters`.
    """
    bit_nets = list(summed_nets)
    for shape, _, inputs in _iterate_counters(lowered_sum.tree):
        node = lowered_sum.first_node + len(bit_nets) - len(summed_nets)
        output_pins = _list_bus_nets("y", shape.output_count)
        # A counter on which no score depends is absent from the Verilog. Its outputs are free here too.
        output_nets = [f"absent{node}.{pin}" for pin in output_pins]
        if node in counters and counters[node].type == f"{top}_{shape.name}":
            pins = counters.pop(node).pins
            output_nets = [pins[pin] for pin in output_pins]
            for pin, bit in zip(_list_bus_nets("a", shape.input_count), inputs, strict=True):
                miter.add_equality(_LOGIC_CHECK, pins[pin], bit_nets[bit])
        miter.free_nets += output_nets
        bit_nets += output_nets
    return [[bit_nets[bit] for bit in bits] for bits in lowered_sum.tree.final_columns]


def _build_design_miter(circuit: Circuit, design: HardwareDesign, counters: dict[int, NetlistCell]) -> _Miter | None:
    """Build the miter of `circuit` and `design`, or return None if `counters` do not form valid compressor trees."""
    miter = _Miter()
    unmatched_counters = dict(counters)
    nets = _list_bus_nets("x", circuit.port_bits)
    if circuit.input_formats:
        nets = _add_reference_conversions(miter, circuit, nets)
    if design.options.input_mask:
        nets = _add_reference_mask(miter, circuit, nets)
    for layer, sums in zip(circuit.layers, lower_circuit(circuit, design.options).sums, strict=True):
        node_nets = _add_reference_logic(miter, layer, nets)
        nets = []
        for sum_index, lowered_sum in enumerate(sums):
            summed_nodes, columns, width = list_summed_bits(layer, sum_index)
            if not _is_valid_tree(lowered_sum.tree, columns.tolist(), width):
                return None
            summed_nets = [node_nets[node] for node in summed_nodes]
            final_columns = _add_reference_tree(miter, lowered_sum, summed_nets, design.top, unmatched_counters)
            address = _add_reference_adder(miter, final_columns)[layer.sum_shift :]
            nets += _add_reference_code(
                miter, address, get_implemented_table(circuit, layer), count_code_bits(circuit, layer)
            )
    score_nets = _list_bus_nets("score", len(nets))
    for net, reference in zip(score_nets, nets, strict=True):
        miter.add_equality(_SCORE_CHECK, net, reference)
    if design.options.argmax:
        index_nets = _add_reference_argmax(miter, circuit, score_nets)
        for net, reference in zip(_list_bus_nets("argmax", len(index_nets)), index_nets, strict=True):
            miter.add_equality(_ARGMAX_CHECK, net, reference)
    return None if unmatched_counters else miter


def _build_counter_miter(module_name: str) -> _Miter:
    """Build the miter that checks the sum of the counter `module_name`, whose suffix encodes its shape."""
    low_count, high_count, output_count = (int(module_name.split("_")[index]) for index in (-4, -3, -1))
    miter = _Miter()
    inputs = _list_bus_nets("a", low_count + high_count)
    sums = [
        sum((row >> pin & 1) << (pin >= low_count) for pin in range(len(inputs))) for row in range(1 << len(inputs))
    ]
    for bit, net in enumerate(_list_bus_nets("y", output_count)):
        reference = miter.add_minterms(inputs, [row for row, total in enumerate(sums) if total >> bit & 1])
        miter.add_equality(_COUNTER_CHECK, net, reference)
    return miter


def _solve_miter(
    work_directory: Path, rtl_lines: list[str], miter: _Miter, check: str, timeout_s: float
) -> bool | None:
    """Return whether `check` holds for every input, or None after `timeout_s`. The solver is Yosys's ABC."""
    if check not in miter.outputs_by_check:
        return True
    outputs = " ".join(miter.outputs_by_check[check])
    header = [".model miter", f".outputs {outputs}", *(f".inputs {net}" for net in miter.free_nets)]
    (work_directory / "miter.blif").write_text("\n".join([*header, *rtl_lines, *miter.lines, ".end\n"]))
    command = [str(locate_pyosys_file("yosys-abc")), "-s", "-q", "read_blif miter.blif; strash; orpos; iprove"]
    try:
        output = subprocess.run(command, cwd=work_directory, capture_output=True, text=True, timeout=timeout_s).stdout
    except subprocess.TimeoutExpired:
        return None
    for word in output.split():
        if word in _SOLVER_RESULTS:
            return _SOLVER_RESULTS[word]
    raise TymbalError(f"the SAT solver stopped without a result: {output.strip()[-200:]}")


def prove_design(directory: str | Path, timeout_s: float = 60) -> tuple[str, ...]:
    """Prove the design in `directory`, and return the components whose solver runs each finish within `timeout_s`.

    A counterexample raises `TymbalError`.
    """
    directory = Path(directory)
    design = load_design(directory)
    circuit = load(directory / CIRCUIT_FILE)
    require(
        (design.inputs, design.outputs) == list_design_ports(circuit, design.options),
        f"{directory / CIRCUIT_FILE}: is not the circuit of this design. Export to a new directory.",
    )
    pipeline = get_pipeline_name(design.top, design.options)
    # The proof covers the pipeline while it advances. Simulation checks the stalls.
    tie_enable = f"cd {pipeline}; delete -input w:enable; connect -nounset -set enable 1'1; opt_expr; cd"
    commands = (
        "design -stash rtl",
        _REGISTER_AS_WIRE,
        "design -stash wires; design -load rtl",
        f"hierarchy -check -top {pipeline}",
        "proc",
        tie_enable if design.options.is_stream else "",
        "techmap -map %wires; techmap",
        FLATTEN_COMMANDS[0],
        f"setattr -mod -set keep_hierarchy 1 {design.top}_count_*",
        FLATTEN_COMMANDS[1],
        "write_blif -cname rtl.blif",
    )
    with start_yosys(directory, design, commands) as wait_for_yosys:
        work_directory = wait_for_yosys()
        modules, counters = _parse_blif((work_directory / "rtl.blif").read_text())
        miter = _build_design_miter(circuit, design, counters)
        if miter is None:
            raise TymbalError(
                f"{directory}: the RTL's counters do not add up to the model's count. No cost is reported."
            )
        results = {
            check: {_solve_miter(work_directory, modules[pipeline], miter, check, timeout_s)}
            for check in (_LOGIC_CHECK, _SCORE_CHECK, _ARGMAX_CHECK)
        }
        results[_COUNTER_CHECK] = {
            _solve_miter(work_directory, modules[name], _build_counter_miter(name), _COUNTER_CHECK, timeout_s)
            for name in sorted({cell.type for cell in counters.values()})
        }
    for check, outcomes in results.items():
        if False in outcomes:
            raise TymbalError(
                f"{directory}: the RTL differs from the model: the proof found a counterexample at the {check}. "
                "No cost is reported."
            )
    # Bits that pass through no counter go to the final adder, so the encoder and the gates depend on both checks.
    results[_LOGIC_CHECK] |= results[_SCORE_CHECK]
    if circuit.next_layer:
        # The adders and tables of the hidden layers are checked at the next layer's counters.
        results[_SCORE_CHECK] |= results[_LOGIC_CHECK]
    return tuple(
        component
        for component, checks in list_components(design.options).items()
        if all(None not in results[check] for check in checks)
    )
