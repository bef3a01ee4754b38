"""Splits a netlist into pipeline stages with a limited number of logic levels. Each stage ends in a register."""

from dataclasses import dataclass

import numba
import numpy as np

from tymbal.circuit import MAX_FAN_IN, UNUSED
from tymbal.core.arrays import Array
from tymbal.hardware.netlist.graph import FIRST_INPUT, GATE, ONE, ZERO, BlockShape, ChainShape, Netlist, NodeArray
from tymbal.hardware.netlist.mapping import map_to_luts


@dataclass(frozen=True, eq=False)
class PipelineStage:
    """The combinational logic between two registers."""

    inputs: NodeArray
    """The nodes in the preceding register; for the first stage, the netlist's inputs."""
    gates: Array
    """The stage's LUTs and the gates merged into them, in topological order."""
    is_boundary: Array
    """Per gate: it is a LUT that another LUT of this stage reads, so synthesis must not optimise across it."""
    blocks: dict[BlockShape, NodeArray]
    """One row per block: its inputs, then its output pins."""
    outputs: NodeArray
    """The nodes in the following register."""


def count_stages(level_count: int, levels_per_stage: int) -> int:
    """Return the number of stages, at least 1, for `level_count` logic levels at `levels_per_stage`."""
    return max(1, -(-level_count // levels_per_stage))


@numba.njit(cache=True)
def _analyze_readers(kind: Array, is_mapped: Array, support: NodeArray, node_stages: Array) -> tuple[Array, Array]:
    """Return, per node, the last stage that reads it, and whether a LUT of its own stage reads it."""
    last_stages = np.full(len(kind), -1, np.int32)
    is_boundary = np.zeros(len(kind), np.bool_)
    for node in range(len(kind)):
        for pin in range(MAX_FAN_IN if is_mapped[node] else 0):
            source = support[node, pin]
            if source == UNUSED:
                break
            last_stages[source] = max(last_stages[source], node_stages[node])
            is_boundary[source] |= kind[node] == GATE and node_stages[source] == node_stages[node]
    return last_stages, is_boundary


@numba.njit(cache=True)
def _mark_merged_gates(is_selected: Array, is_mapped: Array, fanin: NodeArray) -> None:
    """Extend the mask `is_selected` from LUTs to the gates that are merged into them."""
    for node in range(len(is_selected) - 1, -1, -1):
        for pin in range(MAX_FAN_IN if is_selected[node] else 0):
            source = fanin[node, pin]
            if source > ONE and not is_mapped[source]:
                is_selected[source] = True


def _collect_used_blocks(netlist: Netlist, is_mapped: Array) -> dict[BlockShape, NodeArray]:
    """Collect the blocks of `netlist` that have a mapped pin, in the layout of `PipelineStage.blocks`."""
    blocks: dict[BlockShape, NodeArray] = {}
    for shape, first_pins in netlist.counters.items():
        pins: NodeArray = np.add.outer(first_pins, np.arange(shape.output_count, dtype=np.int32))
        blocks[shape] = np.hstack([netlist.fanin[first_pins, : shape.input_count], pins])[is_mapped[pins].any(axis=1)]
    # A carry chain ends at its highest used pin, whose carry output is unconnected.
    chains = np.array([(pins[0], is_mapped[pins.start : pins.stop].sum()) for pins in netlist.chains], np.int32)
    starts, lengths = chains.reshape(-1, 2).T
    for length in np.unique(lengths[lengths > 0]).tolist():
        pins = starts[lengths == length, None] + np.arange(length, dtype=np.int32)
        top_generate = np.full((len(pins), 1), ZERO, np.int32)
        blocks[ChainShape(length)] = np.hstack(
            [netlist.fanin[pins, 0], netlist.fanin[pins[:, 1:], 1], top_generate, pins]
        )
    return blocks


def split_into_stages(netlist: Netlist, levels_per_stage: int) -> list[PipelineStage]:
    """Split `netlist` into stages of at most `levels_per_stage` logic levels. Their number is the latency in cycles."""
    mapping = map_to_luts(netlist)
    stage_count = count_stages(int(mapping.level.max()), levels_per_stage)
    node_stages = np.maximum(mapping.level - 1, 0) // np.int32(levels_per_stage)
    last_stages, is_boundary = _analyze_readers(netlist.kind, mapping.is_mapped, mapping.support, node_stages)
    last_stages[netlist.outputs] = stage_count
    last_stages[:FIRST_INPUT] = -1
    blocks = _collect_used_blocks(netlist, mapping.is_mapped)
    # An unused pin has level 0, so a block's stage is the maximum over its pins.
    block_stages = {shape: node_stages[rows[:, shape.input_count :]].max(axis=1) for shape, rows in blocks.items()}
    is_lut = mapping.is_mapped & (netlist.kind == GATE)
    stages = []
    inputs = np.arange(FIRST_INPUT, FIRST_INPUT + netlist.input_bits, dtype=np.int32)
    for index in range(stage_count):
        is_in_stage = is_lut & (node_stages == index)
        _mark_merged_gates(is_in_stage, mapping.is_mapped, netlist.fanin)
        gates = np.flatnonzero(is_in_stage)
        stage_blocks = {
            shape: blocks[shape][indices == index] for shape, indices in block_stages.items() if index in indices
        }
        registered_nodes = np.flatnonzero((node_stages <= index) & (last_stages > index))
        # A register has at least one bit, even if every output is constant.
        outputs = np.array(registered_nodes if len(registered_nodes) else [ZERO], np.int32)
        stages.append(PipelineStage(inputs, gates, is_boundary[gates], stage_blocks, outputs))
        inputs = outputs
    return stages
