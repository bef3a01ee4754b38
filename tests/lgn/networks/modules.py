"""Small torch modules and tensors that the CPU and GPU tests of the layers share."""

import torch

from tymbal.lgn.layers import LogicConv2d, LogicDense, LogicNetwork, OrPool2d

GATE_FORMS = ["softmax", "table"]


def build_network(form, seed):
    """Build a small network of every kind of layer, with gates of `form`."""
    convolution = LogicConv2d((2, 7, 6), 3, depth=2, field=2, form=form, residual=False, seed=seed)
    pool = OrPool2d(convolution.out_shape, 2, form)
    return LogicNetwork(
        [convolution, pool, LogicDense(27, 40, form, False, seed), LogicDense(40, 12, form, True, seed)], 3
    )


def draw_uniform(*shape, seed=0):
    """Draw a tensor of `shape`, uniform in [0, 1)."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def compute_values_and_gradients(module, inputs):
    """Return the outputs of `module`, then the gradients of their random sum by `inputs` and by each parameter."""
    inputs = inputs.clone().requires_grad_()
    outputs = module(inputs)
    (outputs * draw_uniform(*outputs.shape).to(outputs)).sum().backward()
    return [outputs, inputs.grad, *(parameter.grad for parameter in module.parameters())]
