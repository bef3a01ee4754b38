import numpy as np
import pytest
import torch

from tymbal.lgn.networks.output import CurvedOutput, LinearOutput


@pytest.mark.parametrize(("max_table_size", "bin_width"), [(2000, 1), (100, 8)])
def test_curved_output_table_follows_curve_within_score_range(max_table_size, bin_width):
    counts, scores = np.arange(1001), np.array([-3.0, 5.0])
    output = CurvedOutput(1000, scores, max_table_size, counts[:600])
    centres = counts // bin_width * bin_width + (bin_width - 1) / 2
    expected = (1 + 4 * np.arcsinh((centres - 299.5) / (counts[:600].std() + 1))).clip(-3, 5)
    np.testing.assert_allclose(output.eval()(torch.from_numpy(counts).double()), expected, atol=2**-12)


def test_linear_output_matches_published_parameters():
    """The published LGN has 2,048 terms, tau = 2 and beta = 32 tau - 1,024. Scores up to 512 give the same tau."""
    output = LinearOutput(2048, np.array([0.0] * 15 + [512.0]), 4096).eval()
    assert output(torch.tensor([0.0, 961, 1024, 1500, 2048])).tolist() == [0, 0.5, 32, 270, 512]
