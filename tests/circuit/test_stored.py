from pathlib import Path

import numpy as np
import pytest

from tests.circuits import compute_reference_codes
from tymbal.circuit import load

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", [1, 2])
def test_stored_file_loads_and_gives_recorded_scores(version):
    """Both stored circuits have column names, a quantisation and low-bit comparisons. Format 2 adds layers."""
    circuit = load(STORED_DIRECTORY / f"circuit-{version}.tymbal")
    recorded_table = np.genfromtxt(STORED_DIRECTORY / f"circuit-{version}.csv", delimiter=",", names=True)
    x = np.column_stack([recorded_table[name] for name in circuit.columns])
    np.testing.assert_array_equal(circuit(x), recorded_table["score"])
    np.testing.assert_array_equal(circuit.codes(x), compute_reference_codes(circuit, circuit.quantise(x)))
