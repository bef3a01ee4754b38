import itertools

import pytest
import torch

from tests.lgn.networks.modules import GATE_FORMS
from tymbal.lgn.networks import gates


@pytest.mark.parametrize("form", GATE_FORMS)
def test_hard_coefficients_have_exact_values_and_relaxed_gradient(form):
    parameters = torch.cat(
        [gates.create_fixed_parameters(form, table) / 900 for table in range(16)], dim=1
    ).requires_grad_()
    hard_coefficients, relaxed_coefficients = (
        gates.compute_coefficients(parameters, True),
        gates.compute_coefficients(parameters, False),
    )
    assert gates.compute_truth_tables(parameters).tolist() == list(range(16))
    for left, right in itertools.product((0, 1), repeat=2):
        assert (torch.tensor([1.0, left, right, left * right]) @ hard_coefficients).tolist() == [
            table >> (left + 2 * right) & 1 for table in range(16)
        ]
    torch.testing.assert_close(
        *(
            torch.autograd.grad(coefficients[3].sum(), parameters)
            for coefficients in (hard_coefficients, relaxed_coefficients)
        )
    )
