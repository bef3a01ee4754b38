"""Bit-parallel kernels that evaluate a circuit on raw counts.

The values of one node for a block of 512 events are one vector, with one bit per event. `node_values` holds those
vectors, one per slot. `comparisons`, `gates` and `adder` are the tuples of arrays that `CircuitEvaluator` prepares.
"""

from typing import Any

import numba
import numpy as np

from tymbal.circuit.lanes import (
    LANE_COUNT,
    broadcast_scalar,
    interleave_vectors,
    load_vector,
    prefetch_element,
    select_greater_equal,
    store_vector,
)
from tymbal.core.arrays import Array

BLOCK_SIZE = 16 * LANE_COUNT
"""The number of events in one vector of 16-bit lanes."""
MATRIX_SIZE = LANE_COUNT * LANE_COUNT


@numba.njit(cache=True, nogil=True)
def _compare_inputs(x: Array, input_count: int, starts: Array, thresholds: Array, masks: Array, scratch: Array) -> None:
    """Compare 32 adjacent inputs per comparison row, and store each row's matrix of one vector per 16 events.

    Each group of 16 events stays in the L1 cache for all rows. The first vector of `scratch` accumulates the OR of
    all inputs.
    """
    for group in range(LANE_COUNT):
        group_start = 16 * group * input_count
        input_union = load_vector(scratch, 0)
        for index in range(group_start, group_start + 16 * input_count, LANE_COUNT):
            input_union = input_union | load_vector(x, index)
        store_vector(scratch, 0, input_union)
        for row in range(len(starts)):
            threshold, mask = load_vector(thresholds, row * LANE_COUNT), load_vector(masks, row * LANE_COUNT)
            bits = broadcast_scalar(np.uint16(0))
            for event in range(16):
                values = load_vector(x, group_start + event * input_count + starts[row]) & mask
                bits = select_greater_equal(values, threshold, bits | broadcast_scalar(np.uint16(1 << event)), bits)
            store_vector(scratch, (row + 2) * MATRIX_SIZE + group * LANE_COUNT, bits)


@numba.njit(cache=True, nogil=True)
def _transpose_comparisons(target_slots: Array, node_values: Array, scratch: Array) -> None:
    """Transpose each comparison row's matrix in `scratch` into one vector per input, stored at `target_slots`."""
    for row in range(len(target_slots)):
        # Five perfect shuffles transpose a 32 x 32 matrix.
        source, destination = (row + 2) * MATRIX_SIZE, MATRIX_SIZE
        for _ in range(5):
            for pair in range(16):
                low, high = interleave_vectors(
                    load_vector(scratch, source + pair * LANE_COUNT),
                    load_vector(scratch, source + (pair + 16) * LANE_COUNT),
                )
                store_vector(scratch, destination + 2 * pair * LANE_COUNT, low)
                store_vector(scratch, destination + (2 * pair + 1) * LANE_COUNT, high)
            source, destination = destination, source
        for lane in range(LANE_COUNT):
            vector = load_vector(scratch, source + lane * LANE_COUNT)
            store_vector(node_values, target_slots[row, lane] * LANE_COUNT, vector)


@numba.njit(inline="always")
def _select_bits(selector: Any, if_clear: Any, if_set: Any) -> Any:
    return if_clear ^ (selector & (if_clear ^ if_set))


@numba.njit(inline="always")
def _evaluate_two_input_gate(masks: Array, offset: Any, left: Any, right: Any) -> Any:
    """Evaluate the truth table whose four entries start at `masks[offset]` on the vectors `left` and `right`."""
    low = _select_bits(left, load_vector(masks, offset), load_vector(masks, offset + LANE_COUNT))
    high = _select_bits(left, load_vector(masks, offset + 2 * LANE_COUNT), load_vector(masks, offset + 3 * LANE_COUNT))
    return _select_bits(right, low, high)


@numba.njit(cache=True, nogil=True)
def _evaluate_two_input_gates(
    offsets: Array, start: int, stop: int, masks: Array, node_values: Array, next_block: Array
) -> None:
    """Evaluate gates `start` to `stop` - 1, and prefetch `next_block`.

    `offsets` has four entries per gate: those of its result, its two inputs and its masks.
    """
    for gate in range(np.uint64(start), np.uint64(stop)):
        entry = np.uint64(4) * gate
        prefetch_element(next_block, min(np.int64(gate) * LANE_COUNT, len(next_block)))
        left = load_vector(node_values, offsets[entry + np.uint64(1)])
        right = load_vector(node_values, offsets[entry + np.uint64(2)])
        store_vector(
            node_values, offsets[entry], _evaluate_two_input_gate(masks, offsets[entry + np.uint64(3)], left, right)
        )


@numba.njit(cache=True, nogil=True)
def _evaluate_gates(gates: Any, node_values: Array, scratch: Array, next_block: Array) -> None:
    """Evaluate all `gates`. A gate with over two inputs is a multiplexer tree of two-input cofactors."""
    offsets, wide_gates, source_slots, fan_in, tables, masks = gates
    # A literal 0 has its own Numba type, for which the callee would be compiled a second time.
    start = np.int64(0)
    for gate in wide_gates:
        _evaluate_two_input_gates(offsets, start, gate, masks, node_values, next_block)
        start = gate + 1
        left = load_vector(node_values, source_slots[gate, 0] * LANE_COUNT)
        right = load_vector(node_values, source_slots[gate, 1] * LANE_COUNT)
        cofactor_count = 1 << (fan_in[gate] - 2)
        for cofactor in range(cofactor_count):
            mask_offset = ((tables[gate] >> 4 * cofactor) & 15) * 4 * LANE_COUNT
            store_vector(scratch, cofactor * LANE_COUNT, _evaluate_two_input_gate(masks, mask_offset, left, right))
        for pin in range(2, fan_in[gate]):
            selector = load_vector(node_values, source_slots[gate, pin] * LANE_COUNT)
            cofactor_count //= 2
            for cofactor in range(cofactor_count):
                pair = 2 * cofactor * LANE_COUNT
                store_vector(
                    scratch,
                    cofactor * LANE_COUNT,
                    _select_bits(selector, load_vector(scratch, pair), load_vector(scratch, pair + LANE_COUNT)),
                )
        store_vector(node_values, offsets[4 * gate], load_vector(scratch, 0))
    _evaluate_two_input_gates(offsets, start, len(tables), masks, node_values, next_block)


@numba.njit(cache=True, nogil=True)
def _add_columns(adder: Any, sum_index: int, node_values: Array, scratch: Array, packed_counts: Array) -> None:
    """Reduce each binary column of sum `sum_index` to one bit with full adders, whose carries go to the next column.

    `packed_counts` receives the result, indexed by (low or high 16 bits, event in lane, lane).
    """
    addend_slots, column_bounds, first_columns, first_carry_slot = adder
    start = column_bounds[first_columns[sum_index]]
    column_ends = column_bounds[first_columns[sum_index] + 1 : first_columns[sum_index + 1] + 1]
    for column in range(len(column_ends)):
        bit = broadcast_scalar(np.uint16(0))
        pairs = addend_slots[2 * start : 2 * column_ends[column]]
        for pair in range(len(pairs) // 2):
            left = load_vector(node_values, pairs[2 * pair] * LANE_COUNT)
            right = load_vector(node_values, pairs[2 * pair + 1] * LANE_COUNT)
            store_vector(node_values, (first_carry_slot + pair) * LANE_COUNT, _select_bits(left ^ right, left, bit))
            bit = bit ^ left ^ right
        start = column_ends[column]
        store_vector(scratch, column * LANE_COUNT, bit)
    # Convert one vector per column to one integer per event.
    for event in range(16):
        event_mask = broadcast_scalar(np.uint16(1 << event))
        for half in range(2):
            total = broadcast_scalar(np.uint16(0))
            for column in range(16 * half, min(len(column_ends), 16 * half + 16)):
                total_with_bit = total | broadcast_scalar(np.uint16(1 << (column & 15)))
                total = select_greater_equal(
                    load_vector(scratch, column * LANE_COUNT) & event_mask, event_mask, total_with_bit, total
                )
            store_vector(packed_counts, half * BLOCK_SIZE + event * LANE_COUNT, total)


@numba.njit(inline="always")
def _unpack_counts(packed_counts: Array, counts: Array) -> None:
    for event in range(len(counts)):
        index = (event & 15) * LANE_COUNT + (event >> 4)
        counts[event] = packed_counts[index] | (packed_counts[BLOCK_SIZE + index] << 16)


@numba.njit(cache=True, nogil=True)
def evaluate_blocks(
    x: Array,
    input_count: int,
    comparisons: Any,
    gates: Any,
    adder: Any,
    node_values: Array,
    scratch: Array,
    counts: Array,
) -> int:
    """Fill `counts`, of shape (sum_count, N), for the events in the flat array `x`, and return the OR of all of `x`."""
    packed_counts = np.empty(2 * BLOCK_SIZE, np.uint16)
    store_vector(scratch, 0, broadcast_scalar(np.uint16(0)))
    for start in range(0, counts.shape[1], BLOCK_SIZE):
        block = x[start * input_count :]
        # The last vector load of a block extends past the block's last event.
        if len(block) < BLOCK_SIZE * input_count + LANE_COUNT:
            padded_block = np.zeros(BLOCK_SIZE * input_count + LANE_COUNT, np.uint16)
            for index in range(len(block)):
                padded_block[index] = block[index]
            block = padded_block
        _compare_inputs(block, input_count, comparisons[0], comparisons[1], comparisons[2], scratch)
        _transpose_comparisons(comparisons[3], node_values, scratch)
        next_block = x[(start + BLOCK_SIZE) * input_count : (start + 2 * BLOCK_SIZE) * input_count]
        _evaluate_gates(gates, node_values, scratch[MATRIX_SIZE:], next_block)
        for sum_index in range(len(counts)):
            _add_columns(adder, sum_index, node_values, scratch[MATRIX_SIZE:], packed_counts)
            _unpack_counts(packed_counts, counts[sum_index][start : start + BLOCK_SIZE])
    input_union = 0
    for lane in range(LANE_COUNT):
        input_union |= scratch[lane]
    return input_union


@numba.njit(cache=True, nogil=True)
def evaluate_stuck_block(
    x: Array, faults: Any, comparisons: Any, gates: Any, adder: Any, node_values: Array, scratch: Array, counts: Array
) -> None:
    """Fill `counts[i]` for the block `x` with input i stuck. The comparisons are evaluated once for all rows.

    `faults` holds the comparisons sorted by input, each input's start among them, and their stuck values.
    """
    nodes_by_input, starts, stuck_values = faults
    _compare_inputs(x, len(counts), comparisons[0], comparisons[1], comparisons[2], scratch)
    _transpose_comparisons(comparisons[3], node_values, scratch)
    original_values = node_values.copy()
    packed_counts = np.empty(2 * BLOCK_SIZE, np.uint16)
    for index in range(len(counts)):
        stuck_nodes = nodes_by_input[starts[index] : starts[index + 1]]
        for node in stuck_nodes:
            store_vector(node_values, node * LANE_COUNT, broadcast_scalar(stuck_values[node]))
        _evaluate_gates(gates, node_values, scratch[MATRIX_SIZE:], x[:0])
        for sum_index in range(counts.shape[1]):
            _add_columns(adder, sum_index, node_values, scratch[MATRIX_SIZE:], packed_counts)
            _unpack_counts(packed_counts, counts[index, sum_index])
        for node in stuck_nodes:
            store_vector(node_values, node * LANE_COUNT, load_vector(original_values, node * LANE_COUNT))
