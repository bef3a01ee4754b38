from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.circuits import compute_reference_codes, make_edge_case_circuits, make_random_circuit, narrow_comparisons
from tymbal.circuit import UNUSED, simplify

ALL_INPUTS = np.indices((16, 16)).reshape(2, -1).T


@settings(max_examples=150)
@given(
    seed=st.integers(0, 10**6),
    comparison_count=st.integers(0, 20),
    gate_count=st.integers(0, 80),
    fan_in=st.integers(1, 6),
)
def test_simplify_preserves_codes_and_is_idempotent(seed, comparison_count, gate_count, fan_in):
    circuit = make_random_circuit(seed, (4,), 2, comparison_count, gate_count, max_fan_in=fan_in)
    circuit = narrow_comparisons(circuit, seed) if seed % 2 else circuit
    x = np.indices((4,) * 4).reshape(4, -1).T
    simplified_circuit = simplify(circuit)
    np.testing.assert_array_equal(compute_reference_codes(simplified_circuit, x), compute_reference_codes(circuit, x))
    assert simplify(simplified_circuit).node_count == simplified_circuit.node_count <= circuit.node_count
    assert len(set(simplified_circuit.sum_nodes)) == len(simplified_circuit.sum_nodes)


@pytest.mark.parametrize("name", make_edge_case_circuits())
def test_simplify_preserves_codes_of_edge_case_circuits(name):
    circuit = make_edge_case_circuits()[name]
    np.testing.assert_array_equal(simplify(circuit).codes(ALL_INPUTS), compute_reference_codes(circuit, ALL_INPUTS))


def test_simplify_removes_constants_buffers_inverters_duplicates_and_dead_logic():
    gates = [
        ((0,), 0b01),  # 5: not a
        ((5, 2), 0b0100),  # 6: a and b, by the copy of b
        ((1, 0), 0b0111),  # 7: a nand b
        ((7, 3), 0b0110),  # 8: a and b, by xor with true
        ((4, 0), 0b0110),  # 9: dead
        ((8, 9), 0b1010),  # 10: a buffer of 8
    ]
    circuit = replace(
        make_edge_case_circuits()["empty"],
        compare_input=[0, 1, 1, 0, 1],
        compare_threshold=[3, 9, 9, 0, 2],
        gate_inputs=[[*pins, *[UNUSED] * (6 - len(pins))] for pins, _ in gates],
        gate_table=[table for _, table in gates],
        sum_nodes=[6, 10, 7, 3],
        sum_weights=[2, 3, 1, 4],
        output_table=np.arange(20),
    )
    simplified_circuit = simplify(circuit)
    assert (simplified_circuit.compare_threshold.tolist(), simplified_circuit.gate_table.tolist()) == ([3, 9], [0b1000])
    assert (simplified_circuit.sum_weights.tolist(), simplified_circuit.output_table.tolist()) == ([4], [5, 6, 7, 8, 9])
