"""Gate parametrisations: torch functions from trainable parameters to the coefficients of `w0 + w1*a + w2*b + w3*a*b`.

Parameters have shape (16, gate_count) in the `softmax` form and (4, gate_count) in the `table` form. Bit `a + 2*b` of
a truth table is the output for inputs a and b.
"""

import numpy as np
import torch
from torch import Tensor

from tymbal.lgn.settings import GateForm

PASS_THROUGH_TABLE, OR_TABLE = 0b1010, 0b1110
_TRUTH_TABLES = ((torch.arange(16)[:, None] >> torch.arange(4)) & 1).float()
_TABLE_TO_COEFFICIENTS = torch.tensor([[1.0, 0, 0, 0], [-1, 1, 0, 0], [-1, 0, 1, 0], [1, -1, -1, 1]])
_GATE_COEFFICIENTS = _TABLE_TO_COEFFICIENTS @ _TRUTH_TABLES.T
"""Column n holds the coefficients of the gate whose truth table is n."""


def _compute_parameter_signs(form: GateForm, truth_table: int) -> Tensor:
    """Compute a column with +1 for the parameters that favour `truth_table`, and -1 for the others."""
    indicators = torch.eye(16)[truth_table] if form == "softmax" else _TRUTH_TABLES[truth_table]
    return 2 * indicators[:, None] - 1


def create_fixed_parameters(form: GateForm, truth_table: int) -> Tensor:
    """Create the parameters of one gate in `form`, so large that the relaxed gate is exactly `truth_table`."""
    return 1000 * _compute_parameter_signs(form, truth_table)


def initialise_parameters(form: GateForm, gate_count: int, residual: bool, rng: np.random.Generator) -> Tensor:
    """Draw the initial parameters of `gate_count` gates in `form`.

    A `residual` gate passes its first input through with a weight of about 90 %, so deep layers get a gradient.
    """
    pass_through_parameters = 2.5 * _compute_parameter_signs(form, PASS_THROUGH_TABLE)
    noise = torch.from_numpy(rng.standard_normal((len(pass_through_parameters), gate_count), np.float32))
    return pass_through_parameters + 0.1 * noise if residual else noise


def compute_truth_tables(parameters: Tensor) -> Tensor:
    """Compute each hardened gate's 4-bit truth table: the argmax of 16 `parameters`, or the signs of four."""
    if parameters.shape[0] == 16:
        return parameters.max(dim=0).indices
    return ((parameters > 0) << torch.arange(4, device=parameters.device)[:, None]).sum(dim=0)


def compute_coefficients(parameters: Tensor, hard: bool) -> Tensor:
    """Compute the coefficients (4, gate_count) from `parameters`.

    If `hard` is set, the values are those of the hardened gates, and the gradient is that of the relaxed gates.
    """
    if parameters.shape[0] == 16:
        coefficients = _GATE_COEFFICIENTS.to(parameters)
        relaxed_coefficients = coefficients @ parameters.softmax(dim=0)
        return (
            apply_straight_through(coefficients[:, compute_truth_tables(parameters)], relaxed_coefficients)
            if hard
            else relaxed_coefficients
        )
    entries = parameters.sigmoid()
    if hard:
        entries = apply_straight_through(parameters.detach().sign().relu_(), entries)
    return _TABLE_TO_COEFFICIENTS.to(entries) @ entries


def apply_straight_through(hard_values: Tensor, relaxed_values: Tensor) -> Tensor:
    """Return `hard_values` with the gradient of `relaxed_values`: the straight-through estimator."""
    return hard_values + (relaxed_values - relaxed_values.detach())
