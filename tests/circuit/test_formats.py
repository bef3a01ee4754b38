from dataclasses import replace

import numpy as np
import pytest

from tests.circuits import compute_reference_codes, make_layered_circuit, make_random_circuit, make_small_circuit
from tymbal.circuit import Quantisation, load
from tymbal.circuit.declarations import declare_input_formats, declare_output_format
from tymbal.circuit.formats import FixedPointFormat
from tymbal.core.errors import InputError

EVENTS = np.random.default_rng(0).normal([0, 50, -3000], [0.1, 10, 5000], (500, 3))
CIRCUIT = replace(
    make_random_circuit(0, input_shape=(3,)), quantisation=Quantisation.fit(EVENTS, 10), columns=("a", "b", "c")
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ap_fixed<12, 4>", (12, True, 8)),
        ("ufixed<4,6,TRN,SAT>", (4, False, -2)),
        ("ap_int<32>", (32, True, 0)),
        ("ap_ufixed<3,-1>", (3, False, 4)),
    ],
)
def test_parse_reads_hls4ml_types(text, expected):
    assert (
        FixedPointFormat.parse(text)
        == FixedPointFormat.parse(str(FixedPointFormat(*expected)))
        == FixedPointFormat(*expected)
    )


def test_automatic_formats_change_no_score():
    x = np.concatenate([EVENTS, 100 * EVENTS, -EVENTS])
    np.testing.assert_array_equal(declare_input_formats(CIRCUIT, ["auto"])(x), CIRCUIT(x))


def test_declared_formats_floor_and_saturate_after_save_and_load(tmp_path):
    formatted_circuit = declare_input_formats(CIRCUIT, ["b=ap_uint<6>", "ap_fixed<8,2>", "2=ap_int<12>"])
    declare_output_format(formatted_circuit, "ap_fixed<32,20>").save(tmp_path / "model.tymbal")
    circuit = load(tmp_path / "model.tymbal")
    codes = np.floor(EVENTS * [64, 1, 1]).clip([-128, 0, -2048], [127, 63, 2047])
    np.testing.assert_array_equal(circuit.compute_input_codes(EVENTS), codes)
    np.testing.assert_array_equal(circuit(EVENTS), CIRCUIT(codes / [64, 1, 1]))
    np.testing.assert_array_equal(circuit.codes(EVENTS), circuit(EVENTS) * 4096)
    with pytest.raises(InputError, match="not a finite number"):
        circuit([[0, np.inf, 0]])


@pytest.mark.parametrize(
    ("declarations", "message"),
    [
        (["d=ap_int<4>"], "not an input"),
        (["a=auto", "0=auto"], "two types"),
        (["float"], "not a number type"),
        (["ap_uint<32>"], "1 to 31"),
        (["ap_fixed<8,2,AP_RND>"], "mode"),
        (["ap_fixed<8,200>"], "fits the data"),
    ],
)
def test_declare_input_formats_rejects_invalid_declarations(declarations, message):
    with pytest.raises(InputError, match=message):
        declare_input_formats(CIRCUIT, declarations)


@pytest.mark.peer_fault
@pytest.mark.parametrize("type_name", ["ap_uint<8>", "ap_int<4>", "ap_fixed<8,9>"])
def test_declare_output_format_rejects_type_that_changes_a_score(type_name):
    with pytest.raises(InputError, match=r"from -1 to 8.*Use ap_int<5>"):
        declare_output_format(make_small_circuit(output_table=(-1, 8)), type_name)


def test_declare_output_format_rescales_only_last_layer():
    circuit, x = make_layered_circuit(0, [3, 2]), np.arange(120).reshape(10, 12) * 8
    np.testing.assert_array_equal(
        declare_output_format(circuit, "ap_fixed<20,15>").codes(x), 4 * compute_reference_codes(circuit, x)
    )
