"""The teacher's autoencoder.

Conv 20, average pool, conv 30, dense 80, dense 9 x 7 x 30, conv 30, upsample, conv 20, conv 1; all convolutions are
3 x 3 with zero padding, and every layer ends in a ReLU. The parameters are exactly those of these layers. The forward
pass computes the same function faster: it stays on the 9 x 7 grid, with the four pixels of a cell as channels.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tymbal.calo.geometry import SHAPE

_GRID_SHAPE = (SHAPE[0] // 2, SHAPE[1] // 2)
_FINE_CHANNELS, _COARSE_CHANNELS, _LATENT_SIZE = 20, 30, 80


def _build_tap_map(window_indices: Tensor) -> Tensor:
    """Build the map from a 3 x 3 kernel to kernels on the coarse grid, of shape (9, 4 output pixels, inputs).

    Along one axis, tap t of pixel p of a cell reads input `window_indices[p, t]`.
    """
    one_hot = functional.one_hot(window_indices).float()
    return torch.einsum("pti,quj->tupqij", one_hot, one_hot).reshape(9, 4, -1)


def _repeat_bias(layer: nn.Conv2d) -> Tensor:
    """Repeat the bias of `layer` for the four pixels of a cell."""
    assert layer.bias is not None
    return layer.bias.repeat(4)


class Autoencoder(nn.Module):
    """The teacher's network. Stored teachers contain the attribute names of its layers."""

    window_taps: Tensor
    upsampled_taps: Tensor
    image_mask: Tensor
    pooling_matrix: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, _FINE_CHANNELS, 3, padding=1)
        self.conv2 = nn.Conv2d(_FINE_CHANNELS, _COARSE_CHANNELS, 3, padding=1)
        self.encode = nn.Linear(_GRID_SHAPE[0] * _GRID_SHAPE[1] * _COARSE_CHANNELS, _LATENT_SIZE)
        self.decode = nn.Linear(_LATENT_SIZE, _GRID_SHAPE[0] * _GRID_SHAPE[1] * _COARSE_CHANNELS)
        self.conv3 = nn.Conv2d(_COARSE_CHANNELS, _COARSE_CHANNELS, 3, padding=1)
        self.conv4 = nn.Conv2d(_COARSE_CHANNELS, _FINE_CHANNELS, 3, padding=1)
        self.conv5 = nn.Conv2d(_FINE_CHANNELS, 1, 3, padding=1)
        # Tap t of pixel p reads index p + t of a window of four pixels. After the upsampling, cells are shifted by one
        # pixel, and such a window holds only two different values.
        window_indices = torch.arange(2)[:, None] + torch.arange(3)
        # The shifted cells extend one pixel beyond the image, which the last convolution must see as zero padding.
        mask = functional.pixel_unshuffle(functional.pad(torch.ones(1, 1, *SHAPE), (1, 1, 1, 1)), 2)
        for name, buffer in {
            "window_taps": _build_tap_map(window_indices),
            "upsampled_taps": _build_tap_map(window_indices // 2),
            "image_mask": mask.repeat_interleave(_FINE_CHANNELS, dim=1).contiguous(memory_format=torch.channels_last),
            "pooling_matrix": torch.eye(_FINE_CHANNELS).repeat(4, 1) / 4,
        }.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct `images` of counts, as float32 of shape (N, 18, 14)."""
        windows = functional.pad(images, (1, 1, 1, 1)).unfold(1, 4, 2).unfold(2, 4, 2).reshape(-1, 16)
        kernel = torch.einsum("ot,tpw->wpo", self.conv1.weight.flatten(1), self.window_taps).reshape(16, -1)
        fine_features = torch.addmm(_repeat_bias(self.conv1), windows, kernel).relu_()
        pooled_features = (fine_features @ self.pooling_matrix).view(len(images), *_GRID_SHAPE, _FINE_CHANNELS)
        coarse_features = self.conv2(pooled_features.permute(0, 3, 1, 2)).relu_()
        latent_features = self.encode(coarse_features.permute(0, 2, 3, 1).flatten(1)).relu_()

        decoded_features = self.decode(latent_features).relu_().view(len(images), *_GRID_SHAPE, _COARSE_CHANNELS)
        coarse_features = self.conv3(decoded_features.permute(0, 3, 1, 2)).relu_()
        kernel = torch.einsum("oct,tpw->pocw", self.conv4.weight.flatten(2), self.upsampled_taps)
        fine_features = functional.conv2d(
            coarse_features, kernel.reshape(-1, _COARSE_CHANNELS, 2, 2), _repeat_bias(self.conv4), padding=1
        )
        # The ReLU passes no gradient through a zero, so the mask needs no backward pass of its own.
        fine_features.detach().mul_(self.image_mask)
        kernel = torch.einsum("ct,tpw->pcw", self.conv5.weight[0].flatten(1), self.window_taps)
        kernel = kernel.reshape(4, _FINE_CHANNELS, 2, 2, 2, 2).permute(0, 3, 5, 1, 2, 4).reshape(4, -1, 2, 2)
        pixels = functional.conv2d(fine_features.relu_(), kernel, _repeat_bias(self.conv5)).relu_()
        return functional.pixel_shuffle(pixels, 2)[:, 0]
