"""Lowers alkaid's fixed-point programs, to which QKeras and HGQ models are traced, to a netlist."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from tymbal.circuit.formats import FixedPointFormat
from tymbal.core.errors import InputError, require_file, translate_read_errors
from tymbal.hardware.netlist.arithmetic import (
    AND_TABLE,
    MUX_TABLE,
    NOT_TABLE,
    OR_TABLE,
    XOR_TABLE,
    build_adder,
    build_comparator,
    build_lookup_table,
)
from tymbal.hardware.netlist.graph import FIRST_INPUT, ZERO, Netlist, NetlistBuilder


@dataclass(frozen=True)
class FixedPointWord:
    """A fixed-point number as nodes, lowest bit first. The lowest bit has weight `2**low`."""

    bits: Sequence[int]
    signed: bool
    low: int

    @property
    def high(self) -> int:
        """The exponent above that of the highest bit."""
        return self.low + len(self.bits)

    @property
    def sign_bit(self) -> int:
        """The node that is 1 if the number is negative."""
        return self.bits[-1] if self.signed and self.bits else ZERO

    def slice_bits(self, low: int, high: int) -> list[int]:
        """Return the nodes of the weights `2**low` to `2**(high - 1)`. This rounds down, and wraps on overflow."""
        return [
            ZERO if index < 0 else self.bits[index] if index < len(self.bits) else self.sign_bit
            for index in range(low - self.low, high - self.low)
        ]

    def shift_left(self, bit_count: int) -> Self:
        """Return the number multiplied by `2**bit_count`."""
        return replace(self, low=self.low + bit_count)


type SumTerm = tuple[bool, FixedPointWord]
"""True for an added number and False for a subtracted one, and the number."""


def _create_constant(code: int, low: int) -> FixedPointWord:
    """Create the constant `code * 2**low`."""
    return FixedPointWord([code >> bit & 1 for bit in range(code.bit_length() + (code < 0))], code < 0, low)


def _convert_interval(interval: Any) -> FixedPointFormat:
    """Convert alkaid's quantised `interval` to the format that holds it."""
    signed, integer_bits, fraction_bits = interval.kif
    return FixedPointFormat(int(signed + integer_bits + fraction_bits), bool(signed), int(fraction_bits))


def _build_sum(builder: NetlistBuilder, terms: Sequence[SumTerm], low: int, high: int) -> list[int]:
    """Build a balanced adder tree for `terms`, and return the bits of weights `2**low` to `2**(high - 1)`."""
    queue = deque(term for term in terms if term[1].bits)
    if not any(is_added for is_added, _ in queue):
        queue.append((True, FixedPointWord([], False, min((word.low for _, word in queue), default=low))))
    while len(queue) > 1:
        pair = sorted((queue.popleft(), queue.popleft()), key=lambda term: not term[0])
        (is_left_added, left), (is_right_added, right) = pair
        subtract = is_left_added != is_right_added
        signed = left.signed or right.signed
        start = min(left.low, right.low)
        stop = min(high, max(word.high + (signed and not word.signed) for word in (left, right)) + 1)
        bits = build_adder(builder, left.slice_bits(start, stop), right.slice_bits(start, stop), subtract)
        queue.append((is_left_added, FixedPointWord(bits, signed or subtract, start)))
    return queue[0][1].slice_bits(low, high)


def _build_less_than(builder: NetlistBuilder, word: FixedPointWord, bound: float) -> int:
    """Build the logic for `word < bound`, and return its node."""
    bits = list(word.bits)
    threshold = math.ceil(math.ldexp(bound, -word.low))
    if word.signed:
        bits[-1] = builder.add_gate(bits[-1:], NOT_TABLE)
        threshold += 1 << len(bits) - 1
    return builder.add_gate([build_comparator(builder, bits, threshold)], NOT_TABLE)


def _lower_operation(
    builder: NetlistBuilder, program: Any, operation: Any, operands: list[FixedPointWord], low: int, high: int
) -> list[int]:
    """Lower one `operation` of `program`, and return its bits of weights `2**low` to `2**(high - 1)`.

    The opcodes are those of alkaid's ALIR, version 4.
    """
    match operation.opcode, operands, operation.data:
        case -2, [word], _:  # negation
            return _build_sum(builder, [(False, word)], low, high)
        case 0 | 1, [left, right], [shift]:  # addition, subtraction
            return _build_sum(builder, [(True, left), (operation.opcode == 0, right.shift_left(shift))], low, high)
        case 2, [word], _:  # ReLU
            return [builder.add_gate([bit, ZERO, word.sign_bit], MUX_TABLE) for bit in word.slice_bits(low, high)]
        case 3, [word], [shift, *_]:  # quantisation
            return word.shift_left(shift).slice_bits(low, high)
        case 4, [word], [code, fraction_bits]:  # addition of a constant
            return _build_sum(builder, [(True, word), (True, _create_constant(code, -fraction_bits))], low, high)
        case 5, _, [code, *_]:  # constant
            return _create_constant(code, round(math.log2(operation.qint.step))).slice_bits(low, high)
        case 6, [if_true, if_false, condition], [shift, *_]:  # multiplexer
            selector = condition.bits[-1] if condition.bits else ZERO
            pairs = zip(if_false.shift_left(shift).slice_bits(low, high), if_true.slice_bits(low, high), strict=True)
            return [builder.add_gate([*pair, selector], MUX_TABLE) for pair in pairs]
        case 7, [left, right], _:  # multiplication
            rows = [
                FixedPointWord(
                    [builder.add_gate([bit, factor], AND_TABLE) for bit in left.bits],
                    left.signed,
                    left.low + right.low + index,
                )
                for index, factor in enumerate(right.bits)
            ]
            return _build_sum(builder, [(not right.signed or row is not rows[-1], row) for row in rows], low, high)
        case 8, [address], [table_index, *_]:  # lookup table
            table = program.lookup_tables[table_index]
            codes = np.nan_to_num(table.padded_table(program.ops[operation.addr[0]].qint)).astype(np.int64)
            table_format = _convert_interval(table.spec.out_qint)
            bits = build_lookup_table(builder, address.bits, codes, table_format.bits)
            return FixedPointWord(bits, table_format.signed, -table_format.fraction_bits).slice_bits(low, high)
        case 9, [word], [0]:  # bitwise NOT
            bits = [builder.add_gate([bit], NOT_TABLE) for bit in word.bits]
            return FixedPointWord(bits, word.signed, low).slice_bits(low, high)
        case 9, [word], [reduction]:  # any bit set (1), or all bits set
            interval = program.ops[operation.addr[0]].qint
            all_ones = (1 << len(word.bits)) - 1 if word.signed else round(interval.max / interval.step)
            bits = [build_comparator(builder, word.bits, 1 if reduction == 1 else all_ones)]
            return FixedPointWord(bits, False, low).slice_bits(low, high)
        case 10, [left, right], [shift, operator_index]:  # bitwise AND, OR, XOR
            pairs = zip(left.slice_bits(low, high), right.shift_left(shift).slice_bits(low, high), strict=True)
            return [builder.add_gate(pair, (AND_TABLE, OR_TABLE, XOR_TABLE)[operator_index]) for pair in pairs]
        case 11, _, data:  # sum of several terms
            terms = [
                (bool(data[2 * index]), word.shift_left(data[2 * index + 1])) for index, word in enumerate(operands)
            ]
            return _build_sum(builder, terms, low, high)
    raise InputError(f"alkaid's opcode {operation.opcode} is not supported. Trace the model with alkaid 0.8.")


def lower_network(path: str | Path) -> tuple[Netlist, list[FixedPointFormat], list[FixedPointFormat]]:
    """Lower the `CombLogic` saved at `path`. Return its netlist, and the formats of its inputs and of its outputs.

    Inputs and outputs are each packed from bit 0 upwards.
    """
    from alkaid.types import CombLogic

    with translate_read_errors(path, "an alkaid program"):
        program = CombLogic.load(require_file(path))
    unshifted_formats = [_convert_interval(interval) for interval in program.inp_qint]
    starts = np.cumsum([FIRST_INPUT, *(input_format.bits for input_format in unshifted_formats)]).tolist()
    builder = NetlistBuilder(max(starts[-1] - FIRST_INPUT, 1))
    words: list[FixedPointWord] = []
    # A multiplexer reads only the highest bit of its third operand.
    fully_read_indices = {
        *program.out_idxs,
        *(index for operation in program.ops for index in operation.addr[: 2 if operation.opcode == 6 else None]),
    }
    for index, operation in enumerate(program.ops):
        result_format = _convert_interval(operation.qint)
        low = -result_format.fraction_bits
        if operation.opcode == -1:
            bits = list(range(starts[operation.data[0]], starts[operation.data[0] + 1]))
        elif operation.opcode == 4 and result_format.signed and index not in fully_read_indices:
            # alkaid clamps by the sign of a difference with a constant. A comparator is smaller than that adder.
            bound = -math.ldexp(operation.data[0], -operation.data[1])
            bits = [_build_less_than(builder, words[operation.addr[0]], bound)] * result_format.bits
        else:
            operands = [words[address] for address in operation.addr]
            bits = _lower_operation(builder, program, operation, operands, low, low + result_format.bits)
        words.append(FixedPointWord(bits, result_format.signed, low))
    outputs: list[int] = []
    output_formats = []
    for index, shift, is_negated, interval in zip(
        program.out_idxs, program.out_shifts, program.out_negs, program.out_qint, strict=True
    ):
        output_format = _convert_interval(interval) if index >= 0 else FixedPointFormat(0)
        terms = [(not is_negated, words[index].shift_left(shift))] if index >= 0 else []
        low = -output_format.fraction_bits
        outputs += _build_sum(builder, terms, low, low + output_format.bits)
        output_formats.append(output_format)
    input_formats = [
        replace(input_format, fraction_bits=input_format.fraction_bits + shift)
        for input_format, shift in zip(unshifted_formats, program.inp_shifts, strict=True)
    ]
    return builder.build_netlist(outputs or [ZERO]), input_formats, output_formats
