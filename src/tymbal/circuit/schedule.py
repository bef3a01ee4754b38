"""The evaluation order of the gates and their storage slots, chosen so that live values stay in cache."""

import numba
import numpy as np

from tymbal.circuit.structure import MAX_FAN_IN, UNUSED, CircuitStructure
from tymbal.core.arrays import Array


@numba.njit(cache=True)
def _compute_depths(gate_inputs: Array, depths: Array) -> None:
    """Set each gate's entry of `depths`, which starts as zeros, to 1 + the maximum depth of its inputs."""
    first_gate = len(depths) - len(gate_inputs)
    for gate in range(len(gate_inputs)):
        for pin in range(MAX_FAN_IN):
            if gate_inputs[gate, pin] != UNUSED:
                depths[first_gate + gate] = max(depths[first_gate + gate], depths[gate_inputs[gate, pin]] + 1)


@numba.njit(cache=True)
def _assign_slots(gate_inputs: Array, order: Array, reader_counts: Array, slots: Array, free_slots: Array) -> None:
    """Assign to each gate, in `order`, the most recently released slot of the stack `free_slots`."""
    first_gate = len(reader_counts) - len(gate_inputs)
    free_count = len(gate_inputs)
    for gate in order:
        for pin in range(MAX_FAN_IN):
            node = gate_inputs[gate, pin]
            if node != UNUSED:
                reader_counts[node] -= 1
                if reader_counts[node] == 0 and node >= first_gate:
                    free_slots[free_count] = slots[node]
                    free_count += 1
        free_count -= 1
        slots[first_gate + gate] = free_slots[free_count]


def schedule_gates(circuit: CircuitStructure) -> tuple[Array, Array]:
    """Return the gate order of `circuit`, of shape (gate_count,), and each node's slot, of shape (node_count,).

    Gates are sorted by depth, so that consecutive gates are independent. A comparison's slot is its node index.
    """
    gate_inputs = circuit.gate_inputs
    depths = np.zeros(circuit.node_count, np.int64)
    _compute_depths(gate_inputs, depths)
    order = np.argsort(depths[circuit.comparison_count :], kind="stable")
    reader_counts = np.bincount(
        np.append(gate_inputs[gate_inputs != UNUSED], circuit.sum_nodes), minlength=circuit.node_count
    )
    slots = np.arange(circuit.node_count)
    _assign_slots(gate_inputs, order, reader_counts, slots, slots[circuit.comparison_count :][::-1].copy())
    return order, slots
