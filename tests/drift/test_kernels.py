import numpy as np
import pytest
from numba import njit

from tymbal.drift.kernels import count_trailing_zeros


@pytest.mark.parametrize("dtype", [np.int64, np.uint32])
def test_count_trailing_zeros_finds_the_lowest_set_bit(dtype):
    kernel = njit(lambda value: count_trailing_zeros(value))
    values = [odd_value << shift for odd_value in (1, 5) for shift in range(29)]
    assert [kernel(dtype(value)) for value in values] == [(value & -value).bit_length() - 1 for value in values]
    assert kernel(dtype(0)) == np.iinfo(dtype).bits
