"""Circuits with several outputs and several layers, and input masks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.circuits import compute_reference_codes, make_layered_circuit, make_random_circuit, make_random_inputs
from tymbal.circuit import Quantisation, load, simplify
from tymbal.core import stored
from tymbal.core.errors import InputError


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 6), min_size=1, max_size=3), st.sampled_from([0, 3, 40]))
def test_layered_circuit_and_its_simplification_match_reference(seed, sum_counts, term_count):
    circuit = make_layered_circuit(seed, sum_counts, term_count=term_count, max_fan_in=1 + seed % 6)
    x = make_random_inputs(circuit, 600)
    expected = compute_reference_codes(circuit, x)
    assert expected.shape == ((600, sum_counts[-1]) if sum_counts[-1] > 1 else (600,))
    np.testing.assert_array_equal(circuit.codes(x), expected, strict=True)
    np.testing.assert_array_equal(circuit(x), expected / 8)
    np.testing.assert_array_equal(compute_reference_codes(simplify(circuit), x), expected)


def test_compute_argmax_returns_first_maximum():
    circuit = make_layered_circuit(0, [4], table_size=3)
    x = make_random_inputs(circuit, 100)
    rows = compute_reference_codes(circuit, x).tolist()
    assert any(row.count(max(row)) > 1 for row in rows)
    assert circuit.compute_argmax(x).tolist() == [row.index(max(row)) for row in rows]
    with pytest.raises(InputError, match="one output"):
        make_random_circuit(0).compute_argmax(x)


@pytest.mark.parametrize("sum_counts", [[3], [4, 1], [4, 2]])
def test_stuck_codes_match_reference_for_layered_circuit(sum_counts):
    circuit = make_layered_circuit(1, sum_counts)
    x = make_random_inputs(circuit, 50).reshape(50, -1)
    [codes] = circuit.stuck_codes(x, 700)
    expected = [compute_reference_codes(circuit, np.where(np.arange(12) == index, 700, x)) for index in range(12)]
    np.testing.assert_array_equal(codes, expected)


def test_save_uses_format_2_only_for_several_sums(tmp_path):
    circuit = make_layered_circuit(2, [4, 3, 2])
    for model, version in ((make_random_circuit(0), 1), (circuit, 2)):
        model.save(tmp_path / "model.tymbal")
        assert stored.load(tmp_path / "model.tymbal", "circuit", 2).version == version
    x = make_random_inputs(circuit, 100)
    np.testing.assert_array_equal(load(tmp_path / "model.tymbal").codes(x), compute_reference_codes(circuit, x))


@pytest.mark.parametrize("layers", [[], [{}], 3, [None], {"a": 1}])
def test_load_rejects_invalid_layer_list(tmp_path, layers):
    stored.save(tmp_path / "model.tymbal", "circuit", 2, {"layers": layers}, {})
    with pytest.raises(InputError, match=r"model\.tymbal"):
        load(tmp_path / "model.tymbal")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sum_count": 0}, "sum_count"),
        ({"sum_count": 2}, "sum_indices"),
        ({"sum_count": 5}, "input_shape"),
        ({"fraction_bits": 0}, "fraction_bits"),
        ({"output_table": [32]}, "0 to 31"),
        ({"output_table": [-1]}, "0 to 31"),
    ],
)
def test_circuit_rejects_inconsistent_layers(change, message):
    with pytest.raises(InputError, match=message):
        replace(make_layered_circuit(0, [4, 2]), **change)


def test_mask_inputs_reads_masked_inputs_as_zero():
    circuit = replace(
        make_layered_circuit(3, [4, 3]), quantisation=Quantisation(np.full(12, -70.0), np.full(12, 0.125))
    )
    rng = np.random.default_rng(0)
    x, mask = rng.normal(0, 30, (200, 3, 4)), rng.random((3, 4)) < 0.4
    np.testing.assert_array_equal(circuit.mask_inputs(mask)(x), circuit(x * ~mask))
    assert (circuit(x) != circuit(x * ~mask)).any()
    for invalid_mask in (mask.T, 2 * mask):
        with pytest.raises(InputError, match="input mask must have shape"):
            circuit.mask_inputs(invalid_mask)
