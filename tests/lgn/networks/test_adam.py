import torch

from tests.lgn.networks.modules import draw_uniform
from tymbal.lgn.networks.adam import Adam


def test_adam_matches_torch():
    actual, expected = (draw_uniform(3, 5).requires_grad_() for _ in range(2))
    adam, torch_adam = Adam([actual]), torch.optim.Adam([expected], 0.05, eps=1e-12)
    for _ in range(20):
        torch_adam.zero_grad()
        for values in (actual, expected):
            (values.T - 3).pow(4).sum().backward()
        adam.update_parameters(0.05)
        torch_adam.step()
    torch.testing.assert_close(actual, expected)
