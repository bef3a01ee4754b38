"""Score files."""

import numpy as np
import pytest

from tymbal.core.errors import InputError
from tymbal.io.scores import read_scores, write_scores


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".parquet", ".h5"])
def test_write_scores_round_trips_fixed_point_values(tmp_path, suffix):
    scores = np.arange(0, 2**16, 37, np.float32) / 256
    write_scores(scores, tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(read_scores(tmp_path / f"a{suffix}"), scores)


def test_read_scores_ignores_other_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", score=[1.5, 2], images=np.ones((2, 18, 14)))
    assert read_scores(tmp_path / "a.npz").tolist() == [1.5, 2]


def test_read_scores_reports_first_non_finite_row(tmp_path):
    np.save(tmp_path / "a.npy", [1, 2, np.nan, np.inf])
    with pytest.raises(InputError, match="row 3 is missing or not finite"):
        read_scores(tmp_path / "a.npy")
