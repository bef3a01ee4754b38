"""Lowers a circuit to a netlist, and counts its LUTs without a synthesis run."""

from dataclasses import dataclass
from itertools import batched

import numpy as np

from tymbal.circuit import MAX_FAN_IN, UNUSED, Circuit
from tymbal.circuit.formats import FixedPointFormat
from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.hardware.netlist.arithmetic import (
    MUX_TABLE,
    OR_TABLE,
    build_adder,
    build_argmax,
    build_comparator,
    build_lookup_table,
)
from tymbal.hardware.netlist.compressor import CompressorTree, plan_compressor_tree
from tymbal.hardware.netlist.encoder import lower_comparisons, lower_formatted_comparisons
from tymbal.hardware.netlist.graph import FIRST_INPUT, GATE, ZERO, Netlist, NetlistBuilder, NodeArray, NodeRole
from tymbal.hardware.netlist.mapping import map_to_luts
from tymbal.hardware.netlist.pipeline import count_stages
from tymbal.hardware.settings import DEFAULT_OPTIONS, DEFAULT_TARGET, FirmwareOptions, FpgaTarget

_AND_NOT_TABLE = 0b0010


@dataclass(frozen=True, eq=False)
class LoweredSum:
    """The structure of one sum in a netlist."""

    tree: CompressorTree
    """Its first bits are those of `list_summed_bits`, and its other bits are the nodes from `first_node` on."""
    first_node: int


@dataclass(frozen=True, eq=False)
class LoweredCircuit:
    """A circuit's netlist, whose outputs are the scores and then any argmax, with the sums of each layer."""

    netlist: Netlist
    sums: list[list[LoweredSum]]


@dataclass(frozen=True)
class ResourceEstimate:
    """The size of the netlist as the RTL fixes it. Yosys can only remove LUTs that are redundant."""

    lut: int
    levels: int
    latency_cycles: int
    parts: dict[str, int]
    """LUTs of the `logic` (comparisons and gates), the `sum` and the output `table`, and of any `argmax`."""


def compute_score_format(circuit: Circuit) -> FixedPointFormat:
    """Return the output format of `circuit`, or else the narrowest that holds every code in its last output table."""
    table = circuit.layers[-1].output_table
    return circuit.output_format or FixedPointFormat.fit(int(table.min()), int(table.max()), circuit.fraction_bits)


def count_code_bits(circuit: Circuit, layer: Circuit) -> int:
    """Return the width of each code of `layer` in `circuit`: that of the next layer's inputs, or that of the scores."""
    return layer.next_layer.input_bits if layer.next_layer else compute_score_format(circuit).bits


def count_argmax_bits(circuit: Circuit) -> int:
    """Return the width of an index of the outputs of `circuit`."""
    return (circuit.output_count - 1).bit_length()


def get_implemented_table(circuit: Circuit, layer: Circuit) -> Array:
    """Return the entries of the output table of `layer` that the firmware of `circuit` holds.

    With a single sum, the table is truncated at the maximum count. Otherwise it is returned in full: it is often the
    identity, which needs logic only if it is truncated.
    """
    return layer.output_table[: (layer.max_count >> layer.sum_shift) + 1 if circuit.has_single_sum else None]


def list_summed_bits(layer: Circuit, sum_index: int) -> tuple[Array, Array, int]:
    """Return the node and the binary column of each set weight bit of sum `sum_index` in `layer`, and its bit width."""
    term_nodes, term_weights = layer.select_terms(sum_index)
    nodes, indices = np.unique(term_nodes, return_inverse=True)
    weights = np.zeros(len(nodes), np.int64)
    np.add.at(weights, indices, term_weights)
    width = int(weights.sum()).bit_length()
    rows, columns = np.nonzero(weights[:, None] >> np.arange(width) & 1)
    return nodes[rows].astype(np.intp), columns, width


def _lower_logic(builder: NetlistBuilder, layer: Circuit, input_nodes: NodeArray, mask_nodes: NodeArray) -> NodeArray:
    """Add the comparisons and gates of `layer` on `input_nodes` to `builder`, and return the node of each.

    `mask_nodes` has one node per input, or none. The mask acts on the comparisons, which are fewer than the input bits.
    """
    builder.set_role(NodeRole.COMPARE)
    lower_encoder = lower_formatted_comparisons if layer.input_formats else lower_comparisons
    comparison_nodes = lower_encoder(builder, layer, input_nodes)
    if len(mask_nodes):
        fanin = np.full((layer.comparison_count, MAX_FAN_IN), UNUSED, np.int32)
        fanin[:, :2] = np.column_stack([comparison_nodes, mask_nodes[layer.compare_input]])
        comparison_nodes = builder.node_count + np.arange(layer.comparison_count, dtype=np.int32)
        tables = np.where(layer.compare_counts(layer.masked_counts), OR_TABLE, _AND_NOT_TABLE)
        builder.append_gates(fanin, tables.astype(np.uint64))
    builder.set_role(NodeRole.GATE)
    gate_nodes = builder.node_count + np.arange(layer.gate_count)
    # The last entry maps UNUSED, which is -1, to itself.
    nodes = np.concatenate([comparison_nodes, gate_nodes, [UNUSED]]).astype(np.int32)
    builder.append_gates(nodes[layer.gate_inputs], layer.gate_table)
    return nodes


def _lower_sum(builder: NetlistBuilder, tree: CompressorTree, summed_nodes: NodeArray) -> list[int]:
    """Add the counters of `tree` on `summed_nodes` and the final adder to `builder`, and return the count's nodes."""
    builder.set_role(NodeRole.SUM)
    pin_count = sum(group.output_count for group in tree.groups)
    bit_nodes = np.concatenate([summed_nodes, builder.node_count + np.arange(pin_count, dtype=np.int32)])
    for group in tree.groups:
        builder.append_counters(group.shape, bit_nodes[group.inputs].reshape(-1, group.shape.input_count))
    left, right = (
        [int(bit_nodes[bits[row]]) if row < len(bits) else ZERO for bits in tree.final_columns] for row in (0, 1)
    )
    return build_adder(builder, left, right)


def _lower_output_table(builder: NetlistBuilder, table: Array, address: list[int], bit_count: int) -> list[int]:
    """Add the logic for `table[address]`, saturated at the last entry, and return its `bit_count` nodes."""
    builder.set_role(NodeRole.TABLE)
    last_index = min(int(np.flatnonzero(np.diff(table)).max(initial=-1)) + 1, (1 << len(address)) - 1)
    address_width = last_index.bit_length()
    overflow = build_comparator(builder, address[address_width:], 1)
    codes = table[np.minimum(np.arange(1 << address_width), last_index)].astype(np.int64)
    word = build_lookup_table(builder, address[:address_width], codes, bit_count)
    return [builder.add_gate([node, int(codes[-1]) >> bit & 1, overflow], MUX_TABLE) for bit, node in enumerate(word)]


def lower_circuit(circuit: Circuit, options: FirmwareOptions = DEFAULT_OPTIONS) -> LoweredCircuit:
    """Lower all of `circuit` to a netlist, from the raw inputs to the scores, with the mask and argmax of `options`."""
    require(
        circuit.output_count > 1 or not options.argmax,
        "--argmax needs several outputs, and the circuit has one. Omit --argmax.",
    )
    data_bits = circuit.port_bits
    builder = NetlistBuilder(data_bits, circuit.input_count * options.input_mask)
    words: Array
    words, mask_nodes = np.split(np.arange(FIRST_INPUT, builder.node_count, dtype=np.int32), [data_bits])
    sums: list[list[LoweredSum]] = []
    for layer in circuit.layers:
        nodes = _lower_logic(builder, layer, words.ravel(), mask_nodes if layer is circuit else mask_nodes[:0])
        logic_mapping = map_to_luts(builder.build_netlist(nodes[layer.sum_nodes]))
        builder.freeze_mapping(logic_mapping.support)
        table = get_implemented_table(circuit, layer)
        words = np.empty((layer.sum_count, count_code_bits(circuit, layer)), np.int32)
        sums.append([])
        for sum_index in range(layer.sum_count):
            layer_nodes, columns, width = list_summed_bits(layer, sum_index)
            tree = plan_compressor_tree(columns, logic_mapping.level[nodes[layer_nodes]], width)
            sums[-1].append(LoweredSum(tree, builder.node_count))
            count_bits = _lower_sum(builder, tree, nodes[layer_nodes])
            words[sum_index] = _lower_output_table(builder, table, count_bits[layer.sum_shift :], words.shape[1])
    outputs = words.ravel().tolist()
    if options.argmax:
        builder.set_role(NodeRole.ARGMAX)
        score_format = compute_score_format(circuit)
        outputs += build_argmax(builder, list(batched(outputs, score_format.bits)), score_format.signed)
    return LoweredCircuit(builder.build_netlist(outputs), sums)


def estimate(
    circuit: Circuit, target: FpgaTarget = DEFAULT_TARGET, options: FirmwareOptions = DEFAULT_OPTIONS
) -> ResourceEstimate:
    """Estimate the six-input LUTs, logic levels and latency in cycles of the firmware of `circuit` for `target`.

    The mask and the argmax of `options` are included, but not the AXI4-Stream buffer.
    """
    lowered_circuit = lower_circuit(circuit, options)
    mapping = map_to_luts(lowered_circuit.netlist)
    is_lut = mapping.is_mapped & (lowered_circuit.netlist.kind == GATE)
    for shape, first_pins in lowered_circuit.netlist.counters.items():
        pins = first_pins[:, None] + np.arange(shape.output_count)
        is_lut[pins] = mapping.is_mapped[pins].any(axis=1, keepdims=True)
    lut_counts = np.bincount(lowered_circuit.netlist.role[is_lut], minlength=max(NodeRole)).tolist()
    parts = {
        "logic": lut_counts[NodeRole.COMPARE] + lut_counts[NodeRole.GATE],
        "sum": lut_counts[NodeRole.SUM],
        "table": lut_counts[NodeRole.TABLE],
    }
    if options.argmax:
        parts["argmax"] = lut_counts[NodeRole.ARGMAX]
    level_count = int(mapping.level.max())
    return ResourceEstimate(sum(lut_counts), level_count, count_stages(level_count, target.levels_per_stage), parts)
