"""The bit-level netlist that circuits and networks are lowered to, and that every netlist printer reads.

A node is one bit: a constant, an input, a gate of up to six earlier nodes, or an output pin of a block. A block is
either a counter, which adds up to six bits, or a carry chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tymbal.circuit import MAX_FAN_IN, UNUSED
from tymbal.core.arrays import Array

ZERO, ONE, FIRST_INPUT = range(3)
SOURCE, GATE, COUNTER_PIN, FIRST_CHAIN_PIN, CHAIN_PIN = range(5)
type NodeArray = NDArray[np.int32]


class NodeRole(IntEnum):
    """The part of a design that a node belongs to. The printers name each net after its role."""

    BIT = 1
    X = 2
    MASK = 3
    COMPARE = 4
    GATE = 5
    SUM = 6
    TABLE = 7
    ARGMAX = 8
    NET = 9
    UNUSED = 10


@dataclass(frozen=True)
class CounterShape:
    """Adds `low_count` bits of weight 1 and `high_count` of weight 2, modulo `2**output_count`. An output is a LUT."""

    low_count: int
    high_count: int
    output_count: int

    @property
    def name(self) -> str:
        """The suffix of the counter's module name."""
        return f"count_{self.low_count}_{self.high_count}_to_{self.output_count}"

    @property
    def input_count(self) -> int:
        """The number of input bits."""
        return self.low_count + self.high_count

    @property
    def truth_tables(self) -> list[int]:
        """The truth table of each output."""
        sums = [row.bit_count() + (row >> self.low_count).bit_count() for row in range(1 << self.input_count)]
        return [sum((total >> bit & 1) << row for row, total in enumerate(sums)) for bit in range(self.output_count)]


@dataclass(frozen=True)
class ChainShape:
    """A carry chain: `(p ^ g) + g` for the inputs p (propagate), then g (generate). Only the gates for p use LUTs."""

    output_count: int

    @property
    def name(self) -> str:
        """The suffix of the chain's module name."""
        return f"chain_{self.output_count}"

    @property
    def input_count(self) -> int:
        """The number of input bits."""
        return 2 * self.output_count


type BlockShape = CounterShape | ChainShape


@dataclass(frozen=True, eq=False)
class Netlist:
    """Nodes in topological order. `kind`, `role`, `fanin` and `table` have one row per node."""

    input_bits: int
    kind: NDArray[np.uint8]
    role: NDArray[np.uint8]
    """A `NodeRole`."""
    fanin: NodeArray
    """Shape (node_count, MAX_FAN_IN), padded with UNUSED: the inputs of a gate, or of a pin's counter.

    A chain's pin has its propagate input, then the generate input and the pin of the next lower bit.
    """
    table: NDArray[np.uint64]
    counters: dict[CounterShape, NodeArray]
    """The first pin of each counter. Its other pins are the following nodes."""
    chains: tuple[range, ...]
    """The pins of each chain."""
    outputs: NodeArray
    frozen_support: NodeArray
    """The support of the leading nodes that are already mapped to LUTs."""


@lru_cache(maxsize=4096)
def _reduce_table(pattern: tuple[int, ...], table: int) -> tuple[tuple[int, ...], int]:
    """Return the variables on which `table` depends, and the table over them.

    `pattern` holds, for each input of `table`, ZERO, ONE, or 2 + the index of a variable.
    """

    def evaluate_row(row: int) -> int:
        signals = row << 2 | 0b10
        return table >> sum((signals >> signal & 1) << pin for pin, signal in enumerate(pattern)) & 1

    variable_count = max((ONE, *pattern)) - ONE
    values = [evaluate_row(row) for row in range(1 << variable_count)]
    support = tuple(
        variable
        for variable in range(variable_count)
        if any(value != values[row ^ 1 << variable] for row, value in enumerate(values))
    )
    old_rows = [
        sum((row >> pin & 1) << variable for pin, variable in enumerate(support)) for row in range(1 << len(support))
    ]
    return support, sum(values[old_row] << row for row, old_row in enumerate(old_rows))


def _pad_rows(array: Array, row_count: int) -> Array:
    """Return a copy of `array`, extended with zeros to `row_count` rows."""
    padded_array = np.zeros((row_count, *array.shape[1:]), array.dtype)
    padded_array[: len(array)] = array
    return padded_array


class NetlistBuilder:
    """Builds a netlist node by node. Its inputs are `data_bits` bits of values, then `mask_bits` bits of a mask."""

    def __init__(self, data_bits: int, mask_bits: int = 0) -> None:
        self.input_bits = data_bits + mask_bits
        self.node_count = 0
        self._kind = np.empty(0, np.uint8)
        self._fanin = np.empty((0, MAX_FAN_IN), np.int32)
        self._table = np.empty(0, np.uint64)
        self._counters: dict[CounterShape, list[NodeArray]] = {}
        self._chains: list[range] = []
        self._gate_cache: dict[tuple[int, ...], int] = {}
        self._frozen_support = self._fanin
        self._sections: list[tuple[int, NodeRole]] = []
        for role, count in ((NodeRole.BIT, FIRST_INPUT), (NodeRole.X, data_bits), (NodeRole.MASK, mask_bits)):
            self.set_role(role)
            self._allocate_nodes(count, SOURCE)
        self.set_role(NodeRole.NET)

    def set_role(self, role: NodeRole) -> None:
        """Assign `role` to all subsequently added nodes."""
        self._sections.append((self.node_count, role))

    def _allocate_nodes(self, count: int, kind: int) -> int:
        """Append `count` unconnected nodes of `kind`, and return the first."""
        first_node = self.node_count
        self.node_count += count
        if self.node_count > len(self._kind):
            self._kind, self._table, self._fanin = (
                _pad_rows(array[:first_node], self.node_count * 3 // 2)
                for array in (self._kind, self._table, self._fanin)
            )
        self._fanin[first_node : self.node_count] = UNUSED
        self._kind[first_node : self.node_count] = kind
        return first_node

    def is_gate(self, node: int) -> bool:
        """Return whether `node` is a gate."""
        return bool(self._kind[node] == GATE)

    def add_gate(self, inputs: Sequence[int], table: int) -> int:
        """Return a node equal to bit `sum(inputs[k] << k)` of `table`. Constants are folded, and equal gates shared."""
        variables = sorted(set(inputs) - {ZERO, ONE})
        pattern = tuple(node if node <= ONE else 2 + variables.index(node) for node in inputs)
        support, table = _reduce_table(pattern, table)
        if not support:
            return ONE if table else ZERO
        if len(support) == 1 and table == 0b10:
            return variables[support[0]]
        key = (table, *(variables[index] for index in support))
        if key not in self._gate_cache:
            node = self._gate_cache[key] = self._allocate_nodes(1, GATE)
            self._fanin[node, : len(support)] = key[1:]
            self._table[node] = table
        return self._gate_cache[key]

    def append_gates(self, fanin: NodeArray, tables: NDArray[np.uint64]) -> None:
        """Append one gate, without folding, for each of `tables` and each row of `fanin`, of shape (N, MAX_FAN_IN)."""
        first_node = self._allocate_nodes(len(tables), GATE)
        self._fanin[first_node : self.node_count] = fanin
        self._table[first_node : self.node_count] = tables

    def append_counters(self, shape: CounterShape, inputs: NodeArray) -> None:
        """Append the pins of one counter of `shape` for each row of `inputs`, of shape (N, shape.input_count)."""
        first_node = self._allocate_nodes(len(inputs) * shape.output_count, COUNTER_PIN)
        self._fanin[first_node : self.node_count, : shape.input_count] = inputs.repeat(shape.output_count, axis=0)
        first_pins = np.arange(first_node, self.node_count, shape.output_count, dtype=np.int32)
        self._counters.setdefault(shape, []).append(first_pins)

    def append_chain(self, propagate: Sequence[int], generate: Sequence[int]) -> range:
        """Append a carry chain, and return its sum bits. A bit's carry is its `generate` where its `propagate` is 0."""
        first_node = self._allocate_nodes(len(propagate), CHAIN_PIN)
        pins = range(first_node, self.node_count)
        self._kind[first_node] = FIRST_CHAIN_PIN
        self._fanin[first_node : self.node_count, 0] = propagate
        self._fanin[first_node + 1 : self.node_count, 1] = generate[:-1]
        self._fanin[first_node + 1 : self.node_count, 2] = pins[:-1]
        self._chains.append(pins)
        return pins

    def freeze_mapping(self, support: NodeArray) -> None:
        """Freeze the LUT `support` of the existing nodes, and clear the gate cache so that later gates share none."""
        self._frozen_support = support
        self._gate_cache.clear()

    def build_netlist(self, outputs: Sequence[int] | NodeArray) -> Netlist:
        """Return the netlist of the existing nodes, with the nodes `outputs` as its output bits."""
        starts, roles = zip(*self._sections, strict=True)
        return Netlist(
            input_bits=self.input_bits,
            kind=self._kind[: self.node_count],
            role=np.array(roles, np.uint8).repeat(np.diff([*starts, self.node_count])),
            fanin=self._fanin[: self.node_count],
            table=self._table[: self.node_count],
            counters={shape: np.concatenate(pins) for shape, pins in self._counters.items()},
            chains=tuple(self._chains),
            outputs=np.array(outputs, np.int32),
            frozen_support=self._frozen_support,
        )
