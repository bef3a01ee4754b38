"""Prepares a circuit's arrays for the bit-parallel kernels, and runs the kernels on several threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numpy.typing import DTypeLike

from tymbal.circuit.inputs import convert_to_counts
from tymbal.circuit.kernels import BLOCK_SIZE, MATRIX_SIZE, evaluate_blocks, evaluate_stuck_block
from tymbal.circuit.lanes import LANE_COUNT, allocate_aligned
from tymbal.circuit.schedule import schedule_gates
from tymbal.circuit.structure import UNUSED, CircuitStructure
from tymbal.core.arrays import Array
from tymbal.core.errors import require

_MIN_EVENTS_PER_TASK = 2**13
_MAX_EVENTS_PER_TASK = 2**16
_MAX_VALUES_PER_TASK = 2**22
"""The limit for inputs that need a conversion first."""
_MAX_COMPARISON_ROWS = 2**17
"""Each row needs 2 kB on every thread, regardless of how many of its lanes are used."""
_TABLE_MASKS = allocate_aligned(16 * 4 * LANE_COUNT, np.uint16)
"""The four entries of each two-input truth table, as vectors. A constant in the kernel would not be aligned."""
_TABLE_MASKS[:] = np.repeat(((np.arange(16)[:, None] >> np.arange(4)) & 1) * 0xFFFF, LANE_COUNT)


def _build_comparison_rows(circuit: CircuitStructure, discard_slot: int) -> tuple[Array, Array, Array, Array]:
    """Group the comparisons in rows with at most one for each of 32 adjacent inputs.

    Return each row's first input, thresholds, bit masks and target slots. Unused lanes write to `discard_slot`.
    """
    order = np.argsort(circuit.compare_input, kind="stable")
    order = order[circuit.compare_threshold[order] < 2**circuit.input_bits]
    inputs = circuit.compare_input[order].astype(np.int64)
    rank = np.arange(len(order)) - np.searchsorted(inputs, inputs)
    keys, rows = np.unique((inputs // LANE_COUNT) << 32 | rank, return_inverse=True)
    require(
        len(keys) <= _MAX_COMPARISON_ROWS,
        "the circuit has too many comparisons on single inputs to evaluate. Reduce their number.",
    )
    thresholds, masks = np.zeros((2, len(keys), LANE_COUNT), np.uint16)
    target_slots = np.full((len(keys), LANE_COUNT), discard_slot, np.int64)
    thresholds[rows, inputs % LANE_COUNT] = circuit.compare_threshold[order]
    masks[rows, inputs % LANE_COUNT] = 2 ** circuit.compare_widths[order] - 1
    target_slots[rows, inputs % LANE_COUNT] = order
    return (keys >> 32) * LANE_COUNT, thresholds, masks, target_slots


def _build_adder(
    circuit: CircuitStructure, slots: Array, zero_slot: int, first_carry_slot: int
) -> tuple[Array, Array, Array, int]:
    """Build the adder schedule for the sums of `circuit`, whose nodes are stored in `slots`.

    Return the slot pairs to add, each binary column's first pair, each sum's first column and `first_carry_slot`.
    Pair p of a column stores its carry in slot `first_carry_slot + p`, whose previous carry is already consumed.
    """
    pairs = [np.empty((0, 2), np.int64)]
    first_columns = [0]
    for nodes, weights in map(circuit.select_terms, range(circuit.sum_count)):
        for column in range(int(weights.sum(dtype=np.int64)).bit_length()):
            carries = first_carry_slot + np.arange(len(pairs[-1]) if column else 0)
            addends = np.concatenate([carries, slots[nodes[(weights >> column) & 1 == 1]]])
            pairs.append(np.pad(addends, (0, len(addends) % 2), constant_values=zero_slot).reshape(-1, 2))
        first_columns.append(len(pairs) - 1)
    column_bounds = np.cumsum([len(column) for column in pairs])
    return np.concatenate(pairs).astype(np.int32).ravel(), column_bounds, np.array(first_columns), first_carry_slot


def _flatten_read_only(x: Array) -> Array:
    """Return a flat, read-only uint16 view of `x`. With one argument type, each kernel is compiled only once."""
    view = x.reshape(-1).view(np.uint16)
    view.flags.writeable = False
    return view


class CircuitEvaluator:
    """One layer in the kernels' layout. The nodes' slots are followed by a zero, a discard slot and the carries."""

    def __init__(self, circuit: CircuitStructure) -> None:
        order, slots = schedule_gates(circuit)
        zero_slot, discard_slot, first_carry_slot = range(circuit.node_count, circuit.node_count + 3)
        # The appended entry maps UNUSED, which is -1, to the zero slot.
        slots = np.append(slots, zero_slot).astype(np.int32)
        gate_inputs = circuit.gate_inputs[order]
        fan_in = (gate_inputs != UNUSED).sum(axis=1, dtype=np.int8)
        source_slots = slots[gate_inputs]
        tables = circuit.gate_table[order].view(np.int64)
        entries = np.column_stack([slots[circuit.comparison_count + order], source_slots[:, :2], 4 * (tables & 15)])
        offsets = (entries * LANE_COUNT).astype(np.uint32).ravel()
        self._input_bits = circuit.input_bits
        self._sum_count = circuit.sum_count
        self._quantisation = circuit.quantisation
        self._comparisons = _build_comparison_rows(circuit, discard_slot)
        self._gates = (offsets, np.flatnonzero(fan_in > 2), source_slots, fan_in, tables, _TABLE_MASKS)
        self._adder = _build_adder(circuit, slots, zero_slot, first_carry_slot)
        self._slot_count = first_carry_slot + len(circuit.sum_nodes) + 1
        self._zero_slots = np.append(np.flatnonzero(circuit.compare_threshold == 2**circuit.input_bits), zero_slot)

    def evaluate_rows(self, rows: Array, transform: Callable[[Array], Array], dtype: DTypeLike) -> Array:
        """Return `transform` of the weighted counts of `rows`, of shape (N, input_count), as (N, sum_count) of `dtype`.

        The work is split over `NUMBA_NUM_THREADS` threads.
        """
        thread_count = numba.config.NUMBA_NUM_THREADS
        # The kernel range-checks 16-bit inputs as it reads them. It reads a negative value as 2**15 or more.
        is_16_bit = rows.dtype == np.uint16 or (rows.dtype == np.int16 and self._input_bits < 16)
        is_zero_copy = is_16_bit and rows.flags.c_contiguous and self._quantisation is None
        max_task_size = _MAX_EVENTS_PER_TASK if is_zero_copy else _MAX_VALUES_PER_TASK // max(rows.shape[1], 128)
        rows_per_thread = max(len(rows) // thread_count + BLOCK_SIZE, _MIN_EVENTS_PER_TASK)
        task_size = BLOCK_SIZE * max(1, min(max_task_size, rows_per_thread) // BLOCK_SIZE)
        starts = range(0, len(rows), task_size)
        results = np.empty((len(rows), self._sum_count), dtype)

        def run_task(start: int) -> None:
            chunk = rows[start : start + task_size]
            x = chunk if is_zero_copy else convert_to_counts(chunk, self._input_bits, self._quantisation, start)
            results[start : start + task_size] = transform(self._compute_counts(x, start)).T

        if len(starts) == 1:
            run_task(0)
        else:
            # Unlike Numba's thread pool, this one is safe after a fork and under a caller's threads.
            with ThreadPoolExecutor(thread_count) as pool:
                list(pool.map(run_task, starts))
        return results

    def evaluate_stuck_inputs(self, x: Array, compare_input: Array, stuck_values: Array) -> Iterator[Array]:
        """Yield the weighted counts of `x`, of shape (N, input_count), in blocks.

        A block has shape (input_count, block_size, sum_count). In row i, each comparison whose `compare_input` is i
        takes its entry of `stuck_values`.
        """
        input_count = x.shape[1]
        nodes_by_input = np.argsort(compare_input)
        starts = compare_input[nodes_by_input].searchsorted(np.arange(input_count + 1))
        faults = (nodes_by_input, starts, stuck_values * np.uint16(0xFFFF))
        padded_block = np.zeros(BLOCK_SIZE * input_count + LANE_COUNT, np.uint16)
        buffers = self._allocate_buffers()
        for start in range(0, len(x), BLOCK_SIZE):
            block = x[start : start + BLOCK_SIZE]
            padded_block[: block.size] = block.ravel()
            counts = np.empty((input_count, self._sum_count, len(block)), np.int32)
            evaluate_stuck_block(
                _flatten_read_only(padded_block), faults, self._comparisons, self._gates, self._adder, *buffers, counts
            )
            yield counts.transpose(0, 2, 1)

    def _allocate_buffers(self) -> tuple[Array, Array]:
        """Allocate the kernels' `node_values` and `scratch` arrays."""
        node_values = allocate_aligned(self._slot_count * LANE_COUNT, np.uint16)
        node_values.reshape(-1, LANE_COUNT)[self._zero_slots] = 0
        return node_values, allocate_aligned((len(self._comparisons[0]) + 2) * MATRIX_SIZE, np.uint16)

    def _compute_counts(self, x: Array, first_event: int) -> Array:
        """Compute the counts of the 16-bit rows `x`, of shape (sum_count, N). Event 0 is `first_event` in errors."""
        counts = np.empty((self._sum_count, len(x)), np.int32)
        input_union = evaluate_blocks(
            _flatten_read_only(x),
            x.shape[1],
            self._comparisons,
            self._gates,
            self._adder,
            *self._allocate_buffers(),
            counts,
        )
        if input_union >> self._input_bits:
            # This raises the error that names the first input out of range.
            convert_to_counts(x, self._input_bits, first_event=first_event)
        return counts
