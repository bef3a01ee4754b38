"""A forward pass that removes constant, buffer, inverter and duplicate gates, and a backward pass for liveness.

A literal is `2 * node + inverted`. The two constants are the literals FALSE and FALSE ^ 1, of the pseudo-node -1.
"""

import numba
import numpy as np

from tymbal.circuit.structure import MAX_FAN_IN, UNUSED
from tymbal.core.arrays import Array

FALSE = -2


@numba.njit(cache=True)
def _remap_table(table: int, pin_literals: Array, support: Array, support_size: int) -> int:
    """Return the truth table over `support[:support_size]` of a gate that reads `pin_literals`. Other nodes are 0."""
    result = 0
    for row in range(1 << support_size):
        index = 0
        for pin in range(MAX_FAN_IN):
            bit = pin_literals[pin] & 1
            for position in range(support_size):
                if support[position] == pin_literals[pin] >> 1:
                    bit ^= (row >> position) & 1
            index |= bit << pin
        result |= ((table >> index) & 1) << row
    return result


@numba.njit(cache=True)
def _find_support(table: int, pin_literals: Array, support: Array) -> int:
    """Write the distinct nodes on which `table` depends to `support`, in ascending order, and return their number."""
    node_count = np.int64(0)
    previous_node = -1
    for _ in range(MAX_FAN_IN):
        next_node = 1 << 40
        for literal in pin_literals:
            if previous_node < literal >> 1 < next_node:
                next_node = literal >> 1
        if next_node < 1 << 40:
            support[node_count] = previous_node = next_node
            node_count += 1
    full_table = _remap_table(table, pin_literals, support, node_count)
    support_size = 0
    for position in range(node_count):
        for row in range(1 << node_count):
            if ((full_table >> row) ^ (full_table >> (row ^ (1 << position)))) & 1:
                support[support_size] = support[position]
                support_size += 1
                break
    return support_size


@numba.njit(cache=True)
def fold_gates(literals: Array, gate_inputs: Array, gate_table: Array, new_inputs: Array, new_tables: Array) -> None:
    """Fill the gates' entries of `literals`, of shape (node_count,), given the comparisons' entries.

    `gate_inputs` and `gate_table` describe the gates. A gate that remains gets its rows of `new_inputs` and
    `new_tables`. The new tables are 0 on all-zero inputs, so a gate and its inverse hash to the same slot.
    """
    first_gate = len(literals) - len(gate_table)
    slots = np.full(2 * len(gate_table) + 1, -1, np.int64)
    pin_literals, support = np.empty(MAX_FAN_IN, np.int64), np.empty(MAX_FAN_IN, np.int64)
    for gate in range(len(gate_table)):
        for pin in range(MAX_FAN_IN):
            pin_literals[pin] = FALSE if gate_inputs[gate, pin] == UNUSED else literals[gate_inputs[gate, pin]]
        fan_in = _find_support(gate_table[gate], pin_literals, support)
        table = _remap_table(gate_table[gate], pin_literals, support, fan_in)
        is_inverted = table & 1
        if fan_in < 2:
            literals[first_gate + gate] = (2 * support[0] if fan_in else FALSE) + is_inverted
            continue
        key = new_tables[gate] = table ^ (
            -is_inverted if fan_in == MAX_FAN_IN else is_inverted * ((1 << (1 << fan_in)) - 1)
        )
        for pin in range(fan_in):
            new_inputs[gate, pin] = support[pin]
            key = (key ^ (key >> 29) ^ support[pin]) * 0x2545F4914F6CDD1D
        slot = (key >> 16) % len(slots)
        while slots[slot] >= 0:
            is_duplicate = new_tables[slots[slot]] == new_tables[gate]
            for pin in range(MAX_FAN_IN):
                is_duplicate &= new_inputs[slots[slot], pin] == new_inputs[gate, pin]
            if is_duplicate:
                break
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot] = gate
        literals[first_gate + gate] = 2 * (first_gate + slots[slot]) + is_inverted


@numba.njit(cache=True)
def mark_live_nodes(is_live: Array, gate_inputs: Array) -> None:
    """Extend the mask `is_live`, of shape (node_count,), to every node that a live gate in `gate_inputs` reads."""
    first_gate = len(is_live) - len(gate_inputs)
    for gate in range(len(gate_inputs) - 1, -1, -1):
        for pin in range(MAX_FAN_IN):
            if is_live[first_gate + gate] and gate_inputs[gate, pin] != UNUSED:
                is_live[gate_inputs[gate, pin]] = True
