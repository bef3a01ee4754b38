"""`tymbal score` and `tymbal rate` with several outputs and with an input mask."""

from dataclasses import replace

import h5py
import numpy as np
import polars as pl
import pytest

from tests.circuits import compute_reference_codes, make_layered_circuit, make_random_inputs

CIRCUIT = replace(make_layered_circuit(0, [3], input_shape=(4,)), columns=("pt", "eta", "phi", "mass"))
EVENTS = make_random_inputs(CIRCUIT, 300)
MASK = np.array([False, True, False, True])
READERS = {
    "npy": np.load,
    "csv": lambda path: pl.read_csv(path).select("score_0", "score_1", "score_2").to_numpy(),
    "h5": lambda path: h5py.File(path)["score"][()],
}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CIRCUIT.save("model.tymbal")
    np.save("events.npy", EVENTS)
    np.save("mask.npy", MASK)


@pytest.mark.parametrize("suffix", READERS)
def test_score_writes_and_replaces_column_per_output(tymbal, suffix):
    for _ in range(2):
        assert tymbal("score", "model.tymbal", "events.npy", "-o", f"scores.{suffix}", "--json").json["events"] == 300
    np.testing.assert_array_equal(READERS[suffix](f"scores.{suffix}"), compute_reference_codes(CIRCUIT, EVENTS) / 8)


@pytest.mark.parametrize("input_mask", ["1,3", "mass, eta", "mask.npy"])
def test_score_reads_masked_inputs_as_zero(tymbal, input_mask):
    assert not tymbal("score", "model.tymbal", "events.npy", "-o", "scores.npy", "--input-mask", input_mask).status
    np.testing.assert_array_equal(np.load("scores.npy"), compute_reference_codes(CIRCUIT, EVENTS * ~MASK) / 8)


@pytest.mark.parametrize(
    ("input_mask", "message"),
    [("4", "0 to 3"), ("-1", "0 to 3"), ("et", "'pt'"), ("events.npy", "shape (4,)"), ("none.npy", "none.npy")],
)
def test_score_rejects_invalid_mask(tymbal, input_mask, message):
    outcome = tymbal("score", "model.tymbal", "events.npy", "-o", "scores.npy", f"--input-mask={input_mask}")
    assert outcome.status == 2
    assert message in outcome.err


def test_rate_under_mask_equals_rate_of_zeroed_inputs(tymbal):
    assert "3 outputs" in tymbal("rate", "model.tymbal", "events.npy", "--rate", 5000).err
    make_layered_circuit(0, [3, 1], input_shape=(4,)).save("single.tymbal")
    np.save("zeroed.npy", EVENTS * ~MASK)
    masked_rows, zeroed_rows, unmasked_rows = (
        tymbal("rate", "single.tymbal", *arguments, "--rate", 9000, "--json").json["conditions"]
        for arguments in (("events.npy", "--input-mask", "1,3"), ("zeroed.npy",), ("events.npy",))
    )
    assert masked_rows[0] == zeroed_rows[0] != unmasked_rows[0]
