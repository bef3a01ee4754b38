"""Lowers a circuit's comparisons. Each distinct threshold is built once, and copied to the inputs that use it."""

import numpy as np

from tymbal.circuit import MAX_FAN_IN, UNUSED, Circuit
from tymbal.circuit.inputs import MAX_INPUT_BITS
from tymbal.core.arrays import Array
from tymbal.hardware.netlist.arithmetic import NOT_TABLE, build_adder, build_comparator
from tymbal.hardware.netlist.graph import FIRST_INPUT, GATE, ONE, ZERO, NetlistBuilder, NodeArray

_WIDTH_RADIX = MAX_INPUT_BITS + 1
_SATURATION_TABLE = 0b11111000
"""The truth table, over the inputs (a, b, c), of `a and b or c`."""


def lower_comparisons(builder: NetlistBuilder, circuit: Circuit, input_nodes: NodeArray) -> NodeArray:
    """Add the comparisons of `circuit` to `builder`, and return their nodes. Comparisons of an input share gates.

    `input_nodes` holds the bits of each input in turn.
    """
    input_nodes = input_nodes.reshape(circuit.input_count, circuit.input_bits)
    template_builder = NetlistBuilder(circuit.input_bits)
    word = range(FIRST_INPUT, FIRST_INPUT + circuit.input_bits)
    variants, variant_indices = np.unique(
        circuit.compare_threshold * _WIDTH_RADIX + circuit.compare_widths, return_inverse=True
    )
    template = template_builder.build_netlist(
        [
            build_comparator(template_builder, word[: variant % _WIDTH_RADIX], variant // _WIDTH_RADIX)
            for variant in variants.tolist()
        ]
    )
    compared_inputs = circuit.compare_input.astype(np.int64)
    root_nodes = template.outputs[variant_indices]

    # A copy's key is `input * template_size + gate`, so sorted keys are in topological order.
    template_size = template_builder.node_count
    keys = np.empty(0, np.int64)
    inputs, nodes = compared_inputs, root_nodes
    while (is_gate := (nodes != UNUSED) & (template.kind[nodes] == GATE)).any():
        keys = np.union1d(keys, inputs[is_gate] * template_size + nodes[is_gate])
        inputs, nodes = inputs[is_gate].repeat(MAX_FAN_IN), template.fanin[nodes[is_gate]].ravel()
    first_copy = builder.node_count

    def find_copies(inputs: Array, nodes: Array) -> NodeArray:
        """Return the netlist node of each of the template's `nodes`, in the copy for its entry of `inputs`."""
        gate_copies = first_copy + keys.searchsorted(inputs * template_size + nodes)
        copies = np.where(nodes < word.stop, input_nodes[inputs, (nodes - FIRST_INPUT) % len(word)], gate_copies)
        return np.where(nodes < FIRST_INPUT, nodes, copies).astype(np.int32)

    inputs, gates = np.divmod(keys, template_size)
    builder.append_gates(find_copies(inputs[:, None], template.fanin[gates]), template.table[gates])
    return find_copies(compared_inputs, root_nodes)


def _shift_to_unsigned(builder: NetlistBuilder, code: list[int], signed: bool, shift: int) -> tuple[list[int], int]:
    """Return the unsigned word of `(code >> shift) + bias`, and `bias`, which is 0 unless `code` is `signed`."""
    sign = code[-1] if signed else ZERO
    word = ([ZERO] * -shift + code)[max(shift, 0) :] or [sign]
    if not signed:
        return word, 0
    return [*word[:-1], builder.add_gate([sign], NOT_TABLE)], 1 << len(word) - 1


def _build_saturated_difference(builder: NetlistBuilder, word: list[int], offset: int, bit_count: int) -> list[int]:
    """Add the logic for `word - offset`, saturated to `bit_count` unsigned bits, to `builder`, and return its word."""
    low_bits = (word + [ZERO] * bit_count)[:bit_count]
    difference = build_adder(builder, low_bits, [-offset >> bit & 1 for bit in range(bit_count)])
    is_non_negative = build_comparator(builder, word, offset)
    is_overflow = build_comparator(builder, word, offset + (1 << bit_count))
    return [builder.add_gate([node, is_non_negative, is_overflow], _SATURATION_TABLE) for node in difference]


def lower_formatted_comparisons(builder: NetlistBuilder, circuit: Circuit, input_nodes: NodeArray) -> NodeArray:
    """Add the comparisons of `circuit` on the `input_nodes` of its input formats to `builder`, and return their nodes.

    A full-width comparison adds the offset to its threshold. Only a comparison of low bits needs a subtractor.
    """
    codes = np.split(input_nodes, np.cumsum([input_format.bits for input_format in circuit.port_formats])[:-1])
    words, offsets = [], []
    for code, input_format, (shift, offset) in zip(
        codes, circuit.port_formats, circuit.list_input_conversions(), strict=True
    ):
        word, bias = _shift_to_unsigned(builder, code.tolist(), input_format.signed, shift)
        words.append(word)
        offsets.append(offset + bias)
    is_narrow = circuit.compare_widths < circuit.input_bits
    differences = {
        index: _build_saturated_difference(builder, words[index], offsets[index], circuit.input_bits)
        for index in np.unique(circuit.compare_input[is_narrow]).tolist()
    }
    nodes = []
    comparisons = np.column_stack([circuit.compare_input, circuit.compare_threshold, circuit.compare_widths])
    for index, threshold, width in comparisons.tolist():
        if width < circuit.input_bits:
            nodes.append(build_comparator(builder, differences[index][:width], threshold))
        elif 0 < threshold < 1 << width:
            nodes.append(build_comparator(builder, words[index], threshold + offsets[index]))
        else:
            nodes.append(ZERO if threshold else ONE)
    return np.array(nodes, np.int32)
