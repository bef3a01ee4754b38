from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.circuits import (
    compute_reference_codes,
    make_edge_case_circuits,
    make_random_circuit,
    make_random_inputs,
    narrow_comparisons,
)
from tymbal.circuit import Quantisation
from tymbal.core.errors import InputError


@given(
    seed=st.integers(0, 10**6),
    input_count=st.integers(1, 100),
    bits=st.integers(1, 16),
    comparison_count=st.integers(0, 200),
    gate_count=st.integers(0, 100),
    max_weight=st.sampled_from([1, 9, 10**7]),
)
def test_random_circuit_matches_reference(seed, input_count, bits, comparison_count, gate_count, max_weight):
    circuit = make_random_circuit(
        seed, (input_count,), bits, comparison_count, gate_count, term_count=50, max_weight=max_weight, table_size=500
    )
    circuit = narrow_comparisons(circuit, seed) if seed % 2 else circuit
    x = make_random_inputs(circuit, 700, seed)
    np.testing.assert_array_equal(circuit.codes(x), compute_reference_codes(circuit, x))
    np.testing.assert_array_equal(circuit(x) * 2.0**circuit.fraction_bits, compute_reference_codes(circuit, x))


@pytest.mark.parametrize("name", make_edge_case_circuits())
def test_edge_case_circuits_match_reference_on_all_inputs(name):
    circuit = make_edge_case_circuits()[name]
    x = np.indices((16, 16)).reshape(2, -1).T
    np.testing.assert_array_equal(circuit.codes(x), compute_reference_codes(circuit, x))


@pytest.mark.parametrize("event_count", [0, 1, 63, 65, 511, 512, 513, 70_001])
@pytest.mark.parametrize("thread_count", [1, 3])
def test_codes_are_independent_of_event_and_thread_count(event_count, thread_count, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
    circuit = make_random_circuit(1)
    x = make_random_inputs(circuit, event_count)
    np.testing.assert_array_equal(circuit.codes(x), compute_reference_codes(circuit, x))


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", ">u2", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_codes_are_independent_of_dtype_and_layout(dtype):
    circuit = make_random_circuit(2, input_bits=7)
    x = make_random_inputs(circuit, 100)
    converted_inputs = x.astype(dtype)
    for variant in (
        converted_inputs,
        np.asfortranarray(converted_inputs),
        converted_inputs[..., None],
        converted_inputs.reshape(100, 12),
        converted_inputs.tolist(),
    ):
        np.testing.assert_array_equal(circuit.codes(variant), compute_reference_codes(circuit, x))
    assert converted_inputs.flags.writeable


@pytest.mark.parametrize(
    ("value", "dtype", "bits", "cause"),
    [
        (-1, "i2", 10, "negative"),
        (-1, "i2", 16, "negative"),
        (-65536, "i8", 10, "negative"),
        (1024, "u2", 10, "too large"),
        (65536 + 3, "i4", 10, "too large"),
        (1e30, "f8", 10, "too large"),
        (0.5, "f4", 10, "not a whole number"),
        (np.nan, "f8", 10, "not a finite number"),
        (np.inf, "f4", 10, "not a finite number"),
    ],
)
def test_invalid_value_error_names_event_and_input(value, dtype, bits, cause):
    x = np.zeros((40_000, 3, 4), dtype)
    x[39_999, 2, 3] = value
    with pytest.raises(InputError, match=f"event 39999 .* input 11, which is {cause}"):
        make_random_circuit(3, input_bits=bits)(x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((5, 4, 3)), "Transpose"),
        (np.zeros((3, 4)), "single event"),
        (np.zeros((5, 13)), r"expected \(N, 3, 4\)"),
        (3, "shape"),
        (np.full((5, 3, 4), "1"), "expected numbers"),
    ],
)
def test_circuit_rejects_wrong_shape_or_dtype(x, message):
    with pytest.raises(InputError, match=message):
        make_random_circuit(3)(x)


def test_quantise_floors_and_saturates_real_values():
    circuit = replace(make_edge_case_circuits()["one-gate"], quantisation=Quantisation([-2.0, 100.0], [0.25, 8.0]))
    x = [[-2.0, 99.0], [-1.26, 171.9], [-1.25, 171.9], [1e308, 172.0]]
    assert circuit.quantise(x).tolist() == [[0, 0], [2, 8], [3, 8], [15, 9]]
    assert circuit(x).tolist() == circuit.raw(circuit.quantise(x)).tolist() == [-3, -3, 4, -3]
    with pytest.raises(InputError, match="not a finite number"):
        circuit([[0.0, np.nan]])


def test_quantisation_fit_preserves_tails_and_integers_despite_outlier():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=5000), rng.integers(-5, 5, 5000), np.full(5000, 0.3)])
    rows[0, 0] = 1e9
    quantisation = Quantisation.fit(rows, 10)
    assert quantisation.step[:2].tolist() == [2**-5, 1]
    assert quantisation.offset[1] == -5
    assert (
        quantisation.offset[0]
        <= rows[:, 0].min()
        < rows[1:, 0].max()
        < quantisation.offset[0] + 1023 * quantisation.step[0]
    )


@pytest.mark.parametrize("level", [0, 37, 1023])
def test_stuck_codes_match_reference_on_edited_events(level):
    for circuit in (
        narrow_comparisons(make_random_circuit(3, (5, 7), comparison_count=90)),
        make_random_circuit(4, (3,), comparison_count=0),
    ):
        x = make_random_inputs(circuit, 600).reshape(600, -1)
        expected = [
            compute_reference_codes(circuit, np.where(is_stuck, level, x))
            for is_stuck in np.eye(circuit.input_count, dtype=bool)
        ]
        np.testing.assert_array_equal(np.hstack(list(circuit.stuck_codes(x, level))), expected)
