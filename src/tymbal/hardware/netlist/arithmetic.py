"""Comparators, adders and lookup tables from gates and carry chains. A word is a list of nodes, lowest bit first."""

from collections.abc import Sequence
from functools import cache
from itertools import batched

import numpy as np

from tymbal.circuit import MAX_FAN_IN
from tymbal.core.arrays import Array
from tymbal.hardware.netlist.graph import ONE, ZERO, NetlistBuilder

NOT_TABLE, AND_TABLE, OR_TABLE, XOR_TABLE, XNOR_TABLE = 0b01, 0b1000, 0b1110, 0b0110, 0b1001
MUX_TABLE = 0b11001010
"""The truth table, over the inputs (a, b, s), of `b if s else a`."""


def build_comparator(builder: NetlistBuilder, word: Sequence[int], threshold: int) -> int:
    """Add the logic for the unsigned `word >= threshold` to `builder`, and return its node."""
    if threshold <= 0 or threshold >> len(word):
        return ONE if threshold <= 0 else ZERO
    trailing_zeros = (threshold & -threshold).bit_length() - 1
    word, threshold = word[trailing_zeros:], threshold >> trailing_zeros
    if len(word) <= MAX_FAN_IN:
        return builder.add_gate(word, (1 << (1 << len(word))) - (1 << threshold))
    if threshold.bit_length() < MAX_FAN_IN:
        # All small thresholds of a word share the LUT that computes the OR of its high bits.
        low_width = min(max(threshold.bit_length(), len(word) - MAX_FAN_IN), MAX_FAN_IN - 1)
        return build_comparator(builder, [*word[:low_width], build_comparator(builder, word[low_width:], 1)], threshold)
    carry = build_comparator(builder, word[:MAX_FAN_IN], threshold % (1 << MAX_FAN_IN))
    return build_comparator(builder, [carry, *word[MAX_FAN_IN:]], threshold >> MAX_FAN_IN << 1 | 1)


def _compare_words(builder: NetlistBuilder, left: Sequence[int], right: Sequence[int]) -> tuple[int, int]:
    """Add the logic for the unsigned `left > right` and `left == right` to `builder`, and return their two nodes."""
    width = len(left)
    if 2 * width <= MAX_FAN_IN:
        operands = [(row % (1 << width), row >> width) for row in range(1 << 2 * width)]
        greater_table = sum((first > second) << row for row, (first, second) in enumerate(operands))
        equal_table = sum((first == second) << row for row, (first, second) in enumerate(operands))
        return builder.add_gate([*left, *right], greater_table), builder.add_gate([*left, *right], equal_table)
    # The mapper merges the gates that combine three slices into one LUT.
    slice_width = 3 * -(-width // 9)
    greater_node, equal_node = ZERO, ONE
    for start in range(0, width, slice_width):
        bits = slice(start, start + slice_width)
        slice_greater, slice_equal = _compare_words(builder, left[bits], right[bits])
        greater_node = builder.add_gate([slice_greater, greater_node, slice_equal], MUX_TABLE)
        equal_node = builder.add_gate([equal_node, slice_equal], AND_TABLE)
    return greater_node, equal_node


def build_argmax(builder: NetlistBuilder, words: Sequence[Sequence[int]], signed: bool) -> list[int]:
    """Add a tournament tree to `builder`, and return the word of the index of the first maximum in `words`."""
    width = len(words[0])
    index_bits = (len(words) - 1).bit_length()
    # A candidate is its value, in offset binary if `signed`, followed by its index.
    candidates = [
        [*word[:-1], builder.add_gate(word[-1:], NOT_TABLE) if signed else word[-1]]
        + [index >> bit & 1 for bit in range(index_bits)]
        for index, word in enumerate(words)
    ]
    while len(candidates) > 1:
        winners = []
        for first, second in zip(candidates[::2], candidates[1::2], strict=False):
            is_greater, _ = _compare_words(builder, second[:width], first[:width])
            winners.append(
                [builder.add_gate([*pair, is_greater], MUX_TABLE) for pair in zip(first, second, strict=True)]
            )
        candidates = winners + candidates[2 * len(winners) :]
    return candidates[0][width:]


def build_adder(
    builder: NetlistBuilder, left: Sequence[int], right: Sequence[int], subtract: bool = False
) -> list[int]:
    """Add the logic for `left + right`, or `left - right` with `subtract`, to `builder`, and return its word.

    The result wraps at the common width of `left` and `right`, and needs at most one LUT per bit.
    """
    carry = ONE if subtract else ZERO
    pairs = list(zip(left, right, strict=True))
    # Low bits where one operand is zero need no logic.
    low_bits: list[int] = []
    for left_bit, right_bit in pairs:
        if right_bit != ZERO and (subtract or left_bit != ZERO):
            break
        low_bits.append(left_bit if right_bit == ZERO else right_bit)
    pairs = pairs[len(low_bits) :]
    if len(pairs) <= 1:
        return low_bits + [builder.add_gate(pair, XOR_TABLE) for pair in pairs]
    propagate = [builder.add_gate(pair, XNOR_TABLE if subtract else XOR_TABLE) for pair in pairs]
    # Where the carry does not propagate, both operands are equal, so either can generate it. Prefer the one that is
    # not a gate: the other can then be merged into the propagate LUT.
    generate = [
        right_bit ^ carry if right_bit <= ONE else right_bit if builder.is_gate(left_bit) and not subtract else left_bit
        for left_bit, right_bit in pairs
    ]
    if subtract:
        return [*low_bits, *builder.append_chain([ZERO, *propagate], [carry, *generate])[1:]]
    return [*low_bits, *builder.append_chain(propagate, generate)]


@cache
def _compute_mux_table(is_inverted: tuple[int, ...]) -> int:
    """Compute the truth table of a multiplexer whose data inputs come first, each inverted if `is_inverted`."""
    way_count = len(is_inverted)
    return sum(
        ((row >> (row >> way_count) & 1) ^ is_inverted[row >> way_count]) << row
        for row in range(way_count << way_count)
    )


def build_lookup_table(builder: NetlistBuilder, address: Sequence[int], codes: Array, bit_count: int) -> list[int]:
    """Add the logic for the low `bit_count` bits of `codes[address]` to `builder`, and return its word.

    LUTs read the six low address bits, and four-way multiplexers the others. A segment of the table that starts with 1
    is stored inverted, so that a segment and its inverse share a LUT.
    """
    low_address, high_address = address[:MAX_FAN_IN], address[MAX_FAN_IN:]
    word = []
    for bit in range(bit_count):
        segments = (codes >> bit & 1).reshape(-1, 1 << len(low_address))
        is_inverted = segments[:, 0] * bool(high_address)
        tables = np.packbits(segments ^ is_inverted[:, None], axis=1, bitorder="little")
        nodes = [builder.add_gate(low_address, int.from_bytes(table.tobytes(), "little")) for table in tables]
        for selector in batched(high_address, 2):
            groups = is_inverted.reshape(-1, 1 << len(selector))
            is_inverted = groups[:, 0] * (len(groups) > 1)
            nodes = [
                builder.add_gate([*data, *selector], _compute_mux_table(tuple(flags)))
                for data, flags in zip(
                    batched(nodes, groups.shape[1]), (groups ^ is_inverted[:, None]).tolist(), strict=True
                )
            ]
        word.append(nodes[0])
    return word
