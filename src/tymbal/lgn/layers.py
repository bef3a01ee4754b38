"""Logic layers as torch modules. Values lie in [0, 1]; in `eval()` mode every gate is hardened.

The wiring is in each layer's `state_dict`, so a reloaded layer computes what the saved one did. Every layer takes the
gate parametrisation `form`. A trainable layer also takes the `seed` of its wiring and initial values, and `residual`,
which initialises each gate to pass its first input through.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tymbal.core.arrays import Array
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator
from tymbal.lgn.networks import gates, wiring
from tymbal.lgn.networks.graph import GateGraph
from tymbal.lgn.settings import GateForm

type Shape = tuple[int, ...]


class LogicLayer(nn.Module):
    """Gates that run in one call of the kernel. If `hard` is set, training also uses the hardened gates."""

    weight: Tensor

    def __init__(self, out_shape: Shape) -> None:
        super().__init__()
        self.out_shape = out_shape
        self.hard = False

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        # The loaded wiring invalidates the cached graph.
        vars(self).pop("graph", None)
        super()._load_from_state_dict(*arguments, **options)

    @cached_property
    def graph(self) -> GateGraph:
        """The layer as a graph of two-input gates, built on first use."""
        raise NotImplementedError

    def get_gate_parameters(self) -> Tensor:
        """Return the parameters of shape (4 or 16, coefficient_set_count), a column for each set of the graph."""
        return self.weight

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` (N, ...) to outputs of shape (N, *out_shape)."""
        coefficients = gates.compute_coefficients(self.get_gate_parameters(), self.hard or not self.training)
        return torch.unflatten(self.graph(inputs.flatten(1), coefficients), 1, self.out_shape)


class _TrainableLayer(LogicLayer):
    """A layer with fixed `wiring` and trainable gate parameters `weight`."""

    wiring: Tensor

    def __init__(self, out_shape: Shape, input_indices: Array, weight: Tensor) -> None:
        super().__init__(out_shape)
        self.register_buffer("wiring", torch.from_numpy(input_indices))
        self.weight = nn.Parameter(weight)


def _build_tree_graph(input_count: int, leaves: Array, coefficient_sets: Array) -> GateGraph:
    """Build a binary tree over each row of `leaves`. Its gates, leaves first, use that row of `coefficient_sets`."""
    gate_nodes = input_count + np.arange(coefficient_sets.size).reshape(coefficient_sets.shape)
    nodes = np.hstack([leaves, gate_nodes])
    return GateGraph(
        input_count,
        np.column_stack([nodes[:, :-1].reshape(-1, 2), coefficient_sets.ravel()]),
        nodes[:, -1:],
        int(coefficient_sets.max(initial=0)) + 1,
    )


def _compute_window_indices(shape: Shape, field: int, stride: int) -> Array:
    """Compute the input indices under each position of a square `field`, as (rows, columns, channels * field**2).

    The last step is shorter than `stride` where a full one would leave the far edge uncovered.
    """
    indices = np.arange(math.prod(shape)).reshape(shape)
    starts = (np.append(np.arange(0, side - field, stride), side - field) for side in shape[1:])
    windows: Array = np.lib.stride_tricks.sliding_window_view(indices, (shape[0], field, field))[0][np.ix_(*starts)]
    return windows.reshape(*windows.shape[:2], -1)


class LogicDense(_TrainableLayer):
    """A layer of `outputs` gates that each read two of `inputs` values, chosen at random.

    With `reach`, a gate reads only inputs within that fraction of the layer's width from its own position.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        form: GateForm = "table",
        residual: bool = True,
        seed: int = 0,
        reach: float | None = None,
    ) -> None:
        rng = create_generator(seed, "dense")
        input_indices = (
            wiring.draw_local_wiring(rng, inputs, outputs, reach)
            if reach
            else wiring.draw_uniform_wiring(rng, inputs, outputs, 2)
        )
        super().__init__((outputs,), input_indices, gates.initialise_parameters(form, outputs, residual, rng))
        self.input_count = inputs

    @cached_property
    def graph(self) -> GateGraph:
        return _build_tree_graph(self.input_count, self.wiring.cpu().numpy(), np.arange(len(self.wiring))[:, None])


class LogicConv2d(_TrainableLayer):
    """A convolution of `trees` gate trees over `in_shape` (channels, height, width), shared between positions.

    A tree has 2**depth random leaves in a square of side `field`, which moves by `stride` pixels. If `local` is set,
    the leaves of a tree lie in the fewest channels that can hold them.
    """

    def __init__(
        self,
        in_shape: Shape,
        trees: int,
        depth: int = 3,
        field: int = 3,
        stride: int = 1,
        form: GateForm = "table",
        residual: bool = True,
        seed: int = 0,
        local: bool = False,
    ) -> None:
        require(field <= min(in_shape[1:]), f"field is {field}, more than the image's {in_shape[1:]}. Reduce field.")
        rng = create_generator(seed, "convolution")
        *grid_shape, window_size = _compute_window_indices(in_shape, field, stride).shape
        weight = gates.initialise_parameters(form, trees * (2**depth - 1), residual, rng)
        leaf_indices = (
            wiring.draw_channel_wiring(rng, in_shape[0], field**2, trees, 2**depth)
            if local
            else wiring.draw_uniform_wiring(rng, window_size, trees, 2**depth)
        )
        super().__init__((trees, *grid_shape), leaf_indices, weight)
        self.in_shape, self.field, self.stride = in_shape, field, stride

    @cached_property
    def graph(self) -> GateGraph:
        tree_count, leaf_count = self.wiring.shape
        windows = _compute_window_indices(self.in_shape, self.field, self.stride)
        leaves = windows[:, :, self.wiring.cpu().numpy()].reshape(-1, leaf_count)
        coefficient_sets = np.resize(np.arange(tree_count * (leaf_count - 1)), (len(leaves), leaf_count - 1))
        # Gates are ordered by position, so a window's inputs stay in cache; outputs are ordered by tree, as channels.
        graph = _build_tree_graph(math.prod(self.in_shape), leaves, coefficient_sets)
        return replace(graph, outputs=graph.outputs.reshape(-1, tree_count).T.reshape(-1, 1))


class OrPool2d(LogicLayer):
    """The OR, `a + b - a*b`, over each square of side `size` in each channel. Those at the far edges may be smaller."""

    def __init__(self, in_shape: Shape, size: int = 2, form: GateForm = "table") -> None:
        super().__init__((in_shape[0], -(-in_shape[1] // size), -(-in_shape[2] // size)))
        self.in_shape, self.size = in_shape, size
        self.register_buffer("weight", gates.create_fixed_parameters(form, gates.OR_TABLE))

    @cached_property
    def graph(self) -> GateGraph:
        input_nodes = np.arange(math.prod(self.in_shape)).reshape(self.in_shape)
        output_nodes = input_nodes[:, :: self.size, :: self.size].copy()
        pairs = np.empty((0, 2), np.int64)
        for row, column in list(np.ndindex(self.size, self.size))[1:]:
            operands = input_nodes[:, row :: self.size, column :: self.size]
            accumulator_nodes = output_nodes[:, : operands.shape[1], : operands.shape[2]]
            pairs = np.vstack([pairs, np.column_stack([accumulator_nodes.ravel(), operands.ravel()])])
            accumulator_nodes.flat = input_nodes.size + np.arange(len(pairs) - operands.size, len(pairs))
        return GateGraph(input_nodes.size, np.pad(pairs, ((0, 0), (0, 1))), output_nodes.reshape(-1, 1), 1)


class LogicNetwork(LogicLayer):
    """`layers` in sequence and a group sum, fused: the last layer's outputs are summed in `groups` equal parts."""

    def __init__(self, layers: Sequence[LogicLayer], groups: int = 1) -> None:
        super().__init__((groups,))
        output_count = math.prod(layers[-1].out_shape)
        require(
            output_count % groups == 0,
            f"{output_count} outputs do not make {groups} equal groups. Change the output count or `groups`.",
        )
        require(
            len({len(layer.get_gate_parameters()) for layer in layers}) == 1,
            "the layers have different gate parametrisations. Use the same `form` for each.",
        )
        self.layers: Any = nn.ModuleList(layers)

    @cached_property
    def graph(self) -> GateGraph:
        graph: GateGraph = reduce(GateGraph.append_graph, (layer.graph for layer in self.layers))
        return replace(graph, outputs=graph.outputs.reshape(*self.out_shape, -1))

    def get_gate_parameters(self) -> Tensor:
        """Concatenate the gate parameters of all layers, in the order of the graph's coefficient sets."""
        return torch.cat([layer.get_gate_parameters() for layer in self.layers], dim=1)
