"""A graph of two-input gates: the common form of dense layers, convolution trees and pooling."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from tymbal.circuit.lanes import allocate_aligned
from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.lgn.networks import kernel


@dataclass(frozen=True, eq=False)
class GateGraph:
    """The inputs are the first nodes, and gate g is node `input_count + g`."""

    input_count: int
    gates: Array
    """Shape (gate_count, 3): the two earlier nodes that a gate reads, and the index of its coefficient set."""
    outputs: Array
    """Shape (group_count, term_count): each output is the sum of a row of nodes."""
    coefficient_set_count: int
    """The number of sets of four coefficients. Gates may share a set."""

    def __post_init__(self) -> None:
        for name in ("gates", "outputs"):
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), np.uint32))
        require(
            (self.gates[:, :2] < np.arange(self.input_count, self.node_count)[:, None]).all()
            and (self.gates[:, 2] < self.coefficient_set_count).all()
            and (self.outputs < self.node_count).all(),
            "the wiring names a node that does not exist. Load the weights of a network of the same shape.",
        )

    @property
    def node_count(self) -> int:
        """The number of inputs and gates."""
        return self.input_count + len(self.gates)

    def append_graph(self, successor: "GateGraph") -> "GateGraph":
        """Return one graph in which `successor` reads the outputs of this one."""
        require(
            self.outputs.shape == (successor.input_count, 1),
            f"a layer gives {len(self.outputs)} outputs, and the next takes {successor.input_count}. Make them equal.",
        )
        node_map = np.append(self.outputs, self.node_count + np.arange(len(successor.gates)))
        gates = np.column_stack([node_map[successor.gates[:, :2]], successor.gates[:, 2] + self.coefficient_set_count])
        return GateGraph(
            self.input_count,
            np.vstack([self.gates, gates]),
            node_map[successor.outputs],
            self.coefficient_set_count + successor.coefficient_set_count,
        )

    def __call__(self, inputs: Tensor, coefficients: Tensor) -> Tensor:
        """Compute outputs (N, group_count) from `inputs` (N, input_count) and `coefficients` (4, set count)."""
        if inputs.shape[1:] != (self.input_count,) or coefficients.shape != (4, self.coefficient_set_count):
            raise ValueError(
                f"expected inputs of shape (N, {self.input_count}) and coefficients of shape "
                f"(4, {self.coefficient_set_count}), not {inputs.shape} and {coefficients.shape}"
            )
        if is_kernel_compatible(inputs, coefficients):
            return _FusedGraph.apply(inputs, coefficients, self)  # type: ignore[no-any-return]
        return self._evaluate_with_torch(inputs, coefficients)

    def _evaluate_with_torch(self, inputs: Tensor, coefficients: Tensor) -> Tensor:
        """Compute the outputs in plain torch, for any device and precision, one level of gates at a time."""
        levels, output_nodes = _group_gates_by_level(self, inputs.device)
        # One row for each node, so that a gate reads two contiguous rows.
        values = inputs.T
        for left_nodes, right_nodes, coefficient_sets in levels:
            left_values, right_values = values.index_select(0, left_nodes), values.index_select(0, right_nodes)
            w0, w1, w2, w3 = coefficients.index_select(1, coefficient_sets)[:, :, None]
            values = torch.cat([values, w0.addcmul(w1, left_values).addcmul(right_values, w2.addcmul(w3, left_values))])
        return values.index_select(0, output_nodes).reshape(*self.outputs.shape, len(inputs)).sum(dim=1).T


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _group_gates_by_level(graph: GateGraph, device: torch.device) -> tuple[list[Tensor], Tensor]:
    """Return the gates of each level as columns, and the output nodes, with the nodes renumbered level by level."""
    depths = np.zeros(graph.node_count, np.int64)
    while ((gate_depths := depths[graph.gates[:, :2]].max(axis=1) + 1) != depths[graph.input_count :]).any():
        depths[graph.input_count :] = gate_depths
    node_map = np.argsort(np.argsort(depths, kind="stable"))
    gates = np.vstack([node_map[graph.gates[:, :2].T], graph.gates[:, 2]])
    levels = [torch.as_tensor(gates[:, gate_depths == depth], device=device) for depth in np.unique(gate_depths)]
    return levels, torch.as_tensor(node_map[graph.outputs.ravel()], device=device)


def is_kernel_compatible(*tensors: Tensor) -> bool:
    """Return whether all `tensors` are float32 on the CPU, as the Numba kernels require."""
    return all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)


def convert_to_kernel_layout(tensor: Tensor) -> Array:
    """Transpose `tensor` (N, features) to (features, N), zero-padded to whole tiles. A layer's output needs no copy."""
    array = tensor.detach().numpy().T
    padding = -tensor.shape[0] % kernel.TILE_SIZE
    return np.ascontiguousarray(np.pad(array, ((0, 0), (0, padding))) if padding else array)


def convert_from_kernel_layout(array: Array, event_count: int) -> Tensor:
    """Return a view of shape (event_count, features) of the padded `array` (features, N)."""
    return torch.from_numpy(array[:, :event_count].T)


@lru_cache(maxsize=8)
def _get_scratch_buffer(node_count: int, thread_count: int, caller_thread_id: int) -> Array:
    """Return a buffer that is cached for each calling thread, since page faults cost more than the kernel."""
    scratch = allocate_aligned(thread_count * 2 * node_count * kernel.TILE_SIZE, np.float32).reshape(
        thread_count, 2, -1
    )
    scratch[:] = 0
    return scratch


def _build_kernel_arguments(graph: GateGraph, inputs: Array, coefficients: Tensor) -> tuple[Array, ...]:
    """Build the leading arguments that the forward and backward kernels share."""
    thread_count = min(numba.get_num_threads(), kernel.PARTITION_COUNT)
    scratch = _get_scratch_buffer(graph.node_count, thread_count, threading.get_ident())
    return inputs, graph.gates, graph.outputs, np.ascontiguousarray(coefficients.detach().numpy()), scratch


class _FusedGraph(torch.autograd.Function):
    """The autograd function of a `GateGraph`, on the Numba kernel."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, coefficients: Tensor, graph: GateGraph) -> Tensor:
        context.save_for_backward(inputs, coefficients)
        context.graph = graph
        padded_inputs = convert_to_kernel_layout(inputs)
        outputs = np.empty((len(graph.outputs), padded_inputs.shape[1]), np.float32)
        kernel.run_forward(*_build_kernel_arguments(graph, padded_inputs, coefficients), outputs)
        return convert_from_kernel_layout(outputs, inputs.shape[0])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, output_gradients: Tensor) -> tuple[Tensor | None, Tensor, None]:
        inputs, coefficients = context.saved_tensors
        padded_inputs = convert_to_kernel_layout(inputs)
        # The kernel skips the input gradients if their array has no rows.
        row_count, padded_count = len(padded_inputs) * context.needs_input_grad[0], padded_inputs.shape[1]
        input_gradients = allocate_aligned(row_count * padded_count, np.float32).reshape(row_count, padded_count)
        padded_size = coefficients.numel() + -coefficients.numel() % kernel.TILE_SIZE
        partial_gradients = allocate_aligned(kernel.PARTITION_COUNT * padded_size, np.float32).reshape(-1, padded_size)
        kernel.run_backward(
            *_build_kernel_arguments(context.graph, padded_inputs, coefficients),
            convert_to_kernel_layout(output_gradients),
            input_gradients,
            partial_gradients,
        )
        coefficient_gradients = np.empty(coefficients.shape, np.float32)
        kernel.sum_partial_gradients(partial_gradients, coefficient_gradients)
        return (
            convert_from_kernel_layout(input_gradients, inputs.shape[0]) if row_count else None,
            torch.from_numpy(coefficient_gradients),
            None,
        )
