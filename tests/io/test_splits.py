"""Training, validation and test splits."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tymbal.io.splits import assign_splits


@given(st.integers(0, 1000), st.integers(0, 2**32))
def test_assign_splits_has_exact_fractions_for_any_block_boundary(boundary, seed):
    splits = assign_splits(0, 1000, seed)
    assert np.bincount(splits).tolist() == [500, 100, 400]
    assert [*assign_splits(0, boundary, seed), *assign_splits(boundary, 1000 - boundary, seed)] == splits.tolist()
