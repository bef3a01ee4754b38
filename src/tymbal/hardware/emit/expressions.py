"""Formats gates as Boolean expressions. A net is named after its node's role and its index among those, as `sum_12`."""

from dataclasses import dataclass
from functools import lru_cache

import numba
import numpy as np

from tymbal.circuit import MAX_FAN_IN, UNUSED
from tymbal.core.arrays import Array
from tymbal.hardware.emit.formatting import PREFIX_SHIFT, format_lines
from tymbal.hardware.netlist.graph import Netlist, NodeArray, NodeRole
from tymbal.hardware.netlist.pipeline import PipelineStage

_ROWS_WITH_PIN_CLEAR = np.array(
    [sum(1 << row for row in range(64) if not row >> pin & 1) for pin in range(MAX_FAN_IN)], np.uint64
)
_UNUSED_ROLE = int(NodeRole.UNUSED)


@dataclass(frozen=True)
class LanguageSyntax:
    """A language's Boolean operators, and its statement that assigns a gate's value."""

    not_operator: str
    and_operator: str
    or_operator: str
    xor_operator: str
    conditional: str
    """A format string for the condition, the value if it is true, and the value if it is false."""
    assignment: str
    """A format string with the fields `net`, `node` and `value`."""
    boundary_assignment: str | None = None
    """The same for a gate across which synthesis must not optimise, if that differs."""
    constant_prefix: str = "bit_"
    """The text that makes a constant of the digit 0 or 1 after it."""


@lru_cache(maxsize=65536)
def format_expression(syntax: LanguageSyntax, input_count: int, table: int) -> str:
    """Format the truth `table` of `input_count` inputs in `syntax`, by Shannon expansion.

    Input k is written as the format field `{k}`.
    """
    if not input_count:
        return f"{syntax.constant_prefix}{table & 1}"
    half_size = 1 << input_count - 1
    ones = (1 << half_size) - 1
    low, high = table & ones, table >> half_size & ones
    if low == high:
        return format_expression(syntax, input_count - 1, low)
    variable = f"{{{input_count - 1}}}"
    negated_variable = syntax.not_operator + variable
    if {low, high} == {0, ones}:
        return variable if high else negated_variable
    if_low, if_high = (format_expression(syntax, input_count - 1, cofactor) for cofactor in (low, high))
    if low in (0, ones):
        return (
            f"({negated_variable} {syntax.or_operator} {if_high})"
            if low
            else f"({variable} {syntax.and_operator} {if_high})"
        )
    if high in (0, ones):
        return (
            f"({variable} {syntax.or_operator} {if_low})"
            if high
            else f"({negated_variable} {syntax.and_operator} {if_low})"
        )
    if low ^ high == ones:
        return f"({variable} {syntax.xor_operator} {if_low})"
    return syntax.conditional.format(variable, if_high, if_low)


@numba.njit(cache=True)
def _mark_read_nodes(gates: Array, fanin: Array, tables: Array, is_read: Array) -> None:
    """Set the entry of `is_read` for each input on which the truth table of one of `gates` depends."""
    for node in gates:
        used_rows = np.uint64(1)
        for pin in range(MAX_FAN_IN):
            if fanin[node, pin] != UNUSED:
                used_rows |= used_rows << np.uint64(1 << pin)
        table = tables[node] & used_rows
        for pin in range(MAX_FAN_IN):
            if fanin[node, pin] != UNUSED and (table ^ table >> np.uint64(1 << pin)) & _ROWS_WITH_PIN_CLEAR[pin]:
                is_read[fanin[node, pin]] = True


@numba.njit(cache=True)
def _label_nodes(roles: Array, is_read: Array) -> Array:
    """Return each node's value for `format_lines`: its role and its index among those, or UNUSED if not `is_read`."""
    labels = np.empty(len(roles), np.int32)
    role_counts = np.zeros(_UNUSED_ROLE, np.int32)
    for node in range(len(roles)):
        role = roles[node]
        labels[node] = (
            role << PREFIX_SHIFT | role_counts[role] if is_read[node] else _UNUSED_ROLE << PREFIX_SHIFT | node
        )
        role_counts[role] += 1
    return labels


@numba.njit(cache=True)
def _group_gates(
    nodes: Array, fanin: Array, tables: Array, is_boundary: Array, labels: Array
) -> tuple[Array, Array, Array]:
    """Group the gates `nodes` by the text template that they need.

    Return each gate's group, each gate's row, and each group's key. A row has the `labels` of the gate's inputs and of
    the gate, then its node. A key is a truth table and the tag `2 * input_count + is_boundary`.
    """
    groups = np.empty(len(nodes), np.int32)
    rows = np.empty((len(nodes), MAX_FAN_IN + 2), np.int32)
    keys, key_count = np.empty((len(nodes), 2), np.uint64), 0
    # A hash table of 1 + the group index, with linear probing.
    slots = np.zeros(2 * len(nodes), np.int32)
    for gate in range(len(nodes)):
        node = nodes[gate]
        input_count = 0
        for pin in range(MAX_FAN_IN):
            rows[gate, pin] = labels[fanin[node, pin]]
            input_count += fanin[node, pin] != UNUSED
        rows[gate, MAX_FAN_IN] = labels[node]
        rows[gate, MAX_FAN_IN + 1] = node
        tag = np.uint64(2 * input_count + is_boundary[gate])
        key_hash = (tables[node] * np.uint64(0x9E3779B97F4A7C15) + tag) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64((key_hash >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32))
        while slots[slot] and (keys[slots[slot] - 1, 0] != tables[node] or keys[slots[slot] - 1, 1] != tag):
            slot = (slot + 1) % len(slots)
        if not slots[slot]:
            keys[key_count, 0], keys[key_count, 1] = tables[node], tag
            key_count += 1
            slots[slot] = key_count
        groups[gate] = slots[slot] - 1
    return groups, rows, keys[:key_count]


class StageFormatter:
    """Formats the lines of one `stage` of `netlist` in `syntax`. A net that nothing reads is named `unused_NODE`."""

    def __init__(self, syntax: LanguageSyntax, netlist: Netlist, stage: PipelineStage) -> None:
        self._syntax = syntax
        self._netlist = netlist
        self._stage = stage
        self._is_read = np.zeros(len(netlist.kind), bool)
        self._is_read[stage.outputs] = True
        self._is_read[netlist.role == NodeRole.BIT] = True
        for shape, rows in stage.blocks.items():
            self._is_read[rows[:, : shape.input_count]] = True
        _mark_read_nodes(stage.gates, netlist.fanin, netlist.table, self._is_read)
        self._labels = _label_nodes(netlist.role, self._is_read)
        self._prefixes = ["", *(f"{role.name.lower()}_" for role in NodeRole)]
        self._prefixes[NodeRole.BIT] = syntax.constant_prefix

    @property
    def read_input_indices(self) -> Array:
        """The indices into `stage.inputs` of the non-constant inputs that the stage reads."""
        inputs = self._stage.inputs
        return np.flatnonzero(self._is_read[inputs] & (self._netlist.role[inputs] != NodeRole.BIT))

    def format_nets(self, template: str, nodes: NodeArray, *numbers: Array) -> str:
        """Format `template` once per row of `nodes`. Its fields are that row's nets, then its `numbers`."""
        rows = np.column_stack([self._labels[nodes], *numbers]).astype(np.int32)
        return format_lines([template], np.zeros(len(rows), np.int32), rows, self._prefixes)

    def format_inputs(self, template: str) -> str:
        """Format `template` with the net and the bit index of each input that the stage reads."""
        indices = self.read_input_indices
        return self.format_nets(template, self._stage.inputs[indices], indices)

    def format_outputs(self, template: str) -> str:
        """Format `template` with the net and the bit index of each output of the stage."""
        return self.format_nets(template, self._stage.outputs, np.arange(len(self._stage.outputs)))

    def format_gates(self) -> str:
        """Format one assignment line for each gate."""
        syntax, netlist, stage = self._syntax, self._netlist, self._stage
        groups, rows, keys = _group_gates(stage.gates, netlist.fanin, netlist.table, stage.is_boundary, self._labels)
        assignments = (syntax.assignment, syntax.boundary_assignment or syntax.assignment)
        fields = {"net": f"{{{MAX_FAN_IN}}}", "node": f"{{{MAX_FAN_IN + 1}}}"}
        templates = [
            assignments[tag & 1].format(**fields, value=format_expression(syntax, tag >> 1, table))
            for table, tag in keys.tolist()
        ]
        return format_lines(templates, groups, rows, self._prefixes)
