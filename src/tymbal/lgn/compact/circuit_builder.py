"""Conversion of terms and tied bit sets with integer weights to the comparisons, gates and sum of a circuit."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tymbal.circuit import MAX_FAN_IN, UNUSED, Circuit
from tymbal.core.arrays import Array
from tymbal.lgn.compact.regression import DesignMatrix
from tymbal.lgn.compact.terms import Literal, Term, ThresholdPool

_MAX_CHAIN_DEPTH = 4
"""A gate this deep in a term's tree reads only other gates, so that no long chain delays the sum."""
_FIRST_GATE_NODE = 2**30
"""Gates are numbered from here until the number of comparisons is known."""


@dataclass
class _AndGate:
    """An AND gate to which operands are being added."""

    operands: list[tuple[int, bool]] = field(default_factory=list)
    """Pairs of a node and the value that it must have."""
    free_pin_count: int = MAX_FAN_IN
    depth: int = 1


def _pack_and_tree(operands: Sequence[tuple[int, bool]], pin_counts: Sequence[int]) -> list[_AndGate]:
    """Pack the AND of `operands`, which take `pin_counts` pins, into gates numbered -1, -2, ..., the root last.

    Each gate fits one LUT, together with the comparisons that it absorbs.
    """
    open_gates: list[_AndGate] = []
    closed_gates: list[_AndGate] = []

    def add_operand(operand: tuple[int, bool], pin_count: int, depth: int) -> None:
        """Add `operand` to the fullest open gate with `pin_count` free pins that allows `depth`, or to a new gate."""
        candidates = [
            gate
            for gate in open_gates
            if gate.free_pin_count >= pin_count and (depth < _MAX_CHAIN_DEPTH or gate.depth >= depth)
        ]
        gate = min(candidates, key=lambda gate: gate.free_pin_count, default=_AndGate())
        if not candidates:
            open_gates.append(gate)
        gate.operands.append(operand)
        gate.free_pin_count -= pin_count
        gate.depth = max(gate.depth, depth)

    for pin_count, operand in sorted(zip(pin_counts, operands, strict=True), reverse=True):
        add_operand(operand, pin_count, 1)
    while True:
        open_gates.sort(key=lambda gate: (gate.depth >= _MAX_CHAIN_DEPTH, gate.free_pin_count))
        closed_gates.append(open_gates.pop(0))
        if not open_gates:
            return closed_gates
        add_operand((-len(closed_gates), True), 1, closed_gates[-1].depth + 1)


class _CircuitBuilder:
    """The nodes of a circuit under construction. Each method returns a node, and reuses an equal one."""

    def __init__(self, pool: ThresholdPool) -> None:
        self.pool = pool
        self.comparison_nodes: dict[tuple[int, int, int], int] = {}
        self.gate_nodes: dict[tuple[tuple[int, ...], int], int] = {}

    def add_comparison(self, input_index: int, threshold: int, bit_count: int) -> int:
        """Add the comparison of the low `bit_count` bits of input `input_index` with `threshold`."""
        return self.comparison_nodes.setdefault((input_index, threshold, bit_count), len(self.comparison_nodes))

    def add_gate(self, sources: Sequence[int], truth_table: int) -> int:
        """Add a gate that applies `truth_table` to the nodes `sources`."""
        return self.gate_nodes.setdefault((tuple(sources), truth_table), _FIRST_GATE_NODE + len(self.gate_nodes))

    def add_word_comparison(self, word: Sequence[int], threshold: int) -> int:
        """Add `word >= threshold`, for nodes from the lowest bit up and `threshold` > 0. A long word uses a carry."""
        while not threshold & 1:
            word, threshold = word[1:], threshold >> 1
        low_bits, high_bits = word[:MAX_FAN_IN], word[MAX_FAN_IN:]
        carry = self.add_gate(low_bits, 2**2 ** len(low_bits) - 2 ** (threshold % 2**MAX_FAN_IN))
        return self.add_word_comparison([carry, *high_bits], threshold >> MAX_FAN_IN << 1 | 1) if high_bits else carry

    def add_bit_or(self, input_indices: Sequence[int], bit_index: int) -> int:
        """Add the OR of bit `bit_index` of `input_indices`. It splits at powers of six, to reuse narrower ORs."""
        if len(input_indices) == 1:
            return self.add_comparison(input_indices[0], 2**bit_index, bit_index + 1)
        width = 1
        while width * MAX_FAN_IN < len(input_indices):
            width *= MAX_FAN_IN
        nodes = [self.add_bit_or(group, bit_index) for group in itertools.batched(input_indices, width)]
        return self.add_gate(nodes, 2**2 ** len(nodes) - 2)

    def add_literal(self, literal: Literal) -> int:
        """Add the comparison in `literal`, of an input or of a pooled word, without its negation."""
        threshold = int(self.pool.thresholds[literal[:2]])
        if literal.input_index not in self.pool.words:
            return self.add_comparison(literal.input_index, threshold, self.pool.input_bits)
        input_indices, lowest_bit = self.pool.words[literal.input_index]
        word = [self.add_bit_or(input_indices, bit_index) for bit_index in range(lowest_bit, self.pool.input_bits)]
        return self.add_word_comparison(word, -(-threshold >> lowest_bit))

    def add_term(self, term: Term, pin_counts: Sequence[int]) -> int:
        """Add the AND of the literals of `term`, which take `pin_counts` pins."""
        nodes: list[int] = []
        for gate in _pack_and_tree([(self.add_literal(literal), literal.is_above) for literal in term], pin_counts):
            sources = [source if source >= 0 else nodes[~source] for source, _ in gate.operands]
            nodes.append(self.add_gate(sources, 1 << sum(value << pin for pin, (_, value) in enumerate(gate.operands))))
        return nodes[-1]

    def renumber_nodes(self, nodes: object) -> Array:
        """Convert the nested lists `nodes` to an array of final node indices, in which gates follow comparisons."""
        indices = np.array(nodes, np.int32)
        return np.where(indices < _FIRST_GATE_NODE, indices, indices - _FIRST_GATE_NODE + len(self.comparison_nodes))


def build_sum_circuit(design: DesignMatrix, weights: Array, input_shape: tuple[int, ...]) -> Circuit:
    """Build the circuit that sums the terms of `design` with the integer `weights`, with a placeholder output table.

    A bit of negative weight is inverted, which adds a constant to the sum. `input_shape` is that of one event.
    """
    builder = _CircuitBuilder(design.pool)
    integer_weights = weights.astype(int).tolist()
    term_weights = {term: weight for term, weight in zip(design.terms, integer_weights, strict=False) if weight}
    summands = [
        (builder.add_term(term, pin_counts), weight if design.pool.get_minority(term)[1] else -weight)
        for (term, weight), pin_counts in zip(
            term_weights.items(), design.pool.count_pins(list(term_weights)), strict=True
        )
    ]
    summands += [
        (builder.add_bit_or(input_indices, bit_index), weight * factor)
        for tied_set, weight in zip(design.tied_sets, integer_weights[len(design.terms) :], strict=True)
        for input_indices, bit_index, factor in tied_set.bits
        if weight
    ]
    sum_nodes = [node if weight > 0 else builder.add_gate([node], 0b01) for node, weight in summands]
    input_indices, thresholds, bit_counts = np.array(list(builder.comparison_nodes), np.int32).reshape(-1, 3).T
    return Circuit(
        input_shape=input_shape,
        input_bits=design.pool.input_bits,
        compare_input=input_indices,
        compare_threshold=thresholds,
        compare_bits=bit_counts,
        gate_inputs=builder.renumber_nodes(
            [[*sources, *[UNUSED] * (MAX_FAN_IN - len(sources))] for sources, _ in builder.gate_nodes]
        ),
        gate_table=np.array([truth_table for _, truth_table in builder.gate_nodes], np.uint64),
        sum_nodes=builder.renumber_nodes(sum_nodes),
        sum_weights=np.array([abs(weight) for _, weight in summands], np.int32),
        sum_shift=0,
        output_table=np.zeros(1, np.int32),
        fraction_bits=0,
    )
