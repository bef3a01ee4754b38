"""Sets of raw input bits that share one weight. Such a bit needs no comparison, and its weight needs few events."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tymbal.circuit import MAX_FAN_IN
from tymbal.core.arrays import Array

_OR_WIDTHS = (1, 3, 4, 6, 18, 36, 216)
"""The numbers of inputs in an OR. From six up, each OR is built from the narrower ones."""
_EXPECTED_SET_BITS = 1.5
_MIN_PLANE_EVENT_COUNT = 200
"""A plane that is set in fewer events is too rare to fit a weight."""
_RAMP_RESOLUTION_BITS = 3
"""A ramp has about 2 to this power of steps in a standard deviation of its input."""


class TiedBit(NamedTuple):
    """One bit of the sum, with `factor` times the shared weight: the OR of bit `bit_index` of these inputs."""

    input_indices: tuple[int, ...]
    bit_index: int
    factor: int


@dataclass(frozen=True, eq=False)
class TiedBitSet:
    """Bits that share one weight: a bit plane, or a ramp."""

    bits: Sequence[TiedBit]
    values: Array
    """The centred sum of the bits times their factors, in each event."""

    @cached_property
    def lut_count(self) -> float:
        """The estimated LUTs: those of the ORs, and one in the sum for each expected set bit of their weights."""
        return sum(_EXPECTED_SET_BITS + math.ceil((len(bit.input_indices) - 1) / (MAX_FAN_IN - 1)) for bit in self.bits)

    @cached_property
    def max_value(self) -> int:
        """The sum of the factors."""
        return sum(bit.factor for bit in self.bits)


def _create_bit_set(bits: Sequence[TiedBit], values: Array) -> TiedBitSet:
    """Create a set of `bits` from their uncentred sum `values` (event_count,)."""
    return TiedBitSet(bits, (values - values.mean()).astype(np.float32))


def build_planes(
    counts: Array, input_bits: int, input_order: Sequence[int], or_widths: Sequence[int] = _OR_WIDTHS
) -> list[list[TiedBitSet]]:
    """Build the variants of each bit plane of `counts` (input_count, event_count), the lowest plane first.

    A plane has a variant for each of `or_widths`, whose ORs merge inputs that are adjacent in `input_order`. The last
    plane also counts the rare bits above it, each at twice the weight, so a large count never reads as a small one.
    """
    or_of_inputs = np.bitwise_or.reduce(counts, axis=0)
    bit_indices = [bit for bit in range(input_bits) if np.count_nonzero(or_of_inputs >> bit) >= _MIN_PLANE_EVENT_COUNT]
    if not bit_indices:
        return []
    widths = dict.fromkeys(min(width, len(input_order)) for width in or_widths)
    groupings = [list(itertools.batched(input_order, width)) for width in widths]
    set_bit_counts = np.zeros((len(groupings), input_bits, counts.shape[1]), np.uint16)
    for grouping, grouping_counts in zip(groupings, set_bit_counts, strict=True):
        for group in grouping:
            word = np.bitwise_or.reduce(counts[list(group)], axis=0)
            for bit_index in range(input_bits):
                grouping_counts[bit_index] += word >> bit_index & 1

    def build_variant(bit_index: int, variant_index: int) -> TiedBitSet:
        """Build the plane of bit `bit_index` with the ORs of `groupings[variant_index]`."""
        bits = [TiedBit(group, bit_index, 1) for group in groupings[variant_index]]
        values = set_bit_counts[variant_index, bit_index].astype(np.float64)
        for rare_bit in range(bit_index + 1, input_bits) if bit_index == bit_indices[-1] else ():
            bits += [TiedBit(group, rare_bit, 2 ** (rare_bit - bit_index)) for group in groupings[-1]]
            values += set_bit_counts[-1, rare_bit] * 2.0 ** (rare_bit - bit_index)
        return _create_bit_set(bits, values)

    return [
        [build_variant(bit_index, variant_index) for variant_index in range(len(groupings))]
        for bit_index in bit_indices
    ]


def _build_bit_range(input_index: int, column: Array, start_bit: int, stop_bit: int) -> TiedBitSet:
    """Tie the bits `start_bit` to `stop_bit - 1` of the input whose values are `column`, at weights that double."""
    bits = [TiedBit((input_index,), bit, 2 ** (bit - start_bit)) for bit in range(start_bit, stop_bit)]
    return _create_bit_set(bits, (column & 2**stop_bit - 1) >> start_bit)


def build_ramp(input_index: int, column: Array, input_bits: int) -> TiedBitSet:
    """Build a linear term of the input whose values are `column`, without the bits far below its standard deviation."""
    start_bit = max(int(column.std()).bit_length() - 1 - _RAMP_RESOLUTION_BITS, 0)
    return _build_bit_range(input_index, column, start_bit, input_bits)


def build_finer_ramp(input_index: int, column: Array, lowest_bit: int) -> TiedBitSet:
    """Build a ramp of the next bits below `lowest_bit` of the input whose values are `column`."""
    return _build_bit_range(input_index, column, max(lowest_bit - _RAMP_RESOLUTION_BITS, 0), lowest_bit)
