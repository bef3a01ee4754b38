"""Plans a compressor tree: counters that reduce a heap of weighted bits to two rows for one adder.

A counter of six bits has three outputs, so it removes one bit per LUT. Smaller counters waste one or two LUTs, and are
used only in the last levels, where they save a level.
"""

from dataclasses import dataclass

import numpy as np

from tymbal.circuit import MAX_FAN_IN
from tymbal.core.arrays import Array
from tymbal.hardware.netlist.graph import CounterShape

type BitHeap = list[list[int]]
"""The indices of the bits in each column. Column c has weight 2**c."""
_FINAL_HEIGHTS = (2, 3, 4, 6)


@dataclass(frozen=True)
class CounterGroup:
    """Counters of one shape, whose weight-1 inputs and first outputs are in `column`."""

    shape: CounterShape
    column: int
    inputs: list[int]
    """The input bits of all counters, concatenated."""

    @property
    def output_count(self) -> int:
        """The number of output bits of all counters."""
        return len(self.inputs) // self.shape.input_count * self.shape.output_count


@dataclass(frozen=True)
class CompressorTree:
    """The heap's bits are indexed from 0, and the outputs of each counter take the next indices."""

    groups: list[CounterGroup]
    final_columns: BitHeap
    """At most two bits per column."""


def _pop_bits(bits: list[int], count: int) -> list[int]:
    """Remove the last `count` entries from `bits`, and return them."""
    removed_bits = bits[len(bits) - count :]
    del bits[len(bits) - count :]
    return removed_bits


def _plan_level(heap: BitHeap, next_index: int, target_height: int | None) -> tuple[BitHeap, list[CounterGroup]]:
    """Plan one level of counters on `heap`, with outputs from `next_index`. Return the new heap and the counters.

    Small counters are used only to reach `target_height`.
    """
    pending_bits = [list(bits) for bits in [*heap, []]]
    outputs: BitHeap = [[] for _ in heap]
    groups = []
    for column, bits in enumerate(pending_bits[:-1]):
        next_bits = pending_bits[column + 1]
        while len(bits) >= 2:
            excess_height = 0 if target_height is None else len(bits) + len(outputs[column]) - target_height
            if len(bits) >= MAX_FAN_IN or (len(bits) == 5 and len(next_bits) % MAX_FAN_IN):
                low_count = min(len(bits), MAX_FAN_IN)
            elif excess_height > 0:
                low_count = min(len(bits), max(3, excess_height + 1))
            else:
                break
            high_count = int(low_count in (4, 5) and len(next_bits) % MAX_FAN_IN > 0)
            output_count = min((low_count + 2 * high_count).bit_length(), len(heap) - column)
            counter_count = max(len(bits) // MAX_FAN_IN, 1)
            inputs = _pop_bits(bits, counter_count * low_count) + _pop_bits(next_bits, high_count)
            groups.append(CounterGroup(CounterShape(low_count, high_count, output_count), column, inputs))
            for bit in range(output_count):
                outputs[column + bit] += range(
                    next_index + bit, next_index + counter_count * output_count, output_count
                )
            next_index += counter_count * output_count
    return [old + new for old, new in zip(pending_bits[:-1], outputs, strict=True)], groups


def plan_compressor_tree(columns: Array, levels: Array, width: int) -> CompressorTree:
    """Plan the sum, modulo `2**width`, of bits in `columns`. Each bit enters at its logic level in `levels`."""
    heap: BitHeap = [[] for _ in range(width)]
    groups: list[CounterGroup] = []
    next_index = len(columns)
    level, last_level = 0, levels.max(initial=0)
    while True:
        ready_indices = np.flatnonzero(levels == level)
        for column in np.flatnonzero(np.bincount(columns[ready_indices])):
            heap[column] += ready_indices[columns[ready_indices] == column].tolist()
        height = max(map(len, heap), default=0)
        if level >= last_level and height <= 2:
            return CompressorTree(groups, heap)
        for target_height in (*(_FINAL_HEIGHTS if level >= last_level and height <= 3 * MAX_FAN_IN else ()), None):
            next_heap, new_groups = _plan_level(heap, next_index, target_height)
            if target_height is None or max(map(len, next_heap)) <= target_height:
                break
        heap = next_heap
        level += 1
        next_index += sum(group.output_count for group in new_groups)
        groups += new_groups
