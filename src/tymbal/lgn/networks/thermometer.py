"""The trainable thermometer code: each input x becomes the bits `x >= t` for a few thresholds t of its own."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from tymbal.circuit.lanes import allocate_aligned
from tymbal.core.arrays import Array
from tymbal.lgn.networks.graph import convert_from_kernel_layout, convert_to_kernel_layout, is_kernel_compatible

_TAIL_QUANTILES = np.geomspace(2e-4, 0.05, 16)
_QUANTILES = np.concatenate([_TAIL_QUANTILES, np.linspace(0.1, 0.9, 17), 1 - _TAIL_QUANTILES[::-1]])
_DENSITY_EXPONENT = 0.25
_LEARNING_RATE_SCALE = 0.1
"""The learning rate of a threshold, relative to that of a gate."""


def compute_initial_thresholds(rows: Array, level_count: int) -> Array:
    """Compute increasing thresholds (level_count, input_count) for the unsigned integers `rows` (N, input_count).

    Their density follows the fourth root of each column's. Quantiles would put them all in the noise of a column that
    is mostly small, and miss the rare large values on which a trigger cuts.
    """
    edges = np.quantile(rows, _QUANTILES, axis=0)
    masses = np.diff(_QUANTILES)[:, None] ** _DENSITY_EXPONENT * np.diff(edges, axis=0) ** (1 - _DENSITY_EXPONENT)
    cumulative_masses = np.cumulative_sum(masses, axis=0, include_initial=True)
    fractions = (np.arange(level_count) + 0.5) / level_count
    positions = [
        np.interp(fractions * column_masses[-1], column_masses, column_edges)
        for column_masses, column_edges in zip(cumulative_masses.T, edges.T, strict=True)
    ]
    thresholds = np.maximum(np.ceil(np.transpose(positions)), rows.min(axis=0) + 1.0)
    levels = np.arange(level_count)[:, None]
    distinct_thresholds = np.maximum.accumulate(thresholds - levels) + levels
    return np.asarray(np.minimum(distinct_thresholds, np.maximum(rows.max(axis=0), 1)), np.int64)


@numba.njit(cache=True)
def _compare_inputs(inputs: Array, thresholds: Array, bits: Array) -> None:
    """Write `inputs >= thresholds` to `bits` (bit_count, N). The rows of `inputs` repeat for each level."""
    for index in range(len(thresholds)):
        values, threshold, bit_row = inputs[index % len(inputs)], thresholds[index], bits[index]
        for event in range(len(values)):
            bit_row[event] = np.float32(values[event] >= threshold)


@numba.njit(cache=True, fastmath=True)
def _compute_threshold_gradients(
    inputs: Array, thresholds: Array, widths: Array, bit_gradients: Array, threshold_gradients: Array
) -> None:
    """Write `threshold_gradients`, with each step smoothed by a triangular kernel of half-width `widths`."""
    for index in range(len(thresholds)):
        values, threshold, gradients = inputs[index % len(inputs)], thresholds[index], bit_gradients[index]
        total = np.float32(0)
        for event in range(len(values)):
            total += gradients[event] * max(np.float32(0), widths[index] - abs(values[event] - threshold))
        threshold_gradients[index] = -total / (widths[index] * widths[index])


class _FusedComparison(torch.autograd.Function):
    """The autograd function of a `Thermometer`, on the Numba kernels."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, thresholds: Tensor, widths: Tensor) -> Tensor:
        context.arrays = convert_to_kernel_layout(inputs), thresholds.detach().numpy(), widths.numpy()
        shape = thresholds.shape[0], context.arrays[0].shape[1]
        bits = allocate_aligned(shape[0] * shape[1], np.float32).reshape(shape)
        _compare_inputs(*context.arrays[:2], bits)
        return convert_from_kernel_layout(bits, inputs.shape[0])

    @staticmethod
    def backward(context: Any, bit_gradients: Tensor) -> tuple[None, Tensor, None]:
        threshold_gradients = np.empty(bit_gradients.shape[1], np.float32)
        _compute_threshold_gradients(*context.arrays, convert_to_kernel_layout(bit_gradients), threshold_gradients)
        return None, torch.from_numpy(threshold_gradients), None


class Thermometer(nn.Module):
    """An encoder from (N, *shape) to (N, level_count, *shape), with integer `initial_thresholds` (level_count, *shape).

    The bits are always exact. A threshold's gradient treats its step as smoothed by a triangle that reaches halfway
    to the adjacent thresholds. The threshold moves in units of that width, so one learning rate suits every scale.
    """

    start: Tensor
    width: Tensor

    def __init__(self, initial_thresholds: Array, is_trainable: bool = True) -> None:
        super().__init__()
        self.out_shape = initial_thresholds.shape
        gaps = np.abs(np.diff(initial_thresholds, axis=0, prepend=0))
        gaps[:1] = np.minimum(gaps[:1], gaps[1:2]) if len(gaps) > 1 else gaps
        self.register_buffer("start", torch.tensor(initial_thresholds.ravel() - 0.5, dtype=torch.float32))
        self.register_buffer("width", torch.tensor(np.maximum(gaps.ravel() / 2, 1.5), dtype=torch.float32))
        self.shift = nn.Parameter(torch.zeros(initial_thresholds.size), requires_grad=is_trainable)

    def compute_thresholds(self) -> Tensor:
        """Compute the flat, real-valued thresholds. For integer inputs each acts as its ceiling."""
        return torch.addcmul(self.start, self.width, self.shift, value=_LEARNING_RATE_SCALE)

    def forward(self, inputs: Tensor) -> Tensor:
        """Encode `inputs` (N, *shape) as bits (N, level_count, *shape)."""
        if inputs.shape[1:] != self.out_shape[1:]:
            raise ValueError(f"expected events of shape {self.out_shape[1:]}, not {tuple(inputs.shape[1:])}")
        rows = inputs.flatten(1).to(self.start)
        if is_kernel_compatible(rows):
            bits: Tensor = _FusedComparison.apply(rows, self.compute_thresholds(), self.width)
        else:
            distances = rows.detach().repeat(1, self.out_shape[0]) - self.compute_thresholds()
            slopes = (self.width - distances.abs()).relu().detach() / self.width**2
            bits = (distances >= 0) + slopes * (distances - distances.detach())
        return torch.unflatten(bits, 1, self.out_shape)
