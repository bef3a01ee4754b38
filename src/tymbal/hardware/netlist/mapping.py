"""Maps gates to six-input LUTs.

Every gate starts as a LUT. It is merged into its readers if each of them then still has at most six inputs. Gates that
add the fewest inputs are merged first. Merging never adds a logic level, and each pass takes linear time.
"""

from dataclasses import dataclass

import numba
import numpy as np

from tymbal.circuit import MAX_FAN_IN, UNUSED
from tymbal.core.arrays import Array
from tymbal.hardware.netlist.graph import CHAIN_PIN, FIRST_CHAIN_PIN, GATE, ONE, SOURCE, Netlist, NodeArray

_MAX_GROWTH_PER_PASS = (3, 2**30)


@dataclass(frozen=True, eq=False)
class LutMapping:
    """The assignment of a netlist's gates to LUTs. Each array has one row per node."""

    is_mapped: Array
    """The nodes that exist in hardware: the LUTs, pins and sources on which an output depends."""
    support: NodeArray
    """Shape (node_count, MAX_FAN_IN): the mapped nodes that a mapped node reads, padded with UNUSED."""
    level: NodeArray
    """The number of logic levels up to and including a mapped node. A LUT is one level, and so is a carry chain."""


@numba.njit(cache=True)
def _initialize_mapping(kind: Array, fanin: NodeArray, outputs: NodeArray) -> tuple[Array, Array, NodeArray]:
    """Return the mask of the nodes that `outputs` need, the mask of mergeable nodes, and their distinct inputs."""
    is_mapped = np.zeros(len(kind), np.bool_)
    is_mergeable = kind == GATE
    support = np.full(fanin.shape, UNUSED, np.int32)
    for node in outputs:
        is_mapped[node], is_mergeable[node] = True, False
    for node in range(len(kind) - 1, -1, -1):
        size = 0
        for pin in range(MAX_FAN_IN if is_mapped[node] else 0):
            source = fanin[node, pin]
            if source == UNUSED:
                break
            is_new = source > ONE
            for other_pin in range(size):
                is_new &= support[node, other_pin] != source
            if is_new:
                support[node, size] = source
                size += 1
                is_mapped[source] = True
                is_mergeable[source] &= kind[node] == GATE
    return is_mapped, is_mergeable, support


@numba.njit(cache=True)
def _merge_gates(is_mapped: Array, is_mergeable: Array, support: NodeArray, start: int, max_growth: int) -> None:
    """Merge each gate from node `start` on into its readers, if that adds at most `max_growth` inputs in total.

    Inputs are compared pairwise without branches, because branches on a netlist are unpredictable.
    """
    # The readers of node n are readers[offsets[n] : offsets[n + 1]]. A merge changes only those of earlier nodes.
    offsets = np.zeros(len(is_mapped) + 3, np.int32)
    sizes = np.zeros(len(is_mapped), np.uint8)
    for reader in range(start, len(is_mapped)):
        for pin in range(MAX_FAN_IN if is_mapped[reader] else 0):
            if support[reader, pin] == UNUSED:
                break
            offsets[np.uint32(support[reader, pin] + 2)] += 1
            sizes[reader] += 1
    for node in range(1, len(offsets)):
        offsets[node] += offsets[node - 1]
    readers = np.empty(offsets[-1], np.uint32)
    for reader in range(start, len(is_mapped)):
        for pin in range(sizes[reader]):
            source = np.uint32(support[reader, pin] + 1)
            readers[np.uint32(offsets[source])] = reader
            offsets[source] += 1
    for node in range(start, len(is_mapped)):
        if not (is_mapped[node] and is_mergeable[node]):
            continue
        growth, can_merge = 0, True
        for index in range(np.uint32(offsets[node]), np.uint32(offsets[node + 1])):
            row = readers[index]
            added_count = sizes[node] - 1
            for pin in range(sizes[node]):
                for reader_pin in range(MAX_FAN_IN):
                    added_count -= support[row, reader_pin] == support[node, pin]
            growth += added_count
            if sizes[row] + added_count > MAX_FAN_IN or growth > max_growth:
                can_merge = False
                break
        if not can_merge:
            continue
        is_mapped[node] = False
        for index in range(np.uint32(offsets[node]), np.uint32(offsets[node + 1])):
            row = readers[index]
            size = sizes[row] - 1
            last_source = support[row, size]
            for reader_pin in range(MAX_FAN_IN):
                support[row, reader_pin] = last_source if support[row, reader_pin] == node else support[row, reader_pin]
            support[row, size] = UNUSED
            for pin in range(sizes[node]):
                is_new = True
                for reader_pin in range(MAX_FAN_IN):
                    is_new &= support[row, reader_pin] != support[node, pin]
                if is_new:
                    support[row, size] = support[node, pin]
                    size += 1
            sizes[row] = size


@numba.njit(cache=True)
def _compute_levels(kind: Array, is_mapped: Array, support: NodeArray) -> NodeArray:
    """Compute the logic level of each mapped node."""
    level = np.zeros(len(kind), np.int32)
    for node in range(len(kind)):
        if not is_mapped[node] or kind[node] in (SOURCE, CHAIN_PIN):
            continue
        # All pins of a chain have the same level, so that no register splits the chain.
        stop = node + 1
        while kind[node] == FIRST_CHAIN_PIN and stop < len(kind) and kind[stop] == CHAIN_PIN and is_mapped[stop]:
            stop += 1
        max_level = 0
        for member in range(node, stop):
            for pin in range(MAX_FAN_IN):
                if support[member, pin] != UNUSED:
                    max_level = max(max_level, level[support[member, pin]])
        for member in range(node, stop):
            level[member] = max_level + 1
    return level


def map_to_luts(netlist: Netlist) -> LutMapping:
    """Choose which gates of `netlist` become LUTs, and drop the nodes that no output needs."""
    start = len(netlist.frozen_support)
    fanin = np.concatenate([netlist.frozen_support, netlist.fanin[start:]])
    is_mapped, is_mergeable, support = _initialize_mapping(netlist.kind, fanin, netlist.outputs)
    for max_growth in _MAX_GROWTH_PER_PASS:
        _merge_gates(is_mapped, is_mergeable, support, start, max_growth)
    return LutMapping(is_mapped, support, _compute_levels(netlist.kind, is_mapped, support))
