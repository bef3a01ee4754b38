"""Adam in one pass over each parameter. Torch's own takes as long as the rest of a step, and a second to import."""

import math
from collections.abc import Iterable

import numba
import numpy as np
from torch import Tensor

from tymbal.core.arrays import Array

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-12
# Moments of a gradient that stays zero would decay into subnormal numbers, which some processors handle slowly.
_MOMENT_FLOOR = np.float32(1e-30)


@numba.njit(cache=True, error_model="numpy")
def _update_values(
    values: Array, gradients: Array, means: Array, mean_squares: Array, step_size: np.float32, epsilon: np.float32
) -> None:
    """Update `values` and their moments in place. `step_size` and `epsilon` include the bias correction."""
    for index in range(len(values)):
        gradient = gradients[index]
        mean = means[index] + np.float32(1 - _BETA1) * (gradient + _MOMENT_FLOOR - means[index])
        mean_square = mean_squares[index] + np.float32(1 - _BETA2) * (
            gradient * gradient + _MOMENT_FLOOR - mean_squares[index]
        )
        means[index], mean_squares[index] = mean, mean_square
        values[index] -= step_size * mean / (np.sqrt(mean_square) + epsilon)


class Adam:
    """Adam for float32 parameters on the CPU. Its whole state is `moments` and `step_count`."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self._values = [parameter.detach().view(-1).numpy() for parameter in self._parameters]
        end_offsets = np.cumsum([len(values) for values in self._values])
        self.moments = np.zeros((2, end_offsets[-1]), np.float32)
        self._means, self._mean_squares = (np.split(moment, end_offsets[:-1]) for moment in self.moments)
        self.step_count = 0

    def update_parameters(self, learning_rate: float) -> None:
        """Take one step at `learning_rate`, and clear the gradients."""
        self.step_count += 1
        correction = math.sqrt(1 - _BETA2**self.step_count)
        step_size = np.float32(learning_rate * correction / (1 - _BETA1**self.step_count))
        epsilon = np.float32(_EPSILON * correction)
        for parameter, values, means, mean_squares in zip(
            self._parameters, self._values, self._means, self._mean_squares, strict=True
        ):
            if parameter.grad is not None:
                _update_values(values, parameter.grad.numpy().ravel(), means, mean_squares, step_size, epsilon)
                parameter.grad = None
