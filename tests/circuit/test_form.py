import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.circuits import compute_reference_codes, make_random_circuit, make_random_inputs, narrow_comparisons
from tests.limits import limit_memory
from tymbal.circuit import Quantisation, load, simplify
from tymbal.core import stored
from tymbal.core.errors import InputError


@pytest.mark.peer_fault
def test_saved_circuit_scores_in_new_process_without_torch(tmp_path):
    circuit = narrow_comparisons(make_random_circuit(4))
    x = make_random_inputs(circuit, 65)
    circuit.save(tmp_path / "model.tymbal")
    np.save(tmp_path / "x.npy", x)
    program = (
        "import sys, numpy, tymbal.circuit;"
        "numpy.save('codes.npy', tymbal.circuit.load('model.tymbal').codes(numpy.load('x.npy')));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "codes.npy"), compute_reference_codes(circuit, x))


def test_save_preserves_columns_and_quantisation(tmp_path):
    quantisation = Quantisation([-1.5, 3.0], [0.125, 4.0])
    circuit = replace(make_random_circuit(5, (2,)), columns=("p_T", "η"), quantisation=quantisation)
    circuit.save(tmp_path / "model.tymbal")
    loaded_circuit = load(tmp_path / "model.tymbal")
    assert loaded_circuit.columns == ("p_T", "η")
    assert loaded_circuit.quantise([[0.0, 11.0]]).tolist() == [[12, 2]]


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("compare_input", lambda value: value + 12),
        ("compare_input", lambda value: value - 12),
        ("compare_input", lambda value: value.astype(np.int64) + 2**32),
        ("compare_input", lambda value: value + 0.5),
        ("compare_threshold", lambda value: value[:-1]),
        ("compare_threshold", lambda value: value + 1025),
        ("compare_bits", lambda value: value + 10),
        ("compare_bits", lambda value: value * 0),
        ("gate_inputs", lambda value: value[::-1]),
        ("gate_inputs", lambda value: value[:, ::-1]),
        ("gate_inputs", lambda value: value[:, :2]),
        ("gate_inputs", lambda value: value - 1),
        ("gate_table", lambda value: value[0]),
        ("sum_nodes", lambda value: value + 64),
        ("sum_weights", lambda value: -value),
        ("sum_weights", lambda value: value + 2**30),
        ("output_table", lambda value: value[:0]),
        ("input_shape", lambda value: [3, -4]),
        ("input_shape", lambda value: None),
        ("input_bits", lambda value: 17),
        ("sum_shift", lambda value: -1),
        ("fraction_bits", lambda value: "8"),
        ("fraction_bits", lambda value: -1000),
        ("input_shape", lambda value: [2**15, 2**15]),
        ("columns", lambda value: ["one"]),
        ("columns", lambda value: ["one"] * 12),
        ("columns", lambda value: "abcdefghijkl"),
    ],
)
def test_load_rejects_invalid_field(name, edit, tmp_path):
    path = tmp_path / "model.tymbal"
    narrow_comparisons(make_random_circuit(6)).save(path)
    content = stored.load(path, "circuit", 1)
    fields = content.arrays if name in content.arrays else content.meta
    fields[name] = edit(fields[name])
    stored.save(path, "circuit", 1, content.meta, content.arrays)
    with pytest.raises(InputError, match=r"model\.tymbal"):
        load(path)


def test_load_of_mutated_file_fails_or_matches_reference(tmp_path):
    path = tmp_path / "model.tymbal"
    rng = np.random.default_rng(0)
    loaded_count = 0
    replace(narrow_comparisons(make_random_circuit(8)), quantisation=Quantisation(np.zeros(12), np.ones(12))).save(path)
    content = stored.load(path, "circuit", 1)
    numbers = [0, 1, -1, -2, 5, 16, 63, 64, 1024, 2**31 - 1, 2**31, -(2**31)]

    def mutate_value(value):
        if not isinstance(value, np.ndarray):
            return rng.choice(np.array([*numbers, 1.5, None, "x", [], [[12]], [12, 1], {}], object))
        mutated_copy = value.copy()
        mutated_copy.flat[rng.integers(value.size)] = rng.choice(numbers).astype(value.dtype)
        mutations = [
            mutated_copy,
            mutated_copy,
            mutated_copy,
            value[1:],
            value[:0],
            value[None],
            value.T,
            value.flat[0],
            *map(value.astype, ("f4", "?", "i1", "U3")),
        ]
        return mutations[rng.integers(len(mutations))]

    for name in rng.choice([*content.meta, *content.arrays], 500):
        meta, arrays = dict(content.meta), dict(content.arrays)
        fields = arrays if name in arrays else meta
        fields[name] = mutate_value(fields[name])
        if rng.random() < 0.05:
            del fields[name]
        stored.save(path, "circuit", 1, meta, arrays)
        try:
            circuit = load(path)
        except InputError:
            continue
        x = make_random_inputs(circuit, 20)
        loaded_count += 1
        assert circuit.quantisation
        for variant in (circuit, simplify(circuit)):
            np.testing.assert_array_equal(variant.raw.codes(x), compute_reference_codes(circuit, x))
    assert loaded_count > 50


def test_circuit_rejects_too_many_comparisons_on_one_input():
    circuit = make_random_circuit(0, (1,), comparison_count=10**6)
    with limit_memory(400), pytest.raises(InputError, match="too many comparisons"):
        circuit(np.zeros((1, 1), int))


def make_nullable_pandas_frame(columns):
    return pd.DataFrame(columns).convert_dtypes()


FRAME_FACTORIES = [pl.DataFrame, pl.LazyFrame, pd.DataFrame, make_nullable_pandas_frame]


@pytest.mark.parametrize("make_frame", FRAME_FACTORIES)
def test_data_frame_columns_are_selected_by_name(make_frame):
    circuit = replace(make_random_circuit(5, (3,)), columns=("a", "b", "c"))
    x = np.column_stack([np.arange(333) % 2, np.arange(333), 3 * np.arange(333)])
    columns = {"c": x[:, 2], "note": ["text"] * 333, "a": x[:, 0].astype(bool), "b": x[:, 1]}
    np.testing.assert_array_equal(circuit.codes(make_frame(columns)), compute_reference_codes(circuit, x))
    with pytest.raises(InputError, match="no column 'b'"):
        circuit(make_frame({"a": [1], "c": [1]}))
    with pytest.raises(InputError, match=r"event 1 .* input 1, which is not a finite number"):
        circuit(make_frame({"a": [1, 1], "b": [1, None], "c": [1, 1]}))


@pytest.mark.parametrize("make_frame", FRAME_FACTORIES)
def test_circuit_without_column_names_reads_data_frame_in_order(make_frame):
    circuit = make_random_circuit(5, (2,))
    x = make_random_inputs(circuit, 50)
    frame = make_frame({"b": x[:, 0], "a": x[:, 1]})
    np.testing.assert_array_equal(circuit.codes(frame), compute_reference_codes(circuit, x))


def test_named_pandas_index_is_an_input_only_if_the_circuit_names_it():
    circuit = make_random_circuit(5, (2,))
    x = make_random_inputs(circuit, 50)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1]}).rename_axis("entry")
    expected = compute_reference_codes(circuit, x)
    np.testing.assert_array_equal(circuit.codes(frame), expected)
    np.testing.assert_array_equal(replace(circuit, columns=("a", "b")).codes(frame.set_index("a")), expected)


def test_circuit_arrays_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        make_random_circuit(7).gate_inputs[0, 0] = 10**6
