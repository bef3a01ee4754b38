"""Simplification of a circuit to a smaller one that gives the same code for every input."""

from dataclasses import replace

import numpy as np

from tymbal.circuit.form import Circuit
from tymbal.circuit.structure import MAX_FAN_IN, UNUSED
from tymbal.core.arrays import Array

_ROWS_WITH_PIN_CLEAR = [sum(1 << row for row in range(64) if not row >> pin & 1) for pin in range(MAX_FAN_IN)]
_ALL_ROWS_BY_FAN_IN = np.array([2 ** (2**fan_in) - 1 for fan_in in range(MAX_FAN_IN + 1)], np.uint64)
_NOT_TABLE, _TRUE_TABLE = 0b01, 0b1


def _invert_gates(is_inverted: Array, gate_inputs: Array, tables: Array) -> Array:
    """Return `tables` with the nodes in the mask `is_inverted` inverted, and their readers adjusted to compensate."""
    is_used = gate_inputs != UNUSED
    for pin, row_mask in enumerate(_ROWS_WITH_PIN_CLEAR):
        swapped_tables = ((tables & row_mask) << 2**pin) | ((tables >> 2**pin) & row_mask)
        tables = np.where(is_used[:, pin] & is_inverted[gate_inputs[:, pin]], swapped_tables, tables)
    first_gate = len(is_inverted) - len(tables)
    return np.where(is_inverted[first_gate:], tables ^ _ALL_ROWS_BY_FAN_IN[is_used.sum(axis=1)], tables)


def simplify(circuit: Circuit) -> Circuit:
    """Remove constants, buffers, inverters, duplicates and dead logic from `circuit`, in linear time.

    Each node is then in each sum at most once. The only gates with fewer than two inputs are inverters of summed
    comparisons or of gates that sums need in both polarities, and one constant for offsets outside the table.
    """
    # With several sums or layers the table is often the identity, which needs no logic unless shifted or truncated.
    return _simplify_layers(circuit, adjust_table=circuit.has_single_sum)


def _simplify_layers(circuit: Circuit, adjust_table: bool) -> Circuit:
    """Simplify each layer of `circuit`. With `adjust_table`, the output table absorbs the constant term."""
    from tymbal.circuit.folding import FALSE, fold_gates, mark_live_nodes

    first_gate = circuit.comparison_count
    thresholds = circuit.compare_threshold
    keys = circuit.compare_input.astype(np.int64) << 32 | circuit.compare_widths << 24 | thresholds
    _, first_indices, key_indices = np.unique(keys, return_index=True, return_inverse=True)
    literals = np.empty(circuit.node_count, np.int64)
    literals[:first_gate] = np.select(
        [thresholds == 0, thresholds >= 2**circuit.compare_widths], [FALSE ^ 1, FALSE], 2 * first_indices[key_indices]
    )
    gate_inputs = np.full((circuit.gate_count, MAX_FAN_IN), UNUSED, np.int64)
    tables = np.zeros(circuit.gate_count, np.uint64)
    fold_gates(literals, circuit.gate_inputs, circuit.gate_table.view(np.int64), gate_inputs, tables.view(np.int64))

    # Node -1 is the constant. A node and its inverse together always add the smaller of their weights.
    term_literals = literals[circuit.sum_nodes] - FALSE
    term_keys, term_indices = np.unique(
        circuit.term_sums.astype(np.int64) << 32 | term_literals >> 1, return_inverse=True
    )
    sum_indices, nodes = term_keys >> 32, term_keys % 2**32 - 1
    direct_weights, inverse_weights = literal_weights = np.zeros((2, len(term_keys)), np.int64)
    np.add.at(literal_weights, (term_literals & 1, term_indices), circuit.sum_weights)
    constants = np.zeros(circuit.sum_count, np.int64)
    np.add.at(constants, sum_indices, np.where(nodes < 0, inverse_weights, literal_weights.min(axis=0)))
    table_offset = int(constants[0]) >> circuit.sum_shift if adjust_table else 0
    constants -= table_offset << circuit.sum_shift
    is_summed = (nodes >= 0) & (direct_weights != inverse_weights)
    sum_indices, nodes = sum_indices[is_summed], nodes[is_summed]
    signed_weights = (direct_weights - inverse_weights)[is_summed]

    is_live = np.zeros(circuit.node_count, bool)
    is_live[nodes] = True
    is_inverted = is_live & (np.arange(circuit.node_count) >= first_gate)
    is_inverted[nodes[signed_weights > 0]] = False
    tables = _invert_gates(is_inverted, gate_inputs, tables)

    mark_live_nodes(is_live, gate_inputs)
    new_indices = np.append(np.cumsum(is_live) - 1, UNUSED)
    sum_nodes = new_indices[nodes]
    needs_inverter = (signed_weights < 0) & ~is_inverted[nodes]
    inverter_inputs, inverter_indices = np.unique(sum_nodes[needs_inverter], return_inverse=True)
    extra_inputs = np.full((len(inverter_inputs) + constants.any(), MAX_FAN_IN), UNUSED)
    extra_inputs[: len(inverter_inputs), 0] = inverter_inputs
    extra_tables = np.where(extra_inputs[:, 0] == UNUSED, _TRUE_TABLE, _NOT_TABLE).astype(np.uint64)
    sum_nodes[needs_inverter] = is_live.sum() + inverter_indices
    biased_sums = np.flatnonzero(constants)
    weights = np.append(np.abs(signed_weights), constants[biased_sums])

    output_table = circuit.output_table[min(table_offset, len(circuit.output_table) - 1) :]
    return replace(
        circuit,
        compare_input=circuit.compare_input[is_live[:first_gate]],
        compare_threshold=thresholds[is_live[:first_gate]],
        compare_bits=None if circuit.compare_bits is None else circuit.compare_bits[is_live[:first_gate]],
        gate_inputs=np.concatenate([new_indices[gate_inputs[is_live[first_gate:]]], extra_inputs]),
        gate_table=np.append(tables[is_live[first_gate:]], extra_tables),
        sum_nodes=np.append(sum_nodes, np.full(len(biased_sums), is_live.sum() + len(inverter_inputs))),
        sum_weights=weights,
        sum_indices=np.append(sum_indices, biased_sums) if circuit.sum_count > 1 else None,
        output_table=output_table[: (int(weights.sum()) >> circuit.sum_shift) + 1] if adjust_table else output_table,
        next_layer=circuit.next_layer and _simplify_layers(circuit.next_layer, adjust_table),
    )
