import numpy as np
import pytest
import torch

from tests.lgn.networks.modules import GATE_FORMS, build_network, draw_uniform
from tymbal.core.errors import InputError
from tymbal.lgn.layers import LogicConv2d, LogicDense, LogicNetwork, OrPool2d
from tymbal.lgn.networks import gates


@pytest.mark.parametrize("form", GATE_FORMS)
def test_fused_network_equals_sequential_layers(form):
    fused_network, inputs = build_network(form, 1), draw_uniform(20, 2, 7, 6)
    torch.testing.assert_close(
        fused_network(inputs), torch.nn.Sequential(*fused_network.layers)(inputs).reshape(20, 3, 4).sum(dim=2)
    )


def test_softmax_gate_is_mixture_of_sixteen_gates():
    layer, inputs = LogicDense(5, 9, "softmax", residual=False), draw_uniform(20, 5)
    left, right = inputs[:, layer.wiring[:, 0]], inputs[:, layer.wiring[:, 1]]
    probabilities = [(1 - left) * (1 - right), left * (1 - right), (1 - left) * right, left * right]
    gate_outputs = [
        sum(probability * (table >> row & 1) for row, probability in enumerate(probabilities)) for table in range(16)
    ]
    torch.testing.assert_close(
        layer(inputs), (torch.stack(gate_outputs, dim=1) * layer.weight.softmax(dim=0)).sum(dim=1)
    )


@pytest.mark.parametrize("form", GATE_FORMS)
def test_residual_layer_initially_passes_every_input_through(form):
    layer, inputs = LogicDense(30, 30, form).eval(), draw_uniform(20, 30).round()
    assert torch.equal(layer(inputs), inputs[:, layer.wiring[:, 0]])
    assert sorted(layer.wiring[:, 0].tolist()) == list(range(30))


@pytest.mark.parametrize(("input_count", "output_count"), [(1000, 3000), (1000, 1000), (1000, 500), (1, 4)])
def test_local_wiring_reads_every_input_within_reach(input_count, output_count):
    input_indices = LogicDense(input_count, output_count, reach=0.05).wiring.numpy()
    assert set(input_indices.ravel()) == set(range(input_count))
    distance = np.abs(input_indices - np.arange(output_count)[:, None] * input_count // output_count).max()
    assert 0.02 * input_count - 1 < distance <= 0.05 * input_count + 1


def test_local_trees_read_whole_patch_of_one_channel():
    input_indices = LogicConv2d((3, 6, 6), 6, depth=2, field=2, local=True).wiring.sort().values
    assert input_indices.tolist() == [[4 * channel + pixel for pixel in range(4)] for channel in (0, 0, 1, 1, 2, 2)]


def test_strided_convolution_covers_every_pixel():
    graph = LogicConv2d((1, 5, 7), 1, depth=2, field=2, stride=2).graph
    assert set(graph.gates[:, :2].ravel()) >= set(range(35))


@pytest.mark.parametrize("stride", [1, 2])
def test_convolution_applies_same_trees_to_each_patch(stride):
    layer, inputs = LogicConv2d((2, 7, 5), 3, depth=2, field=3, stride=stride, residual=False), draw_uniform(5, 2, 7, 5)
    leaves = torch.nn.functional.unfold(inputs, 3, stride=stride)[:, layer.wiring]
    coefficients = gates.compute_coefficients(layer.weight, False).T.reshape(3, 3, 4, 1)

    def apply_gate(index, left, right):
        return (
            coefficients[:, index, 0]
            + coefficients[:, index, 1] * left
            + coefficients[:, index, 2] * right
            + coefficients[:, index, 3] * left * right
        )

    expected = apply_gate(
        2, apply_gate(0, leaves[:, :, 0], leaves[:, :, 1]), apply_gate(1, leaves[:, :, 2], leaves[:, :, 3])
    )
    torch.testing.assert_close(layer(inputs).flatten(2), expected)


@pytest.mark.parametrize("size", [1, 2, 3, 9])
def test_or_pooling_of_bits_equals_max_pooling(size):
    inputs = (draw_uniform(20, 2, 7, 6) > 0.8).float()
    assert torch.equal(OrPool2d((2, 7, 6), size)(inputs), torch.nn.functional.max_pool2d(inputs, size, ceil_mode=True))


@pytest.mark.peer_fault
def test_load_state_dict_restores_wiring():
    saved_network, other_network, inputs = (
        build_network("table", 1),
        build_network("table", 2),
        draw_uniform(20, 2, 7, 6),
    )
    assert not torch.equal(other_network(inputs), saved_network(inputs))
    other_network.load_state_dict(saved_network.state_dict())
    assert torch.equal(other_network(inputs), saved_network(inputs))


def test_layers_reject_mismatched_wiring_and_inputs():
    with pytest.raises(ValueError, match="expected"):
        LogicDense(10, 8)(draw_uniform(4, 9))
    with pytest.raises(InputError, match="gives 8 outputs"):
        LogicNetwork([LogicDense(10, 8), LogicDense(9, 4)])(draw_uniform(4, 10))
    narrow_layer = LogicDense(10, 8)
    narrow_layer.load_state_dict(LogicDense(1000, 8).state_dict())
    with pytest.raises(InputError, match="wiring"):
        narrow_layer(draw_uniform(4, 10))
