"""The teacher as the paper defines it, layer by layer: the reference of the tests and of the benchmark."""

from torch.nn.functional import avg_pool2d, interpolate


def run_reference_forward(network, images):
    """Reconstruct `images` (N, 18, 14) by applying the layers of `network` one by one."""
    features = network.conv2(avg_pool2d(network.conv1(images[:, None]).relu(), 2)).relu()
    features = network.decode(network.encode(features.permute(0, 2, 3, 1).flatten(1)).relu()).relu()
    features = network.conv3(features.view(-1, 9, 7, 30).permute(0, 3, 1, 2).contiguous()).relu()
    return network.conv5(network.conv4(interpolate(features, scale_factor=2)).relu()).relu()[:, 0]
