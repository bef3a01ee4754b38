"""The fused training kernel: a whole graph of gates `w0 + w1*a + w2*b + w3*a*b`, forward and backward.

The batch is the inner axis. A tile of 32 events goes through every gate before the next tile starts, so the node
values stay in cache between layers. The backward pass recomputes them, which is faster than loading them.

`inputs` has shape (input_count, event_count), in whole tiles. A row of `gates` holds two node indices and a column
index of `coefficients` (4, coefficient_set_count). `scratch` has, for each thread, a row of node values and a row of
node gradients, which is zero between tiles.
"""

import numba
import numpy as np

from tymbal.circuit.lanes import (
    LANE_COUNT,
    accumulate_lane_sums,
    broadcast_scalar,
    load_vector,
    multiply_add,
    store_vector,
)
from tymbal.core.arrays import Array

TILE_SIZE = LANE_COUNT
PARTITION_COUNT = 4
"""Gradients are summed in this many partitions for any number of threads, so the rounding is always the same."""


@numba.njit(cache=True)
def _compute_node_values(inputs: Array, tile: int, gates: Array, coefficients: Array, values: Array) -> None:
    """Write the value of every node, for the events of `tile`, to `values`."""
    input_count, event_count = inputs.shape
    for node in range(input_count):
        store_vector(values, node * TILE_SIZE, load_vector(inputs, node * event_count + tile * TILE_SIZE))
    for gate in range(len(gates)):
        left_values, right_values = (
            load_vector(values, gates[gate, 0] * TILE_SIZE),
            load_vector(values, gates[gate, 1] * TILE_SIZE),
        )
        column = gates[gate, 2]
        slope = multiply_add(
            broadcast_scalar(coefficients[3, column]), right_values, broadcast_scalar(coefficients[1, column])
        )
        intercept = multiply_add(
            broadcast_scalar(coefficients[2, column]), right_values, broadcast_scalar(coefficients[0, column])
        )
        store_vector(values, (input_count + gate) * TILE_SIZE, multiply_add(slope, left_values, intercept))


@numba.njit(cache=True)
def _propagate_gradients(
    input_count: int, gates: Array, coefficients: Array, values: Array, gradients: Array, coefficient_gradients: Array
) -> None:
    """Propagate `gradients` from the gates to the inputs, and reset those of the gates to zero for the next tile."""
    for gate in range(len(gates) - 1, -1, -1):
        left_offset, right_offset = gates[gate, 0] * TILE_SIZE, gates[gate, 1] * TILE_SIZE
        column = gates[gate, 2]
        left_values, right_values = load_vector(values, left_offset), load_vector(values, right_offset)
        gradient = load_vector(gradients, (input_count + gate) * TILE_SIZE)
        store_vector(gradients, (input_count + gate) * TILE_SIZE, broadcast_scalar(np.float32(0)))
        left_product, right_product = gradient * left_values, gradient * right_values
        cross_coefficient = broadcast_scalar(coefficients[3, column])
        accumulate_lane_sums(
            coefficient_gradients, 4 * column, gradient, left_product, right_product, left_product * right_values
        )
        total = multiply_add(broadcast_scalar(coefficients[1, column]), gradient, load_vector(gradients, left_offset))
        store_vector(gradients, left_offset, multiply_add(cross_coefficient, right_product, total))
        total = multiply_add(broadcast_scalar(coefficients[2, column]), gradient, load_vector(gradients, right_offset))
        store_vector(gradients, right_offset, multiply_add(cross_coefficient, left_product, total))


@numba.njit(cache=True, parallel=True)
def run_forward(
    inputs: Array, gates: Array, output_nodes: Array, coefficients: Array, scratch: Array, outputs: Array
) -> None:
    """Write the sum of the nodes `output_nodes[group]` to `outputs[group]`, of shape (group_count, event_count)."""
    event_count, thread_count = inputs.shape[1], len(scratch)
    for thread in numba.prange(thread_count):
        values = scratch[thread, 0]
        for tile in range(thread, event_count // TILE_SIZE, thread_count):
            _compute_node_values(inputs, tile, gates, coefficients, values)
            for group in range(len(output_nodes)):
                total = broadcast_scalar(np.float32(0))
                for term in range(output_nodes.shape[1]):
                    total = total + load_vector(values, output_nodes[group, term] * TILE_SIZE)
                store_vector(outputs, group * event_count + tile * TILE_SIZE, total)


@numba.njit(cache=True)
def _run_backward_partition(
    partition: int,
    inputs: Array,
    gates: Array,
    output_nodes: Array,
    coefficients: Array,
    scratch: Array,
    output_gradients: Array,
    input_gradients: Array,
    coefficient_gradients: Array,
) -> None:
    """Run the backward pass on the tiles whose index is `partition` modulo `PARTITION_COUNT`."""
    input_count, event_count = inputs.shape
    values, gradients = scratch[0], scratch[1]
    coefficient_gradients[:] = 0
    for tile in range(partition, event_count // TILE_SIZE, PARTITION_COUNT):
        _compute_node_values(inputs, tile, gates, coefficients, values)
        for group in range(len(output_nodes)):
            gradient = load_vector(output_gradients, group * event_count + tile * TILE_SIZE)
            for term in range(output_nodes.shape[1]):
                offset = output_nodes[group, term] * TILE_SIZE
                store_vector(gradients, offset, load_vector(gradients, offset) + gradient)
        _propagate_gradients(input_count, gates, coefficients, values, gradients, coefficient_gradients)
        for node in range(input_count):
            if len(input_gradients):
                store_vector(
                    input_gradients, node * event_count + tile * TILE_SIZE, load_vector(gradients, node * TILE_SIZE)
                )
            store_vector(gradients, node * TILE_SIZE, broadcast_scalar(np.float32(0)))


@numba.njit(cache=True, parallel=True)
def run_backward(
    inputs: Array,
    gates: Array,
    output_nodes: Array,
    coefficients: Array,
    scratch: Array,
    output_gradients: Array,
    input_gradients: Array,
    partial_gradients: Array,
) -> None:
    """Compute the gradients of `run_forward` from `output_gradients`.

    Writes `input_gradients` unless it is empty, and a row of coefficient gradients for each partition to
    `partial_gradients`, for `sum_partial_gradients`.
    """
    thread_count = len(scratch)
    for thread in numba.prange(thread_count):
        for partition in range(thread, PARTITION_COUNT, thread_count):
            _run_backward_partition(
                partition,
                inputs,
                gates,
                output_nodes,
                coefficients,
                scratch[thread],
                output_gradients,
                input_gradients,
                partial_gradients[partition],
            )


@numba.njit(cache=True)
def sum_partial_gradients(partial_gradients: Array, coefficient_gradients: Array) -> None:
    """Sum the rows of `partial_gradients`, in which a set's four values are adjacent, into `coefficient_gradients`."""
    for offset in range(0, partial_gradients.shape[1], TILE_SIZE):
        total = load_vector(partial_gradients, offset)
        for partition in range(1, PARTITION_COUNT):
            total = total + load_vector(partial_gradients, partition * partial_gradients.shape[1] + offset)
        store_vector(partial_gradients, offset, total)
    for column in range(coefficient_gradients.shape[1]):
        for term in range(4):
            coefficient_gradients[term, column] = partial_gradients[0, 4 * column + term]
