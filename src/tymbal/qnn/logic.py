"""Symbolic alkaid operations that the networks share."""

from typing import Any

import numpy as np
from alkaid.trace import FVArray


def create_integer_inputs(shape: tuple[int, ...], bit_count: int, is_signed: bool = False) -> Any:
    """Create a symbolic array of `shape`, of integers of `bit_count` bits, the sign included."""
    return FVArray.from_kif(*(np.full(shape, bits) for bits in (int(is_signed), bit_count - is_signed, 0)))


def apply_saturating_relu(values: Any, integer_bits: int, fraction_bits: int) -> Any:
    """Round the symbolic `values` down to `fraction_bits`, and clip them to [0, 2**integer_bits).

    An OR of the high bits detects an overflow, where alkaid's own saturation uses a subtractor.
    """
    max_value = 2.0**integer_bits - 2.0**-fraction_bits
    results = []
    for value in values.relu(f=fraction_bits).ravel():
        result = value.quantize(0, integer_bits, fraction_bits)
        if value.high > max_value:
            overflow = value.quantize(0, value.kif[1], -integer_bits).unary_bit_op("any")
            result = overflow.msb_mux(max_value, result)
        results.append(result)
    return FVArray(np.array(results).reshape(values.shape), values.solver_options)
