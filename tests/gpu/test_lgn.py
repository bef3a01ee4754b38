"""The logic layers on a GPU, against the Numba kernel."""

import copy

import numpy as np
import pytest
import torch

from tests.lgn.networks.modules import GATE_FORMS, build_network, compute_values_and_gradients, draw_uniform
from tymbal.lgn.layers import LogicDense, LogicNetwork
from tymbal.lgn.networks.thermometer import Thermometer


def assert_gpu_matches_cpu(module, inputs):
    gpu_results = compute_values_and_gradients(copy.deepcopy(module).cuda(), inputs.cuda())
    assert gpu_results[0].is_cuda
    for actual, expected in zip(gpu_results, compute_values_and_gradients(module, inputs), strict=True):
        if expected is not None:
            torch.testing.assert_close(actual.cpu(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("event_count", [0, 1, 33, 300])
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("form", GATE_FORMS)
def test_network_on_gpu_matches_kernel(form, hard, event_count):
    module = build_network(form, event_count)
    module.hard = hard
    assert_gpu_matches_cpu(module, draw_uniform(event_count, 2, 7, 6))


def test_thermometer_on_gpu_matches_kernel():
    layers = LogicNetwork([LogicDense(6, 40), LogicDense(40, 8)], 2)
    module = torch.nn.Sequential(Thermometer(np.array([[1, 4, 100], [9, 30, 200]])), layers)
    assert_gpu_matches_cpu(module, (draw_uniform(70, 3) * torch.tensor([12, 40, 250])).floor())


@pytest.mark.parametrize("form", GATE_FORMS)
def test_network_trained_on_gpu_gives_same_bits_on_cpu(form):
    gpu_network, inputs = build_network(form, 1).cuda(), draw_uniform(256, 2, 7, 6).round().cuda()
    with torch.inference_mode():
        gpu_network(inputs)
    target = 4 * inputs[:, 0, 0, :3]
    adam = torch.optim.Adam(gpu_network.parameters(), 0.1)
    losses = []
    for _ in range(100):
        adam.zero_grad()
        losses.append((gpu_network(inputs) - target).square().mean())
        losses[-1].backward()
        adam.step()
    assert losses[-1] < 0.9 * losses[0]
    cpu_network = build_network(form, 2)
    cpu_network.load_state_dict(gpu_network.state_dict())
    assert torch.equal(cpu_network.eval()(inputs.cpu()), gpu_network.eval()(inputs).cpu())
