"""The CICADA student in HGQ, which learns the width of every weight and every activation."""

from typing import Any

import keras
from hgq.constraints import MinMax
from hgq.layers import QConv2D, QDense

from tymbal.qnn.hgq.quantisers import configure_activations, configure_parameters
from tymbal.qnn.images import COUNT_BITS, REGION_COUNT, SHAPE


def build_model(layer_betas: tuple[float, ...]) -> Any:
    """Build the untrained model. `layer_betas` are the penalties of the convolution, hidden and output layers."""
    outputs = counts = keras.Input((REGION_COUNT,), name="counts")
    for layer in (
        keras.layers.Reshape((*SHAPE, 1), name="image"),
        QConv2D(
            4,
            2,
            strides=2,
            activation="relu",
            use_bias=False,
            iq_conf=configure_activations(8, 0, 0),
            kq_conf=configure_parameters("weight", 4),
            beta0=layer_betas[0],
            name="conv",
        ),
        keras.layers.Flatten(name="flat"),
        QDense(
            16,
            activation="relu",
            iq_conf=configure_activations(7, 1, 4),
            kq_conf=configure_parameters("weight", 5),
            bq_conf=configure_parameters("bias", 3),
            beta0=layer_betas[1],
            name="hidden",
        ),
        QDense(
            1,
            # Without the constraint, this range shrinks and caps the score in the tail where a trigger cuts.
            iq_conf=configure_activations(9, 2, 4, ic=MinMax(9, COUNT_BITS)),
            kq_conf=configure_parameters("weight", 5),
            bq_conf=configure_parameters("bias", 3),
            enable_oq=True,
            oq_conf=configure_activations(8, 8, 8, trainable=False),
            beta0=layer_betas[2],
            name="score",
        ),
    ):
        outputs = layer(outputs)
    return keras.Model(counts, outputs, name="cicada")


def optimise_for_cpu(model: Any) -> None:
    """Replace the convolution of `model` by an equivalent einsum, which XLA runs faster on a CPU."""

    def convolve_images(images: Any, kernel: Any) -> Any:
        """Convolve `images` (N, 18, 14, 1) with the 2 x 2 `kernel`, at stride 2."""
        patches = images.reshape(-1, SHAPE[0] // 2, 2, SHAPE[1] // 2, 2)
        return keras.ops.einsum("bphqw,hwf->bpqf", patches, kernel[:, :, 0])

    model.get_layer("conv").convolution_op = convolve_images
