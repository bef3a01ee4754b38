import numpy as np
import torch

from tests.lgn.networks.modules import compute_values_and_gradients, draw_uniform
from tymbal.lgn.networks.thermometer import Thermometer, compute_initial_thresholds


def test_thermometer_matches_comparison_and_torch_gradient():
    thresholds = np.array([[1, 4, 100], [9, 30, 200]])
    inputs = (draw_uniform(70, 3) * torch.tensor([12, 40, 250])).floor()
    inputs[:2] = torch.from_numpy(thresholds)
    bits, _, gradient = compute_values_and_gradients(Thermometer(thresholds), inputs)
    expected_bits, _, expected_gradient = compute_values_and_gradients(
        Thermometer(thresholds).double(), inputs.double()
    )
    assert bits.tolist() == expected_bits.tolist() == (inputs.numpy()[:, None] >= thresholds).tolist()
    assert (gradient < 0).all()
    torch.testing.assert_close(gradient, expected_gradient.float())


def test_initial_thresholds_reach_jets_in_real_images(data):
    images = np.concatenate(
        [np.load(data / "calo" / f"{name}.npy") for name in ("collisions_2018d", "gghbb_simulated")]
    )
    thresholds = compute_initial_thresholds(images.reshape(-1, 252), 6)
    assert np.median(thresholds[0]) <= 8
    assert np.median(thresholds[-1]) >= 64


def test_initial_thresholds_are_evenly_spaced_for_uniform_column():
    assert np.abs(compute_initial_thresholds(np.arange(1000)[:, None], 4)[:, 0] - [125, 375, 625, 875]).max() <= 1
