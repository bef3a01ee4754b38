import copy

import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.lgn.networks.modules import GATE_FORMS, build_network, compute_values_and_gradients, draw_uniform


@given(st.sampled_from(GATE_FORMS), st.booleans(), st.sampled_from([0, 1, 31, 32, 33, 128, 300]), st.integers(0, 999))
def test_kernel_matches_torch_in_values_and_gradients(form, is_hard, event_count, seed):
    fused_network = build_network(form, seed)
    fused_network.hard = is_hard
    torch_network, inputs = copy.deepcopy(fused_network).double(), draw_uniform(event_count, 2, 7, 6, seed=seed)
    for actual, expected in zip(
        compute_values_and_gradients(fused_network, inputs),
        compute_values_and_gradients(torch_network, inputs.double()),
        strict=True,
    ):
        torch.testing.assert_close(actual.double(), expected, rtol=1e-4, atol=1e-4)
